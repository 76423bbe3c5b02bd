//! One wait over many sources.
//!
//! Most sources show in memory that they may be ready, so a *quick* pass over them makes no system
//! call. A *thorough* pass first asks the kernel about all their descriptors at once. It is made
//! before a wait gives up, after a sleep, now and then while quick passes succeed, and every time for
//! as long as it keeps finding what a quick pass would miss.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::{Backoff, Waitable, block};
use crate::error::{Error, Result};
use crate::sys::{Deadline, MODEL, PollList};
use crate::tuning::QUICK_SELECTS;

/// What [`select()`] can wait for.
///
/// | source | is ready for |
/// |---|---|
/// | [`Receiver`](crate::Receiver), [`Link`](crate::Link), [`Endpoint`](crate::Endpoint) | `try_recv` |
/// | [`Listener`](crate::Listener) | `try_accept` |
/// | the receiving types of the other patterns, and the typed forms of all these | the same calls |
/// | [`BorrowedFd`](std::os::fd::BorrowedFd) | `read` or `accept`, as `poll` reports it |
#[expect(private_bounds, reason = "this seals the trait")]
pub trait Selectable: AsSource {}

pub(crate) trait AsSource {
    fn source(&self) -> &dyn Source;
    fn source_mut(&mut self) -> &mut dyn Source;
}

/// What the kernel has just said of a source's descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Polled {
    Readable,
    Quiet,
}

/// What `select` needs of a source, besides waiting for it.
pub(crate) trait Source: Waitable {
    /// Whether the next `try_` call gives something other than `WouldBlock`.
    fn has_item(&mut self, descriptor: Polled) -> bool;

    /// Whether this is a forked child, in which no other method may be called.
    fn is_forked(&self) -> bool;

    fn add_to(&self, list: &mut PollList) {
        list.push(self.descriptor());
    }
}

/// Makes a type `Selectable`, as itself or as one of its fields.
macro_rules! selectable {
    ($({$($generics:tt)*})? $type:ty) => {
        $crate::wait::selectable!(@ [$($($generics)*)?] $type, |this| this, this);
    };
    ($({$($generics:tt)*})? $type:ty, $field:tt) => {
        $crate::wait::selectable!(
            @ [$($($generics)*)?] $type, |this| $crate::wait::AsSource::source(&this.$field),
            $crate::wait::AsSource::source_mut(&mut this.$field)
        );
    };
    (@ [$($generics:tt)*] $type:ty, |$this:ident| $shared:expr, $unique:expr) => {
        impl<$($generics)*> $crate::Selectable for $type {}

        impl<$($generics)*> $crate::wait::AsSource for $type {
            fn source(&self) -> &dyn $crate::wait::Source {
                let $this = self;
                $shared
            }

            fn source_mut(&mut self) -> &mut dyn $crate::wait::Source {
                let $this = self;
                $unique
            }
        }
    };
}
pub(crate) use selectable;

#[cfg(not(fastbox_loom))]
mod descriptors {
    use std::os::fd::BorrowedFd;

    use super::{PollList, Polled, Source, Waitable};

    impl Waitable for BorrowedFd<'_> {}

    impl Source for BorrowedFd<'_> {
        fn has_item(&mut self, descriptor: Polled) -> bool {
            descriptor == Polled::Readable
        }

        fn is_forked(&self) -> bool {
            false
        }

        fn add_to(&self, list: &mut PollList) {
            list.push_borrowed(*self);
        }
    }

    selectable!(BorrowedFd<'_>);
}

/// Waits until one of the sources is ready, and returns its index.
///
/// Ready means that its next `try_` call does not fail with `WouldBlock`. That call may well give
/// another error, such as `Closed`: take such a source out, or it is chosen again and again. Sources
/// that are ready take turns. The wait spins and sleeps as the first source's own does.
///
/// ```
/// use fastbox::{Link, select};
///
/// let ((mut first, _first_peer), (mut second, mut second_peer)) = (Link::pair()?, Link::pair()?);
/// second_peer.send("hello")?;
/// assert_eq!(select(&mut [&mut first, &mut second])?, 1);
/// assert_eq!(second.try_recv()?, "hello");
/// # Ok::<(), fastbox::Error>(())
/// ```
///
/// # Errors
/// `InvalidInput` if there is no source.
pub fn select(sources: &mut [&mut dyn Selectable]) -> Result<usize> {
    select_timeout(sources, Duration::MAX)
}

/// Like [`select()`], but it fails with `WouldBlock` if no source is ready.
///
/// # Errors
/// As for [`select()`], and `WouldBlock`.
pub fn try_select(sources: &mut [&mut dyn Selectable]) -> Result<usize> {
    select_timeout(sources, Duration::ZERO)
}

/// Like [`select()`], but it waits no longer than `timeout`.
///
/// # Errors
/// As for [`select()`], and `TimedOut`.
pub fn select_timeout(sources: &mut [&mut dyn Selectable], timeout: Duration) -> Result<usize> {
    if sources.is_empty() {
        return Err(Error::invalid("select has no source, so it would never end; give it one"));
    }
    let mut selection = Selection { turns: Turns::of(sources), sources, polled: None };
    let chosen = match selection.choose_quickly(timeout) {
        Some(index) => index,
        None => block(&mut selection, timeout, Selection::choose)?,
    };
    Turns { next: chosen + 1, ..selection.turns }.keep();
    Ok(chosen)
}

/// What `select` remembers about one set of sources between calls, so that they take turns.
#[derive(Clone, Copy, Default)]
struct Turns {
    /// A hash of the sources' addresses.
    set: usize,
    next: usize,
    /// How many more calls may end in a quick pass.
    quick_calls_left: u32,
}

thread_local! {
    /// The sets that this thread has selected over lately, the latest first.
    static TURNS: RefCell<[Turns; 8]> = RefCell::default();
    static NEW_SETS: Cell<usize> = const { Cell::new(0) };
}

/// Scatters the bits of a number.
fn mix(number: usize) -> usize {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

impl Turns {
    fn of(sources: &[&mut dyn Selectable]) -> Self {
        if MODEL {
            // Loom needs the same choices in every execution.
            return Self { next: crate::sys::process::random() as usize, ..Self::default() };
        }
        let set = sources.iter().fold(0, |set, it| mix(set ^ std::ptr::from_ref(*it).addr()));
        let known = TURNS.with_borrow(|all| all.iter().find(|turns| turns.set == set).copied());
        known.unwrap_or_else(|| {
            // A new set starts at a pseudo-random source. That is fair even if the set changes with
            // every call.
            NEW_SETS.set(NEW_SETS.get().wrapping_add(1));
            Self { set, next: mix(mix(NEW_SETS.get())), quick_calls_left: 0 }
        })
    }

    fn keep(self) {
        TURNS.with_borrow_mut(|all| {
            let place = all.iter().position(|turns| turns.set == self.set).unwrap_or(all.len() - 1);
            all[..=place].rotate_right(1);
            all[0] = self;
        });
    }
}

struct Selection<'a, 'b> {
    sources: &'a mut [&'b mut dyn Selectable],
    turns: Turns,
    /// The kernel's last answer, until a pass has used it.
    polled: Option<PollList>,
}

impl Selection<'_, '_> {
    fn in_turn(&self) -> impl Iterator<Item = usize> + use<> {
        let (count, next) = (self.sources.len(), self.turns.next);
        let first = if next < count { next } else { next % count };
        (first..count).chain(0..first)
    }

    fn quick_pass(&mut self) -> Option<usize> {
        self.in_turn().find(|&index| {
            let source = self.sources[index].source_mut();
            source.is_forked() || source.is_ready() && source.has_item(Polled::Quiet)
        })
    }

    fn choose_quickly(&mut self, timeout: Duration) -> Option<usize> {
        self.turns.quick_calls_left = self.turns.quick_calls_left.checked_sub(1)?;
        self.quick_pass().or_else(|| {
            let has_news = !timeout.is_zero() && super::backoff::spin_briefly(self);
            has_news.then(|| self.quick_pass())?
        })
    }

    fn choose(&mut self) -> Result<Option<usize>> {
        if let Some(index) = self.sources.iter().position(|it| it.source().is_forked()) {
            return Ok(Some(index));
        }
        let list = self.polled.take().map_or_else(|| self.poll(Deadline::Now), Ok)?;
        self.turns.quick_calls_left = QUICK_SELECTS;
        let mut chosen = None;
        for index in self.in_turn() {
            let source = self.sources[index].source_mut();
            let is_readable = list.is_readable(index);
            if chosen.is_none() {
                // A source that fails counts as ready, so that its own `try_` call reports the error.
                let has_failed = is_readable && source.wait_for_events(Deadline::Now).is_err();
                let polled = if is_readable { Polled::Readable } else { Polled::Quiet };
                chosen = (has_failed || source.has_item(polled)).then_some(index);
            }
            if (is_readable || chosen == Some(index)) && chosen.is_some() && !source.is_ready() {
                self.turns.quick_calls_left = 0;
            }
        }
        Ok(chosen)
    }

    fn poll(&self, until: Deadline) -> Result<PollList> {
        let mut list = PollList::default();
        self.sources.iter().for_each(|it| it.source().add_to(&mut list));
        list.wait(until).map(|()| list)
    }
}

impl Waitable for Selection<'_, '_> {
    fn is_ready(&self) -> bool {
        self.sources.iter().any(|it| it.source().is_ready())
    }

    fn arm(&mut self) -> Deadline {
        let sources = self.sources.iter_mut();
        sources.fold(Deadline::Never, |until, it| until.or_sooner(|| it.source_mut().arm()))
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.polled = Some(self.poll(until)?);
        Ok(())
    }

    fn wait_beside(&mut self, other: &crate::sys::Descriptor, until: Deadline) -> Result<bool> {
        let mut list = PollList::default();
        self.sources.iter().for_each(|it| it.source().add_to(&mut list));
        list.push(Some(other));
        list.wait(until)?;
        let first = (0..=self.sources.len()).find(|&index| list.is_readable(index));
        self.polled = Some(list);
        Ok(first == Some(self.sources.len()))
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        self.sources.iter_mut().find_map(|it| it.source_mut().backoff())
    }

    fn queues(&self) -> usize {
        self.sources.iter().map(|it| it.source().queues()).sum()
    }

    fn has_events(&mut self) -> bool {
        let has_events = |list: &PollList| (0..self.sources.len()).any(|at| list.is_readable(at));
        // An error is ignored here, because the sleep that follows meets it again.
        self.polled = self.poll(Deadline::Now).ok().filter(has_events);
        self.polled.is_some()
    }
}

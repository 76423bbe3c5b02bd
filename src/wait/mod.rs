//! The one way to wait.
//!
//! A call that may have to wait is written as an *attempt*, which never blocks, on a *source*, which
//! is anything [`Waitable`]. A *driver* is a loop that repeats the attempt until it succeeds. In
//! between it spins for as long as the [`Backoff`] allows, then arms the source, and then sleeps on
//! the source's descriptor.
//!
//! | who sleeps | driver |
//! |---|---|
//! | the calling thread | [`block`] |
//! | the user's own event loop | [`arm_event_loop`] |
//! | a tokio task | `Registration` |
//!
//! To *arm* a source is to ask its peer for a wake-up, and then to check once more. So no wake-up is
//! lost: the check sees what happened before the request, and whatever happens after it makes the
//! descriptor readable. Each source documents how it orders the two steps.

pub(crate) mod background;
mod backoff;
mod event_loop;
mod flood;
mod interrupt;
mod interval;
mod select;
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
mod task;

use std::time::Duration;

pub(crate) use backoff::Backoff;
pub(crate) use event_loop::{EventLoopSource, arm_event_loop, pollable};
pub use interrupt::interruptible;
pub(crate) use interrupt::never_gives_up;
pub(crate) use interval::Interval;
pub(crate) use select::{AsSource, Polled, Source, selectable};
pub use select::{Selectable, select, select_timeout, try_select};
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) use task::{BackgroundTasks, Registration};

use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Deadline, Descriptor};

/// Something that a call can wait for.
pub(crate) trait Waitable {
    /// Whether another attempt is worth making. A wait spins on this, so it makes no system call.
    fn is_ready(&self) -> bool {
        false
    }

    /// Asks to be woken through the descriptor, checks again, and returns until when a sleep is safe.
    fn arm(&mut self) -> Deadline {
        Deadline::Never
    }

    /// What becomes readable after [`arm`](Self::arm), when another attempt is worth making.
    fn descriptor(&self) -> Option<&Descriptor> {
        None
    }

    /// Sleeps until the descriptor is readable or the time is up, and takes in what has arrived
    /// there. It may return early.
    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        sys::wait_readable(self.descriptor(), until)
    }

    /// Like [`wait_for_events`](Self::wait_for_events), but `other` ends the sleep too. Returns
    /// whether only `other` was readable, in which case the source is still armed.
    fn wait_beside(&mut self, other: &Descriptor, until: Deadline) -> Result<bool> {
        match self.descriptor() {
            Some(own) if sys::wait_for_either(own, other, until)? => return Ok(true),
            Some(_) => self.wait_for_events(Deadline::Now)?,
            None => self.wait_for_events(until.min(background::next_look()))?,
        }
        Ok(false)
    }

    /// How waits spin before they sleep. With `None` they sleep at once.
    fn backoff(&mut self) -> Option<&mut Backoff> {
        None
    }

    /// How many queues one [`is_ready`](Self::is_ready) checks. The more there are, the fewer times a
    /// spin calls it.
    fn queues(&self) -> usize {
        1
    }

    /// Asks the kernel, without sleeping, for events that `is_ready` cannot see in memory. A long
    /// spin calls this now and then.
    fn has_events(&mut self) -> bool {
        false
    }

    /// Is called before a task [arms](Self::arm), for a source that wakes its tasks itself.
    #[cfg_attr(any(not(feature = "tokio"), fastbox_loom), expect(dead_code))]
    fn set_waker(&mut self, _: &std::task::Waker) {}

    /// Rewrites a timeout error, so that it says what the call was waiting for.
    fn explain_timeout(&self, timeout: Error) -> Error {
        timeout
    }
}

/// No further condition, as the second of a pair.
impl Waitable for () {}

/// A source, and a further condition whose wake-ups arrive on the source's descriptor.
impl<S: Waitable, C: Waitable> Waitable for (S, C) {
    #[inline]
    fn is_ready(&self) -> bool {
        self.1.is_ready() || self.0.is_ready()
    }

    fn arm(&mut self) -> Deadline {
        self.1.arm().or_sooner(|| self.0.arm())
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.0.descriptor()
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.0.wait_for_events(until)
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        self.0.backoff()
    }

    fn queues(&self) -> usize {
        self.0.queues()
    }

    fn has_events(&mut self) -> bool {
        self.0.has_events()
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        self.1.explain_timeout(timeout)
    }
}

/// Repeats `attempt` on this thread until it gives a value or an error. When `timeout` passes first
/// the error is `TimedOut`, or `WouldBlock` if it is zero.
#[inline]
pub(crate) fn block<S: Waitable, T>(
    source: &mut S,
    timeout: Duration,
    mut attempt: impl FnMut(&mut S) -> Result<Option<T>>,
) -> Result<T> {
    // The clock is read only once an attempt has failed.
    let mut deadline = None;
    loop {
        if let Some(found) = attempt(source)? {
            return Ok(found);
        }
        background::poll();
        let deadline = *deadline.get_or_insert_with(|| Deadline::after(timeout));
        deadline.check().map_err(|timeout| source.explain_timeout(timeout))?;
        let idled = idle(source, deadline);
        source.backoff().map(Backoff::end_wait);
        idled?;
    }
}

/// Returns when another attempt is worth making, or the deadline has come.
fn idle(source: &mut impl Waitable, deadline: Deadline) -> Result<()> {
    if backoff::spin_and_yield(source, deadline) {
        return Ok(());
    }
    let deadline = deadline.min(interrupt::check()?);
    match source.arm() {
        Deadline::Now => Ok(()),
        until => {
            source.backoff().map(Backoff::count_sleep);
            background::sleep(source, until.min(deadline))
        }
    }
}

/// Arms a source for an event loop or a runtime, which then sleeps on its descriptor. Returns until
/// when that sleep is safe.
pub(crate) fn prepare_sleep(source: &mut (impl Waitable + ?Sized)) -> Deadline {
    match source.wait_for_events(Deadline::Now) {
        Ok(()) => source.arm(),
        // Nothing announces that descriptors or memory are free again.
        Err(error) if error.kind() == ErrorKind::LimitReached => Deadline::retry(),
        // The next attempt meets the same error, and reports it.
        Err(_) => Deadline::Now,
    }
}

/// Turns the outcome of a `try_` call into that of an attempt.
#[inline]
pub(crate) fn unless_would_block<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}

//! Work of the whole process that every wait does besides its own.
//!
//! A process may borrow a buffer and lend it to a third. When that one returns it, this process must
//! return it to its owner, who may otherwise wait for ever. This must work without a thread of its
//! own, so each wait polls the work while it is awake, and watches the work's descriptor while it
//! sleeps. Whoever is woken does all that is due, so no wake-up has to be passed from one sleeper to
//! another.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Waitable;
use crate::error::Result;
use crate::sys::process::Local;
use crate::sys::{self, Deadline, Descriptor, MODEL};
use crate::tuning::MAINTENANCE_PERIOD;

pub(crate) trait Background: Send + Sync + 'static {
    /// Does the work that shows in shared memory. This usually makes no system call.
    fn poll(&self);

    /// Also does what the descriptor has reported. Returns until when a sleeper may then sleep.
    fn handle_events(&self) -> Deadline;

    /// While there is a sleeper, this becomes readable when there is more to do.
    fn descriptor(&self) -> &Descriptor;

    fn count_sleepers(&self, change: isize);

    /// Makes the descriptor readable for good, since there will be no more work.
    fn retire(&self);

    /// Drops all that is left to do, as the death of the process would. Only the model needs it.
    fn discard(&self);

    /// The tasks that do this work in tokio's runtimes.
    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    fn tasks(&self) -> &super::BackgroundTasks;
}

/// What keeps the work going. Sleepers only keep its descriptor open, and let go when this is dropped.
pub(crate) struct Shared<W: Background>(Arc<W>);

impl<W: Background> std::ops::Deref for Shared<W> {
    type Target = W;

    #[inline]
    fn deref(&self) -> &W {
        &self.0
    }
}

impl<W: Background> Drop for Shared<W> {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.0.retire();
        }
    }
}

/// The work, and its [`Shared`].
#[derive(Default)]
struct Slot(Option<(Weak<dyn Background>, Weak<dyn Any + Send + Sync>)>);

impl Drop for Slot {
    fn drop(&mut self) {
        if MODEL && std::thread::panicking() {
            self.0.iter().filter_map(|(work, _)| work.upgrade()).for_each(|work| work.discard());
        }
    }
}

static SLOT: Local<Slot> = Local::new();
/// Whether this process has ever had background work. Relaxed is enough: a thread that has received
/// the loan which caused the work has also seen this store.
static IS_USED: AtomicBool = AtomicBool::new(false);
/// How many [`Started`] there are. It only spares waits a lock, so Relaxed is enough.
static STARTED: AtomicUsize = AtomicUsize::new(0);

/// Returns the background work of this process, and calls `make` if there is none. The work lasts
/// until the last result of this is dropped.
pub(crate) fn share<W: Background>(make: impl FnOnce() -> Result<W>) -> Result<Arc<Shared<W>>> {
    SLOT.with(|Slot(slot)| {
        if let Some(Ok(known)) = slot.as_ref().and_then(|(_, it)| it.upgrade()).map(Arc::downcast) {
            return Ok(known);
        }
        let shared = Arc::new(Shared(Arc::new(make()?)));
        IS_USED.store(true, Ordering::Relaxed);
        *slot = Some((Arc::<W>::downgrade(&shared.0), Arc::<Shared<W>>::downgrade(&shared)));
        Ok(shared)
    })
}

pub(super) fn current() -> Option<Arc<dyn Background>> {
    if !IS_USED.load(Ordering::Relaxed) {
        return None;
    }
    let (work, is_shared) = SLOT.with(|Slot(slot)| {
        slot.as_ref().and_then(|(work, shared)| Some((work.upgrade()?, shared.strong_count() > 0)))
    })?;
    is_shared.then_some(work)
}

fn is_current(work: &Arc<dyn Background>) -> bool {
    current().is_some_and(|current| Arc::ptr_eq(&current, work))
}

/// While one of these exists, waits that are awake poll the background work. Otherwise only sleeping
/// waits watch it, through its descriptor.
pub(crate) struct Started(());

impl Started {
    pub(crate) fn new() -> Self {
        STARTED.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        STARTED.fetch_sub(1, Ordering::Relaxed);
    }
}

#[inline]
fn started() -> Option<Arc<dyn Background>> {
    if MODEL || STARTED.load(Ordering::Relaxed) > 0 { current() } else { None }
}

/// Polls the background work. A wait calls this at each step while it is awake.
#[inline]
pub(crate) fn poll() {
    if let Some(work) = started() {
        work.poll();
    }
}

/// Handles the work's events. Calls that never sleep do this periodically.
pub(super) fn maintain() {
    if let Some(work) = started() {
        work.handle_events();
    }
}

/// When a sleep that cannot watch the work's descriptor has to end.
pub(super) fn next_look() -> Deadline {
    Deadline::within(started().map(|_| Duration::from_nanos(MAINTENANCE_PERIOD)))
}

/// Counts as a sleeper for as long as it lives.
pub(super) struct Sleeper(Weak<dyn Background>, sys::process::Creator);

impl Sleeper {
    pub(super) fn new(work: &Arc<dyn Background>) -> Self {
        work.count_sleepers(1);
        Self(Arc::downgrade(work), sys::process::Creator::current())
    }

    pub(super) fn work(&self) -> Option<Arc<dyn Background>> {
        self.0.upgrade().filter(|_| !self.1.is_forked())
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.work().inspect(|work| work.count_sleepers(-1));
    }
}

/// Sleeps on a source that is armed, and does the work of this process meanwhile.
pub(super) fn sleep(source: &mut impl Waitable, until: Deadline) -> Result<()> {
    let Some(work) = current() else { return source.wait_for_events(until) };
    let _sleeper = Sleeper::new(&work);
    while source.wait_beside(work.descriptor(), until.min(work.handle_events()))?
        && !until.has_passed()
        && is_current(&work)
    {}
    Ok(())
}

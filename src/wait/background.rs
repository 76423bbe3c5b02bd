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

pub(crate) trait Background: Any + Send + Sync {
    /// Does the work that shows in shared memory. This usually makes no system call.
    fn poll(&self);

    /// Also does what the descriptor has reported. Returns until when a sleeper may then sleep.
    fn handle_events(&self) -> Deadline;

    /// While there is a sleeper, this becomes readable when there is more to do.
    fn descriptor(&self) -> &Descriptor;

    fn count_sleepers(&self, change: isize);

    /// Drops all that is left to do, as the death of the process would. Only the model needs it.
    fn discard(&self);

    /// The tasks that do this work in tokio's runtimes.
    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    fn tasks(&self) -> &super::BackgroundTasks;
}

#[derive(Default)]
struct Slot(Option<Weak<dyn Background>>);

impl Drop for Slot {
    fn drop(&mut self) {
        if MODEL && std::thread::panicking() {
            self.0.iter().filter_map(Weak::upgrade).for_each(|work| work.discard());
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
/// until its last `Arc` is dropped.
pub(crate) fn share<W: Background>(make: impl FnOnce() -> Result<W>) -> Result<Arc<W>> {
    SLOT.with(|Slot(slot)| {
        let known =
            slot.as_ref().and_then(Weak::upgrade).map(|it| it as Arc<dyn Any + Send + Sync>);
        if let Some(Ok(work)) = known.map(Arc::downcast) {
            return Ok(work);
        }
        let work = Arc::new(make()?);
        IS_USED.store(true, Ordering::Relaxed);
        *slot = Some(Arc::<W>::downgrade(&work));
        Ok(work)
    })
}

pub(super) fn current() -> Option<Arc<dyn Background>> {
    IS_USED.load(Ordering::Relaxed).then(|| SLOT.with(|Slot(slot)| slot.as_ref()?.upgrade()))?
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
    {}
    Ok(())
}

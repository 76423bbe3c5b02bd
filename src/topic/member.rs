//! What publishers and subscribers have in common: state that the thread shares, and a poll set to
//! sleep on.
//!
//! Whoever holds the lock may handle what has arrived on the member's sockets. It then counts a
//! change and signals the member's eventfd. So the owner's fast path only compares that count.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use super::meeting::Meeting;
use crate::config::Options;
use crate::connection::{Served, Service};
use crate::error::Result;
use crate::sys::process::Creator;
use crate::sys::sync::{AtomicUsize, Mutex, MutexGuard, Ordering};
use crate::sys::{Deadline, Descriptor, EventFd, MODEL, Poller, Ready, lock};
use crate::wait::Interval;

/// The tokens of the owner's poll set: for what only ends a sleep, and for what must be served.
const WAKE: u64 = 0;
const SERVE: u64 = 1;

/// All that a member knows of its peers.
pub(super) trait Peers: Send + 'static {
    fn meeting(&self) -> &Meeting;

    /// Handles all that has arrived, without a wait. Returns whether there was anything.
    fn serve(&mut self) -> bool;
}

pub(super) struct Shared<P> {
    peers: Mutex<P>,
    /// Relaxed is enough, since the lock orders what has changed.
    changes: AtomicUsize,
    changed: EventFd,
}

impl<P> Shared<P> {
    pub(super) fn lock(&self) -> MutexGuard<'_, P> {
        lock(&self.peers)
    }
}

impl<P: Peers> Served for Shared<P> {
    fn serve(&self) {
        let mut peers = self.lock();
        if peers.serve() {
            self.changes.fetch_add(1, Ordering::Relaxed);
            drop(peers);
            self.changed.signal();
        }
    }
}

pub(super) struct Member<P: Peers> {
    shared: ManuallyDrop<Arc<Shared<P>>>,
    /// The count of changes when the owner last looked at its peers.
    seen: usize,
    creator: Creator,
    maintenance: Interval,
    service: Option<Service>,
    poller: Poller,
    ready: Vec<Ready>,
}

impl<P: Peers> Member<P> {
    pub(super) fn new(peers: P, options: &Options) -> Result<Self> {
        let (poller, changed) = (Poller::new()?, EventFd::new()?);
        poller.add_edge(changed.descriptor(), WAKE)?;
        let poll_sets = peers.meeting().poll_sets();
        let poll_sets = poll_sets.each_ref().map(|set| set.descriptor());
        let shared = Shared { peers: Mutex::new(peers), changes: AtomicUsize::new(0), changed };
        let shared = Arc::new(shared);
        let service = if options.background_thread && !MODEL {
            Some(Service::start(shared.clone(), &poll_sets)?)
        } else {
            poll_sets.iter().try_for_each(|set| poller.add_edge(set, SERVE))?;
            None
        };
        Ok(Self {
            shared: ManuallyDrop::new(shared),
            seen: 0,
            creator: Creator::current(),
            maintenance: Interval::new(),
            service,
            poller,
            ready: Vec::new(),
        })
    }

    /// In a forked child the lock may be held for ever, so every call checks this first.
    #[inline(always)]
    pub(super) fn creator(&self) -> Creator {
        self.creator
    }

    pub(super) fn shared(&self) -> &Arc<Shared<P>> {
        &self.shared
    }

    /// The peers. What changes after this ends the owner's next sleep.
    pub(super) fn look(&mut self) -> MutexGuard<'_, P> {
        let peers = self.shared.lock();
        self.seen = self.shared.changes.load(Ordering::Relaxed);
        peers
    }

    #[inline(always)]
    pub(super) fn has_changed(&self) -> bool {
        self.shared.changes.load(Ordering::Relaxed) != self.seen
    }

    #[inline(always)]
    pub(super) fn has_thread(&self) -> bool {
        self.service.is_some()
    }

    #[inline(always)]
    pub(super) fn is_maintenance_due(&mut self) -> bool {
        self.maintenance.is_due()
    }

    /// Serves, if that has not been done here for a period. Returns whether it did.
    pub(super) fn maintain(&mut self) -> bool {
        let is_due = self.maintenance.is_due();
        if is_due {
            self.maintenance.restart();
            self.shared.serve();
        }
        is_due
    }

    pub(super) fn descriptor(&self) -> &Descriptor {
        self.poller.descriptor()
    }

    /// From now on, each signal of a publisher's eventfd ends a sleep. An earlier one ends the next.
    pub(super) fn watch(&self, event: &Descriptor) -> Result<()> {
        self.poller.add_edge(event, WAKE)
    }

    pub(super) fn unwatch(&self, event: &Descriptor) {
        self.poller.remove(event);
    }

    /// Sleeps until there is an event or the time is up, and takes in all events.
    pub(super) fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        let mut has_more = self.poller.collect(&mut self.ready, until)?;
        while has_more {
            has_more = self.poller.collect(&mut self.ready, Deadline::Now)?;
        }
        if self.ready.drain(..).any(|event| event.token == SERVE) {
            self.shared.serve();
        }
        Ok(())
    }

    /// Ends the thread's work for this member.
    pub(super) fn stop_service(&mut self) {
        self.service = None;
    }
}

impl<P: Peers> Drop for Member<P> {
    fn drop(&mut self) {
        // The parent's thread may have been changing the peers during the fork. A killed process of
        // a model also counts as forked, but has no thread, and must close its sockets.
        if self.creator.is_forked() && !MODEL {
            return std::mem::forget(self.service.take());
        }
        self.stop_service();
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.shared) };
    }
}

/// Until when a new member waits for the answers to its calls. A peer that has not answered by then
/// is due for maintenance, and so answers before it next sends or finds nothing to receive. That
/// holds only by the real clock, so this is no timeout that a runtime with a paused clock could skip.
///
/// A model has no thread to answer, so there the time just passes.
pub(super) fn patience(nanoseconds: u64) -> Deadline {
    let patience = Duration::from_nanos(nanoseconds);
    #[cfg(fastbox_loom)]
    crate::sys::public::advance_clock(patience);
    if MODEL { Deadline::Now } else { Deadline::after(patience) }
}

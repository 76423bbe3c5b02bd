//! The FIFO memory that the connections of one endpoint share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An endpoint's limit on FIFO memory. Each direction has the whole limit, so that peers that do
/// not read take nothing from those that write.
#[derive(Debug)]
pub(crate) struct Budget {
    total: usize,
    /// The bytes in use, by [`Direction`]. Only the endpoint's thread uses them. They are atomic so
    /// that the endpoint can change threads, and Relaxed is enough.
    used: [AtomicUsize; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Incoming,
    Outgoing,
}

impl Budget {
    pub(crate) fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, used: Default::default() })
    }

    /// The bytes that peers may use towards the endpoint now.
    pub(crate) fn granted(&self) -> usize {
        self.used(Direction::Incoming)
    }

    fn used(&self, direction: Direction) -> usize {
        self.counter(direction).load(Ordering::Relaxed)
    }

    fn counter(&self, direction: Direction) -> &AtomicUsize {
        &self.used[direction as usize]
    }
}

/// The part of a budget that one FIFO takes while it may have pages.
pub(super) struct Share {
    budget: Arc<Budget>,
    direction: Direction,
    bytes: usize,
    is_held: bool,
}

impl Share {
    pub(super) fn new(budget: Arc<Budget>, direction: Direction, bytes: usize) -> Self {
        Self { budget, direction, bytes, is_held: false }
    }

    fn fits_under(&self, ceiling: usize) -> bool {
        self.budget.used(self.direction) + self.bytes <= ceiling
    }

    pub(super) fn is_available(&self) -> bool {
        self.is_held || self.fits_under(self.budget.total)
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.budget.used(self.direction) > self.budget.total
    }

    /// Takes the share, whether or not the budget has room for it.
    pub(super) fn take(&mut self) {
        if !std::mem::replace(&mut self.is_held, true) {
            self.budget.counter(self.direction).fetch_add(self.bytes, Ordering::Relaxed);
        }
    }

    pub(super) fn release(&mut self) {
        if std::mem::take(&mut self.is_held) {
            self.budget.counter(self.direction).fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}

/// A peer's permission to use its FIFO towards this side.
pub(super) struct Grant {
    share: Share,
    /// The lease that holds the share.
    lease: Option<u64>,
}

impl Grant {
    pub(super) fn new(budget: Arc<Budget>, bytes: usize) -> Self {
        Self { share: Share::new(budget, Direction::Incoming, bytes), lease: None }
    }

    /// Follows the peer's lease word. Returns a lease that is newly granted.
    ///
    /// Half the budget goes out unasked, so that among few peers even a first burst finds a FIFO.
    pub(super) fn review(&mut self, lease: u64) -> Option<u64> {
        if self.lease == Some(lease | 1) {
            return None;
        }
        self.share.release();
        let total = self.share.budget.total;
        let ceiling = if lease % 2 == 1 { total } else { total / 2 };
        self.lease = self.share.fits_under(ceiling).then_some(lease | 1);
        if self.lease.is_some() {
            self.share.take();
        }
        self.lease
    }
}

//! The limit on FIFO memory that the connections of one endpoint share.
//!
//! A producer asks for its FIFO by making a counter in shared memory, its lease, odd. The consumer
//! grants the FIFO by publishing that value, if its endpoint's budget has room.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An endpoint's limit on FIFO memory. Each direction has the whole limit, so peers that stop reading
/// cannot use up the memory for incoming messages.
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
        self.used[Direction::Incoming as usize].load(Ordering::Relaxed)
    }
}

/// The part of a budget that one FIFO takes while it may have pages.
pub(super) struct Share {
    budget: Arc<Budget>,
    direction: Direction,
    bytes: usize,
    /// The lease for which the share is taken, if it is.
    lease: Option<u64>,
}

impl Share {
    pub(super) fn new(budget: &Arc<Budget>, direction: Direction, bytes: usize) -> Self {
        Self { budget: budget.clone(), direction, bytes, lease: None }
    }

    fn used(&self) -> &AtomicUsize {
        &self.budget.used[self.direction as usize]
    }

    fn fits_under(&self, ceiling: usize) -> bool {
        self.used().load(Ordering::Relaxed) + self.bytes <= ceiling
    }

    pub(super) fn is_available(&self) -> bool {
        self.lease.is_some() || self.fits_under(self.budget.total)
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.used().load(Ordering::Relaxed) > self.budget.total
    }

    /// Takes the share, whether or not the budget has room for it.
    pub(super) fn take(&mut self, lease: u64) {
        if self.lease.replace(lease).is_none() {
            self.used().fetch_add(self.bytes, Ordering::Relaxed);
        }
    }

    pub(super) fn release(&mut self) {
        if self.lease.take().is_some() {
            self.used().fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }

    /// Answers the lease that a consumer has just read from its peer. Returns the lease that is newly
    /// granted, if there is one.
    ///
    /// If the lease is even, the peer is not asking. Its next lease is then granted in advance,
    /// from the first half of the budget, so that among few peers even a first burst finds a FIFO.
    pub(super) fn grant(&mut self, lease: u64) -> Option<u64> {
        if self.lease == Some(lease | 1) {
            return None;
        }
        self.release();
        if self.fits_under(if lease % 2 == 1 { self.budget.total } else { self.budget.total / 2 }) {
            self.take(lease | 1);
        }
        self.lease
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}

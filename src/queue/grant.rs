//! The FIFO memory that the peers of one endpoint share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Only its endpoint's thread uses this. It is atomic so that the endpoint can change threads, and
/// Relaxed is enough.
#[derive(Debug)]
pub(crate) struct Budget {
    total: usize,
    granted: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, granted: AtomicUsize::new(0) })
    }

    pub(crate) fn granted(&self) -> usize {
        self.granted.load(Ordering::Relaxed)
    }
}

/// One peer's share of a budget.
pub(super) struct Grant {
    budget: Arc<Budget>,
    bytes: usize,
    /// The lease that holds the share.
    lease: Option<u64>,
}

impl Grant {
    pub(super) fn new(budget: Arc<Budget>, bytes: usize) -> Self {
        Self { budget, bytes, lease: None }
    }

    /// Follows the peer's lease word. Returns a lease that is newly granted.
    ///
    /// Half the budget goes out unasked, so that among few peers even a first burst finds a FIFO.
    pub(super) fn review(&mut self, lease: u64) -> Option<u64> {
        if self.lease == Some(lease | 1) {
            return None;
        }
        self.release();
        let ceiling = if lease % 2 == 1 { self.budget.total } else { self.budget.total / 2 };
        if self.budget.granted() + self.bytes <= ceiling {
            self.budget.granted.fetch_add(self.bytes, Ordering::Relaxed);
            self.lease = Some(lease | 1);
        }
        self.lease
    }

    fn release(&mut self) {
        if self.lease.take().is_some() {
            self.budget.granted.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.release();
    }
}

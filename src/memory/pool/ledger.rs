//! What a pool has lent to whom.
//!
//! Each loan on a connection has a serial and a slot. The borrower returns it, from any thread, by
//! storing the serial in that slot of its own segment (`SYNC: return`). Serials only grow, so the
//! lender can reuse the slot without telling any pool. A loan also ends if the borrower closes
//! without having received it, or hangs up: it keeps its socket for as long as it holds a loan.
//!
//! A pool that waits for room counts itself in its segment, fences and sweeps. A borrower returns,
//! fences and reads that count (`SYNC: pool`), and rings the pool's own bell. A loan is booked only
//! after its commit, and may be over by then, so booking one rings that bell too.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, PoisonError};

use super::{Block, WeakPool};
use crate::queue::Segments;
use crate::sys::lock;
use crate::sys::process::Creator;
use crate::sys::sync::{self, Mutex, Ordering, fence};
use crate::wire::segment::{self, CLOSED, word};

#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) slot: usize,
    pub(crate) serial: u64,
}

/// A peer, as its lenders see it. This keeps its socket and its segment.
pub(crate) struct Borrower {
    /// No other borrower of this process has it.
    pub(super) id: u64,
    pub(super) segments: Segments,
    /// The pools that have lent to it, or `None` once it is abandoned. No other lock is taken while
    /// this one is held.
    lenders: std::sync::Mutex<Option<Vec<WeakPool>>>,
    waiting_pools: Mutex<u64>,
    creator: Creator,
}

impl Borrower {
    pub(crate) fn new(segments: Segments) -> Arc<Self> {
        // It only has to be unique, so Relaxed is enough.
        static IDS: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            segments,
            lenders: std::sync::Mutex::new(Some(Vec::new())),
            waiting_pools: Mutex::new(0),
            creator: Creator::current(),
        })
    }

    /// Ends its loans in every pool. It may still be reading those buffers, so they are never
    /// reused or punched, and they stop counting against the limit.
    pub(crate) fn abandon(&self) {
        if self.creator.is_forked() {
            return;
        }
        let lenders = self.lenders.lock().unwrap_or_else(PoisonError::into_inner).take();
        for pool in lenders.iter().flatten().filter_map(|pool| pool.0.upgrade()) {
            let mut ledgers = lock(&pool.ledgers);
            // Dropping a ledger abandons the loans that are left in it.
            ledgers.remove(self);
            // A sleeper keeps this borrower's socket until it wakes.
            pool.store.change(|_| ());
        }
    }

    /// Notes that `pool` lends to it. Returns false if it has been abandoned.
    pub(super) fn add_lender(&self, pool: WeakPool) -> bool {
        let mut lenders = self.lenders.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(lenders) = lenders.as_mut() else { return false };
        lenders.retain(|known| known.0.strong_count() > 0 && !known.0.ptr_eq(&pool.0));
        lenders.push(pool);
        true
    }

    pub(crate) fn has_returned(&self, ticket: Ticket) -> bool {
        let returned = self.segments.peer.load(segment::returned(ticket.slot));
        fence(Ordering::Acquire); // SYNC: return
        returned >= ticket.serial
    }

    /// The serial of the last loan that it will ever receive.
    fn last_serial(&self) -> u64 {
        if self.segments.peer.load(word::CONSUMER_SLEEP) != CLOSED {
            return u64::MAX;
        }
        fence(Ordering::Acquire); // SYNC: goodbye
        self.segments.peer.load(word::LOANS_RECEIVED)
    }

    pub(super) fn count_waiting_pool(&self, change: i64) {
        let mut count = lock(&self.waiting_pools);
        *count = count.wrapping_add_signed(change);
        self.segments.own.store(segment::POOL_WAITERS, *count, Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: pool
    }
}

/// Sweeping fewer loans than this is not worth a look at the borrower's lines.
const FEW: usize = 1024;

pub(super) struct Ledger {
    pub(super) borrower: Arc<Borrower>,
    loans: Vec<(Ticket, sync::Arc<Block>)>,
    /// A waiter has looked at it since its last loan.
    pub(super) is_watched: bool,
}

impl Ledger {
    fn new(borrower: Arc<Borrower>) -> Self {
        Self { borrower, loans: Vec::new(), is_watched: false }
    }

    pub(super) fn len(&self) -> usize {
        self.loans.len()
    }

    pub(super) fn add(&mut self, ticket: Ticket, block: sync::Arc<Block>) {
        if self.loans.len() >= FEW {
            self.sweep();
        }
        self.loans.push((ticket, block));
    }

    /// Ends the loans that the segment shows to be over.
    pub(super) fn sweep(&mut self) {
        let last = self.borrower.last_serial();
        self.loans
            .retain(|&(ticket, _)| ticket.serial <= last && !self.borrower.has_returned(ticket));
    }

    /// Also ends those of a borrower that is gone, which takes a system call to learn.
    pub(super) fn sweep_thoroughly(&mut self) {
        self.sweep();
        if !self.loans.is_empty() && self.borrower.segments.socket.has_hung_up() {
            self.loans.clear();
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if !self.borrower.creator.is_forked() {
            self.sweep_thoroughly();
            self.loans.iter().for_each(|(_, block)| block.abandon());
        }
    }
}

/// The ledgers of one pool.
#[derive(Default)]
pub(super) struct Ledgers {
    by_borrower: BTreeMap<u64, Ledger>,
    /// At this many, those that have outlived their links are swept. It is twice the count that
    /// the last such sweep left, so that each new ledger pays for a constant share.
    sweep_at: usize,
}

impl Ledgers {
    #[inline]
    pub(super) fn get_mut(&mut self, borrower: &Borrower) -> Option<&mut Ledger> {
        self.by_borrower.get_mut(&borrower.id)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Ledger> {
        self.by_borrower.values_mut()
    }

    pub(super) fn open(&mut self, borrower: &Arc<Borrower>) -> &mut Ledger {
        if self.by_borrower.len() >= self.sweep_at {
            // A ledger that alone keeps its borrower has outlived its link.
            self.by_borrower.retain(|_, ledger| {
                Arc::strong_count(&ledger.borrower) > 1 || {
                    ledger.sweep_thoroughly();
                    ledger.len() > 0
                }
            });
            self.sweep_at = 2 * self.by_borrower.len();
        }
        self.by_borrower.entry(borrower.id).or_insert_with(|| Ledger::new(borrower.clone()))
    }

    fn remove(&mut self, borrower: &Borrower) {
        self.by_borrower.remove(&borrower.id);
        self.sweep_at = self.sweep_at.min(2 * self.by_borrower.len());
    }

    /// Sweeps one borrower's ledger, and removes it if nothing is owed.
    pub(super) fn sweep_one(&mut self, borrower: &Borrower) {
        let Some(ledger) = self.get_mut(borrower) else { return };
        ledger.sweep_thoroughly();
        if ledger.len() == 0 {
            self.remove(borrower);
        }
    }

    /// Sweeps every ledger, and removes those with nothing owed. Returns how many loans are left.
    pub(super) fn sweep_thoroughly(&mut self) -> usize {
        self.by_borrower.retain(|_, ledger| {
            ledger.sweep_thoroughly();
            ledger.len() > 0
        });
        self.sweep_at = 2 * self.by_borrower.len();
        self.by_borrower.values().map(Ledger::len).sum()
    }
}

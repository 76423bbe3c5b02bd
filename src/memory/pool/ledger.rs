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

use std::sync::Arc;

use super::Block;
use crate::queue::Wires;
use crate::sys::lock;
use crate::sys::process::Birth;
use crate::sys::sync::{self, Mutex, Ordering, fence};
use crate::wire::segment::{self, CLOSED, word};

#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) slot: usize,
    pub(crate) serial: u64,
}

/// A peer, as its lenders see it. This keeps its socket and its segment.
pub(crate) struct Borrower {
    pub(super) wires: Wires,
    waiting_pools: Mutex<u64>,
    birth: Birth,
}

impl Borrower {
    pub(crate) fn new(wires: Wires) -> Arc<Self> {
        Arc::new(Self { wires, waiting_pools: Mutex::new(0), birth: Birth::now() })
    }

    pub(crate) fn has_returned(&self, ticket: Ticket) -> bool {
        let returned = self.wires.peer.load(segment::returned(ticket.slot));
        fence(Ordering::Acquire); // SYNC: return
        returned >= ticket.serial
    }

    /// The serial of the last loan that it will ever receive.
    fn last_serial(&self) -> u64 {
        if self.wires.peer.load(word::CONSUMER_SLEEP) != CLOSED {
            return u64::MAX;
        }
        fence(Ordering::Acquire); // SYNC: goodbye
        self.wires.peer.load(word::LOANS_RECEIVED)
    }

    pub(super) fn count_waiting_pool(&self, change: i64) {
        let mut count = lock(&self.waiting_pools);
        *count = count.wrapping_add_signed(change);
        self.wires.own.store(segment::POOL_WAITERS, *count, Ordering::Relaxed);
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
    pub(super) fn new(borrower: Arc<Borrower>) -> Self {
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
        if !self.loans.is_empty() && self.borrower.wires.socket.has_hung_up() {
            self.loans.clear();
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if !self.borrower.birth.is_forked() {
            self.sweep_thoroughly();
            self.loans.iter().for_each(|(_, block)| block.extent.chunk.abandon());
        }
    }
}

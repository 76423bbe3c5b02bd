//! What a pool has lent to whom.
//!
//! Each loan on a connection has a serial and a slot. The borrower returns it, from any thread, by
//! storing the serial in that slot of its own segment (`SYNC: return`). Serials only grow, so the
//! lender can reuse the slot without telling any pool. A loan also ends if the borrower closes
//! without having received it, or if its keeper hangs up. That is a socket which the borrower, and
//! all to whom it lends onward, hold while they can read a loan. A peer of release 0.1 gets no keeper,
//! so the connection's own socket serves as one.
//!
//! A pool that waits for memory counts itself in its segment, fences and sweeps. A borrower returns,
//! fences and reads that count (`SYNC: pool`), and writes to the pool's doorbell, a socket on which
//! the pool's waiters sleep. A loan is entered in a ledger only after its commit, and may be over by
//! then, so entering one rings that doorbell too.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, PoisonError};

use super::holders::SubscriberBlock;
use super::{Block, Pool, WeakPool};
use crate::queue::Segments;
use crate::sys::process::Creator;
use crate::sys::sync::{self, Mutex, Ordering, fence};
use crate::sys::{Sent, Socket, lock};
use crate::tuning::{LOANS_PER_LOOK, LOANS_PER_SWEEP};
use crate::wire::notice::Notice;
use crate::wire::segment::{self, CLOSED, word};

/// Names one loan on a connection.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) slot: usize,
    pub(crate) serial: u64,
}

/// A peer, as its lenders see it. This keeps its socket and its segment.
pub(crate) struct Borrower {
    /// No other borrower of this process has it.
    id: u64,
    segments: Segments,
    /// This side's end of the keeper.
    keeper: OnceLock<Arc<Socket>>,
    /// Nothing more is lent to it. It only lets a ledger go sooner, so Relaxed is enough.
    is_closed: AtomicBool,
    /// A subscriber of a topic has this in place of a segment. A ticket's serial is a message's number.
    block: Option<SubscriberBlock>,
    /// The pools that have lent to it, or `None` once it is abandoned. No other lock is taken while
    /// this one is held.
    lenders: std::sync::Mutex<Option<Vec<WeakPool>>>,
    waiting_pools: Mutex<u64>,
    creator: Creator,
}

impl Borrower {
    pub(crate) fn new(segments: Segments) -> Arc<Self> {
        Self::with(segments, None)
    }

    pub(crate) fn for_subscriber(block: SubscriberBlock, socket: Arc<Socket>) -> Arc<Self> {
        let (own, peer) = (block.log().clone(), block.log().clone());
        Self::with(Segments { own, peer, socket }, Some(block))
    }

    fn with(segments: Segments, block: Option<SubscriberBlock>) -> Arc<Self> {
        // It only has to be unique, so Relaxed is enough.
        static IDS: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            segments,
            keeper: OnceLock::new(),
            is_closed: false.into(),
            block,
            lenders: std::sync::Mutex::new(Some(Vec::new())),
            waiting_pools: Mutex::new(0),
            creator: Creator::current(),
        })
    }

    /// Ends its loans in every pool. It may still be reading those buffers, so they are never
    /// reused or given back to the system, and they stop counting against the limit.
    pub(crate) fn abandon(&self) {
        if self.creator.is_forked() {
            return;
        }
        let lenders = self.lenders.lock().unwrap_or_else(PoisonError::into_inner).take();
        for pool in lenders.iter().flatten().filter_map(|pool| pool.0.upgrade()) {
            let mut ledgers = lock(&pool.ledgers);
            // Dropping a ledger abandons the loans that are left in it.
            ledgers.remove(self);
            // A thread that waits for memory polls this borrower's socket, and so holds it open.
            pool.store.wake_waiters();
        }
    }

    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    /// The socket whose hang-up ends all its loans, and rings no doorbell.
    pub(super) fn keeper(&self) -> &Arc<Socket> {
        self.keeper.get().unwrap_or(&self.segments.socket)
    }

    pub(crate) fn has_keeper(&self) -> bool {
        self.keeper.get().is_some()
    }

    /// Takes this side's end of a socket pair whose other end the peer has been sent.
    pub(crate) fn set_keeper(&self, keeper: Socket) {
        self.keeper.get_or_init(|| Arc::new(keeper));
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Tells it to let go of a chunk. Returns false if that has to be tried again.
    pub(super) fn send_forget(&self, serial: u64) -> bool {
        // After a close it lets go of all chunks, once it has drained the channel.
        self.is_closed()
            || (self.segments.socket.send(&Notice::Forget(serial).encode(), &[]))
                .is_ok_and(|sent| sent != Sent::Later)
    }

    /// Notes that `pool` lends to it. Returns false if it has been abandoned.
    fn add_lender(&self, pool: WeakPool) -> bool {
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
        let in_block = |it: &SubscriberBlock| it.offset(crate::wire::topic::block::POOL_WAITERS);
        let word = self.block.as_ref().map_or(segment::POOL_WAITERS, in_block);
        self.segments.own.store(word, *count, Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: pool
    }
}

/// The loans to one borrower, either of one pool's buffers or of borrowed buffers that this process
/// has lent onward.
pub(super) struct Ledger {
    borrower: Arc<Borrower>,
    /// The oldest comes first.
    loans: VecDeque<(Ticket, sync::Arc<Block>)>,
    /// How many of the oldest are known to have been returned.
    returned: usize,
    /// A waiter has looked at it since its last loan.
    is_watched: bool,
}

impl Ledger {
    pub(super) fn new(borrower: Arc<Borrower>) -> Self {
        Self { borrower, loans: VecDeque::new(), returned: 0, is_watched: true }
    }

    pub(super) fn borrower(&self) -> &Arc<Borrower> {
        &self.borrower
    }

    pub(super) fn len(&self) -> usize {
        self.loans.len()
    }

    pub(super) fn add(&mut self, ticket: Ticket, block: sync::Arc<Block>) {
        self.loans.push_back((ticket, block));
    }

    pub(super) fn find(&self, holds: impl Fn(&Block) -> bool) -> Option<sync::Arc<Block>> {
        self.loans.iter().map(|(_, block)| block).find(|block| holds(block)).cloned()
    }

    /// Ends an old loan for each new one. A sender then frees its buffers while the peer is busy with
    /// the new loan, and not all at once while the peer waits.
    fn end_oldest(&mut self) {
        let len = self.loans.len();
        if self.returned == 0 && len.is_multiple_of(LOANS_PER_LOOK) && self.borrower.block.is_none()
        {
            // The borrower is probably still writing the cache lines of the latest returns.
            let old = self.loans.iter().take(len.saturating_sub(LOANS_PER_LOOK));
            self.returned = old.take_while(|loan| self.borrower.has_returned(loan.0)).count();
        }
        // Two at a time work off a backlog.
        for _ in 0..self.returned.div_ceil(LOANS_PER_LOOK).min(2) {
            self.returned -= 1;
            self.loans.pop_front();
        }
    }

    /// Ends the loans that the borrower's segment shows to be over.
    pub(super) fn sweep(&mut self) {
        self.returned = 0;
        if let Some(block) = &self.borrower.block {
            return self.loans.retain(|(ticket, _)| !block.is_done_with(ticket.serial));
        }
        let last = self.borrower.last_serial();
        self.loans
            .retain(|&(ticket, _)| ticket.serial <= last && !self.borrower.has_returned(ticket));
    }

    /// Also ends those of a borrower that is gone, which takes a system call to learn. Returns
    /// whether any are left.
    pub(super) fn sweep_thoroughly(&mut self) -> bool {
        self.sweep();
        if !self.loans.is_empty() && self.borrower.keeper().has_hung_up() {
            self.loans.clear();
        }
        !self.loans.is_empty()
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
    /// Ends the loans that have been returned.
    pub(super) fn sweep(&mut self) {
        self.by_borrower.values_mut().for_each(Ledger::sweep);
    }

    /// Also ends those of borrowers that are gone. Returns how many loans are left.
    pub(super) fn sweep_thoroughly(&mut self) -> usize {
        self.retain(Ledger::sweep_thoroughly);
        self.by_borrower.values().map(|ledger| ledger.loans.len()).sum()
    }

    /// The borrowers, whose next loans will wake the waiter that calls this.
    pub(super) fn watch(&mut self) -> Vec<Arc<Borrower>> {
        self.by_borrower.values_mut().for_each(|ledger| ledger.is_watched = true);
        self.by_borrower.values().map(|ledger| ledger.borrower.clone()).collect()
    }

    fn retain(&mut self, mut is_kept: impl FnMut(&mut Ledger) -> bool) {
        self.by_borrower.retain(|_, ledger| is_kept(ledger));
        self.sweep_at = 2 * self.by_borrower.len();
    }

    fn remove(&mut self, borrower: &Borrower) {
        self.by_borrower.remove(&borrower.id);
        self.sweep_at = self.sweep_at.min(2 * self.by_borrower.len());
    }
}

impl WeakPool {
    /// A block that is on loan and satisfies `holds`, with the pool.
    pub(super) fn find_lent(
        &self,
        holds: impl Fn(&Block) -> bool,
    ) -> Option<(sync::Arc<Block>, Pool)> {
        let pool = Pool(self.0.upgrade()?);
        let block = lock(&pool.0.ledgers).by_borrower.values().find_map(|it| it.find(&holds))?;
        Some((block, pool))
    }

    /// Lets go of the borrower's socket and segments, if it holds no loan of this pool.
    pub(crate) fn sweep(&self, borrower: &Borrower) {
        let Some(pool) = self.0.upgrade() else { return };
        let mut ledgers = lock(&pool.ledgers);
        if ledgers.by_borrower.get_mut(&borrower.id).is_some_and(|it| !it.sweep_thoroughly()) {
            ledgers.remove(borrower);
        }
    }
}

impl Pool {
    /// Keeps a block until this loan of it has ended.
    pub(super) fn record_loan(&self, to: &Arc<Borrower>, ticket: Ticket, block: sync::Arc<Block>) {
        let mut ledgers = lock(&self.0.ledgers);
        let ledger = match ledgers.by_borrower.get_mut(&to.id) {
            Some(ledger) => ledger,
            None if !to.add_lender(self.downgrade()) => return block.abandon(),
            None => {
                if ledgers.by_borrower.len() >= ledgers.sweep_at {
                    // A ledger that alone keeps its borrower has outlived its link.
                    ledgers
                        .retain(|it| Arc::strong_count(&it.borrower) > 1 || it.sweep_thoroughly());
                }
                ledgers.by_borrower.entry(to.id).or_insert(Ledger::new(to.clone()))
            }
        };
        if ledger.loans.len() >= LOANS_PER_SWEEP {
            ledger.sweep();
        }
        ledger.add(ticket, block);
        ledger.end_oldest();
        // A sleeper has to watch a new borrower too. And a known one may have rung for this loan
        // before the sleeper could find it here.
        if std::mem::take(&mut ledger.is_watched) {
            self.0.store.wake_waiters();
        }
    }
}

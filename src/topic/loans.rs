//! The buffers that a log holds for messages that are lent.
//!
//! A send only adds its buffer here, whatever the number of subscribers. Buffers leave from the
//! oldest on, when the log holds too many or their pool asks for them. Only then does the publisher
//! look at its subscribers, and enters a loan in the pool's ledger for each that still has a pin.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use super::subscription::Subscription;
use crate::error::Result;
use crate::memory::{Buf, Chunk, Pool, WeakPool};
use crate::sys::Mapping;
use crate::sys::sync::{Ordering, fence};
use crate::wire::topic::{ChunkName, block, word};

pub(super) type Subscriptions = BTreeMap<u64, Subscription>;

const POOLED: &str = "a log holds only buffers of this process's pools";

pub(super) fn pool_of(buffer: &Buf) -> &Pool {
    buffer.own_pool().expect(POOLED)
}

struct Loan {
    number: u64,
    buffer: Buf,
    chunk: ChunkName,
}

struct ChunkSlot {
    serial: u64,
    chunk: Weak<Chunk>,
    pool: WeakPool,
    /// The number of the last message that lay in it.
    last_loan: u64,
    /// Every subscriber has been sent it, but for those that are silent.
    is_shared: bool,
}

pub(super) struct Loans {
    log: Mapping,
    history: u64,
    /// By their numbers. The first `aged` of them are no longer part of the history.
    loans: VecDeque<Loan>,
    aged: usize,
    aged_bytes: usize,
    bytes: usize,
    /// The last message whose loan has been entered for the lossless subscribers that lag behind it.
    awaited: u64,
    /// The last message whose pool has a limit.
    last_limited: u64,
    chunks: Vec<ChunkSlot>,
}

impl Loans {
    pub(super) fn new(log: Mapping, history: usize) -> Self {
        let (history, loans, chunks) = (history as u64, VecDeque::new(), Vec::new());
        Self {
            log,
            history,
            loans,
            aged: 0,
            aged_bytes: 0,
            bytes: 0,
            awaited: 0,
            last_limited: 0,
            chunks,
        }
    }

    pub(super) fn has_aged(&self) -> bool {
        self.aged > 0
    }

    /// Whether any buffer belongs to the history.
    pub(super) fn has_history(&self) -> bool {
        self.loans.len() > self.aged
    }

    /// How many buffers of this pool belong to the history.
    pub(super) fn count_in_history(&self, pool: &WeakPool) -> usize {
        self.loans.range(self.aged..).filter(|loan| pool.has(&loan.buffer)).count()
    }

    /// Whether a pool with a limit may be waiting for a buffer to leave the history.
    pub(super) fn is_history_awaited(&self) -> bool {
        self.loans.get(self.aged).is_some_and(|oldest| oldest.number <= self.last_limited)
    }

    /// Takes note of the messages that have left the history.
    pub(super) fn age(&mut self) {
        let last = self.log.load(word::SENT).saturating_sub(self.history);
        while let Some(loan) = self.loans.get(self.aged).filter(|loan| loan.number <= last) {
            self.aged += 1;
            self.aged_bytes += loan.buffer.size();
            pool_of(&loan.buffer).wake_waiters();
        }
    }

    /// The slot of a buffer's chunk, and whether that is new. A slot is used again only when its
    /// chunk is gone, and so no subscriber can still need it.
    pub(super) fn slot_of(&mut self, buffer: &Buf) -> (ChunkName, bool) {
        let (chunk, serial) = buffer.chunk().zip(buffer.chunk_serial()).expect(POOLED);
        if let Some(slot) = self.chunks.iter().position(|known| known.serial == serial) {
            return (ChunkName { serial, slot }, false);
        }
        let (chunk, pool) = (Arc::downgrade(chunk), pool_of(buffer).downgrade());
        let known = ChunkSlot { serial, chunk, pool, last_loan: 0, is_shared: false };
        let gone = self.chunks.iter().position(|known| known.chunk.strong_count() == 0);
        let slot = gone.unwrap_or(self.chunks.len());
        self.chunks.splice(slot..self.chunks.len().min(slot + 1), [known]);
        (ChunkName { serial, slot }, true)
    }

    /// Sends a chunk to those that lack it. Returns false until every lossless subscriber has it.
    pub(super) fn share(
        &mut self,
        chunk: ChunkName,
        buffer: &Buf,
        to: &mut Subscriptions,
    ) -> Result<bool> {
        if self.chunks[chunk.slot].is_shared {
            return Ok(true);
        }
        let mut is_shared = true;
        for one in to.values_mut().filter(|one| one.block().is_open() && !one.is_silent()) {
            is_shared &= one.send_chunk(chunk, buffer)? || !one.is_lossless();
        }
        self.chunks[chunk.slot].is_shared = is_shared;
        Ok(is_shared)
    }

    /// Takes note that there is a subscriber that has no chunk yet.
    pub(super) fn handle_arrival(&mut self) {
        self.chunks.iter_mut().for_each(|known| known.is_shared = false);
    }

    /// From here on, only pools that a subscriber owes something keep its socket and its block.
    pub(super) fn forget(&self, one: &Subscription) {
        one.borrower().close();
        self.chunks.iter().for_each(|known| known.pool.sweep(one.borrower()));
    }

    /// The chunks that a subscriber lacks for the messages ahead of it, each with a buffer in it.
    pub(super) fn lacking(&self, one: &Subscription) -> Vec<(ChunkName, &Buf)> {
        let next = one.block().load(block::NEXT);
        let held = self.chunks.iter().filter(|known| known.last_loan >= next).filter_map(|known| {
            let index = self.loans.binary_search_by_key(&known.last_loan, |loan| loan.number);
            index.ok().map(|index| (self.loans[index].chunk, &self.loans[index].buffer))
        });
        held.filter(|&(chunk, _)| !one.has_chunk(chunk)).collect()
    }

    /// Holds the buffer of a message that has just been committed.
    pub(super) fn push(&mut self, number: u64, chunk: ChunkName, buffer: &Buf) {
        self.chunks[chunk.slot].last_loan = number;
        if pool_of(buffer).has_limit() {
            self.last_limited = number;
        }
        self.loans.push_back(Loan { number, buffer: buffer.clone(), chunk });
        self.set_bytes(self.bytes + buffer.size());
        self.age();
    }

    fn set_bytes(&mut self, bytes: usize) {
        self.bytes = bytes;
        self.log.store(word::LENT_BYTES, bytes as u64, Ordering::Relaxed);
    }

    /// The number of the first message that may stay if at most `bytes` are to be held beyond the
    /// history. `None` if all may.
    pub(super) fn floor_for(&self, bytes: usize) -> Option<u64> {
        let mut left = self.aged_bytes;
        let is_excess = |loan: &&Loan| {
            let is_over = left > bytes;
            left -= loan.buffer.size();
            is_over
        };
        self.loans.range(..self.aged).take_while(is_excess).last().map(|loan| loan.number + 1)
    }

    /// Gives up the buffers of messages before `floor`, unless they belong to the history. Every
    /// lossless subscriber must have passed them.
    pub(super) fn release(&mut self, floor: u64, subscriptions: &Subscriptions) {
        let count = self.loans.partition_point(|loan| loan.number < floor).min(self.aged);
        self.evict(count, subscriptions);
    }

    fn evict(&mut self, count: usize, subscriptions: &Subscriptions) {
        let Some(last) = count.checked_sub(1).map(|last| self.loans[last].number) else { return };
        self.log.store(word::LOAN_FLOOR, last + 1, Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: topic-pin
        self.record_pins(last, subscriptions);
        let aged = count.min(self.aged);
        let sizes = |loans: &VecDeque<Loan>, end| -> usize {
            loans.range(..end).map(|loan| loan.buffer.size()).sum()
        };
        self.aged_bytes -= sizes(&self.loans, aged);
        self.aged -= aged;
        self.set_bytes(self.bytes - sizes(&self.loans, count));
        self.loans.drain(..count);
    }

    /// Enters a loan for each pin of a message up to `last`.
    fn record_pins(&self, last: u64, subscriptions: &Subscriptions) {
        for one in subscriptions.values() {
            for number in one.block().pins().into_iter().filter(|&number| number <= last) {
                if let Ok(index) = self.loans.binary_search_by_key(&number, |loan| loan.number) {
                    one.record_loan(&self.loans[index].buffer, number);
                }
            }
        }
    }

    /// Gives up the oldest buffer of a pool that is at its limit. Returns false if there is none, or
    /// if a lossless subscriber still needs it. The pool is then told whom to wait for.
    pub(super) fn release_oldest(
        &mut self,
        pool: &WeakPool,
        subscriptions: &Subscriptions,
    ) -> bool {
        self.age();
        let oldest = self.loans.range(..self.aged).position(|loan| pool.has(&loan.buffer));
        let Some(index) = oldest else { return false };
        let Loan { number, ref buffer, .. } = self.loans[index];
        let lags = |one: &&Subscription| {
            one.is_lossless() && one.block().wants(number) && !one.ask_for_hang_up()
        };
        let laggards: Vec<_> = subscriptions.values().filter(lags).collect();
        if laggards.is_empty() {
            self.evict(index + 1, subscriptions);
        } else if std::mem::replace(&mut self.awaited, number) != number {
            laggards.iter().for_each(|one| one.record_loan(buffer, number));
        }
        laggards.is_empty()
    }

    /// Leaves every buffer to its pool, which keeps it for those that have yet to receive it.
    ///
    /// A lossy subscriber that has stalled must not hold up a pool with a limit for ever. So of such
    /// a pool's buffers, it can have only the newest from now on.
    pub(super) fn close(&mut self, subscriptions: &Subscriptions) {
        let mut limited = self.loans.iter().rev().filter(|loan| pool_of(&loan.buffer).has_limit());
        let floor = limited.nth(1).map_or(0, |loan| loan.number + 1);
        for one in subscriptions.values() {
            let is_kept = |loan: &&Loan| one.is_lossless() || loan.number >= floor;
            let unread = self.loans.iter().rev().take_while(|loan| one.block().wants(loan.number));
            unread.filter(is_kept).for_each(|loan| one.record_loan(&loan.buffer, loan.number));
        }
        self.evict(self.loans.partition_point(|loan| loan.number < floor), subscriptions);
        // The rest can still be pinned, but only by those for whom a loan has been entered.
        self.record_pins(u64::MAX, subscriptions);
        self.loans.clear();
        (self.aged, self.aged_bytes) = (0, 0);
    }
}

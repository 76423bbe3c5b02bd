//! The sender's side of loans: how many may be out, and which chunks the peer has mapped.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use crate::error::{Error, Result};
use crate::memory::{Borrower, Buf, Chunk, Ticket, WeakPool};
use crate::queue::Producer;
use crate::wire::segment::{CHUNK_SLOTS, LOAN_SLOTS, MAX_HELD_COPIES, MAX_UNRECEIVED_LOANS, word};

/// A chunk that the peer has mapped.
struct SentChunk {
    serial: u64,
    chunk: Weak<Chunk>,
    pool: WeakPool,
    last_loan: u64,
}

pub(super) struct Lending {
    borrower: Option<Arc<Borrower>>,
    /// The same borrower. After the close, it lives for as long as it holds a loan of some pool.
    debtor: Weak<Borrower>,
    /// The serial of the last loan. The first is 1.
    serial: u64,
    /// The last loan in each slot.
    slots: Vec<u64>,
    next_slot: usize,
    /// The lengths of the latest loans, which the peer is not known to have received.
    unreceived: VecDeque<usize>,
    unreceived_bytes: usize,
    /// What the peer has in each of its chunk slots.
    chunks: Vec<SentChunk>,
}

impl Lending {
    pub(super) fn new(queue: &Producer) -> Self {
        let borrower = Borrower::new(queue.segments().clone());
        Self {
            debtor: Arc::downgrade(&borrower),
            borrower: Some(borrower),
            serial: 0,
            slots: Vec::new(),
            next_slot: 0,
            unreceived: VecDeque::new(),
            unreceived_bytes: 0,
            chunks: Vec::new(),
        }
    }

    /// A slot for a loan of `len` bytes, unless the peer is too far behind.
    pub(super) fn admit(
        &mut self,
        queue: &Producer,
        len: usize,
        limit: usize,
    ) -> Result<Option<usize>> {
        let fits = |this: &Self| {
            this.unreceived.is_empty()
                || this.unreceived.len() < MAX_UNRECEIVED_LOANS
                    && this.unreceived_bytes.saturating_add(len) <= limit
        };
        if !fits(self) {
            self.refresh(queue)?;
            if !fits(self) {
                return Ok(None);
            }
        }
        self.free_slot()
    }

    /// Forgets the loans that the peer has received by now.
    pub(super) fn refresh(&mut self, queue: &Producer) -> Result<()> {
        let behind = self.serial.wrapping_sub(queue.reported(word::LOANS_RECEIVED)) as usize;
        let received = self.unreceived.len().checked_sub(behind);
        let received = received.ok_or_else(|| Error::corrupt("an impossible count of loans"))?;
        self.unreceived_bytes -= self.unreceived.drain(..received).sum::<usize>();
        Ok(())
    }

    /// Whether, as last seen, the loans on their way are within half of their limits.
    #[inline(always)]
    pub(super) fn has_margin(&self, limit: usize) -> bool {
        self.unreceived.len() <= MAX_UNRECEIVED_LOANS / 2 && self.unreceived_bytes <= limit / 2
    }

    /// Slots are used in turn, so that one cache line of the peer's returns serves eight loans.
    fn free_slot(&mut self) -> Result<Option<usize>> {
        if self.slots.len() < LOAN_SLOTS {
            return Ok(Some(self.slots.len()));
        }
        let is_free = |&slot: &usize| {
            self.borrower
                .as_ref()
                .is_some_and(|peer| peer.has_returned(Ticket { slot, serial: self.slots[slot] }))
        };
        let mut in_turn = (self.next_slot..LOAN_SLOTS).chain(0..self.next_slot);
        let slot = in_turn.find(is_free);
        // Copies that the peer holds take the slots of as many loans that could be on their way.
        if slot.is_none() && self.unreceived.len() + MAX_HELD_COPIES < MAX_UNRECEIVED_LOANS {
            return Err(Error::corrupt("no return for more loans than it may hold"));
        }
        Ok(slot)
    }

    /// A name for the next `FILE`, which no chunk has.
    pub(super) fn file_serial(&self) -> u64 {
        1 << 63 | self.serial
    }

    /// Counts a record that the peer will report as a loan received.
    pub(super) fn count_unreceived(&mut self, len: usize) {
        self.serial += 1;
        self.unreceived.push_back(len);
        self.unreceived_bytes += len;
    }

    /// The slot in which the peer has this chunk.
    pub(super) fn slot_of(&self, chunk: &Chunk) -> Option<usize> {
        self.chunks.iter().position(|known| known.serial == chunk.serial)
    }

    /// Notes that the buffer's chunk has been sent to the peer, and chooses its slot.
    pub(super) fn add_chunk(&mut self, buffer: &Buf) -> usize {
        let chunk = buffer.chunk();
        let (pool, serial) = (buffer.pool().downgrade(), chunk.serial);
        let known = SentChunk { serial, chunk: Arc::downgrade(chunk), pool, last_loan: 0 };
        let gone = self.chunks.iter().position(|known| known.chunk.strong_count() == 0);
        let oldest = || (0..self.chunks.len()).min_by_key(|&slot| self.chunks[slot].last_loan);
        let reused = gone.or_else(|| oldest().filter(|_| self.chunks.len() == CHUNK_SLOTS));
        let slot = reused.unwrap_or(self.chunks.len());
        self.chunks.splice(slot..self.chunks.len().min(slot + 1), [known]);
        slot
    }

    /// Enters a loan, whose record has been committed, in its pool's ledger.
    pub(super) fn record(&mut self, buffer: &Buf, chunk_slot: usize, slot: usize) {
        self.count_unreceived(buffer.size());
        self.slots.resize(self.slots.len().max(slot + 1), 0);
        self.slots[slot] = self.serial;
        self.next_slot = slot + 1;
        self.chunks[chunk_slot].last_loan = self.serial;
        if let Some(borrower) = &self.borrower {
            buffer.record_loan(borrower, Ticket { slot, serial: self.serial });
        }
    }

    /// Gives up the loans that the peer has not returned, before or after the close.
    pub(super) fn abandon(&self) {
        if let Some(borrower) = self.debtor.upgrade() {
            borrower.abandon();
        }
    }

    /// From here on, only pools that are owed something keep the socket and the segments.
    pub(super) fn close(&mut self) {
        let Some(borrower) = self.borrower.take() else { return };
        self.chunks.drain(..).for_each(|known| known.pool.sweep(&borrower));
    }
}

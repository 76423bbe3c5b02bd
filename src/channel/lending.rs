//! The sender's side of loans: how many may be out, and which chunks the peer has mapped.
//!
//! A *loan* is a buffer that the peer reads in place until it returns it. A *chunk* is one memory file
//! of a pool, which the peer maps once for all the loans in it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use crate::error::{Error, Result};
use crate::memory::{Borrower, Buf, SentChunk, Ticket};
use crate::queue::Producer;
use crate::wire::loan::Origin;
use crate::wire::segment::{CHUNK_SLOTS, LOAN_SLOTS, MAX_HELD_COPIES, MAX_UNRECEIVED_LOANS, word};

pub(super) struct Lending {
    borrower: Option<Arc<Borrower>>,
    /// The same borrower, for an abort after the close. It lives while it holds a loan of some pool.
    weak_borrower: Weak<Borrower>,
    /// The serial of the last loan. The first is 1.
    serial: u64,
    /// The last loan in each slot.
    slots: Vec<u64>,
    next_slot: usize,
    /// This is found out after each loan, when the peer does not wait for it.
    is_next_slot_free: bool,
    /// The lengths of the latest loans, which the peer is not known to have received.
    unreceived: VecDeque<usize>,
    unreceived_bytes: u128,
    /// What the peer has in each of its chunk slots, and the count of uses at its last one.
    chunks: Vec<(SentChunk, u64)>,
    uses: u64,
}

impl Lending {
    pub(super) fn new(queue: &Producer) -> Self {
        let borrower = Borrower::new(queue.segments().clone());
        Self {
            weak_borrower: Arc::downgrade(&borrower),
            borrower: Some(borrower),
            serial: 0,
            slots: Vec::new(),
            next_slot: 0,
            is_next_slot_free: true,
            unreceived: VecDeque::new(),
            unreceived_bytes: 0,
            chunks: Vec::new(),
            uses: 0,
        }
    }

    /// A slot for a loan of `len` bytes, unless the peer is too far behind.
    #[inline]
    pub(super) fn admit(
        &mut self,
        queue: &Producer,
        len: usize,
        limit: usize,
    ) -> Result<Option<usize>> {
        if self.has_space(queue, 1, len, limit)? { self.free_slot() } else { Ok(None) }
    }

    /// Whether a parcel with this many loans, of `len` bytes in all, may be sent now.
    pub(super) fn admit_parcel(
        &mut self,
        queue: &Producer,
        loans: usize,
        len: usize,
        limit: usize,
    ) -> Result<bool> {
        // The parcel itself counts as one more that is on its way.
        if !self.has_space(queue, loans + 1, len, limit)? {
            return Ok(false);
        }
        Ok(loans == 0 || self.nth_free_slot(loans - 1)?.is_some())
    }

    #[inline]
    fn has_space(
        &mut self,
        queue: &Producer,
        count: usize,
        len: usize,
        limit: usize,
    ) -> Result<bool> {
        let fits = |this: &Self| {
            this.unreceived.is_empty()
                || this.unreceived.len() + count <= MAX_UNRECEIVED_LOANS
                    && this.unreceived_bytes + len as u128 <= limit as u128
        };
        if !fits(self) {
            self.refresh(queue)?;
        }
        Ok(fits(self))
    }

    #[inline]
    pub(super) fn free_slot(&self) -> Result<Option<usize>> {
        if self.is_next_slot_free { Ok(Some(self.next_slot)) } else { self.nth_free_slot(0) }
    }

    /// Forgets the loans that the peer has received by now.
    pub(super) fn refresh(&mut self, queue: &Producer) -> Result<()> {
        let behind = self.serial.wrapping_sub(queue.reported(word::LOANS_RECEIVED)) as usize;
        let received = self.unreceived.len().checked_sub(behind);
        let received = received.ok_or_else(|| Error::corrupt("an impossible count of loans"))?;
        self.unreceived_bytes -=
            self.unreceived.drain(..received).map(|len| len as u128).sum::<u128>();
        Ok(())
    }

    /// Whether, as last seen, the loans on their way are within half of their limits.
    #[inline(always)]
    pub(super) fn has_margin(&self, limit: usize) -> bool {
        self.unreceived.len() <= MAX_UNRECEIVED_LOANS / 2
            && self.unreceived_bytes <= limit as u128 / 2
    }

    fn is_free(&self, slot: usize) -> bool {
        match (self.slots.get(slot), &self.borrower) {
            (Some(&serial), Some(peer)) => peer.has_returned(Ticket { slot, serial }),
            (last_loan, _) => last_loan.is_none(),
        }
    }

    /// Slots are used in turn, so that one cache line of the peer's returns serves eight loans.
    fn nth_free_slot(&self, skipped: usize) -> Result<Option<usize>> {
        let in_turn = (self.next_slot..LOAN_SLOTS).chain(0..self.next_slot);
        let slot = in_turn.filter(|&slot| self.is_free(slot)).nth(skipped);
        // The peer may also hold copies of long messages, each in a slot. Only if the slots should
        // suffice even then has it kept more loans than it may.
        if slot.is_none()
            && self.unreceived.len() + skipped + MAX_HELD_COPIES < MAX_UNRECEIVED_LOANS
        {
            return Err(Error::corrupt("no return for more loans than it may hold"));
        }
        Ok(slot)
    }

    /// A chunk serial for the next copy that gets a memory file of its own. No pool's chunk has the
    /// top bit set.
    pub(super) fn file_serial(&self) -> u64 {
        1 << 63 | self.serial
    }

    /// Counts a record that the peer will report as a loan received.
    pub(super) fn count_unreceived(&mut self, len: usize) {
        self.serial += 1;
        self.unreceived.push_back(len);
        self.unreceived_bytes += len as u128;
    }

    /// The slot in which the peer has the chunk with this serial. It becomes the last to be replaced.
    #[inline]
    pub(super) fn use_chunk(&mut self, serial: u64) -> Option<usize> {
        let slot = self.chunks.iter().position(|(chunk, _)| chunk.serial() == serial)?;
        self.uses += 1;
        self.chunks[slot].1 = self.uses;
        Some(slot)
    }

    /// Notes that the buffer's chunk has been sent to the peer, and chooses its slot.
    pub(super) fn add_chunk(&mut self, buffer: &Buf) -> usize {
        self.uses += 1;
        let known = (buffer.note_sent(self.borrower()), self.uses);
        let gone = self.chunks.iter().position(|(chunk, _)| chunk.is_gone());
        let oldest = || (0..self.chunks.len()).min_by_key(|&slot| self.chunks[slot].1);
        let reused = gone.or_else(|| oldest().filter(|_| self.chunks.len() == CHUNK_SLOTS));
        let slot = reused.unwrap_or(self.chunks.len());
        self.chunks.splice(slot..self.chunks.len().min(slot + 1), [known]);
        slot
    }

    pub(super) fn borrower(&self) -> &Arc<Borrower> {
        self.borrower.as_ref().expect("nothing is sent after the close")
    }

    /// Enters a loan in its ledger. Its record has been committed, or is sure to be.
    pub(super) fn record(&mut self, buffer: &Buf, origin: Origin, slot: usize) {
        self.count_unreceived(buffer.size());
        self.slots.resize(self.slots.len().max(slot + 1), 0);
        self.slots[slot] = self.serial;
        self.next_slot = (slot + 1) % LOAN_SLOTS;
        self.is_next_slot_free = self.is_free(self.next_slot);
        buffer.record_loan(self.borrower(), Ticket { slot, serial: self.serial }, origin);
    }

    /// Gives up the loans that the peer has not returned, before or after the close.
    pub(super) fn abandon(&self) {
        if let Some(borrower) = self.weak_borrower.upgrade() {
            borrower.abandon();
        }
    }

    /// From here on, only pools with unreturned loans to the peer keep the socket and the segments.
    pub(super) fn close(&mut self) {
        let Some(borrower) = self.borrower.take() else { return };
        borrower.close();
        self.chunks.drain(..).for_each(|(chunk, _)| chunk.sweep(&borrower));
    }
}

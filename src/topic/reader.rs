//! One subscriber's cursor in one log's ring.

use std::mem::MaybeUninit;

use super::Delivery;
use crate::error::{Error, Result};
use crate::memory::SubscriberBlock;
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Mapping, cpu};
use crate::tuning::{CHECKPOINTS_PER_LAP, MAX_POLLED_PAYLOAD, MAX_READ_BATCH};
use crate::wire::LINE;
use crate::wire::record::{STEP, Span};
use crate::wire::topic::{Header, Layout, RING, block, kind, word};

/// The record at the cursor. Its bounds have been checked.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) header: Header,
    pub(super) span: Span,
}

pub(super) struct Reader {
    log: Mapping,
    /// The offset of the next header.
    at: usize,
    end: usize,
    /// The offset from which the position is due to be published.
    publish_at: usize,
    last_len: usize,
    /// The number of the next message that is neither received nor missed.
    next: u64,
    /// At the start and after a jump, the number of a message near the cursor. Otherwise zero, since
    /// `next` is one.
    near: u64,
    /// The position of the ring's start in this lap.
    lap: u64,
    missed: u64,
    delivery: Delivery,
    /// The log's oldest position when a search for the next message last came to no end.
    stuck_at: Option<u64>,
}

impl Reader {
    /// Starts where the publisher has said in the block.
    pub(super) fn new(block: &SubscriberBlock, layout: Layout, delivery: Delivery) -> Result<Self> {
        let mut reader = Self {
            log: block.log().clone(),
            at: RING,
            end: layout.ring_end(),
            publish_at: 0,
            last_len: 0,
            next: block.load(block::NEXT),
            // After a delayed call, `next` can be further behind than a header's stamp can tell.
            near: block.log().load(word::SENT),
            lap: 0,
            missed: 0,
            delivery,
            stuck_at: None,
        };
        reader.move_to(block.load(block::POSITION))?;
        Ok(reader)
    }

    fn size(&self) -> u64 {
        (self.end - RING) as u64
    }

    fn position(&self) -> u64 {
        self.lap.wrapping_add((self.at - RING) as u64)
    }

    fn move_to(&mut self, position: u64) -> Result<()> {
        if !position.is_multiple_of(STEP as u64) {
            return Err(Error::corrupt("a position that is not a record's"));
        }
        let offset = position % self.size();
        (self.lap, self.at, self.publish_at) = (position - offset, RING + offset as usize, 0);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn next_number(&self) -> u64 {
        self.next
    }

    pub(super) fn missed(&self) -> u64 {
        self.missed
    }

    /// How many messages have been sent that are neither received nor missed.
    pub(super) fn backlog(&self) -> u64 {
        self.log.load(word::SENT).wrapping_add(1).saturating_sub(self.next)
    }

    pub(super) fn is_lossy(&self) -> bool {
        self.delivery != Delivery::Every
    }

    #[inline(always)]
    pub(super) fn has_header(&self) -> bool {
        self.log.load(self.at) != 0
    }

    /// Whether there is something to read. A cursor that has been lapped may lie on any old zero.
    #[inline]
    pub(super) fn has_record(&self) -> bool {
        self.has_header() || self.is_lossy() && self.is_lapped()
    }

    /// Like [`has_header`](Self::has_header), for a spin. It prefetches a short payload, which then
    /// arrives with its header and not after it.
    #[inline(always)]
    pub(super) fn poll(&self) -> bool {
        if self.last_len <= MAX_POLLED_PAYLOAD {
            for line in 0..(self.last_len + 7) / LINE {
                self.log.line(self.at + (line + 1) * LINE).fetch();
            }
        }
        self.has_header()
    }

    /// For a lossless subscriber: the next record, if it is the next message and holds all of it.
    #[inline(always)]
    pub(super) fn whole(&self) -> Option<Record> {
        let header = Header(self.log.load(self.at));
        if !header.is_data(self.next) {
            return None;
        }
        fence(Ordering::Acquire); // SYNC: topic-commit
        self.checked(header)
    }

    #[inline(always)]
    fn checked(&self, header: Header) -> Option<Record> {
        // Lengths repeat. Going by the last one lets the processor fetch the payload, and the records
        // after it, while the header is still on its way.
        let mut len = cpu::hide(self.last_len);
        if header.len() != self.last_len {
            std::hint::cold_path();
            len = cpu::hide(header.len());
        }
        let span = Span::new(self.at, len);
        (span.next + STEP <= self.end).then_some(Record { header, span })
    }

    /// Whether the publisher may have overwritten what has been read at the cursor.
    pub(super) fn is_lapped(&self) -> bool {
        self.is_lossy() && {
            fence(Ordering::Acquire); // SYNC: topic-overwrite
            self.log.load(word::OLDEST) > self.position()
        }
    }

    /// Moves the cursor forward to the position in this word of the log.
    fn jump(&mut self, word: usize) -> Result<()> {
        let position = self.log.load(word);
        if position > self.position() {
            fence(Ordering::Acquire); // SYNC: topic-jump
            self.move_to(position)?;
            self.near = self.log.load(word::SENT);
        }
        Ok(())
    }

    /// The record of the next message that can still be had, which stays until it is passed.
    pub(super) fn peek(&mut self) -> Result<Option<Record>> {
        if self.delivery == Delivery::Latest && self.has_record() {
            self.jump(word::NEWEST)?;
        }
        // A publisher that rewrites its ring as fast as this reads must not keep this thread here.
        for _ in 0..self.size() / STEP as u64 {
            let header = Header(self.log.load(self.at));
            fence(Ordering::Acquire); // SYNC: topic-commit
            if self.is_lapped() {
                self.jump(if self.delivery == Delivery::Latest {
                    word::NEWEST
                } else {
                    word::OLDEST
                })?;
                continue;
            }
            if header.0 == 0 {
                return Ok(None);
            }
            if header.kind() == kind::WRAP && self.at > RING {
                self.move_to(self.lap.wrapping_add(self.size()))?;
                continue;
            }
            let record = self.checked(header);
            let record = record.ok_or_else(|| Error::corrupt("a record that leaves its log"))?;
            let number = header.number(if self.near == 0 { self.next } else { self.near });
            if number < self.next {
                self.at = record.span.next;
                continue;
            }
            if number > self.next && !self.is_lossy() {
                return Err(Error::corrupt("a log with a gap"));
            }
            self.missed = self.missed.saturating_add(number - self.next);
            (self.next, self.near) = (number, 0);
            return Ok(Some(record));
        }
        self.check_progress()
    }

    /// A search of a correct log runs out only while its publisher overwrites it.
    #[cold]
    fn check_progress(&mut self) -> Result<Option<Record>> {
        let oldest = self.log.load(word::OLDEST);
        if self.stuck_at.replace(oldest) == Some(oldest) {
            return Err(Error::corrupt("a log whose records lead to no message"));
        }
        Ok(None)
    }

    /// The payload, for a lossless subscriber.
    #[inline(always)]
    pub(super) fn payload(&self, record: Record) -> &[u8] {
        debug_assert!(!self.is_lossy());
        // SAFETY: the publisher leaves a record alone until each lossless subscriber has published
        // a position after it, which needs `&mut self`.
        unsafe { self.log.slice(record.span.payload, record.span.len) }
    }

    /// The payload and the padding after it as words, for a lossless subscriber.
    #[inline(always)]
    pub(super) fn payload_words(&self, record: Record) -> &[u64] {
        let Span { payload, len, .. } = record.span;
        // SAFETY: as in `payload`, since the padding is the record's too. Payloads are aligned.
        unsafe {
            let bytes = self.log.slice(payload, len.div_ceil(8) * 8);
            std::slice::from_raw_parts(bytes.as_ptr().cast(), len.div_ceil(8))
        }
    }

    /// A word of the payload. It counts only if the cursor is not [lapped](Self::is_lapped) afterwards.
    pub(super) fn word(&self, record: Record, index: usize) -> u64 {
        let Span { payload, len, .. } = record.span;
        if 8 * index < len { self.log.load(payload + 8 * index) } else { 0 }
    }

    /// Fills `to` from the payload at `offset`, under the same condition.
    pub(super) fn copy(&self, record: Record, offset: usize, to: &mut [MaybeUninit<u8>]) {
        assert!(offset + to.len() <= record.span.len);
        self.log.read_racy(record.span.payload + offset, to);
    }

    /// Moves past a message. Its payload stays readable until the next [`publish`](Self::publish).
    #[inline(always)]
    pub(super) fn step(&mut self, record: Record) {
        (self.at, self.last_len) = (record.span.next, record.span.len);
        self.next = self.next.wrapping_add(1);
    }

    /// Moves past a message, and counts it as missed.
    pub(super) fn miss(&mut self, record: Record) {
        self.step(record);
        self.missed = self.missed.saturating_add(1);
    }

    #[inline(always)]
    pub(super) fn is_publish_due(&self) -> bool {
        self.at >= self.publish_at
    }

    /// Tells the publisher how far this subscriber has read.
    pub(super) fn publish(&mut self, block: &SubscriberBlock) {
        block.store(block::MISSED, self.missed, Ordering::Relaxed);
        block.store(block::POSITION, self.position(), Ordering::Release); // SYNC: topic-position
        block.store(block::NEXT, self.next, Ordering::Release); // SYNC: topic-position
        let batch = (self.size() / CHECKPOINTS_PER_LAP) as usize;
        self.publish_at = self.at + batch.min(MAX_READ_BATCH);
    }
}

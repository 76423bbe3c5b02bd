//! The reading end of a queue.

use std::sync::Arc;

use super::grant::{Budget, Direction, Share};
use super::sleep::Sleep;
use super::{Cursor, FASTBOX, FIFO, HEADROOM, Segments, batch};
use crate::error::{Error, Result};
use crate::sys::cpu::{self, Line};
use crate::sys::sync::{Ordering, fence};
use crate::tuning::MAX_POLLED_PAYLOAD;
use crate::wire::LINE;
use crate::wire::hints::Wish;
use crate::wire::record::{Header, Span, kind};
use crate::wire::segment::{LaneLayout, word};

/// More `WRAP` and `MOVE` records in a row than a correct producer writes.
const MAX_JUMPS: usize = 16;

/// A record whose bounds have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub(crate) header: Header,
    pub(crate) span: Span,
}

pub(crate) struct Consumer {
    segments: Segments,
    /// The place of the next record.
    ring: Cursor,
    /// Once the cursor reaches this offset, the position is published to the producer.
    publish_at: usize,
    /// The length of the last record, which the next one probably has too.
    last_len: usize,
    /// Where reading goes on in the other ring, after a `MOVE` record.
    other: Cursor,
    /// The offset of this queue's control words, which is the same in both segments.
    words: usize,
    sleep: Sleep,
    /// What the peer's FIFO takes of this side's budget, if there is one.
    share: Option<Share>,
}

impl Consumer {
    /// `lane` is the peer's. Without a budget, the peer may always use its FIFO, and need not ask.
    pub(crate) fn new(segments: Segments, lane: &LaneLayout, budget: Option<&Arc<Budget>>) -> Self {
        let (ring, other) = (Cursor::new(lane, FASTBOX), Cursor::new(lane, FIFO));
        let words = lane.words;
        let mut consumer = Self {
            segments,
            ring,
            publish_at: ring.at + batch(ring.size()),
            last_len: 0,
            other,
            words,
            sleep: Sleep::new(words + word::CONSUMER_SLEEP, words + word::PRODUCER_SLEEP),
            share: budget.map(|budget| Share::new(budget, Direction::Incoming, other.size())),
        };
        // The peer may have finished the handshake first, and asked for its FIFO already.
        consumer.answer_bell();
        consumer
    }

    /// The next header, or zero. Its payload must not be read before the header is [`checked`].
    ///
    /// [`checked`]: Self::checked
    #[inline(always)]
    pub(crate) fn header(&self) -> Header {
        Header(self.segments.peer.load(self.ring.at))
    }

    pub(crate) fn next_header(&self) -> usize {
        self.ring.at
    }

    #[inline(always)]
    pub(crate) fn has_record(&self) -> bool {
        self.header().0 != 0
    }

    /// The record of a header that was just read, or `None` if it would reach past its ring's end.
    #[inline(always)]
    pub(crate) fn checked(&self, header: Header) -> Option<Record> {
        fence(Ordering::Acquire); // SYNC: commit
        // A record is usually as long as the last one. Assuming so lets the processor fetch the
        // payload and later records while the header is still on its way, which saves about 5% of a
        // round trip of 64 to 256 bytes. `hide` keeps the compiler from merging the two cases.
        let mut len = cpu::hide(self.last_len);
        if header.len() != self.last_len {
            std::hint::cold_path();
            len = cpu::hide(header.len());
        }
        let span = Span::new(self.ring.at, len);
        (span.next + HEADROOM <= self.ring.end).then_some(Record { header, span })
    }

    /// Like [`has_record`](Self::has_record), for a spin. If the last record was short, it
    /// prefetches as many cache lines, so that the next payload arrives together with its header.
    #[inline(always)]
    pub(crate) fn poll(&self) -> bool {
        if self.last_len <= MAX_POLLED_PAYLOAD {
            for line in 0..(self.last_len + 7) / LINE {
                self.segments.peer.line(self.ring.at + (line + 1) * LINE).fetch();
            }
        }
        self.has_record()
    }

    /// The next record. It stays in the ring until [`pass`](Self::pass) is called.
    pub(crate) fn peek(&mut self) -> Result<Option<Record>> {
        for _ in 0..MAX_JUMPS {
            let header = self.header();
            if header.0 == 0 {
                return Ok(None);
            }
            let record = self.checked(header);
            match header.kind() {
                kind::WRAP => self.ring.wrap(),
                kind::MOVE => {
                    self.ring.pass_move();
                    self.store_tail();
                    std::mem::swap(&mut self.ring, &mut self.other);
                }
                _ if record.is_some() => return Ok(record),
                _ => return Err(Error::corrupt("a record that is longer than its ring")),
            }
            self.publish();
        }
        Err(Error::corrupt("records that lead in a circle"))
    }

    #[inline(always)]
    pub(crate) fn payload(&self, record: Record) -> &[u8] {
        // SAFETY: the producer leaves a record alone until the position after it is published,
        // which needs `&mut self`.
        unsafe { self.segments.peer.slice(record.span.payload, record.span.len) }
    }

    /// The cache line that follows the next record, if that is as long as the last. A reader that
    /// empties the queue reads that line too, so a prefetch saves it 10 to 25% of a short round trip.
    #[inline(always)]
    pub(crate) fn line_after_next(&self) -> Line {
        self.segments.peer.line(Span::new(self.ring.at, self.last_len).next.next_multiple_of(LINE))
    }

    /// The payload and the padding after it, as words.
    #[inline(always)]
    pub(crate) fn payload_words(&self, record: Record) -> &[u64] {
        let Span { payload, len, .. } = record.span;
        // SAFETY: as in `payload`, since the padding is the record's too. Payloads are aligned.
        unsafe {
            let bytes = self.segments.peer.slice(payload, len.div_ceil(8) * 8);
            std::slice::from_raw_parts(bytes.as_ptr().cast(), len.div_ceil(8))
        }
    }

    /// Moves past a record without telling the producer. Its payload stays readable until the next
    /// [`settle`](Self::settle).
    #[inline(always)]
    pub(crate) fn step(&mut self, record: Record) {
        (self.ring.at, self.last_len) = (record.span.next, record.span.len);
    }

    /// Publishes the position if a batch has been read since it was last published.
    #[inline(always)]
    pub(crate) fn settle(&mut self) {
        if self.ring.at >= self.publish_at {
            self.publish();
        }
    }

    /// Moves past a record whose payload is no longer needed.
    #[inline(always)]
    pub(crate) fn pass(&mut self, record: Record) {
        self.step(record);
        self.settle();
    }

    fn store_tail(&self) {
        let word = self.words + word::TAILS[self.ring.index];
        self.segments.own.store(word, self.ring.position(), Ordering::Release); // SYNC: tail
    }

    /// Tells the producer how far this side has read, and wakes it if it waits.
    #[inline(never)]
    pub(crate) fn publish(&mut self) {
        self.store_tail();
        self.publish_at = self.ring.at + batch(self.ring.size());
        self.review_lease();
        self.sleep.wake_peer(&self.segments);
    }

    /// Stores a control word for the producer to read, and wakes it if it waits.
    pub(crate) fn report(&mut self, word: usize, value: u64) {
        self.segments.own.store(self.words + word, value, Ordering::Release); // SYNC: report
        self.publish();
    }

    /// Grants or takes back the peer's FIFO. Returns whether it has made a new grant.
    fn review_lease(&mut self) -> bool {
        let Some(share) = &mut self.share else { return false };
        let lease = self.segments.peer.load(self.words + word::LEASE);
        let Some(lease) = share.grant(lease) else { return false };
        // Relaxed: a grant hands over no data.
        self.segments.own.store(self.words + word::GRANT, lease, Ordering::Relaxed);
        true
    }

    /// Call this after the doorbell has rung. A producer also rings it when it asks for its FIFO or
    /// gives it up.
    pub(crate) fn answer_bell(&mut self) {
        if self.review_lease() {
            self.sleep.wake_peer(&self.segments);
        }
    }

    /// Asks the producer to ring the doorbell for the next record. Returns whether it is safe to
    /// sleep.
    pub(crate) fn arm(&mut self) -> bool {
        self.settle();
        self.sleep.announce(&self.segments);
        !self.has_record()
    }

    /// Tells the producer what to do after its next records. The caller then checks the queue again.
    pub(crate) fn ask(&mut self, wish: Wish) {
        self.sleep.ask(&self.segments, wish);
    }

    #[inline]
    pub(crate) fn producer_has_closed(&self) -> bool {
        self.sleep.peer_has_closed(&self.segments)
    }

    pub(crate) fn close(&mut self) {
        self.store_tail();
        self.sleep.close(&self.segments);
    }

    /// The most bytes that can wait in the queue.
    pub(crate) fn capacity(&self) -> usize {
        self.ring.size() + self.other.size()
    }

    #[inline(always)]
    pub(crate) fn segments(&self) -> &Segments {
        &self.segments
    }

    pub(crate) fn doorbells_rung(&self) -> u64 {
        self.sleep.doorbells_rung()
    }
}

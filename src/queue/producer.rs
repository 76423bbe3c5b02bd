//! The writing end of a queue.
//!
//! A queue has two rings: a small one, the *fastbox*, and a large one for bursts and long records,
//! the *FIFO*. The producer *claims* space for a record, writes it, zeroes the header after it, and
//! *commits* it by storing its header. So the consumer reads either zero or a whole record. A `WRAP`
//! record sends the consumer to the start of its ring, and a `MOVE` record to the other.
//!
//! The FIFO's memory may count against a budget. So the producer asks for it by making a counter, its
//! *lease*, odd, and uses it only once the consumer has *granted* that value.

use std::sync::Arc;

use super::grant::{Budget, Direction, Share};
use super::sleep::{Sleep, ring_doorbell};
use super::{Cursor, FASTBOX, FIFO, HEADROOM, Segments, batch};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Mapping, clock};
use crate::tuning::{
    FIFO_IDLE_TIME, MAX_RECORD, MAX_WRITE_PREFETCH, QUICK_LAP, SHORT_RECORD,
    WRITE_PREFETCH_DISTANCE,
};
use crate::wire::LINE;
use crate::wire::record::{Header, OVERHEAD, Span, kind};
use crate::wire::segment::{ALWAYS, FIRST_POSITION, LaneLayout, word};

/// Whether a run of records fits: now, once the consumer has read more, or not even in an empty
/// ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Now,
    Later,
    Never,
}

/// The most ring space that `len` bytes take in records of `piece` bytes. That includes the space
/// of up to one record, which may stay unused at the end of the ring.
fn room_needed(len: usize, piece: usize) -> usize {
    len + piece + (len / piece + 4) * OVERHEAD
}

struct Ring {
    cursor: Cursor,
    /// The ring is known to be free from the cursor up to this offset.
    limit: usize,
    /// An offset at which a header is known to be zero, until the cursor has passed it.
    cleared: usize,
    /// The consumer's position, as last read.
    tail: u64,
    /// Bytes that do not count as free, because they are kept for later records.
    kept: usize,
}

impl Ring {
    fn new(lane: &LaneLayout, index: usize) -> Self {
        let cursor = Cursor::new(lane, index);
        Self { cursor, limit: cursor.end, cleared: 0, tail: FIRST_POSITION, kept: 0 }
    }

    fn used(&self) -> usize {
        self.cursor.position().wrapping_sub(self.tail) as usize
    }

    fn free(&self) -> usize {
        (self.cursor.size() - self.used()).saturating_sub(self.kept)
    }

    fn set_limit(&mut self) {
        self.limit = self.cursor.end.min(self.cursor.at + self.free());
    }

    /// Reads how far the consumer has come.
    fn refresh(&mut self, segments: &Segments, words: usize) -> Result<()> {
        let tail = segments.peer.load(words + word::TAILS[self.cursor.index]);
        fence(Ordering::Acquire); // SYNC: tail
        if tail.wrapping_sub(self.tail) > self.used() as u64 {
            return Err(Error::corrupt("a position outside its ring"));
        }
        self.tail = tail;
        self.set_limit();
        Ok(())
    }

    /// Zeroes the header at the cursor, before a `WRAP` or `MOVE` record makes the consumer jump
    /// there.
    fn open(&mut self, segments: &Segments) {
        // Relaxed: the jump's commit publishes it.
        segments.own.store(self.cursor.at, 0, Ordering::Relaxed);
        self.cleared = 0;
        self.set_limit();
    }

    fn largest_record(&self) -> usize {
        (self.cursor.size() / 4 / LINE * LINE).min(MAX_RECORD)
    }
}

pub(crate) struct Producer {
    segments: Segments,
    /// The ring that records go to now.
    ring: Ring,
    /// The longest record that the fastbox takes.
    fastbox_record: usize,
    /// The time at which a record longer than `SHORT_RECORD` last reached the end of the fastbox.
    lap_began: u64,
    sleep: Sleep,
    other: Ring,
    /// The offset of this queue's control words, which is the same in both segments.
    words: usize,
    /// Odd while this side asks for its FIFO or uses it. The consumer grants each such value.
    lease: u64,
    is_granted: bool,
    /// What the FIFO takes of this side's own budget, if there is one.
    share: Option<Share>,
    fifo_has_pages: bool,
    /// Whether the FIFO was needed since the last `reclaim`.
    is_busy: bool,
    /// The time of the last `reclaim` that found `is_busy` set.
    busy_at: u64,
}

impl Producer {
    pub(crate) fn new(segments: Segments, lane: &LaneLayout) -> Self {
        let (ring, words) = (Ring::new(lane, FASTBOX), lane.words);
        Self {
            segments,
            fastbox_record: ring.largest_record(),
            lap_began: 0,
            ring,
            sleep: Sleep::new(words + word::PRODUCER_SLEEP, words + word::CONSUMER_SLEEP),
            other: Ring::new(lane, FIFO),
            words,
            lease: 0,
            is_granted: false,
            share: None,
            fifo_has_pages: false,
            is_busy: false,
            busy_at: 0,
        }
    }

    /// Makes the FIFO count against a budget. While the budget is used up, only the fastbox is used.
    pub(crate) fn within(mut self, budget: Option<&Arc<Budget>>) -> Self {
        let bytes = self.fifo_size();
        self.share = budget.map(|budget| Share::new(budget, Direction::Outgoing, bytes));
        self
    }

    /// Lets it set hints in the directory of its consumer, if that is an endpoint.
    pub(crate) fn hinting_in(mut self, directory: Option<&Mapping>) -> Self {
        directory.inspect(|directory| self.sleep.give_hints_in(directory));
        self
    }

    /// Lets the next claim use the FIFO even if this side's budget is used up. It is for a record
    /// that cannot be split, and must not wait for other peers.
    pub(crate) fn overdraw(&mut self) {
        self.share.iter_mut().for_each(|share| share.take(self.lease | 1));
    }

    fn in_fifo(&self) -> bool {
        self.ring.cursor.index == FIFO
    }

    fn fifo(&self) -> &Ring {
        if self.in_fifo() { &self.ring } else { &self.other }
    }

    /// Keeps claims out of this many bytes of the FIFO, until a smaller number is set.
    #[inline(always)]
    pub(crate) fn keep_free(&mut self, bytes: usize) {
        let fifo = if self.in_fifo() { &mut self.ring } else { &mut self.other };
        fifo.kept = bytes;
        fifo.set_limit();
    }

    /// The FIFO's free bytes, less those of `keep_free`, by the consumer's position as last read.
    #[inline(always)]
    pub(crate) fn fifo_free(&self) -> usize {
        self.fifo().free()
    }

    /// Like [`fifo_free`](Self::fifo_free), but it first reads the consumer's position again.
    pub(crate) fn refresh_fifo_free(&mut self) -> Result<usize> {
        let fifo = if self.in_fifo() { &mut self.ring } else { &mut self.other };
        fifo.refresh(&self.segments, self.words).map(|()| fifo.free())
    }

    pub(crate) fn fifo_size(&self) -> usize {
        self.fifo().cursor.size()
    }

    /// The longest record that does not ask for the FIFO.
    pub(crate) fn fastbox_record(&self) -> usize {
        self.fastbox_record
    }

    /// The longest record, if the FIFO is granted.
    pub(crate) fn fifo_record(&self) -> usize {
        self.fifo().largest_record()
    }

    /// The longest record that can be claimed now. This asks for the FIFO.
    pub(crate) fn largest_record(&mut self) -> usize {
        if self.ask_for_fifo() { self.fifo_record() } else { self.ring.largest_record() }
    }

    /// Space for a record, if there is known to be some at the cursor.
    #[inline(always)]
    pub(crate) fn claim_at_once(&mut self, len: usize) -> Option<Span> {
        if len > self.fastbox_record.min(SHORT_RECORD) {
            if self.in_fifo() {
                self.is_busy = true;
            } else if len > self.fastbox_record {
                return None;
            }
        }
        self.fit(len)
    }

    #[inline(always)]
    fn fit(&self, len: usize) -> Option<Span> {
        let span = Span::new(self.ring.cursor.at, len);
        (span.next + HEADROOM <= self.ring.limit).then_some(span)
    }

    /// Space for a record of at most [`largest_record`](Self::largest_record) bytes, or `None`
    /// until the consumer has read more. A claim that was not written to can be dropped.
    pub(crate) fn claim(&mut self, len: usize) -> Result<Option<Span>> {
        if let Some(span) = self.claim_at_once(len) {
            return Ok(Some(span));
        }
        self.ring.refresh(&self.segments, self.words)?;
        let is_burst = self.ring.used() > self.ring.cursor.size() / 2;
        if (len > self.fastbox_record || is_burst || len > SHORT_RECORD && self.ends_quick_lap(len))
            && !self.enter_fifo()?
            && len > self.ring.largest_record()
        {
            return Ok(None);
        }
        let Cursor { at, end, .. } = self.ring.cursor;
        if Span::new(at, len).next + HEADROOM > end && self.ring.free() >= end - at + HEADROOM {
            self.ring.cursor.wrap();
            self.ring.open(&self.segments);
            self.write_jump(at, kind::WRAP);
        }
        match self.fit(len) {
            None if !self.in_fifo() && self.enter_fifo()? => self.claim(len),
            span => Ok(span),
        }
    }

    /// Whether this record reaches the end of the fastbox within `QUICK_LAP` of the last one that
    /// did. Such a stream of records moves to the FIFO.
    fn ends_quick_lap(&mut self, len: usize) -> bool {
        let Cursor { at, end, .. } = self.ring.cursor;
        if self.in_fifo() || Span::new(at, len).next + HEADROOM <= end {
            return false;
        }
        let now = clock::now();
        now - std::mem::replace(&mut self.lap_began, now) < QUICK_LAP
    }

    /// Whether `len` bytes, in records of `piece` bytes after one short record, fit without a wait.
    /// It relies on the state of the grant that [`largest_record`](Self::largest_record) last saw.
    pub(crate) fn room_for(&mut self, len: usize, piece: usize) -> Result<Fit> {
        let needed = room_needed(len, piece);
        let size = self.capacity();
        if needed + self.fifo().kept > size - batch(size) {
            return Ok(Fit::Never);
        }
        if self.is_granted && !self.enter_fifo()? {
            return Ok(Fit::Later);
        }
        if needed > self.ring.free() {
            self.ring.refresh(&self.segments, self.words)?;
        }
        Ok(if needed > self.ring.free() { Fit::Later } else { Fit::Now })
    }

    /// A length for which [`room_for`](Self::room_for) in the FIFO is not `Never`.
    pub(crate) fn fifo_capacity(&self, piece: usize) -> usize {
        let room = self.fifo_size() - batch(self.fifo_size());
        room.saturating_sub(room_needed(room, piece) - room + piece)
    }

    /// The size of the largest ring that is granted.
    pub(crate) fn capacity(&self) -> usize {
        if self.is_granted { self.fifo_size() } else { self.ring.cursor.size() }
    }

    /// Returns whether the FIFO is granted. If not, it asks the consumer, unless this side's own
    /// budget is used up.
    fn ask_for_fifo(&mut self) -> bool {
        if !self.is_granted {
            if !self.share.as_ref().is_none_or(Share::is_available) {
                return false;
            }
            self.is_granted = self.grant() == ALWAYS || self.grant() == self.lease | 1;
            self.set_lease(self.lease | 1);
            if self.is_granted {
                self.share.iter_mut().for_each(|share| share.take(self.lease));
            }
        }
        self.is_busy = true;
        self.is_granted
    }

    fn grant(&self) -> u64 {
        self.segments.peer.load(self.words + word::GRANT)
    }

    fn set_lease(&mut self, lease: u64) {
        if self.lease != lease {
            self.lease = lease;
            // Relaxed: the write to the socket publishes it.
            self.segments.own.store(self.words + word::LEASE, lease, Ordering::Relaxed);
            if !self.is_granted && self.grant() != ALWAYS {
                ring_doorbell(&self.segments.socket);
            }
        }
    }

    /// Returns whether records now go to the FIFO.
    fn enter_fifo(&mut self) -> Result<bool> {
        if self.ask_for_fifo() && !self.in_fifo() {
            self.other.refresh(&self.segments, self.words)?;
            if self.other.free() >= HEADROOM {
                self.fifo_has_pages = true;
                self.change_rings();
            }
        }
        Ok(self.in_fifo())
    }

    fn change_rings(&mut self) {
        let at = self.ring.cursor.at;
        self.ring.cursor.pass_move();
        std::mem::swap(&mut self.ring, &mut self.other);
        self.ring.open(&self.segments);
        self.write_jump(at, kind::MOVE);
    }

    /// Commits a `WRAP` or `MOVE` record at `at`.
    fn write_jump(&mut self, at: usize, kind: u8) {
        self.segments.own.store(at, Header::new(kind, 0, 0).0, Ordering::Release); // SYNC: commit
        // The next record may not fit until the consumer has passed this one, so it must not sleep.
        self.sleep.wake_peer(&self.segments);
    }

    /// Copies into a claimed record, from `offset` on. Its commit must follow.
    #[inline(always)]
    pub(crate) fn write(&mut self, span: Span, offset: usize, bytes: &[u8]) {
        debug_assert!(offset + bytes.len() <= span.len);
        // SAFETY: a claimed span is free, and the consumer does not read it before its commit.
        unsafe { self.segments.own.write(span.payload + offset, bytes) };
    }

    /// The payload of a claimed record, for a caller that may never commit it.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, span: Span) -> &mut [u8] {
        // The caller may overwrite a header that was zeroed in advance.
        if self.ring.cleared < span.next {
            self.ring.cleared = 0;
        }
        // SAFETY: as in `write`, and the result borrows `self`.
        unsafe { self.segments.own.slice_mut(span.payload, span.len) }
    }

    /// Shortens a claim to at most `len` bytes, and keeps what was written to those.
    #[inline(always)]
    pub(crate) fn shorten(&mut self, span: Span, len: usize) -> Span {
        if len >= span.len {
            return span;
        }
        let short = Span::new(self.ring.cursor.at, len);
        let shift = span.payload - short.payload;
        if shift > 0 {
            self.reserve(Span { len: shift + short.len, ..short }).copy_within(shift.., 0);
        }
        short
    }

    /// The payload of a claimed record, as written so far.
    #[inline(always)]
    pub(crate) fn reserved(&self, span: Span) -> &[u8] {
        // SAFETY: only `&mut self` writes there.
        unsafe { self.segments.own.slice(span.payload, span.len) }
    }

    /// Hands the last claim to the consumer. Fails if the consumer has closed without reading it.
    #[inline(always)]
    pub(crate) fn commit(&mut self, span: Span, kind: u8, tag: u8) -> Result<()> {
        let at = std::mem::replace(&mut self.ring.cursor.at, span.next);
        if span.next != self.ring.cleared {
            // Relaxed, here and in `clear_ahead`: a commit publishes the zero.
            self.segments.own.store(span.next, 0, Ordering::Relaxed);
        }
        self.segments.own.store(at, Header::new(kind, tag, span.len).0, Ordering::Release); // SYNC: commit
        if !self.sleep.wake_peer(&self.segments) {
            return self.check_delivery();
        }
        self.clear_ahead(span.next - at);
        Ok(())
    }

    /// The next record is usually as long as the last, which took `stride` bytes. So this zeroes
    /// the header after it now, when the consumer is not waiting for that cache line. That saves a
    /// fifth of a round trip of 256 bytes between distant cores.
    #[inline(always)]
    fn clear_ahead(&mut self, stride: usize) {
        let ring = &mut self.ring;
        let end = (ring.cursor.at + stride).next_multiple_of(LINE);
        if end != ring.cleared && end < ring.limit {
            self.segments.own.store(end, 0, Ordering::Relaxed);
            let start = end + WRITE_PREFETCH_DISTANCE;
            let ahead = start..start + stride.min(MAX_WRITE_PREFETCH);
            ahead.step_by(LINE).for_each(|line| self.segments.own.line(line).fetch_for_write());
            ring.cleared = end;
        }
    }

    /// Is called when a commit finds the consumer closed. Succeeds if the consumer had read that
    /// record before it closed.
    #[cold]
    fn check_delivery(&mut self) -> Result<()> {
        let has_closed = self.consumer_has_closed();
        self.ring.refresh(&self.segments, self.words)?;
        if has_closed && self.ring.used() > 0 { Err(ErrorKind::Closed.into()) } else { Ok(()) }
    }

    /// A control word that the consumer has stored for this side.
    pub(crate) fn reported(&self, word: usize) -> u64 {
        let value = self.segments.peer.load(self.words + word);
        fence(Ordering::Acquire); // SYNC: report
        value
    }

    /// A number that changes whenever the consumer does something that a producer may wait for.
    #[inline]
    pub(crate) fn progress(&self) -> u64 {
        [word::TAILS[0], word::TAILS[1], word::GRANT, word::LOANS_RECEIVED, word::ANSWER]
            .iter()
            .fold(0, |sum, word| sum.wrapping_add(self.segments.peer.load(self.words + word)))
    }

    /// Asks the consumer to ring the doorbell when [`progress`](Self::progress) differs from `seen`.
    /// Returns whether it is safe to sleep.
    pub(crate) fn arm(&mut self, seen: u64) -> bool {
        self.sleep.announce(&self.segments);
        self.progress() == seen && !self.consumer_has_closed()
    }

    pub(crate) fn consumer_has_closed(&self) -> bool {
        self.sleep.peer_has_closed(&self.segments)
    }

    pub(crate) fn close(&mut self) {
        self.sleep.close(&self.segments);
    }

    /// Whether a later [`reclaim`](Self::reclaim) may have something to give back.
    pub(crate) fn can_reclaim(&self) -> bool {
        self.lease % 2 == 1
    }

    /// Leaves a FIFO that has been idle, and gives its pages back once the consumer has left too.
    pub(crate) fn reclaim(&mut self, now: u64) -> Result<()> {
        if std::mem::take(&mut self.is_busy) {
            self.busy_at = now;
        }
        // While the budget is overdrawn, the FIFO is given up as soon as it is idle at all.
        let idle =
            if self.share.as_ref().is_some_and(Share::is_overdrawn) { 1 } else { FIFO_IDLE_TIME };
        if !self.can_reclaim() || now < self.busy_at + idle {
            return Ok(());
        }
        self.ring.refresh(&self.segments, self.words)?;
        self.other.refresh(&self.segments, self.words)?;
        if self.other.used() > 0 {
            return Ok(());
        }
        if !self.in_fifo() {
            if std::mem::take(&mut self.fifo_has_pages) {
                let fifo = self.other.cursor;
                // SAFETY: the consumer has read all of the FIFO, and comes back only after a
                // `MOVE`.
                unsafe { self.segments.own.discard(fifo.start, fifo.size()) };
            }
            self.is_granted = false;
            self.share.iter_mut().for_each(Share::release);
            self.set_lease(self.lease + 1);
        } else if self.ring.used() <= batch(self.ring.cursor.size()) {
            self.change_rings();
        }
        Ok(())
    }

    /// Bytes of FIFO that may be resident.
    pub(crate) fn fifo_in_use(&self) -> usize {
        if self.fifo_has_pages { self.fifo_size() } else { 0 }
    }

    #[inline(always)]
    pub(crate) fn segments(&self) -> &Segments {
        &self.segments
    }

    pub(crate) fn doorbells_rung(&self) -> u64 {
        self.sleep.doorbells_rung()
    }
}

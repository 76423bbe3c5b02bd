//! The writing end of a log's ring.

use std::collections::VecDeque;

use crate::sys::Mapping;
use crate::sys::sync::{Ordering, fence};
use crate::tuning::{CHECKPOINTS_PER_LAP, MAX_WRITE_PREFETCH, WRITE_PREFETCH_DISTANCE};
use crate::wire::LINE;
use crate::wire::record::{STEP, Span};
use crate::wire::topic::{Header, Layout, RING, kind, word};

/// The start of a record, and the number of the first message from there on.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    pub(super) position: u64,
    pub(super) number: u64,
}

/// The records that have not been given up for overwriting. They are given up from one checkpoint
/// to the next, so the word that lossy subscribers check seldom changes.
pub(super) struct Checkpoints(VecDeque<Checkpoint>);

impl Checkpoints {
    pub(super) fn new() -> Self {
        Self([Checkpoint { position: 0, number: 1 }].into())
    }

    pub(super) fn oldest(&self) -> Checkpoint {
        self.0[0]
    }

    fn newest(&self) -> Checkpoint {
        self.0[self.0.len() - 1]
    }

    /// The last position at which a reader can start and still meet this message.
    pub(super) fn before(&self, number: u64) -> u64 {
        self.0.iter().rfind(|it| it.number <= number).unwrap_or(&self.0[0]).position
    }

    /// Gives up the records before `wanted`, as far as `has_read` allows. That is asked whether
    /// all lossless subscribers have come to a position.
    fn give_up(&mut self, log: &Mapping, wanted: u64, mut has_read: impl FnMut(u64) -> bool) {
        let before = self.oldest().position;
        while self.oldest().position < wanted
            && self.0.get(1).is_some_and(|next| has_read(next.position))
        {
            self.0.pop_front();
        }
        if self.oldest().position != before {
            // Relaxed: the record there was committed long ago, and each commit ends with a fence.
            log.store(word::OLDEST, self.oldest().position, Ordering::Relaxed);
            fence(Ordering::Release); // SYNC: topic-overwrite
        }
    }
}

pub(super) struct Writer {
    log: Mapping,
    /// The offset of the next header.
    at: usize,
    /// Records may reach up to this offset without a look at anything else.
    limit: usize,
    /// An offset at which a header is known to be zero, until `at` has passed it.
    cleared: usize,
    /// The position of the ring's start in this lap.
    lap: u64,
    sent: u64,
    layout: Layout,
}

impl Writer {
    pub(super) fn new(log: Mapping, layout: Layout) -> Self {
        Self { log, at: RING, limit: 0, cleared: 0, lap: 0, sent: 0, layout }
    }

    #[cfg(fuzzing)]
    pub(super) fn log(&self) -> (Mapping, Layout) {
        (self.log.clone(), self.layout)
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    #[inline(always)]
    fn position_of(&self, offset: usize) -> u64 {
        self.lap + (offset - RING) as u64
    }

    /// Room for a record, if that needs no look at the subscribers.
    #[inline(always)]
    pub(super) fn claim_at_once(&self, len: usize) -> Option<Span> {
        let span = Span::new(self.at, len);
        (span.next + STEP <= self.limit).then_some(span)
    }

    /// Makes the next claim a slow one.
    pub(super) fn forget_room(&mut self) {
        self.limit = 0;
    }

    /// Room for a record of at most an eighth of the ring, or `None` until `has_read` says that
    /// the lossless subscribers have come further. A claim that is not committed can be dropped.
    pub(super) fn claim(
        &mut self,
        len: usize,
        checkpoints: &mut Checkpoints,
        has_read: impl FnMut(u64) -> bool,
    ) -> Option<Span> {
        let size = self.layout.ring_size() as u64;
        let (position, stride) = (self.position_of(self.at), size / CHECKPOINTS_PER_LAP);
        let wraps = Span::new(self.at, len).next + STEP > self.layout.ring_end();
        let end = match wraps {
            true => size + self.position_of(Span::new(RING, len).next + STEP),
            false => self.position_of(Span::new(self.at, len).next + STEP),
        };
        let last = checkpoints.newest().position;
        if end > last + stride && position > last {
            checkpoints.0.push_back(Checkpoint { position, number: self.sent + 1 });
        }
        let wanted = end.max(checkpoints.newest().position + stride);
        checkpoints.give_up(&self.log, wanted.saturating_sub(size), has_read);
        let free_until = checkpoints.oldest().position + size;
        if end > free_until {
            return None;
        }
        if wraps {
            self.wrap();
        }
        self.limit = RING + (wanted.min(free_until) - self.lap).min(size) as usize;
        Some(Span::new(self.at, len))
    }

    fn wrap(&mut self) {
        // Relaxed: the next store publishes it.
        self.log.store(RING, 0, Ordering::Relaxed);
        let header = Header::new(kind::WRAP, 0, 0, 0);
        self.log.store(self.at, header.0, Ordering::Release); // SYNC: topic-commit
        self.lap += self.layout.ring_size() as u64;
        (self.at, self.cleared) = (RING, 0);
    }

    /// Copies into a claimed record, from `offset` on. Its commit must follow.
    #[inline(always)]
    pub(super) fn write(&mut self, span: Span, offset: usize, bytes: &[u8]) {
        debug_assert!(offset + bytes.len() <= span.len);
        // SAFETY: no subscriber has a reference into a claimed span. A lossy one may be copying it.
        unsafe { self.log.write_racy(span.payload + offset, bytes) };
    }

    /// The payload of a claimed record, for a caller that may never commit it.
    #[inline(always)]
    pub(super) fn reserved_mut(&mut self, span: Span) -> &mut [u8] {
        if self.cleared < span.next {
            self.cleared = 0;
        }
        // SAFETY: as in `write`, and the result borrows `self`.
        unsafe { self.log.slice_mut_racy(span.payload, span.len) }
    }

    /// The payload of a claimed record, as written so far.
    #[inline(always)]
    pub(super) fn reserved(&self, span: Span) -> &[u8] {
        // SAFETY: only `&mut self` writes there.
        unsafe { self.log.slice(span.payload, span.len) }
    }

    /// The same claim for at most `len` bytes, with what was written to them.
    #[inline(always)]
    pub(super) fn shorten(&mut self, span: Span, len: usize) -> Span {
        if len >= span.len {
            return span;
        }
        let short = Span::new(self.at, len);
        let shift = span.payload - short.payload;
        if shift > 0 {
            self.reserved_mut(Span { len: shift + short.len, ..short }).copy_within(shift.., 0);
        }
        short
    }

    /// Hands the last claim to the subscribers. Returns whether some of them may be asleep.
    #[inline(always)]
    #[must_use]
    pub(super) fn commit(&mut self, span: Span, kind: u8, tag: u8) -> bool {
        let at = std::mem::replace(&mut self.at, span.next);
        self.sent += 1;
        self.log.finish_racy_writes(span.payload, span.len);
        if span.next != self.cleared {
            // Relaxed, here and in `clear_ahead`: a commit publishes the zero.
            self.log.store(span.next, 0, Ordering::Relaxed);
        }
        let header = Header::new(kind, tag, span.len, self.sent);
        self.log.store(at, header.0, Ordering::Release); // SYNC: topic-commit
        self.log.store(word::SENT, self.sent, Ordering::Relaxed);
        self.log.store(word::NEWEST, self.position_of(at), Ordering::Release); // SYNC: topic-jump
        fence(Ordering::SeqCst); // SYNC: topic-sleep
        let has_sleepers = self.log.load(word::SLEEPERS) != 0;
        self.clear_ahead(span.next - at);
        has_sleepers
    }

    /// Lengths repeat. So the line where a like record would end is written now, while no
    /// subscriber waits for it, and the lines after it are prefetched.
    #[inline(always)]
    fn clear_ahead(&mut self, stride: usize) {
        let end = (self.at + stride).next_multiple_of(LINE);
        if end != self.cleared && end + STEP <= self.limit {
            self.log.store(end, 0, Ordering::Relaxed);
            let start = end + WRITE_PREFETCH_DISTANCE;
            let lines = (start..start + stride.min(MAX_WRITE_PREFETCH)).step_by(LINE);
            lines.for_each(|line| self.log.line(line).fetch_for_write());
            self.cleared = end;
        }
    }
}

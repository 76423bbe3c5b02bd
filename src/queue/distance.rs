//! Whether the reader's core is so far away that writing past the cache is the faster way.
//!
//! Between two last-level caches, taking a line back from the reader costs several times as much as
//! writing it to memory, and within one it costs less. A guest is not told which is the case, and
//! threads move. So the writer tries both now and then, on free lines that the reader has read.

use crate::sys::{MODEL, Mapping, clock, cpu};

const SAMPLE: usize = 4096;
/// The free bytes that a trial needs. It keeps away from lines that were taken ahead of time.
const ROOM: usize = 6 * SAMPLE;
/// The least time between two trials, in nanoseconds.
const PERIOD: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct Distance {
    pub(super) is_far: bool,
    /// What the last trial said. Two in a row must agree, since an interrupt can spoil one.
    seemed_far: bool,
    is_due: bool,
    tried_at: u64,
}

impl Distance {
    /// The ring has come round, so the reader has read the lines that are written next.
    pub(super) fn lap(&mut self) {
        self.is_due =
            !MODEL && (self.seemed_far != self.is_far || clock::now() >= self.tried_at + PERIOD);
    }

    /// Makes a trial, if one is due and there is room.
    ///
    /// # Safety
    /// Nobody reads `free` before it is written again. The trial writes only zeros.
    pub(super) unsafe fn measure(&mut self, memory: &Mapping, free: std::ops::Range<usize>) {
        if !self.is_due || free.len() < ROOM {
            return;
        }
        let (at, zeros) = ((free.start + ROOM / 2).next_multiple_of(64), [0; SAMPLE]);
        let now = || {
            cpu::finish_stores();
            clock::now()
        };
        let start = now();
        // SAFETY: both samples lie within `free`.
        unsafe { memory.write(at, std::hint::black_box(&zeros)) };
        let between = now();
        // SAFETY: as above.
        unsafe { memory.write_past_cache(at + SAMPLE + SAMPLE / 2, &zeros) };
        let end = now();
        // The reader, too, pays for lines that come from memory.
        let seems_far = between - start > 2 * (end - between);
        if seems_far == self.seemed_far {
            self.is_far = seems_far;
        }
        (self.seemed_far, self.is_due, self.tried_at) = (seems_far, false, end);
    }
}

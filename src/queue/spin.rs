//! What a wait does before it sleeps: spin, then give way to other threads, each only while it pays.

use std::hint::spin_loop;
use std::time::Duration;

use crate::sys::{Deadline, MODEL, clock, nanos, process};

/// Polls before the first look at the clock.
const EAGER_POLLS: usize = 128;
/// How long to spin between two yields.
const SPIN: u64 = 4_000;
/// A yield that took longer let another thread run.
const SWITCH: u64 = 900;
/// A yield that took longer gave a whole time slice away, where a sleeper would have been woken.
const SLICE: u64 = 1_000_000;
const MOST_SKIPPED_SPINS: u32 = 128;
const MOST_SKIPPED_YIELDS: u32 = 4096;

/// How many polls of one queue take as long as a poll of these, pause included.
#[inline(always)]
pub(crate) fn poll_weight(queues: usize) -> usize {
    1 + queues / 4
}

/// Skips something that has failed for a number of turns, which doubles with each failure.
#[derive(Default)]
pub(crate) struct Backoff {
    skips: u32,
    length: u32,
}

impl Backoff {
    pub(crate) fn take_turn(&mut self) -> bool {
        let is_on = self.skips == 0;
        self.skips = self.skips.saturating_sub(1);
        is_on
    }

    pub(crate) fn fail(&mut self, longest: u32) {
        self.length = (2 * self.length + 1).min(longest);
        self.skips = self.length;
    }

    /// Lets other threads have this core, and fails if that took a time slice. Returns the time.
    pub(crate) fn yield_core(&mut self, before: u64) -> u64 {
        process::yield_now();
        let now = clock::now();
        if now - before > SLICE {
            self.fail(MOST_SKIPPED_YIELDS);
        } else {
            self.length -= self.length.div_ceil(16);
        }
        now
    }
}

pub(crate) struct Spinner {
    longest: u64,
    /// How long the next wait stays awake.
    patience: u64,
    spinning: Backoff,
    yielding: Backoff,
    gave_up_at: u64,
}

impl Spinner {
    pub(crate) fn new(longest: Duration) -> Self {
        let longest = if MODEL { 0 } else { nanos(longest) };
        let (spinning, yielding) = Default::default();
        Self { longest, patience: longest, spinning, yielding, gave_up_at: 0 }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn longest(&self) -> Duration {
        Duration::from_nanos(self.longest)
    }

    /// Whether waits have lately ended only once another thread had this core.
    pub(crate) fn is_crowded(&self) -> bool {
        self.spinning.skips > 0
    }

    /// Polls `ready` for a moment. This is all that most waits need.
    #[inline(always)]
    pub(crate) fn eagerly(&mut self, ready: impl FnMut() -> bool) -> bool {
        self.eagerly_among(1, ready)
    }

    /// The same, where each poll looks at this many queues.
    #[inline(always)]
    pub(crate) fn eagerly_among(&mut self, queues: usize, mut ready: impl FnMut() -> bool) -> bool {
        if self.longest == 0 || self.is_crowded() {
            return false;
        }
        for _ in (0..EAGER_POLLS).step_by(poll_weight(queues)) {
            // This makes the notice earlier, not later: with many loads of the line in flight, the
            // processor has to throw them all away when it changes.
            spin_loop();
            if ready() {
                self.spinning.length = 0;
                return true;
            }
        }
        false
    }

    /// Polls `ready` until it holds, or until it is time to sleep.
    pub(crate) fn patiently(
        &mut self,
        deadline: Deadline,
        mut ready: impl FnMut() -> bool,
    ) -> bool {
        if self.longest == 0 {
            return false;
        }
        let mut now = clock::now();
        let mut end = now.saturating_add(self.patience);
        let (mut spins, yields) = (self.spinning.take_turn(), self.yielding.take_turn());
        loop {
            let spin_until = if spins { now + SPIN } else { now };
            while now < spin_until {
                for _ in 0..16 {
                    if ready() {
                        self.spinning.length = 0;
                        return true;
                    }
                    spin_loop();
                }
                now = clock::now();
            }
            if !yields || Deadline::At(now) >= deadline.min(Deadline::At(end)) {
                self.gave_up_at = now;
                return false;
            }
            let before = now;
            now = self.yielding.yield_core(before);
            if now - before > SWITCH {
                // Most of that time was another thread's. Sleepers among yielders make all slow.
                end = end.saturating_add((now - before) / 10 * 9);
                if std::mem::take(&mut spins) {
                    self.spinning.fail(MOST_SKIPPED_SPINS);
                }
            }
            if ready() {
                return true;
            }
        }
    }

    /// Learns from the sleep that followed a fruitless spin: a short one was not worth its cost.
    pub(crate) fn woke(&mut self) {
        if self.longest > 0 {
            let was_short = clock::now() - self.gave_up_at < self.longest.saturating_mul(2);
            self.patience = if was_short { self.longest } else { (self.patience / 2).max(1) };
        }
    }
}

//! Whether a few milliseconds have passed, as cheaply as a supported clock can tell.
//!
//! A call that never sleeps asks this each time, so that it notices a death soon. Counting calls
//! would be cheaper, but would put no bound on the time after a caller has slowed down.

use super::clock::Clock;
use crate::tuning::TICK;

/// A span of 1 to 10 ms that starts when it is made.
pub(crate) struct Tick {
    clock: Clock,
    end: u64,
}

impl Tick {
    pub(crate) fn now() -> Self {
        let clock = Clock::cheapest();
        Self { clock, end: clock.read() + TICK }
    }

    /// Makes this a tick that is never current.
    pub(crate) fn end(&mut self) {
        self.end = 0;
    }

    #[inline(always)]
    pub(crate) fn is_current(&self) -> bool {
        self.clock.read() < self.end
    }
}

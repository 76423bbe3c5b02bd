//! Whether a few milliseconds have passed, as cheaply as a supported clock can tell.
//!
//! A call that never sleeps asks this each time, so that it notices a death soon. Counting calls
//! would be cheaper, but would put no bound on the time after a caller has slowed down.

use super::clock::Clock;

/// The least length of a tick, in nanoseconds. Linux's coarse clock moves in steps of 1 to 10 ms.
/// gVisor's moves all the time, so a tick cannot simply end when the clock changes.
const LENGTH: u64 = 1_000_000;

/// A span of 1 to 10 ms that starts when it is made.
pub(crate) struct Tick {
    clock: Clock,
    end: u64,
}

impl Tick {
    pub(crate) fn now() -> Self {
        let clock = Clock::cheapest();
        Self { clock, end: clock.read() + LENGTH }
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

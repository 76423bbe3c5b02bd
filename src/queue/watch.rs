//! Tells calls that never sleep when to look at their socket.

use crate::sys::clock;

/// With the coarse clock's 10 ms, this keeps a death well within 100 ms of its notice.
const PERIOD: u64 = 20_000_000;

/// Calls within one tick of the clock that make a flood.
const FLOOD: u32 = 256;
const SKIPS_IN_A_FLOOD: u32 = 15;

pub(crate) struct Watch {
    next: u64,
    /// Calls that may still skip the clock.
    skips: u32,
    /// Looks at the clock that found it at `tick`.
    looks: u32,
    tick: u64,
}

impl Watch {
    pub(crate) fn new() -> Self {
        Self { next: clock::coarse() + PERIOD, skips: 0, looks: 0, tick: 0 }
    }

    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        clock::coarse() >= self.next
    }

    /// Like [`is_due`](Self::is_due), but in a flood most calls skip the clock, which would be a
    /// quarter of their cost. So the first few calls after a flood may come late.
    #[inline(always)]
    pub(crate) fn is_due_sparingly(&mut self) -> bool {
        match self.skips.checked_sub(1) {
            Some(skips) => {
                self.skips = skips;
                false
            }
            None => self.look(),
        }
    }

    fn look(&mut self) -> bool {
        let now = clock::coarse();
        self.looks = if now == self.tick { self.looks.saturating_add(1) } else { 0 };
        self.tick = now;
        if self.looks >= FLOOD && now < self.next {
            self.skips = SKIPS_IN_A_FLOOD;
        }
        now >= self.next
    }

    /// Starts the next period, and returns the time.
    pub(crate) fn restart(&mut self) -> u64 {
        *self = Self::new();
        self.next - PERIOD
    }

    /// Makes the next call take its slow path.
    pub(crate) fn trip(&mut self) {
        (self.next, self.skips) = (0, 0);
    }
}

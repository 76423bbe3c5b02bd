//! A cheap way for a hot path to do something every few milliseconds, such as to look for a
//! hang-up.

use crate::sys::{Tick, clock};
use crate::tuning::MAINTENANCE_PERIOD;

pub(crate) struct Interval {
    /// When the present period ends, by the coarse clock.
    next: u64,
    /// While this tick of a few milliseconds lasts, `next` is taken not to have come, which keeps the
    /// check cheap.
    early: Tick,
}

impl Interval {
    pub(crate) fn new() -> Self {
        Self { early: Tick::now(), next: clock::coarse() + MAINTENANCE_PERIOD }
    }

    #[inline(always)]
    pub(crate) fn is_due(&mut self) -> bool {
        !self.early.is_current() && self.is_due_by_the_clock()
    }

    #[cold]
    fn is_due_by_the_clock(&mut self) -> bool {
        let tick = Tick::now();
        let is_due = clock::coarse() >= self.next;
        if !is_due {
            self.early = tick;
        }
        is_due
    }

    /// Does the background work of the process, starts the next period, and returns the time.
    pub(crate) fn restart(&mut self) -> u64 {
        super::background::maintain();
        *self = Self::new();
        self.next - MAINTENANCE_PERIOD
    }

    /// Ends the present period at once.
    pub(crate) fn expire(&mut self) {
        self.next = 0;
        self.early.end();
    }
}

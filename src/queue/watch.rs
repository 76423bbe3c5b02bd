//! Noticing a death.
//!
//! The kernel hangs up a dead peer's socket, which wakes whoever sleeps on it. Calls that never sleep
//! look at the socket once a period. A side reads the hang-up first, then the goodbye, then the ring.
//! So all that the peer did before its end is seen: its messages come before the error, and one that
//! closed and then exited has not died.

use crate::sys::{Tick, clock};

/// With the coarse clock's 10 ms, this keeps a death well within 100 ms of its notice.
const PERIOD: u64 = 20_000_000;

pub(crate) struct Watch {
    next: u64,
    /// The last tick that was found to come before `next`.
    early: Tick,
}

impl Watch {
    pub(crate) fn new() -> Self {
        Self { early: Tick::now(), next: clock::coarse() + PERIOD }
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

    /// Starts the next period, and returns the time.
    pub(crate) fn restart(&mut self) -> u64 {
        *self = Self::new();
        self.next - PERIOD
    }

    /// Makes the next call take its slow path.
    pub(crate) fn trip(&mut self) {
        self.next = 0;
        self.early.end();
    }
}

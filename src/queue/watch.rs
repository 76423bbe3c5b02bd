//! Tells calls that never sleep when to look at their socket.

use crate::sys::clock;

/// With the coarse clock's 10 ms, this keeps a death well within 100 ms of its notice.
const PERIOD: u64 = 20_000_000;

pub(crate) struct Watch {
    next: u64,
}

impl Watch {
    pub(crate) fn new() -> Self {
        Self { next: clock::coarse() + PERIOD }
    }

    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        clock::coarse() >= self.next
    }

    /// Starts the next period, and returns the time.
    pub(crate) fn restart(&mut self) -> u64 {
        *self = Self::new();
        self.next - PERIOD
    }

    /// Makes the next call take its slow path.
    pub(crate) fn trip(&mut self) {
        self.next = 0;
    }
}

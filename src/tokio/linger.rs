//! What a task does in place of a spin: it asks for more turns, for a moment and while that pays.
//!
//! Each turn comes after every other task that is ready, so this uses only time in which the
//! thread would have slept. It spares the peer a bell, and this side a wake-up.

use std::time::Duration;

use crate::queue::Backoff;
use crate::sys::{clock, nanos};

const MOST_SKIPPED: u32 = 128;

enum State {
    Idle,
    Until(u64),
    Over,
}

pub(super) struct Linger {
    longest: u64,
    state: State,
    backoff: Backoff,
}

impl Linger {
    pub(super) fn new(longest: Duration) -> Self {
        Self { longest: nanos(longest), state: State::Idle, backoff: Backoff::default() }
    }

    /// After an attempt that failed: whether to take another turn, and not to sleep.
    pub(super) fn goes_on(&mut self) -> bool {
        match self.state {
            State::Idle if self.longest > 0 && self.backoff.take_turn() => {
                self.state = State::Until(clock::now().saturating_add(self.longest));
            }
            State::Until(end) if clock::now() < end => {}
            State::Until(_) => {
                self.backoff.fail(MOST_SKIPPED);
                self.state = State::Over;
            }
            _ => self.state = State::Over,
        }
        matches!(self.state, State::Until(_))
    }

    /// After an attempt that worked.
    #[inline]
    pub(super) fn end(&mut self) {
        if let State::Until(_) = std::mem::replace(&mut self.state, State::Idle) {
            self.backoff = Backoff::default();
        }
    }
}

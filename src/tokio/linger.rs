//! What a task does in place of a spin: it asks for more turns, for a moment and while that pays.
//!
//! Each turn comes after every other task that is ready, so this uses only time in which the
//! thread would have slept. It spares the peer a bell, and this side a wake-up. If it has not paid
//! lately, the peer may need this very core, so the thread also yields that between turns. If that
//! has not paid either, the task sleeps at once.

use std::cell::RefCell;
use std::time::Duration;

use crate::queue::Backoff;
use crate::sys::{clock, nanos};

const MOST_SKIPPED: u32 = 128;

thread_local! {
    /// A yield that gives a time slice away holds up all the tasks of its thread.
    static YIELDS: RefCell<Backoff> = RefCell::default();
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    KeepingCore { until: u64 },
    SharingCore { until: u64 },
    Over,
}

pub(super) struct Linger {
    longest: u64,
    state: State,
    keeping: Backoff,
    sharing: Backoff,
}

impl Linger {
    pub(super) fn new(longest: Duration) -> Self {
        let (keeping, sharing) = Default::default();
        Self { longest: nanos(longest), state: State::Idle, keeping, sharing }
    }

    /// After the first attempt of a turn has failed. Returns whether others may have run since.
    pub(super) fn yield_core(&mut self) -> bool {
        let yields = matches!(self.state, State::SharingCore { .. });
        if yields {
            YIELDS.with_borrow_mut(|yields| yields.yield_core(clock::now()));
        }
        yields
    }

    /// After an attempt that failed: whether to take another turn, and not to sleep.
    pub(super) fn goes_on(&mut self) -> bool {
        use State::*;
        self.state = match self.state {
            Idle if self.longest > 0 => self.begin(),
            KeepingCore { until } | SharingCore { until } if clock::now() < until => self.state,
            KeepingCore { .. } => {
                self.keeping.fail(MOST_SKIPPED);
                Over
            }
            SharingCore { .. } => {
                self.sharing.fail(MOST_SKIPPED);
                Over
            }
            Idle | Over => Over,
        };
        !matches!(self.state, Over)
    }

    fn begin(&mut self) -> State {
        let until = clock::now().saturating_add(self.longest);
        if self.keeping.take_turn() {
            State::KeepingCore { until }
        } else if self.sharing.take_turn() && YIELDS.with_borrow_mut(Backoff::take_turn) {
            State::SharingCore { until }
        } else {
            State::Over
        }
    }

    /// After an attempt that worked.
    #[inline]
    pub(super) fn end(&mut self) {
        match std::mem::replace(&mut self.state, State::Idle) {
            // Later than that, the thread has lost its core meanwhile, perhaps to the peer.
            State::KeepingCore { until } if clock::now() < until => {
                self.keeping = Backoff::default()
            }
            State::SharingCore { .. } => self.sharing = Backoff::default(),
            _ => {}
        }
    }
}

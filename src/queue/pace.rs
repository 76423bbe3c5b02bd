//! Keeps a reader from treading on a flood's heels.
//!
//! A reader that has caught up polls the very line that the writer needs next, and each message
//! then costs both a cache miss. If it stays away for a moment, the writer runs at full speed.

use std::hint::spin_loop;

use super::Spinner;
use crate::sys::{MODEL, clock};

const PAUSE: u64 = 1_500;
/// Messages that were there at once, after which the traffic counts as a flood.
const FLOOD: u64 = 16;
/// A pause that collected fewer messages was no use.
const WORTHWHILE: u64 = 4;
/// Each such pause doubles the messages that the next one takes, up to this many. Answers are often
/// there at once too, and would have a pause among every hundred.
const MOST_DOUBT: u64 = 2048;

#[derive(Default)]
pub(crate) struct Pace {
    received: u64,
    credit: u64,
    doubt: u64,
    has_paused: bool,
}

impl Pace {
    /// The reader has found the queue empty, having received this many messages in all.
    #[inline(always)]
    pub(crate) fn caught_up(&mut self, received: u64, spinner: &Spinner) {
        let run = received - std::mem::replace(&mut self.received, received);
        if run > 1 || self.has_paused {
            self.consider(run, spinner);
        }
    }

    fn consider(&mut self, run: u64, spinner: &Spinner) {
        if !self.has_paused {
            self.credit += run - 1;
        } else if run < WORTHWHILE {
            (self.credit, self.doubt) = (0, (2 * self.doubt + FLOOD).min(MOST_DOUBT));
        } else {
            self.doubt /= 2;
        }
        self.has_paused = self.credit >= FLOOD + self.doubt;
        if self.has_paused && !spinner.is_crowded() && !MODEL {
            let end = clock::now() + PAUSE;
            while clock::now() < end {
                spin_loop();
            }
        }
    }
}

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

#[derive(Default)]
pub(crate) struct Pace {
    received: u64,
    credit: u64,
}

impl Pace {
    /// The reader has found the queue empty, having received this many messages in all.
    #[inline(always)]
    pub(crate) fn caught_up(&mut self, received: u64, spinner: &Spinner) {
        let run = received - std::mem::replace(&mut self.received, received);
        if run > 1 || self.credit >= FLOOD {
            self.consider(run, spinner);
        }
    }

    fn consider(&mut self, run: u64, spinner: &Spinner) {
        let was_useless = self.credit >= FLOOD && run < WORTHWHILE;
        self.credit = if was_useless { 0 } else { (self.credit + run - 1).min(FLOOD) };
        if self.credit >= FLOOD && !spinner.is_crowded() && !MODEL {
            let end = clock::now() + PAUSE;
            while clock::now() < end {
                spin_loop();
            }
        }
    }
}

//! A short pause for a reader that has caught up with a flood of messages.
//!
//! Such a reader polls the very cache line that the writer needs next, so that each message costs
//! both of them a cache miss. If the reader pauses instead, the writer runs at full speed, and the
//! reader then takes a batch. A pause would only delay a request and its reply, so it is made only
//! after many messages were found waiting, and more rarely after pauses that collected few.

use std::hint::spin_loop;

use crate::sys::clock;
use crate::tuning::{FLOOD_MESSAGES, FLOOD_PAUSE, MAX_FLOOD_MESSAGES, USEFUL_BATCH};

#[derive(Clone, Default)]
pub(super) struct FloodPause {
    /// The count of messages when the reader last caught up.
    received: u64,
    /// The sum of the batches since the last useless pause, not counting the first message of each. A
    /// batch is what the reader receives before it finds the queue empty again.
    queued: u64,
    /// The reader pauses once `queued` reaches `FLOOD_MESSAGES` plus this. A pause that collects few
    /// messages raises it, and a useful one halves it.
    penalty: u64,
    has_paused: bool,
}

impl FloodPause {
    /// Whether a reader that has just caught up, with `received` messages so far, should pause.
    #[inline(always)]
    pub(super) fn is_due(&mut self, received: u64) -> bool {
        let batch = received - std::mem::replace(&mut self.received, received);
        (batch > 1 || self.has_paused) && self.count_batch(batch)
    }

    fn count_batch(&mut self, batch: u64) -> bool {
        if !self.has_paused {
            self.queued += batch - 1;
        } else if batch < USEFUL_BATCH {
            self.queued = 0;
            self.penalty = (2 * self.penalty + FLOOD_MESSAGES).min(MAX_FLOOD_MESSAGES);
        } else {
            self.penalty /= 2;
        }
        self.has_paused = self.queued >= FLOOD_MESSAGES + self.penalty;
        self.has_paused
    }

    /// Spins for the length of a pause, but for no more than `limit` nanoseconds.
    pub(super) fn pause(limit: u64) {
        let end = clock::now() + FLOOD_PAUSE.min(limit);
        while clock::now() < end {
            spin_loop();
        }
    }
}

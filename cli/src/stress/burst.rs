//! A series of messages whose lengths are chosen so that they take one of the library's paths.

use std::ops::RangeInclusive;

use fastbox::{Limits, Result};
use fastrand::Rng;

use super::catalog::Path;
use super::draft::{Draft, MAX_LEN, Sent};
use super::flow::Outflow;
use super::worker::Worker;

/// After each so many messages, a burst ends early if the phase of faults is over.
const PHASE_CHECK_INTERVAL: usize = 1024;

pub struct Burst {
    path: Path,
    count: usize,
    lengths: RangeInclusive<usize>,
}

impl Burst {
    pub fn pick(rng: &mut Rng, limits: Limits) -> Self {
        let (fastbox, in_place) = (limits.fastbox(), limits.in_place().min(MAX_LEN / 2));
        let around = |limit: usize| limit.saturating_sub(9)..=limit + 9;
        let past_fifo = (limits.fifo() + (64 << 10)).min(MAX_LEN);
        let fixed_len = 8 * rng.usize(1..=4);
        let (path, max_count, lengths) = match rng.u8(..32) {
            0..4 => (Path::Fastbox, 3, 0..=fastbox),
            4..6 => (Path::Fastbox, 3, 0..=limits.inline() + 9),
            6..9 => (Path::Fifo, 50_000, 8..=limits.inline()),
            // Messages of one length are the fastest, so these bursts raise the total the most.
            9..16 => (Path::Fifo, 500_000, fixed_len..=fixed_len),
            16..18 => (Path::Fifo, 4000, 0..=512),
            18..20 => (Path::Fifo, 100, 0..=in_place),
            20 => (Path::Fifo, 100, around(fastbox.min(in_place))),
            21 => (Path::Fifo, 20, around(in_place)),
            22..25 => (Path::Fragments, 6, in_place + 1..=(8 * in_place).min(MAX_LEN)),
            25 => (Path::Fragments, 2, past_fifo.saturating_sub(128 << 10)..=past_fifo),
            26..30 => (Path::Loans, 400, 0..=8 << 10),
            _ => (Path::Loans, 4, 0..=1 << 20),
        };
        Self { path, count: rng.usize(1..=max_count), lengths }
    }

    /// The lengths lie around the longest records of a small log and of a default one.
    pub fn pick_for_topic(rng: &mut Rng) -> Self {
        let (max_count, lengths) = match rng.u8(..8) {
            0..3 => (50_000, 8..=64),
            3..5 => (4000, 0..=512),
            5 => (400, 0..=9 << 10),
            6 => (50, (64 << 10) - 9..=(64 << 10) + 9),
            _ => (4, 0..=1 << 20),
        };
        Self { path: Path::Topics, count: rng.usize(1..=max_count), lengths }
    }

    pub fn at_most(self, count: usize) -> Self {
        Self { count: self.count.min(count), ..self }
    }

    pub fn counted_as(self, path: Path) -> Self {
        Self { path, ..self }
    }

    pub fn path(&self) -> Path {
        self.path
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Sends each message by `transmit`, and records in `outflow` which of them must arrive.
    #[inline]
    pub fn send(
        &self,
        worker: &Worker,
        rng: &mut Rng,
        outflow: Outflow,
        mut transmit: impl FnMut(Draft) -> Result<Sent>,
    ) -> Result<()> {
        // A bug needs a long burst, with no empty message that it could not damage.
        let bug =
            worker.bug().filter(|_| self.count > PHASE_CHECK_INTERVAL && *self.lengths.start() > 0);
        let mut sent = 0;
        let mut outcome = Ok(());
        while sent < self.count
            && (sent % PHASE_CHECK_INTERVAL != 0 || sent == 0 || worker.is_in_fault_phase())
        {
            let len = rng.usize(self.lengths.clone());
            let draft = Draft::new(outflow.begin(), len);
            let result = match bug {
                None => transmit(draft),
                Some(bug) => bug.send(sent, draft, &mut transmit),
            };
            match result {
                Ok(Sent::Completed) => outflow.confirm(draft.number() + 1),
                Ok(Sent::Started) => {}
                Err(error) => {
                    outflow.cancel_last();
                    outcome = Err(error);
                    break;
                }
            }
            sent += 1;
        }
        worker.count(self.path, sent as u64);
        outcome
    }
}

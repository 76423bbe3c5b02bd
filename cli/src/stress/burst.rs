//! A run of messages that aims at one of the library's paths.

use std::ops::RangeInclusive;

use fastbox::{Buf, Limits, Result};
use fastrand::Rng;

use super::flow::Outflow;
use super::pattern::Pattern;
use super::worker::Worker;

/// The longest message, and so the room that a receiver needs.
pub const LONGEST: usize = 17 << 20;
/// Messages between two looks at whether the storm is over.
const STRETCH: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    Fastbox,
    Fifo,
    Fragments,
    Loans,
    /// Those of the fragments' length that the receiver pulled instead.
    Rendezvous,
    Puts,
    Gets,
    Atomics,
}

impl Path {
    pub const ALL: [(Self, &str); 8] = [
        (Self::Fastbox, "fastbox"),
        (Self::Fifo, "fifo"),
        (Self::Fragments, "fragments"),
        (Self::Loans, "loans"),
        (Self::Rendezvous, "rendezvous"),
        (Self::Puts, "puts"),
        (Self::Gets, "gets"),
        (Self::Atomics, "atomics"),
    ];
}

/// A message that is still to be written.
#[derive(Clone, Copy)]
pub struct Draft {
    pub pattern: Pattern,
    pub len: usize,
    /// Only by a planted bug.
    pub is_torn: bool,
}

impl Draft {
    #[inline]
    pub fn write(self, bytes: &mut [u8]) {
        self.pattern.write(bytes);
        if self.is_torn {
            bytes[self.len - 1] ^= 1;
        }
    }

    /// At an odd address as often as not.
    #[inline]
    pub fn staged(self, scratch: &mut [u8]) -> (u8, &[u8]) {
        let bytes = &mut scratch[self.pattern.number as usize % 8..][..self.len];
        self.write(bytes);
        (self.pattern.tag(), bytes)
    }

    pub fn owned(self) -> (u8, Vec<u8>) {
        let mut bytes = vec![0; self.len];
        self.write(&mut bytes);
        (self.pattern.tag(), bytes)
    }

    pub fn lent(self, worker: &Worker) -> Result<Buf> {
        let mut buffer = worker.pool.alloc(self.len)?;
        self.write(&mut buffer);
        Ok(buffer.freeze())
    }
}

/// Room to stage or receive any message. Only what is touched becomes resident.
pub fn scratch() -> Vec<u8> {
    vec![0; LONGEST + 8]
}

pub struct Burst {
    pub path: Path,
    pub count: usize,
    lengths: RangeInclusive<usize>,
}

impl Burst {
    pub fn pick(rng: &mut Rng, limits: Limits) -> Self {
        let (fastbox, whole) = (limits.fastbox(), limits.in_place().min(LONGEST / 2));
        let around = |limit: usize| limit.saturating_sub(9)..=limit + 9;
        let past_fifo = (limits.fifo() + (64 << 10)).min(LONGEST);
        let words = 8 * rng.usize(1..=4);
        let (path, most, lengths) = match rng.u8(..32) {
            0..4 => (Path::Fastbox, 3, 0..=fastbox),
            4..6 => (Path::Fastbox, 3, 0..=limits.inline() + 9),
            6..9 => (Path::Fifo, 50_000, 8..=limits.inline()),
            // One length is several times as fast, so these make up most of the messages.
            9..16 => (Path::Fifo, 500_000, words..=words),
            16..18 => (Path::Fifo, 4000, 0..=512),
            18..20 => (Path::Fifo, 100, 0..=whole),
            20 => (Path::Fifo, 100, around(fastbox.min(whole))),
            21 => (Path::Fifo, 20, around(whole)),
            22..25 => (Path::Fragments, 6, whole + 1..=(8 * whole).min(LONGEST)),
            25 => (Path::Fragments, 2, past_fifo.saturating_sub(128 << 10)..=past_fifo),
            26..30 => (Path::Loans, 400, 0..=8 << 10),
            _ => (Path::Loans, 4, 0..=1 << 20),
        };
        Self { path, count: rng.usize(1..=most), lengths }
    }

    /// `transmit` says whether the message is now certain to arrive.
    #[inline]
    pub fn send(
        &self,
        worker: &Worker,
        rng: &mut Rng,
        outflow: Outflow,
        mut transmit: impl FnMut(Draft) -> Result<bool>,
    ) -> Result<()> {
        let plant = worker.plant.filter(|_| self.count > STRETCH && *self.lengths.start() > 0);
        let mut sent = 0;
        let mut outcome = Ok(());
        while sent < self.count && (sent % STRETCH != 0 || sent == 0 || worker.is_in_storm()) {
            let len = rng.usize(self.lengths.clone());
            let draft = Draft { pattern: outflow.begin(), len, is_torn: false };
            let is_certain = match plant {
                None => transmit(draft),
                Some(plant) => plant.missend(sent, draft, &mut transmit),
            };
            match is_certain {
                Ok(true) => outflow.confirm(draft.pattern.number + 1),
                Ok(false) => {}
                Err(error) => {
                    outflow.withdraw();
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

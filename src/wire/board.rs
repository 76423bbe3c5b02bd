//! A rank's board: what it tells its whole group. It opens the endpoint's directory, which the rank
//! alone writes and every peer maps read-only.
//!
//! ```text
//! | stamp and note of even rounds | of odd rounds | asleep in round | signal sleep, left, blame |
//! stamp   the round, times 256, plus the call that the rank is in
//! note    0..4 the call's arguments   4 how it failed   5..11 a key   11 where the memory starts
//! blame   one more than a rank, times 256, plus what that rank did
//! ```

use super::key::KEY_WORDS;
use crate::sys::MODEL;

pub(crate) const ARGUMENT_WORDS: usize = 4;
pub(crate) const NOTE_WORDS: usize = ARGUMENT_WORDS + 1 + KEY_WORDS + 1;
const SPACING: usize = if MODEL { 8 + NOTE_WORDS * 8 } else { 128 };

/// The round in which the rank last slept.
pub(crate) const ROUND_SLEEP: usize = 2 * SPACING;
/// Not zero while the rank sleeps for a signal, and new for each sleep.
pub(crate) const SIGNAL_SLEEP: usize = ROUND_SLEEP + if MODEL { 8 } else { SPACING };
/// Not zero once the rank has dropped its group.
pub(crate) const LEFT: usize = SIGNAL_SLEEP + 8;
/// The first failure that the rank has learnt of, or zero.
pub(crate) const BLAME: usize = LEFT + 8;
pub(crate) const LEN: usize = (BLAME + 8).next_multiple_of(super::LINE);

const _: () = assert!(8 + NOTE_WORDS * 8 <= SPACING);

pub(crate) const fn stamp(round: u64) -> usize {
    (round % 2) as usize * SPACING
}

pub(crate) const fn note(round: u64, word: usize) -> usize {
    stamp(round) + 8 + word * 8
}

/// What a rank did that ended its group's collectives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Died,
    /// It gave another size for the group.
    Disagreed,
    /// It did not join in time.
    Missing,
    /// It left in good order.
    Left,
}

/// Those that are more likely to be the first cause sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Blame {
    pub(crate) fault: Fault,
    pub(crate) rank: usize,
}

impl Blame {
    pub(crate) fn encode(self) -> u64 {
        (self.rank as u64 + 1) << 8 | self.fault as u64
    }

    pub(crate) fn decode(word: u64) -> Option<Self> {
        let faults = [Fault::Died, Fault::Disagreed, Fault::Missing, Fault::Left];
        let rank = usize::try_from((word >> 8).checked_sub(1)?).ok()?;
        Some(Self { fault: *faults.get(usize::from(word as u8))?, rank })
    }
}

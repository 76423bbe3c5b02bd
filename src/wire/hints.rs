//! Hints: the bitmap through which peers tell an endpoint whose queue to look at, and
//! the sleep word that asks for that.
//!
//! The bitmap lies in the last page of the endpoint's directory, the only one that its peers write.
//!
//! ```text
//! a sleep word that asks for a bell     | 0 | 0 |               epoch               |
//! one that asks for hints or nothing    | 0 | 1 |      epoch      | 16 bits: the bit |
//! ```

use super::key::DIRECTORY_LEN;
use crate::sys::MODEL;

/// The offset of the bitmap, which is a multiple of every page size.
pub(crate) const START: usize = DIRECTORY_LEN.next_multiple_of(if MODEL { 64 } else { 64 << 10 });
pub(crate) const BITS: usize = if MODEL { 64 } else { 2048 };
/// The offset of a word that is not 0 while the endpoint may be asleep.
pub(crate) const ASLEEP: usize = START + BITS / 8;
pub(crate) const LEN: usize = BITS / 8 + 8;

const NO_BELL: u64 = 1 << 62;
const NO_BIT: u16 = u16::MAX;

/// What one end of a queue wants of the other after that has done some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    /// One bell.
    Bell,
    /// That this bit is set each time, and a bell if that finds the endpoint asleep.
    Hints(usize),
    Nothing,
}

impl Wish {
    pub(crate) fn encode(self, epoch: u64) -> u64 {
        let without_bell = |bit: u16| NO_BELL | ((epoch << 16) % NO_BELL) | u64::from(bit);
        match self {
            Self::Bell => epoch,
            Self::Hints(bit) => without_bell(bit as u16),
            Self::Nothing => without_bell(NO_BIT),
        }
    }

    pub(crate) fn decode(word: u64) -> Self {
        match (word / NO_BELL, word as u16) {
            (1, NO_BIT) => Self::Nothing,
            (1, bit) => Self::Hints(usize::from(bit) % BITS),
            _ => Self::Bell,
        }
    }
}

/// The offset of the word with this bit.
#[inline]
pub(crate) fn word_of(bit: usize) -> usize {
    START + bit / 64 * 8
}

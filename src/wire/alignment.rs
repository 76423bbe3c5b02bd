//! The alignment that the copy of a buffer keeps.

use super::LINE;
use crate::error::{Error, Result};

/// A power of two from 8 to 65,536, the largest page size. It is kept, and travels, as its exponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Alignment(u8);

impl Alignment {
    /// What every message has.
    pub(crate) const WORD: Self = Self(3);
    /// What every buffer of a pool has, unless it is a slice.
    pub(crate) const LINE: Self = Self(LINE.ilog2() as u8);
    const LARGEST: Self = Self(16);

    /// The largest that divides this offset.
    #[inline]
    pub(crate) fn of_offset(offset: usize) -> Self {
        Self(((offset | Self::LARGEST.bytes()).trailing_zeros() as u8).max(Self::WORD.0))
    }

    #[inline]
    pub(crate) fn decode(exponent: u64) -> Result<Self> {
        let is_sane = (Self::WORD.0.into()..=Self::LARGEST.0.into()).contains(&exponent);
        let alignment = is_sane.then_some(Self(exponent as u8));
        alignment.ok_or_else(|| Error::corrupt("an impossible alignment"))
    }

    #[inline]
    pub(crate) fn exponent(self) -> u8 {
        self.0
    }

    #[inline]
    pub(crate) fn bytes(self) -> usize {
        1 << self.0
    }
}

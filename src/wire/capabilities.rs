//! What a build understands beyond the first release.
//!
//! Each side declares its capabilities in the last two words of its hello. The first release sends
//! zeros there and ignores what it receives. A side uses a new kind of record or notice only towards
//! a peer that has declared it, so the protocol grows and its version stays the same.

/// A set of protocol extensions, one bit each. Bits that this build does not know are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Capabilities([u64; 2]);

impl Capabilities {
    /// Copies say that they are copies and which alignment they keep: the records `COPY`, `FILE`
    /// and `ALIGNED`, the third word of `START`, and the top byte of a `LOAN`'s second word.
    pub(crate) const COPIES: Self = Self([1, 0]);
    /// The fourth and fifth word of `RENDEZVOUS`.
    pub(crate) const LONG_RENDEZVOUS: Self = Self([2, 0]);
    /// The segment holds the shapes of the sender's types. Only a side that has some declares it.
    pub(crate) const SHAPES: Self = Self([1 << 8, 0]);
    /// A borrower's loans last until its keeper hangs up, so it may lend them onward: the notices
    /// `Keeper` and `Forget`, and the keepers that come with a `Chunk`.
    pub(crate) const KEEPERS: Self = Self([1 << 2, 0]);
    /// The record `HANDOVER`.
    pub(crate) const HANDOVERS: Self = Self([1 << 3, 0]);
    /// The record `PARCEL` and the notice `Parcel`.
    pub(crate) const PARCELS: Self = Self([1 << 4, 0]);
    /// A sleep word may ask for hints or for nothing, and an endpoint's directory has the bitmap.
    pub(crate) const HINTS: Self = Self([1 << 5, 0]);
    /// A rank of a group takes part in the collectives that move data, and in `split`.
    pub(crate) const COLLECTIVES: Self = Self([1 << 12, 0]);
    /// All that this build understands.
    pub(crate) const OURS: Self = Self([
        Self::COPIES.0[0]
            | Self::LONG_RENDEZVOUS.0[0]
            | Self::COLLECTIVES.0[0]
            | Self::KEEPERS.0[0]
            | Self::HANDOVERS.0[0]
            | Self::HINTS.0[0]
            | Self::PARCELS.0[0],
        0,
    ]);

    #[inline]
    pub(crate) fn contains(self, other: Self) -> bool {
        self.0[0] & other.0[0] == other.0[0] && self.0[1] & other.0[1] == other.0[1]
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self([self.0[0] | other.0[0], self.0[1] | other.0[1]])
    }

    pub(super) fn from_words(words: [u64; 2]) -> Self {
        Self(words)
    }

    pub(super) fn to_words(self) -> [u64; 2] {
        self.0
    }
}

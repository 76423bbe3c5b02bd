//! What a build understands beyond the first release.
//!
//! Each side declares its capabilities in the last two words of its hello. The first release sends
//! zeros there and ignores what it receives. A side uses a new kind of record or notice only towards
//! a peer that has declared it, so the protocol grows and its version stays the same.

/// A set of protocol extensions, one bit each. Bits that this build does not know are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Capabilities([u64; 2]);

impl Capabilities {
    /// All that this build understands.
    pub(crate) const OURS: Self = Self([0, 0]);

    pub(super) fn from_words(words: [u64; 2]) -> Self {
        Self(words)
    }

    pub(super) fn to_words(self) -> [u64; 2] {
        self.0
    }
}

//! A region's key, and its entry in the owner's directory.
//!
//! ```text
//! key       0 generation   1 address   2 length   3 flags   4 slot   5 checksum
//! entry     0 generation   1 address   2 length   3 flags
//! ```
//!
//! The flags are the rights, and `SHARED` if the memory can be mapped. The address is what XPMEM
//! and CMA need.

use std::fmt;

use crate::error::{Error, Result};
use crate::sys::MODEL;

pub(crate) const KEY_WORDS: usize = 6;
pub(crate) const ENTRY_WORDS: usize = 4;
pub(crate) const SHARED: u64 = 1 << 8;

/// The regions that one endpoint can expose at once.
pub(crate) const SLOTS: usize = if MODEL { 4 } else { 1 << 16 };
pub(crate) const DIRECTORY_LEN: usize = entry(SLOTS);

/// The offset of a slot's entry. The directory begins with a part that a group uses.
pub(crate) const fn entry(slot: usize) -> usize {
    super::board::LEN + slot * ENTRY_WORDS * 8
}

/// Tells a key from bytes that are not one. It guards against mistakes only: what a key allows
/// is checked against the owner's directory.
pub(crate) fn checksum(words: &[u64]) -> u64 {
    words.iter().fold(u64::from_le_bytes(*b"fbox-key"), |sum, &word| {
        (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}

crate::flags::flags! {
    /// What peers may do to a region. Join rights with `|`.
    Access {
        /// Get from it.
        READ = 1,
        /// Put to it.
        WRITE = 2,
        /// Run atomics on it.
        ATOMIC = 4,
    }
}

/// What a peer needs to reach a [`Region`](crate::Region). Send it by any means.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u64; KEY_WORDS]);

impl Key {
    /// The length of [`as_bytes`](Self::as_bytes).
    pub const LEN: usize = KEY_WORDS * 8;

    pub(crate) fn new(slot: usize, [generation, address, len, flags]: [u64; ENTRY_WORDS]) -> Self {
        let mut words = [generation, address, len, flags, slot as u64, 0];
        words[KEY_WORDS - 1] = checksum(&words[..KEY_WORDS - 1]);
        Self(words)
    }

    /// The key as bytes.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(&self.0)
    }

    /// The reverse of [`as_bytes`](Self::as_bytes).
    ///
    /// # Errors
    /// `InvalidInput` if the bytes are not a key.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let key = bytemuck::try_pod_read_unaligned(bytes).map(Self).ok();
        let is_sound = |key: &Self| {
            let slot = key.slot();
            key.generation() != 0 && slot < SLOTS && *key == Self::new(slot, key.entry())
        };
        key.filter(is_sound).ok_or_else(|| {
            Error::invalid(format_args!(
                "these {} bytes are not a key; pass the {} of Key::as_bytes, unchanged",
                bytes.len(),
                Self::LEN
            ))
        })
    }

    /// The length of the region.
    #[inline]
    pub fn len(&self) -> usize {
        self.0[2] as usize
    }

    /// Whether the region has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the key allows.
    #[inline]
    pub fn access(&self) -> Access {
        Access(self.0[3] as u8 & Access::all().0)
    }

    /// Whether the region is [shared memory](crate::Memory::shared), which peers map.
    pub fn is_shared(&self) -> bool {
        self.0[3] & SHARED != 0
    }

    /// No two regions have the same, even of different endpoints, but by a chance of about 2^-40.
    #[inline(always)]
    pub(crate) fn generation(&self) -> u64 {
        self.0[0]
    }

    pub(crate) fn address(&self) -> u64 {
        self.0[1]
    }

    /// An address that is aligned as the region's start is. A mapping starts on a page, wherever
    /// the owner says that its own does.
    pub(crate) fn alignment_base(&self) -> usize {
        if self.is_shared() { 0 } else { self.address() as usize }
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> usize {
        self.0[4] as usize
    }

    /// What the owner's directory holds while the key is good.
    pub(crate) fn entry(&self) -> [u64; ENTRY_WORDS] {
        std::array::from_fn(|index| self.0[index])
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key")
            .field("len", &self.len())
            .field("access", &self.access())
            .field("is_shared", &self.is_shared())
            .finish_non_exhaustive()
    }
}

//! Keys, and the rights that they carry.

use std::fmt;

use crate::error::{Error, Result};
use crate::wire::key::{ENTRY_WORDS, KEY_WORDS, SHARED, SLOTS, checksum};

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

/// What a peer needs to reach a [`Region`](super::Region). Send it by any means.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u64; KEY_WORDS]);

impl Key {
    /// The length of [`as_bytes`](Self::as_bytes).
    pub const LEN: usize = KEY_WORDS * 8;

    pub(super) fn new(slot: usize, [generation, address, len, flags]: [u64; ENTRY_WORDS]) -> Self {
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
            key.generation() != 0
                && key.slot() < SLOTS
                && *key == Self::new(key.slot(), key.entry())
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

    /// Whether the region is [shared memory](super::Memory::shared), which peers map.
    pub fn is_shared(&self) -> bool {
        self.0[3] & SHARED != 0
    }

    /// No two regions have the same, even of different endpoints, but by a chance of about 2^-40.
    #[inline(always)]
    pub(super) fn generation(&self) -> u64 {
        self.0[0]
    }

    pub(super) fn address(&self) -> u64 {
        self.0[1]
    }

    /// An address that is aligned as the region's start is. A mapping starts on a page, wherever
    /// the owner says that its own does.
    pub(crate) fn alignment_base(&self) -> usize {
        if self.is_shared() { 0 } else { self.address() as usize }
    }

    #[inline(always)]
    pub(super) fn slot(&self) -> usize {
        self.0[4] as usize
    }

    /// What the owner's directory holds while the key is good.
    pub(super) fn entry(&self) -> [u64; ENTRY_WORDS] {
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

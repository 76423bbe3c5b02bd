//! A region's key, its entry in the owner's directory, and requests on the service lane.
//!
//! ```text
//! key       0 generation   1 address   2 length   3 flags   4 slot   5 checksum
//! entry     0 generation   1 address   2 length   3 flags
//! request   0 id   1 slot   2 generation   3 offset   4..7 length, or an atomic's code and operands
//! reply     0 id   1 an atomic's old value, or a get's offset
//! ```
//!
//! The flags are the rights, and `SHARED` if the memory can be mapped. The address is what XPMEM
//! and CMA need. A put's request and a get's reply have their bytes after the words.

use crate::sys::MODEL;

pub(crate) const KEY_WORDS: usize = 6;
pub(crate) const ENTRY_WORDS: usize = 4;
pub(crate) const REQUEST_WORDS: usize = 7;
pub(crate) const REPLY_WORDS: usize = 2;
pub(crate) const SHARED: u64 = 1 << 8;

/// The regions that one endpoint can expose at once.
pub(crate) const SLOTS: usize = if MODEL { 4 } else { 1 << 16 };
pub(crate) const DIRECTORY_LEN: usize = entry(SLOTS);
/// The most bytes in one request or reply.
pub(crate) const PIECE: usize = if MODEL { 64 } else { 32 << 10 };
/// The most requests that wait for their replies.
pub(crate) const WINDOW: usize = 16;

/// The entries follow the board of a rank.
pub(crate) const fn entry(slot: usize) -> usize {
    super::board::LEN + slot * ENTRY_WORDS * 8
}

/// The tag of a request.
pub(crate) mod ask {
    /// Send the memory of a shared region.
    pub(crate) const OPEN: u8 = 1;
    pub(crate) const PUT: u8 = 2;
    pub(crate) const GET: u8 = 3;
    pub(crate) const ATOMIC_64: u8 = 4;
    pub(crate) const ATOMIC_32: u8 = 5;
}

/// The tag of a reply.
pub(crate) mod status {
    pub(crate) const DONE: u8 = 0;
    pub(crate) const REVOKED: u8 = 1;
}

/// Tells a key from bytes that are not one. It is no defence: the directory is what counts.
pub(crate) fn checksum(words: &[u64]) -> u64 {
    words.iter().fold(u64::from_le_bytes(*b"fbox-key"), |sum, &word| {
        (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}

//! The payload of a `LOAN`, `HANDOVER`, `COPY` or `FILE` record, which says where a message lies in a memory
//! file of the sender's.
//!
//! | word | holds |
//! |---|---|
//! | 0 | the serial of the file, which is called a chunk |
//! | 1 | the alignment's exponent × 2^56 + the chunk's slot × 2^32 + the loan's slot |
//! | 2, 3 | the offset and the length of the body |
//! | 4 | the length of a header that lies before the body, padded to a multiple of 8 |
//!
//! A header that does not lie in the chunk follows the words.

use super::alignment::Alignment;
use super::capabilities::Capabilities;
use super::record::kind;
use super::segment::{CHUNK_SLOTS, LOAN_SLOTS};
use super::split_words;
use crate::error::{Error, Result};
use crate::sys::page_size;

/// The length of the words, in bytes.
pub(crate) const LOAN_LEN: usize = 40;

/// What the bytes in the sender's memory are. Each has the number of its kind of record.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Origin {
    /// The buffer that the sender's user sent.
    Buffer = kind::LOAN as u64,
    /// A copy, whose memory the sender wants back.
    Copy = kind::COPY as u64,
    /// A copy in a file of its own, which is freed when the receiver unmaps it.
    File = kind::FILE as u64,
    /// The user's buffer, which only the receiver reaches from now on.
    Handover = kind::HANDOVER as u64,
}

impl Origin {
    pub(crate) fn of_kind(kind: u8) -> Option<Self> {
        [Self::Buffer, Self::Copy, Self::File, Self::Handover]
            .into_iter()
            .find(|&it| it as u8 == kind)
    }

    /// Whether the library made the bytes, and not the sender's user.
    #[inline]
    pub(crate) fn is_copy(self) -> bool {
        matches!(self, Self::Copy | Self::File)
    }
}

/// The words of a loan. Decoding checks the slots, but cannot check the range against its chunk.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) origin: Origin,
    pub(crate) alignment: Alignment,
    pub(crate) chunk_serial: u64,
    pub(crate) chunk_slot: usize,
    pub(crate) slot: usize,
    pub(crate) offset: usize,
    pub(crate) len: usize,
    pub(crate) header_len: usize,
}

impl Terms {
    /// The kind of record and its words, as this peer understands them.
    #[inline]
    pub(crate) fn encode(&self, peer: Capabilities) -> (u8, [usize; LOAN_LEN / 8]) {
        let (kind, exponent) = match peer.contains(Capabilities::COPIES) {
            true => (self.origin as u8, self.alignment.exponent()),
            false => (kind::LOAN, 0),
        };
        let slots = usize::from(exponent) << 56 | self.chunk_slot << 32 | self.slot;
        let words = [self.chunk_serial as usize, slots, self.offset, self.len, self.header_len];
        (kind, words)
    }

    /// Also returns what follows the words.
    #[inline]
    pub(crate) fn decode(origin: Origin, payload: &[u8]) -> Result<(Self, &[u8])> {
        let nonsense = || Error::corrupt("a loan that makes no sense");
        let (words @ [chunk_serial, ..], rest) = split_words::<5>(payload).ok_or_else(nonsense)?;
        let [_, slots, offset, len, header_len] = words.map(|word| word as usize);
        let (chunk_slot, slot) = (slots >> 32 & 0xff_ffff, slots as u32 as usize);
        if chunk_slot >= CHUNK_SLOTS || slot >= LOAN_SLOTS || offset % 8 > 0 || header_len > offset
        {
            return Err(nonsense());
        }
        // The first release does not say what was asked for, so all that the address has is kept.
        let alignment = match slots >> 56 {
            0 => Alignment::of_offset(offset | page_size()),
            exponent => Alignment::decode(exponent as u64)?,
        };
        Ok((
            Self { origin, alignment, chunk_serial, chunk_slot, slot, offset, len, header_len },
            rest,
        ))
    }
}

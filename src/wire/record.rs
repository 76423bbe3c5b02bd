//! A record in a ring.
//!
//! ```text
//! header, one word    63            32 31      16 15    8 7     0
//!                    |     length     |   zero   |  tag  | kind  |
//!
//! 0 to 24 bytes      | header | payload | next, at a multiple of 16
//! 25 to 56 bytes     | header | payload ...         | next, on a new line
//! longer             | header | unused              | payload, on a new line ... | next, on a new line
//! ```
//!
//! No kind is zero, so the header is also the flag that says that the record is there.

use super::LINE;

/// Records start at multiples of this.
pub(crate) const STEP: usize = 16;
/// The longest payload that directly follows its header.
pub(crate) const INLINE: usize = LINE - 8;
/// The longest payload whose record shares its line with the next.
const PACKED: usize = 24;
/// The most that a record takes besides its payload.
pub(crate) const OVERHEAD: usize = 2 * LINE;

pub(crate) mod kind {
    /// A whole message.
    pub(crate) const DATA: u8 = 1;
    /// Go on at the start of this ring.
    pub(crate) const WRAP: u8 = 2;
    /// Go on in the other ring.
    pub(crate) const MOVE: u8 = 3;
    /// Words: length of the header, length of the body, and perhaps the body's alignment.
    /// Fragments of both follow.
    pub(crate) const START: u8 = 4;
    /// The next bytes of the message that was started.
    pub(crate) const FRAGMENT: u8 = 5;
    /// Words: serial of the chunk; perhaps the alignment, with the chunk's slot and the loan's;
    /// offset; length; and the length of a header that lies before the body in the chunk. Then the
    /// header, if it does not.
    pub(crate) const LOAN: u8 = 6;
    /// Words: address, length, whether the engine is forced and which. Then perhaps the alignment,
    /// and 1 if no other process can replace the pages.
    pub(crate) const RENDEZVOUS: u8 = 7;
    /// On the service lane. The tag says what is asked.
    pub(crate) const REQUEST: u8 = 8;
    /// On the service lane. The tag says how it went.
    pub(crate) const REPLY: u8 = 9;
    /// Like `LOAN`, of a copy that the sender has made.
    pub(crate) const COPY: u8 = 10;
    /// Like `COPY`, in a file that holds nothing else. It has no slots, and is never returned.
    pub(crate) const FILE: u8 = 11;
    /// Like `LOAN`, of a buffer that the sender no longer reads, so that the receiver may write it.
    pub(crate) const HANDOVER: u8 = 12;
    /// A message with buffers and descriptors attached.
    pub(crate) const PARCEL: u8 = 13;
    /// This plus the exponent of an alignment: a whole message that is to have that alignment.
    pub(crate) const ALIGNED: u8 = 32;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header(pub(crate) u64);

impl Header {
    #[inline(always)]
    pub(crate) fn new(kind: u8, tag: u8, len: usize) -> Self {
        Self((len as u64) << 32 | u64::from(tag) << 8 | u64::from(kind))
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub(crate) fn tag(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        (self.0 >> 32) as usize
    }
}

/// Where a record's parts lie in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) payload: usize,
    pub(crate) len: usize,
    pub(crate) next: usize,
}

impl Span {
    /// For a header at `at`. Both numbers are below 2^32.
    #[inline(always)]
    pub(crate) fn new(at: usize, len: usize) -> Self {
        let round_up = |offset: usize, to: usize| (offset + to - 1) & !(to - 1);
        if len <= 8 {
            return Self { payload: at + 8, len, next: at + STEP };
        }
        let payload = if len <= INLINE { at + 8 } else { round_up(at + 8, LINE) };
        let next = round_up(payload + len, if len <= PACKED { STEP } else { LINE });
        Self { payload, len, next }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_holds_its_payload_within_the_stated_overhead() {
        for at in (0..256).step_by(STEP) {
            for len in 0..300 {
                let span = Span::new(at, len);
                assert!(span.payload >= at + 8 && span.payload.is_multiple_of(8));
                assert!(span.next >= span.payload + len && span.next.is_multiple_of(STEP));
                assert!(span.next - at <= len + OVERHEAD);
            }
        }
    }
}

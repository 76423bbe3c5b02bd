//! What calls add to a link's wire format: control messages, and a few shared words.
//!
//! A control message is a message with the tag [`CONTROL_TAG`]. It is two words, or six:
//!
//! ```text
//! 0  kind | tag << 8 | exponent of the alignment << 16
//! 1  the call's number, or in an envelope of a request its deadline
//! 2  overflow file   3 offset   4 length of the header   5 length of the body
//! ```
//!
//! The shared words lie in the rings of the service lane, which a link does not use.

use std::ops::Range;

use super::alignment::Alignment;
use super::segment::Layout;
use crate::error::{Error, Result};

/// A user's message with this tag travels with another, and its envelope has the true one.
pub(crate) const CONTROL_TAG: u8 = u8::MAX;
/// The most ring space that a control message takes.
pub(crate) const CONTROL_SPACE: usize = 2 * super::LINE;

/// Where a reply lies in an overflow file. Its body follows its header directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) file: u64,
    pub(crate) offset: usize,
    pub(crate) header_len: usize,
    pub(crate) body_len: usize,
    pub(crate) alignment: Alignment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// The envelope of a request. The deadline is in nanoseconds of `CLOCK_MONOTONIC`.
    Request { tag: u8, deadline: Option<u64> },
    /// The envelope of a call's last reply.
    Reply { call: u64, tag: u8 },
    /// The envelope of a part, which more will follow.
    Part { call: u64, tag: u8 },
    /// A call's last reply, which found no room in the ring.
    Overflow { call: u64, tag: u8, extent: Extent },
    /// A call has had all its parts.
    End { call: u64 },
    /// The server has dropped a request without answering it.
    Dropped { call: u64 },
}

impl Control {
    /// Passes the encoded bytes to `send`.
    pub(crate) fn encode<T>(self, send: impl FnOnce(&[u8]) -> T) -> T {
        let head = |kind: u64, tag: u8| kind | u64::from(tag) << 8;
        let words: &[u64] = match self {
            Self::Request { tag, deadline } => &[head(1, tag), deadline.unwrap_or(u64::MAX)],
            Self::Reply { call, tag } => &[head(2, tag), call],
            Self::Part { call, tag } => &[head(3, tag), call],
            Self::Overflow { call, tag, extent } => &[
                head(4, tag) | u64::from(extent.alignment.exponent()) << 16,
                call,
                extent.file,
                extent.offset as u64,
                extent.header_len as u64,
                extent.body_len as u64,
            ],
            Self::End { call } => &[5, call],
            Self::Dropped { call } => &[6, call],
        };
        send(bytemuck::cast_slice(words))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let nonsense = || Error::corrupt("a control message that makes no sense");
        let ([head, call], rest) = super::split_words(bytes).ok_or_else(nonsense)?;
        let tag = (head >> 8) as u8;
        Ok(match (head as u8, super::split_words(rest)) {
            (1, _) => Self::Request { tag, deadline: Some(call).filter(|&at| at != u64::MAX) },
            (2, _) => Self::Reply { call, tag },
            (3, _) => Self::Part { call, tag },
            (4, Some(([file, offset, header_len, body_len], _))) => {
                let [offset, header_len, body_len] =
                    [offset, header_len, body_len].map(|word| word as usize);
                let alignment = Alignment::decode(head >> 16 & 0xff)?;
                let extent = Extent { file, offset, header_len, body_len, alignment };
                Self::Overflow { call, tag, extent }
            }
            (5, _) => Self::End { call },
            (6, _) => Self::Dropped { call },
            _ => return Err(nonsense()),
        })
    }
}

/// Where the shared words lie in one side's segment.
pub(crate) struct Words {
    /// In a server's segment, how many requests it has taken. In a client's, how many calls it has
    /// had the last answer of.
    pub(crate) progress: usize,
    /// The client's set of the calls that it has given up.
    pub(crate) cancelled: Range<usize>,
    /// The client's set of the calls for which it wants no more parts for now.
    pub(crate) paused: Range<usize>,
}

impl Words {
    pub(crate) fn new(layout: &Layout) -> Self {
        let [small, large] = &layout.service.rings;
        let middle = large.start + large.len() / 2;
        Self { progress: small.start, cancelled: large.start..middle, paused: middle..large.end }
    }
}

/// A call's place in a set. Each word has a bit for each of 32 calls in a row, and above those bits
/// it says which 32 they are. So a word that is used again for later calls misleads nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SetEntry {
    pub(crate) offset: usize,
    /// The upper half of the word.
    group: u64,
    bit: u64,
}

impl SetEntry {
    pub(crate) fn new(set: &Range<usize>, call: u64) -> Self {
        let offset = set.start + (call / 32) as usize % (set.len() / 8) * 8;
        Self { offset, group: (call / 32) << 32, bit: 1 << (call % 32) }
    }

    fn is_of_group(self, word: u64) -> bool {
        word >> 32 == self.group >> 32
    }

    pub(crate) fn is_in(self, word: u64) -> bool {
        self.is_of_group(word) && word & self.bit != 0
    }

    pub(crate) fn added_to(self, word: u64) -> u64 {
        self.bit | if self.is_of_group(word) { word } else { self.group }
    }

    pub(crate) fn removed_from(self, word: u64) -> u64 {
        if self.is_of_group(word) { word & !self.bit } else { word }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_messages_keep_their_words() {
        let extent =
            Extent { file: 3, offset: 64, header_len: 5, body_len: 9, alignment: Alignment::LINE };
        let pins: [(Control, &[u64]); 7] = [
            (Control::Request { tag: 255, deadline: None }, &[0xff01, u64::MAX]),
            (Control::Request { tag: 0, deadline: Some(77) }, &[1, 77]),
            (Control::Reply { call: 7, tag: 1 }, &[0x102, 7]),
            (Control::Part { call: 7, tag: 2 }, &[0x203, 7]),
            (Control::Overflow { call: 7, tag: 1, extent }, &[0x6_0104, 7, 3, 64, 5, 9]),
            (Control::End { call: 7 }, &[5, 7]),
            (Control::Dropped { call: 7 }, &[6, 7]),
        ];
        for (control, words) in pins {
            assert_eq!(control.encode(<[u8]>::to_vec), bytemuck::cast_slice::<_, u8>(words));
            assert_eq!(Control::decode(bytemuck::cast_slice(words)).unwrap(), control);
        }
    }

    #[test]
    fn a_word_that_is_used_again_holds_no_earlier_call() {
        let (early, late) = (SetEntry::new(&(0..16), 5), SetEntry::new(&(0..16), 69));
        assert_eq!(early.offset, late.offset);
        let word = early.added_to(0);
        assert!(early.is_in(word) && !late.is_in(word) && late.removed_from(word) == word);
        assert!(!early.is_in(late.added_to(word)) && !early.is_in(early.removed_from(word)));
    }
}

//! A `PARCEL` record, and the manifest that lists what it carries.
//!
//! ```text
//! envelope  | length of header and body | descriptors in all | 0 | the manifest ...
//!       or  | length of header and body | descriptors in all | 1 | a loan entry, of the manifest |
//! manifest  | entries | length of the header | an entry for the body, and for each buffer ...
//!           | the header | the bytes of each copied entry ...
//! entry     | kind of record | its descriptors | the five words of that loan record |
//!       or  | 0              | 0               | alignment | length | 0 | 0 | 0    |
//! ```
//!
//! The descriptors come in one notice. First are those of each loan whose chunk the receiver does not
//! have, in the order of the entries. The rest are the user's.

use super::alignment::Alignment;
use super::capabilities::Capabilities;
use super::loan::{Origin, Terms};
use super::notice::CHUNK_DESCRIPTORS;
use super::segment::MAX_UNRECEIVED_LOANS;
use super::split_words;
use crate::error::{Error, Result};

/// The most descriptors of the user's in one parcel.
pub(crate) const MAX_FDS: usize = 128;
/// The most descriptors of chunks in one parcel, so that one word has a bit for each.
pub(crate) const MAX_CHUNK_FDS: usize = 64;
/// The most loans in one manifest. With the manifest's own, they use at most half the chunk slots.
pub(crate) const MAX_LOANS: usize = if MAX_UNRECEIVED_LOANS < 32 { 1 } else { 31 };
/// The lengths of the parts, in bytes.
pub(crate) const ENVELOPE_LEN: usize = 24;
pub(crate) const MANIFEST_START_LEN: usize = 16;
pub(crate) const ENTRY_LEN: usize = 56;
/// By how much a parcel's total may exceed the limit on a message, so that a small limit leaves room
/// for the entries and their padding. Sender and receiver must agree on it.
const ALLOWANCE: usize = 4 << 20;

/// The most memory that a parcel can take in its receiver, which may have to copy all of it.
#[derive(Clone, Copy)]
pub(crate) struct Total(usize);

impl Total {
    pub(crate) fn of_header(len: usize) -> Self {
        Self(len)
    }

    /// Counts the body or a buffer. Even an empty one takes an entry and its padding.
    pub(crate) fn add(&mut self, len: usize, alignment: Alignment) {
        self.0 = self.0.saturating_add(len).saturating_add(ENTRY_LEN + alignment.bytes());
    }

    pub(crate) fn exceeds(self, max_message: usize) -> bool {
        self.0 > max_message.saturating_add(ALLOWANCE)
    }
}

fn nonsense() -> Error {
    Error::corrupt("a parcel that makes no sense")
}

/// A loan, and how many descriptors come for its chunk.
#[derive(Clone, Copy)]
pub(crate) struct LoanEntry {
    pub(crate) terms: Terms,
    pub(crate) descriptors: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Entry {
    /// The next bytes of the manifest.
    Copied {
        alignment: Alignment,
        len: usize,
    },
    Lent(LoanEntry),
}

impl Entry {
    pub(crate) fn encode(self) -> [usize; ENTRY_LEN / 8] {
        match self {
            Self::Copied { alignment, len } => [0, 0, alignment.exponent().into(), len, 0, 0, 0],
            Self::Lent(LoanEntry { terms, descriptors }) => {
                let (kind, [serial, slots, offset, len, _]) = terms.encode(Capabilities::COPIES);
                [kind.into(), descriptors, serial, slots, offset, len, 0]
            }
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let ([kind, descriptors], words) = split_words(bytes).ok_or_else(nonsense)?;
        if let (0, Some(([exponent, len], _))) = (kind, split_words(words)) {
            return Ok(Self::Copied { alignment: Alignment::decode(exponent)?, len: len as usize });
        }
        let origin = u8::try_from(kind).ok().and_then(Origin::of_kind).ok_or_else(nonsense)?;
        let (terms, descriptors) = (Terms::decode(origin, words)?.0, descriptors as usize);
        let is_sane = descriptors <= CHUNK_DESCRIPTORS && terms.header_len == 0;
        is_sane.then_some(Self::Lent(LoanEntry { terms, descriptors })).ok_or_else(nonsense)
    }
}

/// The start of the record.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub(crate) len: usize,
    pub(crate) descriptors: usize,
    /// Where the manifest lies, if it does not follow in the record.
    pub(crate) manifest: Option<LoanEntry>,
}

impl Envelope {
    /// The words, and how many of them are sent.
    pub(crate) fn encode(self) -> ([usize; (ENVELOPE_LEN + ENTRY_LEN) / 8], usize) {
        let mut words = [self.len, self.descriptors, 0, 0, 0, 0, 0, 0, 0, 0];
        let Some(manifest) = self.manifest else { return (words, ENVELOPE_LEN / 8) };
        words[2] = 1;
        words[3..].copy_from_slice(&Entry::Lent(manifest).encode());
        (words, words.len())
    }

    pub(crate) fn decode(payload: &[u8]) -> Result<Self> {
        let ([len, descriptors, is_apart], rest) = split_words(payload).ok_or_else(nonsense)?;
        let manifest = match (is_apart, (is_apart == 1).then(|| Entry::decode(rest)).transpose()?) {
            (0, _) => None,
            (_, Some(Entry::Lent(entry))) if entry.terms.origin.is_copy() => Some(entry),
            _ => return Err(nonsense()),
        };
        Ok(Self { len: len as usize, descriptors: descriptors as usize, manifest })
    }
}

/// The first words of a manifest.
pub(crate) fn manifest_start(entries: usize, header_len: usize) -> [usize; MANIFEST_START_LEN / 8] {
    [entries, header_len]
}

/// A manifest whose ranges have been checked against its length.
pub(crate) struct Manifest<'a> {
    pub(crate) header: &'a [u8],
    /// The body and then each buffer, with its bytes if it is copied.
    pub(crate) entries: Vec<(Entry, &'a [u8])>,
}

impl<'a> Manifest<'a> {
    /// `len` is what the envelope says of header and body, and `limit` bounds each buffer and the total.
    pub(crate) fn decode(bytes: &'a [u8], len: usize, limit: usize) -> Result<Self> {
        let ([count, header_len], mut rest) = split_words(bytes).ok_or_else(nonsense)?;
        let mut take = |len: usize| rest.split_off(..len).ok_or_else(nonsense);
        let table = take((count as usize).saturating_mul(ENTRY_LEN))?;
        let (header, mut entries, mut loans) = (take(header_len as usize)?, Vec::new(), 0);
        let mut total = Total::of_header(header.len());
        for entry in table.chunks(ENTRY_LEN).map(Entry::decode) {
            let entry = entry?;
            let (entry_len, alignment, bytes) = match entry {
                Entry::Copied { len, alignment } => (len, alignment, take(len)?),
                Entry::Lent(LoanEntry { terms, .. }) if terms.origin.is_copy() => {
                    return Err(nonsense());
                }
                Entry::Lent(LoanEntry { terms, .. }) => (terms.len, terms.alignment, &[][..]),
            };
            loans += usize::from(matches!(entry, Entry::Lent(_)));
            let is_wrong_body = entries.is_empty() && entry_len.saturating_add(header.len()) != len;
            if is_wrong_body || entry_len > limit || loans > MAX_LOANS {
                return Err(nonsense());
            }
            total.add(entry_len, alignment);
            if total.exceeds(limit) {
                return Err(Error::corrupt("a parcel over this side's limit on a message"));
            }
            entries.push((entry, bytes));
        }
        if entries.is_empty() { Err(nonsense()) } else { Ok(Self { header, entries }) }
    }
}

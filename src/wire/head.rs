//! The first record of a message, which says how the rest of it travels.

use super::alignment::Alignment;
use super::capabilities::Capabilities;
use super::loan::{Origin, Terms};
use super::parcel::Envelope;
use super::record::kind;
use super::split_words;
use crate::config::Engine;
use crate::error::{Error, Result};

/// The values of the word in which a receiver answers each rendezvous.
pub(crate) mod answer {
    /// The receiver has copied the bytes.
    pub(crate) const PULLED: u64 = 1;
    /// The receiver could not copy the bytes, and expects fragments.
    pub(crate) const DECLINED: u64 = 2;
    /// What one more rendezvous adds to the word.
    pub(crate) const NEXT: u64 = 4;
}

/// The engines that a rendezvous can force, by their number.
const ENGINES: [Option<Engine>; 3] = [None, Some(Engine::Xpmem), Some(Engine::Cma)];

pub(crate) enum Head {
    /// The record is the whole message.
    Data,
    /// The same, for a message whose copy must have this alignment.
    Aligned(Alignment),
    Loan(Terms),
    /// Fragments follow, of the header first and then of the body.
    Start {
        header_len: usize,
        alignment: Alignment,
    },
    Rendezvous(Offer),
    Parcel(Envelope),
}

/// Bytes that the sender keeps in its own memory, for the receiver to pull.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub(crate) address: u64,
    pub(crate) forced: Option<Engine>,
    pub(crate) alignment: Alignment,
    /// No third process can replace the pages.
    pub(crate) is_private: bool,
}

impl Offer {
    /// The words of a `RENDEZVOUS` for `len` bytes, and how many of them this peer understands.
    pub(crate) fn encode(self, len: usize, peer: Capabilities) -> ([u64; 5], usize) {
        let engine = ENGINES.iter().position(|&engine| engine == self.forced).unwrap_or(0) as u64;
        let exponent = self.alignment.exponent().into();
        let words = [self.address, len as u64, engine, exponent, self.is_private.into()];
        (words, if peer.contains(Capabilities::LONG_RENDEZVOUS) { 5 } else { 3 })
    }
}

/// The words of a `START`, and how many of them are sent.
pub(crate) fn start(header_len: usize, body_len: usize, alignment: Alignment) -> ([u64; 3], usize) {
    let words = [header_len as u64, body_len as u64, alignment.exponent().into()];
    (words, if alignment == Alignment::WORD { 2 } else { 3 })
}

impl Head {
    /// Also returns the length of the message, with its header.
    pub(crate) fn decode(kind: u8, payload: &[u8]) -> Result<(Self, usize)> {
        let nonsense = || Error::corrupt("a record that makes no sense");
        let loan = |origin| {
            let (terms, header) = Terms::decode(origin, payload)?;
            Ok((Self::Loan(terms), terms.len.saturating_add(header.len().max(terms.header_len))))
        };
        match kind {
            kind::DATA => Ok((Self::Data, payload.len())),
            kind::LOAN => loan(Origin::Buffer),
            kind::COPY => loan(Origin::Copy),
            kind::FILE => loan(Origin::File),
            kind::HANDOVER => loan(Origin::Handover),
            kind::PARCEL => Envelope::decode(payload).map(|it| (Self::Parcel(it), it.len)),
            kind::START => {
                let ([header_len, body_len], rest) = split_words(payload).ok_or_else(nonsense)?;
                let alignment = match split_words(rest) {
                    Some(([exponent], _)) => Alignment::decode(exponent)?,
                    // The first release does not say. Only a buffer has a header, though, and
                    // most buffers have this alignment.
                    None if header_len > 0 => Alignment::LINE,
                    None => Alignment::WORD,
                };
                let len = header_len.saturating_add(body_len) as usize;
                Ok((Self::Start { header_len: header_len as usize, alignment }, len))
            }
            kind::RENDEZVOUS => {
                let ([address, len, engine], rest) = split_words(payload).ok_or_else(nonsense)?;
                let forced = *ENGINES.get(engine as usize).ok_or_else(nonsense)?;
                let (alignment, is_private) = match split_words(rest) {
                    Some(([exponent, private], _)) => (Alignment::decode(exponent)?, private == 1),
                    None => (Alignment::WORD, false),
                };
                Ok((
                    Self::Rendezvous(Offer { address, forced, alignment, is_private }),
                    len as usize,
                ))
            }
            kind::ALIGNED.. => Ok((
                Self::Aligned(Alignment::decode((kind - kind::ALIGNED).into())?),
                payload.len(),
            )),
            _ => Err(nonsense()),
        }
    }
}

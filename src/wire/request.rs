//! The requests and replies by which a peer has the owner of a region act for it.
//!
//! ```text
//! request   0 id   1 slot   2 generation   3 offset   4..7 length, or an atomic's code and operands
//! reply     0 id   1 an atomic's old value, or a get's offset
//! ```
//!
//! The record's tag tells the kind. A put's request and a get's reply have their bytes after the words.

use super::split_words;
use crate::sys::MODEL;

pub(crate) const REQUEST_WORDS: usize = 7;
pub(crate) const REPLY_WORDS: usize = 2;
/// The most bytes that one request or reply carries.
pub(crate) const PIECE: usize = if MODEL { 64 } else { 32 << 10 };
/// The most requests that may wait for their replies.
pub(crate) const WINDOW: usize = 16;

// The tags of requests.
pub(super) const OPEN: u8 = 1;
pub(super) const PUT: u8 = 2;
pub(super) const GET: u8 = 3;
pub(super) const ATOMIC_64: u8 = 4;
pub(super) const ATOMIC_32: u8 = 5;
// The tags of replies.
pub(super) const DONE: u8 = 0;
pub(super) const REVOKED: u8 = 1;

/// The codes of atomics.
pub(crate) mod code {
    pub(crate) const LOAD: u64 = 0;
    pub(crate) const STORE: u64 = 1;
    pub(crate) const SWAP: u64 = 2;
    pub(crate) const ADD: u64 = 3;
    pub(crate) const AND: u64 = 4;
    pub(crate) const OR: u64 = 5;
    pub(crate) const XOR: u64 = 6;
    pub(crate) const MIN: u64 = 7;
    pub(crate) const MAX: u64 = 8;
    pub(crate) const COMPARE_SWAP: u64 = 9;
}

/// What a request asks of the owner. `Open` asks for the descriptor of a shared region.
#[derive(Clone, Copy)]
pub(crate) enum Command {
    Open,
    Put,
    Get { len: usize },
    Atomic { operation: [u64; 3], width: usize },
}

#[derive(Clone, Copy)]
pub(crate) struct ServiceRequest {
    pub(crate) id: u64,
    pub(crate) slot: usize,
    pub(crate) generation: u64,
    pub(crate) offset: usize,
    pub(crate) command: Command,
}

impl ServiceRequest {
    pub(crate) fn encode(self) -> (u8, [u64; REQUEST_WORDS]) {
        let (tag, [a, b, c]) = match self.command {
            Command::Open => (OPEN, [0; 3]),
            Command::Put => (PUT, [0; 3]),
            Command::Get { len } => (GET, [len as u64, 0, 0]),
            Command::Atomic { operation, width: 4 } => (ATOMIC_32, operation),
            Command::Atomic { operation, .. } => (ATOMIC_64, operation),
        };
        (tag, [self.id, self.slot as u64, self.generation, self.offset as u64, a, b, c])
    }

    /// Returns the request and the bytes after it, or `None` if it makes no sense.
    pub(crate) fn decode(tag: u8, payload: &[u8]) -> Option<(Self, &[u8])> {
        let ([id, slot, generation, offset, a, b, c], bytes) = split_words(payload)?;
        let command = match tag {
            OPEN => Command::Open,
            PUT => Command::Put,
            GET if a <= PIECE as u64 => Command::Get { len: a as usize },
            ATOMIC_32 => Command::Atomic { operation: [a, b, c], width: 4 },
            ATOMIC_64 => Command::Atomic { operation: [a, b, c], width: 8 },
            _ => return None,
        };
        let (slot, offset) = (slot as usize, offset as usize);
        Some((Self { id, slot, generation, offset, command }, bytes))
    }
}

pub(crate) struct ServiceReply {
    pub(crate) id: u64,
    /// `None` if the region has been revoked.
    pub(crate) value: Option<u64>,
}

impl ServiceReply {
    pub(crate) fn encode(self) -> (u8, [u64; REPLY_WORDS]) {
        self.value.map_or((REVOKED, [self.id, 0]), |value| (DONE, [self.id, value]))
    }

    /// Returns the reply and the bytes after it, or `None` if it is too short.
    pub(crate) fn decode(tag: u8, payload: &[u8]) -> Option<(Self, &[u8])> {
        let ([id, value], bytes) = split_words(payload)?;
        Some((Self { id, value: (tag == DONE).then_some(value) }, bytes))
    }
}

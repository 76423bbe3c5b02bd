//! What `progress` reports.

use crate::channel::MessageRef;
use crate::error::{Error, Result};
use crate::id::PeerId;

/// Something that happened on an [`Endpoint`](super::Endpoint).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A peer's message, to be read where it arrived.
    Message(PeerId, MessageRef<'a>),
    /// A peer has connected, or has been connected to.
    Joined(PeerId),
    /// A peer has left, after its last message. The error says how.
    Left(PeerId, Error),
    /// A started operation has ended.
    Done(Completion),
    /// A caller was turned away: as another user, for its version, or at a limit.
    Refused(Error),
}

/// Names a started operation until its [`Completion`]. An endpoint numbers them in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(u64);

impl OperationId {
    pub(super) fn new(bits: u64) -> Self {
        Self(bits)
    }

    /// The id as a number, for foreign code.
    pub const fn to_bits(self) -> u64 {
        self.0
    }
}

/// The end of a started operation.
#[derive(Debug)]
pub struct Completion {
    pub(super) id: OperationId,
    pub(super) peer: PeerId,
    pub(super) result: Result<u64>,
    pub(super) buffer: Option<Vec<u8>>,
}

impl Completion {
    /// What the call that started it returned.
    pub fn id(&self) -> OperationId {
        self.id
    }

    /// The peer that it went to.
    pub fn peer(&self) -> PeerId {
        self.peer
    }

    /// Whether it worked, with the error that the blocking form of the call would have returned.
    ///
    /// # Errors
    /// The operation's own.
    pub fn result(&self) -> Result<()> {
        self.value().map(drop)
    }

    /// Like [`result`](Self::result), with an atomic's old value. Other operations give 0.
    ///
    /// # Errors
    /// As for [`result`](Self::result).
    pub fn value(&self) -> Result<u64> {
        self.result.clone()
    }

    /// The vector that the operation was given, if it was given one. A get has filled it.
    pub fn into_buffer(self) -> Option<Vec<u8>> {
        self.buffer
    }
}

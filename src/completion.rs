//! The id and the end of a started send, put, get or atomic.

use crate::error::Result;
use crate::id::PeerId;

/// Names a started operation until its [`Completion`]. An endpoint numbers them in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(pub(crate) u64);

impl OperationId {
    /// The id as a number, for foreign code.
    pub const fn to_bits(self) -> u64 {
        self.0
    }
}

/// The end of a started operation.
#[derive(Debug)]
pub struct Completion {
    pub(crate) id: OperationId,
    pub(crate) peer: PeerId,
    pub(crate) result: Result<u64>,
    pub(crate) buffer: Option<Vec<u8>>,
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

//! What `progress` reports.

use crate::channel::MessageRef;
use crate::completion::Completion;
use crate::error::Error;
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

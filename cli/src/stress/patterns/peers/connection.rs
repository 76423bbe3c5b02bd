//! A worker's connection with its peer, of either kind.

use fastbox::{Endpoint, Limits, Link, Message, Payload, PeerId, Result};

use crate::stress::catalog::Path;

#[expect(clippy::large_enum_variant, reason = "a worker has one at a time")]
pub enum Connection {
    Link(Link),
    Endpoint(Endpoint, PeerId),
}

impl Connection {
    pub fn path(&self) -> Path {
        match self {
            Self::Link(_) => Path::PeerLinks,
            Self::Endpoint(..) => Path::PeerEndpoints,
        }
    }

    pub fn limits(&self) -> Result<Limits> {
        match self {
            Self::Link(link) => Ok(link.limits()),
            Self::Endpoint(endpoint, id) => endpoint.limits(*id),
        }
    }

    pub fn send(&mut self, payload: impl Payload) -> Result<()> {
        match self {
            Self::Link(link) => link.send(payload),
            Self::Endpoint(endpoint, id) => endpoint.send(*id, payload),
        }
    }

    pub fn recv(&mut self) -> Result<Message> {
        match self {
            Self::Link(link) => link.recv(),
            Self::Endpoint(endpoint, id) => endpoint.recv_from(*id),
        }
    }
}

//! How two processes meet, and the socket that joins them afterwards. Links and endpoints do this
//! alike.
//!
//! | part | job |
//! |---|---|
//! | [`Local`] | what this side says of itself, and whom it allows |
//! | [`Handshake`] | the exchange of hellos and segments over one socket |
//! | [`shapes`] | checks that two typed sides use the same types |
//! | [`Dialer`] | reaches a name, and tries again where that is asked for |
//! | [`Acceptor`] | listens on names, and answers callers |
//! | `ChildHandshake`, `ParentHandshake` | join a process and the program that it starts |
//! | [`Service`] | has the one background thread answer callers while the user makes no call |
//! | [`PeerSocket`] | reads a live peer's socket, and knows of its hang-up |
//!
//! None of them blocks. Each has a `poll` that goes as far as it can, and the caller waits.

mod acceptor;
mod background;
mod dialer;
mod handshake;
mod local;
mod peer_socket;
pub(crate) mod shapes;
#[cfg(not(fastbox_loom))]
mod spawn;

pub(crate) use acceptor::{Acceptor, Caller, is_shortage};
pub(crate) use background::{Served, Service};
pub(crate) use dialer::{Dialer, IfAbsent};
pub(crate) use handshake::Handshake;
pub(crate) use local::{Local, PeerHello};
pub(crate) use peer_socket::PeerSocket;
#[cfg(not(fastbox_loom))]
pub(crate) use spawn::{ChildHandshake, ParentHandshake};

use crate::queue::Segments;
use crate::sys::{Credentials, Mapping};
use crate::wire::hello::Hello;
use crate::wire::segment::Layout;

/// The result of a handshake: all that is needed to build channels to the peer.
pub(crate) struct Connection {
    pub(crate) outgoing: Segments,
    pub(crate) incoming: Segments,
    pub(crate) own_layout: Layout,
    pub(crate) peer_layout: Layout,
    /// The peer's directory of regions, if it is an endpoint.
    pub(crate) directory: Option<Mapping>,
    /// The peer's hello.
    pub(crate) hello: Hello,
    pub(crate) credentials: Credentials,
}

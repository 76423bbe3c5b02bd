//! Builds the two channels of a new connection.

use std::sync::Arc;

use super::{Inbox, Outbox};
use crate::config::{Engine, Options};
use crate::connection::Connection;
use crate::error::Result;
use crate::memory::RemoteMemory;
use crate::queue::{Budget, Consumer, Producer};
use crate::trace::trace;
use crate::wire::hello::Role;

/// The channels on a connection's message lane. This fails if a forced engine cannot read the peer.
pub(crate) fn open(
    connection: &Connection,
    options: &Options,
    budget: Option<&Arc<Budget>>,
) -> Result<(Outbox, Inbox)> {
    let Connection { outgoing, incoming, hello, credentials: peer, .. } = connection;
    let producer = Producer::new(outgoing.clone(), &connection.own_layout.messages)
        .within(budget)
        .hinting_in(connection.directory.as_ref());
    let consumer = Consumer::new(incoming.clone(), &connection.peer_layout.messages, budget);
    let remote = RemoteMemory::new(peer.pid, hello.identity, options.engine).owned_by(peer.uid);
    let outbox = Outbox::new(producer, connection, options);
    let mut inbox = Inbox::new(consumer, remote, options);
    if let Some(forced) = options.engine.filter(|&engine| engine != Engine::Plain) {
        let engine_states = inbox.probe();
        // A peer that has left already cannot be probed, but its messages can still be read. One
        // that is dying loses its memory before its sockets.
        if engine_states.candidate(Some(forced)).is_none()
            && !engine_states.owner_is_exiting(forced)
            && !inbox.sender_is_gone()
            && !inbox.socket().ask_for_hang_up()
        {
            return Err(engine_states.unavailable(forced));
        }
    }
    trace!(
        INFO,
        "connected",
        pid = peer.pid,
        uid = peer.uid,
        endpoint = hello.role == Role::Endpoint
    );
    Ok((outbox, inbox))
}

//! How a caller reaches a name, and learns who listens there. Links and endpoints do so alike.
//!
//! The kernel reports a server's credentials as of its last `listen`. A server that has changed
//! its user since, as a daemon that drops root does, listens anew when it next accepts. So a caller
//! that doubts the credentials first sends a probe: one byte that is no hello, on which a server of
//! any release hangs up. It then connects again, and gets the present credentials.

use super::handshake::{self, Host};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Credentials, Deadline, Socket};

/// What a caller does if nobody listens, or if the server goes before it has answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfAbsent {
    Fail,
    Retry,
}

/// A new connection, and what it is for.
pub(crate) enum Attempt {
    /// The server's user is allowed, so the handshake can begin.
    Handshake(Socket, Credentials),
    /// The caller waits until [`probe_is_over`], and then dials again.
    Probe(Socket),
}

/// The attempts of one call to connect.
pub(crate) struct Dialer<'a> {
    name: &'a str,
    if_absent: IfAbsent,
    deadline: Deadline,
    /// The server that the last attempt probed.
    probed: Option<Credentials>,
}

impl<'a> Dialer<'a> {
    pub(crate) fn new(name: &'a str, if_absent: IfAbsent, deadline: Deadline) -> Self {
        Self { name, if_absent, deadline, probed: None }
    }

    /// Connects without blocking. `None` means that another attempt is worth making in a moment.
    pub(crate) fn dial(&mut self, host: &Host) -> Result<Option<Attempt>> {
        let Some(socket) = handshake::dial(self.name, self.if_absent, self.deadline)? else {
            return Ok(None);
        };
        let server = socket.credentials()?;
        let was_probed = self.probed.take().is_some_and(|probed| probed.pid == server.pid);
        if !was_probed && crate::sys::may_be_outdated(server) {
            socket.send(&[0], &[])?;
            self.probed = Some(server);
            return Ok(Some(Attempt::Probe(socket)));
        }
        Ok(Some(Attempt::Handshake(socket, host.check_user(server)?)))
    }

    /// Takes the error of a handshake, and returns `Ok` if the caller is to dial again in a moment.
    pub(crate) fn recover(&self, error: Error) -> Result<()> {
        let may_retry = self.if_absent == IfAbsent::Retry && self.deadline != Deadline::Now;
        if error.kind() != ErrorKind::PeerDied || !may_retry {
            return Err(error);
        }
        self.deadline.check().map_err(|timeout| {
            let text = format_args!(
                "the server on {:?} went away in mid-handshake, and none has answered since; \
                 find out why it ends, or allow more time",
                self.name
            );
            Error::new(timeout.kind(), text)
        })
    }
}

/// Whether the server has hung up on a probe. It is an error if the server refuses this user.
pub(crate) fn probe_is_over(socket: &Socket, host: &Host) -> Result<bool> {
    match host.listen(socket) {
        Ok(None) => Ok(false),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(error),
        // Any other trouble shows again in the handshake.
        _ => Ok(true),
    }
}

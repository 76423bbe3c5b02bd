//! How a caller reaches a name, and learns who listens there.
//!
//! The kernel reports a server's credentials as of its last `listen`. A server that has changed its
//! user since, as a daemon that drops root does, listens anew when it next accepts. So a caller that
//! suspects the credentials are outdated first sends a probe: one byte that is no hello, on which a
//! server of any release hangs up. It then connects again, and gets the present credentials.

use std::borrow::Cow;
use std::time::Duration;

use super::handshake::{PeerMemory, no_answer};
use super::{Connection, Handshake, Local};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Credentials, Deadline, Descriptor, Dialed, Poller, Socket};
use crate::wait::Waitable;
use crate::wire::hello::Status;

/// What a caller does if nobody listens, or if the server goes before it has answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfAbsent {
    Fail,
    Retry,
}

impl IfAbsent {
    /// A caller waits for a name only if it has been given time for that.
    pub(crate) fn given(timeout: Option<Duration>) -> Self {
        if timeout.is_some_and(|timeout| !timeout.is_zero()) { Self::Retry } else { Self::Fail }
    }
}

/// Why the last attempt to connect came to nothing.
#[derive(Clone, Copy)]
enum Setback {
    NobodyListens,
    ServerDied,
    ServerBusy,
}

enum State {
    /// There is no socket. The next attempt is due at this time.
    Paused(Deadline, Setback),
    /// Waiting for the server to hang up on a probe.
    Probing(Socket, Credentials),
    Handshake(Handshake, Credentials),
}

/// The attempts of one call to connect.
pub(crate) struct Dialer<'a> {
    name: Cow<'a, str>,
    if_absent: IfAbsent,
    state: State,
    duplicate: Option<[u64; 2]>,
}

impl<'a> Dialer<'a> {
    pub(crate) fn new(name: impl Into<Cow<'a, str>>, if_absent: IfAbsent) -> Self {
        let state = State::Paused(Deadline::Now, Setback::ServerBusy);
        Self { name: name.into(), if_absent, state, duplicate: None }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The server that has been sent a hello, and has not answered yet.
    pub(crate) fn awaited_server(&self) -> Option<Credentials> {
        match &self.state {
            State::Handshake(handshake, server) if handshake.has_sent() => Some(*server),
            _ => None,
        }
    }

    /// The address of an endpoint that has answered that it is connected to this one already.
    pub(crate) fn duplicate(&self) -> Option<[u64; 2]> {
        self.duplicate
    }

    /// Goes as far as is possible without a wait.
    pub(crate) fn poll(&mut self, local: &Local) -> Result<Option<Connection>> {
        match &self.state {
            State::Paused(until, _) if until.has_passed() => self.dial(local, None)?,
            State::Probing(socket, server) => match local.read_hello(socket) {
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                // Any other trouble shows again in the handshake.
                _ => self.dial(local, Some(*server))?,
            },
            _ => {}
        }
        let State::Handshake(handshake, _) = &mut self.state else { return Ok(None) };
        match handshake.poll_hello(local) {
            Ok(None) => {}
            Ok(Some(peer)) if peer.hello.status == Status::Duplicate => {
                // The endpoint uses its existing connection to that address. If that has just ended,
                // the next poll dials again.
                self.duplicate = Some(peer.hello.address);
                self.pause(Setback::ServerBusy);
            }
            Ok(Some(peer)) => {
                return handshake.complete(local, PeerMemory::map(&peer)?, peer).map(Some);
            }
            Err(error)
                if (error.kind(), self.if_absent) == (ErrorKind::PeerDied, IfAbsent::Retry) =>
            {
                self.pause(Setback::ServerDied);
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Like [`poll`](Self::poll), for a caller that sleeps on `poller` and not on the dialer.
    pub(crate) fn poll_in(
        &mut self,
        local: &Local,
        poller: &Poller,
        token: u64,
    ) -> Result<Option<Connection>> {
        // The socket may be replaced, or go to the new connection.
        self.descriptor().inspect(|socket| poller.remove(socket));
        let connection = self.poll(local)?;
        let socket = self.descriptor().filter(|_| connection.is_none());
        socket.map_or(Ok(()), |socket| poller.add_edge(socket, token)).map(|()| connection)
    }

    fn pause(&mut self, setback: Setback) {
        self.state = State::Paused(Deadline::retry(), setback);
    }

    fn dial(&mut self, local: &Local, probed: Option<Credentials>) -> Result<()> {
        // The old socket is closed first, in case descriptors are short.
        self.pause(Setback::ServerBusy);
        match sys::dial(&self.name)? {
            Dialed::Busy => {}
            Dialed::Nobody if self.if_absent == IfAbsent::Retry => {
                self.pause(Setback::NobodyListens)
            }
            Dialed::Nobody => return Err(self.nobody_listens(ErrorKind::NotFound)),
            Dialed::Connected(socket) => {
                let server = socket.credentials()?;
                let was_probed = probed.is_some_and(|probed| probed.pid == server.pid);
                self.state = if !was_probed && sys::may_be_outdated(server) {
                    socket.send(&[0], &[])?;
                    State::Probing(socket, server)
                } else {
                    State::Handshake(Handshake::call(socket, local)?, server)
                };
            }
        }
        Ok(())
    }

    fn nobody_listens(&self, kind: ErrorKind) -> Error {
        let name = &self.name;
        let text =
            format_args!("nobody listens on {name:?}; start the server first, or check the name");
        Error::new(kind, text)
    }
}

impl Waitable for Dialer<'_> {
    fn arm(&mut self) -> Deadline {
        match &mut self.state {
            State::Paused(until, _) => *until,
            State::Probing(..) => Deadline::Never,
            State::Handshake(handshake, _) => handshake.arm(),
        }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        match &self.state {
            State::Paused(..) => None,
            State::Probing(socket, _) => Some(socket.descriptor()),
            State::Handshake(handshake, _) => handshake.descriptor(),
        }
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        match &self.state {
            State::Paused(_, Setback::NobodyListens) => self.nobody_listens(timeout.kind()),
            State::Paused(_, Setback::ServerDied) => Error::new(
                timeout.kind(),
                format_args!(
                    "the server on {:?} went away in mid-handshake, and none has answered since; \
                     find out why it ends, or allow more time",
                    self.name
                ),
            ),
            State::Paused(_, Setback::ServerBusy) | State::Probing(..) => no_answer(timeout),
            State::Handshake(handshake, _) => handshake.explain_timeout(timeout),
        }
    }
}

//! A typed link, and how it is made.

use std::fmt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::shape::checked;
use super::{Receiver, Sender};
use crate::config::Config;
use crate::error::Result;
use crate::sys::Credentials;

/// A [`crate::Link`] that sends values of type `S` and receives values of type `R`. Its peer is a
/// `Link<R, S>`.
///
/// Prefer the constructors with `checked` in their names, which make sure that the peer
/// [uses the same types](super#the-check-of-types). The others and [`From`] take that on trust.
pub struct Link<S, R = S> {
    sender: Sender<S>,
    receiver: Receiver<R>,
    credentials: Credentials,
}

impl<S, R> Link<S, R> {
    /// See [`crate::Link::connect`].
    pub fn connect(name: &str) -> Result<Self> {
        crate::Link::connect(name).map(Self::from)
    }

    /// See [`crate::Link::connect_timeout`].
    pub fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
        crate::Link::connect_timeout(name, timeout).map(Self::from)
    }

    /// See [`crate::Link::spawn`].
    pub fn spawn(command: Command) -> Result<(Self, Child)> {
        crate::Link::spawn(command).map(|(link, child)| (link.into(), child))
    }

    /// See [`crate::Link::from_parent`].
    pub fn from_parent() -> Result<Self> {
        crate::Link::from_parent().map(Self::from)
    }

    /// Two ends of one link, for threads and tests.
    pub fn pair() -> Result<(Self, Link<R, S>)> {
        crate::Link::pair().map(|(one, other)| (one.into(), other.into()))
    }

    /// The two directions, each of which can go to a thread of its own and be dropped on its own.
    pub fn split(self) -> (Sender<S>, Receiver<R>) {
        (self.sender, self.receiver)
    }

    /// The two directions, borrowed.
    pub fn halves(&mut self) -> (&mut Sender<S>, &mut Receiver<R>) {
        (&mut self.sender, &mut self.receiver)
    }

    /// Who the peer is.
    pub fn credentials(&self) -> Credentials {
        self.credentials
    }
}

/// These constructors fail with `TypeMismatch` if the peer checks too, and uses other types.
impl<S: DeserializeOwned, R: DeserializeOwned> Link<S, R> {
    /// See [`crate::Link::connect`].
    pub fn connect_checked(name: &str) -> Result<Self> {
        Self::connect_checked_with(name, &Config::new())
    }

    /// [`connect_checked`](Self::connect_checked) with options. With a [`Config::timeout`], it waits
    /// for the name to appear.
    pub fn connect_checked_with(name: &str, config: &Config) -> Result<Self> {
        crate::Link::connect_with(name, &checked::<S, R>(config)).map(Self::from)
    }

    /// See [`crate::Link::spawn`].
    pub fn spawn_checked(command: Command) -> Result<(Self, Child)> {
        Self::spawn_checked_with(command, &Config::new())
    }

    /// [`spawn_checked`](Self::spawn_checked) with options, for this side.
    pub fn spawn_checked_with(command: Command, config: &Config) -> Result<(Self, Child)> {
        let (link, child) = crate::Link::spawn_with(command, &checked::<S, R>(config))?;
        Ok((link.into(), child))
    }

    /// See [`crate::Link::from_parent`].
    pub fn from_parent_checked() -> Result<Self> {
        Self::from_parent_checked_with(&Config::new())
    }

    /// [`from_parent_checked`](Self::from_parent_checked) with options.
    pub fn from_parent_checked_with(config: &Config) -> Result<Self> {
        crate::Link::from_parent_with(&checked::<S, R>(config)).map(Self::from)
    }

    /// See [`crate::Link::from_socket`].
    pub fn from_socket_checked(socket: UnixStream) -> Result<Self> {
        Self::from_socket_checked_with(socket, &Config::new())
    }

    /// [`from_socket_checked`](Self::from_socket_checked) with options.
    pub fn from_socket_checked_with(socket: UnixStream, config: &Config) -> Result<Self> {
        crate::Link::from_socket_with(socket, &checked::<S, R>(config)).map(Self::from)
    }
}

impl<S: Serialize, R> Link<S, R> {
    /// See [`Sender::send`].
    pub fn send(&self, value: &S) -> Result<()> {
        self.sender.send(value)
    }

    /// See [`Sender::try_send`].
    pub fn try_send(&self, value: &S) -> Result<()> {
        self.sender.try_send(value)
    }

    /// See [`Sender::send_timeout`].
    pub fn send_timeout(&self, value: &S, timeout: Duration) -> Result<()> {
        self.sender.send_timeout(value, timeout)
    }
}

impl<S, R: DeserializeOwned> Link<S, R> {
    /// See [`Receiver::recv`].
    pub fn recv(&mut self) -> Result<R> {
        self.receiver.recv()
    }

    /// See [`Receiver::try_recv`].
    pub fn try_recv(&mut self) -> Result<R> {
        self.receiver.try_recv()
    }

    /// See [`Receiver::recv_timeout`].
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<R> {
        self.receiver.recv_timeout(timeout)
    }
}

impl<S, R> From<crate::Link> for Link<S, R> {
    fn from(link: crate::Link) -> Self {
        let credentials = link.credentials();
        let (sender, receiver) = link.split();
        Self { sender: sender.into(), receiver: receiver.into(), credentials }
    }
}

crate::wait::selectable!({S, R} Link<S, R>, receiver);

impl<S, R> fmt::Debug for Link<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("peer", &self.credentials).finish_non_exhaustive()
    }
}

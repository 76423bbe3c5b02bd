//! How typed channels are made between processes.

use std::fmt;
use std::marker::PhantomData;
use std::process::{Child, Command};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Receiver, Sender};
use crate::error::Result;
use crate::sys::Credentials;

/// A [`crate::Link`] that sends values of type `S` and receives values of type `R`. Its peer is a
/// `Link<R, S>`.
///
/// For options or a socket of your own, make a plain link and convert it with [`From`].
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

impl<S, R> fmt::Debug for Link<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("peer", &self.credentials).finish_non_exhaustive()
    }
}

/// A [`crate::Listener`] whose links send values of type `S` and receive values of type `R`.
pub struct Listener<S, R = S> {
    listener: crate::Listener,
    links: PhantomData<fn() -> Link<S, R>>,
}

impl<S, R> Listener<S, R> {
    /// See [`crate::Listener::bind`].
    pub fn bind(name: &str) -> Result<Self> {
        crate::Listener::bind(name).map(Self::from)
    }

    /// See [`crate::Listener::accept`].
    pub fn accept(&self) -> Result<Link<S, R>> {
        self.listener.accept().map(Link::from)
    }

    /// See [`crate::Listener::try_accept`].
    pub fn try_accept(&self) -> Result<Link<S, R>> {
        self.listener.try_accept().map(Link::from)
    }

    /// See [`crate::Listener::accept_timeout`].
    pub fn accept_timeout(&self, timeout: Duration) -> Result<Link<S, R>> {
        self.listener.accept_timeout(timeout).map(Link::from)
    }
}

impl<S, R> From<crate::Listener> for Listener<S, R> {
    fn from(listener: crate::Listener) -> Self {
        Self { listener, links: PhantomData }
    }
}

impl<S, R> fmt::Debug for Listener<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listener.fmt(f)
    }
}

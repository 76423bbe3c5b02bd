//! An async typed link, and how it is made.

use std::fmt;
use std::pin::Pin;
use std::process::{Child, Command};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use futures_sink::Sink;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use super::{Receiver, Sender};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::sys::Credentials;
use crate::tokio as plain;
use crate::typed::shape::checked;

/// A [link](plain::Link) that sends values of type `S` and receives values of type `R`. Its peer is
/// a `Link<R, S>`.
///
/// It is a [`Stream`] as its [`Receiver`] is, and a [`Sink`] as its [`Sender`] is.
pub struct Link<S, R = S> {
    sender: Sender<S>,
    receiver: Receiver<R>,
    credentials: Credentials,
}

/// These constructors fail with `TypeMismatch` if the peer checks too, and uses other types.
impl<S: DeserializeOwned, R: DeserializeOwned> Link<S, R> {
    /// See [the plain call](plain::Link::connect).
    pub async fn connect(name: &str) -> Result<Self> {
        Self::connect_with(name, &Config::new()).await
    }

    /// See [`crate::Link::connect_timeout`].
    pub async fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
        Self::connect_with(name, &Config::new().timeout(timeout)).await
    }

    /// [`connect`](Self::connect) with options.
    pub async fn connect_with(name: &str, config: &Config) -> Result<Self> {
        plain::Link::connect_with(name, &checked::<S, R>(config)).await.map(Self::from)
    }

    /// See [the plain call](plain::Link::spawn).
    pub async fn spawn(command: Command) -> Result<(Self, Child)> {
        Self::spawn_with(command, &Config::new()).await
    }

    /// [`spawn`](Self::spawn) with options, for this side.
    pub async fn spawn_with(command: Command, config: &Config) -> Result<(Self, Child)> {
        let (link, child) = plain::Link::spawn_with(command, &checked::<S, R>(config)).await?;
        Ok((link.into(), child))
    }

    /// See [the plain call](plain::Link::from_parent).
    pub async fn from_parent() -> Result<Self> {
        Self::from_parent_with(&Config::new()).await
    }

    /// [`from_parent`](Self::from_parent) with options.
    pub async fn from_parent_with(config: &Config) -> Result<Self> {
        plain::Link::from_parent_with(&checked::<S, R>(config)).await.map(Self::from)
    }

    /// See [`crate::Link::from_socket`].
    pub async fn from_socket(socket: UnixStream) -> Result<Self> {
        Self::from_socket_with(socket, &Config::new()).await
    }

    /// [`from_socket`](Self::from_socket) with options.
    pub async fn from_socket_with(socket: UnixStream, config: &Config) -> Result<Self> {
        plain::Link::from_socket_with(socket, &checked::<S, R>(config)).await.map(Self::from)
    }
}

impl<S, R> Link<S, R> {
    /// Two ends of one link, for tasks and tests.
    pub fn pair() -> Result<(Self, Link<R, S>)> {
        Self::pair_with(&Config::new())
    }

    /// [`pair`](Self::pair) with options, for both ends.
    pub fn pair_with(config: &Config) -> Result<(Self, Link<R, S>)> {
        plain::Link::pair_with(config).map(|(one, other)| (one.into(), other.into()))
    }

    /// The two directions, each of which can go to a task of its own and be dropped on its own.
    pub fn split(self) -> (Sender<S>, Receiver<R>) {
        (self.sender, self.receiver)
    }

    /// The two directions, borrowed.
    pub fn halves(&mut self) -> (&mut Sender<S>, &mut Receiver<R>) {
        (&mut self.sender, &mut self.receiver)
    }

    /// Takes it out of the runtime, as [`Sender::into_blocking`] does.
    pub fn into_blocking(self) -> crate::typed::Link<S, R> {
        let (sender, receiver) = (self.sender.into_plain(), self.receiver.into_plain());
        crate::Link::join(sender.into_blocking(), receiver.into_blocking()).into()
    }

    /// Who the peer is.
    pub fn credentials(&self) -> Credentials {
        self.credentials
    }
}

impl<S: Serialize, R> Link<S, R> {
    /// See [`Sender::send`].
    pub async fn send(&mut self, value: &S) -> Result<()> {
        self.sender.send(value).await
    }

    /// See [`Sender::try_send`].
    pub fn try_send(&mut self, value: &S) -> Result<()> {
        self.sender.try_send(value)
    }

    /// See [`Sender::send_timeout`].
    pub async fn send_timeout(&mut self, value: &S, timeout: Duration) -> Result<()> {
        self.sender.send_timeout(value, timeout).await
    }
}

impl<S, R: DeserializeOwned> Link<S, R> {
    /// See [`Receiver::recv`].
    pub async fn recv(&mut self) -> Result<R> {
        self.receiver.recv().await
    }

    /// See [`Receiver::try_recv`].
    pub fn try_recv(&mut self) -> Result<R> {
        self.receiver.try_recv()
    }

    /// See [`Receiver::recv_timeout`].
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<R> {
        self.receiver.recv_timeout(timeout).await
    }
}

impl<S, R: DeserializeOwned> Stream for Link<S, R> {
    type Item = Result<R>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<R>>> {
        Pin::new(&mut self.receiver).poll_next(context)
    }
}

impl<S: Serialize, R> Sink<S> for Link<S, R> {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.sender).poll_ready(context)
    }

    fn start_send(mut self: Pin<&mut Self>, value: S) -> Result<()> {
        Pin::new(&mut self.sender).start_send(value)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.sender).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.sender).poll_close(context)
    }
}

impl<S, R> From<plain::Link> for Link<S, R> {
    fn from(link: plain::Link) -> Self {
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

//! An async link, and how it is made.

use std::fmt;
use std::pin::Pin;
use std::process::{Child, Command};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use futures_sink::Sink;
use tokio::net::UnixStream;

use super::{Receiver, Sender};
use crate::channel::{Limits, Message, MessageRef, Payload, Preview, Stats};
use crate::config::Config;
use crate::connection::{
    ChildHandshake, Connection, Dialer, Handshake, IfAbsent, Local, ParentHandshake,
};
use crate::copy::EngineChoice;
use crate::endpoint::OwnedPayload;
use crate::error::{Error, Result};
use crate::link::Reservation;
use crate::sys::{Credentials, Socket};
use crate::wait::{Registration, Waitable};

/// A two-way connection to one other process: the async form of [`crate::Link`].
///
/// It is a [`Stream`] as its [`Receiver`] is, and a [`Sink`] as its [`Sender`] is.
pub struct Link {
    sender: Sender,
    receiver: Receiver,
}

impl Link {
    /// See [`crate::Link::connect`]. If the future is dropped, the listener may still accept a
    /// link, which then reports `PeerDied`.
    pub async fn connect(name: &str) -> Result<Self> {
        Self::connect_with(name, &Config::new()).await
    }

    /// See [`crate::Link::connect_timeout`].
    pub async fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
        Self::connect_with(name, &Config::new().timeout(timeout)).await
    }

    /// [`connect`](Self::connect) with options.
    pub async fn connect_with(name: &str, config: &Config) -> Result<Self> {
        let local = Local::for_links(config.resolve()?);
        let mut dialer = Dialer::new(name, IfAbsent::given(local.options().timeout));
        Self::meet(&mut dialer, &local, Dialer::poll).await
    }

    async fn meet<S: Waitable>(
        peer: &mut S,
        local: &Local,
        poll: fn(&mut S, &Local) -> Result<Option<Connection>>,
    ) -> Result<Self> {
        let met =
            Registration::default().wait(peer, local.timeout(), |peer| poll(peer, local)).await;
        crate::Link::new(met?, local)?.try_into()
    }

    /// Two ends of one link, for tasks and tests.
    pub fn pair() -> Result<(Self, Self)> {
        Self::pair_with(&Config::new())
    }

    /// [`pair`](Self::pair) with options, for both ends.
    pub fn pair_with(config: &Config) -> Result<(Self, Self)> {
        let (one, other) = crate::Link::pair_with(config)?;
        Ok((one.try_into()?, other.try_into()?))
    }

    /// See [`crate::Link::spawn`]. If the future is dropped, the child is killed and reaped.
    pub async fn spawn(command: Command) -> Result<(Self, Child)> {
        Self::spawn_with(command, &Config::new()).await
    }

    /// [`spawn`](Self::spawn) with options, for this side.
    pub async fn spawn_with(command: Command, config: &Config) -> Result<(Self, Child)> {
        let local = Local::for_links(config.resolve()?);
        let mut child = ChildHandshake::start(command, &local)?;
        let link = Self::meet(&mut child, &local, ChildHandshake::poll).await;
        child.finish(link)
    }

    /// See [`crate::Link::from_parent`]. There is one attempt: dropping the future ends it.
    pub async fn from_parent() -> Result<Self> {
        Self::from_parent_with(&Config::new()).await
    }

    /// [`from_parent`](Self::from_parent) with options.
    pub async fn from_parent_with(config: &Config) -> Result<Self> {
        let local = Local::for_links(config.resolve()?);
        Self::meet(&mut ParentHandshake::start(&local)?, &local, ParentHandshake::poll).await
    }

    /// See [`crate::Link::from_socket`].
    pub async fn from_socket(socket: UnixStream) -> Result<Self> {
        Self::from_socket_with(socket, &Config::new()).await
    }

    /// [`from_socket`](Self::from_socket) with options.
    pub async fn from_socket_with(socket: UnixStream, config: &Config) -> Result<Self> {
        let socket = socket.into_std().map_err(|cause| Error::os("adopt the socket", cause))?;
        let local = Local::for_links(config.resolve()?);
        let mut peer = Handshake::call(Socket::from_user(socket.into())?, &local)?;
        Self::meet(&mut peer, &local, Handshake::poll).await
    }

    /// See [`crate::Link::abort`].
    pub fn abort(self) {
        self.sender.abort();
    }

    /// The two directions, each of which can go to a task of its own and be dropped on its own.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    /// The two directions, borrowed.
    pub fn halves(&mut self) -> (&mut Sender, &mut Receiver) {
        (&mut self.sender, &mut self.receiver)
    }

    /// Takes it out of the runtime, as [`Sender::into_blocking`] does.
    pub fn into_blocking(self) -> crate::Link {
        crate::Link::join(self.sender.into_blocking(), self.receiver.into_blocking())
    }

    /// The counters of both directions.
    pub fn stats(&self) -> Stats {
        self.sender.stats().plus(self.receiver.stats())
    }
}

super::forward! {
    Link => Sender, sender;
    shared {
        limits() -> Limits;
        credentials() -> Credentials;
    }
    unique {
        try_send(payload: impl Payload) -> Result<()>;
        try_reserve(len: usize) -> Result<Reservation<'_>>;
    }
    waiting {
        send(payload: impl Payload) -> Result<()>;
        send_timeout(payload: impl Payload, timeout: Duration) -> Result<()>;
        reserve(len: usize) -> Result<Reservation<'_>>;
    }
}

super::forward! {
    Link => Receiver, receiver;
    shared {}
    unique {
        try_recv() -> Result<Message>;
        try_recv_into(buffer: &mut [u8]) -> Result<usize>;
        try_recv_with<R>(read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R>;
        try_peek() -> Result<Preview>;
        pull_engine() -> Result<EngineChoice>;
    }
    waiting {
        recv() -> Result<Message>;
        recv_timeout(timeout: Duration) -> Result<Message>;
        recv_into(buffer: &mut [u8]) -> Result<usize>;
        recv_with<R>(read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R>;
        peek() -> Result<Preview>;
    }
}

impl TryFrom<crate::Link> for Link {
    type Error = Error;

    /// Hands a blocking link to the present runtime.
    fn try_from(link: crate::Link) -> Result<Self> {
        let (sender, receiver) = link.split();
        Ok(Self { sender: sender.try_into()?, receiver: receiver.try_into()? })
    }
}

impl Stream for Link {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut self.receiver).poll_next(context)
    }
}

impl<P: OwnedPayload> Sink<P> for Link {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Sink::<P>::poll_ready(Pin::new(&mut self.sender), context)
    }

    fn start_send(mut self: Pin<&mut Self>, item: P) -> Result<()> {
        Pin::new(&mut self.sender).start_send(item)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Sink::<P>::poll_flush(Pin::new(&mut self.sender), context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Sink::<P>::poll_close(Pin::new(&mut self.sender), context)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("peer", &self.credentials()).finish_non_exhaustive()
    }
}

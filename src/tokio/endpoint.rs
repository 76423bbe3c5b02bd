//! An async endpoint.

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use futures_core::Stream;

use crate::channel::{Limits, Message, Payload, Stats};
use crate::completion::OperationId;
use crate::config::Config;
use crate::connection::{Dialer, IfAbsent};
use crate::copy::EngineChoice;
use crate::endpoint::one_sided::Target;
use crate::endpoint::{Address, Context, Event, Interest, OwnedPayload, Waker};
use crate::error::{Error, Result};
use crate::id::PeerId;
use crate::rma::{Access, Action, Key, Memory, Op, Region};
use crate::sys::Credentials;
use crate::wait::{Registration, Waitable, unless_would_block};

type Blocking = crate::Endpoint;

/// Messages and one-sided memory with any number of peers: the async form of [`crate::Endpoint`].
///
/// It answers callers, moves started operations and serves peers' requests while one of its futures
/// is awaited. As a [`Stream`] it gives what [`recv`](Self::recv) does, and never ends.
pub struct Endpoint {
    registration: Registration,
    endpoint: Blocking,
}

impl Endpoint {
    /// See [`crate::Endpoint::new`].
    pub fn new() -> Result<Self> {
        Blocking::new()?.try_into()
    }

    /// [`new`](Self::new) with options.
    pub fn new_with(config: &Config) -> Result<Self> {
        Blocking::new_with(config)?.try_into()
    }

    /// See [`crate::Endpoint::bind`].
    pub fn bind(name: &str) -> Result<Self> {
        Blocking::bind(name)?.try_into()
    }

    /// [`bind`](Self::bind) with options.
    pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
        Blocking::bind_with(name, config)?.try_into()
    }

    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::Endpoint {
        self.endpoint
    }

    /// Repeats a `try_` call.
    async fn retry<R>(
        &mut self,
        timeout: Duration,
        interest: Interest,
        mut call: impl FnMut(&mut Blocking) -> Result<R>,
    ) -> Result<R> {
        let mut waiting = self.endpoint.waiting(interest);
        self.registration
            .wait(&mut waiting, timeout, |it| unless_would_block(call(it.endpoint())))
            .await
    }

    /// The async form of [`Blocking::block_on`].
    async fn wait_with<C: Waitable, R>(
        &mut self,
        timeout: Duration,
        interest: Interest,
        condition: C,
        mut attempt: impl FnMut(&mut Blocking, &mut C) -> Result<Option<R>>,
    ) -> Result<R> {
        let mut source = (self.endpoint.waiting(interest), condition);
        let waited = self.registration.wait(&mut source, timeout, |(waiting, condition)| {
            attempt(waiting.refresh()?, condition)
        });
        waited.await
    }

    /// See [`crate::Endpoint::connect`]. If the future is dropped, the other side may see a peer
    /// that joins and dies.
    pub async fn connect(&mut self, name: &str) -> Result<PeerId> {
        self.dial(self.endpoint.dialer(name, None)).await
    }

    /// See [`crate::Endpoint::connect_timeout`].
    pub async fn connect_timeout(&mut self, name: &str, timeout: Duration) -> Result<PeerId> {
        self.dial(self.endpoint.dialer(name, Some(timeout))).await
    }

    /// See [`crate::Endpoint::connect_address`].
    pub async fn connect_address(&mut self, address: &Address) -> Result<PeerId> {
        self.dial((Dialer::new(address.to_string(), IfAbsent::Fail), self.endpoint.timeout())).await
    }

    async fn dial(&mut self, (dialer, timeout): (Dialer<'_>, Duration)) -> Result<PeerId> {
        self.wait_with(timeout, Interest::Connection, dialer, Blocking::poll_dialer).await
    }

    /// Sends a message as [`Sender::send`](super::Sender::send) does. A send to this endpoint itself
    /// never waits: it acts as [`try_send`](Self::try_send).
    pub async fn send(&mut self, to: PeerId, payload: impl Payload) -> Result<()> {
        self.send_timeout(to, payload, Duration::MAX).await
    }

    /// Like [`send`](Self::send), but it waits no longer than `timeout`.
    pub async fn send_timeout(
        &mut self,
        to: PeerId,
        payload: impl Payload,
        timeout: Duration,
    ) -> Result<()> {
        let timeout = self.endpoint.send_timeout_for(to, timeout);
        self.retry(timeout, Interest::Send(to), move |it| it.try_send(to, payload)).await
    }

    /// See [`crate::Endpoint::recv`].
    pub async fn recv(&mut self) -> Result<(PeerId, Message)> {
        self.recv_timeout(Duration::MAX).await
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<(PeerId, Message)> {
        self.retry(timeout, Interest::AnyMessage, Blocking::try_recv).await
    }

    /// See [`crate::Endpoint::recv_from`].
    pub async fn recv_from(&mut self, peer: PeerId) -> Result<Message> {
        self.recv_from_timeout(peer, Duration::MAX).await
    }

    /// Like [`recv_from`](Self::recv_from), but it waits no longer than `timeout`.
    pub async fn recv_from_timeout(&mut self, peer: PeerId, timeout: Duration) -> Result<Message> {
        self.retry(timeout, Interest::MessageFrom(peer), |it| it.try_recv_from(peer)).await
    }

    /// See [`crate::Endpoint::wait`].
    pub async fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let waited = self.wait_with(timeout, Interest::AnyMessage, (), Blocking::poll_work);
        Blocking::wait_outcome(waited.await)
    }

    /// See [`crate::Endpoint::put`]. Like one that times out, a put whose future is dropped may take
    /// effect, in part too. Unless the region is shared, the bytes are copied once more, which
    /// [`start_put`](Self::start_put) avoids.
    pub async fn put(&mut self, peer: PeerId, key: &Key, offset: usize, from: &[u8]) -> Result<()> {
        if self.act_at_once((peer, key, offset), Action::put(from)).await.is_none() {
            // If this future were forgotten, its borrow of `from` would end while the put still used
            // the bytes. A copy that it owns is only leaked.
            let copy = from.to_vec();
            self.act_slowly((peer, key, offset), Action::put(&copy)).await?;
        }
        Ok(())
    }

    /// See [`crate::Endpoint::get`]. It copies as [`put`](Self::put) does.
    pub async fn get(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        into: &mut [u8],
    ) -> Result<()> {
        if self.act_at_once((peer, key, offset), Action::get(into)).await.is_none() {
            // The future owns the bytes, so that they stay valid even if it is forgotten.
            let mut copy = vec![0; into.len()];
            self.act_slowly((peer, key, offset), Action::get(&mut copy)).await?;
            into.copy_from_slice(&copy);
        }
        Ok(())
    }

    /// See [`crate::Endpoint::atomic`]. On private memory, one whose future is dropped may take
    /// effect, once.
    pub async fn atomic(&mut self, peer: PeerId, key: &Key, offset: usize, op: Op) -> Result<u64> {
        self.act((peer, key, offset), Action::atomic(op)).await
    }

    /// Like [`atomic`](Self::atomic), on a 32-bit word.
    pub async fn atomic32(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        op: Op<u32>,
    ) -> Result<u32> {
        self.act((peer, key, offset), Action::atomic(op)).await.map(|old| old as u32)
    }

    async fn act(&mut self, at: Target<'_>, atomic: Action) -> Result<u64> {
        match self.act_at_once(at, atomic).await {
            Some(old) => Ok(old),
            None => self.act_slowly(at, atomic).await,
        }
    }

    async fn act_slowly(&mut self, at: Target<'_>, action: Action) -> Result<u64> {
        self.endpoint.begin_operation(at, action)?;
        let timeout = self.endpoint.timeout();
        let outcome = self.wait_with(timeout, Interest::Operation, (), |it, ()| it.take_outcome());
        outcome.await.map_err(|error| error.about(at.0))
    }

    async fn act_at_once(&mut self, at: Target<'_>, action: Action) -> Option<u64> {
        // A loop that polls a word must let other tasks run.
        tokio::task::coop::consume_budget().await;
        self.endpoint.act_at_once(at, action)
    }

    /// See [`crate::Endpoint::expose_raw`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn expose_raw(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.endpoint.expose_raw(start, len, access) }
    }
}

super::forward! {
    Endpoint => crate::Endpoint, endpoint;
    shared {
        address() -> Address;
        peers() -> impl Iterator<Item = PeerId>;
        peer_address(peer: PeerId) -> Result<Address>;
        credentials(peer: PeerId) -> Result<Credentials>;
        limits(peer: PeerId) -> Result<Limits>;
        start_send_engine(peer: PeerId, len: usize) -> Result<EngineChoice>;
        stats() -> Stats;
    }
    unique {
        disconnect(peer: PeerId) -> Result<()>;
        abort(peer: PeerId) -> Result<()>;
        try_send(to: PeerId, payload: impl Payload) -> Result<()>;
        try_recv() -> Result<(PeerId, Message)>;
        try_recv_from(peer: PeerId) -> Result<Message>;
        progress(handler: impl FnMut(&mut Context<'_>, Event<'_>)) -> Result<usize>;
        start_send(to: PeerId, payload: impl OwnedPayload) -> Result<OperationId>;
        start_put(peer: PeerId, key: &Key, offset: usize, from: Vec<u8>) -> Result<OperationId>;
        start_get(peer: PeerId, key: &Key, offset: usize, into: Vec<u8>) -> Result<OperationId>;
        start_atomic(peer: PeerId, key: &Key, offset: usize, op: Op) -> Result<OperationId>;
        start_atomic32(peer: PeerId, key: &Key, offset: usize, op: Op<u32>) -> Result<OperationId>;
        expose(memory: impl Into<Memory>, access: Access) -> Result<Region>;
        pull_engine(peer: PeerId) -> Result<EngineChoice>;
        waker() -> Result<Waker>;
    }
    waiting {}
}

impl TryFrom<crate::Endpoint> for Endpoint {
    type Error = Error;

    /// Hands a blocking endpoint to the present runtime.
    fn try_from(mut endpoint: crate::Endpoint) -> Result<Self> {
        let registration = Registration::of(&endpoint.waiting(Interest::Progress))?;
        Ok(Self { registration, endpoint })
    }
}

impl Stream for Endpoint {
    type Item = Result<(PeerId, Message)>;

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        let Self { registration, endpoint } = self.get_mut();
        let mut waiting = endpoint.waiting(Interest::AnyMessage);
        registration
            .poll(context, &mut waiting, |it| unless_would_block(it.endpoint().try_recv()))
            .map(Some)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

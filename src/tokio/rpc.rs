//! Requests and their replies, for tokio: the async form of [`crate::rpc`].
//!
//! Either kind of client can call either kind of server. Dropping the future of a call cancels it.
//!
//! ```
//! use fastbox::tokio::rpc::{Client, Server};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fastbox::Result<()> {
//! let name = format!("async-upper-case-{}", std::process::id());
//! let mut server = Server::bind(&name)?;
//! tokio::spawn(async move {
//!     while let Ok(request) = server.recv().await {
//!         let reply = request.to_ascii_uppercase();
//!         let _ = request.reply(&reply);
//!     }
//! });
//! let client = Client::connect(&name).await?;
//! let (first, second) = tokio::try_join!(client.call("one"), client.call("two"))?;
//! assert!(first == "ONE" && second == "TWO");
//! # Ok(()) }
//! ```

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_core::Stream;
use tokio::task::AbortHandle;

use crate::channel::{Message, Parts, Payload};
use crate::config::Config;
use crate::connection::{Dialer, IfAbsent, Local};
use crate::error::{Error, Result};
use crate::rpc::{self, Dispatcher, Waiter, deadline_after};
use crate::sys::Credentials;
use crate::sys::process::Creator;
use crate::wait::{Registration, unless_would_block};

/// Takes requests under a name: the async form of [`rpc::Server`].
///
/// It is also a [`Stream`] of them, which goes on after an error and never ends.
pub struct Server {
    registration: Registration,
    server: rpc::Server,
}

impl Server {
    /// See [`rpc::Server::bind`].
    pub fn bind(name: &str) -> Result<Self> {
        Self::bind_with(name, &Config::new())
    }

    /// [`bind`](Self::bind) with options, which apply to every client.
    pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
        rpc::Server::bind_with(name, config)?.try_into()
    }

    /// See [`rpc::Server::recv`].
    pub async fn recv(&mut self) -> Result<Request> {
        self.recv_timeout(Duration::MAX).await
    }

    /// Like [`recv`](Self::recv), but it fails with `WouldBlock` if no request is there.
    pub fn try_recv(&mut self) -> Result<Request> {
        self.server.try_recv().map(Request)
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<Request> {
        self.registration.wait(&mut self.server, timeout, next_request).await
    }

    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> rpc::Server {
        self.server
    }
}

fn next_request(server: &mut rpc::Server) -> Result<Option<Request>> {
    unless_would_block(server.try_recv().map(Request))
}

impl TryFrom<rpc::Server> for Server {
    type Error = Error;

    /// Hands a blocking server to the present runtime.
    fn try_from(server: rpc::Server) -> Result<Self> {
        Ok(Self { registration: Registration::of(&server)?, server })
    }
}

impl Stream for Server {
    type Item = Result<Request>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { registration, server } = self.get_mut();
        registration.poll(context, server, next_request).map(Some)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

/// A call that waits for its reply: the async form of [`rpc::Request`].
#[derive(Debug)]
pub struct Request(rpc::Request);

impl Request {
    /// See [`rpc::Responder::reply`]. It never waits.
    #[inline]
    pub fn reply(self, payload: impl Payload) -> Result<()> {
        self.0.reply(payload)
    }

    /// See [`rpc::Request::into_parts`].
    pub fn into_parts(self) -> (Message, Responder) {
        let (message, responder) = self.0.into_parts();
        (message, Responder(responder))
    }

    /// For a thread that is to answer it.
    pub fn into_blocking(self) -> rpc::Request {
        self.0
    }
}

impl Deref for Request {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.0
    }
}

impl DerefMut for Request {
    fn deref_mut(&mut self) -> &mut Message {
        &mut self.0
    }
}

super::forward! {
    Request => rpc::Request, 0;
    shared {
        is_cancelled() -> bool;
        deadline() -> Option<Instant>;
        credentials() -> Credentials;
    }
    unique {}
    waiting {}
}

/// Answers one call: the async form of [`rpc::Responder`].
#[derive(Debug)]
pub struct Responder(rpc::Responder);

impl Responder {
    /// See [`rpc::Responder::reply`]. It never waits.
    pub fn reply(self, payload: impl Payload) -> Result<()> {
        self.0.reply(payload)
    }

    /// See [`rpc::Responder::send_part`].
    pub async fn send_part(&mut self, payload: impl Payload) -> Result<()> {
        self.send_part_timeout(payload, Duration::MAX).await
    }

    /// Like [`send_part`](Self::send_part), but it waits no longer than `timeout`.
    pub async fn send_part_timeout(
        &mut self,
        payload: impl Payload,
        timeout: Duration,
    ) -> Result<()> {
        let mut sender = self.0.part_sender();
        let mut registration = Registration::default();
        registration.wait(&mut sender, timeout, move |it| it.try_send(&Parts::of(&payload))).await
    }

    /// See [`rpc::Responder::finish`]. It never waits.
    pub fn finish(self) -> Result<()> {
        self.0.finish()
    }

    /// For a thread that is to go on with it.
    pub fn into_blocking(self) -> rpc::Responder {
        self.0
    }
}

super::forward! {
    Responder => rpc::Responder, 0;
    shared {
        is_cancelled() -> bool;
        deadline() -> Option<Instant>;
        credentials() -> Credentials;
    }
    unique {
        try_send_part(payload: impl Payload) -> Result<()>;
    }
    waiting {}
}

/// Makes calls to the server of one name: the async form of [`rpc::Client`].
///
/// Clones share one connection, and any number of tasks can call at once. It spawns one task of its
/// own, which watches the connection while all callers sleep, and ends with the last clone.
#[derive(Clone, Debug)]
pub struct Client {
    client: rpc::Client,
    task: Arc<AbortOnDrop>,
}

#[derive(Debug)]
struct AbortOnDrop(AbortHandle, Creator);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        // In a forked child, the runtime's locks may be held by threads that are gone.
        if !self.1.is_forked() {
            self.0.abort();
        }
    }
}

impl Client {
    /// See [`rpc::Client::connect`].
    pub async fn connect(name: &str) -> Result<Self> {
        Self::connect_with(name, &Config::new()).await
    }

    /// See [`rpc::Client::connect_timeout`].
    pub async fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
        Self::connect_with(name, &Config::new().timeout(timeout)).await
    }

    /// [`connect`](Self::connect) with options.
    pub async fn connect_with(name: &str, config: &Config) -> Result<Self> {
        Self::dial(name, rpc::local(config)?).await
    }

    pub(crate) async fn dial(name: &str, local: Local) -> Result<Self> {
        let mut dialer = Dialer::new(name, IfAbsent::given(local.options().timeout));
        let met =
            Registration::default().wait(&mut dialer, local.timeout(), |it| it.poll(&local)).await;
        let client = rpc::Client::new(name, local, met?)?;
        let dispatcher = client.dispatcher()?;
        // A pair drops its first part first, as a registration requires.
        let mut watched = (Registration::of(&dispatcher)?, dispatcher);
        let task = tokio::spawn(async move {
            let (registration, dispatcher) = &mut watched;
            registration.wait(dispatcher, Duration::MAX, Dispatcher::poll).await
        });
        Ok(Self { client, task: Arc::new(AbortOnDrop(task.abort_handle(), Creator::current())) })
    }

    /// See [`rpc::Client::call`].
    pub async fn call(&self, payload: impl Payload) -> Result<Message> {
        self.call_timeout(payload, Duration::MAX).await
    }

    /// See [`rpc::Client::call_timeout`].
    pub async fn call_timeout(&self, payload: impl Payload, timeout: Duration) -> Result<Message> {
        if timeout.is_zero() {
            return Err(crate::ErrorKind::TimedOut.into());
        }
        let (mut waiter, deadline) = (self.client.caller()?, deadline_after(timeout));
        let call = move |waiter: &mut Waiter<'_>| waiter.poll_call(Parts::of(&payload), deadline);
        Registration::default().wait(&mut waiter, timeout, call).await
    }

    /// See [`rpc::Client::start`].
    pub async fn start(&self, payload: impl Payload) -> Result<Pending> {
        self.start_timeout(payload, Duration::MAX).await
    }

    /// See [`rpc::Client::try_start`].
    pub fn try_start(&self, payload: impl Payload) -> Result<Pending> {
        Ok(Pending { pending: self.client.try_start(payload)?, _task: self.task.clone() })
    }

    /// See [`rpc::Client::start_timeout`].
    pub async fn start_timeout(&self, payload: impl Payload, timeout: Duration) -> Result<Pending> {
        let (mut waiter, deadline) = (self.client.starter()?, deadline_after(timeout));
        let send = move |waiter: &mut Waiter<'_>| waiter.poll_send(Parts::of(&payload), deadline);
        let call = Registration::default().wait(&mut waiter, timeout, send).await?;
        Ok(Pending { pending: self.client.pending(call, deadline), _task: self.task.clone() })
    }
}

super::forward! {
    Client => rpc::Client, client;
    shared {
        credentials() -> Result<Credentials>;
    }
    unique {}
    waiting {}
}

/// A call whose request has been sent: the async form of [`rpc::Pending`]. Dropping it cancels the
/// call.
#[must_use = "dropping it cancels the call"]
#[derive(Debug)]
pub struct Pending {
    pending: rpc::Pending,
    _task: Arc<AbortOnDrop>,
}

impl Pending {
    /// Waits for the reply.
    pub async fn wait(mut self) -> Result<Message> {
        self.wait_timeout(Duration::MAX).await
    }

    /// See [`rpc::Pending::wait_timeout`].
    pub async fn wait_timeout(&mut self, timeout: Duration) -> Result<Message> {
        let next = self.next_part_timeout(timeout).await;
        self.pending.only_reply(next)
    }

    /// See [`rpc::Pending::next_part`]. If the future is dropped, the call goes on and loses no part.
    pub async fn next_part(&mut self) -> Result<Option<Message>> {
        self.next_part_timeout(Duration::MAX).await
    }

    /// See [`rpc::Pending::next_part_timeout`].
    pub async fn next_part_timeout(&mut self, timeout: Duration) -> Result<Option<Message>> {
        let Some((mut waiter, timeout)) = self.pending.waiter(timeout)? else { return Ok(None) };
        let answer = Registration::default().wait(&mut waiter, timeout, Waiter::poll_answer).await;
        drop(waiter);
        self.pending.conclude(answer)
    }
}

super::forward! {
    Pending => rpc::Pending, pending;
    shared {
        is_over() -> bool;
    }
    unique {
        try_wait() -> Result<Message>;
        try_next_part() -> Result<Option<Message>>;
    }
    waiting {}
}

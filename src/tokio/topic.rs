//! Publish and subscribe for tokio: the async form of [`crate::topic`].
//!
//! Either form can be the other's peer. A dropped send has sent nothing, and a dropped receive has
//! taken nothing. As in the blocking form, one thread of the process answers newcomers.
//!
//! ```
//! use fastbox::tokio::topic::{Delivery, Publisher, Subscriber};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fastbox::Result<()> {
//! let name = format!("async-news-{}", std::process::id());
//! let mut subscriber = Subscriber::open(&name, Delivery::Every).await?;
//! let mut publisher = Publisher::open(&name).await?;
//! publisher.send("hello").await?;
//! assert_eq!(subscriber.recv().await?, "hello");
//! # Ok(()) }
//! ```

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;

use crate::channel::{Message, MessageRef, Payload};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::topic as blocking;
pub use crate::topic::{Delivery, Event, PublisherId, Reservation};
use crate::wait::{Registration, unless_would_block};

/// Sends messages to all subscribers of a topic. See [`crate::topic::Publisher`].
pub struct Publisher {
    registration: Registration,
    inner: blocking::Publisher,
}

impl Publisher {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`.
    pub async fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &Config::new()).await
    }

    /// Like [`open`](Self::open), with options.
    pub async fn open_with(name: &str, config: &Config) -> Result<Self> {
        let (inner, timeout) = blocking::Publisher::begin(name, config)?;
        let mut publisher = Self::try_from(inner)?;
        let Self { registration, inner } = &mut publisher;
        registration.wait(inner, timeout, blocking::Publisher::poll_calls).await?;
        registration.wait(inner, Duration::MAX, blocking::Publisher::poll_answers).await?;
        inner.finish_opening()?;
        // A new registration does not keep the descriptor of that wait's timer.
        Self::try_from(publisher.into_blocking())
    }

    /// Sends a message to every subscriber, and waits for room if a lossless one is behind.
    pub async fn send(&mut self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::MAX).await
    }

    /// Like [`send`](Self::send), but it waits no longer than `timeout`.
    pub async fn send_timeout(&mut self, payload: impl Payload, timeout: Duration) -> Result<()> {
        self.wait(timeout, move |inner| inner.try_send(payload)).await
    }

    /// Waits for room for a message of `len` bytes, which the caller then writes in place.
    pub async fn reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::MAX).await
    }

    /// Like [`reserve`](Self::reserve), but it waits no longer than `timeout`.
    pub async fn reserve_timeout(
        &mut self,
        len: usize,
        timeout: Duration,
    ) -> Result<Reservation<'_>> {
        let reserve = |inner: &mut blocking::Publisher| inner.make_reservation(len, Duration::ZERO);
        let reserved = self.wait(timeout, reserve).await?;
        Ok(Reservation::new(&mut self.inner, reserved, Duration::ZERO))
    }

    /// Waits until there are at least `count` subscribers.
    pub async fn wait_for_subscribers(&mut self, count: usize) -> Result<()> {
        self.wait_for_subscribers_timeout(count, Duration::MAX).await
    }

    /// Like [`wait_for_subscribers`](Self::wait_for_subscribers), but no longer than `timeout`.
    pub async fn wait_for_subscribers_timeout(
        &mut self,
        count: usize,
        timeout: Duration,
    ) -> Result<()> {
        self.wait(timeout, |inner| inner.try_wait_for_subscribers(count)).await
    }

    async fn wait<R>(
        &mut self,
        timeout: Duration,
        mut call: impl FnMut(&mut blocking::Publisher) -> Result<R>,
    ) -> Result<R> {
        self.registration.wait(&mut self.inner, timeout, |it| unless_would_block(call(it))).await
    }

    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> blocking::Publisher {
        self.inner
    }
}

super::forward! {
    Publisher => crate::topic::Publisher, inner;
    shared {
        subscribers() -> usize;
        id() -> PublisherId;
        sent() -> u64;
    }
    unique {
        try_send(payload: impl Payload) -> Result<()>;
        try_reserve(len: usize) -> Result<Reservation<'_>>;
    }
    waiting {}
}

impl TryFrom<blocking::Publisher> for Publisher {
    type Error = Error;

    /// Hands a blocking publisher to the present runtime.
    fn try_from(inner: blocking::Publisher) -> Result<Self> {
        Ok(Self { registration: Registration::of(&inner)?, inner })
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

/// Receives the messages of all publishers of a topic. See [`crate::topic::Subscriber`].
///
/// As a [`Stream`] it has no end.
pub struct Subscriber {
    registration: Registration,
    inner: blocking::Subscriber,
}

impl Subscriber {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`.
    pub async fn open(name: &str, delivery: Delivery) -> Result<Self> {
        Self::open_with(name, delivery, &Config::new()).await
    }

    /// Like [`open`](Self::open), with options.
    pub async fn open_with(name: &str, delivery: Delivery, config: &Config) -> Result<Self> {
        let mut subscriber = Self::try_from(blocking::Subscriber::begin(name, delivery, config)?)?;
        let Self { registration, inner } = &mut subscriber;
        registration.wait(inner, Duration::MAX, blocking::Subscriber::poll_answers).await?;
        inner.finish_opening()?;
        // A new registration does not keep the descriptor of that wait's timer.
        Self::try_from(subscriber.into_blocking())
    }

    /// Waits for the next message.
    pub async fn recv(&mut self) -> Result<Message> {
        self.recv_timeout(Duration::MAX).await
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<Message> {
        self.wait(timeout, blocking::Subscriber::try_recv).await
    }

    /// Waits for the next message, copies it to the start of `buffer` and returns its length. If
    /// `buffer` is too small, the message stays, and [`Error::needed`] gives its length.
    pub async fn recv_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.wait(Duration::MAX, |inner| inner.try_recv_into(buffer)).await
    }

    /// Waits for the next message, and lets `read` see it.
    pub async fn recv_with<R>(&mut self, read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R> {
        self.recv_with_timeout(Duration::MAX, read).await
    }

    pub(crate) async fn recv_with_timeout<R>(
        &mut self,
        timeout: Duration,
        read: impl FnOnce(MessageRef<'_>) -> R,
    ) -> Result<R> {
        let mut read = Some(read);
        self.wait(timeout, |inner| {
            inner.try_recv_with(|it| read.take().expect("the first message ends the wait")(it))
        })
        .await
    }

    /// Waits for the next message, or for a publisher to come or go.
    pub async fn recv_event(&mut self) -> Result<Event> {
        self.recv_event_timeout(Duration::MAX).await
    }

    /// Like [`recv_event`](Self::recv_event), but it waits no longer than `timeout`.
    pub async fn recv_event_timeout(&mut self, timeout: Duration) -> Result<Event> {
        self.wait(timeout, blocking::Subscriber::try_recv_event).await
    }

    async fn wait<R>(
        &mut self,
        timeout: Duration,
        mut call: impl FnMut(&mut blocking::Subscriber) -> Result<R>,
    ) -> Result<R> {
        self.registration.wait(&mut self.inner, timeout, |it| unless_would_block(call(it))).await
    }

    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> blocking::Subscriber {
        self.inner
    }
}

super::forward! {
    Subscriber => crate::topic::Subscriber, inner;
    shared {
        missed() -> u64;
        last_publisher() -> Option<PublisherId>;
        unanswered() -> usize;
    }
    unique {
        try_recv() -> Result<Message>;
        try_recv_into(buffer: &mut [u8]) -> Result<usize>;
        try_recv_with<R>(read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R>;
        try_recv_event() -> Result<Event>;
        publishers() -> usize;
    }
    waiting {}
}

impl TryFrom<blocking::Subscriber> for Subscriber {
    type Error = Error;

    /// Hands a blocking subscriber to the present runtime.
    fn try_from(inner: blocking::Subscriber) -> Result<Self> {
        Ok(Self { registration: Registration::of(&inner)?, inner })
    }
}

impl Stream for Subscriber {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { registration, inner } = &mut *self;
        let polled = registration.poll(context, inner, |it| unless_would_block(it.try_recv()));
        polled.map(blocking::Subscriber::item)
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

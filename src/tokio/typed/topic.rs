//! Topics of any serde type, for tokio: the async form of [`crate::typed::topic`].

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::error::Result;
use crate::tokio::topic as plain;
pub use crate::topic::{Delivery, Event, PublisherId};
use crate::typed::codec::{Encoded, decode};
use crate::typed::topic::{checked, decode_event};

/// Sends values of type `T` to all subscribers of a topic.
pub struct Publisher<T> {
    plain: plain::Publisher,
    values: PhantomData<fn(&T)>,
}

impl<T: DeserializeOwned> Publisher<T> {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`.
    pub async fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &Config::new()).await
    }

    /// Like [`open`](Self::open), with options.
    pub async fn open_with(name: &str, config: &Config) -> Result<Self> {
        plain::Publisher::open_with(name, &checked::<T>(config)).await.map(Self::from)
    }
}

impl<T: Serialize> Publisher<T> {
    /// Sends a value to every subscriber, and waits for room if a lossless one is behind. A dropped
    /// future has sent nothing.
    pub async fn send(&mut self, value: &T) -> Result<()> {
        self.send_timeout(value, Duration::MAX).await
    }

    /// Sends a value, or fails with `WouldBlock` and sends nothing.
    pub fn try_send(&mut self, value: &T) -> Result<()> {
        self.plain.try_send(Encoded::new(value)?.bytes())
    }

    /// Sends a value, or fails with `TimedOut` and sends nothing.
    pub async fn send_timeout(&mut self, value: &T, timeout: Duration) -> Result<()> {
        self.plain.send_timeout(Encoded::new(value)?.bytes(), timeout).await
    }
}

impl<T> Publisher<T> {
    /// How many subscribers there are now.
    pub fn subscribers(&self) -> usize {
        self.plain.subscribers()
    }

    /// Waits until there are at least `count` subscribers.
    pub async fn wait_for_subscribers(&mut self, count: usize) -> Result<()> {
        self.plain.wait_for_subscribers(count).await
    }

    /// Like [`wait_for_subscribers`](Self::wait_for_subscribers), but no longer than `timeout`.
    pub async fn wait_for_subscribers_timeout(
        &mut self,
        count: usize,
        timeout: Duration,
    ) -> Result<()> {
        self.plain.wait_for_subscribers_timeout(count, timeout).await
    }

    /// What subscribers know this publisher as.
    pub fn id(&self) -> PublisherId {
        self.plain.id()
    }

    /// See [`crate::topic::Publisher::sent`].
    pub fn sent(&self) -> u64 {
        self.plain.sent()
    }

    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::typed::topic::Publisher<T> {
        self.plain.into_blocking().into()
    }
}

impl<T> From<plain::Publisher> for Publisher<T> {
    /// Its type is then not checked.
    fn from(plain: plain::Publisher) -> Self {
        Self { plain, values: PhantomData }
    }
}

impl<T> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

/// Receives values of type `T` from all publishers of a topic.
///
/// As a [`Stream`] it has no end. A message that does not decode is an error among the items.
pub struct Subscriber<T> {
    plain: plain::Subscriber,
    values: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Subscriber<T> {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`.
    pub async fn open(name: &str, delivery: Delivery) -> Result<Self> {
        Self::open_with(name, delivery, &Config::new()).await
    }

    /// Like [`open`](Self::open), with options.
    pub async fn open_with(name: &str, delivery: Delivery, config: &Config) -> Result<Self> {
        plain::Subscriber::open_with(name, delivery, &checked::<T>(config)).await.map(Self::from)
    }

    /// Waits for the next value. A dropped future has taken nothing.
    pub async fn recv(&mut self) -> Result<T> {
        self.plain.recv_with(|message| decode(&message)).await?
    }

    /// The next value, or `WouldBlock` if there is none yet.
    pub fn try_recv(&mut self) -> Result<T> {
        self.plain.try_recv_with(|message| decode(&message))?
    }

    /// Waits for the next value, but no longer than `timeout`.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<T> {
        decode(&self.plain.recv_timeout(timeout).await?)
    }

    /// Waits for the next value, or for a publisher to come or go.
    pub async fn recv_event(&mut self) -> Result<Event<T>> {
        self.recv_event_timeout(Duration::MAX).await
    }

    /// Like [`recv_event`](Self::recv_event), but it waits no longer than `timeout`.
    pub async fn recv_event_timeout(&mut self, timeout: Duration) -> Result<Event<T>> {
        decode_event(self.plain.recv_event_timeout(timeout).await?)
    }
}

impl<T> Subscriber<T> {
    /// How many values it has skipped so far, exactly.
    pub fn missed(&self) -> u64 {
        self.plain.missed()
    }

    /// The publisher of the last value that was received.
    pub fn last_publisher(&self) -> Option<PublisherId> {
        self.plain.last_publisher()
    }

    /// See [`crate::topic::Subscriber::publishers`].
    pub fn publishers(&mut self) -> usize {
        self.plain.publishers()
    }

    /// See [`crate::topic::Subscriber::unanswered`].
    pub fn unanswered(&self) -> usize {
        self.plain.unanswered()
    }

    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::typed::topic::Subscriber<T> {
        self.plain.into_blocking().into()
    }
}

impl<T: DeserializeOwned> Stream for Subscriber<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let polled = Pin::new(&mut self.plain).poll_next(context);
        polled.map(|item| item.map(|message| decode(&message?)))
    }
}

impl<T> From<plain::Subscriber> for Subscriber<T> {
    /// Its type is then not checked.
    fn from(plain: plain::Subscriber) -> Self {
        Self { plain, values: PhantomData }
    }
}

impl<T> fmt::Debug for Subscriber<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

//! Topics of any serde type: the typed form of [`crate::topic`].
//!
//! A publisher and a subscriber [compare their types](super#the-check-of-types) when they meet, and
//! pass each other by if those differ. A newcomer that agrees with none of those who are there gets
//! [`TypeMismatch`](crate::ErrorKind::TypeMismatch) from `open`. A member with no type meets all.
//!
//! ```
//! use fastbox::typed::topic::{Delivery, Publisher, Subscriber};
//!
//! let name = format!("positions-{}", std::process::id());
//! let mut subscriber = Subscriber::<(f64, f64)>::open(&name, Delivery::Latest)?;
//! Publisher::open(&name)?.send(&(48.1, 11.6))?;
//! assert_eq!(subscriber.recv()?, (48.1, 11.6));
//! assert!(Publisher::<String>::open(&name).is_err());
//! # Ok::<(), fastbox::Error>(())
//! ```

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{Encoded, decode};
use super::shape::trace;
use crate::config::Config;
use crate::error::Result;
use crate::topic as plain;
pub use crate::topic::{Delivery, Event, PublisherId};

/// Options with which a member checks its peers' types against `T`.
pub(crate) fn checked<T: DeserializeOwned>(config: &Config) -> Config {
    config.clone().shapes(trace::<T>().encode())
}

pub(crate) fn decode_event<T: DeserializeOwned>(event: Event) -> Result<Event<T>> {
    Ok(match event {
        Event::Message(id, message) => Event::Message(id, decode(&message)?),
        Event::Joined(id, credentials) => Event::Joined(id, credentials),
        Event::Left(id) => Event::Left(id),
        Event::Died(id) => Event::Died(id),
    })
}

/// Sends values of type `T` to all subscribers of a topic.
pub struct Publisher<T> {
    plain: plain::Publisher,
    values: PhantomData<fn(&T)>,
}

impl<T: DeserializeOwned> Publisher<T> {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &Config::new())
    }

    /// Like [`open`](Self::open), with options.
    pub fn open_with(name: &str, config: &Config) -> Result<Self> {
        plain::Publisher::open_with(name, &checked::<T>(config)).map(Self::from)
    }
}

impl<T: Serialize> Publisher<T> {
    /// Sends a value to every subscriber, and waits for room if a lossless one is behind.
    pub fn send(&mut self, value: &T) -> Result<()> {
        self.send_timeout(value, Duration::MAX)
    }

    /// Sends a value, or fails with `WouldBlock` and sends nothing.
    pub fn try_send(&mut self, value: &T) -> Result<()> {
        self.send_timeout(value, Duration::ZERO)
    }

    /// Sends a value, or fails with `TimedOut` and sends nothing.
    pub fn send_timeout(&mut self, value: &T, timeout: Duration) -> Result<()> {
        self.plain.send_timeout(Encoded::new(value)?.bytes(), timeout)
    }
}

impl<T> Publisher<T> {
    /// How many subscribers there are now.
    pub fn subscribers(&self) -> usize {
        self.plain.subscribers()
    }

    /// Waits until there are at least `count` subscribers.
    pub fn wait_for_subscribers(&mut self, count: usize) -> Result<()> {
        self.plain.wait_for_subscribers(count)
    }

    /// Like [`wait_for_subscribers`](Self::wait_for_subscribers), but no longer than `timeout`.
    pub fn wait_for_subscribers_timeout(&mut self, count: usize, timeout: Duration) -> Result<()> {
        self.plain.wait_for_subscribers_timeout(count, timeout)
    }

    /// What subscribers know this publisher as.
    pub fn id(&self) -> PublisherId {
        self.plain.id()
    }

    /// See [`crate::topic::Publisher::sent`].
    pub fn sent(&self) -> u64 {
        self.plain.sent()
    }

    /// See [`crate::topic::Publisher::arm`].
    pub fn arm(&mut self) -> bool {
        self.plain.arm()
    }
}

impl<T> From<plain::Publisher> for Publisher<T> {
    /// Its type is then not checked.
    fn from(plain: plain::Publisher) -> Self {
        Self { plain, values: PhantomData }
    }
}

super::pollable_as!({T} Publisher<T>, plain);

impl<T> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

/// Receives values of type `T` from all publishers of a topic.
///
/// As an [`Iterator`] it waits for each value, and has no end. A message that does not decode is an
/// error among the items.
pub struct Subscriber<T> {
    plain: plain::Subscriber,
    values: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Subscriber<T> {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`.
    pub fn open(name: &str, delivery: Delivery) -> Result<Self> {
        Self::open_with(name, delivery, &Config::new())
    }

    /// Like [`open`](Self::open), with options.
    pub fn open_with(name: &str, delivery: Delivery, config: &Config) -> Result<Self> {
        plain::Subscriber::open_with(name, delivery, &checked::<T>(config)).map(Self::from)
    }

    /// Waits for the next value.
    pub fn recv(&mut self) -> Result<T> {
        self.recv_timeout(Duration::MAX)
    }

    /// The next value, or `WouldBlock` if there is none yet.
    pub fn try_recv(&mut self) -> Result<T> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for the next value, but no longer than `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<T> {
        self.plain.recv_with_timeout(timeout, |message| decode(&message))?
    }

    /// Waits for the next value, or for a publisher to come or go.
    pub fn recv_event(&mut self) -> Result<Event<T>> {
        self.recv_event_timeout(Duration::MAX)
    }

    /// Like [`recv_event`](Self::recv_event), but it does not wait.
    pub fn try_recv_event(&mut self) -> Result<Event<T>> {
        self.recv_event_timeout(Duration::ZERO)
    }

    /// Like [`recv_event`](Self::recv_event), but it waits no longer than `timeout`.
    pub fn recv_event_timeout(&mut self, timeout: Duration) -> Result<Event<T>> {
        decode_event(self.plain.recv_event_timeout(timeout)?)
    }

    /// Iterates over the values that are there already.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Result<T>> {
        std::iter::from_fn(|| plain::Subscriber::item(self.try_recv()))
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

    /// See [`crate::topic::Subscriber::arm`].
    pub fn arm(&mut self) -> bool {
        self.plain.arm()
    }
}

impl<T: DeserializeOwned> Iterator for Subscriber<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        plain::Subscriber::item(self.recv())
    }
}

impl<T> From<plain::Subscriber> for Subscriber<T> {
    /// Its type is then not checked.
    fn from(plain: plain::Subscriber) -> Self {
        Self { plain, values: PhantomData }
    }
}

super::pollable_as!({T} Subscriber<T>, plain);
crate::wait::selectable!({T} Subscriber<T>, plain);

impl<T> fmt::Debug for Subscriber<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

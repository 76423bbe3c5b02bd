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

use super::shape::trace;
use crate::topic as plain;

/// Defines `Publisher` and `Subscriber` around those of the module `plain`. With the arguments
/// `async, await`, the calls that wait are async.
macro_rules! topic_types {
    ($($async:tt, $await:tt)?) => {
        use std::any::type_name;
        use std::fmt;
        use std::marker::PhantomData;
        use std::time::Duration;

        use serde::Serialize;
        use serde::de::DeserializeOwned;

        use $crate::config::Config;
        use $crate::error::Result;
        pub use $crate::topic::{Delivery, Event, PublisherId};
        use $crate::typed::codec::{Encoded, decode};

        /// Sends values of type `T` to all subscribers of a topic.
        pub struct Publisher<T> {
            plain: plain::Publisher,
            values: PhantomData<fn(&T)>,
        }

        impl<T: DeserializeOwned> Publisher<T> {
            /// Joins the topic with this name, or in the folder at this path if it has a `/`.
            pub $($async)? fn open(name: &str) -> Result<Self> {
                Self::open_with(name, &Config::new())$(.$await)?
            }

            /// Like [`open`](Self::open), with options.
            pub $($async)? fn open_with(name: &str, config: &Config) -> Result<Self> {
                let config = checked::<T>(config);
                plain::Publisher::open_with(name, &config)$(.$await)?.map(Self::from)
            }
        }

        impl<T: Serialize> Publisher<T> {
            /// Sends a value to every subscriber, and waits for room if a lossless one is behind.
            pub $($async)? fn send(&mut self, value: &T) -> Result<()> {
                self.send_timeout(value, Duration::MAX)$(.$await)?
            }

            /// Sends a value, or fails with `WouldBlock` and sends nothing.
            pub fn try_send(&mut self, value: &T) -> Result<()> {
                self.plain.try_send(Encoded::new(value)?.bytes())
            }

            /// Sends a value, or fails with `TimedOut` and sends nothing.
            pub $($async)? fn send_timeout(&mut self, value: &T, timeout: Duration) -> Result<()> {
                self.plain.send_timeout(Encoded::new(value)?.bytes(), timeout)$(.$await)?
            }
        }

        impl<T> Publisher<T> {
            /// How many subscribers there are now.
            pub fn subscribers(&self) -> usize {
                self.plain.subscribers()
            }

            /// Waits until there are at least `count` subscribers.
            pub $($async)? fn wait_for_subscribers(&mut self, count: usize) -> Result<()> {
                self.plain.wait_for_subscribers(count)$(.$await)?
            }

            /// Like [`wait_for_subscribers`](Self::wait_for_subscribers), but no longer than
            /// `timeout`.
            pub $($async)? fn wait_for_subscribers_timeout(
                &mut self,
                count: usize,
                timeout: Duration,
            ) -> Result<()> {
                self.plain.wait_for_subscribers_timeout(count, timeout)$(.$await)?
            }

            /// What subscribers know this publisher as.
            pub fn id(&self) -> PublisherId {
                self.plain.id()
            }

            /// See [the plain call](plain::Publisher::sent).
            pub fn sent(&self) -> u64 {
                self.plain.sent()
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
        pub struct Subscriber<T> {
            plain: plain::Subscriber,
            values: PhantomData<fn() -> T>,
        }

        impl<T: DeserializeOwned> Subscriber<T> {
            /// Joins the topic with this name, or in the folder at this path if it has a `/`.
            pub $($async)? fn open(name: &str, delivery: Delivery) -> Result<Self> {
                Self::open_with(name, delivery, &Config::new())$(.$await)?
            }

            /// Like [`open`](Self::open), with options.
            pub $($async)? fn open_with(
                name: &str,
                delivery: Delivery,
                config: &Config,
            ) -> Result<Self> {
                let config = checked::<T>(config);
                plain::Subscriber::open_with(name, delivery, &config)$(.$await)?.map(Self::from)
            }

            /// Waits for the next value.
            pub $($async)? fn recv(&mut self) -> Result<T> {
                self.recv_timeout(Duration::MAX)$(.$await)?
            }

            /// The next value, or `WouldBlock` if there is none yet.
            pub fn try_recv(&mut self) -> Result<T> {
                self.plain.try_recv_with(|message| decode(&message))?
            }

            /// Waits for the next value, but no longer than `timeout`.
            pub $($async)? fn recv_timeout(&mut self, timeout: Duration) -> Result<T> {
                self.plain.recv_with_timeout(timeout, |message| decode(&message))$(.$await)??
            }

            /// Waits for the next value, or for a publisher to come or go.
            pub $($async)? fn recv_event(&mut self) -> Result<Event<T>> {
                self.recv_event_timeout(Duration::MAX)$(.$await)?
            }

            /// Like [`recv_event`](Self::recv_event), but it does not wait.
            pub fn try_recv_event(&mut self) -> Result<Event<T>> {
                decode_event(self.plain.try_recv_event()?)
            }

            /// Like [`recv_event`](Self::recv_event), but it waits no longer than `timeout`.
            pub $($async)? fn recv_event_timeout(&mut self, timeout: Duration) -> Result<Event<T>> {
                decode_event(self.plain.recv_event_timeout(timeout)$(.$await)??)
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

            /// See [the plain call](plain::Subscriber::publishers).
            pub fn publishers(&mut self) -> usize {
                self.plain.publishers()
            }

            /// See [the plain call](plain::Subscriber::unanswered).
            pub fn unanswered(&self) -> usize {
                self.plain.unanswered()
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
    };
}
#[cfg(feature = "tokio")]
pub(crate) use topic_types;

topic_types!();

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

impl<T> Publisher<T> {
    /// See [the plain call](plain::Publisher::arm).
    pub fn arm(&mut self) -> bool {
        self.plain.arm()
    }
}

impl<T> Subscriber<T> {
    /// See [the plain call](plain::Subscriber::arm).
    pub fn arm(&mut self) -> bool {
        self.plain.arm()
    }
}

impl<T: DeserializeOwned> Subscriber<T> {
    /// Iterates over the values that are there already.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Result<T>> {
        std::iter::from_fn(|| plain::Subscriber::item(self.try_recv()))
    }
}

/// It waits for each value, and has no end. A message that does not decode is an error among the
/// items.
impl<T: DeserializeOwned> Iterator for Subscriber<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        plain::Subscriber::item(self.recv())
    }
}

super::pollable_as!({T} Publisher<T>, plain);
super::pollable_as!({T} Subscriber<T>, plain);
crate::wait::selectable!({T} Subscriber<T>, plain);

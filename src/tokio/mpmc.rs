//! [Channels with many senders and receivers](crate::mpmc) for tokio.
//!
//! Any number of tasks may share a half or its clones. Sends, receives and takes are cancel-safe. A
//! receiver is no `Stream`, since `StreamExt::take` would then hide its own `take`.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fastbox::Result<()> {
//! let (sender, receiver) = fastbox::tokio::mpmc::channel()?;
//! let worker = tokio::spawn(async move { receiver.take().await.map(|job| job.done()) });
//! sender.send("resize the picture").await?;
//! worker.await.unwrap()?;
//! # Ok(()) }
//! ```

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::channel::{Message, Parts, Payload};
use crate::config::Config;
use crate::error::Result;
use crate::mpmc::{self, Connecting, Job, Reservation, Waiter};
use crate::wait::Registration;

/// See [`mpmc::channel`].
pub fn channel() -> Result<(Sender, Receiver)> {
    channel_with(&Config::new())
}

/// See [`mpmc::channel_with`].
pub fn channel_with(config: &Config) -> Result<(Sender, Receiver)> {
    mpmc::channel_with(config).map(|(sender, receiver)| (sender.into(), receiver.into()))
}

/// A waiter and its place in the reactor, which is dropped first. It is moved at every wait.
type Registered = Box<(Registration, Waiter)>;

/// Waiters that no task is using.
#[derive(Default)]
struct Waiters(Mutex<Vec<Registered>>);

/// A waiter that goes back to its half when the wait ends, or when its future is dropped.
struct Borrowed<'a>(&'a Waiters, Option<Registered>);

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner).extend(self.1.take());
    }
}

impl Waiters {
    async fn wait<T>(
        &self,
        new_waiter: impl FnOnce() -> Waiter,
        timeout: Duration,
        attempt: impl FnMut(&mut Waiter) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut borrowed =
            Borrowed(self, self.0.lock().unwrap_or_else(PoisonError::into_inner).pop());
        // Most waiters of a busy channel never sleep, and so take no descriptor.
        let new = || Box::new((Registration::lazy(), new_waiter()));
        let (registration, waiter) = &mut **borrowed.1.get_or_insert_with(new);
        registration.wait(waiter, timeout, attempt).await
    }
}

macro_rules! half {
    ($half:ident) => {
        #[doc = concat!("See [`mpmc::", stringify!($half), "`]. It belongs to the runtime in which it first sleeps.")]
        pub struct $half {
            waiters: Waiters,
            half: mpmc::$half,
        }

        impl $half {
            #[doc = concat!("See [`mpmc::", stringify!($half), "::bind`].")]
            pub fn bind(name: &str) -> Result<Self> {
                Self::bind_with(name, &Config::new())
            }

            /// [`bind`](Self::bind) with options.
            pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
                mpmc::$half::bind_with(name, config).map(Self::from)
            }

            #[doc = concat!("See [`mpmc::", stringify!($half), "::connect`].")]
            pub async fn connect(name: &str) -> Result<Self> {
                Self::connect_with(name, &Config::new()).await
            }

            /// Like [`connect`](Self::connect), but it waits up to `timeout` for the name to appear.
            pub async fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
                Self::connect_with(name, &Config::new().timeout(timeout)).await
            }

            /// [`connect`](Self::connect) with options.
            pub async fn connect_with(name: &str, config: &Config) -> Result<Self> {
                let mut connecting = Connecting::new(name, config)?;
                let (timeout, mut registration) = (connecting.timeout(), Registration::default());
                let half = registration.wait(&mut connecting, timeout, mpmc::$half::poll_connect);
                half.await.map(Self::from)
            }

            /// The blocking half inside, for its calls that do not wait, such as `to_fds`.
            pub fn as_blocking(&self) -> &mpmc::$half {
                &self.half
            }

            /// Takes it out of the runtime.
            pub fn into_blocking(self) -> mpmc::$half {
                self.half
            }

            async fn wait<T>(
                &self,
                timeout: Duration,
                attempt: impl Fn(&mpmc::$half, &mut Waiter) -> Result<Option<T>>,
            ) -> Result<T> {
                self.half.check_process()?;
                let attempt = |waiter: &mut Waiter| attempt(&self.half, waiter);
                self.waiters.wait(|| self.half.new_waiter(), timeout, attempt).await
            }
        }

        impl From<mpmc::$half> for $half {
            fn from(half: mpmc::$half) -> Self {
                Self { waiters: Waiters::default(), half }
            }
        }

        impl Clone for $half {
            fn clone(&self) -> Self {
                self.half.clone().into()
            }
        }

        impl fmt::Debug for $half {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.half.fmt(f)
            }
        }
    };
}

half!(Sender);
half!(Receiver);

impl Sender {
    /// See [`mpmc::Sender::pool`]. That pool never waits, so tasks use it as it is.
    pub fn pool(&self) -> crate::Pool {
        self.half.pool()
    }

    /// Sends a message, and waits while the channel is full.
    pub async fn send(&self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::MAX).await
    }

    /// Like [`send`](Self::send), but it does not wait.
    pub fn try_send(&self, payload: impl Payload) -> Result<()> {
        self.half.try_send(payload)
    }

    /// Like [`send`](Self::send), but it waits no longer than `timeout`.
    pub async fn send_timeout(&self, payload: impl Payload, timeout: Duration) -> Result<()> {
        let cost = self.half.cost_of(&Parts::of(&payload))?;
        self.wait(timeout, |half, waiter| half.poll_room(waiter, cost)).await?;
        self.half.send_admitted(&Parts::of(&payload))
    }

    /// See [`mpmc::Sender::reserve`].
    pub async fn reserve(&self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::MAX).await
    }

    /// Like [`reserve`](Self::reserve), but it does not wait.
    pub fn try_reserve(&self, len: usize) -> Result<Reservation<'_>> {
        self.half.try_reserve(len)
    }

    /// Like [`reserve`](Self::reserve), but it waits no longer than `timeout`.
    pub async fn reserve_timeout(&self, len: usize, timeout: Duration) -> Result<Reservation<'_>> {
        let cost = self.half.cost_of_len(len)?;
        self.wait(timeout, |half, waiter| half.poll_room(waiter, cost)).await?;
        self.half.reserve_admitted(len)
    }
}

impl Receiver {
    /// Waits for the next message.
    pub async fn recv(&self) -> Result<Message> {
        self.recv_timeout(Duration::MAX).await
    }

    /// Like [`recv`](Self::recv), but it does not wait.
    pub fn try_recv(&self) -> Result<Message> {
        self.half.try_recv()
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    pub async fn recv_timeout(&self, timeout: Duration) -> Result<Message> {
        self.wait(timeout, mpmc::Receiver::poll_message).await
    }

    /// Waits for the next message, and takes it as a job. A task that is cancelled while it holds
    /// the job drops it, and so offers it again.
    pub async fn take(&self) -> Result<Job> {
        self.take_timeout(Duration::MAX).await
    }

    /// Like [`take`](Self::take), but it does not wait.
    pub fn try_take(&self) -> Result<Job> {
        self.half.try_take()
    }

    /// Like [`take`](Self::take), but it waits no longer than `timeout`.
    pub async fn take_timeout(&self, timeout: Duration) -> Result<Job> {
        self.wait(timeout, mpmc::Receiver::poll_job).await
    }
}

//! [Channels with many senders and receivers](crate::mpmc), of any serde type.
//!
//! A channel remembers the shape of the type that it was made with, and a half of another type is
//! refused with [`TypeMismatch`](crate::ErrorKind::TypeMismatch).
//!
//! A half can be a field of a value that is sent on a typed link or in a typed call. The values in a
//! channel itself are plain data.
//!
//! ```
//! use fastbox::typed::{self, mpmc};
//!
//! let (jobs, workers) = mpmc::channel::<(u32, String)>()?;
//! let (to_peer, mut peer) = typed::channel::<mpmc::Receiver<(u32, String)>>()?;
//! to_peer.send(&workers)?;
//! jobs.send(&(7, "resize".to_owned()))?;
//! let job = peer.recv()?.take()?;
//! assert_eq!(job.0, 7);
//! job.done();
//! # Ok::<(), fastbox::Error>(())
//! ```

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::time::Duration;

use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde::ser::{Serialize, Serializer};

use super::attachments::{deserialize_fds, serialize_fds};
use super::codec::{Encoded, decode};
use super::shape::checked;
use crate::channel::Attachment;
use crate::config::Config;
use crate::error::Result;
use crate::mpmc::{self, Claim};

/// See [`mpmc::channel`].
pub fn channel<T: DeserializeOwned>() -> Result<(Sender<T>, Receiver<T>)> {
    channel_with(&Config::new())
}

/// See [`mpmc::channel_with`].
pub fn channel_with<T: DeserializeOwned>(config: &Config) -> Result<(Sender<T>, Receiver<T>)> {
    let (sender, receiver) = mpmc::channel_with(&checked::<T, T>(config))?;
    Ok((Sender::new(sender), Receiver::new(receiver)))
}

macro_rules! half {
    ($half:ident) => {
        #[doc = concat!("See [`mpmc::", stringify!($half), "`].")]
        pub struct $half<T> {
            half: mpmc::$half,
            values: PhantomData<fn(T) -> T>,
        }

        impl<T: DeserializeOwned> $half<T> {
            #[doc = concat!("See [`mpmc::", stringify!($half), "::bind`].")]
            pub fn bind(name: &str) -> Result<Self> {
                Self::bind_with(name, &Config::new())
            }

            /// [`bind`](Self::bind) with options.
            pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
                mpmc::$half::bind_with(name, &checked::<T, T>(config)).map(Self::new)
            }

            #[doc = concat!("See [`mpmc::", stringify!($half), "::connect`].")]
            pub fn connect(name: &str) -> Result<Self> {
                Self::connect_with(name, &Config::new())
            }

            /// Like [`connect`](Self::connect), but it waits up to `timeout` for the name to
            /// appear.
            pub fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
                Self::connect_with(name, &Config::new().timeout(timeout))
            }

            /// [`connect`](Self::connect) with options.
            pub fn connect_with(name: &str, config: &Config) -> Result<Self> {
                mpmc::$half::connect_with(name, &checked::<T, T>(config)).map(Self::new)
            }

            /// Gives a plain half this type, unless its channel was made with another.
            pub fn from_untyped(half: mpmc::$half) -> Result<Self> {
                half.check_types(&checked::<T, T>(&Config::new())).map(|()| Self::new(half))
            }

            #[doc = concat!("See [`mpmc::", stringify!($half), "::from_fds`].")]
            pub fn from_fds(fds: impl IntoIterator<Item = OwnedFd>) -> Result<Self> {
                Self::from_fds_with(fds, &Config::new())
            }

            /// [`from_fds`](Self::from_fds) with options.
            pub fn from_fds_with(
                fds: impl IntoIterator<Item = OwnedFd>,
                config: &Config,
            ) -> Result<Self> {
                // The type is traced last. It may contain this very half, whose tracing ends here.
                mpmc::$half::from_fds_with(fds, config).and_then(Self::from_untyped)
            }
        }

        impl<T> $half<T> {
            pub(crate) fn new(half: mpmc::$half) -> Self {
                Self { half, values: PhantomData }
            }

            #[doc = concat!("See [`mpmc::", stringify!($half), "::reopen`].")]
            pub fn reopen(&self) -> Result<Self> {
                self.half.reopen().map(Self::new)
            }

            #[doc = concat!("See [`mpmc::", stringify!($half), "::to_fds`].")]
            pub fn to_fds(&self) -> Result<[OwnedFd; 3]> {
                self.half.to_fds()
            }

            #[doc = concat!("See [`mpmc::", stringify!($half), "::attachments`].")]
            pub fn attachments(&self) -> [Attachment<'_>; 3] {
                self.half.attachments()
            }

            #[doc = concat!("See [`mpmc::", stringify!($half), "::arm`].")]
            pub fn arm(&mut self) -> bool {
                self.half.arm()
            }

            /// The plain half inside.
            pub fn into_untyped(self) -> mpmc::$half {
                self.half
            }
        }

        impl<T> Clone for $half<T> {
            fn clone(&self) -> Self {
                Self::new(self.half.clone())
            }
        }

        impl<T> Serialize for $half<T> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let name = concat!("$fastbox::mpmc::", stringify!($half));
                serialize_fds(name, serializer, || self.to_fds())
            }
        }

        impl<'de, T: DeserializeOwned> Deserialize<'de> for $half<T> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = concat!("$fastbox::mpmc::", stringify!($half));
                deserialize_fds(name, deserializer, |fds: [OwnedFd; 3]| Self::from_fds(fds))
            }
        }

        impl<T> fmt::Debug for $half<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.half.fmt(f)
            }
        }

        super::pollable_as!({T} $half<T>, half);
    };
}

half!(Sender);
half!(Receiver);
crate::wait::selectable!({T} Receiver<T>, half);

/// Gives `Sender` and `Receiver` their calls. With the arguments `async, await`, those that wait
/// are async.
macro_rules! sends_and_receives {
    ($($async:tt, $await:tt)?) => {
        impl<T: Serialize> Sender<T> {
            /// Sends a value, and waits while the channel is full.
            pub $($async)? fn send(&self, value: &T) -> Result<()> {
                self.send_timeout(value, Duration::MAX)$(.$await)?
            }

            /// Like [`send`](Self::send), but it does not wait.
            pub fn try_send(&self, value: &T) -> Result<()> {
                self.half.try_send(Encoded::new(value)?.bytes())
            }

            /// Like [`send`](Self::send), but it waits no longer than `timeout`.
            pub $($async)? fn send_timeout(&self, value: &T, timeout: Duration) -> Result<()> {
                self.half.send_timeout(Encoded::new(value)?.bytes(), timeout)$(.$await)?
            }
        }

        impl<T: DeserializeOwned> Receiver<T> {
            /// Waits for the next value. A message that does not decode is dropped, and gives
            /// `Corrupt`.
            pub $($async)? fn recv(&self) -> Result<T> {
                self.recv_timeout(Duration::MAX)$(.$await)?
            }

            /// Like [`recv`](Self::recv), but it does not wait.
            pub fn try_recv(&self) -> Result<T> {
                decode(&self.half.try_recv()?)
            }

            /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
            pub $($async)? fn recv_timeout(&self, timeout: Duration) -> Result<T> {
                decode(&self.half.recv_timeout(timeout)$(.$await)??)
            }

            /// Waits for the next value, and takes it as a job. A message that does not decode is
            /// dropped, and gives `Corrupt`.
            pub $($async)? fn take(&self) -> Result<Job<T>> {
                self.take_timeout(Duration::MAX)$(.$await)?
            }

            /// Like [`take`](Self::take), but it does not wait.
            pub fn try_take(&self) -> Result<Job<T>> {
                Job::decode(self.half.try_take()?)
            }

            /// Like [`take`](Self::take), but it waits no longer than `timeout`.
            pub $($async)? fn take_timeout(&self, timeout: Duration) -> Result<Job<T>> {
                Job::decode(self.half.take_timeout(timeout)$(.$await)??)
            }
        }
    };
}
#[cfg(feature = "tokio")]
pub(crate) use sends_and_receives;

sends_and_receives!();

impl<T: DeserializeOwned> Receiver<T> {
    /// See [`mpmc::Receiver::iter`]. It goes on after a message that does not decode.
    pub fn iter(&self) -> impl Iterator<Item = Result<T>> {
        self.half.iter().map(|message| decode(&message?))
    }

    /// Like [`iter`](Self::iter), but it also ends when no message is there.
    pub fn try_iter(&self) -> impl Iterator<Item = Result<T>> {
        self.half.try_iter().map(|message| decode(&message?))
    }

    /// Like [`iter`](Self::iter), but it takes each value as a job.
    pub fn jobs(&self) -> impl Iterator<Item = Result<Job<T>>> {
        self.half.jobs().map(|job| Job::decode(job?))
    }
}

/// See [`mpmc::Job`]. It derefs to its value.
#[derive(Debug)]
#[must_use = "a job that is dropped is offered again; call `done` when it is finished"]
pub struct Job<T> {
    value: T,
    claim: Claim,
}

impl<T> Job<T> {
    pub(crate) fn decode(job: mpmc::Job) -> Result<Self>
    where
        T: DeserializeOwned,
    {
        let (message, claim) = job.into_parts();
        match decode(&message) {
            Ok(value) => Ok(Self { value, claim }),
            Err(error) => {
                // It would fail the same way for every receiver, for ever.
                claim.done();
                Err(error)
            }
        }
    }

    /// See [`mpmc::Job::done`].
    pub fn done(self) {
        self.claim.done();
    }

    /// See [`mpmc::Job::attempt`].
    pub fn attempt(&self) -> u32 {
        self.claim.attempt()
    }

    /// The value, and the claim on the job.
    pub fn into_parts(self) -> (T, Claim) {
        (self.value, self.claim)
    }
}

impl<T> Deref for Job<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

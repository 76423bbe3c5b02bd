//! [Typed channels with many senders and receivers](crate::typed::mpmc) for tokio.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde::ser::{Serialize, Serializer};

use crate::config::Config;
use crate::error::Result;
use crate::tokio::mpmc as plain;
use crate::typed::codec::{Encoded, decode};
use crate::typed::mpmc::{self as blocking, Job};
use crate::typed::shape::checked;

/// See [`blocking::channel`].
pub fn channel<T: DeserializeOwned>() -> Result<(Sender<T>, Receiver<T>)> {
    channel_with(&Config::new())
}

/// See [`blocking::channel_with`].
pub fn channel_with<T: DeserializeOwned>(config: &Config) -> Result<(Sender<T>, Receiver<T>)> {
    blocking::channel_with(config).map(|(sender, receiver)| (sender.into(), receiver.into()))
}

macro_rules! half {
    ($half:ident) => {
        #[doc = concat!("See [`blocking::", stringify!($half), "`].")]
        pub struct $half<T> {
            half: plain::$half,
            values: PhantomData<fn(T) -> T>,
        }

        impl<T: DeserializeOwned> $half<T> {
            #[doc = concat!("See [`blocking::", stringify!($half), "::bind`].")]
            pub fn bind(name: &str) -> Result<Self> {
                Self::bind_with(name, &Config::new())
            }

            /// [`bind`](Self::bind) with options.
            pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
                blocking::$half::bind_with(name, config).map(Self::from)
            }

            #[doc = concat!("See [`blocking::", stringify!($half), "::connect`].")]
            pub async fn connect(name: &str) -> Result<Self> {
                Self::connect_with(name, &Config::new()).await
            }

            /// Like [`connect`](Self::connect), but it waits up to `timeout` for the name to
            /// appear.
            pub async fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
                Self::connect_with(name, &Config::new().timeout(timeout)).await
            }

            /// [`connect`](Self::connect) with options.
            pub async fn connect_with(name: &str, config: &Config) -> Result<Self> {
                let half = plain::$half::connect_with(name, &checked::<T, T>(config)).await?;
                Ok(Self { half, values: PhantomData })
            }
        }

        impl<T> $half<T> {
            /// Takes it out of the runtime.
            pub fn into_blocking(self) -> blocking::$half<T> {
                blocking::$half::new(self.half.into_blocking())
            }
        }

        impl<T> From<blocking::$half<T>> for $half<T> {
            fn from(half: blocking::$half<T>) -> Self {
                Self { half: half.into_untyped().into(), values: PhantomData }
            }
        }

        impl<T> Clone for $half<T> {
            fn clone(&self) -> Self {
                Self { half: self.half.clone(), values: PhantomData }
            }
        }

        impl<T> Serialize for $half<T> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.clone().into_blocking().serialize(serializer)
            }
        }

        impl<'de, T: DeserializeOwned> Deserialize<'de> for $half<T> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                blocking::$half::deserialize(deserializer).map(Self::from)
            }
        }

        impl<T> fmt::Debug for $half<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.half.fmt(f)
            }
        }
    };
}

half!(Sender);
half!(Receiver);
blocking::sends_and_receives!(async, await);

//! The receiving half of an async typed link.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::tokio as plain;
use crate::typed::codec::receive;

/// Receives values of type `T`. Dropping it closes the channel.
///
/// As a [`Stream`] it ends when the sender has closed. A message that does not decode is an error
/// among the items, and the sender's death is one that comes last.
pub struct Receiver<T> {
    half: plain::Receiver,
    values: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Receiver<T> {
    /// Waits for the next value. A dropped future has taken nothing.
    pub async fn recv(&mut self) -> Result<T> {
        self.recv_timeout(Duration::MAX).await
    }

    /// The next value, or `WouldBlock` if it is not there yet.
    pub fn try_recv(&mut self) -> Result<T> {
        try_receive(self.half.blocking())
    }

    /// Waits for the next value, but no longer than `timeout`.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<T> {
        self.half.wait(timeout, try_receive).await
    }
}

fn try_receive<T: DeserializeOwned>(half: &mut crate::Receiver) -> Result<T> {
    receive(half, Duration::ZERO)
}

impl<T> Receiver<T> {
    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::typed::Receiver<T> {
        self.into_plain().into_blocking().into()
    }

    pub(super) fn into_plain(self) -> plain::Receiver {
        self.half
    }
}

impl<T: DeserializeOwned> Stream for Receiver<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.half.poll_item(context, try_receive)
    }
}

impl<T> From<plain::Receiver> for Receiver<T> {
    fn from(half: plain::Receiver) -> Self {
        Self { half, values: PhantomData }
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

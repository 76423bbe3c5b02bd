//! The sending half of an async typed link.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_sink::Sink;
use serde::Serialize;

use crate::endpoint::OwnedParcel;
use crate::error::{Error, ErrorKind, Result};
use crate::tokio as plain;
use crate::typed::codec::Encoded;

/// Sends values of type `T`. Dropping it closes the channel.
///
/// It is a [`Sink`] of them, which keeps one value that has found no room, as the
/// [plain sender](plain::Sender) does.
pub struct Sender<T> {
    half: plain::Sender,
    values: PhantomData<fn(&T)>,
}

impl<T: Serialize> Sender<T> {
    /// Sends a value, and waits for room if the receiver is behind. A dropped future has sent nothing.
    pub async fn send(&mut self, value: &T) -> Result<()> {
        self.send_timeout(value, Duration::MAX).await
    }

    /// Sends a value, or fails with `WouldBlock` and sends nothing.
    pub fn try_send(&mut self, value: &T) -> Result<()> {
        self.half.try_send(Encoded::with_attachments(value)?.payload())
    }

    /// Sends a value, or fails with `TimedOut` and sends nothing.
    pub async fn send_timeout(&mut self, value: &T, timeout: Duration) -> Result<()> {
        self.half.send_timeout(Encoded::with_attachments(value)?.payload(), timeout).await
    }
}

impl<T> Sender<T> {
    /// Takes it out of the runtime. A value of the sink that has not been flushed is dropped.
    pub fn into_blocking(self) -> crate::typed::Sender<T> {
        self.into_plain().into_blocking().into()
    }

    pub(super) fn into_plain(self) -> plain::Sender {
        self.half
    }

    fn sink(self: Pin<&mut Self>) -> Pin<&mut impl Sink<OwnedParcel, Error = Error>> {
        Pin::new(&mut self.get_mut().half)
    }
}

impl<T: Serialize> Sink<T> for Sender<T> {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.sink().poll_ready(context)
    }

    fn start_send(mut self: Pin<&mut Self>, value: T) -> Result<()> {
        let encoded = Encoded::with_attachments(&value)?;
        // Only a value that must be kept is worth an allocation.
        match self.half.try_send(encoded.payload()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.sink().start_send(encoded.into_owned())
            }
            sent => sent,
        }
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.sink().poll_flush(context)
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.sink().poll_close(context)
    }
}

impl<T> From<plain::Sender> for Sender<T> {
    fn from(half: plain::Sender) -> Self {
        Self { half, values: PhantomData }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

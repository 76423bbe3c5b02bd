//! The receiving half of an async link.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;

use crate::channel::{Message, MessageRef, Preview, Stats};
use crate::copy::EngineChoice;
use crate::error::{Error, Result};
use crate::sys::Credentials;
use crate::wait::{Registration, unless_would_block};

/// The receiving half of a [`Link`](super::Link). Dropping it closes this direction.
///
/// As a [`Stream`] it ends when the peer has closed. A death is its last item, as an error.
pub struct Receiver {
    registration: Registration,
    half: crate::Receiver,
}

impl Receiver {
    /// Waits for the next message. What has arrived of a long one stays if the future is dropped.
    pub async fn recv(&mut self) -> Result<Message> {
        self.recv_timeout(Duration::MAX).await
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<Message> {
        self.wait(timeout, crate::Receiver::try_recv).await
    }

    /// Waits for the next message, copies it to the start of `buffer` and returns its length. If
    /// `buffer` is too small, the message stays, and [`Error::needed`] gives its length.
    pub async fn recv_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.wait(Duration::MAX, |half| half.try_recv_into(buffer)).await
    }

    /// Waits for the next message, and lets `read` see it where it arrived.
    pub async fn recv_with<R>(&mut self, read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R> {
        let mut read = Some(read);
        self.wait(Duration::MAX, |half| {
            half.try_recv_with(|message| {
                read.take().expect("the first message ends the wait")(message)
            })
        })
        .await
    }

    /// Waits until the next message has begun to arrive, and leaves it there.
    pub async fn peek(&mut self) -> Result<Preview> {
        self.wait(Duration::MAX, crate::Receiver::try_peek).await
    }

    pub(super) async fn wait<R>(
        &mut self,
        timeout: Duration,
        mut call: impl FnMut(&mut crate::Receiver) -> Result<R>,
    ) -> Result<R> {
        self.registration.wait(&mut self.half, timeout, |half| unless_would_block(call(half))).await
    }

    #[inline]
    pub(super) fn poll<R>(
        &mut self,
        context: &mut Context<'_>,
        mut call: impl FnMut(&mut crate::Receiver) -> Result<R>,
    ) -> Poll<Result<R>> {
        self.registration.poll(context, &mut self.half, |half| unless_would_block(call(half)))
    }

    /// One poll of a stream whose items `call` receives.
    #[inline]
    pub(super) fn poll_item<R>(
        &mut self,
        context: &mut Context<'_>,
        call: impl FnMut(&mut crate::Receiver) -> Result<R>,
    ) -> Poll<Option<Result<R>>> {
        self.poll(context, call).map(|received| self.half.item(received))
    }

    #[cfg(feature = "serde")]
    pub(super) fn blocking(&mut self) -> &mut crate::Receiver {
        &mut self.half
    }

    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::Receiver {
        self.half
    }
}

super::forward! {
    Receiver => crate::Receiver, half;
    shared {
        credentials() -> Credentials;
        stats() -> Stats;
    }
    unique {
        try_recv() -> Result<Message>;
        try_recv_into(buffer: &mut [u8]) -> Result<usize>;
        try_recv_with<R>(read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R>;
        try_peek() -> Result<Preview>;
        pull_engine() -> Result<EngineChoice>;
    }
    waiting {}
}

impl TryFrom<crate::Receiver> for Receiver {
    type Error = Error;

    /// Hands a blocking receiver to the present runtime.
    fn try_from(half: crate::Receiver) -> Result<Self> {
        Ok(Self { registration: Registration::of(&half)?, half })
    }
}

impl Stream for Receiver {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_item(context, crate::Receiver::try_recv)
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.half.fmt(f)
    }
}

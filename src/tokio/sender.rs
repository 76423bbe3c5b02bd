//! The sending half of an async link.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_sink::Sink;

use crate::channel::{Limits, Payload, Stats};
use crate::endpoint::owned::{Owned, OwnedPayload};
use crate::error::{Error, ErrorKind, Result};
use crate::link::Reservation;
use crate::sys::Credentials;
use crate::wait::{Registration, unless_would_block};

/// The sending half of a [`Link`](super::Link). Dropping it closes this direction.
///
/// It is a [`Sink`] of any [`OwnedPayload`], and closing that closes this direction. The sink keeps
/// one item that has found no room: that goes out with a flush, or before the next send.
pub struct Sender {
    registration: Registration,
    half: crate::Sender,
    unsent: Option<Owned>,
}

/// Sends the item that the sink has kept. It stays only after `WouldBlock`.
#[inline]
fn flush(half: &mut crate::Sender, unsent: &mut Option<Owned>) -> Result<()> {
    let Some(item) = unsent else { return Ok(()) };
    let sent = half.send_within(item.parts(), Duration::ZERO);
    if !matches!(&sent, Err(error) if error.kind() == ErrorKind::WouldBlock) {
        *unsent = None;
    }
    sent
}

impl Sender {
    /// Sends a message, and waits for room if the receiver is behind.
    ///
    /// The message is copied in one piece once there is room for all of it, so a dropped future has
    /// sent nothing. One that is longer than the FIFO is copied to a pool and lent.
    pub async fn send(&mut self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::MAX).await
    }

    /// Like [`send`](Self::send), but it waits no longer than `timeout`.
    pub async fn send_timeout(&mut self, payload: impl Payload, timeout: Duration) -> Result<()> {
        self.wait(timeout, move |half| half.try_send(payload)).await
    }

    /// Sends a whole message of any length, or fails with `WouldBlock` and sends nothing.
    #[inline]
    pub fn try_send(&mut self, payload: impl Payload) -> Result<()> {
        flush(&mut self.half, &mut self.unsent)?;
        self.half.try_send(payload)
    }

    /// Waits for room for a message of `len` bytes, which the caller then writes in place.
    pub async fn reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        let place = self.wait(Duration::MAX, |half| half.place(len, Duration::ZERO)).await?;
        Ok(Reservation::new(&mut self.half, place, Duration::ZERO))
    }

    /// Like [`reserve`](Self::reserve), but it does not wait.
    pub fn try_reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        flush(&mut self.half, &mut self.unsent)?;
        self.half.try_reserve(len)
    }

    async fn wait<R>(
        &mut self,
        timeout: Duration,
        mut call: impl FnMut(&mut crate::Sender) -> Result<R>,
    ) -> Result<R> {
        let Self { registration, half, unsent } = self;
        let attempt =
            |half: &mut _| unless_would_block(flush(half, unsent).and_then(|()| call(half)));
        registration.wait(half, timeout, attempt).await
    }

    #[inline]
    pub(super) fn poll<R>(
        &mut self,
        context: &mut Context<'_>,
        mut call: impl FnMut(&mut crate::Sender) -> Result<R>,
    ) -> Poll<Result<R>> {
        let Self { registration, half, unsent } = self;
        let attempt =
            |half: &mut _| unless_would_block(flush(half, unsent).and_then(|()| call(half)));
        registration.poll(context, half, attempt)
    }

    /// See [`crate::Sender::abort`].
    pub fn abort(self) {
        self.into_blocking().abort();
    }

    /// Takes it out of the runtime. An item of the sink that has not been flushed is dropped.
    pub fn into_blocking(self) -> crate::Sender {
        self.half
    }
}

super::forward! {
    Sender => crate::Sender, half;
    shared {
        limits() -> Limits;
        credentials() -> Credentials;
        stats() -> Stats;
    }
    unique {}
    waiting {}
}

impl TryFrom<crate::Sender> for Sender {
    type Error = Error;

    /// Hands a blocking sender to the present runtime.
    fn try_from(half: crate::Sender) -> Result<Self> {
        Ok(Self { registration: Registration::of(&half)?, half, unsent: None })
    }
}

impl<P: OwnedPayload> Sink<P> for Sender {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll(context, |_| Ok(()))
    }

    fn start_send(self: Pin<&mut Self>, item: P) -> Result<()> {
        let Self { half, unsent, .. } = self.get_mut();
        if unsent.is_some() {
            return Err(Error::invalid("the sink is not ready; call poll_ready before start_send"));
        }
        *unsent = Some(item.into_owned());
        match flush(half, unsent) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            sent => sent,
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.unsent.is_some() {
            ready!(self.poll(context, |_| Ok(())))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll(context, crate::Sender::close)
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.half.fmt(f)
    }
}

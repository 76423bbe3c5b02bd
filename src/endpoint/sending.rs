//! Sending, from an endpoint and from a handler.

use std::fmt;
use std::time::Duration;

use super::owned::Owned;
use super::routes::Routes;
use super::{Endpoint, Interest, OperationId, OwnedPayload};
use crate::channel::{Parts, Payload, Transfer};
use crate::error::{ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::process::Creator;

impl Endpoint {
    /// Sends a message, and waits for room if the peer is behind. See
    /// [`Sender::send`](crate::Sender::send).
    ///
    /// A send to this endpoint itself never waits: it acts as [`try_send`](Self::try_send).
    ///
    /// # Errors
    /// As for [`Sender::send`](crate::Sender::send), and `NotFound` for an id that names no peer.
    #[inline(always)]
    pub fn send(&mut self, to: PeerId, payload: impl Payload) -> Result<()> {
        self.send_timeout(to, payload, Duration::MAX)
    }

    /// Sends a whole message of any length, or fails with `WouldBlock` and sends nothing.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `WouldBlock`.
    #[inline(always)]
    pub fn try_send(&mut self, to: PeerId, payload: impl Payload) -> Result<()> {
        self.send_timeout(to, payload, Duration::ZERO)
    }

    /// Sends a whole message of any length, or fails with `TimedOut` and sends nothing.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `TimedOut`.
    #[inline(always)]
    pub fn send_timeout(
        &mut self,
        to: PeerId,
        payload: impl Payload,
        timeout: Duration,
    ) -> Result<()> {
        match self.routes.send_at_once(to, Parts::of(&payload)) {
            Some(sent) => sent,
            None => self.transfer(to, &Parts::of(&payload), timeout),
        }
    }

    /// How long a send may wait. Nobody would make room for one to this endpoint itself.
    pub(crate) fn send_timeout_for(&self, to: PeerId, timeout: Duration) -> Duration {
        if self.is_own(to) { Duration::ZERO } else { timeout }
    }

    fn transfer(&mut self, to: PeerId, parts: &Parts<'_>, timeout: Duration) -> Result<()> {
        let timeout = self.send_timeout_for(to, timeout);
        let mut transfer = Transfer::within(timeout);
        let sent = self.block_on(timeout, Interest::Send(to), (), |this, ()| {
            Ok(this.routes.advance(to, parts, &mut transfer)?.then_some(()))
        });
        sent.map_err(|error| match self.routes.outbox(to) {
            // The peer has a part of the message, so no other can follow.
            Ok(outbox) if transfer.has_begun() => outbox.finish(error).about(to),
            _ => error,
        })
    }

    /// Starts a send that owns its payload and never blocks. It ends in an
    /// [`Event::Done`](super::Event::Done), which also carries any error. Later sends to the peer
    /// queue behind it.
    ///
    /// Where XPMEM or CMA works, the peer pulls a long message while this side does something else.
    /// Otherwise it moves on whenever this endpoint receives, waits or makes progress.
    ///
    /// # Errors
    /// None that is about this operation: those come in its [`Completion`](crate::Completion).
    pub fn start_send(&mut self, to: PeerId, payload: impl OwnedPayload) -> Result<OperationId> {
        Context::new(&mut self.routes, self.creator).start_send(to, payload)
    }

    /// Like [`start_send`](Self::start_send), of bytes that the caller keeps.
    ///
    /// # Errors
    /// As for [`start_send`](Self::start_send).
    ///
    /// # Safety
    /// They stay readable and unchanged until the operation's event, or the endpoint is dropped.
    pub unsafe fn start_send_raw(
        &mut self,
        to: PeerId,
        tag: u8,
        bytes: *const u8,
        len: usize,
    ) -> Result<OperationId> {
        // SAFETY: the caller's contract.
        unsafe { Context::new(&mut self.routes, self.creator).start_send_raw(to, tag, bytes, len) }
    }

    /// After a send to `peer` that said `WouldBlock`: asks it to make the descriptor readable when
    /// there is more room. Returns whether it is now safe to sleep on it. If not, send again.
    ///
    /// To sleep for messages and for room with several peers, arm for each, in any order and with no
    /// other call in between. Sleep if all say so, and else try all of it again.
    pub fn arm_send(&mut self, peer: PeerId) -> bool {
        self.has_armed_send = true;
        self.arm_event_loop(Interest::Send(peer))
    }
}

/// What a handler of [`Endpoint::progress`] can do: send, without blocking.
pub struct Context<'a> {
    routes: &'a mut Routes,
    creator: Creator,
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub(super) fn new(routes: &'a mut Routes, creator: Creator) -> Self {
        Self { routes, creator }
    }

    /// See [`Endpoint::try_send`].
    ///
    /// # Errors
    /// As there.
    #[inline(always)]
    pub fn try_send(&mut self, to: PeerId, payload: impl Payload) -> Result<()> {
        if let Some(sent) = self.routes.send_at_once(to, Parts::of(&payload)) {
            return sent;
        }
        let mut transfer = Transfer::within(Duration::ZERO);
        let is_sent = self.routes.advance(to, &Parts::of(&payload), &mut transfer)?;
        if is_sent { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    /// See [`Endpoint::start_send`]. This is the way to answer when the peer's ring may be full.
    ///
    /// # Errors
    /// As there.
    pub fn start_send(&mut self, to: PeerId, payload: impl OwnedPayload) -> Result<OperationId> {
        self.creator.check()?;
        Ok(self.routes.start(to, payload.into_owned()))
    }

    /// See [`Endpoint::start_send_raw`].
    ///
    /// # Errors
    /// As there.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn start_send_raw(
        &mut self,
        to: PeerId,
        tag: u8,
        bytes: *const u8,
        len: usize,
    ) -> Result<OperationId> {
        self.creator.check()?;
        // SAFETY: the caller's contract. The route lets go of the bytes before it reports the event.
        Ok(self.routes.start(to, unsafe { Owned::raw(tag, bytes, len) }))
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}

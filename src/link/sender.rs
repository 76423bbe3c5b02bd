//! The sending half of a link.

use std::fmt;
use std::time::Duration;

use super::Reservation;
use crate::channel::{Limits, Outbox, Parts, Payload, Reserved, Stats, Style, Transfer};
use crate::config::Options;
use crate::connection::PeerSocket;
use crate::copy::EngineChoice;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Credentials, Deadline, Descriptor};
use crate::wait::{self, Backoff, EventLoopSource, Waitable};

/// The sending half of a [`Link`](super::Link). Dropping it closes this direction.
pub struct Sender {
    outbox: Outbox,
    socket: PeerSocket,
    backoff: Backoff,
    event_loop: EventLoopSource,
    credentials: Credentials,
}

impl Waitable for Sender {
    #[inline]
    fn is_ready(&self) -> bool {
        self.outbox.may_go_on()
    }

    fn arm(&mut self) -> Deadline {
        self.outbox.request_wakeup()
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.socket.descriptor())
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        // This socket carries only wake-ups and no descriptors, so an error is never temporary.
        self.socket.collect(until).map_err(|error| self.outbox.finish(error))?;
        if self.socket.has_hung_up() {
            self.outbox.hang_up();
        }
        Ok(())
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }
}

impl Sender {
    pub(super) fn new(
        outbox: Outbox,
        socket: PeerSocket,
        credentials: Credentials,
        options: &Options,
    ) -> Self {
        let (backoff, event_loop) = (Backoff::new(options.spin), EventLoopSource::default());
        Self { outbox, socket, backoff, event_loop, credentials }
    }

    #[inline(always)]
    pub(super) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    #[inline(always)]
    pub(super) fn outbox_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Sends a message, and waits for room if the receiver is behind.
    ///
    /// After `Ok` the message is there for the receiver even if this process is killed. After `Err`
    /// none of it is. As on a socket, two sides that both send more than a FIFO holds before either
    /// receives wait for each other for ever.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` if the receiver is known to be gone, `TooLarge` over its
    /// [limit](Limits::message), and `Unavailable` if a forced engine does not work.
    #[inline(always)]
    pub fn send(&mut self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::MAX)
    }

    /// Sends a whole message of any length, or fails with `WouldBlock` and sends nothing.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `WouldBlock`.
    #[inline(always)]
    pub fn try_send(&mut self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::ZERO)
    }

    /// Sends a whole message of any length, or fails with `TimedOut` and sends nothing.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `TimedOut`.
    #[inline(always)]
    pub fn send_timeout(&mut self, payload: impl Payload, timeout: Duration) -> Result<()> {
        self.send_within(Parts::of(&payload), timeout)
    }

    #[inline(always)]
    pub(crate) fn send_within(&mut self, parts: Parts<'_>, timeout: Duration) -> Result<()> {
        match self.outbox.send_at_once(parts) {
            Some(sent) => sent,
            // The braces copy `parts`. Borrowing the original would force it onto the stack on the
            // fast path too.
            None => self.transfer(&{ parts }, timeout),
        }
    }

    fn transfer(&mut self, parts: &Parts<'_>, timeout: Duration) -> Result<()> {
        if let Some(sent) = self.outbox.lend_at_once(parts) {
            return sent;
        }
        let mut transfer = Transfer::within(timeout);
        let advance =
            |this: &mut Self| Ok(this.outbox.advance(parts, &mut transfer)?.then_some(()));
        wait::block(self, timeout, advance)
            .map_err(|error| if transfer.has_begun() { self.outbox.finish(error) } else { error })
    }

    /// Waits for room for a message of `len` bytes, which the caller then writes in place.
    ///
    /// ```
    /// # let (mut link, mut peer) = fastbox::Link::pair()?;
    /// let mut message = link.reserve(5)?;
    /// message.copy_from_slice(b"hello");
    /// message.commit()?;
    /// # assert_eq!(&*peer.recv()?, b"hello");
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::MAX)
    }

    /// Like [`reserve`](Self::reserve), but it does not wait.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve), and `WouldBlock`.
    #[inline(always)]
    pub fn try_reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::ZERO)
    }

    /// Like [`reserve`](Self::reserve), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve), and `TimedOut`.
    #[inline(always)]
    pub fn reserve_timeout(&mut self, len: usize, timeout: Duration) -> Result<Reservation<'_>> {
        let place = self.place(len, timeout)?;
        Ok(Reservation::new(self, place, timeout))
    }

    #[inline(always)]
    pub(crate) fn place(&mut self, len: usize, timeout: Duration) -> Result<Reserved> {
        match self.outbox.reserve_at_once(len) {
            Some(place) => Ok(place),
            None => self.wait_for_place(len, timeout),
        }
    }

    fn wait_for_place(&mut self, len: usize, timeout: Duration) -> Result<Reserved> {
        wait::block(self, timeout, |this| this.outbox.reserve(len))
    }

    /// After a send that said `WouldBlock`: asks the receiver to make the descriptor readable when
    /// there is more room. Returns whether it is now safe to sleep on it. If not, send again.
    pub fn arm(&mut self) -> bool {
        !self.outbox.creator().is_forked() && wait::arm_event_loop(self, |this| &this.event_loop)
    }

    /// Closes this direction as dropping would, and also stops waiting for the buffers that the
    /// receiver has been lent. Use it to get rid of a receiver that has stalled, or of one that has
    /// died while later stages keep frames that it lent onward.
    ///
    /// Those buffers are never used again, since the receiver may still be reading them. They stop
    /// counting against their pools' limits, and their memory is freed when the receiver ends.
    pub fn abort(mut self) {
        if !self.outbox.creator().is_forked() {
            self.outbox.abort(ErrorKind::Closed.into());
        }
    }

    /// Closes this direction, as dropping would.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.outbox.creator().check()?;
        let text = "this side has shut down its sending; open another link to send more";
        self.outbox.finish(Error::new(ErrorKind::Closed, text));
        Ok(())
    }

    /// The engine that [`send`](Self::send) would use for `len` bytes, and why.
    ///
    /// # Errors
    /// Only `Forked`.
    pub fn send_engine(&self, len: usize) -> Result<EngineChoice> {
        self.outbox.engine_for(len, Style::Blocking)
    }

    /// The longest message on each path.
    pub fn limits(&self) -> Limits {
        self.outbox.limits()
    }

    /// Who the peer is.
    pub fn credentials(&self) -> Credentials {
        self.credentials
    }

    /// The counters of this direction.
    pub fn stats(&self) -> Stats {
        Stats { sleeps: self.backoff.sleeps(), ..self.outbox.stats() }
    }
}

wait::pollable!(Sender, |sender| sender.event_loop.descriptor(sender));

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("peer", &self.credentials).finish_non_exhaustive()
    }
}

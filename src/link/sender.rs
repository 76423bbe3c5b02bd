//! The sending half of a link.

use std::fmt;
use std::time::Duration;

use super::Reservation;
use super::wait::{Half, Waiter};
use crate::channel::{Limits, Mailbox, Outbox, Parts, Payload, Place, Stats, Style, Transfer};
use crate::config::Options;
use crate::copy::EngineChoice;
use crate::error::Result;
use crate::queue::Wires;
use crate::sys::{Credentials, Deadline, Socket};

/// The sending half of a [`Link`](super::Link). Dropping it closes this direction.
pub struct Sender {
    pub(super) half: Sending,
    waiter: Waiter,
    credentials: Credentials,
}

pub(super) struct Sending {
    pub(super) outbox: Outbox,
    mailbox: Mailbox,
}

impl Half for Sending {
    #[inline]
    fn is_ready(&self) -> bool {
        self.outbox.may_go_on()
    }

    fn arm(&mut self) -> bool {
        self.outbox.arm()
    }

    fn socket(&self) -> &Socket {
        self.mailbox.socket()
    }

    fn drain(&mut self) -> Result<()> {
        // Only bells come this way, so a failure is final.
        self.mailbox.drain().map_err(|error| self.outbox.finish(error))?;
        if self.mailbox.has_hung_up {
            self.outbox.hang_up();
        }
        Ok(())
    }
}

impl Sender {
    pub(super) fn new(
        outbox: Outbox,
        wires: &Wires,
        credentials: Credentials,
        options: &Options,
    ) -> Self {
        let half = Sending { outbox, mailbox: Mailbox::new(wires.socket.clone()) };
        Self { half, waiter: Waiter::new(options), credentials }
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
        self.send_within(Parts::of(&payload), None)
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
        self.send_within(Parts::of(&payload), Some(timeout))
    }

    #[inline(always)]
    pub(crate) fn send_within(
        &mut self,
        parts: Parts<'_>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        match self.half.outbox.send_at_once(parts) {
            Some(sent) => sent,
            // A copy, so that the quick path need not put its own in memory.
            None => self.transfer(&{ parts }, timeout),
        }
    }

    fn transfer(&mut self, parts: &Parts<'_>, timeout: Option<Duration>) -> Result<()> {
        let deadline = Deadline::within(timeout);
        let mut transfer = Transfer::within(timeout.unwrap_or(Duration::MAX));
        while !self.half.outbox.advance(parts, &mut transfer)? {
            self.wait(deadline).map_err(|error| {
                if transfer.has_begun() { self.half.outbox.finish(error) } else { error }
            })?;
        }
        Ok(())
    }

    fn wait(&mut self, deadline: Deadline) -> Result<()> {
        deadline.check()?;
        let until = if self.half.outbox.must_retry() { deadline.or_retry() } else { deadline };
        self.waiter.wait(&mut self.half, until)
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
    pub(crate) fn place(&mut self, len: usize, timeout: Duration) -> Result<Place> {
        match self.half.outbox.reserve_at_once(len) {
            Some(place) => Ok(place),
            None => self.wait_for_place(len, timeout),
        }
    }

    fn wait_for_place(&mut self, len: usize, timeout: Duration) -> Result<Place> {
        let mut deadline = None;
        loop {
            if let Some(place) = self.half.outbox.reserve(len)? {
                return Ok(place);
            }
            self.wait(*deadline.get_or_insert_with(|| Deadline::after(timeout)))?;
        }
    }

    /// After a send that said `WouldBlock`: asks the receiver to make the descriptor readable when
    /// there is more room. Returns whether it is now safe to sleep on it. If not, send again.
    pub fn arm(&mut self) -> bool {
        self.arm_until() == Deadline::Never
    }

    /// Arms, and returns how long it is safe to sleep.
    pub(crate) fn arm_until(&mut self) -> Deadline {
        let half = &mut self.half;
        if half.outbox.birth.is_forked() || half.drain().is_err() {
            return Deadline::Now;
        }
        half.mailbox.look_behind_bells();
        if half.mailbox.has_hung_up {
            half.outbox.hang_up();
            Deadline::Now
        } else if half.outbox.must_retry() {
            Deadline::Never.or_retry()
        } else if half.arm() {
            Deadline::Never
        } else {
            Deadline::Now
        }
    }

    /// Closes this direction, as dropping would.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.half.outbox.birth.check()?;
        let text = "this side has shut down its sending; open another link to send more";
        self.half.outbox.finish(crate::Error::new(crate::ErrorKind::Closed, text));
        Ok(())
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn longest_spin(&self) -> Duration {
        self.waiter.spinner.longest()
    }

    /// The engine that [`send`](Self::send) would use for `len` bytes, and why.
    ///
    /// # Errors
    /// Only `Forked`.
    pub fn send_engine(&self, len: usize) -> Result<EngineChoice> {
        self.half.outbox.engine_for(len, Style::Blocking)
    }

    /// The longest message on each path.
    pub fn limits(&self) -> Limits {
        self.half.outbox.limits()
    }

    /// Who the peer is.
    pub fn credentials(&self) -> Credentials {
        self.credentials
    }

    /// The counters of this direction.
    pub fn stats(&self) -> Stats {
        Stats { sleeps: self.waiter.sleeps, ..self.half.outbox.stats() }
    }
}

super::pollable!(Sender, |sender| sender.half.socket().descriptor());

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("peer", &self.credentials).finish_non_exhaustive()
    }
}

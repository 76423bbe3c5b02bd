//! A message that is written where the receiver will read it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::Sender;
use crate::channel::{Reserved, SpillBuffer};
use crate::error::Result;

/// Room for one message, from [`Sender::reserve`]. It derefs to the bytes, which are not cleared.
///
/// Dropping it sends nothing. A forked child does not inherit the bytes, and must not touch them.
#[must_use = "nothing is sent without `commit`"]
pub struct Reservation<'a> {
    sender: &'a mut Sender,
    place: Reserved,
    len: usize,
    tag: u8,
    timeout: Duration,
}

impl<'a> Reservation<'a> {
    #[inline(always)]
    pub(crate) fn new(sender: &'a mut Sender, place: Reserved, timeout: Duration) -> Self {
        let len = match &place {
            Reserved::Ring(span) => span.len,
            Reserved::Spill(buffer) => buffer.len(),
        };
        Self { sender, place, len, tag: 0, timeout }
    }

    /// Sets the tag, which is 0 otherwise.
    #[inline(always)]
    pub fn set_tag(&mut self, tag: u8) {
        self.tag = tag;
    }

    /// Keeps only the first `len` bytes, if there are more.
    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Sends the message.
    ///
    /// # Errors
    /// As for [`Sender::send`]. A message that is too long for the ring may have to send a
    /// descriptor. The kernel refuses that while the user has more in flight than `RLIMIT_NOFILE`.
    /// This call then waits for up to the timeout of the `reserve` call, and fails with `TimedOut` or
    /// `WouldBlock`. After an async `reserve` it does not wait.
    #[inline(always)]
    pub fn commit(self) -> Result<()> {
        let outbox = self.sender.outbox_mut();
        outbox.creator().check()?;
        match self.place {
            Reserved::Ring(span) => {
                let span = outbox.shorten(span, self.len);
                outbox.commit(span, self.tag)
            }
            // The outbox recognises this address as that of its spill file, and sends the file
            // without another copy.
            Reserved::Spill(file @ SpillBuffer::File(_)) => {
                self.sender.send_timeout((self.tag, &file[..self.len]), self.timeout)
            }
            Reserved::Spill(SpillBuffer::Pooled(buffer)) => self
                .sender
                .send_timeout((self.tag, &buffer.freeze().slice(..self.len)), self.timeout),
        }
    }
}

impl Deref for Reservation<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.place {
            Reserved::Ring(span) => &self.sender.outbox().reserved(*span)[..self.len],
            Reserved::Spill(buffer) => &buffer[..self.len],
        }
    }
}

impl DerefMut for Reservation<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.place {
            Reserved::Ring(span) => &mut self.sender.outbox_mut().reserved_mut(*span)[..self.len],
            Reserved::Spill(buffer) => &mut buffer[..self.len],
        }
    }
}

impl fmt::Debug for Reservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("tag", &self.tag)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

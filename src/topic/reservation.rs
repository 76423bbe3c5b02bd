//! A message that is written where the subscribers will read it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::Publisher;
use crate::error::Result;
use crate::memory::BufMut;
use crate::wire::record::Span;
use crate::wire::topic::kind;

/// Where a reservation lies.
pub(crate) enum Reserved {
    Ring(Span),
    /// Also in the ring, but its commit has to do what follows a slow send.
    Slow(Span),
    Spill(Box<BufMut>),
}

/// Room for one message, from [`Publisher::reserve`]. It derefs to the bytes, which are not cleared.
///
/// Dropping it sends nothing. A forked child does not inherit the bytes, and must not touch them.
#[must_use = "nothing is sent without `commit`"]
pub struct Reservation<'a> {
    publisher: &'a mut Publisher,
    reserved: Reserved,
    len: usize,
    tag: u8,
    timeout: Duration,
}

impl<'a> Reservation<'a> {
    #[inline(always)]
    pub(crate) fn new(publisher: &'a mut Publisher, reserved: Reserved, timeout: Duration) -> Self {
        let len = match &reserved {
            Reserved::Ring(span) | Reserved::Slow(span) => span.len,
            Reserved::Spill(buffer) => buffer.len(),
        };
        Self { publisher, reserved, len, tag: 0, timeout }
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
    /// As for [`Publisher::send`]. A message that is too long for the log may need a descriptor, which
    /// the kernel puts off while the user has more in flight than `RLIMIT_NOFILE`. This then waits as
    /// long as the reserving call might, and fails with `TimedOut` or `WouldBlock`. After an async
    /// `reserve` it does not wait.
    #[inline(always)]
    pub fn commit(self) -> Result<()> {
        let Self { publisher, reserved, len, tag, timeout } = self;
        publisher.check_creator()?;
        let (span, is_slow) = match reserved {
            Reserved::Ring(span) => (span, false),
            Reserved::Slow(span) => (span, true),
            Reserved::Spill(buffer) => {
                return publisher.commit_copy(&buffer.freeze().slice(..len), tag, timeout);
            }
        };
        let span = publisher.writer_mut().shorten(span, len);
        publisher.commit(span, kind::DATA, tag);
        if is_slow {
            publisher.finish_slow_send();
        }
        Ok(())
    }
}

impl Deref for Reservation<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.reserved {
            Reserved::Ring(span) | Reserved::Slow(span) => {
                &self.publisher.writer().reserved(*span)[..self.len]
            }
            Reserved::Spill(buffer) => &buffer[..self.len],
        }
    }
}

impl DerefMut for Reservation<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.reserved {
            Reserved::Ring(span) | Reserved::Slow(span) => {
                &mut self.publisher.writer_mut().reserved_mut(*span)[..self.len]
            }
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

//! What an outbox needs when several callers use it in turn, as those of an rpc connection do.

use super::{Outbox, Style, Transfer};
use crate::channel::Parts;
use crate::error::Result;

/// Why one caller's send found no room. The outbox itself remembers only the last such send.
#[derive(Clone, Copy)]
pub(crate) struct Stall {
    progress: Option<u64>,
    must_retry: bool,
}

impl Outbox {
    /// Sends a whole message, or nothing. Returns whether there was room.
    pub(crate) fn try_send(&mut self, parts: &Parts<'_>) -> Result<bool> {
        match self.send_at_once(*parts) {
            Some(sent) => sent.map(|()| true),
            None => self.advance(parts, &mut Transfer::new(Style::AllOrNothing)),
        }
    }

    /// Fails for a payload that no amount of room would let through.
    pub(crate) fn check(&mut self, parts: &Parts<'_>) -> Result<()> {
        let parts = parts.contents().parts;
        parts.check_owner()?;
        self.step(|this| this.check_length(parts.len()).map(Some)).map(drop)
    }

    /// Follows a call that found no room.
    pub(crate) fn stall(&self) -> Stall {
        Stall { progress: self.stalled_at, must_retry: self.must_retry }
    }

    /// Makes that call the one that the outbox waits for.
    pub(crate) fn resume(&mut self, stall: Stall) -> &mut Self {
        (self.stalled_at, self.must_retry) = (stall.progress, stall.must_retry);
        self
    }

    /// Keeps sends out of this many bytes of the FIFO, until a smaller number is set.
    #[inline(always)]
    pub(crate) fn keep_free(&mut self, bytes: usize) {
        self.queue.keep_free(bytes);
    }

    /// Whether the FIFO has this many more bytes free, and few loans are on their way. If not, this
    /// counts as a call that found no room.
    #[inline(always)]
    pub(crate) fn is_keeping_up(&mut self, bytes: usize) -> Result<bool> {
        if self.queue.fifo_free() >= bytes && self.lending.has_margin(self.max_lent_bytes) {
            return Ok(true);
        }
        let refresh = |this: &mut Self| {
            this.lending.refresh(&this.queue)?;
            let has_room = this.queue.refresh_fifo_free()? >= bytes;
            Ok((has_room && this.lending.has_margin(this.max_lent_bytes)).then_some(()))
        };
        self.step(refresh).map(|found| found.is_some())
    }
}

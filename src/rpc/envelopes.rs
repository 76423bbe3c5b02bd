//! Sending a message behind its envelope, as both sides do.

use crate::channel::{Body, Outbox, Parts};
use crate::error::Result;
use crate::wire::rpc::{CONTROL_TAG, Control};

#[derive(Default)]
pub(super) struct Envelopes {
    /// The last envelope was sent and its message was not. The next message would be taken for that.
    is_open: bool,
}

impl Envelopes {
    /// Whether a message with this tag needs an envelope even if there is nothing else to say.
    #[inline(always)]
    pub(super) fn is_needed_for(&self, tag: u8) -> bool {
        tag == CONTROL_TAG || self.is_open
    }

    /// Sends a message, after its envelope if it has one. Returns whether there was room for both.
    pub(super) fn try_send(
        &mut self,
        outbox: &mut Outbox,
        envelope: Option<Control>,
        parts: &Parts<'_>,
    ) -> Result<bool> {
        let Some(envelope) = envelope else { return outbox.try_send(parts) };
        outbox.check(parts)?;
        if !self.try_send_control(outbox, envelope)? {
            return Ok(false);
        }
        // This stays set if the send fails.
        self.is_open = true;
        self.is_open = !outbox.try_send(&Parts { tag: 0, ..*parts })?;
        Ok(!self.is_open)
    }

    /// Sends a control message, which replaces an open envelope. Returns whether there was room.
    pub(super) fn try_send_control(
        &mut self,
        outbox: &mut Outbox,
        control: Control,
    ) -> Result<bool> {
        let is_sent = control.encode(|bytes| {
            outbox.try_send(&Parts { tag: CONTROL_TAG, ..Parts::plain(Body::Bytes(bytes)) })
        })?;
        self.is_open &= !is_sent;
        Ok(is_sent)
    }
}

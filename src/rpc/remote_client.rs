//! One client, as its server reads from it.
//!
//! An *envelope* is a control message that comes just before a request, and gives its tag and
//! deadline.

use std::sync::Arc;

use super::replies::Replies;
use super::request::{Request, Responder};
use super::shared_words::SharedWords;
use crate::channel::{self, Inbox, Message};
use crate::connection::{Connection, Local};
use crate::error::{Error, Result};
use crate::sys::{Deadline, Descriptor};
use crate::wire::rpc::{CONTROL_TAG, Control};

/// Envelopes in a row that are read before the other clients have their turn.
const ENVELOPES_AT_ONCE: usize = 64;

pub(super) struct RemoteClient {
    inbox: Inbox,
    replies: Arc<Replies>,
    /// The shared memory in which the server publishes how many requests it has taken.
    words: SharedWords,
    taken: u64,
    /// The tag and the deadline of the next request, if an envelope has given them.
    envelope: Option<(u8, Option<u64>)>,
    /// Space is reserved for the answer to the next request.
    has_reservation: bool,
    /// When to try again a request that found no memory or descriptor.
    retry_at: Option<Deadline>,
    /// `taken` at the last call of [`has_been_quiet`](Self::has_been_quiet).
    taken_before: u64,
}

impl RemoteClient {
    pub(super) fn new(connection: &Connection, local: &Local) -> Result<Self> {
        let (outbox, inbox) = channel::open(connection, local.options(), None)?;
        Ok(Self {
            inbox,
            replies: Arc::new(Replies::new(outbox, connection)),
            words: SharedWords::new(&connection.incoming.own, &connection.own_layout),
            taken: 0,
            envelope: None,
            has_reservation: false,
            retry_at: None,
            taken_before: 0,
        })
    }

    /// The socket on which the client announces requests, and the one on which it announces room for
    /// replies.
    pub(super) fn descriptors(&self) -> [&Descriptor; 2] {
        [self.inbox.socket().descriptor(), self.replies.descriptor()]
    }

    /// Reads the socket of this index.
    pub(super) fn handle_event(&mut self, index: usize) {
        match index {
            // An error is ignored here, because reading the next request reports it.
            0 => drop(self.inbox.collect(Deadline::Now)),
            _ => self.replies.handle_event(),
        }
    }

    /// Whether a request may be taken now. If not, this client is stalled.
    #[inline(always)]
    pub(super) fn prepare(&mut self) -> bool {
        if !self.has_reservation {
            self.has_reservation = self.replies.reserve();
        }
        self.has_reservation && self.retry_at.is_none_or(Deadline::has_passed)
    }

    #[inline(always)]
    pub(super) fn has_record(&self) -> bool {
        self.inbox.poll()
    }

    /// Asks the client to ring the doorbell with the next request. Returns whether it is safe to stop
    /// polling.
    pub(super) fn arm(&mut self) -> bool {
        self.inbox.arm()
    }

    /// Whether no request has been taken since the last such call.
    pub(super) fn has_been_quiet(&mut self) -> bool {
        std::mem::replace(&mut self.taken_before, self.taken) == self.taken
    }

    pub(super) fn has_ended(&self) -> bool {
        self.inbox.has_ended()
    }

    /// The next request, if it is a single record with no envelope.
    #[inline(always)]
    pub(super) fn next_plain(&mut self) -> Option<Request> {
        let record = self.inbox.whole().filter(|record| record.header.tag() != CONTROL_TAG)?;
        if !self.has_reservation || self.envelope.is_some() {
            return None;
        }
        // An error is ignored here, because `next` meets it again.
        let message = self.inbox.own(record).ok()?;
        Some(self.take(message, None))
    }

    /// The next request. [`prepare`](Self::prepare) has allowed it.
    pub(super) fn next(&mut self) -> Result<Option<Request>> {
        let next = self.read();
        self.retry_at = next.is_err().then(Deadline::retry);
        if let Err(end) = &next
            && self.has_ended()
        {
            self.replies.close(end.clone());
        }
        next
    }

    fn read(&mut self) -> Result<Option<Request>> {
        for _ in 0..ENVELOPES_AT_ONCE {
            let Some(message) = self.inbox.next_message()? else { break };
            if message.tag() != CONTROL_TAG {
                let (tag, deadline) = self.envelope.take().unwrap_or((message.tag(), None));
                return Ok(Some(self.take(message.with_tag(tag), deadline)));
            }
            let Ok(Control::Request { tag, deadline }) = Control::decode(&message) else {
                return Err(self.inbox.finish(Error::corrupt("something that is not a request")));
            };
            self.envelope = Some((tag, deadline));
        }
        Ok(None)
    }

    #[inline(always)]
    fn take(&mut self, message: Message, deadline: Option<u64>) -> Request {
        (self.taken, self.has_reservation) = (self.taken + 1, false);
        self.words.set_progress(self.taken);
        Request::new(message, Responder::new(self.replies.clone(), self.taken, deadline))
    }
}

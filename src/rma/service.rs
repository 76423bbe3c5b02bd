//! The service lane: the requests that the owner of a region serves, and its replies.
//!
//! Both travel in one queue per direction, apart from the messages, so unread messages hold neither
//! up. A side reads every record at once, and remembers the replies that it has no room for, which
//! are at most `WINDOW`. So two sides that send each other requests never wait for each other.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Action, Directory};
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::queue::{Budget, Consumer, Producer};
use crate::sys::{Descriptor, Sent};
use crate::wire::notice::Notice;
use crate::wire::record::{Span, kind};
use crate::wire::request::{
    Command, PIECE, REPLY_WORDS, REQUEST_WORDS, ServiceReply, ServiceRequest, WINDOW,
};

pub(crate) struct ServiceLane {
    outgoing: Producer,
    incoming: Consumer,
    /// The requests whose replies have not been sent. A put or an atomic has been run already, and
    /// its result is kept here. A get is run when its reply is sent.
    owed: VecDeque<(ServiceRequest, Option<u64>)>,
    unanswered: usize,
    /// The peer has been told that this side sends requests, so it reads the lane.
    is_announced: bool,
    /// The peer's progress in reading when there last was no room.
    stalled_at: Option<u64>,
    must_retry: bool,
    has_received: bool,
}

impl ServiceLane {
    pub(super) fn new(connection: &Connection, budget: &Arc<Budget>) -> Self {
        let Connection { outgoing, incoming, own_layout, peer_layout, .. } = connection;
        Self {
            outgoing: Producer::new(outgoing.clone(), &own_layout.service).within(Some(budget)),
            incoming: Consumer::new(incoming.clone(), &peer_layout.service, None),
            owed: VecDeque::new(),
            unanswered: 0,
            is_announced: false,
            stalled_at: None,
            must_retry: false,
            has_received: false,
        }
    }

    /// Reads what has come. It serves the requests, and passes the replies to `handle_reply`.
    pub(super) fn receive(
        &mut self,
        directory: &Directory,
        mut handle_reply: impl FnMut(ServiceReply, &[u8]) -> Result<()>,
    ) -> Result<()> {
        (self.stalled_at, self.must_retry) = (None, false);
        let nonsense = || Error::corrupt("a request or a reply that makes no sense");
        // Each side has at most `WINDOW` requests out, so a correct peer has sent no more than this.
        for _ in 0..2 * WINDOW {
            let Some(record) = self.incoming.peek()? else { break };
            let (tag, body) = (record.header.tag(), self.incoming.payload(record));
            match record.header.kind() {
                kind::REQUEST if self.owed.len() < WINDOW => {
                    let (request, bytes) =
                        ServiceRequest::decode(tag, body).ok_or_else(nonsense)?;
                    let value = match request.command {
                        Command::Put => directory.serve(request, Action::put(bytes))?,
                        Command::Atomic { operation, width } => {
                            directory.serve(request, Action::Atomic { operation, width })?
                        }
                        Command::Open | Command::Get { .. } => None,
                    };
                    self.owed.push_back((request, value));
                }
                kind::REPLY if self.unanswered > 0 => {
                    let (reply, bytes) = ServiceReply::decode(tag, body).ok_or_else(nonsense)?;
                    self.unanswered -= 1;
                    handle_reply(reply, bytes)?;
                }
                _ => return Err(nonsense()),
            }
            self.incoming.pass(record);
            self.has_received = true;
        }
        while self.send_reply(directory)? {
            self.owed.pop_front();
        }
        Ok(())
    }

    /// The length of the pieces for a put of `len` bytes. They are short if the budget is used up.
    pub(super) fn piece_for_put(&mut self, len: usize) -> usize {
        if REQUEST_WORDS * 8 + len.min(PIECE) <= self.outgoing.fastbox_record() {
            return PIECE;
        }
        PIECE.min(self.outgoing.largest_record() - REQUEST_WORDS * 8)
    }

    fn claim(&mut self, len: usize) -> Result<Option<Span>> {
        // The peer has chosen the length of a reply, so the reply cannot be cut to fit. It takes a
        // FIFO even if other peers, which may be stalled, have used the budget up.
        if len > self.outgoing.fastbox_record() {
            self.outgoing.overdraw();
        }
        if let span @ Some(_) = self.outgoing.claim(len)? {
            return Ok(span);
        }
        // The peer's progress is read before the second claim, so that room which it makes after that
        // claim prevents the sleep.
        let seen = self.outgoing.progress();
        let span = self.outgoing.claim(len)?;
        if span.is_none() {
            self.stalled_at.get_or_insert(seen);
        }
        Ok(span)
    }

    /// Writes to the socket. Returns false if that has to be tried again later.
    fn notify(&mut self, notice: Notice, descriptors: &[&Descriptor]) -> Result<bool> {
        let sent = self.outgoing.segments().socket.send(&notice.encode(), descriptors)?;
        self.must_retry |= sent == Sent::Later;
        Ok(sent != Sent::Later)
    }

    /// Sends the first reply that is owed. Returns false if there is none, or no room for it.
    fn send_reply(&mut self, directory: &Directory) -> Result<bool> {
        let Some(&(request, mut value)) = self.owed.front() else { return Ok(false) };
        let len = if let Command::Get { len } = request.command { len } else { 0 };
        let Some(span) = self.claim(REPLY_WORDS * 8 + len)? else { return Ok(false) };
        if let Command::Get { .. } = request.command {
            let bytes = &mut self.outgoing.reserve(span)[REPLY_WORDS * 8..];
            value = directory.serve(request, Action::get(bytes))?.map(|_| request.offset as u64);
        } else if let Command::Open = request.command
            && let Some(pages) =
                directory.find(request.slot, request.generation).and_then(|it| it.pages)
        {
            if !self.notify(Notice::Region(request.id), &[pages.file.descriptor()])? {
                return Ok(false);
            }
            value = Some(0);
        }
        let (tag, words) = ServiceReply { id: request.id, value }.encode();
        self.outgoing.write(span, 0, bytemuck::cast_slice(&words));
        self.outgoing.commit(span, kind::REPLY, tag).map(|()| true)
    }

    /// Sends a request and the bytes of a put. Returns false if there is no room for it.
    pub(super) fn send(&mut self, request: ServiceRequest, bytes: &[u8]) -> Result<bool> {
        self.is_announced = self.is_announced || self.notify(Notice::Service, &[])?;
        if !self.is_announced || self.unanswered == WINDOW {
            return Ok(false);
        }
        let Some(span) = self.claim(REQUEST_WORDS * 8 + bytes.len())? else { return Ok(false) };
        let (tag, words) = request.encode();
        self.outgoing.write(span, 0, bytemuck::cast_slice(&words));
        self.outgoing.write(span, REQUEST_WORDS * 8, bytes);
        self.unanswered += 1;
        self.outgoing.commit(span, kind::REQUEST, tag).map(|()| true)
    }

    pub(super) fn is_announced(&self) -> bool {
        self.is_announced
    }

    /// Whether a record has come, or room that was missing may be there now.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.incoming.has_record()
            || self.stalled_at.is_some_and(|seen| self.outgoing.progress() != seen)
    }

    /// Asks the peer to ring for a record, and for room if that is missing. Returns whether it is
    /// safe to sleep.
    pub(super) fn arm(&mut self) -> bool {
        self.incoming.arm() && self.stalled_at.is_none_or(|seen| self.outgoing.arm(seen))
    }

    /// Whether the socket has refused a write. No event tells when it would take one.
    pub(crate) fn must_retry(&self) -> bool {
        self.must_retry
    }

    pub(super) fn owes_replies(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Whether a record has come since the last call of this.
    pub(crate) fn take_has_received(&mut self) -> bool {
        std::mem::take(&mut self.has_received)
    }

    /// Gives up the replies to a peer that has gone.
    pub(super) fn drop_replies(&mut self) {
        self.owed.clear();
        (self.stalled_at, self.must_retry) = (None, false);
    }

    /// The outgoing queue, for its use of memory.
    pub(crate) fn producer(&self) -> &Producer {
        &self.outgoing
    }

    /// Gives unused memory back. Returns whether a later call may have more to give.
    pub(crate) fn reclaim(&mut self, now: u64) -> bool {
        // An error means that the peer's position makes no sense, which the next claim reports.
        self.outgoing.reclaim(now).is_ok() && self.outgoing.can_reclaim()
    }
}

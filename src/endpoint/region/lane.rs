//! The service lane: requests that the owner of a region serves, and its replies.
//!
//! Both travel in one queue per direction, apart from the messages, so unread messages hold neither
//! up. A side reads every record at once, and keeps the replies that it has no room for: there are
//! at most a window's worth. So two sides that ask each other never wait for each other.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Directory;
use super::action::Action;
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::queue::{Budget, Consumer, Producer};
use crate::sys::Sent;
use crate::wire::key::{PIECE, REPLY_WORDS, REQUEST_WORDS, WINDOW, ask, status};
use crate::wire::notice::Notice;
use crate::wire::record::{Span, kind};
use crate::wire::split_words;

pub(super) struct Reply<'a> {
    pub(super) id: u64,
    pub(super) is_revoked: bool,
    pub(super) value: u64,
    pub(super) bytes: &'a [u8],
}

/// A reply that is owed.
#[derive(Clone, Copy)]
enum Owed {
    Value(Option<u64>),
    Bytes { slot: usize, generation: u64, offset: usize, len: usize },
    Memory { slot: usize, generation: u64 },
}

pub(super) struct Lane {
    outgoing: Producer,
    incoming: Consumer,
    owed: VecDeque<(u64, Owed)>,
    unanswered: usize,
    pub(super) is_announced: bool,
    /// The consumer's progress when there last was no room.
    stalled_at: Option<u64>,
    pub(super) must_retry: bool,
    /// A record has come since this was last cleared.
    pub(super) has_received: bool,
}

impl Lane {
    pub(super) fn new(connection: &Connection, budget: &Arc<Budget>) -> Self {
        Self {
            outgoing: Producer::new(connection.outgoing.clone(), &connection.own_layout.service)
                .within(Some(budget)),
            incoming: Consumer::new(
                connection.incoming.clone(),
                &connection.peer_layout.service,
                None,
            ),
            owed: VecDeque::new(),
            unanswered: 0,
            is_announced: false,
            stalled_at: None,
            must_retry: false,
            has_received: false,
        }
    }

    /// Reads what has come: serves requests, and passes replies to `hear`.
    pub(super) fn listen(
        &mut self,
        directory: &Directory,
        mut hear: impl FnMut(Reply<'_>) -> Result<()>,
    ) -> Result<()> {
        (self.stalled_at, self.must_retry) = (None, false);
        let nonsense = || Error::corrupt("a request or a reply that makes no sense");
        // Each side has at most a window of requests out, so this many is all there is.
        for _ in 0..2 * WINDOW {
            let Some(record) = self.incoming.peek()? else { break };
            let (tag, payload) = (record.header.tag(), self.incoming.payload(record));
            match record.header.kind() {
                kind::REQUEST if self.owed.len() < WINDOW => {
                    let (words, bytes) = split_words(payload).ok_or_else(nonsense)?;
                    self.owed.push_back((
                        words[0],
                        serve(directory, tag, words, bytes)?.ok_or_else(nonsense)?,
                    ));
                }
                kind::REPLY if self.unanswered > 0 => {
                    let ([id, value], bytes) =
                        split_words::<REPLY_WORDS>(payload).ok_or_else(nonsense)?;
                    self.unanswered -= 1;
                    hear(Reply { id, is_revoked: tag != status::DONE, value, bytes })?;
                }
                _ => return Err(nonsense()),
            }
            self.incoming.pass(record);
            self.has_received = true;
        }
        while let Some(&(id, owed)) = self.owed.front()
            && self.reply(directory, id, owed)?
        {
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
        // The peer has chosen the length of a reply, and must not wait for stalled peers' FIFOs.
        if len > self.outgoing.fastbox_record() {
            self.outgoing.overdraw();
        }
        if let span @ Some(_) = self.outgoing.claim(len)? {
            return Ok(span);
        }
        // The progress is read first, so that none between the attempt and the sleep is missed.
        let seen = self.outgoing.progress();
        let span = self.outgoing.claim(len)?;
        if span.is_none() {
            self.stalled_at.get_or_insert(seen);
        }
        Ok(span)
    }

    fn notify(&mut self, sent: Sent) -> bool {
        self.must_retry |= sent == Sent::Later;
        sent != Sent::Later
    }

    /// Returns whether the reply is out.
    fn reply(&mut self, directory: &Directory, id: u64, owed: Owed) -> Result<bool> {
        let len = if let Owed::Bytes { len, .. } = owed { len } else { 0 };
        let Some(span) = self.claim(REPLY_WORDS * 8 + len)? else { return Ok(false) };
        let value = match owed {
            Owed::Value(value) => value,
            Owed::Bytes { slot, generation, offset, .. } => {
                let room = &mut self.outgoing.reserve(span)[REPLY_WORDS * 8..];
                directory.act(slot, generation, offset, Action::get(room))?.map(|_| offset as u64)
            }
            Owed::Memory { slot, generation } => {
                match directory.with(slot, generation, |listing| listing.pages.clone()) {
                    Some(Some(pages)) => {
                        let notice = Notice::Region(id).encode();
                        let sent = self
                            .outgoing
                            .segments()
                            .socket
                            .send(&notice, &[pages.file.descriptor()])?;
                        if !self.notify(sent) {
                            return Ok(false);
                        }
                        Some(0)
                    }
                    _ => None,
                }
            }
        };
        self.outgoing.write(span, 0, bytemuck::cast_slice(&[id, value.unwrap_or(0)]));
        let tag = if value.is_some() { status::DONE } else { status::REVOKED };
        self.outgoing.commit(span, kind::REPLY, tag).map(|()| true)
    }

    /// Sends a request, if there is room for it. Returns whether it is out.
    pub(super) fn ask(
        &mut self,
        tag: u8,
        words: [u64; REQUEST_WORDS],
        bytes: &[u8],
    ) -> Result<bool> {
        if !self.is_announced {
            let sent = self.outgoing.segments().socket.send(&Notice::Service.encode(), &[])?;
            self.is_announced = self.notify(sent);
        }
        if !self.is_announced || self.unanswered == WINDOW {
            return Ok(false);
        }
        let Some(span) = self.claim(REQUEST_WORDS * 8 + bytes.len())? else { return Ok(false) };
        self.outgoing.write(span, 0, bytemuck::cast_slice(&words));
        self.outgoing.write(span, REQUEST_WORDS * 8, bytes);
        self.unanswered += 1;
        self.outgoing.commit(span, kind::REQUEST, tag).map(|()| true)
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.incoming.has_record()
            || self.stalled_at.is_some_and(|seen| self.outgoing.progress() != seen)
    }

    /// Asks to be rung for a record, and for room if that is wanted. Returns whether it is safe to sleep.
    pub(super) fn arm(&mut self) -> bool {
        self.incoming.arm() && self.stalled_at.is_none_or(|seen| self.outgoing.arm(seen))
    }

    pub(super) fn owes(&self) -> bool {
        !self.owed.is_empty()
    }

    pub(super) fn forget_debts(&mut self) {
        self.owed.clear();
        (self.stalled_at, self.must_retry) = (None, false);
    }

    pub(super) fn fifo_in_use(&self) -> usize {
        self.outgoing.fifo_in_use()
    }

    pub(super) fn is_untidy(&self) -> bool {
        self.outgoing.can_reclaim()
    }

    /// Returns whether a later call may have more to give back.
    pub(super) fn tidy(&mut self, now: u64) -> bool {
        // A position that makes no sense comes up again with the next claim.
        self.outgoing.reclaim(now).is_ok() && self.outgoing.can_reclaim()
    }
}

/// Does what a request asks, as far as that needs no room. `None` if it makes no sense.
fn serve(
    directory: &Directory,
    tag: u8,
    words: [u64; REQUEST_WORDS],
    bytes: &[u8],
) -> Result<Option<Owed>> {
    let [_, slot, generation, offset, code, first, second] = words;
    let (slot, offset, operation) = (slot as usize, offset as usize, [code, first, second]);
    let action = match tag {
        ask::OPEN => return Ok(Some(Owed::Memory { slot, generation })),
        ask::GET if code <= PIECE as u64 => {
            return Ok(Some(Owed::Bytes { slot, generation, offset, len: code as usize }));
        }
        ask::PUT => Action::put(bytes),
        ask::ATOMIC_64 => Action::Atomic { operation, width: 8 },
        ask::ATOMIC_32 => Action::Atomic { operation, width: 4 },
        _ => return Ok(None),
    };
    Ok(Some(Owed::Value(directory.act(slot, generation, offset, action)?)))
}

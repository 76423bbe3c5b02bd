//! One message on its way out: the choice of its path, and its steps along it.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::Outbox;
use crate::channel::payload::Gather;
use crate::channel::spill::{MessageFile, SpillBuffer};
use crate::channel::{Body, Parts};
use crate::config::Engine;
use crate::error::{ErrorKind, Result};
use crate::memory::{Buf, HandoverClaim, foreign};
use crate::queue::Fit;
use crate::sys::{Descriptor, Sent, Socket};
use crate::tuning::{MAX_COPIED_BUFFER, MAX_FRAGMENT, MIN_FRAGMENT};
use crate::wait::never_gives_up;
use crate::wire::alignment::Alignment;
use crate::wire::capabilities::Capabilities;
use crate::wire::head::{self, Offer, answer};
use crate::wire::loan::{LOAN_LEN, Origin, Terms};
use crate::wire::notice::Notice;
use crate::wire::record::{Span, kind};
use crate::wire::segment::word;

/// How long the caller of a send keeps the bytes, which decides the paths that they may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// It may give up at any time, so nothing begins that cannot finish at once.
    AllOrNothing,
    /// It stays until the end.
    Blocking,
    /// It keeps the bytes until the end, but may be busy elsewhere.
    Started,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Fresh,
    Offered,
    Declined,
    Streaming { sent: usize },
}

pub(crate) struct Transfer {
    style: Style,
    stage: Stage,
    gather: Gather,
    /// If the transfer is dropped before it is done, its handovers go back to their owners.
    claims: Vec<HandoverClaim>,
}

impl Transfer {
    pub(crate) fn new(style: Style) -> Self {
        Self { style, stage: Stage::Fresh, gather: Gather::default(), claims: Vec::new() }
    }

    /// For a call that waits this long at most.
    pub(crate) fn within(timeout: Duration) -> Self {
        Self::new(if never_gives_up(timeout) { Style::Blocking } else { Style::AllOrNothing })
    }

    /// Whether giving up now must end the channel: nothing can follow half a message.
    pub(crate) fn has_begun(&self) -> bool {
        matches!(self.stage, Stage::Offered | Stage::Streaming { .. })
    }
}

fn fragment_for(len: usize) -> usize {
    (len / 4).clamp(MIN_FRAGMENT, MAX_FRAGMENT) & !63
}

impl Outbox {
    /// Takes the transfer as far as it can go now, and returns whether it is done. Every call for
    /// one transfer has the same parts.
    pub(crate) fn advance(&mut self, parts: &Parts<'_>, transfer: &mut Transfer) -> Result<bool> {
        if !matches!(parts.body, Body::Handover(_) | Body::Parcel(_)) {
            return self.advance_plain(parts, transfer);
        }
        self.creator.check()?;
        let contents = parts.contents();
        if transfer.claims.is_empty() {
            transfer.claims = contents.claim_handovers()?;
        }
        let is_done = if contents.attachments.is_empty() {
            self.advance_plain(&contents.parts, transfer)?
        } else {
            let done = self.step(|this| Ok(this.send_parcel(&contents)?.then_some(())))?;
            done.map(|()| self.count(contents.parts.len())).is_some()
        };
        if is_done {
            transfer.claims.drain(..).for_each(HandoverClaim::keep);
        }
        Ok(is_done)
    }

    fn advance_plain(&mut self, parts: &Parts<'_>, transfer: &mut Transfer) -> Result<bool> {
        let len = parts.len();
        let done = self.step(|this| {
            let is_done = match transfer.stage {
                Stage::Fresh => this.begin(parts, len, transfer)?,
                Stage::Offered => this.read_answer(parts, len, transfer)?,
                Stage::Declined | Stage::Streaming { .. } => this.stream(parts, len, transfer)?,
            };
            Ok(is_done.then_some(()))
        })?;
        Ok(done.map(|()| self.count(len)).is_some())
    }

    fn begin(&mut self, parts: &Parts<'_>, len: usize, transfer: &mut Transfer) -> Result<bool> {
        parts.check_owner()?;
        self.check_length(len)?;
        if let Some((buffer, origin, _)) = self.lendable(parts)
            && self.is_one_record(LOAN_LEN + parts.header.len())
        {
            return self.lend(buffer, origin, parts, 0);
        }
        if parts.header.is_empty() && len <= self.whole && self.is_one_record(len) {
            let Some(span) = self.queue.claim(len)? else { return Ok(false) };
            transfer.gather.next(parts, len, |at, bytes| self.queue.write(span, at, bytes));
            return self.queue.commit(span, self.whole_kind(parts), parts.tag).map(|()| true);
        }
        if let Body::Bytes(bytes) = parts.body {
            if let Some(file) = self.spill.file_at(bytes) {
                return self.give(&file, parts, 0..len);
            }
            if parts.header.is_empty()
                && self.plain_because(len, transfer.style).is_none()
                && (self.engine.is_some() || self.engine_states().candidate(None).is_some())
                && self.can_pull(bytes)
            {
                return self.offer(bytes, parts, transfer);
            }
        }
        if transfer.style != Style::AllOrNothing {
            return self.stream(parts, len, transfer);
        }
        // The FIFO may be granted at any time, which would lengthen the fragments. So the length
        // for which the space is counted is passed on.
        let piece = self.piece_for(len);
        match self.queue.room_for(len, piece)? {
            Fit::Now => self.stream_in(piece, parts, len, transfer),
            Fit::Later => Ok(false),
            Fit::Never => self.copy_and_lend(parts, len),
        }
    }

    /// The buffer to lend, the kind of loan and the serial of its chunk, unless the body is copied.
    #[inline]
    pub(super) fn lendable<'a>(&self, parts: &Parts<'a>) -> Option<(&'a Buf, Origin, u64)> {
        let (buffer, origin) = match parts.body {
            Body::Lent(buffer) => (buffer, Origin::Buffer),
            Body::Handover(handover) if self.capabilities.contains(Capabilities::HANDOVERS) => {
                (handover.buffer(), Origin::Handover)
            }
            _ => return None,
        };
        let origin = match buffer.chunk() {
            _ if buffer.size() <= MAX_COPIED_BUFFER && parts.header.is_empty() => return None,
            Some(chunk) if self.spill.owns(chunk) => Origin::Copy,
            // A peer of the first release would not hold the keepers of earlier borrowers.
            None if !self.capabilities.contains(Capabilities::KEEPERS) => return None,
            _ => origin,
        };
        Some((buffer, origin, buffer.chunk_serial()?))
    }

    /// Whether the peer may pull these bytes. One of the first release would read a third
    /// process's memory through a cached attachment, which may be stale.
    fn can_pull(&self, bytes: &[u8]) -> bool {
        self.capabilities.contains(Capabilities::LONG_RENDEZVOUS)
            || self.engine_states().candidate(self.engine) != Some(Engine::Xpmem)
            || !foreign::contains(bytes)
    }

    pub(super) fn is_one_record(&mut self, len: usize) -> bool {
        len <= self.queue.fastbox_record() || len <= self.queue.largest_record()
    }

    /// Why a message does not go by a single copy, even where one is possible.
    pub(super) fn plain_because(&self, len: usize, style: Style) -> Option<&'static str> {
        match (self.engine, self.single_copy_from, style) {
            (Some(Engine::Plain), ..) => Some("the configuration forces it"),
            (.., Style::AllOrNothing) => {
                Some("a send that may give up cannot wait for the receiver to pull")
            }
            _ if len <= self.whole => Some("the message is a single record"),
            (_, Some(from), _) => {
                (len < from).then_some("the message is shorter than single_copy_from")
            }
            (Some(_), ..) => None,
            (.., Style::Blocking) => {
                Some("while the sender waits, both cores copying at once is the fastest")
            }
            (.., Style::Started) => {
                (len <= self.fifo_message()).then_some("the message fits the FIFO")
            }
        }
    }

    /// The longest message that an empty FIFO surely takes whole.
    pub(super) fn fifo_message(&self) -> usize {
        let piece = fragment_for(self.queue.fifo_size() / 2).min(self.queue.fifo_record());
        self.queue.fifo_capacity(piece).max(self.whole)
    }

    fn piece_for(&mut self, len: usize) -> usize {
        fragment_for(len).min(self.queue.largest_record())
    }

    fn stream(&mut self, parts: &Parts<'_>, len: usize, transfer: &mut Transfer) -> Result<bool> {
        let piece = self.piece_for(len);
        self.stream_in(piece, parts, len, transfer)
    }

    fn stream_in(
        &mut self,
        piece: usize,
        parts: &Parts<'_>,
        len: usize,
        transfer: &mut Transfer,
    ) -> Result<bool> {
        let header_len = parts.header.len();
        let start = head::start(header_len, len - header_len, self.kept_alignment(parts));
        let mut sent = match transfer.stage {
            Stage::Streaming { sent } => sent,
            _ if self.put_words(kind::START, parts.tag, start)? => 0,
            _ => return Ok(false),
        };
        while sent < len {
            transfer.stage = Stage::Streaming { sent };
            let Some(span) = self.queue.claim(piece.min(len - sent))? else { return Ok(false) };
            transfer.gather.next(parts, span.len, |at, bytes| self.queue.write(span, at, bytes));
            self.queue.commit(span, kind::FRAGMENT, 0)?;
            sent += span.len;
        }
        Ok(true)
    }

    /// Commits a record of the first `count` words, if there is space for it.
    fn put_words<const N: usize>(
        &mut self,
        kind: u8,
        tag: u8,
        (words, count): ([u64; N], usize),
    ) -> Result<bool> {
        let Some(span) = self.queue.claim(count * 8)? else { return Ok(false) };
        self.queue.write(span, 0, bytemuck::cast_slice(&words[..count]));
        self.queue.commit(span, kind, tag).map(|()| true)
    }

    fn offer(&mut self, bytes: &[u8], parts: &Parts<'_>, transfer: &mut Transfer) -> Result<bool> {
        let (address, is_private) = (bytes.as_ptr().expose_provenance(), !foreign::contains(bytes));
        let (forced, alignment) = (self.engine, parts.alignment);
        let offer = Offer { address: address as u64, forced, alignment, is_private };
        if self.put_words(
            kind::RENDEZVOUS,
            parts.tag,
            offer.encode(bytes.len(), self.capabilities),
        )? {
            self.answers += answer::NEXT;
            transfer.stage = Stage::Offered;
        }
        // Only the receiver's answer completes the send.
        Ok(false)
    }

    fn read_answer(&mut self, parts: &Parts<'_>, len: usize, to: &mut Transfer) -> Result<bool> {
        let answer = self.queue.reported(word::ANSWER).wrapping_sub(self.answers);
        if answer != answer::DECLINED {
            self.stats.single_copies_sent += u64::from(answer == answer::PULLED);
            return Ok(answer == answer::PULLED);
        }
        to.stage = Stage::Declined;
        match self.engine {
            Some(forced) => Err(self.engine_states().unavailable(forced)),
            None => self.stream(parts, len, to),
        }
    }

    /// Sends a message that is too long for the FIFO without waiting, as a copy in shared memory.
    fn copy_and_lend(&mut self, parts: &Parts<'_>, len: usize) -> Result<bool> {
        let (header, alignment) = (parts.header, self.kept_alignment(parts));
        let start = header.len().next_multiple_of(alignment.bytes());
        let body = start..start + (len - header.len());
        let Some(mut copy) = self.spill(body.end, alignment)? else { return Ok(false) };
        copy[start - header.len().next_multiple_of(8)..][..header.len()].copy_from_slice(header);
        Gather::default().next(&Parts::plain(parts.body), body.len(), |at, bytes| {
            copy[start + at..][..bytes.len()].copy_from_slice(bytes)
        });
        match copy {
            SpillBuffer::Pooled(copy) => {
                let parts = Parts { header: &[], ..*parts };
                self.lend(&copy.freeze().slice(body), Origin::Copy, &parts, header.len())
            }
            SpillBuffer::File(file) => self.give(&file, parts, body),
        }
    }

    /// Sends a message that has a file of its own, for which the peer is not too far behind.
    fn give(&mut self, file: &MessageFile, parts: &Parts<'_>, body: Range<usize>) -> Result<bool> {
        let Some(span) = self.queue.claim(LOAN_LEN)? else { return Ok(false) };
        let terms = self.file_terms(body, parts.body_alignment(), parts.header.len());
        if !self.pass(Notice::Chunk(terms.chunk_serial), &[file.descriptor()])? {
            return Ok(false);
        }
        let (kind, words) = terms.encode(self.capabilities);
        self.queue.write(span, 0, bytemuck::cast_slice(&words));
        self.lending.count_unreceived(terms.len);
        self.queue.commit(span, kind, parts.tag).map(|()| true)
    }

    pub(super) fn file_terms(
        &self,
        body: Range<usize>,
        alignment: Alignment,
        header_len: usize,
    ) -> Terms {
        let (origin, chunk_serial) = (Origin::File, self.lending.file_serial());
        let (offset, len) = (body.start, body.len());
        Terms { origin, alignment, chunk_serial, chunk_slot: 0, slot: 0, offset, len, header_len }
    }

    /// Sends descriptors ahead of the record that needs them. Returns whether the socket took them.
    fn pass(&mut self, notice: Notice, descriptors: &[&Descriptor]) -> Result<bool> {
        self.pass_with(notice, descriptors, &[])
    }

    pub(super) fn pass_with(
        &mut self,
        notice: Notice,
        descriptors: &[&Descriptor],
        users: &[BorrowedFd<'_>],
    ) -> Result<bool> {
        let sent = self.queue.segments().socket.send_with(&notice.encode(), descriptors, users)?;
        self.must_retry = sent == Sent::Later;
        if sent == Sent::HungUp {
            self.hang_up();
        }
        Ok(sent == Sent::Done)
    }

    /// Gives the peer its keeper, if it has none. Returns whether a chunk may follow now.
    pub(super) fn pass_keeper(&mut self) -> Result<bool> {
        if self.lending.borrower().has_keeper()
            || !self.capabilities.contains(Capabilities::KEEPERS)
        {
            return Ok(true);
        }
        let (own, peers) = match Socket::pair() {
            // The loan works without one, but the peer has to copy it to lend it onward.
            Err(error) if error.kind() == ErrorKind::LimitReached => return Ok(true),
            pair => pair?,
        };
        let is_sent = self.pass(Notice::Keeper, &[peers.descriptor()])?;
        if is_sent {
            self.lending.borrower().set_keeper(own);
        }
        Ok(is_sent)
    }

    /// Lends a buffer with the tag and the header of `parts`, or with a header of `header_len` bytes
    /// that lies before it.
    fn lend(
        &mut self,
        buffer: &Buf,
        origin: Origin,
        parts: &Parts<'_>,
        header_len: usize,
    ) -> Result<bool> {
        let len = buffer.size();
        let chunk_serial = buffer.chunk_serial().expect("only such a buffer is lent");
        let Some(slot) = self.lending.admit(&self.queue, len, self.max_lent_bytes)? else {
            return Ok(false);
        };
        let Some(span) = self.queue.claim(LOAN_LEN + parts.header.len())? else { return Ok(false) };
        // The descriptors go out only now, when the record is sure to follow.
        let chunk_slot = match self.lending.use_chunk(chunk_serial) {
            Some(chunk_slot) => chunk_slot,
            None if (origin.is_copy() || self.pass_keeper()?)
                && self.pass(Notice::Chunk(chunk_serial), &buffer.descriptors()?)? =>
            {
                self.lending.add_chunk(buffer)
            }
            None => return Ok(false),
        };
        let (alignment, offset) = (buffer.alignment(), buffer.offset());
        let terms =
            Terms { origin, alignment, chunk_serial, chunk_slot, slot, offset, len, header_len };
        self.queue.write(span, LOAN_LEN, parts.header);
        self.commit_loan(span, parts.tag, buffer, &terms).map(|()| true)
    }

    /// Lends a buffer that has no header, if the peer has its chunk and nothing stands in the way.
    /// `None` if it has not.
    #[inline]
    pub(crate) fn lend_at_once(&mut self, parts: &Parts<'_>) -> Option<Result<()>> {
        let (buffer, origin, chunk_serial) = self.lendable(parts)?;
        let (alignment, offset, len) = (buffer.alignment(), buffer.offset(), buffer.size());
        if origin != Origin::Buffer || !parts.header.is_empty() || len > self.max_message {
            return None;
        }
        let span = self.claim_at_once(LOAN_LEN)?;
        let chunk_slot = self.lending.use_chunk(chunk_serial)?;
        let slot = self.lending.admit(&self.queue, len, self.max_lent_bytes).ok()??;
        let terms =
            Terms { origin, alignment, chunk_serial, chunk_slot, slot, offset, len, header_len: 0 };
        let committed = self.commit_loan(span, parts.tag, buffer, &terms);
        Some(committed.map(|()| self.count(len)).map_err(|end| self.finish(end)))
    }

    #[inline(always)]
    fn commit_loan(&mut self, span: Span, tag: u8, buffer: &Buf, terms: &Terms) -> Result<()> {
        let (kind, words) = terms.encode(self.capabilities);
        self.queue.write(span, 0, bytemuck::cast_slice(&words));
        // `buffer` keeps the memory until the ledger does. The ledger also ends a loan whose
        // receiver has closed, so the loan is entered there even if the commit fails.
        let committed = self.queue.commit(span, kind, tag);
        self.lending.record(buffer, terms.origin, terms.slot);
        buffer.prepare_next();
        self.stats.loans_sent += u64::from(committed.is_ok() && !terms.origin.is_copy());
        committed
    }
}

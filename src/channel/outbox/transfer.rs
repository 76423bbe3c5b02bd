//! One message on its way out: the choice of its path, and its steps along it.

use std::ops::Range;
use std::time::Duration;

use super::Outbox;
use crate::channel::payload::Gather;
use crate::channel::spill::{MessageFile, SpillBuffer};
use crate::channel::{Body, Parts, foreign};
use crate::config::Engine;
use crate::error::Result;
use crate::memory::Buf;
use crate::queue::Fit;
use crate::sys::{Descriptor, Sent};
use crate::tuning::{MAX_COPIED_BUFFER, MAX_FRAGMENT, MIN_FRAGMENT};
use crate::wire::capabilities::Capabilities;
use crate::wire::head::{self, Offer, answer};
use crate::wire::loan::{LOAN_LEN, Origin, Terms};
use crate::wire::notice::Notice;
use crate::wire::record::kind;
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
}

impl Transfer {
    pub(crate) fn new(style: Style) -> Self {
        Self { style, stage: Stage::Fresh, gather: Gather::default() }
    }

    /// For a call that waits this long at most.
    pub(crate) fn within(timeout: Duration) -> Self {
        Self::new(if timeout == Duration::MAX { Style::Blocking } else { Style::AllOrNothing })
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
        if let Body::Lent(buffer) = parts.body
            && (buffer.size() > MAX_COPIED_BUFFER || !parts.header.is_empty())
            && buffer.offset() % 8 == 0
            && self.is_one_record(LOAN_LEN + parts.header.len())
        {
            return self.lend(buffer, parts.tag, parts.header, 0);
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
                self.lend(&copy.freeze().slice(body), parts.tag, &[], header.len())
            }
            SpillBuffer::File(file) => self.give(&file, parts, body),
        }
    }

    /// Sends a message that has a file of its own, for which the peer is not too far behind.
    fn give(&mut self, file: &MessageFile, parts: &Parts<'_>, body: Range<usize>) -> Result<bool> {
        let Some(span) = self.queue.claim(LOAN_LEN)? else { return Ok(false) };
        let terms = Terms {
            origin: Origin::File,
            alignment: parts.body_alignment(),
            chunk_serial: self.lending.file_serial(),
            chunk_slot: 0,
            slot: 0,
            offset: body.start,
            len: body.len(),
            header_len: parts.header.len(),
        };
        if !self.pass(Notice::Chunk(terms.chunk_serial), &[file.descriptor()])? {
            return Ok(false);
        }
        let (kind, words) = terms.encode(self.capabilities);
        self.queue.write(span, 0, bytemuck::cast_slice(&words));
        self.lending.count_unreceived(terms.len);
        self.queue.commit(span, kind, parts.tag).map(|()| true)
    }

    /// Sends descriptors ahead of the record that needs them. Returns whether the socket took them.
    fn pass(&mut self, notice: Notice, descriptors: &[&Descriptor]) -> Result<bool> {
        let sent = self.queue.segments().socket.send(&notice.encode(), descriptors)?;
        self.must_retry = sent == Sent::Later;
        if sent == Sent::HungUp {
            self.hang_up();
        }
        Ok(sent == Sent::Done)
    }

    /// Lends a buffer with a `header`, or with one of `header_len` bytes that lies before it.
    fn lend(&mut self, buffer: &Buf, tag: u8, header: &[u8], header_len: usize) -> Result<bool> {
        let (chunk, offset, len) = (buffer.chunk(), buffer.offset(), buffer.size());
        let Some(slot) = self.lending.admit(&self.queue, len, self.max_lent_bytes)? else {
            return Ok(false);
        };
        let Some(span) = self.queue.claim(LOAN_LEN + header.len())? else { return Ok(false) };
        // The descriptor goes out only now, when the record is sure to follow.
        let chunk_slot = match self.lending.slot_of(chunk) {
            Some(chunk_slot) => chunk_slot,
            None if self.pass(Notice::Chunk(chunk.serial), &buffer.descriptors())? => {
                self.lending.add_chunk(buffer)
            }
            None => return Ok(false),
        };
        let origin = if self.spill.owns(chunk) { Origin::Copy } else { Origin::Buffer };
        let (alignment, chunk_serial) = (buffer.alignment(), chunk.serial);
        let terms =
            Terms { origin, alignment, chunk_serial, chunk_slot, slot, offset, len, header_len };
        let (kind, words) = terms.encode(self.capabilities);
        self.queue.write(span, 0, bytemuck::cast_slice(&words));
        self.queue.write(span, LOAN_LEN, header);
        // `buffer` keeps the memory until the pool's ledger does. The ledger also ends a loan whose
        // receiver has closed, so the loan is entered there even if the commit fails.
        let committed = self.queue.commit(span, kind, tag);
        self.lending.record(buffer, chunk_slot, slot);
        buffer.prepare_next();
        self.stats.loans_sent += u64::from(committed.is_ok() && origin == Origin::Buffer);
        committed.map(|()| true)
    }
}

//! One message on its way out: the choice of its path, and its steps along it.

use std::ops::Range;
use std::time::Duration;

use super::borrowing::LOAN_WORDS;
use super::payload::Gather;
use super::spill::{MessageFile, SpillBuffer};
use super::{Body, FORCED_ENGINES, Outbox, Parts, answer, foreign};
use crate::config::Engine;
use crate::error::Result;
use crate::memory::Buf;
use crate::queue::Fit;
use crate::sys::Sent;
use crate::wire::alignment::Alignment;
use crate::wire::capabilities::Capabilities;
use crate::wire::notice::Notice;
use crate::wire::record::{INLINE, kind};
use crate::wire::segment::word;

const SHORTEST_FRAGMENT: usize = 8 << 10;
const LONGEST_FRAGMENT: usize = 32 << 10;
/// A buffer up to this length is copied: that costs less than lending it.
pub(super) const COPIED_BUFFER: usize = INLINE;

/// What the caller of a send will put up with.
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

/// Short fragments let the receiver start early, and long ones cost less.
fn fragment_for(len: usize) -> usize {
    (len / 4).clamp(SHORTEST_FRAGMENT, LONGEST_FRAGMENT) & !63
}

/// The alignment that a copy of the body is to keep.
fn alignment_of(parts: &Parts<'_>) -> Alignment {
    match parts.body {
        Body::Lent(buffer) => buffer.alignment(),
        _ => parts.alignment,
    }
}

impl Outbox {
    /// Takes the transfer as far as it can go now, and returns whether it is done. Every call for
    /// one transfer has the same parts.
    pub(crate) fn advance(&mut self, parts: &Parts<'_>, transfer: &mut Transfer) -> Result<bool> {
        let len = parts.len();
        let done = self.step(|this| {
            let is_done = match transfer.stage {
                Stage::Fresh => this.begin(parts, len, transfer)?,
                Stage::Offered => this.hear_answer(parts, len, transfer)?,
                Stage::Declined | Stage::Streaming { .. } => this.stream(parts, len, transfer)?,
            };
            Ok(is_done.then_some(()))
        })?;
        Ok(done.map(|()| self.count(len)).is_some())
    }

    fn begin(&mut self, parts: &Parts<'_>, len: usize, transfer: &mut Transfer) -> Result<bool> {
        parts.check_owner()?;
        self.check_length(len)?;
        if let Body::Lent(buffer) = parts.body {
            let is_worth_it = buffer.size() > COPIED_BUFFER || !parts.header.is_empty();
            if is_worth_it
                && buffer.offset() % 8 == 0
                && self.is_one_record(LOAN_WORDS * 8 + parts.header.len())
            {
                return self.lend(buffer, parts.tag, parts.header, 0);
            }
        }
        if parts.header.is_empty() && len <= self.whole && self.is_one_record(len) {
            let Some(span) = self.queue.claim(len)? else { return Ok(false) };
            transfer.gather.next(parts, len, |at, bytes| self.queue.write(span, at, bytes));
            let kind = self.whole_kind(alignment_of(parts));
            return self.queue.commit(span, kind, parts.tag).map(|()| true);
        }
        if let Body::Bytes(bytes) = parts.body
            && let Some(file) = self.spill.file_at(bytes)
        {
            return self.give(&file, parts, 0..len);
        }
        if let (Body::Bytes(bytes), [], None) =
            (parts.body, parts.header, self.plain_because(len, transfer.style))
            && (self.engine.is_some() || self.engine_states().candidate(None).is_some())
            && self.can_pull(bytes)
        {
            return self.offer(bytes, alignment_of(parts), parts.tag, transfer);
        }
        if transfer.style != Style::AllOrNothing {
            return self.stream(parts, len, transfer);
        }
        // A grant may come at any time, so the piece that the room is counted for is the one to use.
        let piece = self.piece_for(len);
        match self.queue.room_for(len, piece)? {
            Fit::Now => {
                let is_done = self.stream_in(piece, parts, len, transfer)?;
                debug_assert!(is_done, "the room that was counted is not there");
                Ok(is_done)
            }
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

    fn is_one_record(&mut self, len: usize) -> bool {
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
        let mut sent = match transfer.stage {
            Stage::Streaming { sent } => sent,
            _ if self.start(parts, len)? => 0,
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

    fn start(&mut self, parts: &Parts<'_>, len: usize) -> Result<bool> {
        let alignment = alignment_of(parts);
        let words = [parts.header.len(), len - parts.header.len(), alignment.exponent().into()];
        let count = if self.announces(alignment) { 3 } else { 2 };
        self.put_words(kind::START, parts.tag, &words[..count])
    }

    fn put_words(&mut self, kind: u8, tag: u8, words: &[usize]) -> Result<bool> {
        let Some(span) = self.queue.claim(words.len() * 8)? else { return Ok(false) };
        self.queue.write(span, 0, bytemuck::cast_slice(words));
        self.queue.commit(span, kind, tag).map(|()| true)
    }

    fn offer(
        &mut self,
        bytes: &[u8],
        alignment: Alignment,
        tag: u8,
        transfer: &mut Transfer,
    ) -> Result<bool> {
        let engine = FORCED_ENGINES.iter().position(|&engine| engine == self.engine).unwrap_or(0);
        let (address, is_private) = (bytes.as_ptr().expose_provenance(), !foreign::contains(bytes));
        let words = [address, bytes.len(), engine, alignment.exponent().into(), is_private.into()];
        let count = if self.capabilities.contains(Capabilities::LONG_RENDEZVOUS) { 5 } else { 3 };
        // The answer, and not the ring, tells whether a rendezvous arrived.
        if self.put_words(kind::RENDEZVOUS, tag, &words[..count])? {
            self.answers += answer::NEXT;
            transfer.stage = Stage::Offered;
        }
        Ok(false)
    }

    fn hear_answer(
        &mut self,
        parts: &Parts<'_>,
        len: usize,
        transfer: &mut Transfer,
    ) -> Result<bool> {
        match self.queue.reported(word::ANSWER).wrapping_sub(self.answers) {
            answer::PULLED => {
                self.stats.single_copies_sent += 1;
                Ok(true)
            }
            answer::DECLINED => {
                transfer.stage = Stage::Declined;
                match self.engine {
                    Some(forced) => Err(self.engine_states().unavailable(forced)),
                    None => self.stream(parts, len, transfer),
                }
            }
            _ => Ok(false),
        }
    }

    fn copy_and_lend(&mut self, parts: &Parts<'_>, len: usize) -> Result<bool> {
        let header_len = parts.header.len();
        let alignment = Some(alignment_of(parts)).filter(|&alignment| self.announces(alignment));
        let alignment = alignment.unwrap_or(Alignment::WORD);
        let start = header_len.next_multiple_of(alignment.bytes());
        let body = start..start + (len - header_len);
        let Some(mut copy) = self.spill(body.end, alignment)? else { return Ok(false) };
        let mut gather = Gather::default();
        let header_start = body.start - header_len.next_multiple_of(8);
        for (start, len) in [(header_start, header_len), (body.start, body.len())] {
            gather.next(parts, len, |at, bytes| {
                copy[start + at..][..bytes.len()].copy_from_slice(bytes)
            });
        }
        match copy {
            SpillBuffer::Pooled(copy) => {
                self.lend(&copy.freeze().slice(body), parts.tag, &[], header_len)
            }
            SpillBuffer::File(file) => self.give(&file, parts, body),
        }
    }

    /// Sends a message that has a file of its own. [`spill`](Self::spill) has admitted it.
    fn give(&mut self, file: &MessageFile, parts: &Parts<'_>, body: Range<usize>) -> Result<bool> {
        let Some(span) = self.queue.claim(LOAN_WORDS * 8)? else { return Ok(false) };
        let serial = self.lending.file_serial();
        let notice = Notice::Chunk(serial).encode();
        match self.queue.segments().socket.send(&notice, &[file.file.descriptor()])? {
            Sent::Done => {}
            refusal => return Ok(self.put_off(refusal)),
        }
        let exponent = usize::from(alignment_of(parts).exponent());
        let words: [usize; LOAN_WORDS] =
            [serial as usize, exponent << 56, body.start, body.len(), parts.header.len()];
        self.queue.write(span, 0, bytemuck::cast_slice(&words));
        self.lending.count_unreceived(body.len());
        self.queue.commit(span, kind::FILE, parts.tag).map(|()| true)
    }

    /// Notes why the socket took no descriptor. The send is not done, so this returns false.
    fn put_off(&mut self, refusal: Sent) -> bool {
        match refusal {
            Sent::HungUp => self.hang_up(),
            _ => self.must_retry = true,
        }
        false
    }

    fn lend(
        &mut self,
        buffer: &Buf,
        tag: u8,
        header: &[u8],
        header_in_chunk: usize,
    ) -> Result<bool> {
        let Some(slot) = self.lending.admit(&self.queue, buffer.size(), self.max_lent_bytes)?
        else {
            return Ok(false);
        };
        let Some(span) = self.queue.claim(LOAN_WORDS * 8 + header.len())? else { return Ok(false) };
        // The descriptor goes out once the record is sure to follow.
        let chunk_slot = match self.lending.introduce(&self.queue, buffer)? {
            Ok(chunk_slot) => chunk_slot,
            Err(refusal) => return Ok(self.put_off(refusal)),
        };
        let serial = buffer.chunk().serial as usize;
        let knows_copies = self.capabilities.contains(Capabilities::COPIES);
        let exponent = if knows_copies { buffer.alignment().exponent() } else { 0 };
        let slots = usize::from(exponent) << 56 | chunk_slot << 32 | slot;
        let words: [usize; LOAN_WORDS] =
            [serial, slots, buffer.offset(), buffer.size(), header_in_chunk];
        self.queue.write(span, 0, bytemuck::cast_slice(&words));
        self.queue.write(span, LOAN_WORDS * 8, header);
        // `buffer` keeps the memory until the ledger does. The ledger also ends a loan that the
        // receiver closed before, so it is booked whatever the commit says.
        let is_copy = self.spill.owns(buffer.chunk());
        let kind = if is_copy && knows_copies { kind::COPY } else { kind::LOAN };
        let committed = self.queue.commit(span, kind, tag);
        self.lending.record(buffer, chunk_slot, slot);
        buffer.prepare_next();
        self.stats.loans_sent += u64::from(committed.is_ok() && !is_copy);
        committed.map(|()| true)
    }
}

//! One publisher's messages, as one subscriber receives them.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::pins::{Lender, Pin, Terms, View};
use super::reader::{Reader, Record};
use super::{Delivery, PublisherId};
use crate::channel::{Message, MessageRef, PinnedBytes};
use crate::config::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::PrivateCopy;
use crate::memory::foreign::ForeignMapping;
use crate::queue::ring_doorbell;
use crate::sys::sync::{self, Ordering, fence};
use crate::sys::{Credentials, Descriptor};
use crate::wire::alignment::Alignment;
use crate::wire::record::INLINE;
use crate::wire::topic::{Frame, GROUP, Offer, Place, block, kind, state, word};

/// What a subscriber allows.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    max_message: usize,
    max_held_loans: usize,
    max_held_bytes: usize,
}

impl Allowance {
    pub(super) fn of(options: &Options) -> Self {
        let Options { max_message, max_held_loans, max_held_bytes, .. } = *options;
        Self { max_message, max_held_loans, max_held_bytes }
    }

    pub(super) fn max_message(self) -> usize {
        self.max_message
    }
}

/// The next message, which has not been taken yet.
pub(super) struct Head {
    record: Record,
    frame: Frame,
    /// Where the message's header starts in the record.
    start: usize,
    /// The length of header and body.
    len: usize,
    loan: Option<(Terms, Arc<View>)>,
}

impl Head {
    pub(super) fn len(&self) -> usize {
        self.len
    }
}

/// How a publisher has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Closed,
    Died,
}

/// Who a publisher is.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) id: PublisherId,
    pub(super) credentials: Credentials,
    /// The token of its socket in the subscriber's poll set.
    pub(super) token: u64,
}

pub(super) struct Feed {
    reader: Reader,
    lender: sync::Arc<Lender>,
    /// A message that is read in place may be sent on from there.
    log: Arc<ForeignMapping>,
    origin: Origin,
    /// The eventfd that the publisher signals for this subscriber's group.
    waker: Descriptor,
    /// This subscriber's bit in the word of sleepers.
    group: u64,
    /// While the waker is in the poll set: the next message as of the last sleep.
    slept_at: Option<u64>,
    /// The publisher's epoch of sleep that was last rung for.
    rung: u64,
    /// The message for which the publisher has been asked to send a chunk.
    asked_for: u64,
    has_hung_up: bool,
}

impl Feed {
    pub(super) fn new(
        (log, waker): (Arc<ForeignMapping>, Descriptor),
        lender: sync::Arc<Lender>,
        (offer, origin): (Offer, Origin),
        delivery: Delivery,
    ) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(lender.block(), offer.layout, delivery)?,
            lender,
            log,
            origin,
            waker,
            group: 1 << (offer.block / GROUP),
            slept_at: None,
            rung: 0,
            asked_for: 0,
            has_hung_up: false,
        })
    }

    #[inline(always)]
    pub(super) fn reader(&self) -> &Reader {
        &self.reader
    }

    pub(super) fn origin(&self) -> Origin {
        self.origin
    }

    pub(super) fn waker(&self) -> &Descriptor {
        &self.waker
    }

    pub(super) fn handle_hang_up(&mut self) {
        self.has_hung_up = true;
    }

    /// How the publisher has gone, if it has. All that it did before is seen afterwards.
    pub(super) fn departure(&self) -> Option<End> {
        if self.log.load(word::CLOSED) == 0 {
            return self.has_hung_up.then_some(End::Died);
        }
        fence(Ordering::Acquire); // SYNC: topic-close
        Some(End::Closed)
    }

    /// Whether a look at this feed is worth making. A chunk that is awaited comes with a change of
    /// the subscriber's peers.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.reader.has_record()
            && (self.asked_for != self.reader.next_number() || self.is_given_up())
            || self.has_hung_up
            || self.log.load(word::CLOSED) != 0
    }

    pub(super) fn is_watched(&self) -> bool {
        self.slept_at.is_some()
    }

    /// Takes note that the waker is in the poll set.
    pub(super) fn note_watch(&mut self) {
        self.slept_at = Some(self.reader.next_number());
    }

    /// Asks to be woken for the next message. The waker must be in the poll set, and a fence follows.
    pub(super) fn announce_sleep(&mut self) {
        self.note_watch();
        if self.lender.block().load(block::NEXT) != self.reader.next_number() {
            // The publisher never needs this, but whoever inspects the log sees no false backlog.
            self.publish();
        }
        self.log.fetch_or(word::SLEEPERS, self.group, Ordering::Relaxed);
    }

    /// Whether the waker should leave the poll set, since messages come with no sleep between them.
    /// Each subscriber that watches it makes a signal cost the publisher more.
    pub(super) fn take_needless_watch(&mut self) -> bool {
        let next = self.reader.next_number();
        self.slept_at.take_if(|slept_at| next.wrapping_sub(*slept_at) > 1).is_some()
    }

    /// Tells the publisher how far this subscriber has read, and wakes whoever waits for that.
    #[inline(never)]
    pub(super) fn publish(&mut self) {
        self.reader.publish(self.lender.block());
        self.wake_publisher();
    }

    fn wake_publisher(&mut self) {
        fence(Ordering::SeqCst); // SYNC: topic-room, and SYNC: pool
        let epoch = self.lender.block().load(block::PUBLISHER_SLEEP);
        if epoch != self.rung && ring_doorbell(self.lender.socket()) {
            self.rung = epoch;
        }
        self.lender.wake_pools();
    }

    #[inline(always)]
    fn settle(&mut self) {
        if self.reader.is_publish_due() {
            self.publish();
        }
    }

    /// Receives a whole record in place, for a lossless subscriber. It counts as received even if
    /// `read` panics.
    #[inline(always)]
    pub(super) fn read<R>(&mut self, record: Record, read: impl FnOnce(MessageRef<'_>) -> R) -> R {
        /// Gives the room back on a panic too.
        struct Settles<'a>(&'a mut Feed);

        impl Drop for Settles<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.settle();
            }
        }

        self.reader.step(record);
        let feed = Settles(self);
        read(MessageRef::new(record.header.tag(), feed.0.reader.payload(record)))
    }

    /// Receives a whole record of at most `INLINE` bytes, for a lossless subscriber.
    #[inline(always)]
    pub(super) fn take_inline(&mut self, record: Record) -> Message {
        let words = self.reader.payload_words(record);
        let words = std::array::from_fn(|i| words.get(i).copied().unwrap_or(0));
        self.reader.step(record);
        self.settle();
        Message::inline(record.header.tag(), record.span.len, words)
    }

    /// The record, if it is a whole message that can be read in place.
    pub(super) fn in_place(&self, head: &Head) -> Option<Record> {
        (head.record.header.kind() == kind::DATA && !self.reader.is_lossy()).then_some(head.record)
    }

    /// The next message. One that is over the subscriber's limit is an error, and is passed.
    pub(super) fn head(&mut self, allowance: Allowance) -> Result<Option<Head>> {
        while let Some(record) = self.reader.peek()? {
            let count = match record.header.kind() {
                kind::DATA => 0,
                kind::FRAMED => 1,
                _ => (Frame::LEN + Place::LEN) / 8,
            };
            let words =
                std::array::from_fn(|i| if i < count { self.reader.word(record, i) } else { 0 });
            if count > 0 && self.reader.is_lapped() {
                continue;
            }
            let (mut head, terms) = decode(record, words)?;
            if head.len > allowance.max_message {
                self.miss(record);
                return Err(too_large(head.len, allowance.max_message));
            }
            let Some(terms) = terms else { return Ok(Some(head)) };
            // These are read first, so that a chunk that was sent before them is found.
            let is_lost = self.departure().is_some();
            let is_given_up = self.is_given_up();
            match self.lender.view(terms.place.chunk)? {
                Some(view) if !is_given_up => {
                    let before = if terms.is_copy { head.frame.header_len } else { 0 };
                    if !view.contains(terms.place, before) {
                        return Err(Error::corrupt("a loan outside its chunk"));
                    }
                    head.loan = Some((terms, view));
                    return Ok(Some(head));
                }
                None if !is_lost && !is_given_up => {
                    self.ask_for_chunk();
                    // Asking may have taken the chunk off the socket, and then no event follows.
                    if self.lender.view(terms.place.chunk)?.is_none() {
                        return Ok(None);
                    }
                }
                _ => self.miss(record),
            }
        }
        self.settle();
        Ok(None)
    }

    fn is_given_up(&self) -> bool {
        self.reader.is_lossy() && self.log.load(word::LOAN_FLOOR) > self.reader.next_number()
    }

    fn ask_for_chunk(&mut self) {
        if self.asked_for != self.reader.next_number() {
            self.publish();
            if ring_doorbell(self.lender.socket()) {
                self.asked_for = self.reader.next_number();
            }
        }
    }

    fn miss(&mut self, record: Record) {
        self.reader.miss(record);
        self.publish();
    }

    /// Takes the message of [`head`](Self::head). `None` if it has been lost meanwhile.
    pub(super) fn take(&mut self, mut head: Head, allowance: Allowance) -> Result<Option<Message>> {
        let Head { record, frame, start, len, .. } = head;
        let tag = record.header.tag();
        if let Some((terms, view)) = head.loan.take() {
            return self.borrow(&head, terms, view, allowance);
        }
        let message = if start == 0 && len <= INLINE {
            Message::inline(tag, len, std::array::from_fn(|i| self.reader.word(record, i)))
        } else {
            let mut copy =
                PrivateCopy::new(frame.header_len, len - frame.header_len, frame.alignment)?;
            copy.push(&self.copy_header(&head));
            self.reader.copy(record, start + frame.header_len, copy.unfilled());
            // SAFETY: that has written all that was missing.
            unsafe { copy.assume_written(copy.missing()) };
            Message::private(tag, copy)
        };
        if self.reader.is_lapped() {
            return Ok(None);
        }
        self.reader.step(record);
        self.settle();
        Ok(Some(message))
    }

    /// The header that lies in a record.
    fn copy_header(&self, head: &Head) -> Vec<u8> {
        let len = head.frame.header_len;
        let mut header = Vec::with_capacity(len);
        let room: &mut [MaybeUninit<u8>] = &mut header.spare_capacity_mut()[..len];
        self.reader.copy(head.record, head.start, room);
        // SAFETY: that has written so many bytes.
        unsafe { header.set_len(len) };
        header
    }

    fn borrow(
        &mut self,
        head: &Head,
        terms: Terms,
        view: Arc<View>,
        allowance: Allowance,
    ) -> Result<Option<Message>> {
        let in_record = if terms.is_copy { Vec::new() } else { self.copy_header(head) };
        if self.reader.is_lapped() {
            return Ok(None);
        }
        let held = self.lender.held_bytes();
        let pin = Pin::new(&self.lender, view, self.reader.next_number(), terms)?;
        if self.reader.is_lossy() {
            fence(Ordering::SeqCst); // SYNC: topic-pin
            if self.is_given_up() {
                return Ok(None);
            }
        }
        let header = if terms.is_copy { pin.before(head.frame.header_len) } else { &in_record };
        let may_hold = pin.index() < allowance.max_held_loans
            && (held == 0 || held.saturating_add(terms.place.len) <= allowance.max_held_bytes);
        let tag = head.record.header.tag();
        let message = if may_hold {
            let header =
                (!header.is_empty()).then(|| PrivateCopy::of(header, &[], Alignment::WORD));
            Message::pinned(tag, Box::new(pin), header.transpose()?)
        } else {
            Message::private(tag, PrivateCopy::of(header, pin.bytes(), terms.alignment)?)
        };
        self.reader.step(head.record);
        self.publish();
        Ok(Some(message))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if !self.lender.is_forked() {
            let block = self.lender.block();
            block.store(block::STATE, state::CLOSED, Ordering::Release); // SYNC: topic-position
            self.wake_publisher();
            self.lender.forget_views();
        }
    }
}

/// Checks a record, of whose payload `words` are the first.
fn decode(record: Record, words: [u64; 5]) -> Result<(Head, Option<Terms>)> {
    let nonsense = || Error::corrupt("a record that makes no sense");
    let (kind, len) = (record.header.kind(), record.span.len);
    let (frame, start) = match kind {
        kind::DATA => (Frame { header_len: 0, alignment: Alignment::WORD }, 0),
        kind::FRAMED => (Frame::decode(words[0])?, Frame::LEN),
        kind::LOAN | kind::COPY => (Frame::decode(words[0])?, Frame::LEN + Place::LEN),
        _ => return Err(nonsense()),
    };
    let len = len.checked_sub(start).ok_or_else(nonsense)?;
    if kind != kind::COPY && frame.header_len > len {
        return Err(nonsense());
    }
    let head = Head { record, frame, start, len, loan: None };
    if matches!(kind, kind::DATA | kind::FRAMED) {
        return Ok((head, None));
    }
    let place = Place::decode(bytemuck::cast_slice(&words[1..]))?;
    let terms = Terms { place, alignment: frame.alignment, is_copy: kind == kind::COPY };
    Ok((Head { len: place.len.saturating_add(frame.header_len), ..head }, Some(terms)))
}

#[cold]
fn too_large(len: usize, limit: usize) -> Error {
    let text = format!(
        "a message of {len} bytes is over this subscriber's limit of {limit}; it counts as missed \
         and the next can be received, but raise Config::max_message, or have the publisher split it"
    );
    Error::new(ErrorKind::TooLarge, text)
}

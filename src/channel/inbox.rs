//! The receiving end of a channel.

use std::mem::MaybeUninit;

use super::borrowing::Borrowing;
use super::unpacking::Unpacking;
use super::{Message, MessageRef, Preview, Stats};
use crate::config::Options;
use crate::connection::PeerSocket;
use crate::copy::EngineStates;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::foreign::ForeignMapping;
use crate::memory::{PrivateCopy, RemoteMemory};
use crate::queue::{Consumer, Record};
use crate::sys::process::Creator;
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Deadline, cpu};
use crate::wire::alignment::Alignment;
use crate::wire::head::{Head, Offer, answer};
use crate::wire::hints::Wish;
use crate::wire::loan::{Origin, Terms};
use crate::wire::record::{INLINE, kind};
use crate::wire::segment::{self, word};

/// A whole message that is next.
pub(crate) enum Arrival {
    /// It stays in the ring until it is read.
    InPlace(Record),
    Owned(Message),
}

/// A message that goes straight into the caller's buffer.
#[derive(Default)]
pub(crate) struct Direct {
    /// Bytes filled and bytes in all, once the message has begun.
    begun: Option<(usize, usize)>,
}

impl Direct {
    pub(crate) fn has_begun(&self) -> bool {
        self.begun.is_some()
    }
}

pub(crate) struct Inbox {
    queue: Consumer,
    /// Lists the peer's segment as foreign memory, since a message may be sent on from there.
    _segment: ForeignMapping,
    creator: Creator,
    stats: Stats,
    socket: PeerSocket,
    remote: RemoteMemory,
    /// A message whose fragments are still arriving.
    assembly: Option<(Preview, PrivateCopy)>,
    /// The next message, if it has been received in advance.
    held: Option<Box<Message>>,
    /// Nothing is held and the channel has not ended, so the next record is the next message.
    is_direct: bool,
    borrowing: Borrowing,
    unpacking: Unpacking,
    answers: u64,
    max_message: usize,
    /// The last attempt found no descriptor or memory for its message. No event ends that.
    is_short_of_resources: bool,
    /// Why nothing more will arrive.
    end: Option<Error>,
}

impl Inbox {
    pub(crate) fn new(queue: Consumer, remote: RemoteMemory, options: &Options) -> Self {
        let socket = PeerSocket::new(queue.segments().socket.clone());
        Self {
            borrowing: Borrowing::new(queue.segments().clone(), &socket, options),
            unpacking: Unpacking::default(),
            _segment: ForeignMapping::new(queue.segments().peer.clone()),
            creator: Creator::current(),
            stats: Stats::default(),
            socket,
            remote,
            assembly: None,
            held: None,
            is_direct: true,
            answers: 0,
            max_message: options.max_message,
            is_short_of_resources: false,
            end: None,
            queue,
        }
    }

    #[inline(always)]
    pub(crate) fn creator(&self) -> Creator {
        self.creator
    }

    #[inline(always)]
    pub(crate) fn socket(&self) -> &PeerSocket {
        &self.socket
    }

    #[inline(always)]
    pub(crate) fn socket_mut(&mut self) -> &mut PeerSocket {
        &mut self.socket
    }

    /// The sender's private memory, and the socket that tells whether the sender still lives.
    #[inline(always)]
    pub(crate) fn remote_and_socket(&mut self) -> (&mut RemoteMemory, &PeerSocket) {
        (&mut self.remote, &self.socket)
    }

    /// Whether there may be a message. The caller has checked for a fork, here and below.
    #[inline(always)]
    pub(crate) fn has_record(&self) -> bool {
        self.queue.has_record() || self.held.is_some()
    }

    /// The same, for a spin.
    #[inline(always)]
    pub(crate) fn poll(&self) -> bool {
        self.queue.poll() || self.held.is_some()
    }

    /// The next record, if it is a whole message.
    #[inline(always)]
    pub(crate) fn whole(&self) -> Option<Record> {
        let header = self.queue.header();
        if header.kind() == kind::DATA && self.is_direct {
            self.queue.checked(header)
        } else {
            None
        }
    }

    #[inline(always)]
    fn count(&mut self, len: usize) {
        self.stats.messages_received += 1;
        self.stats.bytes_received = self.stats.bytes_received.wrapping_add(len as u64);
    }

    #[inline(always)]
    pub(crate) fn received(&self) -> u64 {
        self.stats.messages_received
    }

    #[inline(always)]
    pub(crate) fn line_after_next(&self) -> cpu::Line {
        self.queue.line_after_next()
    }

    /// Receives a whole message as an owned one.
    #[inline(always)]
    pub(crate) fn own(&mut self, record: Record) -> Result<Message> {
        if record.span.len > INLINE {
            return Ok(self.own_long(record, Alignment::WORD)?.rejoin());
        }
        let words = self.queue.payload_words(record);
        let words = std::array::from_fn(|i| words.get(i).copied().unwrap_or(0));
        self.count(record.span.len);
        self.queue.pass(record);
        // The message is made last: if a panic could drop it, it could not stay in registers.
        Ok(Message::inline(record.header.tag(), record.span.len, words))
    }

    fn own_long(&mut self, record: Record, alignment: Alignment) -> Result<Message> {
        let copy = PrivateCopy::of_body(self.queue.payload(record), alignment)
            .inspect_err(|_| self.is_short_of_resources = true)?;
        self.count(record.span.len);
        self.queue.pass(record);
        Ok(Message::private(record.header.tag(), copy))
    }

    /// Receives a loan that has no header, if its chunk is mapped and it may be held.
    #[inline]
    pub(crate) fn borrow_at_once(&mut self) -> Option<Message> {
        let header = Some(self.queue.header()).filter(|it| it.kind() == kind::LOAN)?;
        let record = self.queue.checked(header).filter(|_| self.is_direct)?;
        let (terms, rest) = Terms::decode(Origin::Buffer, self.queue.payload(record)).ok()?;
        if !rest.is_empty() || terms.header_len > 0 || terms.len > self.max_message {
            return None;
        }
        let message = Message::lent(header.tag(), self.borrowing.take_at_once(&terms)?, None);
        Some(self.report_loans(record, message, terms.len))
    }

    /// Receives a whole message in place. It counts as received even if `read` panics.
    #[inline(always)]
    pub(crate) fn read<R>(&mut self, record: Record, read: impl FnOnce(MessageRef<'_>) -> R) -> R {
        /// Frees the record's space on a panic too, which a receiver that only polls never would.
        struct Settles<'a>(&'a mut Consumer);

        impl Drop for Settles<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.settle();
            }
        }

        self.count(record.span.len);
        self.queue.step(record);
        let queue = Settles(&mut self.queue);
        read(MessageRef::new(record.header.tag(), queue.0.payload(record)))
    }

    /// Receives a whole message into `buffer`, or leaves it if that is too small.
    #[inline(always)]
    pub(crate) fn copy(&mut self, record: Record, buffer: &mut [u8]) -> Result<usize> {
        let len = record.span.len;
        if len > buffer.len() {
            return Err(Error::buffer_too_small(len, buffer.len()));
        }
        self.read(record, |message| copy_to(&message, buffer));
        Ok(len)
    }

    /// Runs a step of receiving. Finding nothing at the end, or a broken rule, ends the channel.
    fn step<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if let Some(end) = &self.end {
            return Err(end.clone());
        }
        let outcome = step(self);
        self.is_short_of_resources =
            outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::LimitReached);
        match outcome {
            Ok(None) => self.ending().map_or(Ok(None), |end| Err(self.finish(end))),
            Err(error) if error.kind() == ErrorKind::Corrupt => Err(self.finish(error)),
            other => other,
        }
    }

    /// The hang-up was read first, the goodbye is read next, and the ring last. So all that the peer
    /// did before its end is seen: its messages come before the error, and a peer that closed and
    /// then exited has not died.
    fn ending(&self) -> Option<Error> {
        let has_closed = self.queue.producer_has_closed();
        let is_over = (has_closed || self.socket.has_hung_up()) && !self.has_record();
        is_over.then(|| if has_closed { ErrorKind::Closed } else { ErrorKind::PeerDied }.into())
    }

    /// Closes the channel, which reports `end` from now on.
    pub(crate) fn finish(&mut self, end: Error) -> Error {
        if self.end.is_none() {
            crate::trace::ended("receiving", self.remote.pid(), &end);
            (self.assembly, self.held, self.is_direct) = (None, None, false);
            self.unpacking = Unpacking::default();
            self.queue.close();
            // Both a pool that waits and a peer that enters a region race with the goodbye.
            fence(Ordering::SeqCst); // SYNC: pool, and SYNC: revoke
            self.borrowing.close(&mut self.socket);
        }
        self.end.get_or_insert(end).clone()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    /// Whether the peer will send nothing more. Messages may still wait.
    pub(crate) fn sender_is_gone(&self) -> bool {
        self.has_ended() || self.socket.has_hung_up() || self.queue.producer_has_closed()
    }

    /// Whether the peer has said goodbye.
    pub(crate) fn sender_has_closed(&self) -> bool {
        self.queue.producer_has_closed()
    }

    /// Sleeps on the socket, and reads it. An error other than a limit ends the channel.
    pub(crate) fn collect(&mut self, until: Deadline) -> Result<()> {
        let collected = self.socket.collect(until);
        self.handle_notices(collected)
    }

    /// Reads a socket that a poll set has reported, with the same errors.
    pub(crate) fn drain(&mut self) -> Result<()> {
        let drained = self.socket.drain();
        self.handle_notices(drained)
    }

    fn handle_notices(&mut self, read: Result<()>) -> Result<()> {
        self.borrowing.forget(&mut self.socket);
        read.map_err(|it| if it.kind() == ErrorKind::LimitReached { it } else { self.finish(it) })
    }

    /// Grants the sender its FIFO or takes it back, if that is what the doorbell was rung for.
    pub(crate) fn answer_bell(&mut self) {
        self.queue.answer_bell();
    }

    /// Asks to be rung for the next record. Returns whether it is safe to sleep.
    pub(crate) fn arm(&mut self) -> bool {
        self.queue.arm() && self.held.is_none() && !self.sender_is_gone()
    }

    /// Tells the sender what to do after its next records, in place of a bell.
    pub(crate) fn ask(&mut self, wish: Wish) {
        self.queue.ask(wish);
    }

    /// Arms, and returns until when it is safe to sleep.
    pub(crate) fn request_wakeup(&mut self) -> Deadline {
        if self.is_short_of_resources {
            return Deadline::retry();
        }
        if self.arm() { Deadline::Never } else { Deadline::Now }
    }

    /// The first record of the next message, and what it says.
    fn head(&mut self) -> Result<Option<(Record, Head, Preview)>> {
        let Some(record) = self.queue.peek()? else { return Ok(None) };
        let (head, len) = Head::decode(record.header.kind(), self.queue.payload(record))?;
        if len > self.max_message {
            return Err(Error::corrupt("a message over the limit that it was told"));
        }
        Ok(Some((record, head, Preview { tag: record.header.tag(), len })))
    }

    /// The next message, once it has begun to arrive.
    pub(crate) fn preview(&mut self) -> Result<Option<Preview>> {
        if let Some(held) = &self.held {
            return Ok(Some(Preview { tag: held.tag(), len: held.header().len() + held.len() }));
        }
        self.step(|this| match &this.assembly {
            Some((preview, _)) => Ok(Some(*preview)),
            None => Ok(this.head()?.map(|(.., preview)| preview)),
        })
    }

    /// The next message, once it is whole.
    pub(crate) fn next(&mut self) -> Result<Option<Arrival>> {
        self.step(Self::arrive)
    }

    /// The same, as an owned one.
    pub(crate) fn next_message(&mut self) -> Result<Option<Message>> {
        match self.next()? {
            Some(Arrival::InPlace(record)) => self.own(record).map(Some),
            Some(Arrival::Owned(message)) => Ok(Some(message)),
            None => Ok(None),
        }
    }

    /// The offset in the peer's segment of the next record's header.
    pub(crate) fn next_header(&self) -> usize {
        self.queue.next_header()
    }

    /// Whether the next receive gives a message or an error. The only way to be sure of that for a
    /// long message is to receive it, so this holds it until then.
    #[inline]
    pub(crate) fn has_message(&mut self) -> bool {
        self.whole().is_some()
            || self.held.is_some()
            || match self.next() {
                Ok(Some(Arrival::Owned(message))) => {
                    (self.held, self.is_direct) = (Some(Box::new(message)), false);
                    true
                }
                other => !matches!(other, Ok(None)),
            }
    }

    fn arrive(&mut self) -> Result<Option<Arrival>> {
        let owned = |message| Some(Arrival::Owned(message));
        if let Some(held) = self.held.take() {
            self.is_direct = true;
            return Ok(owned(*held));
        }
        if self.assembly.is_none() {
            let Some((record, head, preview)) = self.head()? else { return Ok(None) };
            let copy = match head {
                Head::Data => return Ok(Some(Arrival::InPlace(record))),
                Head::Aligned(alignment) => return self.own_long(record, alignment).map(owned),
                Head::Loan(terms) => {
                    let payload = (preview.tag, self.queue.payload(record));
                    let message = self.borrowing.receive(&terms, payload, &mut self.socket)?;
                    return Ok(owned(self.report_loans(record, message, preview.len)));
                }
                Head::Parcel(envelope) => {
                    let Self { queue, unpacking, borrowing, socket, max_message, .. } = self;
                    let payload = (preview.tag, queue.payload(record));
                    let message =
                        unpacking.advance(&envelope, payload, *max_message, borrowing, socket)?;
                    borrowing.forget(socket);
                    return Ok(owned(self.report_loans(record, message, preview.len)));
                }
                Head::Start { header_len, alignment } => {
                    let copy = PrivateCopy::new(header_len, preview.len - header_len, alignment)?;
                    self.queue.pass(record);
                    copy
                }
                Head::Rendezvous(offer) => {
                    let mut copy = PrivateCopy::new(0, preview.len, offer.alignment)?;
                    if !self.pull(record, offer, copy.unfilled()) {
                        return Ok(None);
                    }
                    // SAFETY: the pull wrote all of it.
                    unsafe { copy.assume_written(preview.len) };
                    copy
                }
            };
            self.assembly = Some((preview, copy));
        }
        if let Some((_, copy)) = &mut self.assembly {
            take_fragments(&mut self.queue, copy.missing(), |bytes| copy.push(bytes))?;
        }
        let whole = self.assembly.take_if(|(_, copy)| copy.missing() == 0);
        Ok(whole.and_then(|(Preview { tag, len }, copy)| {
            self.count(len);
            owned(Message::private(tag, copy))
        }))
    }

    /// Passes the record of a message, and tells the sender that its loans have been received.
    #[inline(always)]
    fn report_loans(&mut self, record: Record, message: Message, len: usize) -> Message {
        self.stats.loans_received += message.loans();
        self.count(len);
        self.queue.step(record);
        self.queue.report(word::LOANS_RECEIVED, self.borrowing.received());
        message
    }

    /// Goes on receiving into `buffer`. With `direct`, a long message is written there as it comes,
    /// and the caller must go on until it is whole.
    pub(crate) fn next_into(
        &mut self,
        buffer: &mut [u8],
        mut direct: Option<&mut Direct>,
    ) -> Result<Option<usize>> {
        if direct.as_ref().is_none_or(|direct| !direct.has_begun()) {
            let Some(Preview { len, .. }) = self.preview()? else { return Ok(None) };
            if len > buffer.len() {
                return Err(Error::buffer_too_small(len, buffer.len()));
            }
        }
        self.step(|this| match direct.as_deref_mut() {
            Some(direct) if this.assembly.is_none() && this.is_direct => {
                this.stream_into(buffer, direct)
            }
            _ => this.arrive_into(buffer),
        })
    }

    fn arrive_into(&mut self, buffer: &mut [u8]) -> Result<Option<usize>> {
        match self.arrive()? {
            Some(Arrival::InPlace(record)) => self.copy(record, buffer).map(Some),
            Some(Arrival::Owned(message)) => {
                let (header, len) = (message.header(), message.header().len() + message.len());
                let to = buffer.get_mut(..len).ok_or_else(changed)?;
                copy_to(header, to);
                copy_to(&message, &mut to[header.len()..]);
                Ok(Some(len))
            }
            None => Ok(None),
        }
    }

    fn stream_into(&mut self, buffer: &mut [u8], direct: &mut Direct) -> Result<Option<usize>> {
        let (filled, len) = match &mut direct.begun {
            Some(begun) => begun,
            None => match self.head()? {
                Some((.., Preview { len, .. })) if len > buffer.len() => return Err(changed()),
                Some((record, Head::Start { .. }, Preview { len, .. })) => {
                    self.queue.pass(record);
                    direct.begun.insert((0, len))
                }
                Some((record, Head::Rendezvous(offer), Preview { len, .. })) => {
                    // SAFETY: the pull writes only initialised bytes.
                    let to = unsafe { &mut *(&raw mut buffer[..len] as *mut [MaybeUninit<u8>]) };
                    if !self.pull(record, offer, to) {
                        return Ok(None);
                    }
                    direct.begun.insert((len, len))
                }
                Some((record, Head::Aligned(_), _)) => return self.copy(record, buffer).map(Some),
                _ => return self.arrive_into(buffer),
            },
        };
        // The start of so long a message would have left the cache before its end has come.
        let copy = if *len >= cpu::uncached_len() { cpu::copy_past_cache } else { cpu::copy };
        take_fragments(&mut self.queue, *len - *filled, |bytes| {
            let to = &mut buffer[*filled..][..bytes.len()];
            // SAFETY: both have that length, and `to` is exclusive.
            unsafe { copy(bytes.as_ptr(), to.as_mut_ptr(), bytes.len()) };
            *filled += bytes.len();
        })?;
        Ok((filled == len).then(|| {
            self.count(*len);
            *len
        }))
    }

    /// Copies a message out of the sender's memory, and answers. If that fails, fragments follow.
    fn pull(&mut self, record: Record, offer: Offer, into: &mut [MaybeUninit<u8>]) -> bool {
        let read = if offer.is_private { RemoteMemory::read } else { RemoteMemory::read_uncached };
        let (start, len) = (into.as_mut_ptr().cast(), into.len());
        // SAFETY: `into` is exclusive, and has that length.
        let engine = unsafe { read(&mut self.remote, offer.address, start, len, offer.forced) };
        // A sender that has left may have freed the bytes, or another process may have its pid.
        fence(Ordering::Acquire); // SYNC: pull
        let is_pulled =
            engine.is_some() && !self.queue.producer_has_closed() && !self.socket.ask_for_hang_up();
        self.publish_engine_states();
        self.stats.single_copies_made += u64::from(is_pulled);
        self.answers += answer::NEXT;
        self.queue.step(record);
        let answer = if is_pulled { answer::PULLED } else { answer::DECLINED };
        self.queue.report(word::ANSWER, self.answers + answer);
        is_pulled
    }

    /// Tries the engines on the peer's memory, and tells the peer.
    pub(crate) fn probe(&mut self) -> EngineStates {
        let engine_states = self.remote.probe();
        self.publish_engine_states();
        engine_states
    }

    fn publish_engine_states(&self) {
        // Relaxed: an answer publishes them where it matters.
        let bits = self.remote.engine_states().to_bits();
        self.queue.segments().own.store(segment::ENGINE_STATES, bits.into(), Ordering::Relaxed);
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats { wakeups_sent: self.queue.doorbells_rung(), ..self.stats }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if !self.creator.is_forked() {
            self.finish(ErrorKind::Closed.into());
        }
    }
}

fn changed() -> Error {
    Error::corrupt("a record that changed while it was read")
}

#[inline(always)]
fn copy_to(bytes: &[u8], buffer: &mut [u8]) {
    let to = &mut buffer[..bytes.len()];
    // SAFETY: both have that length, and `to` is exclusive.
    unsafe { cpu::copy(bytes.as_ptr(), to.as_mut_ptr(), bytes.len()) };
}

/// Passes the fragments that have arrived to `take`. It stops after about as many bytes as the queue
/// holds, so that a fast sender cannot keep an endpoint from its other peers.
fn take_fragments(queue: &mut Consumer, missing: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
    let mut taken = 0;
    while taken < missing.min(queue.capacity()) {
        let Some(record) = queue.peek()? else { break };
        if record.header.kind() != kind::FRAGMENT
            || !(1..=missing - taken).contains(&record.span.len)
        {
            return Err(Error::corrupt("a fragment that does not belong to its message"));
        }
        take(queue.payload(record));
        taken += record.span.len;
        queue.pass(record);
    }
    Ok(())
}

//! The sending member of a topic.

use std::ffi::CString;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::PublisherId;
use super::audience::{Audience, Laggard, Log};
use super::loans::pool_of;
use super::meeting::{Meeting, TopicName};
use super::member::{Member, patience};
use super::reservation::{Reservation, Reserved};
use super::writer::Writer;
use crate::channel::{Body, Parts, Payload};
use crate::config::{Config, Options};
use crate::connection::Served;
use crate::connection::shapes;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buf, BufMut};
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Deadline, Descriptor, SharedFile, page_size, process};
use crate::tuning::{
    MAX_COPIED_BUFFER, MAX_RECORD, MIN_HISTORY_RECORD, MIN_LOG_SIZE, PUBLISHER_PATIENCE,
};
use crate::wait::{self, Backoff, EventLoopSource, Waitable};
use crate::wire::LINE;
use crate::wire::alignment::Alignment;
use crate::wire::label::{Kind, Label};
use crate::wire::record::{OVERHEAD, Span};
use crate::wire::topic::{Frame, Layout, MAGIC, Part, Place, block, kind, word};

/// Sends messages to all subscribers of a topic.
///
/// Each message is written once, into a log that they all read. A send waits only if a subscriber
/// with [`Delivery::Every`](super::Delivery::Every) is a whole log behind. With no subscriber it
/// succeeds, and the message is kept only as [history](Config::history).
pub struct Publisher {
    writer: Writer,
    /// The longest payload of a record.
    max_record: usize,
    member: Member<Audience>,
    stall: Stall,
    /// How often this has announced a sleep.
    epoch: u64,
    id: PublisherId,
    backoff: Backoff,
    event_loop: EventLoopSource,
}

/// What the last attempt was waiting for.
enum Stall {
    Nothing,
    /// A subscriber has to read on.
    Laggard(Laggard),
    /// A subscriber has to come.
    Meeting,
    /// Subscribers have to answer, or this time has to pass.
    Answers(Deadline),
    /// Descriptors could not be sent, and no event tells when they can.
    Descriptors,
}

impl Waitable for Publisher {
    fn is_ready(&self) -> bool {
        self.member.has_changed()
            || match &self.stall {
                Stall::Nothing => true,
                Stall::Laggard(laggard) => laggard.has_caught_up(),
                Stall::Meeting | Stall::Answers(_) | Stall::Descriptors => false,
            }
    }

    fn arm(&mut self) -> Deadline {
        if let Stall::Laggard(laggard) = &self.stall {
            self.epoch += 1;
            laggard.block.store(block::PUBLISHER_SLEEP, self.epoch, Ordering::Relaxed);
            fence(Ordering::SeqCst); // SYNC: topic-room
        }
        match self.stall {
            _ if self.is_ready() => Deadline::Now,
            Stall::Descriptors => Deadline::retry(),
            Stall::Answers(patience) => patience,
            _ => Deadline::Never,
        }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.member.descriptor())
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.member.wait_for_events(until)
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        matches!(self.stall, Stall::Nothing | Stall::Laggard(_)).then_some(&mut self.backoff)
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        let text = match self.stall {
            _ if timeout.kind() == ErrorKind::WouldBlock => return timeout,
            Stall::Laggard(_) => {
                "a subscriber with Delivery::Every has stayed a whole log behind; have it receive, \
                 give it another delivery, or allow more time"
            }
            Stall::Descriptors => {
                "a subscriber has left too much unread on its socket, or this user has more \
                 descriptors in flight than RLIMIT_NOFILE allows; let stopped subscribers run, or \
                 raise that (ulimit -n)"
            }
            _ => "too few subscribers have come; start them, check the name, or allow more time",
        };
        Error::new(timeout.kind(), text)
    }
}

/// The size of the ring and of its longest record. The history then fits in a quarter of the ring.
fn sizes(options: &Options) -> (usize, usize) {
    let least = 4 * options.history * (MIN_HISTORY_RECORD + OVERHEAD);
    let least = if least == 0 { MIN_LOG_SIZE } else { least.max(4 * MIN_LOG_SIZE) };
    let ring = options.fifo_size.max(least);
    let share = (ring / 4).checked_div(options.history).map_or(ring, |share| share - OVERHEAD);
    (ring, share.min(ring / 8).min(MAX_RECORD) / LINE * LINE)
}

fn create_log(name: &TopicName, ring_size: usize, options: &Options) -> Result<Log> {
    let (layout, shape) = (Layout::new(ring_size)?, options.shapes.as_deref().unwrap_or(&[]));
    let label = CString::new(Label::encode(Kind::Topic, name.as_str(), None));
    let len = (layout.shape() + shapes::space(shape)).next_multiple_of(page_size());
    let file = SharedFile::create(&label.unwrap_or_default(), len, None)?;
    let (mapping, publisher) = (file.map_writable()?, process::random());
    for (word, value) in [
        (word::PUBLISHER, publisher),
        (word::RING_SIZE, ring_size as u64),
        (word::HISTORY, options.history as u64),
        (word::MAGIC, MAGIC),
    ] {
        mapping.store(word, value, Ordering::Relaxed);
    }
    shapes::write(&mapping, layout.shape(), shape);
    Ok(Log { file, mapping, layout, publisher })
}

impl Publisher {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`. Every
    /// subscriber that is there gets all that this publisher sends.
    ///
    /// # Errors
    /// `InvalidInput` for a bad name, and `LimitReached` if the topic has 128 publishers. If there
    /// are subscribers and none of them can be met, the error says why: `PermissionDenied` for
    /// another user's, or `TypeMismatch`.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &Config::new())
    }

    /// Like [`open`](Self::open). It follows [`Config::history`], [`Config::fifo_size`] for the size
    /// of its log, [`Config::max_lent_bytes`] and [`Config::background_thread`].
    ///
    /// # Errors
    /// As for [`open`](Self::open). `TimedOut` if a lossless subscriber cannot be sent the log within
    /// [`Config::timeout`], because it has been stopped while thousands of publishers came.
    pub fn open_with(name: &str, config: &Config) -> Result<Self> {
        let (mut publisher, timeout) = Self::begin(name, config)?;
        wait::block(&mut publisher, timeout, Self::poll_calls)?;
        wait::block(&mut publisher, Duration::MAX, Self::poll_answers)?;
        publisher.finish_opening().map(|()| publisher)
    }

    /// The first step of opening. It also returns the timeout for the second.
    pub(crate) fn begin(name: &str, config: &Config) -> Result<(Self, Duration)> {
        let (name, options) = (TopicName::new(name)?, config.resolve_for_log()?);
        let (ring_size, max_record) = sizes(&options);
        let log = create_log(&name, ring_size, &options)?;
        let (writer, id) =
            (Writer::new(log.mapping.clone(), log.layout), PublisherId(log.publisher));
        let audience = Audience::new(Meeting::join(name, Part::Publisher, &options)?, log)?;
        let publisher = Self {
            writer,
            max_record,
            member: Member::new(audience, &options)?,
            stall: Stall::Nothing,
            epoch: 0,
            id,
            backoff: Backoff::new(options.spin),
            event_loop: EventLoopSource::default(),
        };
        Ok((publisher, options.timeout.unwrap_or(Duration::MAX)))
    }

    pub(crate) fn poll_calls(&mut self) -> Result<Option<()>> {
        self.stall = Stall::Descriptors;
        Ok((!self.member.look().owes_lossless_call()?).then_some(()))
    }

    /// The first attempt starts the time that subscribers have for their answers.
    pub(crate) fn poll_answers(&mut self) -> Result<Option<()>> {
        let until = match self.stall {
            Stall::Answers(until) => until,
            _ => patience(PUBLISHER_PATIENCE),
        };
        self.stall = Stall::Answers(until);
        Ok((self.member.look().has_all_answers() || until.has_passed()).then_some(()))
    }

    pub(crate) fn finish_opening(&mut self) -> Result<()> {
        self.stall = Stall::Nothing;
        self.member.look().finish_opening()
    }

    /// Sends a message to every subscriber. A [`Buf`] of this process's own pool is lent to them
    /// all. A [`Handover`](crate::Handover), or a buffer that is itself on loan, is copied.
    ///
    /// After `Ok` the message is there for them even if this process is killed. After `Err` none of
    /// it is. Subscribers that come, go or die are no error.
    ///
    /// # Errors
    /// `LimitReached` if there is no memory for the copy of a long message, and `InvalidInput` for
    /// a [`Parcel`](crate::Parcel) with attachments.
    #[inline(always)]
    pub fn send(&mut self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::MAX)
    }

    /// Sends a whole message of any length, or fails with `WouldBlock` and sends nothing.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `WouldBlock`.
    #[inline(always)]
    pub fn try_send(&mut self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::ZERO)
    }

    /// Sends a whole message of any length, or fails with `TimedOut` and sends nothing.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `TimedOut`.
    #[inline(always)]
    pub fn send_timeout(&mut self, payload: impl Payload, timeout: Duration) -> Result<()> {
        let parts = Parts::of(&payload);
        if let Body::Bytes(bytes) = parts.body
            && parts.header.is_empty()
            && parts.alignment == Alignment::WORD
            && let Some(span) = self.claim_at_once(bytes.len())
        {
            self.writer.write(span, 0, bytes);
            self.commit(span, kind::DATA, parts.tag);
            return Ok(());
        }
        // A copy, so that the fast path need not put its own in memory.
        self.send_slowly(&{ parts }, timeout)
    }

    #[inline(always)]
    fn claim_at_once(&mut self, len: usize) -> Option<Span> {
        if len > self.max_record
            || self.member.creator().is_forked()
            || self.member.is_maintenance_due()
        {
            return None;
        }
        self.writer.claim_at_once(len)
    }

    #[inline(always)]
    pub(super) fn commit(&mut self, span: Span, kind: u8, tag: u8) {
        if self.writer.commit(span, kind, tag) {
            self.wake_sleepers();
        }
    }

    #[cold]
    fn wake_sleepers(&self) {
        self.member.shared().lock().wake_sleepers();
    }

    /// Repeats an attempt that may have to wait. Callers are answered first, so that one whose
    /// `open` has returned misses nothing that is sent afterwards.
    fn wait<T>(
        &mut self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.member.creator().check()?;
        wait::block(self, timeout, |this| {
            if this.member.maintain() {
                this.member.shared().lock().expect_fast_sends();
            }
            this.stall = Stall::Nothing;
            attempt(this)
        })
    }

    fn send_slowly(&mut self, parts: &Parts<'_>, timeout: Duration) -> Result<()> {
        parts.check_owner()?;
        if let Body::Handover(_) | Body::Parcel(_) = parts.body {
            return parts.send_copy(|parts| self.send_slowly(parts, timeout));
        }
        let frame = Frame { header_len: parts.header.len(), alignment: parts.body_alignment() };
        let len = parts.len();
        if let Body::Lent(buffer) = parts.body
            && (len > MAX_COPIED_BUFFER || frame.header_len > 0)
            && buffer.own_pool().is_some()
            && buffer.offset().is_multiple_of(8)
            && Frame::LEN + Place::LEN + frame.header_len <= self.max_record
        {
            let loan =
                Loan { kind: kind::LOAN, tag: parts.tag, frame, header: parts.header, buffer };
            return self.wait(timeout, |this| this.lend(&loan));
        }
        let is_plain = frame == Frame { header_len: 0, alignment: Alignment::WORD };
        let (kind, start) = if is_plain { (kind::DATA, 0) } else { (kind::FRAMED, Frame::LEN) };
        if len > self.max_record - start {
            return self.send_copy(parts, frame, timeout);
        }
        let span = self.wait(timeout, |this| Ok(this.claim(start + len)))?;
        self.writer.write(span, 0, &frame.encode().to_ne_bytes()[..start]);
        parts.gather(|at, run| self.writer.write(span, start + at, run));
        self.commit(span, kind, parts.tag);
        self.finish_slow_send();
        Ok(())
    }

    fn claim(&mut self, len: usize) -> Option<Span> {
        let claimed = self.member.look().claim(&mut self.writer, len);
        claimed.map_err(|it| self.stall = it.map_or(Stall::Nothing, Stall::Laggard)).ok()
    }

    /// While a pool may be waiting for a buffer to leave the history, every send has to tell it.
    pub(super) fn finish_slow_send(&mut self) {
        if self.member.shared().lock().handle_send() {
            self.writer.forget_room();
        }
    }

    /// Memory for the copy of a long message, once it could be lent without a wait.
    fn spill(&mut self, len: usize, alignment: Alignment) -> Result<Option<BufMut>> {
        let has_room = self.member.look().make_room_for_loan(len);
        if let Err(laggard) = has_room {
            self.stall = Stall::Laggard(laggard);
            return Ok(None);
        }
        if self.claim(Frame::LEN + Place::LEN).is_none() {
            return Ok(None);
        }
        let pool = self.member.shared().lock().spill_pool()?;
        pool.alloc_aligned(len, alignment.bytes()).map(Some)
    }

    fn send_copy(&mut self, parts: &Parts<'_>, frame: Frame, timeout: Duration) -> Result<()> {
        let start = frame.header_len.next_multiple_of(frame.alignment.bytes());
        let (len, mut copy) = (parts.len(), None);
        self.wait(timeout, |this| {
            if copy.is_none() {
                let padding = start - frame.header_len;
                let buffer = this.spill(len.saturating_add(padding), frame.alignment)?;
                copy = buffer.map(|mut buffer| {
                    let write =
                        |at, run: &[u8]| buffer[padding + at..][..run.len()].copy_from_slice(run);
                    parts.gather(write);
                    buffer.freeze().slice(start..)
                });
            }
            let Some(buffer) = &copy else { return Ok(None) };
            this.lend(&Loan { kind: kind::COPY, tag: parts.tag, frame, header: &[], buffer })
        })
    }

    /// Sends a reservation that was too long for a record.
    pub(super) fn commit_copy(&mut self, buffer: &Buf, tag: u8, timeout: Duration) -> Result<()> {
        let frame = Frame { header_len: 0, alignment: Alignment::WORD };
        self.wait(timeout, |this| {
            this.lend(&Loan { kind: kind::COPY, tag, frame, header: &[], buffer })
        })
    }

    /// All of it happens under the lock, so that no subscriber comes between the sharing of the
    /// chunk and the commit.
    fn lend(&mut self, loan: &Loan<'_>) -> Result<Option<()>> {
        let (buffer, holder) = (loan.buffer, Arc::downgrade(self.member.shared()));
        let mut audience = self.member.look();
        let room = audience.make_room_for_loan(buffer.size()).map_err(Some);
        let len = Frame::LEN + Place::LEN + loan.header.len();
        let span = match room.and_then(|()| audience.claim(&mut self.writer, len)) {
            Ok(span) => span,
            Err(laggard) => {
                self.stall = laggard.map_or(Stall::Nothing, Stall::Laggard);
                return Ok(None);
            }
        };
        let (loans, subscriptions) = audience.lending(buffer.size());
        let (chunk, is_new) = loans.slot_of(buffer);
        if is_new && loan.kind == kind::LOAN {
            pool_of(buffer).add_holder(holder);
        }
        if !loans.share(chunk, buffer, subscriptions)? {
            self.stall = Stall::Descriptors;
            return Ok(None);
        }
        let place = Place { chunk, offset: buffer.offset(), len: buffer.size() };
        self.writer.write(span, 0, &loan.frame.encode().to_ne_bytes());
        self.writer.write(span, Frame::LEN, bytemuck::bytes_of(&place.encode()));
        self.writer.write(span, Frame::LEN + Place::LEN, loan.header);
        let has_sleepers = self.writer.commit(span, loan.kind, loan.tag);
        loans.push(self.writer.sent(), chunk, buffer);
        if has_sleepers {
            audience.wake_sleepers();
        }
        if audience.handle_send() {
            self.writer.forget_room();
        }
        Ok(Some(()))
    }

    /// Waits for room for a message of `len` bytes, which the caller then writes in place.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::MAX)
    }

    /// Like [`reserve`](Self::reserve), but it does not wait.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve), and `WouldBlock`.
    #[inline(always)]
    pub fn try_reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::ZERO)
    }

    /// Like [`reserve`](Self::reserve), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve), and `TimedOut`.
    #[inline(always)]
    pub fn reserve_timeout(&mut self, len: usize, timeout: Duration) -> Result<Reservation<'_>> {
        let reserved = self.make_reservation(len, timeout)?;
        Ok(Reservation::new(self, reserved, timeout))
    }

    #[inline(always)]
    pub(crate) fn make_reservation(&mut self, len: usize, timeout: Duration) -> Result<Reserved> {
        match self.claim_at_once(len) {
            Some(span) => Ok(Reserved::Ring(span)),
            None => self.reserve_slowly(len, timeout),
        }
    }

    fn reserve_slowly(&mut self, len: usize, timeout: Duration) -> Result<Reserved> {
        if len > self.max_record {
            let buffer = self.wait(timeout, |this| this.spill(len, Alignment::LINE))?;
            return Ok(Reserved::Spill(Box::new(buffer)));
        }
        self.wait(timeout, |this| Ok(this.claim(len))).map(Reserved::Slow)
    }

    #[inline(always)]
    pub(super) fn writer(&self) -> &Writer {
        &self.writer
    }

    #[inline(always)]
    pub(super) fn writer_mut(&mut self) -> &mut Writer {
        &mut self.writer
    }

    #[inline(always)]
    pub(super) fn check_creator(&self) -> Result<()> {
        self.member.creator().check()
    }

    /// How many subscribers there are now. It is 0 in a forked child.
    pub fn subscribers(&self) -> usize {
        if self.member.creator().is_forked() {
            return 0;
        }
        self.member.shared().serve();
        self.member.shared().lock().count()
    }

    /// Waits until there are at least `count` subscribers.
    ///
    /// # Errors
    /// Only `Forked`.
    pub fn wait_for_subscribers(&mut self, count: usize) -> Result<()> {
        self.wait_for_subscribers_timeout(count, Duration::MAX)
    }

    /// Like [`wait_for_subscribers`](Self::wait_for_subscribers), but it does not wait.
    ///
    /// # Errors
    /// `WouldBlock` if there are fewer.
    pub fn try_wait_for_subscribers(&mut self, count: usize) -> Result<()> {
        self.wait_for_subscribers_timeout(count, Duration::ZERO)
    }

    /// Like [`wait_for_subscribers`](Self::wait_for_subscribers), but no longer than `timeout`.
    ///
    /// # Errors
    /// `TimedOut` if there are still fewer.
    pub fn wait_for_subscribers_timeout(&mut self, count: usize, timeout: Duration) -> Result<()> {
        self.wait(timeout, |this| {
            this.member.shared().serve();
            this.stall = Stall::Meeting;
            Ok((this.member.look().count() >= count).then_some(()))
        })
    }

    /// What subscribers know this publisher as.
    pub fn id(&self) -> PublisherId {
        self.id
    }

    /// How many messages it has sent.
    pub fn sent(&self) -> u64 {
        self.writer.sent()
    }

    /// After a call that said `WouldBlock`: asks for the descriptor to become readable when that
    /// call may succeed. Returns whether it is now safe to sleep on it. If not, call again.
    pub fn arm(&mut self) -> bool {
        !self.member.creator().is_forked() && wait::arm_event_loop(self, |this| &this.event_loop)
    }
}

#[cfg(fuzzing)]
impl Publisher {
    pub(crate) fn log(&self) -> (crate::sys::Mapping, Layout) {
        self.writer.log()
    }

    pub(crate) fn send_record(&mut self, kind: u8, payload: &[u8]) {
        if let Some(span) =
            (payload.len() <= self.max_record).then(|| self.claim(payload.len())).flatten()
        {
            self.writer.write(span, 0, payload);
            self.commit(span, kind, 0);
        }
    }
}

/// A message whose body stays in a pool.
struct Loan<'a> {
    kind: u8,
    tag: u8,
    frame: Frame,
    /// What goes into the record. A copy has its header before its body.
    header: &'a [u8],
    buffer: &'a Buf,
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if !self.member.creator().is_forked() {
            self.member.stop_service();
            self.member.look().close();
        }
    }
}

wait::pollable!(Publisher, |publisher| publisher.event_loop.descriptor(publisher));

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("id", &self.id).finish_non_exhaustive()
    }
}

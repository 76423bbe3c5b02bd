//! The receiving member of a topic.

use std::fmt;
use std::time::Duration;

use super::feeds::Feeds;
use super::member::patience;
use super::reader::Record;
use super::{Delivery, Event, PublisherId};
use crate::channel::{Message, MessageRef};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::PrivateCopy;
use crate::sys::{Deadline, Descriptor};
use crate::tuning::SUBSCRIBER_PATIENCE;
use crate::wait::{self, Backoff, EventLoopSource, Polled, Source, Waitable};
use crate::wire::alignment::Alignment;
use crate::wire::record::INLINE;

/// Receives the messages of all publishers of a topic.
///
/// Those of one publisher arrive in order, and publishers that have messages take turns. A topic
/// has no end: when the last publisher has gone, a receive waits for the next to come. As an
/// [`Iterator`] it waits for each message.
pub struct Subscriber {
    feeds: Feeds,
    event_loop: EventLoopSource,
    /// When `open` stops waiting for answers. It is `Never` afterwards.
    patience: Deadline,
}

/// A message that has been received, or that is certain to be.
enum Arrival {
    /// The index of a feed, and a record that stays in its log until it is read.
    InPlace((usize, Record)),
    Owned(Message),
}

impl Subscriber {
    /// Joins the topic with this name, or in the folder at this path if it has a `/`.
    ///
    /// From then on the subscriber gets each publisher's [history](Config::history) and all its later
    /// messages. A publisher that is stopped delays this call by 100 ms, and is met when it runs
    /// again; see [`unanswered`](Self::unanswered).
    ///
    /// # Errors
    /// `InvalidInput` for a bad name. `LimitReached` if the topic has 1,024 lossless subscribers, or
    /// as many lossy ones, and this is another. If there are publishers and none of them can be met,
    /// the error says why: `PermissionDenied` for another user's, or `TypeMismatch`.
    pub fn open(name: &str, delivery: Delivery) -> Result<Self> {
        Self::open_with(name, delivery, &Config::new())
    }

    /// Like [`open`](Self::open). It follows [`Config::max_message`], [`Config::max_held_loans`],
    /// [`Config::max_held_bytes`] and [`Config::background_thread`].
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn open_with(name: &str, delivery: Delivery, config: &Config) -> Result<Self> {
        let mut subscriber = Self::begin(name, delivery, config)?;
        wait::block(&mut subscriber, Duration::MAX, Self::poll_answers)?;
        subscriber.finish_opening().map(|()| subscriber)
    }

    pub(crate) fn begin(name: &str, delivery: Delivery, config: &Config) -> Result<Self> {
        let feeds = Feeds::open(name, delivery, &config.resolve()?)?;
        let patience = patience(SUBSCRIBER_PATIENCE);
        Ok(Self { feeds, event_loop: EventLoopSource::default(), patience })
    }

    pub(crate) fn poll_answers(&mut self) -> Result<Option<()>> {
        Ok(self.feeds.poll_answers().or_else(|| self.patience.has_passed().then_some(())))
    }

    pub(crate) fn finish_opening(&mut self) -> Result<()> {
        self.patience = Deadline::Never;
        self.feeds.finish_opening()
    }

    /// Waits for the next message.
    ///
    /// # Errors
    /// After each of these, receiving can go on. `TooLarge` for a message over
    /// [`Config::max_message`], which counts as missed. `Corrupt` for a faulty publisher, which is
    /// dropped. `TypeMismatch` for a publisher of another type, if there is no other publisher.
    /// `LimitReached` if descriptors or memory are lacking. The publisher or the message then waits.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Message> {
        self.recv_timeout(Duration::MAX)
    }

    /// The next message, or `WouldBlock` if there is none yet.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Message> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for the next message, but no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `TimedOut`.
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message> {
        match self.feeds.whole(timeout) {
            Some((feed, record)) if record.span.len <= INLINE => Ok(feed.take_inline(record)),
            Some((feed, record)) => {
                // If there is no memory for the copy, the slow path meets that too, and handles it.
                let bytes = feed.reader().payload(record);
                let Ok(copy) = PrivateCopy::of(&[], bytes, Alignment::WORD) else {
                    return Ok(self.recv_slowly(timeout)?.rejoin());
                };
                Ok(feed.read(record, |message| Message::private(message.tag(), copy)))
            }
            None => Ok(self.recv_slowly(timeout)?.rejoin()),
        }
    }

    fn wait<T>(
        &mut self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Feeds) -> Result<Option<T>>,
    ) -> Result<T> {
        self.feeds.creator().check()?;
        wait::block(&mut self.feeds, timeout, &mut attempt)
    }

    fn recv_slowly(&mut self, timeout: Duration) -> Result<Message> {
        self.wait(timeout, |feeds| {
            feeds.ignore_events();
            while let Some((index, head)) = feeds.find()? {
                if let found @ Some(_) = feeds.take(index, head)? {
                    return Ok(found);
                }
            }
            Ok(None)
        })
    }

    /// Waits for a message of at most `room` bytes. A longer one is an error, and stays.
    fn arrive(&mut self, room: usize, timeout: Duration) -> Result<Arrival> {
        self.wait(timeout, |feeds| {
            feeds.ignore_events();
            while let Some((index, head)) = feeds.find()? {
                if head.len() > room {
                    return Err(Error::buffer_too_small(head.len(), room));
                }
                if let Some(in_place) = feeds.in_place(index, &head) {
                    return Ok(Some(Arrival::InPlace(in_place)));
                }
                if let Some(message) = feeds.take(index, head)? {
                    return Ok(Some(Arrival::Owned(message)));
                }
            }
            Ok(None)
        })
    }

    /// Waits for the next message, and lets `read` see it. With [`Delivery::Every`] that is where the
    /// publisher wrote it. The other kinds get a copy, since their records can be overwritten.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv).
    #[inline(always)]
    pub fn recv_with<R>(&mut self, read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R> {
        self.recv_with_timeout(Duration::MAX, read)
    }

    /// Like [`recv_with`](Self::recv_with), but it does not wait.
    ///
    /// # Errors
    /// As for [`recv_with`](Self::recv_with), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv_with<R>(&mut self, read: impl FnOnce(MessageRef<'_>) -> R) -> Result<R> {
        self.recv_with_timeout(Duration::ZERO, read)
    }

    /// Like [`recv_with`](Self::recv_with), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv_with`](Self::recv_with), and `TimedOut`.
    #[inline(always)]
    pub fn recv_with_timeout<R>(
        &mut self,
        timeout: Duration,
        read: impl FnOnce(MessageRef<'_>) -> R,
    ) -> Result<R> {
        self.read(usize::MAX, timeout, read)
    }

    #[inline(always)]
    fn read<R>(
        &mut self,
        room: usize,
        timeout: Duration,
        read: impl FnOnce(MessageRef<'_>) -> R,
    ) -> Result<R> {
        let (feed, record) = match self.feeds.whole(timeout) {
            Some((feed, record)) if record.span.len <= room => (feed, record),
            _ => match self.arrive(room, timeout)? {
                Arrival::InPlace((index, record)) => (self.feeds.feed(index), record),
                Arrival::Owned(message) => return Ok(read(message.as_message_ref())),
            },
        };
        Ok(feed.read(record, read))
    }

    /// Waits for the next message, copies it to the start of `buffer` and returns its length. A
    /// header comes before its body.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `BufferTooSmall`. The message then stays, and
    /// [`Error::needed`] gives its length.
    #[inline(always)]
    pub fn recv_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_into_timeout(buffer, Duration::MAX)
    }

    /// Like [`recv_into`](Self::recv_into), but it does not wait.
    ///
    /// # Errors
    /// As for [`recv_into`](Self::recv_into), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_into_timeout(buffer, Duration::ZERO)
    }

    /// Like [`recv_into`](Self::recv_into), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv_into`](Self::recv_into), and `TimedOut`.
    #[inline(always)]
    pub fn recv_into_timeout(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<usize> {
        self.read(buffer.len(), timeout, |message| {
            let (header, body) = buffer.split_at_mut(message.header().len());
            header.copy_from_slice(message.header());
            body[..message.len()].copy_from_slice(&message);
            header.len() + message.len()
        })
    }

    /// Waits for the next message, or for a publisher to come or go.
    ///
    /// The first such call reports the publishers that are there as having joined. So does the first
    /// after any other kind of receive, since those discard comings and goings.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv).
    pub fn recv_event(&mut self) -> Result<Event> {
        self.recv_event_timeout(Duration::MAX)
    }

    /// Like [`recv_event`](Self::recv_event), but it does not wait.
    ///
    /// # Errors
    /// As for [`recv_event`](Self::recv_event), and `WouldBlock`.
    pub fn try_recv_event(&mut self) -> Result<Event> {
        self.recv_event_timeout(Duration::ZERO)
    }

    /// Like [`recv_event`](Self::recv_event), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv_event`](Self::recv_event), and `TimedOut`.
    pub fn recv_event_timeout(&mut self, timeout: Duration) -> Result<Event> {
        self.wait(timeout, Feeds::next_event)
    }

    /// Iterates over the messages that are there already.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Result<Message>> {
        std::iter::from_fn(|| {
            let received = self.try_recv();
            Self::item(received)
        })
    }

    /// What an iterator or a stream gives for the outcome of a receive.
    pub(crate) fn item<T>(received: Result<T>) -> Option<Result<T>> {
        match received.as_ref().map_err(Error::kind) {
            Err(ErrorKind::WouldBlock | ErrorKind::Forked) => None,
            _ => Some(received),
        }
    }

    /// How many messages it has skipped so far, exactly. They count once it has gone past them, so
    /// when it has received all that there is, received and missed add up to what was sent.
    ///
    /// Only publishers that it has met count. While a lossy subscriber is stopped, it has room for 64
    /// new ones, and never meets a further one that leaves before it runs again.
    pub fn missed(&self) -> u64 {
        self.feeds.missed()
    }

    /// The publisher of the last message that was received.
    pub fn last_publisher(&self) -> Option<PublisherId> {
        self.feeds.last()
    }

    /// How many publishers there are now, of those that have answered. It is 0 in a forked child.
    pub fn publishers(&mut self) -> usize {
        if self.feeds.creator().is_forked() { 0 } else { self.feeds.publishers() }
    }

    /// How many of the publishers that were there at [`open`](Self::open) have still not answered,
    /// because they are stopped, or have no thread and have made no call since.
    pub fn unanswered(&self) -> usize {
        if self.feeds.creator().is_forked() { 0 } else { self.feeds.unanswered() }
    }

    /// Asks for the descriptor to become readable with the next message. Returns whether it is now
    /// safe to sleep on it. If not, receive first.
    pub fn arm(&mut self) -> bool {
        !self.feeds.creator().is_forked() && wait::arm_event_loop(self, |this| &this.event_loop)
    }
}

impl Waitable for Subscriber {
    #[inline]
    fn is_ready(&self) -> bool {
        self.feeds.is_ready()
    }

    fn arm(&mut self) -> Deadline {
        self.feeds.arm().min(self.patience)
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.feeds.descriptor()
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.feeds.wait_for_events(until)
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        self.feeds.backoff()
    }

    fn queues(&self) -> usize {
        self.feeds.queues()
    }
}

impl Source for Subscriber {
    fn has_item(&mut self, descriptor: Polled) -> bool {
        if descriptor == Polled::Readable {
            // If this fails, so does the next sleep, which reports it.
            let _ = self.feeds.wait_for_events(Deadline::Now);
        }
        self.feeds.has_item()
    }

    fn is_forked(&self) -> bool {
        self.feeds.creator().is_forked()
    }
}

wait::selectable!(Subscriber);
wait::pollable!(Subscriber, |subscriber| subscriber.event_loop.descriptor(subscriber));

impl Iterator for Subscriber {
    type Item = Result<Message>;

    #[inline]
    fn next(&mut self) -> Option<Result<Message>> {
        Self::item(self.recv())
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("missed", &self.missed()).finish_non_exhaustive()
    }
}

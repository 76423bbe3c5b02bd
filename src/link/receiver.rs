//! The receiving half of a link.

use std::fmt;
use std::time::Duration;

use crate::channel::{Arrival, Direct, Inbox, Message, MessageRef, Preview, Stats};
use crate::config::{Engine, Options};
use crate::copy::EngineChoice;
use crate::error::{ErrorKind, Result};
use crate::queue::Record;
use crate::sys::{Credentials, Deadline, Descriptor};
use crate::wait::{self, Backoff, EventLoopSource, Interval, Polled, Source, Waitable};

/// The receiving half of a [`Link`](super::Link). Dropping it closes this direction.
///
/// After the last message, every call fails with [`Closed`](ErrorKind::Closed) or
/// [`PeerDied`](ErrorKind::PeerDied).
///
/// As an [`Iterator`] it waits for each message, and ends when the peer has closed. A death is its
/// last item, as an error.
///
/// ```
/// let (mut link, peer) = fastbox::Link::pair()?;
/// link.send("hello")?;
/// drop(link);
/// let (_, receiver) = peer.split();
/// for message in receiver {
///     assert_eq!(message?, "hello");
/// }
/// # Ok::<(), fastbox::Error>(())
/// ```
pub struct Receiver {
    inbox: Inbox,
    backoff: Backoff,
    /// When a receiver that never sleeps next checks for a hang-up.
    hang_up_check: Interval,
    event_loop: EventLoopSource,
    engine: Option<Engine>,
    credentials: Credentials,
    has_reported_end: bool,
}

impl Waitable for Receiver {
    #[inline]
    fn is_ready(&self) -> bool {
        self.inbox.has_record()
    }

    fn arm(&mut self) -> Deadline {
        self.inbox.request_wakeup()
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.inbox.socket().descriptor())
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        let collected = self.inbox.collect(until);
        // The messages ahead of a descriptor that cannot be received can still be read.
        if self.inbox.has_record() || self.inbox.sender_is_gone() { Ok(()) } else { collected }
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }
}

impl Source for Receiver {
    #[inline]
    fn has_item(&mut self, _: Polled) -> bool {
        self.inbox.has_message()
    }

    fn is_forked(&self) -> bool {
        self.inbox.creator().is_forked()
    }
}

wait::selectable!(Receiver);

impl Receiver {
    pub(super) fn new(inbox: Inbox, credentials: Credentials, options: &Options) -> Self {
        Self {
            inbox,
            backoff: Backoff::new(options.spin),
            hang_up_check: Interval::new(),
            event_loop: EventLoopSource::default(),
            engine: options.engine,
            credentials,
            has_reported_end: false,
        }
    }

    /// Waits for the next message.
    ///
    /// # Errors
    /// `Closed` or `PeerDied`, after the last message.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Message> {
        self.recv_timeout(Duration::MAX)
    }

    /// The next message, or `WouldBlock` if it is not there yet.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Message> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for the next message, but no longer than `timeout`. What has arrived of a long message
    /// by then is kept for the next call.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `TimedOut`.
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message> {
        match self.whole(timeout) {
            Some(record) => self.inbox.own(record),
            None => Ok(self.recv_slowly(timeout)?.rejoin()),
        }
    }

    fn recv_slowly(&mut self, timeout: Duration) -> Result<Message> {
        self.inbox.creator().check()?;
        if let Some(message) = self.inbox.borrow_at_once() {
            return Ok(message);
        }
        match self.poll(timeout, Inbox::next)? {
            Arrival::InPlace(record) => self.inbox.own(record),
            Arrival::Owned(message) => Ok(message),
        }
    }

    /// Waits for the next message, copies it to the start of `buffer` and returns its length. A
    /// long one goes there piece by piece, with no copy in between. A header comes before its body.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `BufferTooSmall`. The message then stays, and
    /// [`Error::needed`](crate::Error::needed) gives its length.
    #[inline(always)]
    pub fn recv_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_into_timeout(buffer, Duration::MAX)
    }

    /// Like [`recv_into_timeout`](Self::recv_into_timeout), but it does not wait.
    ///
    /// # Errors
    /// As for [`recv_into`](Self::recv_into), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_into_timeout(buffer, Duration::ZERO)
    }

    /// Like [`recv_into`](Self::recv_into), but it waits no longer than `timeout`. So a long message
    /// is put together first, and then copied.
    ///
    /// # Errors
    /// As for [`recv_into`](Self::recv_into), and `TimedOut`.
    #[inline(always)]
    pub fn recv_into_timeout(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<usize> {
        match self.whole(timeout) {
            Some(record) => self.inbox.copy(record, buffer),
            None => self.recv_into_slowly(buffer, timeout),
        }
    }

    fn recv_into_slowly(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<usize> {
        let mut direct = wait::never_gives_up(timeout).then(Direct::default);
        let received = self.poll(timeout, |inbox| inbox.next_into(buffer, direct.as_mut()));
        received.map_err(|error| {
            if direct.is_some_and(|direct| direct.has_begun()) {
                self.inbox.finish(error)
            } else {
                error
            }
        })
    }

    /// Waits for the next message, and lets `read` see it where it arrived.
    ///
    /// ```
    /// # let (mut link, mut peer) = fastbox::Link::pair()?;
    /// # peer.send(&[1, 2, 3])?;
    /// let sum: u8 = link.recv_with(|message| message.iter().sum())?;
    /// # assert_eq!(sum, 6);
    /// # Ok::<(), fastbox::Error>(())
    /// ```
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
        self.recv_in_place_or_owned(
            timeout,
            read,
            |read, message| read(message),
            |read, message| read(message.as_message_ref()),
        )
    }

    /// Gives `context` and the next message to `in_place` if that lies in the ring, else to `owned`.
    #[inline(always)]
    pub(crate) fn recv_in_place_or_owned<C, R>(
        &mut self,
        timeout: Duration,
        context: C,
        in_place: impl FnOnce(C, MessageRef<'_>) -> R,
        owned: impl FnOnce(C, Message) -> R,
    ) -> Result<R> {
        let record = match self.whole(timeout) {
            Some(record) => record,
            None => match self.poll(timeout, Inbox::next)? {
                Arrival::InPlace(record) => record,
                Arrival::Owned(message) => return Ok(owned(context, message)),
            },
        };
        Ok(self.inbox.read(record, |message| in_place(context, message)))
    }

    /// Waits until the next message has begun to arrive, and leaves it there.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv).
    pub fn peek(&mut self) -> Result<Preview> {
        self.peek_timeout(Duration::MAX)
    }

    /// Like [`peek`](Self::peek), but it does not wait.
    ///
    /// # Errors
    /// As for [`peek`](Self::peek), and `WouldBlock`.
    pub fn try_peek(&mut self) -> Result<Preview> {
        self.peek_timeout(Duration::ZERO)
    }

    /// Like [`peek`](Self::peek), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`peek`](Self::peek), and `TimedOut`.
    pub fn peek_timeout(&mut self, timeout: Duration) -> Result<Preview> {
        self.poll(timeout, Inbox::preview)
    }

    /// Iterates over the messages that are there already.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Result<Message>> {
        std::iter::from_fn(|| {
            let received = self.try_recv();
            self.item(received)
        })
    }

    /// What an iterator or a stream gives for the outcome of a receive.
    #[inline]
    pub(crate) fn item<T>(&mut self, received: Result<T>) -> Option<Result<T>> {
        let Err(error) = &received else { return Some(received) };
        let has_ended = self.inbox.creator().is_forked() || self.inbox.has_ended();
        let is_repeated = std::mem::replace(&mut self.has_reported_end, has_ended);
        let is_no_failure = matches!(error.kind(), ErrorKind::Closed | ErrorKind::WouldBlock);
        if is_repeated || is_no_failure { None } else { Some(received) }
    }

    /// A short message that is there, or that comes in a moment.
    #[inline(always)]
    fn whole(&mut self, timeout: Duration) -> Option<Record> {
        if self.inbox.creator().is_forked() {
            return None;
        }
        if !timeout.is_zero() && !self.inbox.has_record() {
            self.backoff.pause_in_flood(self.inbox.received());
            self.backoff.spin_briefly(1, || self.inbox.poll());
        }
        self.inbox.whole()
    }

    fn poll<T>(
        &mut self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Inbox) -> Result<Option<T>>,
    ) -> Result<T> {
        self.inbox.creator().check()?;
        wait::block(self, timeout, |this| match attempt(&mut this.inbox)? {
            None if this.hang_up_check.is_due() => {
                this.hang_up_check.restart();
                this.wait_for_events(Deadline::Now)?;
                attempt(&mut this.inbox)
            }
            found => Ok(found),
        })
    }

    /// Asks the sender to make the descriptor readable with its next message. Returns whether it is
    /// now safe to sleep on it. If not, receive first.
    ///
    /// After a receive that failed with `LimitReached`, the descriptor becomes readable in a few
    /// milliseconds, for another try.
    ///
    /// ```
    /// # use fastbox::ErrorKind;
    /// # fn sleep_until_readable(_: &impl std::os::fd::AsFd) {}
    /// # let (link, mut peer) = fastbox::Link::pair()?;
    /// # let (_, mut receiver) = link.split();
    /// # peer.send("hello")?;
    /// let message = loop {
    ///     match receiver.try_recv() {
    ///         Err(error) if error.kind() == ErrorKind::WouldBlock => {
    ///             if receiver.arm() {
    ///                 sleep_until_readable(&receiver);
    ///             }
    ///         }
    ///         other => break other?,
    ///     }
    /// };
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    pub fn arm(&mut self) -> bool {
        !self.inbox.creator().is_forked() && wait::arm_event_loop(self, |this| &this.event_loop)
    }

    /// Tries the engines on the peer's memory, and returns the best that can read it, and why.
    ///
    /// # Errors
    /// Only `Forked`.
    pub fn pull_engine(&mut self) -> Result<EngineChoice> {
        self.inbox.creator().check()?;
        Ok(self.inbox.probe().choice(self.engine))
    }

    /// Who the peer is.
    pub fn credentials(&self) -> Credentials {
        self.credentials
    }

    /// The counters of this direction.
    pub fn stats(&self) -> Stats {
        Stats { sleeps: self.backoff.sleeps(), ..self.inbox.stats() }
    }
}

impl Iterator for Receiver {
    type Item = Result<Message>;

    #[inline]
    fn next(&mut self) -> Option<Result<Message>> {
        let received = self.recv();
        self.item(received)
    }
}

wait::pollable!(Receiver, |receiver| receiver.event_loop.descriptor(receiver));

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("peer", &self.credentials).finish_non_exhaustive()
    }
}

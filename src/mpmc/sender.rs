//! The sending half of a channel.
//!
//! No shared word counts the backlog, since a member could die between a send and the count. A sender
//! adds up the lanes instead, and grants itself a little *credit* from what is free. It looks again
//! only when that is used up.

use std::sync::Arc;
use std::time::Duration;

use super::half::{Half, HangUpWatch, ways_to_join};
use super::held::{Held, contents_of};
#[cfg(not(fastbox_loom))]
use super::member::Side;
use super::member::Want;
use super::pin::Pin;
use super::reservation::Reservation;
use super::waiter::{Handle, Waiter};
use super::writer::{Writer, short_record};
use crate::channel::{Body, Parts, Payload};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Pool;
use crate::sys::lock;
use crate::sys::sync::Mutex;
use crate::tuning::CREDITS_PER_CAPACITY;
use crate::wait;
use crate::wire::alignment::Alignment;
use crate::wire::loan::Origin;
use crate::wire::mpmc::{Contents, Header, MAX_SHORT, record_size};

/// The sending half of a [`channel`](super::channel).
///
/// A sender and its clones share one lane, so all that they send is received in the order in which
/// it was sent. There is no order between senders that were connected or reopened separately.
pub struct Sender {
    handle: Handle,
    shared: Arc<Shared>,
}

/// What a sender and its clones share. The lock is never held during a wait or a long copy.
struct Shared {
    outlet: Mutex<Outlet>,
    half: Arc<Half>,
}

struct Outlet {
    /// A sender takes a lane when it first sends.
    writer: Option<Writer>,
    /// The bytes that may be sent without a look at the backlog.
    credit: usize,
    /// The number of messages that have been admitted.
    count: u64,
    watch: HangUpWatch,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let member = self.half.member();
        if !member.creator.is_forked()
            && let Some(writer) = lock(&self.outlet).writer.take()
        {
            writer.close(member);
        }
    }
}

#[cold]
fn closed() -> Error {
    let text = "every receiver of the channel has been dropped or has died; make a new channel, or \
                bind a name to keep one open while receivers come and go";
    Error::new(ErrorKind::Closed, text)
}

impl Outlet {
    #[inline(always)]
    fn check_open(&mut self, half: &Half) -> Result<()> {
        self.watch.update(half);
        if self.watch.has_hung_up { Err(closed()) } else { Ok(()) }
    }

    /// Takes `cost` bytes of the capacity, if they are free.
    fn admit(&mut self, half: &Half, cost: usize) -> Result<bool> {
        self.check_open(half)?;
        if cost > self.credit {
            let Some(room) = half.member().room_for(cost) else { return Ok(false) };
            self.credit = room.min(half.member().capacity / CREDITS_PER_CAPACITY).max(cost);
        }
        self.credit -= cost;
        self.count += 1;
        Ok(true)
    }

    fn writer(&mut self, half: &Half) -> Result<&mut Writer> {
        if self.writer.is_none() {
            self.writer = Some(Writer::open(half.member())?);
        }
        Ok(self.writer.as_mut().expect("it was just opened"))
    }
}

/// What a message counts against the capacity, if its record has these bytes or it is long.
fn cost(len: usize, in_record: usize) -> usize {
    if len > MAX_SHORT { len + record_size(Header::LONG_LEN) } else { record_size(in_record) }
}

impl Sender {
    pub(super) fn new(half: Half) -> Self {
        let (half, watch) = (Arc::new(half), HangUpWatch::new());
        let outlet = Mutex::new(Outlet { writer: None, credit: 0, count: 0, watch });
        Self { handle: Handle::new(half.clone()), shared: Arc::new(Shared { outlet, half }) }
    }

    /// Sends a message, and waits while the channel is full. Only a buffer of the channel's own
    /// [`pool`](Self::pool) is not copied.
    ///
    /// After `Ok` the message is there for a receiver even if this process is killed. After `Err`
    /// none of it is.
    ///
    /// # Errors
    /// `Closed` if every receiver is known to be gone, and `TooLarge` over the channel's
    /// [`max_message`](crate::Config::max_message).
    #[inline(always)]
    pub fn send(&self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::MAX)
    }

    /// Like [`send`](Self::send), but it does not wait.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `WouldBlock`.
    #[inline(always)]
    pub fn try_send(&self, payload: impl Payload) -> Result<()> {
        self.send_timeout(payload, Duration::ZERO)
    }

    /// Like [`send`](Self::send), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `TimedOut`.
    #[inline(always)]
    pub fn send_timeout(&self, payload: impl Payload, timeout: Duration) -> Result<()> {
        let parts = Parts::of(&payload);
        if self.send_at_once(&parts)? { Ok(()) } else { self.send_slowly(&{ parts }, timeout) }
    }

    /// Sends a short, plain message for which there is credit. Returns false for all others.
    #[inline(always)]
    pub(crate) fn send_at_once(&self, parts: &Parts<'_>) -> Result<bool> {
        let (half, member) = (&*self.handle.half, &**self.handle.half.member());
        let Body::Bytes(bytes) = parts.body else { return Ok(false) };
        let is_plain = parts.header.is_empty() && parts.alignment == Alignment::WORD;
        if !is_plain
            || bytes.len() > MAX_SHORT.min(member.max_message)
            || member.creator.is_forked()
        {
            return Ok(false);
        }
        let mut guard = lock(&self.shared.outlet);
        let outlet = &mut *guard;
        outlet.check_open(half)?;
        let credit = outlet.credit.checked_sub(record_size(bytes.len()));
        let (Some(credit), Some(writer)) = (credit, &mut outlet.writer) else { return Ok(false) };
        writer.append_bytes(member, parts.tag, bytes)?;
        (outlet.credit, outlet.count) = (credit, outlet.count + 1);
        member.wake(Want::Message);
        writer.prepare(bytes.len());
        Ok(true)
    }

    fn send_slowly(&self, parts: &Parts<'_>, timeout: Duration) -> Result<()> {
        self.wait_for_room(self.cost_of(parts)?, timeout)?;
        self.send_admitted(parts)
    }

    /// Checks a message, and returns what it counts against the capacity.
    pub(crate) fn cost_of(&self, parts: &Parts<'_>) -> Result<usize> {
        if parts.has_attachments() {
            return Err(Error::invalid(
                "an mpmc channel carries no buffers or descriptors as attachments; send the parcel \
                 on a link, on an endpoint or in a call",
            ));
        }
        let parts = parts.contents().parts;
        parts.check_owner()?;
        self.check_len(parts.len())?;
        Ok(cost(parts.len(), short_record(&parts).1))
    }

    /// The same for a reservation.
    pub(crate) fn cost_of_len(&self, len: usize) -> Result<usize> {
        self.check_len(len).map(|()| cost(len, len))
    }

    fn check_len(&self, len: usize) -> Result<()> {
        self.handle.half.check_process()?;
        let limit = self.handle.half.member().max_message.min(Contents::MAX_LEN);
        if len > limit {
            let text = format_args!(
                "the message has {len} bytes and the channel takes at most {limit}; split it, or \
                 raise Config::max_message where the channel is made"
            );
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        Ok(())
    }

    fn wait_for_room(&self, cost: usize, timeout: Duration) -> Result<()> {
        let count = {
            let mut outlet = lock(&self.shared.outlet);
            if outlet.admit(&self.handle.half, cost)? {
                return Ok(());
            }
            outlet.count
        };
        self.handle.with_waiter(|waiter| {
            waiter.needed = cost;
            if !timeout.is_zero() {
                waiter.pause_in_flood(count);
                waiter.spin_briefly();
            }
            wait::block(waiter, timeout, |waiter| self.poll_room(waiter, cost))
        })
    }

    /// One attempt to take `cost` bytes of the capacity.
    pub(crate) fn poll_room(&self, waiter: &mut Waiter, cost: usize) -> Result<Option<()>> {
        self.handle.half.check_process()?;
        waiter.needed = cost;
        waiter.watch.update(&self.handle.half);
        let mut outlet = lock(&self.shared.outlet);
        outlet.watch.has_hung_up |= waiter.watch.has_hung_up;
        Ok(outlet.admit(&self.handle.half, cost)?.then_some(()))
    }

    /// Sends a message for which room has been taken.
    pub(crate) fn send_admitted(&self, parts: &Parts<'_>) -> Result<()> {
        let member = self.handle.half.member();
        let pin = match parts.contents().parts.body {
            Body::Lent(buffer) => Pin::of(buffer, member).zip(Some(Origin::Buffer)),
            Body::Handover(it) => Pin::of(it.buffer(), member).zip(Some(Origin::Handover)),
            _ => None,
        };
        parts.send_copy(|parts| match (parts.len(), pin) {
            (..=MAX_SHORT, _) => self.append(|writer| writer.append(member, parts)),
            (_, Some(pin)) if parts.header.is_empty() && self.lend(pin, parts)? => Ok(()),
            (len, _) => self.send_cell(Held::copy_of(member, parts)?, len),
        })
    }

    /// Sends the cell of a buffer. Returns false if that has been sent before.
    fn lend(&self, (pin, origin): (&Pin, Origin), parts: &Parts<'_>) -> Result<bool> {
        let member = self.handle.half.member();
        self.append(|writer| {
            writer.make_room_for_long(member)?;
            let Some(held) = pin.give(origin) else { return Ok(false) };
            held.describe(Contents { is_lent: true, ..contents_of(parts) });
            writer.append_long(member, held, parts.len()).map(|()| true)
        })
    }

    /// A pool whose buffers lie in the channel's memory.
    ///
    /// The first time that such a buffer is sent on this channel, frozen or as a handover, it is not
    /// copied, and it outlives this process as any message does. That takes more than 8 KiB from the
    /// buffer's start, and no header. Every other send of it makes a copy.
    ///
    /// The pool never waits, since a buffer counts against the capacity only once it is sent. It
    /// does not keep the channel open, its alignments go up to a page, and its
    /// [`stats`](Pool::stats) are all 0.
    ///
    /// ```
    /// let (sender, receiver) = fastbox::mpmc::channel()?;
    /// let mut frame = sender.pool().alloc(1 << 20)?;
    /// frame.fill(7);
    /// sender.send(&frame.into_handover())?;
    /// let mut frame = receiver.recv()?.into_buf()?.try_into_mut().expect("it was handed over");
    /// frame[0] += 1;
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    pub fn pool(&self) -> Pool {
        let member = self.handle.half.member().clone();
        Pool::of_channel(Box::new(move |len, align| Pin::allocate(&member, len, align)))
    }

    pub(super) fn send_cell(&self, held: Held, len: usize) -> Result<()> {
        self.append(|writer| writer.append_long(self.handle.half.member(), held, len))
    }

    fn append<T>(&self, append: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let (half, mut outlet) = (&self.handle.half, lock(&self.shared.outlet));
        outlet.check_open(half)?;
        let appended = append(outlet.writer(half)?)?;
        drop(outlet);
        half.member().wake(Want::Message);
        Ok(appended)
    }

    /// Waits for room for a message of `len` bytes, which is then written in the channel's memory.
    /// A receiver reads one of more than 8 KiB right there, so it is never copied.
    ///
    /// Other sends go on meanwhile. The message takes its place in the order, and starts to count
    /// against the capacity, when it is committed.
    ///
    /// ```
    /// let (sender, receiver) = fastbox::mpmc::channel()?;
    /// let mut frame = sender.reserve(1 << 20)?;
    /// frame.fill(7);
    /// frame.commit()?;
    /// assert_eq!(receiver.recv()?[1000], 7);
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub fn reserve(&self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::MAX)
    }

    /// Like [`reserve`](Self::reserve), but it does not wait.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `WouldBlock`.
    pub fn try_reserve(&self, len: usize) -> Result<Reservation<'_>> {
        self.reserve_timeout(len, Duration::ZERO)
    }

    /// Like [`reserve`](Self::reserve), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and `TimedOut`.
    pub fn reserve_timeout(&self, len: usize, timeout: Duration) -> Result<Reservation<'_>> {
        self.wait_for_room(self.cost_of_len(len)?, timeout)?;
        self.reserve_admitted(len)
    }

    /// Makes a reservation for which room has been taken.
    pub(crate) fn reserve_admitted(&self, len: usize) -> Result<Reservation<'_>> {
        Reservation::new(self, self.handle.half.member(), len)
    }

    /// Asks receivers to make the descriptor readable once there is room for the message that this
    /// clone was last refused. Returns whether it is now safe to sleep on it. If not, send first.
    ///
    /// The descriptor also becomes readable every 100 ms or so, to no other purpose than another try.
    pub fn arm(&mut self) -> bool {
        self.handle.arm_event_loop()
    }
}

ways_to_join!(Sender);

impl Clone for Sender {
    fn clone(&self) -> Self {
        Self { handle: Handle::new(self.handle.half.clone()), shared: self.shared.clone() }
    }
}

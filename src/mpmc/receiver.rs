//! The receiving half of a channel.
//!
//! A receiver reports the end only after it has seen, in this order, that the senders have hung up,
//! that every lane is empty, and that no job is out. A job counts as out from before its claim, so a
//! message that has left its lane as a job is not missed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::cell::Cell;
use super::half::{Half, ways_to_join};
use super::held::{Held, message_in};
use super::job::Job;
use super::lane::{Found, Record};
use super::member::Member;
#[cfg(not(fastbox_loom))]
use super::member::Side;
use super::waiter::{Handle, Waiter};
use super::words::{Words, clear_flag, is_raised};
use crate::channel::Message;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Deadline, Descriptor, sync};
use crate::tuning::MESSAGES_PER_LANE;
use crate::wait::{self, Backoff, Polled, Source, Waitable};
use crate::wire::mpmc::{CellId, Class, Header, Kind, State, Use, header};

/// The receiving half of a [`channel`](super::channel). Each message goes to one receiver.
///
/// Busy senders are served in turn. A message of more than 8 KiB is not copied out of the channel's
/// memory, so a forked child inherits it only after [`into_buf`](Message::into_buf). It can be kept for any time, and no longer counts
/// against the channel's capacity.
pub struct Receiver {
    handle: Handle,
    /// Clones in one array would otherwise write the same cache lines.
    turn: CachePadded<Turn>,
}

/// Where a receiver goes on. Threads that share one may overwrite each other's, which does no harm.
#[derive(Default)]
struct Turn {
    /// The lane to try first.
    lane: AtomicUsize,
    /// The number of messages that this clone has received.
    count: AtomicUsize,
    /// The index of the cell in which it last found a job on offer.
    last_offer: AtomicUsize,
}

/// Something that a receiver can try to claim.
enum Item<'a> {
    Offered(Cell<'a>, State),
    New(Found<'a>),
}

#[cold]
fn closed() -> Error {
    let text = "every sender of the channel has been dropped or has died, and every message has \
                been received; bind a name to keep a channel open while senders come and go";
    Error::new(ErrorKind::Closed, text)
}

impl Receiver {
    pub(super) fn new(half: Half) -> Self {
        Self::of(Arc::new(half))
    }

    fn of(half: Arc<Half>) -> Self {
        Self { handle: Handle::new(half), turn: CachePadded::default() }
    }

    #[inline(always)]
    fn member(&self) -> &Arc<Member> {
        self.handle.half.member()
    }

    /// Waits for the next message. It is lost if this process dies before it has dealt with it.
    ///
    /// # Errors
    /// `Closed` once no sender is left, every message has been received and no job is out.
    #[inline(always)]
    pub fn recv(&self) -> Result<Message> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but it does not wait.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv(&self) -> Result<Message> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `TimedOut`.
    #[inline(always)]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Message> {
        let record = self.look();
        if let Some(record) = record
            && let Some(message) = self.claim_inline(record)
        {
            return Ok(message);
        }
        Ok(self.recv_slowly(record.map(|it| it.header), timeout)?.rejoin())
    }

    /// `seen` is what was at the head of the present lane.
    #[inline(never)]
    fn recv_slowly(&self, seen: Option<Header>, timeout: Duration) -> Result<Message> {
        let has_waited = self.spin_briefly(seen, timeout)?;
        if (has_waited || seen.is_some_and(|header| header.kind() == Kind::Plain))
            && let Some(record) = self.look()
        {
            if let Some(message) = self.claim_inline(record) {
                return Ok(message);
            }
            if let Some(copy) = record.copy_plain()
                && record.claim()
            {
                self.count_message();
                return Ok(Message::private(record.header.tag(), copy));
            }
        }
        Ok(self.wait(timeout, Self::poll_message)?.rejoin())
    }

    /// Waits for the next message, and takes it as a job. If this process dies before it calls
    /// [`Job::done`], another receiver gets the message.
    ///
    /// ```
    /// let (sender, receiver) = fastbox::mpmc::channel()?;
    /// sender.send("resize the picture")?;
    /// drop(receiver.take()?);
    /// let job = receiver.take()?;
    /// assert_eq!(job.attempt(), 2);
    /// job.done();
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`recv`](Self::recv). A job that this process holds counts as out too.
    pub fn take(&self) -> Result<Job> {
        self.take_timeout(Duration::MAX)
    }

    /// Like [`take`](Self::take), but it does not wait.
    ///
    /// # Errors
    /// As for [`take`](Self::take), and `WouldBlock`.
    pub fn try_take(&self) -> Result<Job> {
        self.take_timeout(Duration::ZERO)
    }

    /// Like [`take`](Self::take), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`take`](Self::take), and `TimedOut`.
    pub fn take_timeout(&self, timeout: Duration) -> Result<Job> {
        self.spin_briefly(self.look().map(|record| record.header), timeout)?;
        self.wait(timeout, Self::poll_job)
    }

    /// Waits for each message, and ends at `Closed`. Any other error is the last item.
    pub fn iter(&self) -> impl Iterator<Item = Result<Message>> {
        until_closed(|| self.recv())
    }

    /// Like [`iter`](Self::iter), but it also ends when no message is there.
    pub fn try_iter(&self) -> impl Iterator<Item = Result<Message>> {
        until_closed(|| wait::unless_would_block(self.try_recv())).map_while(Result::transpose)
    }

    /// Like [`iter`](Self::iter), but it takes each message as a job.
    pub fn jobs(&self) -> impl Iterator<Item = Result<Job>> {
        until_closed(|| self.take())
    }

    /// Asks senders to make the descriptor readable with their next message. Returns whether it is
    /// now safe to sleep on it. If not, receive first.
    ///
    /// The descriptor also becomes readable every 100 ms or so, to no other purpose than another try.
    pub fn arm(&mut self) -> bool {
        self.handle.arm_event_loop()
    }

    /// What is at the head of the present lane, unless something else needs attention first.
    #[inline(always)]
    fn look(&self) -> Option<Record<'_>> {
        let member = &**self.member();
        if member.creator.is_forked()
            || member.is_ordered
            || is_raised(member.control.read(header::OFFERS))
        {
            return None;
        }
        member.lane(self.turn.lane.load(Relaxed)).look()
    }

    /// Receives a message of a few bytes.
    #[inline(always)]
    fn claim_inline(&self, record: Record<'_>) -> Option<Message> {
        let words = record.inline_words().filter(|_| record.claim())?;
        self.count_message();
        // The message is made last: if a panic could drop it, it could not stay in registers.
        Some(Message::inline(record.header.tag(), record.header.len(), words))
    }

    #[inline(always)]
    fn count_message(&self) {
        let count = self.turn.count.load(Relaxed) + 1;
        self.turn.count.store(count, Relaxed);
        if count.is_multiple_of(MESSAGES_PER_LANE) {
            self.end_turn(count);
        }
    }

    /// Moves on to the next lane. With many lanes a turn is longer, since it ends in a search.
    #[cold]
    fn end_turn(&self, count: usize) {
        let lanes = self.member().lanes_used();
        if count.is_multiple_of(lanes.next_power_of_two()) {
            let next = self.turn.lane.load(Relaxed) + 1;
            self.turn.lane.store(if next < lanes { next } else { 0 }, Relaxed);
        }
        self.member().maintain();
    }

    /// Waits for a moment if the present lane was `seen` to be empty. Returns whether it did.
    #[inline(always)]
    fn spin_briefly(&self, seen: Option<Header>, timeout: Duration) -> Result<bool> {
        if timeout.is_zero() || seen != Some(Header(0)) {
            return Ok(false);
        }
        self.handle.with_waiter(|waiter| {
            // A second look at a lone lane would find the next message of a flood, and never pause.
            if self.member().lanes_used() == 1 || !waiter.is_ready() {
                waiter.pause_in_flood(self.turn.count.load(Relaxed) as u64);
                waiter.spin_briefly();
            }
            Ok(true)
        })
    }

    #[inline(never)]
    fn wait<T>(
        &self,
        timeout: Duration,
        poll: impl Fn(&Self, &mut Waiter) -> Result<Option<T>>,
    ) -> Result<T> {
        self.handle.with_waiter(|waiter| wait::block(waiter, timeout, |waiter| poll(self, waiter)))
    }

    /// One attempt to receive.
    #[inline]
    pub(crate) fn poll_message(&self, waiter: &mut Waiter) -> Result<Option<Message>> {
        match self.look().and_then(|record| self.claim_inline(record)) {
            None => self.poll(waiter, |item| self.counted(self.claim_message(item))),
            message => Ok(message),
        }
    }

    /// One attempt to take a job.
    pub(crate) fn poll_job(&self, waiter: &mut Waiter) -> Result<Option<Job>> {
        self.handle.half.check_process()?;
        // Jobs may take long, so a worker that always finds one looks for the dead all the same.
        waiter.watch.update(&self.handle.half);
        self.poll(waiter, |item| self.counted(self.claim_job(item)))
    }

    fn counted<T>(&self, claimed: Result<Option<T>>) -> Result<Option<T>> {
        if let Ok(Some(_)) = claimed {
            self.count_message();
        }
        claimed
    }

    /// Gives items to `claim` until it wins one, or there is none.
    fn poll<T>(
        &self,
        waiter: &mut Waiter,
        claim: impl Fn(Item<'_>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.handle.half.check_process()?;
        loop {
            if let Some(item) = self.find()? {
                if let claimed @ Some(_) = claim(item)? {
                    return Ok(claimed);
                }
            } else if waiter.watch.has_hung_up && !self.member().has_jobs_out() {
                return Err(closed());
            } else if !waiter.watch.update(&self.handle.half) {
                return Ok(None);
            }
        }
    }

    fn find(&self) -> Result<Option<Item<'_>>> {
        if let offered @ Some(_) = self.find_offered()? {
            return Ok(offered);
        }
        if self.member().is_ordered {
            return Ok(self.member().find_oldest()?.map(Item::New));
        }
        let (member, lanes) = (self.member(), self.member().lanes_used());
        let first = self.turn.lane.load(Relaxed).min(lanes);
        for index in (first..lanes).chain(0..first) {
            if let Some(found) = member.lane(index).peek()? {
                self.turn.lane.store(index, Relaxed);
                return Ok(Some(Item::New(found)));
            }
        }
        Ok(None)
    }

    fn find_offered(&self) -> Result<Option<Item<'_>>> {
        let member = self.member();
        let flag = member.control.read(header::OFFERS);
        if !is_raised(flag) {
            return Ok(None);
        }
        for class in Class::all().filter(|class| !class.is_segment()) {
            let used = member.cells_used(class);
            let first = self.turn.last_offer.load(Relaxed).min(used);
            for index in (first..used).chain(0..first) {
                let cell = member.cell(CellId { class, index })?;
                let state = cell.state();
                if state.used_as() == Use::Offered {
                    self.turn.last_offer.store(index, Relaxed);
                    return Ok(Some(Item::Offered(cell, state)));
                }
            }
        }
        clear_flag(&member.control, header::OFFERS, flag);
        Ok(None)
    }

    fn claim_message(&self, item: Item<'_>) -> Result<Option<Message>> {
        match item {
            Item::New(Found::Short(record)) => Ok(record.copy()?.filter(|_| record.claim())),
            Item::New(Found::Long { .. }) => {
                let held = self.claim_cell(item, Use::Owned);
                held.map(|held| message_in(&sync::Arc::new(held))).transpose()
            }
            // As a job, it is offered again if there is no memory for its copy.
            Item::Offered(..) => Ok(self.claim_job(item)?.map(|job| {
                let (message, claim) = job.into_parts();
                claim.done();
                message
            })),
        }
    }

    fn claim_job(&self, item: Item<'_>) -> Result<Option<Job>> {
        let (message, copy) = match &item {
            Item::New(Found::Short(record)) => {
                let Some(message) = record.copy()? else { return Ok(None) };
                let copy = Held::copy_of(self.member(), &message.parts())?;
                (Some(message), Some((*record, copy)))
            }
            _ => (None, None),
        };
        self.member().begin_job();
        let held = match copy {
            Some((record, copy)) => record.claim_as_job(copy.cell()).then_some(copy),
            None => self.claim_cell(item, Use::Job),
        };
        if held.is_none() {
            self.member().end_job();
        }
        held.map(|held| Job::new(held, message)).transpose()
    }

    /// Takes the cell of a long message or of a job on offer, unless another receiver has.
    fn claim_cell(&self, item: Item<'_>, used_as: Use) -> Option<Held> {
        let take = |cell: Cell<'_>, state: State| {
            let is_taken = cell.replace(state, state.taken(used_as, self.member().id));
            is_taken.then(|| Held::new(self.member(), cell))
        };
        match item {
            Item::Offered(cell, state) => take(cell, state),
            Item::New(Found::Long { record, cell, state, long_bytes }) => {
                take(cell, state).inspect(|_| record.pass_long(long_bytes))
            }
            Item::New(Found::Short(_)) => None,
        }
    }
}

/// The results of `next` until `Closed`, or up to and including another error.
fn until_closed<T>(mut next: impl FnMut() -> Result<T>) -> impl Iterator<Item = Result<T>> {
    let mut has_failed = false;
    std::iter::from_fn(move || {
        let result = (!has_failed).then(&mut next)?;
        has_failed = result.is_err();
        Some(result).filter(|it| !it.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed))
    })
}

ways_to_join!(Receiver);

impl Clone for Receiver {
    fn clone(&self) -> Self {
        Self::of(self.handle.half.clone())
    }
}

impl Waitable for Receiver {
    fn is_ready(&self) -> bool {
        self.handle.is_ready()
    }

    fn arm(&mut self) -> Deadline {
        self.handle.arm()
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.handle.descriptor()
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.handle.wait_for_events(until)
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        self.handle.backoff()
    }

    fn queues(&self) -> usize {
        self.handle.queues()
    }
}

impl Source for Receiver {
    fn has_item(&mut self, _: Polled) -> bool {
        let found = self.handle.with_waiter(|waiter| self.poll(waiter, |_| Ok(Some(()))));
        !matches!(found, Ok(None))
    }

    fn is_forked(&self) -> bool {
        self.member().creator.is_forked()
    }
}

wait::selectable!(Receiver);

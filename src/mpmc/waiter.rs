//! How a call waits for a message or for room.
//!
//! Any number of threads may wait through one half. Each needs a poll set of its own, since it takes
//! the edges that it sees. A half keeps one waiter, and a thread that finds it in use makes another.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};

use super::half::{Half, HangUpWatch};
use super::member::{Member, Side, Want};
use super::words::{Words, is_raised};
use crate::error::Result;
use crate::sys::{self, Deadline, Descriptor, Poller, Ready};
use crate::tuning::{LONGEST_CHANNEL_SLEEP, LONGEST_SLEEP_WITH_JOBS};
use crate::wait::{self, Backoff, EventLoopSource, Waitable};
use crate::wire::mpmc::header;

const BELL: u64 = 0;
const SOCKET: u64 = 1;

/// The eventfd and the socket, in an epoll instance that is made when it is first needed.
struct PollSet {
    poller: OnceLock<Poller>,
    half: Arc<Half>,
}

impl PollSet {
    fn open(&self) -> Result<&Poller> {
        if let Some(poller) = self.poller.get() {
            return Ok(poller);
        }
        self.half.check_process()?;
        let poller = Poller::new()?;
        poller.add_edge(self.half.member().bell.descriptor(), BELL)?;
        poller.add_edge(self.half.socket.descriptor(), SOCKET)?;
        Ok(self.poller.get_or_init(|| poller))
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.open().ok().map(Poller::descriptor)
    }
}

/// All that one thread or task needs in order to wait.
pub(crate) struct Waiter {
    poll_set: Arc<PollSet>,
    pub(super) watch: HangUpWatch,
    backoff: Backoff,
    events: Vec<Ready>,
    /// The bytes of capacity that a sender waits for.
    pub(super) needed: usize,
    /// The most messages that its half had counted when it began to wait.
    count: u64,
}

impl Member {
    /// The bytes that have been sent and not received.
    pub(super) fn backlog(&self) -> usize {
        self.lanes().fold(0, |sum, lane| sum.saturating_add(lane.backlog()))
    }

    /// The free bytes of capacity, if they admit `needed`. An empty channel admits anything.
    pub(super) fn room_for(&self, needed: usize) -> Option<usize> {
        let backlog = self.backlog();
        let room = self.capacity.saturating_sub(backlog);
        (backlog == 0 || needed <= room).then_some(room)
    }
}

#[inline]
fn is_ready(half: &Half, watch: &HangUpWatch, needed: usize) -> bool {
    let member = half.member();
    watch.is_outdated(half)
        || match half.side() {
            Side::Sender => watch.has_hung_up || member.room_for(needed).is_some(),
            Side::Receiver => {
                member.lanes().any(|lane| !lane.is_empty())
                    || is_raised(member.control.read(header::OFFERS))
                    || watch.has_hung_up && !member.has_jobs_out()
            }
        }
}

impl Waiter {
    pub(super) fn new(half: &Arc<Half>) -> Self {
        Self {
            poll_set: Arc::new(PollSet { poller: OnceLock::new(), half: half.clone() }),
            watch: HangUpWatch::new(),
            backoff: Backoff::new(half.spin),
            events: Vec::new(),
            needed: 0,
            count: 0,
        }
    }

    /// For a call that has just had to stop, when its half has had `count` messages. In a flood it
    /// stays away for a moment, and so stops taking the cache lines that the other side needs next.
    #[inline]
    pub(super) fn pause_in_flood(&mut self, count: u64) {
        self.count = self.count.max(count);
        self.backoff.pause_in_flood(self.count);
    }

    /// Waits for a moment, which is as a rule enough.
    #[inline]
    pub(super) fn spin_briefly(&mut self) {
        let (half, watch, needed) = (&*self.poll_set.half, &self.watch, self.needed);
        self.backoff.spin_briefly(half.member().lanes_used(), || is_ready(half, watch, needed));
    }
}

impl Waitable for Waiter {
    #[inline]
    fn is_ready(&self) -> bool {
        is_ready(&self.poll_set.half, &self.watch, self.needed)
    }

    fn arm(&mut self) -> Deadline {
        let (half, has_poll_set) = (&*self.poll_set.half, self.poll_set.open().is_ok());
        let member = half.member();
        self.watch.update(half);
        match half.side() {
            Side::Sender => member.announce(Want::Room),
            Side::Receiver => member.announce(Want::Message),
        }
        if half.side() == Side::Receiver && self.watch.has_hung_up {
            member.announce(Want::End);
        }
        if self.is_ready() {
            Deadline::Now
        } else if !has_poll_set {
            Deadline::retry()
        } else if half.side() == Side::Receiver && member.has_jobs_out() {
            Deadline::after(LONGEST_SLEEP_WITH_JOBS)
        } else {
            Deadline::after(LONGEST_CHANNEL_SLEEP)
        }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.poll_set.descriptor()
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        let Ok(poller) = self.poll_set.open() else { return sys::wait_readable(None, until) };
        poller.collect(&mut self.events, until)?;
        self.watch.has_hung_up |=
            self.events.drain(..).any(|it| it.token == SOCKET && it.has_hung_up);
        Ok(())
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }

    fn queues(&self) -> usize {
        self.poll_set.half.member().lanes_used()
    }
}

/// What each clone of a half has for itself.
pub(super) struct Handle {
    pub(super) half: Arc<Half>,
    /// Nobody ever waits for this lock.
    waiter: Mutex<Waiter>,
    /// The waiter's own, for use without the lock.
    poll_set: Arc<PollSet>,
    event_loop: EventLoopSource,
}

impl Handle {
    pub(super) fn new(half: Arc<Half>) -> Self {
        let waiter = Waiter::new(&half);
        let (poll_set, event_loop) = (waiter.poll_set.clone(), EventLoopSource::default());
        Self { half, waiter: Mutex::new(waiter), poll_set, event_loop }
    }

    fn try_waiter(&self) -> Option<MutexGuard<'_, Waiter>> {
        match self.waiter.try_lock() {
            Ok(waiter) => Some(waiter),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline]
    pub(super) fn with_waiter<T>(&self, call: impl FnOnce(&mut Waiter) -> Result<T>) -> Result<T> {
        self.half.check_process()?;
        let (mut own, mut other) = (self.try_waiter(), None);
        call(own.as_deref_mut().unwrap_or_else(|| other.insert(Waiter::new(&self.half))))
    }

    pub(super) fn waiter_mut(&mut self) -> &mut Waiter {
        self.waiter.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn arm_event_loop(&mut self) -> bool {
        self.descriptor().is_some()
            && self.half.check_process().is_ok()
            && wait::arm_event_loop(self, |this| &this.event_loop)
    }

    pub(super) fn event_loop_descriptor(&self) -> Option<&Descriptor> {
        self.descriptor().and_then(|_| self.event_loop.descriptor(self))
    }
}

impl Waitable for Handle {
    fn is_ready(&self) -> bool {
        self.try_waiter().is_none_or(|waiter| waiter.is_ready())
    }

    fn arm(&mut self) -> Deadline {
        self.waiter_mut().arm()
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.poll_set.descriptor()
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.waiter_mut().wait_for_events(until)
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        self.waiter_mut().backoff()
    }

    fn queues(&self) -> usize {
        self.half.member().lanes_used()
    }
}

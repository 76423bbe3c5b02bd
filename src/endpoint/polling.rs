//! An endpoint's poll set, and when the endpoint looks at it.
//!
//! The poll set is an epoll instance that holds every peer's socket. It reports new connections and
//! hang-ups. It also reports the peers that are not polled in memory, which write a *bell*, a
//! wake-up, to their socket instead. A *look* at the set is a system call, so busy calls make one
//! only every so many calls, or when the clock ticks.

use std::sync::Arc;

use super::Waker;
use super::table::Rotation;
use crate::connection::PeerSocket;
use crate::error::Result;
use crate::id::PeerId;
use crate::shrink::Shrink;
use crate::sys::{Deadline, Descriptor, Poller, Ready, Socket, Tick, Timer};
use crate::tuning::{CALLS_PER_IDLE_LOOK, CALLS_PER_LOOK, RETRIES_AT_ONCE};

/// The token of the acceptor. A peer's token is the bits of its id, which are never this high.
pub(super) const CALLERS: u64 = u64::MAX;
/// The token of the descriptors that only end a sleep: the timer, the waker and a dialer's socket.
pub(super) const WAKE_UP: u64 = u64::MAX - 1;

pub(super) struct Polling {
    /// Calls until the next look, and the tick of the last one.
    calls_left: u32,
    looked_at: Tick,
    poller: Poller,
    /// Events that have been collected and not handled.
    ready: Vec<Ready>,
    /// Ends a short sleep of a user who sleeps on the descriptor.
    timer: Timer,
    /// The peers whose socket cannot be read, because its next notice brings a descriptor and this
    /// process is at its limit. Such a socket fills up and then gives no more events, so the looks
    /// add a synthetic event for it.
    unreadable: Rotation,
    /// What the last look found: whether there were events, and how many sockets were unreadable.
    last_look: (bool, usize),
    /// Sockets on which this process rings itself, by their tokens.
    own_sockets: Vec<(u64, PeerSocket)>,
    waker: Option<Waker>,
}

impl Polling {
    pub(super) fn new(acceptor: &Descriptor) -> Result<Self> {
        let (poller, timer) = (Poller::new()?, Timer::new()?);
        poller.add_edge(acceptor, CALLERS)?;
        poller.add_edge(timer.descriptor(), WAKE_UP)?;
        Ok(Self {
            calls_left: 0,
            looked_at: Tick::now(),
            poller,
            ready: Vec::new(),
            timer,
            unreadable: Rotation::default(),
            last_look: (false, 0),
            own_sockets: Vec::new(),
            waker: None,
        })
    }

    pub(super) fn poller(&self) -> &Poller {
        &self.poller
    }

    /// Watches a socket on which only this process rings, and keeps it empty.
    pub(super) fn watch_own(&mut self, socket: Arc<Socket>, token: u64) -> Result<()> {
        self.poller.add_edge(socket.descriptor(), token)?;
        self.own_sockets.push((token, PeerSocket::new(socket)));
        Ok(())
    }

    /// Stops watching a peer. Dropping its socket is not enough, since lent buffers may keep that
    /// open.
    pub(super) fn remove(&mut self, id: PeerId, socket: &PeerSocket) {
        self.poller.remove(socket.descriptor());
        self.unreadable.remove(id);
        for (_, own) in self.own_sockets.extract_if(.., |(token, _)| *token == id.to_bits()) {
            self.poller.remove(own.descriptor());
        }
    }

    pub(super) fn waker(&mut self) -> Result<Waker> {
        if let Some(waker) = &self.waker {
            return Ok(waker.clone());
        }
        let (ours, theirs) = Socket::pair()?;
        self.watch_own(Arc::new(ours), WAKE_UP)?;
        Ok(self.waker.insert(Waker::new(theirs)).clone())
    }

    #[inline]
    pub(super) fn is_woken(&self) -> bool {
        self.waker.as_ref().is_some_and(Waker::is_pending)
    }

    /// Fails with `Woken`, once for each time that the waker was used.
    pub(super) fn check_waker(&self) -> Result<()> {
        self.waker.as_ref().map_or(Ok(()), Waker::take)
    }

    /// Counts a call. Returns whether the count allows it to go without a look.
    #[inline(always)]
    pub(super) fn count_call(&mut self) -> bool {
        self.calls_left = self.calls_left.saturating_sub(1);
        self.calls_left > 0
    }

    /// Whether there has been a look since the clock last ticked.
    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.looked_at.is_current()
    }

    pub(super) fn is_due(&self) -> bool {
        self.calls_left == 0 || !self.is_current()
    }

    /// Brings the next look forward, so that it comes after at most this many calls.
    pub(super) fn look_within(&mut self, calls: u32) {
        self.calls_left = self.calls_left.min(calls);
    }

    /// Puts the next look off, since every peer is polled in memory anyway.
    pub(super) fn look_rarely(&mut self) {
        if self.calls_left == CALLS_PER_LOOK {
            self.calls_left = CALLS_PER_IDLE_LOOK;
        }
    }

    /// Waits for events among this many peers, and keeps them for the next look.
    pub(super) fn collect(&mut self, until: Deadline, peers: usize) -> Result<()> {
        // The number of batches is limited to what holds one event from each peer. Without a limit, a
        // steady stream of events would keep this loop going for ever.
        for until in std::iter::once(until).chain(std::iter::repeat_n(Deadline::Now, peers / 32)) {
            if !self.poller.collect(&mut self.ready, until)? {
                break;
            }
        }
        if self.has_events() {
            self.calls_left = 0;
        }
        Ok(())
    }

    pub(super) fn has_events(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Begins a look among this many peers. The caller then takes every [event](Self::next_event).
    pub(super) fn look(&mut self, peers: usize) -> Result<()> {
        let now = Tick::now();
        if !self.has_events() {
            self.collect(Deadline::Now, peers)?;
        }
        (self.calls_left, self.looked_at) = (CALLS_PER_LOOK, now);
        self.last_look = (self.has_events(), self.unreadable.len());
        self.ready.reverse();
        let made_up = |id: PeerId| Ready { token: id.to_bits(), has_hung_up: false };
        self.ready.extend(self.unreadable.take(RETRIES_AT_ONCE).map(made_up));
        Ok(())
    }

    pub(super) fn next_event(&mut self) -> Option<Ready> {
        self.ready.shrink_if_sparse();
        let event = self.ready.pop()?;
        for (_, own) in self.own_sockets.iter_mut().filter(|(token, _)| *token == event.token) {
            // Only bells arrive there, and reading those cannot fail.
            let _ = own.drain();
        }
        Some(event)
    }

    /// Notes that a peer's socket could not be read for lack of descriptors.
    pub(super) fn add_unreadable(&mut self, id: PeerId) {
        self.unreadable.add(id);
    }

    pub(super) fn has_unreadable(&self) -> bool {
        self.unreadable.len() > 0
    }

    /// Whether the last look found an event, or could read a socket again.
    pub(super) fn has_found_news(&self) -> bool {
        self.last_look.0 || self.unreadable.len() < self.last_look.1
    }

    /// Makes the descriptor readable at this time. Returns whether a sleep on it is safe.
    pub(super) fn wake_at(&self, until: Deadline) -> bool {
        self.timer.set(until)
    }
}

//! The callers of one client that are asleep, and how each is woken.
//!
//! Only one of them, the *reader*, sleeps on the sockets. Among threads that is whichever went to
//! sleep while there was none, and when it leaves it wakes another. Under tokio it is a task of the
//! client's own, since a caller's future might never be polled again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::calls::CallId;
use crate::connection::PeerSocket;
use crate::error::Result;
use crate::queue::ring_doorbell;
use crate::sys::sync::Condvar;
use crate::sys::{Poller, Ready, Socket};

/// What a caller sleeps for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Goal {
    /// A chance to send its request. The number only tells such callers apart.
    Sending(u64),
    Answer(CallId),
}

pub(super) enum Sleeper {
    /// The thread that sleeps on the sockets.
    Reader,
    Thread(Arc<Condvar>),
    Task(Waker),
}

pub(super) struct Sleepers {
    asleep: BTreeMap<Goal, Sleeper>,
    has_reader: bool,
    /// The reader's list of events, which is kept so that a sleep allocates nothing.
    events: Vec<Ready>,
    last_number: u64,
    /// A socket pair in the poll set, by which the reader is woken.
    doorbell: Socket,
    wake_ups: PeerSocket,
}

impl Sleepers {
    pub(super) fn new(poller: &Poller, token: u64) -> Result<Self> {
        let (doorbell, wake_ups) = Socket::pair()?;
        poller.add_edge(wake_ups.descriptor(), token)?;
        let wake_ups = PeerSocket::new(Arc::new(wake_ups));
        Ok(Self {
            asleep: BTreeMap::new(),
            has_reader: false,
            events: Vec::with_capacity(8),
            last_number: 0,
            doorbell,
            wake_ups,
        })
    }

    pub(super) fn new_sender(&mut self) -> Goal {
        self.last_number += 1;
        Goal::Sending(self.last_number)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.asleep.is_empty()
    }

    pub(super) fn has_reader(&self) -> bool {
        self.has_reader
    }

    /// Records that there is a reader, and lends it the list of events. A thread is the reader for
    /// one sleep, and a tokio task for as long as it runs.
    pub(super) fn begin_reading(&mut self) -> Vec<Ready> {
        self.has_reader = true;
        std::mem::take(&mut self.events)
    }

    pub(super) fn end_reading(&mut self, events: Vec<Ready>) {
        (self.has_reader, self.events) = (false, events);
    }

    pub(super) fn insert(&mut self, goal: Goal, sleeper: Sleeper) {
        self.asleep.insert(goal, sleeper);
    }

    pub(super) fn remove(&mut self, goal: Goal) {
        self.asleep.remove(&goal);
    }

    fn wake(&self, sleeper: Sleeper) {
        match sleeper {
            Sleeper::Reader => drop(ring_doorbell(&self.doorbell)),
            Sleeper::Thread(condition) => condition.notify_all(),
            Sleeper::Task(waker) => waker.wake(),
        }
    }

    pub(super) fn wake_caller(&mut self, id: CallId) {
        if let Some(sleeper) = self.asleep.remove(&Goal::Answer(id)) {
            self.wake(sleeper);
        }
    }

    pub(super) fn wake_senders(&mut self) {
        while let Some((Goal::Sending(_), _)) = self.asleep.first_key_value() {
            self.wake_first();
        }
    }

    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    pub(super) fn wake_all(&mut self) {
        while !self.is_empty() {
            self.wake_first();
        }
    }

    fn wake_first(&mut self) {
        if let Some((_, sleeper)) = self.asleep.pop_first() {
            self.wake(sleeper);
        }
    }

    /// Wakes the reader, because another caller has consumed the wake-up that was meant for it.
    pub(super) fn wake_reader(&self) {
        if self.has_reader && !self.is_empty() {
            self.wake(Sleeper::Reader);
        }
    }

    /// Call this when a wait ends. If the others are left without a reader, one of them is woken.
    pub(super) fn hand_on(&mut self) {
        if !self.has_reader {
            self.wake_first();
        }
    }

    pub(super) fn read_wake_ups(&mut self) {
        // Only this process's own wake-ups arrive there, so an error can be ignored.
        let _ = self.wake_ups.drain();
    }
}

//! Waiting for memory in a pool that is at its limit.
//!
//! A waiter announces itself, so that a buffer that comes back rings the pool's bell, and then looks
//! for memory again. There is one bell for all waiters, and reading it takes the wake-up from the
//! others. So whoever reads it passes the wake-up on: to threads by a count and a condition variable,
//! and to event loops by a relay socket each.
//!
//! Of the threads only one, the leader, sleeps on the bell and on the borrowers' hang-ups. While it
//! does, nobody else reads the bell. So a thread needs no descriptor of its own to wait.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::space::{Extent, Requirement};
use super::{Borrower, Shared, Store};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::ring_doorbell;
use crate::sys::{Deadline, Received, Socket, lock};
use crate::wait::{Waitable, block};

#[derive(Default)]
pub(super) struct Waiters {
    has_leader: bool,
    /// A thread sleeps only while this is what it was when the thread announced itself.
    wake_ups: u64,
    relays: Vec<Weak<Socket>>,
}

impl Waiters {
    /// From now on, wake-ups ring `relay`, for as long as it lives.
    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    pub(super) fn add_relay(&mut self, relay: &Arc<Socket>) {
        self.relays.retain(|relay| relay.strong_count() > 0);
        self.relays.push(Arc::downgrade(relay));
    }

    /// Empties the pool's bell, unless a leader is going to, and passes its wake-up on.
    pub(super) fn read_bell(&mut self, bell: &Socket) -> Result<()> {
        if !self.has_leader && drain(bell)? {
            self.wake_ups += 1;
            for relay in self.relays.iter().filter_map(Weak::upgrade) {
                ring_doorbell(&relay);
            }
        }
        Ok(())
    }
}

/// Reads all that a socket has. Returns whether there was anything.
pub(super) fn drain(socket: &Socket) -> Result<bool> {
    let (mut rings, mut has_rung) = ([0; 4096], false);
    while let Received::Bytes(len, _) = socket.receive(&mut rings)? {
        has_rung = true;
        if len < rings.len() {
            break;
        }
    }
    Ok(has_rung)
}

impl Shared {
    /// For a request that has just found the pool at its limit.
    #[cold]
    pub(super) fn wait_for(&self, request: Requirement, timeout: Duration) -> Result<Extent> {
        let Some((bell, _)) = &self.store.bell else { return Err(ErrorKind::LimitReached.into()) };
        if timeout.is_zero() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut waiter = WaitingThread { pool: self, bell, cost: request.cost, armed: None };
        block(&mut waiter, timeout, |_| self.find(request))
    }

    /// Follows an announcement. Returns until when a wait for `cost` bytes may sleep.
    pub(super) fn look_again(&self, cost: usize) -> Deadline {
        lock(&self.ledgers).sweep();
        self.press_holders(cost);
        if lock(&self.store.space).allows(cost) { Deadline::Now } else { Deadline::Never }
    }
}

pub(crate) fn stayed_at_limit() -> Error {
    let text = "the pool stayed at its limit; drop buffers and lent messages sooner, \
                `abort` the link of a peer that has stalled or died, or raise Config::pool_limit";
    Error::new(ErrorKind::TimedOut, text)
}

struct WaitingThread<'a> {
    pool: &'a Shared,
    bell: &'a Socket,
    cost: usize,
    /// Its announcement, and the count of wake-ups from just before that.
    armed: Option<(Announcement, u64)>,
}

impl Waitable for WaitingThread<'_> {
    fn arm(&mut self) -> Deadline {
        let wake_ups = lock(&self.pool.waiters).wake_ups;
        self.armed = Some((Announcement::new(self.pool), wake_ups));
        self.pool.look_again(self.cost)
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        let Some((announcement, wake_ups)) = self.armed.take() else { return Ok(()) };
        let Shared { waiters: shared, leader_woke, .. } = self.pool;
        let mut waiters = lock(shared);
        if waiters.wake_ups != wake_ups {
            return Ok(());
        }
        if waiters.has_leader {
            match until.remaining() {
                None => drop(leader_woke.wait(waiters)),
                Some(left) => drop(leader_woke.wait_timeout(waiters, left)),
            }
            return Ok(());
        }
        waiters.has_leader = true;
        drop(waiters);
        let sockets: Vec<_> = announcement.sockets().map(|socket| &**socket).collect();
        let slept = self.bell.wait(&sockets, until);
        drop(sockets);
        drop(announcement);
        // The others wake even if the bell has not rung, since one of them has to lead now.
        let mut waiters = lock(shared);
        waiters.has_leader = false;
        leader_woke.notify_all();
        slept.and(waiters.read_bell(self.bell))
    }

    fn explain_timeout(&self, _: Error) -> Error {
        stayed_at_limit()
    }
}

/// A waiter's announcement. While it lives, a buffer that comes back rings the pool's bell.
pub(super) struct Announcement {
    store: Arc<Store>,
    borrowers: Vec<Arc<Borrower>>,
}

impl Announcement {
    pub(super) fn new(pool: &Shared) -> Self {
        // A borrower that is gone would end every sleep at once.
        let mut ledgers = lock(&pool.ledgers);
        ledgers.sweep_thoroughly();
        lock(&pool.store.space).add_sleeper();
        let borrowers = ledgers.watch();
        borrowers.iter().for_each(|borrower| borrower.count_waiting_pool(1));
        Self { store: pool.store.clone(), borrowers }
    }

    /// The borrowers' sockets. One that hangs up ends its loans, and rings no bell.
    pub(super) fn sockets(&self) -> impl Iterator<Item = &Arc<Socket>> {
        self.borrowers.iter().map(|borrower| borrower.keeper())
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if !self.store.creator.is_forked() {
            lock(&self.store.space).remove_sleeper();
            self.borrowers.iter().for_each(|borrower| borrower.count_waiting_pool(-1));
        }
    }
}

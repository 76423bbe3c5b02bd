//! Waiting for memory in a pool from an event loop.
//!
//! A watcher's descriptor is a poll set of the pool's bell, its borrowers' sockets and a relay
//! socket of its own, which is rung when anybody has read the bell.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use super::Pool;
use super::waiting::{Announcement, drain};
use crate::error::Result;
use crate::sys::{Deadline, Descriptor, Poller, Socket, lock, wait_readable};
use crate::wait::Waitable;

/// A descriptor that becomes readable, once armed, when a pool may have memory.
pub(crate) struct PoolWatcher {
    pool: Pool,
    /// The bytes that the present wait needs.
    cost: usize,
    poller: Poller,
    /// The end that this listens on, and the end that is rung.
    relay: (Socket, Arc<Socket>),
    announcement: Option<Announcement>,
    /// The borrowers' sockets that are in the poll set, by their addresses.
    sockets: BTreeMap<usize, Arc<Socket>>,
}

impl PoolWatcher {
    /// `None` for a pool with no limit, which never waits.
    pub(crate) fn new(pool: &Pool) -> Result<Option<Self>> {
        pool.0.store.creator.check()?;
        let Some((bell, _)) = &pool.0.store.bell else { return Ok(None) };
        let (poller, (listened, rung)) = (Poller::new()?, Socket::pair()?);
        poller.add_edge(bell.descriptor(), 0)?;
        poller.add_edge(listened.descriptor(), 0)?;
        let (relay, sockets) = ((listened, Arc::new(rung)), BTreeMap::new());
        lock(&pool.0.waiters).add_relay(&relay.1);
        Ok(Some(Self { pool: pool.clone(), cost: 0, poller, relay, announcement: None, sockets }))
    }

    /// Says how many bytes the next wait needs.
    pub(crate) fn set_cost(&mut self, cost: usize) {
        self.cost = cost;
    }

    /// Spares the borrowers their bells, and lets go of their sockets.
    pub(crate) fn disarm(&mut self) {
        if !self.pool.0.store.creator.is_forked() {
            self.announcement = None;
            self.unwatch_all_but(&BTreeMap::new());
        }
    }

    /// A socket that stays is not added anew: with unread bytes, that would be an event each time.
    fn watch(&mut self, wanted: BTreeMap<usize, Arc<Socket>>) -> Result<()> {
        self.unwatch_all_but(&wanted);
        for (address, socket) in wanted {
            if let Entry::Vacant(entry) = self.sockets.entry(address) {
                self.poller.add_edge(socket.descriptor(), 0)?;
                entry.insert(socket);
            }
        }
        Ok(())
    }

    fn unwatch_all_but(&mut self, wanted: &BTreeMap<usize, Arc<Socket>>) {
        for (_, socket) in self.sockets.extract_if(.., |address, _| !wanted.contains_key(address)) {
            self.poller.remove(socket.descriptor());
        }
    }
}

impl Waitable for PoolWatcher {
    fn arm(&mut self) -> Deadline {
        let announcement = self.announcement.insert(Announcement::new(&self.pool.0));
        let wanted =
            announcement.sockets().map(|socket| (Arc::as_ptr(socket).addr(), socket.clone()));
        let wanted = wanted.collect();
        // A hang-up that the poll set has no room for is found by looking from time to time.
        let until = if self.watch(wanted).is_ok() { Deadline::Never } else { Deadline::retry() };
        until.min(self.pool.0.look_again(self.cost))
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.poller.descriptor())
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        let pool = &self.pool.0;
        pool.store.creator.check()?;
        wait_readable(self.descriptor(), until)?;
        // All that is taken in here has happened by now, so the next arming sees it.
        while self.poller.collect(&mut Vec::new(), Deadline::Now)? {}
        if let Some((bell, _)) = &pool.store.bell {
            lock(&pool.waiters).read_bell(bell)?;
        }
        drain(&self.relay.0).map(drop)
    }
}

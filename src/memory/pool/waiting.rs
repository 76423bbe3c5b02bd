//! Waiting for room in a pool that is at its limit.
//!
//! One waiter, the leader, sleeps on the pool's bell and on its borrowers' hang-ups. The others
//! sleep until it wakes. Each looks for room under the leader's lock, after the leader has asked
//! to be rung, so room that appears later wakes them all.

use std::sync::{Arc, PoisonError};

use super::space::{Extent, Request};
use super::{Borrower, Shared};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Deadline, Received, Socket, lock};

impl Shared {
    pub(super) fn wait_for(&self, request: Request, deadline: Deadline) -> Result<Extent> {
        let Some((bell, _)) = &self.store.bell else { return Err(ErrorKind::LimitReached.into()) };
        check(deadline)?;
        let mut has_leader = lock(&self.has_leader);
        loop {
            let alarm = (!*has_leader).then(|| Alarm::set(self));
            if let Some(extent) = self.find(request)? {
                return Ok(extent);
            }
            check(deadline)?;
            has_leader = match (alarm, deadline.remaining()) {
                (Some(alarm), _) => {
                    *has_leader = true;
                    drop(has_leader);
                    let slept = alarm.sleep(bell, deadline);
                    let mut has_leader = lock(&self.has_leader);
                    *has_leader = false;
                    drop(alarm);
                    self.leader_woke.notify_all();
                    slept?;
                    has_leader
                }
                (None, None) => {
                    self.leader_woke.wait(has_leader).unwrap_or_else(PoisonError::into_inner)
                }
                (None, Some(left)) => {
                    self.leader_woke
                        .wait_timeout(has_leader, left)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
            };
        }
    }
}

fn check(deadline: Deadline) -> Result<()> {
    let text = "the pool stayed at its limit; drop buffers and lent messages sooner, \
                or raise Config::pool_limit";
    match deadline.check() {
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(Error::new(error.kind(), text)),
        other => other,
    }
}

/// While this lives, a buffer that comes back rings the pool's bell.
struct Alarm<'a> {
    pool: &'a Shared,
    borrowers: Vec<Arc<Borrower>>,
}

impl<'a> Alarm<'a> {
    fn set(pool: &'a Shared) -> Self {
        // A borrower that is gone would end every sleep at once.
        pool.sweep_thoroughly();
        let mut ledgers = lock(&pool.ledgers);
        ledgers.iter_mut().for_each(|ledger| ledger.is_watched = true);
        lock(&pool.store.space).has_sleeper = true;
        let borrowers: Vec<_> = ledgers.iter_mut().map(|ledger| ledger.borrower.clone()).collect();
        borrowers.iter().for_each(|borrower| borrower.count_waiting_pool(1));
        Self { pool, borrowers }
    }

    fn sleep(&self, bell: &Socket, deadline: Deadline) -> Result<()> {
        let sockets: Vec<_> =
            self.borrowers.iter().map(|borrower| &*borrower.wires.socket).collect();
        bell.wait(&sockets, deadline)?;
        let mut rings = [0; 4096];
        while matches!(bell.receive(&mut rings)?, Received::Bytes(len, _) if len == rings.len()) {}
        Ok(())
    }
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        lock(&self.pool.store.space).has_sleeper = false;
        self.borrowers.iter().for_each(|borrower| borrower.count_waiting_pool(-1));
    }
}

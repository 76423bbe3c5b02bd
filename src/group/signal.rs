//! Waiting for a word of the heap to change.
//!
//! A waiter stores a new epoch on its board, fences, reads the word again and sleeps. Whoever has
//! run an atomic on that rank fences, reads the epoch, and rings once for each (`SYNC: signal sleep`).
//! So the waiter sees the atomic, or is rung.

use std::cell::Cell;
use std::time::Duration;

use bytemuck::Pod;

use super::failure;
use super::{Group, Sym};
use crate::endpoint::Interest;
use crate::endpoint::{Action, Op};
use crate::error::Result;
use crate::sys::Deadline;
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Mapping, cpu};
use crate::wait::Waitable;
use crate::wire::board::SIGNAL_SLEEP;

/// The wait for a word to be other than it was last seen.
struct Change<'a> {
    word: *mut u8,
    seen: Cell<u64>,
    board: &'a Mapping,
    epoch: &'a Cell<u64>,
    is_armed: Cell<bool>,
}

impl Drop for Change<'_> {
    /// Spares the other ranks a ring that would wake nobody.
    #[inline]
    fn drop(&mut self) {
        if self.is_armed.get() {
            self.board.store(SIGNAL_SLEEP, 0, Ordering::Relaxed);
        }
    }
}

impl Change<'_> {
    #[inline(always)]
    fn load(&self) -> u64 {
        // SAFETY: the word has been checked, and nothing is freed during a wait.
        unsafe { Action::atomic(Op::<u64>::Load).apply(self.word) }
    }
}

impl Waitable for &Change<'_> {
    #[inline]
    fn is_ready(&self) -> bool {
        self.load() != self.seen.get()
    }

    fn arm(&mut self) -> Deadline {
        self.is_armed.set(true);
        self.epoch.set(self.epoch.get() + 1);
        self.board.store(SIGNAL_SLEEP, self.epoch.get(), Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: signal sleep
        if self.is_ready() { Deadline::Now } else { Deadline::Never }
    }
}

impl Group {
    /// A [`put`](Self::put), and then an [`atomic`](Self::atomic) on `signal` of the same rank. Whoever
    /// sees the signal also sees the data. If either handle is bad, nothing is written.
    ///
    /// # Errors
    /// As for [`atomic`](Self::atomic).
    #[inline]
    pub fn put_signal<T: Pod>(
        &mut self,
        rank: usize,
        to: Sym<T>,
        from: &[T],
        signal: Sym<u64>,
        op: Op,
    ) -> Result<()> {
        if self.creator.is_forked() || self.target(rank, signal, Action::atomic(op)).is_none() {
            self.check_action(rank, signal.cast(), Action::atomic(op))?;
        }
        self.put(rank, to, from)?;
        self.atomic(rank, signal, op).map(drop)
    }

    /// Waits until this rank's first word of `at` has a value for which `is_met` holds, and returns
    /// that value. It spins, then sleeps until a [`put_signal`](Self::put_signal) or an atomic.
    ///
    /// # Errors
    /// `PeerDied` or `Closed` if any rank has died, or has left because of a failure; the error
    /// names the rank that failed first. Ranks that leave in good order end the wait only once all
    /// others have. `TimedOut` after [`Config::timeout`](crate::Config::timeout). For a bad handle,
    /// as for [`atomic`](Self::atomic).
    pub fn wait_until(&mut self, at: Sym<u64>, is_met: impl FnMut(u64) -> bool) -> Result<u64> {
        self.wait_until_timeout(at, self.timeout, is_met)
    }

    /// Like [`wait_until`](Self::wait_until), but it waits no longer than `timeout`, which may be zero.
    ///
    /// # Errors
    /// As for [`wait_until`](Self::wait_until), and `WouldBlock` if `timeout` is zero.
    #[inline]
    pub fn wait_until_timeout(
        &mut self,
        at: Sym<u64>,
        timeout: Duration,
        mut is_met: impl FnMut(u64) -> bool,
    ) -> Result<u64> {
        let load = Action::atomic(Op::<u64>::Load);
        let first = self.act(self.rank, at, load)?;
        if is_met(first) {
            return Ok(first);
        }
        let change = Change {
            word: self.own_base(at.slot).wrapping_add(at.offset),
            seen: Cell::new(first),
            board: &self.board,
            epoch: Cell::from_mut(&mut self.signal_epoch),
            is_armed: Cell::new(false),
        };
        let mut look = || {
            let value = change.load();
            (change.seen.replace(value) != value && is_met(value)).then_some(value)
        };
        let mut found = None;
        if !timeout.is_zero() {
            self.endpoint.spin_briefly(|| {
                found = look();
                found.is_some()
            });
        }
        if let Some(value) = found {
            return Ok(value);
        }
        let members = &self.members;
        self.endpoint.block_with(timeout, Interest::Progress, &change, |endpoint, _| {
            if let found @ Some(_) = look() {
                return Ok(found);
            }
            let is_alone = endpoint.departures().len() + 1 == members.len();
            match failure::cause(endpoint, |rank| Some(&members.get(rank)?.board), is_alone) {
                Some(blame) => Err(failure::report(endpoint, blame)),
                None => Ok(None),
            }
        })
    }

    /// Follows an atomic that may have changed a word of `rank`.
    #[inline(always)]
    pub(super) fn wake(&mut self, rank: usize) {
        cpu::fence_after_atomic(); // SYNC: signal sleep
        let Some(member) = self.members.get_mut(rank) else { return };
        let epoch = member.board.load(SIGNAL_SLEEP);
        if epoch != 0 && epoch != member.rung && self.endpoint.ring_rank(rank) {
            member.rung = epoch;
        }
    }
}

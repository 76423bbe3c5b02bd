//! Waiting for a word of the heap to change.
//!
//! Each rank has a *board*, which it writes and all others read. A waiter stores the number of its
//! sleep there, its *epoch*, and then fences, reads the word again and sleeps. Whoever has run an
//! atomic on that rank fences, reads the epoch, and rings the rank once for each epoch
//! (`SYNC: signal sleep`). So the waiter either sees the atomic, or is rung.

use std::time::Duration;

use bytemuck::Pod;

use super::failure;
use super::{Group, Sym};
use crate::endpoint::Interest;
use crate::error::Result;
use crate::id::PeerId;
use crate::rma::{Action, Op};
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Deadline, Mapping, cpu};
use crate::wait::Waitable;
use crate::wire::board::SIGNAL_SLEEP;

/// The wait for a word to be other than it was last seen.
struct Change<'a> {
    word: *mut u8,
    seen: u64,
    board: &'a Mapping,
    epoch: &'a mut u64,
    is_armed: bool,
}

impl Drop for Change<'_> {
    /// Spares the other ranks a ring that would wake nobody.
    #[inline]
    fn drop(&mut self) {
        if self.is_armed {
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

    /// The word's value, if that has changed and meets the condition.
    #[inline(always)]
    fn poll(&mut self, is_met: &mut impl FnMut(u64) -> bool) -> Option<u64> {
        let value = self.load();
        (std::mem::replace(&mut self.seen, value) != value && is_met(value)).then_some(value)
    }
}

impl Waitable for Change<'_> {
    #[inline]
    fn is_ready(&self) -> bool {
        self.load() != self.seen
    }

    fn arm(&mut self) -> Deadline {
        self.is_armed = true;
        *self.epoch += 1;
        self.board.store(SIGNAL_SLEEP, *self.epoch, Ordering::Relaxed);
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
        let seen = self.act(self.rank, at, Action::atomic(Op::<u64>::Load))?;
        if is_met(seen) {
            return Ok(seen);
        }
        let word = self.heap.own_base(at.slot).wrapping_add(at.offset);
        let (board, epoch) = (&self.board, &mut self.signal_epoch);
        let mut change = Change { word, seen, board, epoch, is_armed: false };
        if !timeout.is_zero()
            && self.endpoint.backoff().spin_briefly(1, || change.poll(&mut is_met).is_some())
        {
            return Ok(change.seen);
        }
        let others = self.members.len() - 1;
        self.endpoint.block_on(timeout, Interest::Progress, change, |endpoint, change| {
            if let found @ Some(_) = change.poll(&mut is_met) {
                return Ok(found);
            }
            // After an orderly departure, any rank that is left may still change the word.
            let is_alone = endpoint.departures().len() == others;
            failure::check_among(endpoint, |gone| is_alone || !failure::is_orderly(gone))?;
            Ok(None)
        })
    }

    /// Wakes `rank` if it sleeps in `wait_until`. Call it after an atomic that may have changed a word.
    #[inline(always)]
    pub(super) fn wake(&mut self, rank: usize) {
        cpu::fence_after_atomic(); // SYNC: signal sleep
        let Some(member) = self.members.get_mut(rank) else { return };
        let epoch = member.board.load(SIGNAL_SLEEP);
        if epoch != 0 && epoch != member.rung && self.endpoint.ring(PeerId::rank(rank)) {
            member.rung = epoch;
        }
    }
}

//! Puts, gets and atomics on symmetric objects.

use bytemuck::Pod;

use super::failure;
use super::sym::NOWHERE;
use super::{Group, Sym};
use crate::endpoint::one_sided::Check;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::rma::{Action, Op};
use crate::sys::sync::{Ordering, fence};
use crate::wire::board::{BLAME, Blame, Fault, LEFT};

impl Group {
    /// Writes `from` to the start of `to` on `rank`, which may be this one. It is there when this
    /// returns. On an allocation that takes no part of the other rank, which may even be stopped.
    ///
    /// A put does not end a [`wait_until`](Self::wait_until) that sleeps: use
    /// [`put_signal`](Self::put_signal) for that.
    ///
    /// # Errors
    /// `InvalidInput` if there is no such rank, `OutOfBounds`, `Revoked` if the handle is freed or
    /// another group's, and `Closed` or `PeerDied` if that rank has left. `TimedOut` where it waits
    /// for that rank.
    #[inline(always)]
    pub fn put<T: Pod>(&mut self, rank: usize, to: Sym<T>, from: &[T]) -> Result<()> {
        self.act(rank, to, Action::put(bytemuck::cast_slice(from))).map(drop)
    }

    /// Fills `into` from the start of `from` on `rank`, which may be this one.
    ///
    /// # Errors
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub fn get<T: Pod>(&mut self, rank: usize, from: Sym<T>, into: &mut [T]) -> Result<()> {
        self.act(rank, from, Action::get(bytemuck::cast_slice_mut(into))).map(drop)
    }

    /// Runs an atomic on the first word of `at` on `rank`, and returns the old value. It wakes that
    /// rank's [`wait_until`](Self::wait_until).
    ///
    /// # Errors
    /// As for [`put`](Self::put), and `InvalidInput` if the word is misaligned.
    #[inline(always)]
    pub fn atomic(&mut self, rank: usize, at: Sym<u64>, op: Op) -> Result<u64> {
        self.act_and_wake(rank, at, op)
    }

    /// Like [`atomic`](Self::atomic), on a 32-bit word.
    ///
    /// # Errors
    /// As for [`atomic`](Self::atomic).
    #[inline(always)]
    pub fn atomic32(&mut self, rank: usize, at: Sym<u32>, op: Op<u32>) -> Result<u32> {
        self.act_and_wake(rank, at, op).map(|old| old as u32)
    }

    #[inline(always)]
    fn act_and_wake<T: Pod + Into<u64>>(
        &mut self,
        rank: usize,
        at: Sym<T>,
        op: Op<T>,
    ) -> Result<u64> {
        let old = self.act(rank, at, Action::atomic(op))?;
        if !matches!(op, Op::Load) {
            self.wake(rank);
        }
        Ok(old)
    }

    /// Where `rank`'s copy of `sym` is in this process. The pointer is good until the allocation is
    /// freed or resized, or this group is dropped. Make no reference to what a rank may write.
    ///
    /// # Errors
    /// As for [`put`](Self::put), and `Unavailable` for memory that another rank has exposed.
    pub fn as_ptr<T: Pod>(&mut self, rank: usize, sym: Sym<T>) -> Result<*mut T> {
        self.check_access(rank, sym, sym.bytes())?;
        let text = "its exposed memory is private, so no pointer reaches it; use put and get, or \
                    an allocation";
        let private = || Error::new(ErrorKind::Unavailable, text).about(PeerId::rank(rank));
        Ok(self.base(rank, sym)?.ok_or_else(private)?.wrapping_add(sym.offset).cast())
    }

    #[inline(always)]
    pub(super) fn act<T>(&mut self, rank: usize, sym: Sym<T>, action: Action) -> Result<u64> {
        if self.is_up_to_date()
            && let Some(target) = self.target(rank, sym, action)
        {
            // SAFETY: `target` has checked the bounds and the alignment, and the heap keeps the memory.
            return Ok(unsafe { action.apply(target) });
        }
        self.act_slowly(rank, sym.cast(), action)
    }

    /// The address of an action, if the memory is mapped and every check passes.
    #[inline(always)]
    pub(super) fn target<T>(&self, rank: usize, sym: Sym<T>, action: Action) -> Option<*mut u8> {
        let block = self.heap.find(sym)?;
        let base = block.bases.get(rank).filter(|base| !base.0.is_null())?;
        let is_good = action.len() <= sym.len().wrapping_mul(size_of::<T>())
            && action.fits(sym.offset, (base.0.addr(), block.len))
            && self.members.get(rank)?.board.load(LEFT) == 0;
        is_good.then(|| base.at(sym.offset))
    }

    #[cold]
    fn act_slowly(&mut self, rank: usize, sym: Sym<u8>, action: Action) -> Result<u64> {
        self.check_action(rank, sym, action)?;
        if let Some(base) = self.base(rank, sym)? {
            // SAFETY: just checked, and the heap keeps the memory.
            return Ok(unsafe { action.apply(base.add(sym.offset)) });
        }
        let target = (PeerId::rank(rank), &self.heap.key(sym, rank)?, sym.offset);
        self.endpoint.act(target, action).map_err(|error| self.explain(rank, error))
    }

    /// Makes every check of an action that is possible before it runs.
    pub(super) fn check_action(&mut self, rank: usize, sym: Sym<u8>, action: Action) -> Result<()> {
        self.check_access(rank, sym, action.len())?;
        // An allocation is aligned for any atomic, and exposed memory fills its segment.
        let address = self.heap.key(sym, rank)?.alignment_base();
        if action.fits(sym.offset, (address, self.heap.block(sym)?.len)) {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "the word at byte {} of the object is not aligned to {} bytes; use one that is",
            sym.offset,
            action.len()
        )))
    }

    /// Checks that `rank` is there, and that `sym` is good for `len` bytes.
    pub(super) fn check_access<T>(&mut self, rank: usize, sym: Sym<T>, len: usize) -> Result<()> {
        self.catch_up()?;
        if rank >= self.size() {
            return Err(Error::invalid(format_args!(
                "there is no rank {rank} in a group of {}; use one below Group::size",
                self.size()
            )));
        }
        let whole = self.heap.block(sym)?.len;
        let text = if sym.offset == NOWHERE || sym.offset.saturating_add(sym.bytes()) > whole {
            "the handle is a slice that does not lie within its object; stay within Sym::len".into()
        } else if len > sym.bytes() {
            format!("{len} bytes do not fit a handle of {}; stay within Sym::len", sym.bytes())
        } else {
            return self.absence(rank).map_or(Ok(()), Err);
        };
        Err(Error::new(ErrorKind::OutOfBounds, text))
    }

    /// Why a rank cannot be reached, if it is known to have gone.
    fn absence(&self, rank: usize) -> Option<Error> {
        let board = &self.members[rank].board;
        let logged = self.endpoint.departures().iter().find(|(gone, _)| gone.index() == rank);
        let has_left = board.load(LEFT) != 0;
        fence(Ordering::Acquire); // SYNC: left
        let logged = logged.map(|(id, departure)| failure::fault_of(*id, departure));
        let gone = logged.or(has_left.then_some(Blame { fault: Fault::Left, rank }))?;
        let cause = Blame::decode(board.load(BLAME));
        Some(
            cause.map_or_else(|| failure::describe(gone), |it| failure::report(&self.endpoint, it)),
        )
    }

    /// Replaces the endpoint's error about a rank that has gone by one that names the first cause.
    pub(super) fn explain(&mut self, rank: usize, error: Error) -> Error {
        if let end @ (ErrorKind::PeerDied | ErrorKind::Closed) = error.kind() {
            self.endpoint.log_departure(PeerId::rank(rank), end);
        }
        self.absence(rank).unwrap_or(error)
    }

    /// Where a rank's copy of an allocation is. `None` for another rank's private memory.
    fn base<T>(&mut self, rank: usize, sym: Sym<T>) -> Result<Option<*mut u8>> {
        self.map(self.heap.block(sym)?.location.segment, rank, |_| Ok(()))?;
        Ok(self.heap.base(sym.slot, rank))
    }

    /// Maps another rank's replica of a segment, unless it is private or mapped already. That waits
    /// for the rank to answer, or for `check` to fail.
    pub(super) fn map(&mut self, segment: usize, rank: usize, check: Check) -> Result<()> {
        let replica = &mut self.heap.segment(segment).replicas[rank];
        if rank != self.rank && replica.mapping.is_none() && replica.key.is_shared() {
            match self.endpoint.take_mapping(PeerId::rank(rank), &replica.key, check) {
                Ok(mapping) => replica.mapping = Some(mapping),
                Err(error) => return Err(self.explain(rank, error)),
            }
        }
        Ok(())
    }
}

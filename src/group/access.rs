//! Puts, gets and atomics on symmetric objects.

use bytemuck::Pod;

use super::failure::describe;
use super::heap::Place;
use super::sym::NOWHERE;
use super::{Group, Sym};
use crate::endpoint::{Action, Op};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::Volatile;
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
        let old = self.act(rank, at, Action::atomic(op))?;
        if op != Op::Load {
            self.wake(rank);
        }
        Ok(old)
    }

    /// Like [`atomic`](Self::atomic), on a 32-bit word.
    ///
    /// # Errors
    /// As for [`atomic`](Self::atomic).
    #[inline(always)]
    pub fn atomic32(&mut self, rank: usize, at: Sym<u32>, op: Op<u32>) -> Result<u32> {
        let old = self.act(rank, at, Action::atomic(op))?;
        if op != Op::Load {
            self.wake(rank);
        }
        Ok(old as u32)
    }

    /// Where `rank`'s copy of `sym` is in this process. The pointer is good until the allocation is
    /// freed or resized, or this group is dropped. Make no reference to what a rank may write.
    ///
    /// # Errors
    /// As for [`put`](Self::put), and `Unavailable` for memory that another rank has exposed.
    pub fn as_ptr<T: Pod>(&mut self, rank: usize, sym: Sym<T>) -> Result<*mut T> {
        self.check_access(rank, sym, sym.bytes())?;
        match self.base(rank, sym.slot)? {
            Some(base) => Ok(base.wrapping_add(sym.offset).cast()),
            None => {
                let text = "its exposed memory is private, so no pointer reaches it; use put and \
                            get, or an allocation";
                Err(Error::new(ErrorKind::Unavailable, text).about(PeerId::rank(rank)))
            }
        }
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

    /// Where an action goes, if nothing speaks against it. The slow path explains the rest.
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
        if let Some(base) = self.base(rank, sym.slot)? {
            // SAFETY: just checked, and the heap keeps the memory.
            return Ok(unsafe { action.apply(base.add(sym.offset)) });
        }
        let segment = self.heap.block(sym)?.place.segment;
        let (peer, key) = (PeerId::rank(rank), self.heap.segment(segment).replicas[rank].key);
        self.endpoint.act(peer, &key, sym.offset, action).map_err(|error| self.explain(rank, error))
    }

    /// All that can be known against an action before it runs.
    pub(super) fn check_action(&mut self, rank: usize, sym: Sym<u8>, action: Action) -> Result<()> {
        self.check_access(rank, sym, action.len())?;
        let block = self.heap.block(sym)?;
        let (len, segment) = (block.len, block.place.segment);
        // An allocation is aligned for any atomic, and exposed memory fills its segment.
        let address = self.heap.segment(segment).replicas[rank].key.alignment_base();
        if action.fits(sym.offset, (address, len)) {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "the word at byte {} of the object is not aligned to {} bytes; use one that is",
            sym.offset,
            action.len()
        )))
    }

    /// Checks that `rank` is there, and that `sym` is good for `len` bytes.
    fn check_access<T>(&mut self, rank: usize, sym: Sym<T>, len: usize) -> Result<()> {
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
    fn absence(&mut self, rank: usize) -> Option<Error> {
        let board = &self.members[rank].board;
        let noticed = self.endpoint.departures().iter().find(|gone| gone.rank == rank).copied();
        let has_left = board.load(LEFT) != 0;
        fence(Ordering::Acquire); // SYNC: left
        let gone = noticed.or(has_left.then_some(Blame { fault: Fault::Left, rank }))?;
        let cause = Blame::decode(board.load(BLAME));
        cause.inspect(|&cause| self.endpoint.blame(cause));
        Some(describe(cause.unwrap_or(gone)))
    }

    /// Puts an error of the endpoint's about a rank in the group's terms.
    fn explain(&mut self, rank: usize, error: Error) -> Error {
        if let end @ (ErrorKind::PeerDied | ErrorKind::Closed) = error.kind() {
            self.endpoint.note_departure(PeerId::rank(rank), Some(end));
        }
        self.absence(rank).unwrap_or(error)
    }

    /// Where a rank's copy of an allocation is, which the fast path knows from then on. `None` for
    /// another rank's private memory.
    fn base(&mut self, rank: usize, slot: usize) -> Result<Option<*mut u8>> {
        if rank == self.rank {
            return Ok(Some(self.own_base(slot)));
        }
        let Place { segment, range } = self.heap.block_mut(slot).place.clone();
        let base = self.map(segment, rank, false)?.map(|segment| segment.wrapping_add(range.start));
        base.inspect(|&base| self.heap.block_mut(slot).bases[rank] = Volatile(base));
        Ok(base)
    }

    pub(super) fn own_base(&mut self, slot: usize) -> *mut u8 {
        let Place { segment, range } = self.heap.block_mut(slot).place.clone();
        let segment = self.heap.segment(segment);
        let start = segment.replicas[self.rank].start + range.start;
        let base = segment.region.as_ptr().wrapping_add(start);
        self.heap.block_mut(slot).bases[self.rank] = Volatile(base);
        base
    }

    /// Where another rank's copy of a segment is, unless it is private. The first call fetches it.
    pub(super) fn map(
        &mut self,
        segment: usize,
        rank: usize,
        is_collective: bool,
    ) -> Result<Option<*mut u8>> {
        let replica = &self.heap.segment(segment).replicas[rank];
        if replica.mapping.is_none() && replica.key.is_shared() {
            let key = replica.key;
            let fetched = self.endpoint.take_mapping(PeerId::rank(rank), &key, is_collective);
            let mapping = fetched.map_err(|error| self.explain(rank, error))?;
            self.heap.segment(segment).replicas[rank].mapping = Some(mapping);
        }
        let segment = self.heap.segment(segment);
        let replica = &segment.replicas[rank];
        Ok(replica.mapping.as_ref().map(|mapping| mapping.at(replica.start, segment.len)))
    }
}

//! The collectives that work in place on a symmetric object, with no scratch in between.
//!
//! Each takes two rounds, whatever its length. After the first, all ranks have agreed and their
//! inputs are ready. They then get from and put to each other's copies, and no two of them touch the
//! same element of a copy unless both only read it. The second round confirms that all are done, so
//! that no rank changes its copy, or leaves, while another still needs it.

use std::ops::Range;

use bytemuck::Pod;

use super::Call;
use super::blocks::{Blocks, divide, in_bytes, part};
use super::number::{BuiltIn, Number, Operation, Reduce};
use crate::error::Result;
use crate::group::{Group, Sym};
use crate::rma::Action;
use crate::sys::Volatile;
use crate::tuning::IN_PLACE_CHUNK;
use crate::wire::arguments::digest;
use crate::wire::board::{Collective, Note};

impl Group {
    /// Like [`broadcast`](Self::broadcast), from the root's copy of `data` straight to the others.
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives), and those of [`get`](Self::get).
    pub fn broadcast_sym<T: Pod>(&mut self, root: usize, data: Sym<T>) -> Result<()> {
        let call = call_on(Collective::BroadcastSym, data).root(root);
        self.announce_failure(call, self.check_root(root))?;
        self.in_place(call, data, |group, bytes| group.fetch(root, bytes))
    }

    /// Like [`all_gather`](Self::all_gather), where block `n` of rank `n`'s copy of `all` is its input.
    ///
    /// # Errors
    /// As for [`broadcast_sym`](Self::broadcast_sym). The length must be a multiple of `size`.
    pub fn all_gather_sym<T: Pod>(&mut self, all: Sym<T>) -> Result<()> {
        let call = call_on(Collective::AllGatherSym, all);
        let blocks = self.announce_failure(call, divide(all.len(), self.size()))?;
        self.in_place(call, all, |group, bytes| {
            let block = |rank| bytes.slice(in_bytes::<T>(blocks.of(rank)));
            group.others().try_for_each(|rank| group.fetch(rank, block(rank)))
        })
    }

    /// Like [`all_to_all`](Self::all_to_all), where `data` is both the input and the result.
    ///
    /// # Errors
    /// As for [`all_gather_sym`](Self::all_gather_sym).
    pub fn all_to_all_sym<T: Pod>(&mut self, data: Sym<T>) -> Result<()> {
        let call = call_on(Collective::AllToAllSym, data);
        let blocks = self.announce_failure(call, divide(data.len(), self.size()))?;
        self.in_place(call, data, |group, bytes| {
            let block = |rank| bytes.slice(in_bytes::<T>(blocks.of(rank)));
            let (own, len) = (group.rank, block(0).len());
            let mut kept = vec![0; len.min(IN_PLACE_CHUNK)];
            for rank in group.others() {
                // Two ranks swap a pair of blocks, and each does one half of that.
                for chunk in chunks(if own < rank { 0..len / 2 } else { len / 2..len }) {
                    let (here, there) = (block(rank).slice(chunk.clone()), block(own).slice(chunk));
                    let kept = &mut kept[..here.len()];
                    group.get(own, here, kept)?;
                    group.copy_from(rank, there, here)?;
                    group.put(rank, there, kept)?;
                }
            }
            Ok(())
        })
    }

    /// Like [`all_reduce`](Self::all_reduce), with the same bits, on every rank's copy of `data`.
    ///
    /// # Errors
    /// As for [`all_reduce`](Self::all_reduce), and those of [`get`](Self::get).
    pub fn all_reduce_sym<T: Number>(&mut self, data: Sym<T>, op: Reduce) -> Result<()> {
        let mut op = BuiltIn::<T>::new(op);
        let call = call_on(Collective::AllReduceSym, data).operation(op.code());
        self.announce_failure(call, op.check())?;
        self.in_place(call, data, |group, bytes| {
            let share = data.len().div_ceil(group.size());
            let share = in_bytes::<T>(part(0..data.len(), group.rank * share, share));
            // No reference may cover a copy, so the operands pass through private memory.
            let mut operands = vec![0; 2 * share.len().min(IN_PLACE_CHUNK)];
            for chunk in chunks(share).map(|chunk| bytes.slice(chunk)) {
                let (result, next) = operands[..2 * chunk.len()].split_at_mut(chunk.len());
                group.get(0, chunk, result)?;
                for rank in 1..group.size() {
                    group.get(rank, chunk, next)?;
                    op.append(result, next);
                }
                (0..group.size()).try_for_each(|rank| group.put(rank, chunk, result))?;
            }
            Ok(())
        })
    }

    /// Runs `work` on the bytes of `data`, between the two rounds.
    fn in_place<T>(
        &mut self,
        call: Call,
        data: Sym<T>,
        work: impl FnOnce(&mut Self, Sym<u8>) -> Result<()>,
    ) -> Result<()> {
        self.check_ready(call)?;
        let checked = self.check_access(self.rank, data, 0);
        self.announce_failure(call, checked)?;
        self.compare(call)?;
        let worked = work(self, data.cast());
        self.agree(Collective::Next, Note::default(), worked.err()).map(drop)
    }

    /// The other ranks, from the next one on, so that not all read the same copy at once.
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.size()).chain(0..self.rank)
    }

    /// Makes this rank's copy of `bytes` the same as that of `rank`.
    fn fetch(&mut self, rank: usize, bytes: Sym<u8>) -> Result<()> {
        if rank == self.rank { Ok(()) } else { self.copy_from(rank, bytes, bytes) }
    }

    /// Copies `from` on `rank` to `to` on this one.
    fn copy_from(&mut self, rank: usize, from: Sym<u8>, to: Sym<u8>) -> Result<()> {
        let into = Volatile(self.as_ptr(self.rank, to)?);
        self.act(rank, from, Action::Get { into, len: to.len() }).map(drop)
    }
}

fn call_on<T: Pod>(collective: Collective, data: Sym<T>) -> Call {
    Call::new::<T>(collective, data.len()).digest(digest(data.to_bits()))
}

fn chunks(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (0..range.len()).step_by(IN_PLACE_CHUNK).map(move |at| part(range.clone(), at, IN_PLACE_CHUNK))
}

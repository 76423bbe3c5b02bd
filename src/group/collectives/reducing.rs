//! The collectives that combine the ranks' elements.
//!
//! Each element is combined in the order of the ranks, as `((x0, x1), x2)` and so on. That holds on
//! both paths, so the bits depend neither on the path nor on the rank:
//!
//! - Short data is *reduced by each*: a rank reads all the others, and works out the result itself.
//! - Long data is *shared out*: each rank reduces one share of it, and the others copy that share in
//!   the next round. A rank then reads the data twice, however many ranks there are.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Call;
use super::blocks::{Blocks, Even, Varying, in_bytes, part};
use super::number::{BuiltIn, Closure, Number, Operation, Reduce};
use super::slots::{Incoming, Outgoing, with_layout};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::wire::board::Collective;
use crate::wire::scratch::{Layout, is_shared_out, lane, lane_capacity};

/// The ranks that get the result of a reduction.
#[derive(Clone, Copy)]
enum Receivers {
    All,
    Root(usize),
}

impl Group {
    /// Combines the ranks' `data`, element by element, and leaves the result in `data` on every
    /// rank. All get the same bits, run after run, whatever the length.
    ///
    /// ```
    /// use fastbox::{Group, Reduce};
    ///
    /// # let name = &format!("all-reduce-{}", std::process::id());
    /// let run = |rank| {
    ///     let mut group = Group::join(name, rank, 3)?;
    ///     let mut data = [1.0, rank as f64];
    ///     group.all_reduce(&mut data, Reduce::Sum)?;
    ///     assert_eq!(data, [3.0, 3.0]);
    ///     Ok::<(), fastbox::Error>(())
    /// };
    /// std::thread::scope(|scope| (0..3).for_each(|n| _ = scope.spawn(move || run(n).unwrap())));
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives). The bitwise operations refuse floats.
    pub fn all_reduce<T: Number>(&mut self, data: &mut [T], op: Reduce) -> Result<()> {
        self.reduce_for(Receivers::All, data, BuiltIn::new(op))
    }

    /// Like [`all_reduce`](Self::all_reduce), for any plain type and with an operation of your own.
    ///
    /// `op` gets the result of the ranks so far, and then the next rank's element, so it need be
    /// neither commutative nor associative. Every rank must give the same function, since any of
    /// them may work out an element for the others.
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives), and `TooLarge` if `T` has more than 512 KiB.
    pub fn all_reduce_by<T: Pod>(&mut self, data: &mut [T], op: impl Fn(T, T) -> T) -> Result<()> {
        self.reduce_for(Receivers::All, data, Closure::new(op))
    }

    /// Like [`all_reduce`](Self::all_reduce), but only the root's `data` changes.
    ///
    /// # Errors
    /// As for [`all_reduce`](Self::all_reduce).
    pub fn reduce<T: Number>(&mut self, root: usize, data: &mut [T], op: Reduce) -> Result<()> {
        self.reduce_for(Receivers::Root(root), data, BuiltIn::new(op))
    }

    /// Like [`all_reduce_by`](Self::all_reduce_by), but only the root's `data` changes.
    ///
    /// # Errors
    /// As for [`all_reduce_by`](Self::all_reduce_by).
    pub fn reduce_by<T: Pod>(
        &mut self,
        root: usize,
        data: &mut [T],
        op: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.reduce_for(Receivers::Root(root), data, Closure::new(op))
    }

    /// Like [`all_reduce`](Self::all_reduce), but rank `n` gets the result of the ranks `0..=n`.
    ///
    /// # Errors
    /// As for [`all_reduce`](Self::all_reduce).
    pub fn scan<T: Number>(&mut self, data: &mut [T], op: Reduce) -> Result<()> {
        self.scan_with(data, BuiltIn::new(op))
    }

    /// Like [`scan`](Self::scan), with an operation of your own.
    ///
    /// # Errors
    /// As for [`all_reduce_by`](Self::all_reduce_by).
    pub fn scan_by<T: Pod>(&mut self, data: &mut [T], op: impl Fn(T, T) -> T) -> Result<()> {
        self.scan_with(data, Closure::new(op))
    }

    /// Combines the ranks' `all`, and fills the `mine` of rank `n` with block `n` of the result.
    ///
    /// # Errors
    /// As for [`all_reduce`](Self::all_reduce). `all` must be `size` times as long as `mine`.
    pub fn reduce_scatter<T: Number>(
        &mut self,
        all: &[T],
        mine: &mut [T],
        op: Reduce,
    ) -> Result<()> {
        let blocks = Even { len: mine.len(), ranks: self.size() };
        self.reduce_blocks(all, mine, &blocks, BuiltIn::new(op))
    }

    /// Like [`reduce_scatter`](Self::reduce_scatter), with an operation of your own.
    ///
    /// # Errors
    /// As for [`reduce_scatter`](Self::reduce_scatter), and `TooLarge` for a `T` of more than 512 KiB
    /// divided by the size of the group, rounded up to a power of two.
    pub fn reduce_scatter_by<T: Pod>(
        &mut self,
        all: &[T],
        mine: &mut [T],
        op: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let blocks = Even { len: mine.len(), ranks: self.size() };
        self.reduce_blocks(all, mine, &blocks, Closure::new(op))
    }

    /// Like [`reduce_scatter`](Self::reduce_scatter), where rank `n` gets `counts[n]` elements.
    ///
    /// # Errors
    /// As for [`all_reduce`](Self::all_reduce). All ranks must give the same `counts`.
    pub fn reduce_scatter_varying<T: Number>(
        &mut self,
        all: &[T],
        mine: &mut [T],
        counts: &[usize],
        op: Reduce,
    ) -> Result<()> {
        self.reduce_blocks(all, mine, &Varying::new(counts), BuiltIn::new(op))
    }

    #[inline(always)]
    fn reduce_for<T: Pod>(
        &mut self,
        receivers: Receivers,
        data: &mut [T],
        op: impl Operation<Element = T>,
    ) -> Result<()> {
        let (collective, root) = match receivers {
            Receivers::All => (Collective::AllReduce, None),
            Receivers::Root(root) => (Collective::Reduce, Some(root)),
        };
        let call = Call::new::<T>(collective, data.len()).operation(op.code());
        let call = call.root(root.unwrap_or(0));
        self.announce_failure(call, root.map_or(Ok(()), |root| self.check_root(root)))?;
        self.announce_failure(call, check(&op, 1))?;
        let (data, ranks) = (cast_slice_mut::<T, u8>(data), self.size());
        let receives = root.is_none_or(|root| root == self.rank);
        if is_shared_out(data.len(), size_of::<T>(), ranks) {
            self.share_out(call, data, receivers, op)
        } else {
            self.reduce_by_each(call, data, if receives { ranks } else { 0 }, op)
        }
    }

    #[inline(always)]
    fn scan_with<T: Pod>(&mut self, data: &mut [T], op: impl Operation<Element = T>) -> Result<()> {
        let call = Call::new::<T>(Collective::Scan, data.len()).operation(op.code());
        self.announce_failure(call, check(&op, 1))?;
        self.reduce_by_each(call, cast_slice_mut(data), self.rank + 1, op)
    }

    /// Shows `data` to all, and replaces it by the result of the first `count` ranks. Those include
    /// this one, unless there are none.
    #[inline(always)]
    fn reduce_by_each<O: Operation>(
        &mut self,
        call: Call,
        data: &mut [u8],
        count: usize,
        op: O,
    ) -> Result<()> {
        with_layout(
            (data.len(), size_of::<O::Element>(), 1, self.size()),
            #[inline(always)]
            move |layout| self.reduce_by_each_in((call, layout), data, count, op),
        )
    }

    #[inline(always)]
    fn reduce_by_each_in(
        &mut self,
        (call, layout): (Call, Layout),
        data: &mut [u8],
        count: usize,
        mut op: impl Operation,
    ) -> Result<()> {
        let (own, len) = (self.rank, data.len());
        let piece = |at| part(0..len, at, layout.piece());
        self.in_pieces(
            (call, layout, len),
            data,
            #[inline(always)]
            |slot, data, at| slot.write(0, &data[piece(at)]),
            #[inline(always)]
            |slots, data, at| {
                let (result, of) =
                    (&mut data[piece(at)], |rank| slots.lane(rank, 0, piece(at).len()));
                // Ranks 0 and 1 already hold an operand of the first step, which saves them a copy.
                let done = match own {
                    _ if count == 0 => return,
                    0 => 1,
                    1 => {
                        op.prepend(result, of(0));
                        2
                    }
                    _ => {
                        result.copy_from_slice(of(0));
                        1
                    }
                };
                for rank in done..count {
                    op.append(result, of(rank));
                }
            },
        )
    }

    /// In each round, a rank's slot has the others' shares of the next pieces. Its own lane has the
    /// result for its share of the pieces before.
    fn share_out<O: Operation>(
        &mut self,
        call: Call,
        data: &mut [u8],
        receivers: Receivers,
        mut op: O,
    ) -> Result<()> {
        let (own, ranks, unit) = (self.rank, self.size(), size_of::<O::Element>());
        let (len, share) = (data.len(), (data.len() / unit).div_ceil(ranks) * unit);
        let layout = Layout::new(share, unit, ranks, ranks);
        let piece = |rank: usize, at| part(part(0..len, rank * share, share), at, layout.piece());
        let receives = !matches!(receivers, Receivers::Root(root) if root != own);
        let (place, result_lane) = ((own, ranks), lane(own, own, ranks));
        self.begin(call, layout)?;
        for at in (0..share + layout.piece()).step_by(layout.piece()) {
            // SAFETY: this rank has passed its last round.
            deal(&mut unsafe { self.outgoing(layout) }, place, data, |rank| piece(rank, at));
            if at == 0 { self.compare(call) } else { self.pass(Collective::Next) }?;
            // SAFETY: it has passed this one too.
            let (slots, mut next) = unsafe { (self.incoming(layout), self.outgoing(layout)) };
            if let Some(before) = at.checked_sub(layout.piece()).filter(|_| receives) {
                for rank in 0..ranks {
                    let into = &mut data[piece(rank, before)];
                    into.copy_from_slice(slots.lane(rank, result_lane, into.len()));
                }
            }
            let mine = &data[piece(own, at)];
            reduce_dealt(slots, place, mine, next.lane(result_lane, mine.len()), &mut op);
        }
        Ok(())
    }

    fn reduce_blocks<T: Pod>(
        &mut self,
        all: &[T],
        mine: &mut [T],
        blocks: &impl Blocks,
        mut op: impl Operation<Element = T>,
    ) -> Result<()> {
        let (own, ranks) = (self.rank, self.size());
        let call = blocks.call::<T>(Collective::ReduceScatter).operation(op.code());
        let checked = (check(&op, ranks).and_then(|()| blocks.check_own(mine, own, ranks)))
            .and_then(|()| blocks.check_whole("all", all));
        self.announce_failure(call, checked)?;
        let (all, mine) = (cast_slice::<T, u8>(all), cast_slice_mut::<T, u8>(mine));
        let (longest, len) = (blocks.longest() * size_of::<T>(), mine.len());
        let layout = Layout::new(longest, size_of::<T>(), (ranks - 1).max(1), ranks);
        let piece = |rank, at| part(in_bytes::<T>(blocks.of(rank)), at, layout.piece());
        self.in_pieces(
            (call, layout, longest),
            mine,
            |slot, _, at| deal(slot, (own, ranks), all, |rank| piece(rank, at)),
            |slots, mine, at| {
                let result = &mut mine[part(0..len, at, layout.piece())];
                reduce_dealt(slots, (own, ranks), &all[piece(own, at)], result, &mut op);
            },
        )
    }
}

/// Writes a piece of `data` for each rank but `own`.
fn deal(
    slot: &mut Outgoing<'_>,
    (own, ranks): (usize, usize),
    data: &[u8],
    piece: impl Fn(usize) -> Range<usize>,
) {
    for rank in (0..ranks).filter(|&rank| rank != own) {
        slot.write(lane(own, rank, ranks), &data[piece(rank)]);
    }
}

/// Combines `mine` with the pieces that the others have dealt to `own`, in the order of the ranks.
fn reduce_dealt(
    slots: Incoming<'_>,
    (own, ranks): (usize, usize),
    mine: &[u8],
    result: &mut [u8],
    op: &mut impl Operation,
) {
    let of = |rank| {
        if rank == own { mine } else { slots.lane(rank, lane(rank, own, ranks), mine.len()) }
    };
    result.copy_from_slice(of(0));
    (1..ranks).for_each(|rank| op.append(result, of(rank)));
}

/// Checks that an operation applies, and that an element fits a slot of this many lanes.
#[inline(always)]
fn check<O: Operation>(op: &O, lanes: usize) -> Result<()> {
    let (size, most) = (size_of::<O::Element>(), lane_capacity(lanes));
    if size <= most { op.check() } else { Err(too_large(size, most)) }
}

#[cold]
fn too_large(size: usize, most: usize) -> Error {
    let text = format_args!(
        "an element has {size} bytes, and this reduction takes at most {most}; use a smaller type"
    );
    Error::new(ErrorKind::TooLarge, text)
}

//! The collectives that move blocks between ranks, and change none.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Call;
use super::blocks::{Blocks, Even, Varying, check_len, divide, in_bytes, part};
use super::slots::with_layout;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::id::PeerId;
use crate::sys::cpu;
use crate::wire::board::Collective;
use crate::wire::scratch::{Layout, lane};

/// What a rank sends, as ranges of the elements of a slice.
enum Sent<F> {
    /// The whole slice, for whoever reads it.
    Whole,
    /// For each rank, the range that this gives.
    ToEach(F),
}

const WHOLE: Sent<fn(usize) -> Range<usize>> = Sent::Whole;

impl Group {
    /// Copies the root's `data` into that of every other rank.
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives).
    pub fn broadcast<T: Pod>(&mut self, root: usize, data: &mut [T]) -> Result<()> {
        let (call, len) =
            (Call::new::<T>(Collective::Broadcast, data.len()).root(root), data.len());
        self.announce_failure(call, self.check_root(root))?;
        let (from, into): (&[T], &mut [T]) =
            if self.rank == root { (data, &mut []) } else { (&[], data) };
        let received = into.len();
        self.transfer(call, len, (from, WHOLE), (into, move |rank| only(rank, root, received)))
    }

    /// Fills `all`, on every rank, with each rank's `mine` in the order of the ranks.
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives). `all` must be `size` times as long as `mine`.
    pub fn all_gather<T: Pod>(&mut self, mine: &[T], all: &mut [T]) -> Result<()> {
        let blocks = Even { len: mine.len(), ranks: self.size() };
        self.gather_blocks(blocks.call::<T>(Collective::AllGather), mine, Some(all), &blocks)
    }

    /// Like [`all_gather`](Self::all_gather), where rank `n` gives `counts[n]` elements.
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives). All ranks must give the same `counts`.
    pub fn all_gather_varying<T: Pod>(
        &mut self,
        mine: &[T],
        all: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        let blocks = Varying::new(counts);
        self.gather_blocks(blocks.call::<T>(Collective::AllGather), mine, Some(all), &blocks)
    }

    /// Like [`all_gather`](Self::all_gather), but only the root's `all` is filled. The other ranks'
    /// is ignored, and may be empty.
    ///
    /// # Errors
    /// As for [`all_gather`](Self::all_gather).
    pub fn gather<T: Pod>(&mut self, root: usize, mine: &[T], all: &mut [T]) -> Result<()> {
        self.gather_at(root, mine, all, &Even { len: mine.len(), ranks: self.size() })
    }

    /// Like [`gather`](Self::gather), where rank `n` gives `counts[n]` elements.
    ///
    /// # Errors
    /// As for [`all_gather_varying`](Self::all_gather_varying).
    pub fn gather_varying<T: Pod>(
        &mut self,
        root: usize,
        mine: &[T],
        all: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        self.gather_at(root, mine, all, &Varying::new(counts))
    }

    /// Divides the root's `all` into a block for each rank, and fills each rank's `mine` with its
    /// block. The other ranks' `all` is ignored, and may be empty.
    ///
    /// # Errors
    /// As for [`all_gather`](Self::all_gather).
    pub fn scatter<T: Pod>(&mut self, root: usize, all: &[T], mine: &mut [T]) -> Result<()> {
        self.scatter_blocks(root, all, &Even { len: mine.len(), ranks: self.size() }, mine)
    }

    /// Like [`scatter`](Self::scatter), where rank `n` gets `counts[n]` elements.
    ///
    /// # Errors
    /// As for [`all_gather_varying`](Self::all_gather_varying).
    pub fn scatter_varying<T: Pod>(
        &mut self,
        root: usize,
        all: &[T],
        mine: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        self.scatter_blocks(root, all, &Varying::new(counts), mine)
    }

    /// Sends block `n` of `from` to rank `n`, and fills block `n` of `into` with what rank `n` sent.
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives). Both slices must have one length, which is a
    /// multiple of `size`.
    pub fn all_to_all<T: Pod>(&mut self, from: &[T], into: &mut [T]) -> Result<()> {
        self.swap_blocks(Collective::AllToAll, from, into)
    }

    /// Like [`all_to_all`](Self::all_to_all), where this rank sends `from_counts[n]` elements to
    /// rank `n`, and gets `into_counts[n]` from it.
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives). Each rank must expect of another just as many
    /// elements as that one sends it.
    pub fn all_to_all_varying<T: Pod>(
        &mut self,
        from: &[T],
        into: &mut [T],
        from_counts: &[usize],
        into_counts: &[usize],
    ) -> Result<()> {
        let (collective, ranks) = (Collective::AllToAllVarying, self.size());
        let (sent, received) = (Varying::new(from_counts), Varying::new(into_counts));
        let checked = (sent.check_count(ranks).and_then(|()| received.check_count(ranks)))
            .and_then(|()| sent.check_whole("from", from))
            .and_then(|()| received.check_whole("into", into));
        self.announce_failure(Call::new::<[usize; 2]>(collective, ranks), checked)?;

        // The ranks first tell each other their counts, and the longest, which sets the layout.
        let longest = sent.longest();
        let told: Vec<_> = from_counts.iter().map(|&count| [count, longest]).collect();
        let mut heard = vec![[0; 2]; ranks];
        self.swap_blocks(collective, &told, &mut heard)?;
        let call = Call::new::<T>(collective, 0);
        let mismatch = (0..ranks).find(|&rank| heard[rank][0] != into_counts[rank]);
        let mismatch = mismatch.map(|rank| unexpected(rank, heard[rank][0], into_counts[rank]));
        self.announce_failure(call, mismatch.map_or(Ok(()), Err))?;

        let longest = heard.iter().map(|&[count, longest]| count.max(longest)).max().unwrap_or(0);
        let from = (from, Sent::ToEach(|rank| sent.of(rank)));
        self.transfer(call, longest, from, (into, |rank| received.of(rank)))
    }

    #[inline(always)]
    fn swap_blocks<T: Pod>(&mut self, call: Collective, from: &[T], into: &mut [T]) -> Result<()> {
        let call = Call::new::<T>(call, from.len());
        let blocks = check_len("into", into.len(), from.len()).and(divide(from.len(), self.size()));
        let blocks = self.announce_failure(call, blocks)?;
        let of = move |rank| blocks.of(rank);
        self.transfer(call, blocks.len, (from, Sent::ToEach(of)), (into, of))
    }

    /// Gives every rank each rank's `mine`, as a part of another collective.
    pub(in crate::group) fn gather_for<T: Pod>(
        &mut self,
        collective: Collective,
        mine: T,
    ) -> Result<Vec<T>> {
        let (blocks, mut all) = (Even { len: 1, ranks: self.size() }, vec![mine; self.size()]);
        self.gather_blocks(blocks.call::<T>(collective), &[mine], Some(&mut all), &blocks)?;
        Ok(all)
    }

    #[inline(always)]
    fn gather_at<T: Pod>(
        &mut self,
        root: usize,
        mine: &[T],
        all: &mut [T],
        blocks: &impl Blocks,
    ) -> Result<()> {
        let call = blocks.call::<T>(Collective::Gather).root(root);
        self.announce_failure(call, self.check_root(root))?;
        self.gather_blocks(call, mine, (self.rank == root).then_some(all), blocks)
    }

    /// A rank with no `all` only sends.
    #[inline(always)]
    fn gather_blocks<T: Pod>(
        &mut self,
        call: Call,
        mine: &[T],
        all: Option<&mut [T]>,
        blocks: &impl Blocks,
    ) -> Result<()> {
        self.announce_failure(call, blocks.check_own(mine, self.rank, self.size()))?;
        if let Some(all) = &all {
            self.announce_failure(call, blocks.check_whole("all", all))?;
        }
        let receives = all.is_some();
        let received = move |rank| if receives { blocks.of(rank) } else { 0..0 };
        self.transfer(call, blocks.longest(), (mine, WHOLE), (all.unwrap_or_default(), received))
    }

    #[inline(always)]
    fn scatter_blocks<T: Pod>(
        &mut self,
        root: usize,
        all: &[T],
        blocks: &impl Blocks,
        mine: &mut [T],
    ) -> Result<()> {
        let (call, sends) = (blocks.call::<T>(Collective::Scatter).root(root), self.rank == root);
        let checked = (self.check_root(root))
            .and_then(|()| blocks.check_own(mine, self.rank, self.size()))
            .and_then(|()| if sends { blocks.check_whole("all", all) } else { Ok(()) });
        self.announce_failure(call, checked)?;
        let (sent, len) =
            (Sent::ToEach(|rank| if sends { blocks.of(rank) } else { 0..0 }), mine.len());
        self.transfer(call, blocks.longest(), (all, sent), (mine, |rank| only(rank, root, len)))
    }

    /// Moves blocks of up to `longest` elements, a piece of each in every round. `received` gives the
    /// range of `into` that a rank's block fills.
    #[inline(always)]
    fn transfer<T: Pod>(
        &mut self,
        call: Call,
        longest: usize,
        (from, sent): (&[T], Sent<impl Fn(usize) -> Range<usize>>),
        (into, received): (&mut [T], impl Fn(usize) -> Range<usize>),
    ) -> Result<()> {
        let (ranks, longest) = (self.size(), longest.saturating_mul(size_of::<T>()));
        let lanes = if let Sent::ToEach(_) = sent { (ranks - 1).max(1) } else { 1 };
        with_layout(
            (longest, 1, lanes, ranks),
            #[inline(always)]
            move |layout| self.transfer_in((call, layout, longest), (from, sent), (into, received)),
        )
    }

    #[inline(always)]
    fn transfer_in<T: Pod>(
        &mut self,
        (call, layout, longest): (Call, Layout, usize),
        (from, sent): (&[T], Sent<impl Fn(usize) -> Range<usize>>),
        (into, received): (&mut [T], impl Fn(usize) -> Range<usize>),
    ) -> Result<()> {
        let (own, ranks) = (self.rank, self.size());
        let (whole, from, into) =
            (0..from.len(), cast_slice::<T, u8>(from), cast_slice_mut::<T, u8>(into));
        let piece = |block, at| part(in_bytes::<T>(block), at, layout.piece());
        let len = from.len() + into.len();
        let target = if layout.is_on_board() { Target::Cache } else { Target::for_len(len) };
        let others = || (0..ranks).filter(move |&rank| rank != own);
        self.in_pieces(
            (call, layout, longest),
            into,
            #[inline(always)]
            |slot, _, at| match &sent {
                Sent::Whole => slot.write(0, &from[piece(whole.clone(), at)]),
                Sent::ToEach(block) => {
                    for rank in others() {
                        slot.write(lane(own, rank, ranks), &from[piece(block(rank), at)]);
                    }
                }
            },
            #[inline(always)]
            |slots, into, at| {
                for rank in others() {
                    let into = &mut into[piece(received(rank), at)];
                    let lane = if let Sent::ToEach(_) = sent { lane(rank, own, ranks) } else { 0 };
                    target.fill(into, slots.lane(rank, lane, into.len()));
                }
                let kept = if let Sent::ToEach(block) = &sent { block(own) } else { whole.clone() };
                target.fill(&mut into[piece(received(own), at)], &from[piece(kept, at)]);
            },
        )
    }
}

/// Where a call's results are best written.
#[derive(Clone, Copy)]
enum Target {
    Cache,
    /// They would only push the scratch out of the cache.
    Memory,
}

impl Target {
    /// `len` counts both the input and the output of this rank.
    #[inline(always)]
    fn for_len(len: usize) -> Self {
        if len > 1 << 20 && len > cpu::uncached_len() { Self::Memory } else { Self::Cache }
    }

    /// Fills `into` from the start of `from`.
    #[inline(always)]
    fn fill(self, into: &mut [u8], from: &[u8]) {
        let (from, to, len) = (from[..into.len()].as_ptr(), into.as_mut_ptr(), into.len());
        // SAFETY: both have that length, and a mutable slice overlaps no other.
        unsafe {
            match self {
                Self::Cache => cpu::copy(from, to, len),
                Self::Memory => cpu::copy_past_cache(from, to, len),
            }
        }
    }
}

/// The first `len` elements if `rank` is the root, and else none.
#[inline(always)]
fn only(rank: usize, root: usize, len: usize) -> Range<usize> {
    0..if rank == root { len } else { 0 }
}

#[cold]
fn unexpected(rank: usize, sent: usize, expected: usize) -> Error {
    let text = format_args!(
        "it sends this rank {sent} elements, and `into_counts` expects {expected}; make them match"
    );
    Error::invalid(text).about(PeerId::rank(rank))
}

//! Writing this rank's slots and reading the others', a piece in each round.

use super::Call;
use crate::error::Result;
use crate::group::Group;
use crate::group::barrier::Standing;
use crate::sys::Mapping;
use crate::tuning::SLOT_PREFETCH;
use crate::wire::LINE;
use crate::wire::board::Collective;
use crate::wire::scratch::Layout;

/// This rank's slot for the next round, which no rank reads yet.
pub(super) struct Outgoing<'a> {
    memory: &'a Mapping,
    layout: Layout,
    round: u64,
}

impl Outgoing<'_> {
    #[inline(always)]
    pub(super) fn write(&mut self, lane: usize, piece: &[u8]) {
        debug_assert!(piece.len() <= self.layout.piece());
        // SAFETY: a piece stays within its lane, and the slot is this rank's alone.
        unsafe { self.memory.write(self.layout.offset(self.round, lane), piece) };
    }

    /// The first `len` bytes of a lane, to be filled in place.
    #[inline(always)]
    pub(super) fn lane(&mut self, lane: usize, len: usize) -> &mut [u8] {
        debug_assert!(len <= self.layout.piece());
        // SAFETY: as in `write`.
        unsafe { self.memory.slice_mut(self.layout.offset(self.round, lane), len) }
    }
}

/// Every rank's slot for a round that this rank has passed.
#[derive(Clone, Copy)]
pub(super) struct Incoming<'a> {
    group: &'a Group,
    layout: Layout,
    round: u64,
}

impl<'a> Incoming<'a> {
    /// The first `len` bytes of one of a rank's lanes.
    #[inline(always)]
    pub(super) fn lane(self, rank: usize, lane: usize, len: usize) -> &'a [u8] {
        let Self { group, layout, round } = self;
        debug_assert!(len <= layout.piece());
        let memory =
            if layout.is_on_board() { &group.members[rank].board } else { group.scratch.of(rank) };
        // SAFETY: its rank writes it again only after this one has entered a later round, which the
        // borrow of the group rules out.
        unsafe { memory.slice(layout.offset(round, lane), len) }
    }
}

/// Gives `body` the result of [`Layout::new`]. It is compiled apart for the board, where the constant
/// layout leaves little of its code.
#[inline(always)]
pub(super) fn with_layout<R>(
    (longest, unit, lanes, ranks): (usize, usize, usize, usize),
    body: impl FnOnce(Layout) -> R,
) -> R {
    #[inline(never)]
    fn apart<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    match Layout::on_board(longest, lanes) {
        Some(layout) => body(layout),
        None => apart(move || body(Layout::new(longest, unit, lanes, ranks))),
    }
}

impl Group {
    /// Runs a call on blocks of up to `longest` bytes. For each piece, `write` fills this rank's slot
    /// from `data`, and `read` then takes in the others'. Both are told where in a block it starts.
    ///
    /// The writing is one piece ahead, so that a stamp has long crossed when it is waited for.
    #[inline(always)]
    pub(super) fn in_pieces<D: ?Sized>(
        &mut self,
        (call, layout, longest): (Call, Layout, usize),
        data: &mut D,
        write: impl Fn(&mut Outgoing<'_>, &D, usize),
        mut read: impl FnMut(Incoming<'_>, &mut D, usize),
    ) -> Result<()> {
        self.begin(call, layout)?;
        // SAFETY: this rank has passed its last round.
        write(&mut unsafe { self.outgoing(layout) }, data, 0);
        self.arrive_with(call);
        if longest > layout.piece() {
            return self.in_many_pieces((call, layout, longest), data, write, read);
        }
        self.prefetch_slot(layout);
        self.finish_comparing(call)?;
        read(Incoming { group: self, layout, round: self.round }, data, 0);
        Ok(())
    }

    /// Goes on with a call of several pieces, whose first has been written and announced.
    #[inline(never)]
    fn in_many_pieces<D: ?Sized>(
        &mut self,
        (call, layout, longest): (Call, Layout, usize),
        data: &mut D,
        write: impl Fn(&mut Outgoing<'_>, &D, usize),
        mut read: impl FnMut(Incoming<'_>, &mut D, usize),
    ) -> Result<()> {
        for at in (0..longest).step_by(layout.piece()) {
            let has_more = longest - at > layout.piece();
            if has_more {
                // SAFETY: the slot is in the scratch, and this rank has passed the round before last.
                write(&mut unsafe { self.outgoing(layout) }, data, at + layout.piece());
            }
            if at == 0 {
                self.finish_comparing(call)
            } else {
                self.finish_round(Collective::Next)
            }?;
            let round = self.round;
            if has_more {
                self.arrive(Collective::Next);
                // A user's operation may panic, and leave this rank in the middle of that round.
                self.standing = Standing::OutOfStep;
            }
            read(Incoming { group: self, layout, round }, data, at);
            self.standing = Standing::InStep;
        }
        Ok(())
    }

    /// The slot for the round after the last that this rank has entered.
    ///
    /// # Safety
    /// This rank has passed that last round, or for a slot in the scratch the one before. There is no
    /// other `Outgoing`.
    #[inline(always)]
    pub(super) unsafe fn outgoing(&self, layout: Layout) -> Outgoing<'_> {
        let memory = if layout.is_on_board() { &self.board } else { self.scratch.of(self.rank) };
        Outgoing { memory, layout, round: self.round + 1 }
    }

    /// The slots for the last round that this rank has entered.
    ///
    /// # Safety
    /// This rank has passed that round.
    #[inline(always)]
    pub(super) unsafe fn incoming(&self, layout: Layout) -> Incoming<'_> {
        Incoming { group: self, layout, round: self.round }
    }

    /// Takes the first lines of the next slot from the other cores, in case the next call is like
    /// this one.
    #[inline(always)]
    fn prefetch_slot(&self, layout: Layout) {
        if !layout.is_on_board() {
            let (memory, start) = (self.scratch.of(self.rank), layout.offset(self.round + 1, 0));
            for at in (0..layout.piece().min(SLOT_PREFETCH)).step_by(LINE) {
                memory.line(start + at).fetch_for_write();
            }
        }
    }
}

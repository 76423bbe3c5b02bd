//! Where the data of a collective lies: on the board if it is short, and else in the *scratch*, a
//! region that its rank alone writes.
//!
//! In each round a rank fills one *slot*. That has one *lane* if all ranks read the same bytes, and
//! else a lane for each reader. A lane holds one *piece* of a block. The rounds use the four quarters
//! of the scratch in turn.
//!
//! Every rank works the layout out for itself, so the numbers here are a part of the protocol.

use super::{LINE, board};
use crate::sys::MODEL;

/// Long slots move on through their quarter. By the time that one is written again, it has left the
/// caches of its readers.
const QUARTER: usize = if MODEL { 128 } else { 512 << 10 };
pub(crate) const LEN: usize = 4 * QUARTER;
/// Slots up to this length stay at the start of their quarter, which saves a third of a call of 1 KiB.
const SHORT_SLOT: usize = 2 << 10;

/// A block goes in at least this many pieces, so that one is read while the next is written.
const PIECES: usize = 4;
/// The bounds of a piece, for each rank of the group: a round costs more where more ranks take part.
const MIN_PIECE_PER_RANK: usize = if MODEL { 8 } else { 8 << 10 };
const MAX_PIECE_PER_RANK: usize = if MODEL { 8 } else { 64 << 10 };
/// A reduction is shared out once that saves each rank more bytes of reading than this, which take
/// about as long as the round that it adds.
const SHARE_FROM: usize = if MODEL { 8 } else { 32 << 10 };

/// Whether each rank reduces only its share of `len` bytes, and not all of them.
#[inline(always)]
pub(crate) fn is_shared_out(len: usize, unit: usize, ranks: usize) -> bool {
    ranks > 2 && len.saturating_mul(ranks - 2) > SHARE_FROM && unit <= lane_capacity(ranks)
}

/// The longest piece that fits a slot of this many lanes.
#[inline(always)]
pub(crate) fn lane_capacity(lanes: usize) -> usize {
    QUARTER / lanes.next_power_of_two()
}

/// How the blocks of one call are cut up and placed.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    piece: usize,
    /// The distance between two lanes.
    lane: usize,
    /// The distance between two slots of the scratch, or zero on the board.
    slot: usize,
}

impl Layout {
    /// For blocks of up to `longest` bytes, which may be cut only at multiples of `unit`. A unit
    /// must fit a lane.
    #[inline(always)]
    pub(crate) fn new(longest: usize, unit: usize, lanes: usize, ranks: usize) -> Self {
        if let Some(layout) = Self::on_board(longest, lanes) {
            return layout;
        }
        let wanted = (longest / PIECES).next_multiple_of(LINE);
        let wanted = wanted.clamp(MIN_PIECE_PER_RANK * ranks, MAX_PIECE_PER_RANK * ranks);
        let piece = (wanted.min(lane_capacity(lanes)) / unit * unit).max(unit).min(longest);
        let lane = piece.next_multiple_of(LINE).min(lane_capacity(lanes));
        Self { piece, lane, slot: (lane * lanes).next_power_of_two() }
    }

    /// The layout of blocks that are short enough for the board.
    #[inline(always)]
    pub(crate) fn on_board(longest: usize, lanes: usize) -> Option<Self> {
        let fits = longest.saturating_mul(lanes) <= board::DATA_LEN;
        fits.then_some(Self { piece: longest, lane: longest, slot: 0 })
    }

    /// The bytes of a block that go in one round.
    #[inline(always)]
    pub(crate) fn piece(self) -> usize {
        self.piece
    }

    #[inline(always)]
    pub(crate) fn is_on_board(self) -> bool {
        self.slot == 0
    }

    /// Where a lane starts, on the board or in the scratch.
    #[inline(always)]
    pub(crate) fn offset(self, round: u64, lane: usize) -> usize {
        let slot = if self.is_on_board() {
            board::data(round)
        } else {
            let step = if self.slot <= SHORT_SLOT { 0 } else { self.slot };
            (round % 4) as usize * QUARTER + ((round / 4) as usize).wrapping_mul(step) % QUARTER
        };
        slot + lane * self.lane
    }
}

/// The lane of `writer` that is for `reader`. Its own comes last, so most slots do without it.
#[inline(always)]
pub(crate) fn lane(writer: usize, reader: usize, ranks: usize) -> usize {
    if reader > writer { reader - writer - 1 } else { reader + ranks - writer - 1 }
}

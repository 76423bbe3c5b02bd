//! A rank's board: what it tells its whole group. It opens the endpoint's directory, which the rank
//! alone writes and every peer maps.
//!
//! ```text
//! | stamp and note of even rounds | of odd rounds | asleep in round | signal sleep, left, blame |
//! stamp   the round, times 256, plus the collective that the rank is in
//! note    0..4 the call's arguments   4 how it failed   5..11 a key   11 where the memory starts
//!         or, in a collective that moves data: 0..3 its arguments, and then short data
//! blame   one more than a rank, times 256, plus what that rank did
//! ```

use super::key::KEY_WORDS;
use crate::error::ErrorKind;
use crate::sys::MODEL;

pub(crate) const ARGUMENT_WORDS: usize = 4;
pub(crate) const NOTE_WORDS: usize = ARGUMENT_WORDS + 1 + KEY_WORDS + 1;
const SPACING: usize = if MODEL { 8 + NOTE_WORDS * 8 } else { 128 };

/// The round in which the rank last slept.
pub(crate) const ROUND_SLEEP: usize = 2 * SPACING;
/// Not zero while the rank sleeps for a signal, and new for each sleep.
pub(crate) const SIGNAL_SLEEP: usize = ROUND_SLEEP + if MODEL { 8 } else { SPACING };
/// Not zero once the rank has dropped its group.
pub(crate) const LEFT: usize = SIGNAL_SLEEP + 8;
/// The first failure that the rank has learnt of, or zero.
pub(crate) const BLAME: usize = LEFT + 8;
pub(crate) const LEN: usize = (BLAME + 8).next_multiple_of(super::LINE);

const _: () = assert!(8 + NOTE_WORDS * 8 <= SPACING);

pub(crate) const fn stamp(round: u64) -> usize {
    (round % 2) as usize * SPACING
}

pub(crate) const fn note(round: u64, word: usize) -> usize {
    stamp(round) + 8 + word * 8
}

/// The most data that travels beside a stamp.
pub(crate) const DATA_LEN: usize = if MODEL { 8 } else { SPACING - data(0) };

pub(crate) const fn data(round: u64) -> usize {
    note(round, super::arguments::WORDS)
}

/// The collective that a round is a part of. Those after `Free` need `Capabilities::COLLECTIVES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collective {
    Join,
    Barrier,
    Alloc,
    Expose,
    Resize,
    Free,
    /// A later round of a collective that moves data.
    Next,
    /// The ranks map each other's scratch.
    Scratch,
    Split,
    Broadcast,
    Gather,
    AllGather,
    Scatter,
    AllToAll,
    AllToAllVarying,
    Reduce,
    AllReduce,
    ReduceScatter,
    Scan,
    BroadcastSym,
    AllGatherSym,
    AllToAllSym,
    AllReduceSym,
}

impl Collective {
    /// The collective of a stamp, if this build knows it.
    pub(crate) fn of(stamp: u64) -> Option<Self> {
        use Collective::*;
        #[rustfmt::skip]
        let all = [
            Join, Barrier, Alloc, Expose, Resize, Free, Next, Scratch, Split, Broadcast, Gather,
            AllGather, Scatter, AllToAll, AllToAllVarying, Reduce, AllReduce, ReduceScatter, Scan,
            BroadcastSym, AllGatherSym, AllToAllSym, AllReduceSym,
        ];
        all.into_iter().find(|&call| call as u8 == stamp as u8)
    }

    pub(crate) fn is_in_place(self) -> bool {
        use Collective::*;
        matches!(self, BroadcastSym | AllGatherSym | AllToAllSym | AllReduceSym)
    }

    /// What a rank stores when it enters `round` in this collective.
    #[inline(always)]
    pub(crate) fn stamp(self, round: u64) -> u64 {
        round << 8 | self as u64
    }
}

#[inline(always)]
pub(crate) fn round_of(stamp: u64) -> u64 {
    stamp >> 8
}

/// The kinds of error that a note tells apart. Any other passes for the last.
const FAILURES: [ErrorKind; 7] = {
    use ErrorKind::*;
    [InvalidInput, TooLarge, LimitReached, Unavailable, Revoked, TimedOut, System]
};

/// What a rank shows the others in a collective of the heap.
#[derive(Clone, Copy, Default)]
pub(crate) struct Note {
    /// The number of elements, their size, the hints, and the allocation that the call is about.
    pub(crate) arguments: [u64; ARGUMENT_WORDS],
    pub(crate) failure: Option<ErrorKind>,
    /// The key of the rank's new region, and where the segment starts in it.
    pub(crate) key: [u64; KEY_WORDS],
    pub(crate) start: usize,
}

impl Note {
    pub(crate) fn encode(&self) -> impl Iterator<Item = u64> {
        let code = |kind| FAILURES.iter().position(|&it| it == kind).unwrap_or(FAILURES.len() - 1);
        let failure = self.failure.map_or(0, |kind| code(kind) as u64 + 1);
        self.arguments.into_iter().chain([failure]).chain(self.key).chain([self.start as u64])
    }

    pub(crate) fn decode([a, b, c, d, failure, key @ .., start]: [u64; NOTE_WORDS]) -> Self {
        let failure = (failure != 0).then(|| FAILURES[(failure as usize).min(FAILURES.len()) - 1]);
        Self { arguments: [a, b, c, d], failure, key, start: start as usize }
    }
}

/// What a rank did that ended its group's collectives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Died,
    /// It gave another size for the group.
    Disagreed,
    /// It did not join in time.
    Missing,
    /// It left in good order.
    Left,
}

/// Those that are more likely to be the first cause sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Blame {
    pub(crate) fault: Fault,
    pub(crate) rank: usize,
}

impl Blame {
    pub(crate) fn encode(self) -> u64 {
        (self.rank as u64 + 1) << 8 | self.fault as u64
    }

    pub(crate) fn decode(word: u64) -> Option<Self> {
        let faults = [Fault::Died, Fault::Disagreed, Fault::Missing, Fault::Left];
        let rank = usize::try_from((word >> 8).checked_sub(1)?).ok()?;
        Some(Self { fault: *faults.get(usize::from(word as u8))?, rank })
    }
}

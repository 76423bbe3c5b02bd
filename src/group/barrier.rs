//! The barrier, on which every collective is built.
//!
//! Each rank has a *board*, which it writes and all others read. It enters a round by storing a
//! *stamp* there, which has the round's number (`SYNC: arrive`). It passes the round once every board
//! has that number. There is no tree, so with more ranks than cores each has to run only once a
//! round. Odd and even rounds use different words, and nobody can get two rounds ahead, so a stamp
//! and the note that comes with it stay until all have read them.
//!
//! **Sleeping.** After its stamp, a rank fences and looks at the others. A waiter stores the round
//! in its sleep word, fences and looks again (`SYNC: round sleep`). Whoever fences last sees every
//! stamp. If that is a waiter it does not sleep, and if it has just arrived it also sees every sleep
//! word, and rings. Should it die first, its hang-up wakes them.
//!
//! **Departures** are noticed before the stamps are read. A rank that left after it passed the round
//! had seen every stamp, so then this rank does too, and passes. Any other departure is an error.

use std::cell::Cell;

use super::failure;
use super::{Group, Member};
use crate::endpoint::{Endpoint, Interest};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::Deadline;
use crate::sys::sync::{Ordering, fence};
use crate::wait::Waitable;
use crate::wire::board::{self, Collective, Note, ROUND_SLEEP};

/// Whether this rank is in the same round as the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    InStep,
    /// The last call was a barrier that stopped waiting. The next barrier takes that wait up.
    Waiting,
    /// Another collective stopped halfway.
    OutOfStep,
}

/// The wait for one round.
struct Round<'a> {
    members: &'a [Member],
    rank: usize,
    number: u64,
    call: Collective,
    /// The first rank that has not been seen to arrive.
    missing: Cell<usize>,
    /// A rank that has arrived in another collective.
    dissenter: Cell<Option<usize>>,
}

impl<'a> Round<'a> {
    #[inline(always)]
    fn new(members: &'a [Member], rank: usize, number: u64, call: Collective) -> Self {
        Self { members, rank, number, call, missing: Cell::new(0), dissenter: Cell::new(None) }
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        while let Some(member) = self.members.get(self.missing.get()) {
            if self.missing.get() != self.rank {
                let stamp = member.board.load(board::stamp(self.number));
                if board::round_of(stamp) < self.number {
                    return false;
                }
                if stamp != self.call.stamp(self.number) && self.dissenter.get().is_none() {
                    self.dissenter.set(Some(self.missing.get()));
                }
            }
            self.missing.set(self.missing.get() + 1);
        }
        true
    }

    #[inline(always)]
    fn wake_sleepers(&self, endpoint: &Endpoint) {
        for (rank, member) in self.members.iter().enumerate() {
            if rank != self.rank && member.board.load(ROUND_SLEEP) == self.number {
                endpoint.ring(PeerId::rank(rank));
            }
        }
    }

    /// Ends a round that is full.
    #[inline(always)]
    fn conclude(&self) -> Result<()> {
        fence(Ordering::Acquire); // SYNC: arrive
        self.dissenter
            .get()
            .map_or(Ok(()), |rank| Err(dissent(&self.members[rank], rank, self.number, self.call)))
    }
}

impl Waitable for &Round<'_> {
    #[inline]
    fn is_ready(&self) -> bool {
        self.is_full()
    }

    fn arm(&mut self) -> Deadline {
        self.members[self.rank].board.store(ROUND_SLEEP, self.number, Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: round sleep
        if self.is_ready() { Deadline::Now } else { Deadline::Never }
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        let text = format!(
            "it did not reach this collective ({:?}) in time; make sure that every rank calls it, \
             or raise Config::timeout",
            self.call
        );
        Error::new(timeout.kind(), text).about(PeerId::rank(self.missing.get()))
    }
}

impl Group {
    /// Waits until every rank has called this. Whatever a rank put before its call, every rank can
    /// get afterwards. The wait spins, then sleeps.
    ///
    /// # Errors
    /// `PeerDied` or `Closed` if a rank has died or left, and `InvalidInput` if one is in another
    /// collective. After `TimedOut`, which names a rank that is late, the next call goes on with
    /// the same barrier.
    pub fn barrier(&mut self) -> Result<()> {
        if self.standing == Standing::Waiting {
            self.creator.check()?;
            return self.await_round(Collective::Barrier);
        }
        self.pass(Collective::Barrier)
    }

    /// Enters the next round, and waits for its end.
    #[inline(always)]
    pub(super) fn pass(&mut self, call: Collective) -> Result<()> {
        self.check_standing_if_due()?;
        self.enter(call)
    }

    /// [`check_standing`](Self::check_standing), unless nothing can have changed.
    #[inline(always)]
    pub(super) fn check_standing_if_due(&mut self) -> Result<()> {
        if !self.is_up_to_date() || self.departures_seen > 0 || self.standing != Standing::InStep {
            self.check_standing()?;
        }
        Ok(())
    }

    /// Like [`pass`](Self::pass), for a rank that has checked its standing.
    #[inline(always)]
    fn enter(&mut self, call: Collective) -> Result<()> {
        self.arrive(call);
        self.finish_round(call)
    }

    /// The first half of [`enter`](Self::enter). Work between the two halves hides the time that the
    /// stamps take to cross, but may delay the bell for a rank that sleeps.
    #[inline(always)]
    pub(super) fn arrive(&mut self, call: Collective) {
        self.round += 1;
        self.board.store(board::stamp(self.round), call.stamp(self.round), Ordering::Release); // SYNC: arrive
    }

    /// Waits for the end of the round in which this rank has arrived.
    #[inline(always)]
    pub(super) fn finish_round(&mut self, call: Collective) -> Result<()> {
        fence(Ordering::SeqCst); // SYNC: round sleep
        let round = Round::new(&self.members, self.rank, self.round, call);
        if round.is_full() {
            round.wake_sleepers(&self.endpoint);
        } else if !self.endpoint.backoff().spin_briefly(
            1,
            #[inline(always)]
            || round.is_full(),
        ) {
            return self.await_round(call);
        }
        round.conclude()
    }

    /// Whether this rank can enter another round.
    pub(super) fn check_standing(&mut self) -> Result<()> {
        self.catch_up()?;
        failure::check(&self.endpoint)?;
        match self.standing {
            Standing::InStep => Ok(()),
            Standing::Waiting => Err(Error::invalid(
                "this rank is still in a barrier that timed out; call barrier again first",
            )),
            Standing::OutOfStep => Err(Error::invalid(
                "an earlier collective stopped halfway, so this rank is out of step; \
                 drop the group on every rank, and join again",
            )),
        }
    }

    fn await_round(&mut self, call: Collective) -> Result<()> {
        let round = Round::new(&self.members, self.rank, self.round, call);
        let is_barrier = call == Collective::Barrier;
        self.standing = if is_barrier { Standing::Waiting } else { Standing::OutOfStep };
        self.endpoint.block_on(self.timeout, Interest::Progress, &round, |endpoint, _| {
            if round.is_full() { Ok(Some(())) } else { failure::check(endpoint).map(|()| None) }
        })?;
        self.standing = Standing::InStep;
        round.conclude()
    }

    /// Passes a round in which each rank shows a note. Returns the notes, by rank.
    pub(super) fn exchange(&mut self, call: Collective, note: Note) -> Result<Vec<Note>> {
        self.check_standing()?;
        let round = self.round + 1;
        for (word, value) in note.encode().enumerate() {
            self.board.store(board::note(round, word), value, Ordering::Relaxed);
        }
        self.enter(call)?;
        let read = |member: &Member| {
            Note::decode(std::array::from_fn(|word| member.board.load(board::note(round, word))))
        };
        let mut notes: Vec<_> = self.members.iter().map(read).collect();
        // Other ranks hold a descriptor of this one's board, so what it reads back is not trusted.
        notes[self.rank] = note;
        Ok(notes)
    }
}

#[cold]
fn dissent(member: &Member, rank: usize, round: u64, call: Collective) -> Error {
    let theirs = Collective::of(member.board.load(board::stamp(round)));
    let theirs = theirs.map_or(String::new(), |theirs| format!(" ({theirs:?})"));
    let text = format!(
        "it is in another collective{theirs} than this one ({call:?}); make the same calls in the same \
         order on every rank"
    );
    Error::new(ErrorKind::InvalidInput, text).about(PeerId::rank(rank))
}

//! A fixed set of ranks, with collectives and a symmetric heap.
//!
//! The group sends no message. Each rank writes to a board of its own, which all the others map, so
//! the users' messages can neither mix with the group's traffic nor hold it up.

mod access;
mod allocation;
mod barrier;
mod collectives;
mod failure;
mod heap;
mod hints;
mod joining;
mod launcher;
mod signal;
mod sym;
mod team;

use std::fmt;
use std::time::Duration;

pub use collectives::{Number, Reduce};
pub use hints::Hints;
pub use sym::Sym;

use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::sys::Mapping;
use crate::sys::process::Creator;
use crate::sys::sync::Ordering;
use crate::wire::board::{Blame, Fault, LEFT};
use barrier::Standing;
use collectives::Scratch;
use heap::Heap;
use team::Origin;

/// One rank's handle on a fixed set of processes, ranks `0..size`, on this machine.
///
/// A rank leaves by dropping its group, which ends all access to its memory. So let a barrier come
/// first. To the others, a rank that panics or exits without that drop has died.
///
/// ```
/// use fastbox::{Group, Op};
///
/// # let name = format!("doctest-{}", std::process::id());
/// let run = |rank| -> fastbox::Result<u64> {
///     let mut group = Group::join(&name, rank, 3)?; // or Group::from_env(), under a launcher
///     let sum = group.alloc::<u64>(1)?;
///     group.atomic(0, sum, Op::Add(rank as u64))?;
///     group.barrier()?;
///     let total = group.atomic(0, sum, Op::Load)?;
///     group.barrier()?;
///     Ok(total)
/// };
/// std::thread::scope(|scope| {
///     for rank in 0..3 {
///         scope.spawn(move || assert_eq!(run(rank).unwrap(), 3));
///     }
/// });
/// ```
///
/// # Collectives
///
/// A *collective* is a call that every rank makes, in the same order: [`barrier`](Self::barrier),
/// those that move or combine data, such as [`broadcast`](Self::broadcast) and
/// [`all_reduce`](Self::all_reduce), [`split`](Self::split), and those that allocate, expose, resize
/// and free. None returns before every rank has called it. A rank whose call has returned may exit at
/// once, and the others still finish that call.
///
/// | error | when | afterwards |
/// |---|---|---|
/// | `InvalidInput` | The ranks disagree on the call, the length, the type, the root or the operation, or one's arguments are bad. | All have an error, no data has changed, and the group goes on. |
/// | `VersionMismatch` | A rank runs fastbox 0.1, which has only the barrier and the heap. | The group goes on. |
/// | `PeerDied`, `Closed` | A rank has died or left. The error names it. | The results may be partly written, and later collectives fail. |
/// | `TimedOut` | A rank is later than [`Config::timeout`](crate::Config::timeout). | The same, except that a barrier can be called again. |
pub struct Group {
    endpoint: Endpoint,
    rank: usize,
    members: Vec<Member>,
    /// This rank's board, which is writable.
    board: Mapping,
    heap: Heap,
    scratch: Scratch,
    /// A rank whose release has no collectives that move data.
    outdated: Option<usize>,
    /// A random number that all ranks share.
    job: u64,
    origin: Box<Origin>,
    creator: Creator,
    timeout: Duration,
    maps_on_first_use: bool,
    /// The last round of the barrier that this rank has entered.
    round: u64,
    standing: Standing,
    /// How many times this rank has slept in `wait_until`.
    signal_epoch: u64,
    /// How many of the endpoint's departures the heap has taken into account.
    departures_seen: usize,
}

struct Member {
    board: Mapping,
    /// Which of its sleeps in `wait_until` this rank last woke it from. One bell a sleep is enough.
    rung: u64,
}

impl Group {
    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The endpoint for messages, which is connected to every rank and to itself.
    /// [`PeerId::rank`](crate::PeerId::rank) names a rank.
    ///
    /// The group notices departures through it. Disconnecting a rank counts as that rank leaving.
    #[inline]
    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    /// Whether a call can skip [`catch_up`](Self::catch_up).
    #[inline(always)]
    fn is_up_to_date(&self) -> bool {
        // The user can put another endpoint in place of this one, so its check for a fork may pass.
        self.endpoint.is_up_to_date()
            && !self.creator.is_forked()
            && self.endpoint.departures().len() == self.departures_seen
    }

    /// Lets the endpoint serve its peers, and takes account of the ranks that have gone.
    fn catch_up(&mut self) -> Result<()> {
        self.creator.check()?;
        self.endpoint.serve()?;
        for (gone, _) in self.endpoint.departures().iter().skip(self.departures_seen) {
            self.heap.forget_bases(gone.index());
        }
        self.departures_seen = self.endpoint.departures().len();
        Ok(())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.creator.is_forked() {
            return;
        }
        if std::thread::panicking() {
            failure::publish(&self.endpoint, Blame { fault: Fault::Died, rank: self.rank });
        }
        self.board.store(LEFT, 1, Ordering::Release); // SYNC: left
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

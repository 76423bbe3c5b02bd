//! Which rank an error names.
//!
//! A rank that hears of a death will often exit too, and a third rank may notice that first. So a
//! rank writes the first failure that it learns of on its board, and whoever finds it gone passes
//! that on in place of its departure.

use crate::endpoint::Endpoint;
use crate::error::{Error, ErrorKind};
use crate::id::PeerId;
use crate::sys::Mapping;
use crate::wire::board::{BLAME, Blame, Fault};

/// The likeliest first cause behind the ranks that have gone. One that left in good order and knew
/// of no failure is a cause only with `counts_orderly`.
pub(super) fn cause<'a>(
    endpoint: &'a Endpoint,
    board: impl Fn(usize) -> Option<&'a Mapping>,
    counts_orderly: bool,
) -> Option<Blame> {
    let behind = |gone: &Blame| {
        let passed_on = board(gone.rank).and_then(|board| Blame::decode(board.load(BLAME)));
        passed_on.or(Some(*gone).filter(|gone| counts_orderly || gone.fault != Fault::Left))
    };
    endpoint.departures().iter().filter_map(behind).min_by_key(|blame| blame.fault)
}

/// The error for a cause, which the other ranks will hear of if this one leaves.
#[cold]
pub(super) fn report(endpoint: &mut Endpoint, blame: Blame) -> Error {
    endpoint.blame(blame);
    describe(blame)
}

#[cold]
pub(super) fn describe(Blame { fault, rank }: Blame) -> Error {
    let (kind, text) = match fault {
        Fault::Died => (
            ErrorKind::PeerDied,
            "it died, panicked or exited without dropping its Group; restart the job",
        ),
        Fault::Left => (
            ErrorKind::Closed,
            "it has left the group; let every rank pass the same last barrier before it leaves",
        ),
        Fault::Disagreed => (
            ErrorKind::InvalidInput,
            "it disagrees with another rank on the size of the group; give every rank the same",
        ),
        Fault::Missing => (
            ErrorKind::TimedOut,
            "it did not join in time; start every rank under one name, or raise Config::timeout",
        ),
    };
    Error::new(kind, text).about(PeerId::rank(rank))
}

pub(super) fn is_timeout(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}

//! Which rank an error names.
//!
//! A rank that hears of a death will often exit too, and a third rank may notice that first. So a
//! rank writes the first failure that it learns of on its *board*, the start of its endpoint's
//! directory. Whoever finds that rank gone reports this failure in place of its departure.

use crate::endpoint::{Departure, Endpoint};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::sync::Ordering;
use crate::wire::board::{BLAME, Blame, Fault};

/// What a rank that has gone has done itself.
pub(super) fn fault_of(id: PeerId, departure: &Departure) -> Blame {
    let fault = if departure.end == ErrorKind::Closed { Fault::Left } else { Fault::Died };
    Blame { fault, rank: id.index() }
}

/// The failure that a rank knew of when it went, or else its own departure.
fn cause_of(id: PeerId, departure: &Departure) -> Blame {
    Blame::decode(departure.directory.load(BLAME)).unwrap_or(fault_of(id, departure))
}

/// Whether a rank has left in good order, and knew of no failure.
pub(super) fn is_orderly(departure: &Departure) -> bool {
    departure.end == ErrorKind::Closed && Blame::decode(departure.directory.load(BLAME)).is_none()
}

/// Passes a failure on as soon as the endpoint notices it. The user may hear of it from `recv`, and
/// exit without another call of the group.
pub(super) fn on_departure(endpoint: &Endpoint, id: PeerId, departure: &Departure) {
    if !is_orderly(departure) {
        publish(endpoint, cause_of(id, departure));
    }
}

/// Tells the other ranks why this one is likely to leave. Only the first reason counts.
pub(super) fn publish(endpoint: &Endpoint, blame: Blame) {
    if endpoint.directory().load(BLAME) == 0 {
        // This can be relaxed, since it is read only after this rank's goodbye or hang-up.
        endpoint.directory().store(BLAME, blame.encode(), Ordering::Relaxed);
    }
}

/// Fails if any rank has gone, with the likeliest first cause.
pub(super) fn check(endpoint: &Endpoint) -> Result<()> {
    check_among(endpoint, |_| true)
}

/// The same, but only the departures count that `counts` picks.
pub(super) fn check_among(endpoint: &Endpoint, counts: impl Fn(&Departure) -> bool) -> Result<()> {
    let departures = endpoint.departures().iter().filter(|(_, departure)| counts(departure));
    let causes = departures.map(|(id, departure)| cause_of(*id, departure));
    causes.min_by_key(|blame| blame.fault).map_or(Ok(()), |blame| Err(report(endpoint, blame)))
}

/// The error for a cause, which the other ranks will hear of if this one leaves.
#[cold]
pub(super) fn report(endpoint: &Endpoint, blame: Blame) -> Error {
    publish(endpoint, blame);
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

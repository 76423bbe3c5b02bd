//! What an endpoint does for the group that it belongs to.

use std::collections::HashSet;

use super::ids::Ids;
use super::{Endpoint, Event};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::Mapping;
use crate::sys::sync::Ordering;
use crate::wire::board::{BLAME, Blame, Fault};
use crate::wire::hello::Membership;

/// The ranks that have gone. It outlasts the report of their departure to the user.
#[derive(Default)]
pub(super) struct Departures {
    list: Vec<Blame>,
    ranks: HashSet<usize>,
    has_blamed: bool,
}

impl Endpoint {
    /// An endpoint that meets only the ranks of its group, until [`end_joining`](Self::end_joining).
    pub(crate) fn for_rank(name: &str, membership: Membership, config: &Config) -> Result<Self> {
        let mut endpoint = Self::bind_with(name, config)?;
        endpoint.local.set_membership(Some(membership));
        endpoint.routes.ids = Ids::with_ranks(membership.size);
        endpoint.connect_address(&endpoint.address())?;
        Ok(endpoint)
    }

    /// From here on this is an ordinary endpoint to callers, and has no joins to report.
    pub(crate) fn end_joining(&mut self) {
        self.local.set_membership(None);
        self.take_refusals();
    }

    /// Empties the queue of events, and returns why callers were turned away.
    pub(crate) fn take_refusals(&mut self) -> Vec<Error> {
        self.refusals = 0;
        let refusal = |event| if let Event::Refused(error) = event { Some(error) } else { None };
        std::iter::from_fn(|| self.routes.events.pop()).filter_map(refusal).collect()
    }

    /// Whether a peer in this membership has been met before. A rank is never replaced.
    pub(super) fn is_taken(&self, membership: Option<Membership>) -> bool {
        membership.is_some_and(|membership| {
            self.peers.table.get(PeerId::rank(membership.rank)).is_some()
                || self.departures.ranks.contains(&membership.rank)
        })
    }

    /// The board of a rank that is connected.
    pub(crate) fn board(&self, rank: usize) -> Option<&Mapping> {
        self.peers.table.get(PeerId::rank(rank)).map(|peer| peer.reach.directory())
    }

    /// Wakes a rank. Returns false if the kernel had no memory for that.
    pub(crate) fn ring_rank(&self, rank: usize) -> bool {
        let peer = self.peers.table.get(PeerId::rank(rank));
        peer.is_none_or(|peer| peer.inbox.socket.ring())
    }

    /// The ranks that have gone, in the order in which that was noticed.
    #[inline(always)]
    pub(crate) fn departures(&self) -> &[Blame] {
        &self.departures.list
    }

    /// Tells the group why this rank is likely to leave. Only the first reason counts.
    pub(crate) fn blame(&mut self, blame: Blame) {
        if !std::mem::replace(&mut self.departures.has_blamed, true) {
            // Relaxed: it is read after this rank's goodbye or hang-up.
            self.directory.mapping().store(BLAME, blame.encode(), Ordering::Relaxed);
        }
    }

    /// Notes that a peer has gone, if it is another rank. `end` is how, where that is known.
    pub(crate) fn note_departure(&mut self, id: PeerId, end: Option<ErrorKind>) {
        let Some(rank) = id.as_rank().filter(|_| self.own_id != Some(id)) else { return };
        let Some(peer) = self.peers.table.get(id) else { return };
        if !self.departures.ranks.insert(rank) {
            return;
        }
        let has_closed = match end {
            Some(end) => end == ErrorKind::Closed,
            None => peer.inbox.sender_has_closed(),
        };
        let own = Blame { fault: if has_closed { Fault::Left } else { Fault::Died }, rank };
        let passed_on = Blame::decode(peer.reach.directory().load(BLAME));
        self.departures.list.push(own);
        // The user may hear of this from `recv`, and exit without another call of the group.
        if let Some(blame) = passed_on.or(Some(own).filter(|_| !has_closed)) {
            self.blame(blame);
        }
    }

    /// Polls `ready` for a moment, with no chores.
    #[inline(always)]
    pub(crate) fn spin_briefly(&mut self, ready: impl FnMut() -> bool) -> bool {
        self.backoff.spin_briefly(1, ready)
    }
}

//! What a layer above needs to build a fixed set of processes on an endpoint.
//!
//! A *member* is a peer whose hello has a [`Membership`]. That fixes its id, and no other peer ever
//! gets the same. The endpoint keeps a log of the members that have gone, which outlasts the report
//! of their departure to the user.

use super::{Endpoint, Event};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::Mapping;
use crate::wait::Backoff;
use crate::wire::capabilities::Capabilities;
use crate::wire::hello::Membership;

/// A member that has gone.
pub(crate) struct Departure {
    /// `Closed` if it closed its connection in good order.
    pub(crate) end: ErrorKind,
    /// Its list of regions, which stays mapped and readable.
    pub(crate) directory: Mapping,
}

/// Is called as soon as a member's departure is noticed, before the user can hear of it.
pub(crate) type DepartureHook = fn(&Endpoint, PeerId, &Departure);

impl Endpoint {
    /// From here on this endpoint meets only members, until [`end_joining`](Self::end_joining).
    pub(crate) fn begin_joining(&mut self, own: Membership, hook: DepartureHook) -> Result<()> {
        self.on_departure = hook;
        self.connector.set_membership(Some(own));
        self.connect_address(&self.address()).map(drop)
    }

    /// From here on this is an ordinary endpoint to callers, and has no joins to report.
    pub(crate) fn end_joining(&mut self) {
        self.connector.set_membership(None);
        self.take_refusals();
    }

    /// Empties the queue of events, and returns why callers were turned away.
    pub(crate) fn take_refusals(&mut self) -> Vec<Error> {
        let refusal = |event| if let Event::Refused(error) = event { Some(error) } else { None };
        std::iter::from_fn(|| self.routes.events().pop()).filter_map(refusal).collect()
    }

    /// This endpoint's own directory, which is writable.
    pub(crate) fn directory(&self) -> &Mapping {
        self.operations.directory().mapping()
    }

    /// The directory of a peer that is connected.
    pub(crate) fn directory_of(&mut self, id: PeerId) -> Option<Mapping> {
        Some(self.operations.session(id)?.regions().directory().clone())
    }

    /// What a peer has declared that it understands, while it is connected.
    pub(crate) fn capabilities_of(&mut self, id: PeerId) -> Option<Capabilities> {
        Some(self.routes.outbox(id).ok()?.capabilities())
    }

    /// Wakes a peer. Returns false if the kernel had no memory for that.
    pub(crate) fn ring(&self, id: PeerId) -> bool {
        self.peers.inbox(id).is_none_or(|inbox| inbox.socket().ring())
    }

    /// The other members that have gone, in the order in which that was noticed.
    #[inline(always)]
    pub(crate) fn departures(&self) -> &[(PeerId, Departure)] {
        self.departures.entries()
    }

    /// Logs that a peer has gone, if it is another member. Only the first call counts.
    pub(crate) fn log_departure(&mut self, id: PeerId, end: ErrorKind) {
        if id.as_rank().is_some()
            && !self.is_own(id)
            && !self.departures.contains(id)
            && let Some(directory) = self.directory_of(id)
        {
            let departure = Departure { end, directory };
            (self.on_departure)(self, id, &departure);
            self.departures.insert(id, departure);
        }
    }

    /// How this endpoint's waits spin, for a wait that begins with a spin of its own.
    #[inline(always)]
    pub(crate) fn backoff(&mut self) -> &mut Backoff {
        &mut self.backoff
    }
}

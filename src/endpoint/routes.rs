//! All that goes out of an endpoint. It is apart from what comes in, so that a handler can send
//! while it reads a message in place.
//!
//! A route with started sends is *hot* while the endpoint polls it for room. A *cold* one has asked
//! its peer to ring, so a peer that is stalled costs nothing until it reads again.

use std::collections::VecDeque;

use super::event_queue::EventQueue;
use super::ids::Ids;
use super::owned::Owned;
use super::retries::Retries;
use super::shrink::Shrink;
use super::table::{PeerQueue, PeerSet, Table};
use super::{Completion, Event, OperationId};
use crate::channel::{Outbox, Parts, Style, Transfer};
use crate::error::{Error, Result};
use crate::id::PeerId;

struct Started {
    id: OperationId,
    payload: Owned,
    transfer: Transfer,
}

pub(super) struct Route {
    // Dropped first: its goodbye tells a peer that is pulling a started send to distrust the bytes.
    pub(super) outbox: Outbox,
    started: VecDeque<Started>,
    /// The peer has been disconnected, and only the started sends go on.
    pub(super) is_closing: bool,
    /// The started sends have been attempted since the last sweep.
    is_active: bool,
}

impl Route {
    pub(super) fn is_idle(&self) -> bool {
        self.started.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Routes {
    pub(super) table: Table<Route>,
    pub(super) ids: Ids,
    /// The routes that are polled for room.
    pub(super) hot: PeerSet,
    pub(super) events: EventQueue,
    /// One has been added since the last `arm`.
    pub(super) has_fresh_events: bool,
    last_operation: u64,
    /// The routes that may have memory to give back.
    pub(super) untidy: PeerQueue,
}

impl Routes {
    pub(super) fn add(&mut self, id: PeerId, outbox: Outbox) {
        self.table.insert(
            id,
            Route { outbox, started: VecDeque::new(), is_closing: false, is_active: false },
        );
    }

    pub(super) fn open(&self, id: PeerId) -> Result<&Route> {
        self.table.get(id).filter(|route| !route.is_closing).ok_or_else(|| self.ids.absence(id))
    }

    #[inline(always)]
    pub(super) fn send_at_once(&mut self, to: PeerId, parts: Parts<'_>) -> Option<Result<()>> {
        let route = self.table.get_mut(to).filter(|route| route.is_idle() && !route.is_closing)?;
        Some(route.outbox.send_at_once(parts)?.map_err(|error| error.about(to)))
    }

    /// Takes a send as far as it can go, behind the started ones. Returns whether it is done.
    pub(super) fn advance(
        &mut self,
        to: PeerId,
        parts: &Parts<'_>,
        transfer: &mut Transfer,
    ) -> Result<bool> {
        self.open(to)?.outbox.creator.check()?;
        self.untidy.push(to);
        if !self.pump_one(to) {
            return Ok(false);
        }
        let Some(route) = self.table.get_mut(to) else { return Ok(false) };
        route.outbox.advance(parts, transfer).map_err(|error| error.about(to))
    }

    pub(super) fn next_operation(&mut self) -> OperationId {
        self.last_operation += 1;
        OperationId(self.last_operation)
    }

    pub(super) fn report(&mut self, event: Event<'static>) {
        self.events.push(event);
        self.has_fresh_events = true;
    }

    pub(super) fn complete(
        &mut self,
        id: OperationId,
        peer: PeerId,
        result: Result<u64>,
        buffer: Option<Vec<u8>>,
    ) {
        let result = result.map_err(|error| error.about(peer));
        self.report(Event::Done(Completion { id, peer, result, buffer }));
    }

    pub(super) fn start(&mut self, to: PeerId, payload: Owned) -> OperationId {
        let id = self.next_operation();
        match self.table.get_mut(to).filter(|route| !route.is_closing) {
            Some(route) => {
                route.started.push_back(Started {
                    id,
                    payload,
                    transfer: Transfer::new(Style::Started),
                });
                if route.started.len() == 1 {
                    self.pump_one(to);
                }
            }
            None => self.complete(id, to, Err(self.ids.absence(to)), payload.into_vec()),
        }
        id
    }

    /// Goes on with one peer's started sends. Returns whether none is left.
    pub(super) fn pump_one(&mut self, to: PeerId) -> bool {
        while let Some(Route { outbox, started, is_active, .. }) = self.table.get_mut(to)
            && let Some(first) = started.front_mut()
        {
            *is_active = true;
            self.untidy.push(to);
            let result = match outbox.advance(&first.payload.parts(), &mut first.transfer) {
                Ok(false) => {
                    self.hot.insert(to, ());
                    return false;
                }
                done => done.map(|_| 0),
            };
            if let Some(Started { id, payload, .. }) = started.pop_front() {
                started.shrink_if_sparse();
                self.complete(id, to, result, payload.into_vec());
            }
        }
        true
    }

    /// Polls a route again, if it has started sends. A bell does not say what it is for.
    pub(super) fn heat(&mut self, id: PeerId) {
        if self.table.get(id).is_some_and(|route| !route.is_idle()) {
            self.hot.insert(id, ());
        }
    }

    /// Makes the routes cold that wait for room. Returns whether none is left hot.
    pub(super) fn cool(&mut self, retries: &mut Retries) -> bool {
        self.cool_chosen(retries, |_| true);
        self.hot.is_empty()
    }

    /// Makes the routes cold that have not moved since the last sweep.
    pub(super) fn sweep(&mut self, retries: &mut Retries) {
        self.cool_chosen(retries, |route| !std::mem::take(&mut route.is_active));
    }

    fn cool_chosen(
        &mut self,
        retries: &mut Retries,
        mut is_chosen: impl FnMut(&mut Route) -> bool,
    ) {
        self.hot.retain(|id| {
            let Some(route) = self.table.get_mut(id) else { return false };
            if route.outbox.must_retry() {
                retries.add(id);
            }
            !(is_chosen(route) && route.outbox.arm())
        });
    }

    /// Whether a send to this peer that found no room may find some now.
    #[inline]
    pub(super) fn may_go_on(&self, to: PeerId) -> bool {
        self.table.get(to).is_none_or(|route| route.outbox.may_go_on())
    }

    pub(super) fn must_retry(&self, to: PeerId) -> bool {
        self.table.get(to).is_some_and(|route| route.outbox.must_retry())
    }

    /// Asks the peer to ring when it makes room. Returns whether it is safe to sleep.
    pub(super) fn arm(&mut self, to: PeerId) -> bool {
        self.table.get_mut(to).is_some_and(|route| route.outbox.arm())
    }

    /// Lets nothing more go out on a route, and abandons what its peer has borrowed.
    pub(super) fn abort(&mut self, id: PeerId, end: &Error) {
        // A send that the peer has pulled already must complete with `Ok`.
        self.pump_one(id);
        if let Some(route) = self.table.get_mut(id) {
            route.outbox.abort(end.clone());
        }
    }

    /// Ends a route, and the started sends that have not got through.
    pub(super) fn remove(&mut self, id: PeerId, end: &Error) -> Option<Outbox> {
        self.pump_one(id);
        let Route { mut outbox, started, .. } = self.table.remove(id)?;
        outbox.finish(end.clone());
        for Started { id: operation, payload, .. } in started {
            self.complete(operation, id, Err(end.clone()), payload.into_vec());
        }
        self.hot.remove(id);
        self.untidy.remove(id);
        self.ids.note_end(id, end.clone());
        self.ids.release(id);
        Some(outbox)
    }

    /// Lets at most `most` routes give memory back, in turns.
    pub(super) fn tidy(&mut self, now: u64, most: usize) {
        for _ in 0..self.untidy.len().min(most) {
            let Some(id) = self.untidy.pop() else { break };
            let Some(Route { outbox, .. }) = self.table.get_mut(id) else { continue };
            if outbox.can_reclaim()
                && let Err(end) = outbox.reclaim(now)
            {
                outbox.finish(end);
                self.heat(id);
                self.pump_one(id);
            } else if outbox.can_reclaim() {
                self.untidy.push(id);
            }
        }
    }
}

//! All that goes out of an endpoint. It is apart from what comes in, so that a handler can send
//! while it reads a message in place. A *route* is the way to one peer: its outbox, and the sends that
//! have been started and are not complete.
//!
//! A route with started sends is *hot* while the endpoint polls it for room. A *cold* one has asked
//! its peer for a *bell*, a wake-up on its socket, so a peer that is stalled costs nothing until it
//! reads again.

use std::collections::VecDeque;

use super::event_queue::EventQueue;
use super::ids::Ids;
use super::owned::Owned;
use super::retries::Retries;
use super::table::{PeerSet, Rotation, Table};
use super::{Completion, Event, OperationId, Which};
use crate::channel::{Outbox, Parts, Stats, Style, Transfer};
use crate::error::{Error, Result};
use crate::id::PeerId;
use crate::shrink::Shrink;

struct Started {
    id: OperationId,
    payload: Owned,
    transfer: Transfer,
}

struct Route {
    // This is dropped first. Closing it tells a peer that is copying the bytes of a started send out
    // of this process that they may have changed.
    outbox: Outbox,
    started: VecDeque<Started>,
    /// The peer has been disconnected, and only the started sends go on.
    is_closing: bool,
    /// The started sends have been attempted since the last sweep.
    is_active: bool,
}

impl Route {
    fn is_idle(&self) -> bool {
        self.started.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Routes {
    table: Table<Route>,
    ids: Ids,
    hot: PeerSet,
    events: EventQueue,
    last_operation: u64,
    /// The routes that may have memory to give back.
    reclaimable: Rotation,
}

impl Routes {
    /// Adds the route to a new peer, and returns that peer's id.
    pub(super) fn add(&mut self, fixed_id: Option<PeerId>, outbox: Outbox) -> PeerId {
        let (id, started) = (self.ids.assign(fixed_id), VecDeque::new());
        self.table.insert(id, Route { outbox, started, is_closing: false, is_active: false });
        id
    }

    /// The outbox of a peer that takes new sends. The error tells why it does not.
    pub(super) fn open(&self, id: PeerId) -> Result<&Outbox> {
        let route = self.table.get(id).filter(|route| !route.is_closing);
        route.map(|route| &route.outbox).ok_or_else(|| self.ids.absence(id))
    }

    /// The outbox of a peer, also of one that has been disconnected and still has sends to get.
    pub(super) fn outbox(&mut self, id: PeerId) -> Result<&mut Outbox> {
        self.table.get_mut(id).map(|route| &mut route.outbox).ok_or_else(|| self.ids.absence(id))
    }

    /// The peers that take new sends.
    pub(super) fn open_ids(&self) -> impl Iterator<Item = PeerId> {
        self.table.in_slot_order().filter(|(_, route)| !route.is_closing).map(|(id, _)| *id)
    }

    #[inline(always)]
    pub(super) fn hot(&self) -> &PeerSet {
        &self.hot
    }

    #[inline(always)]
    pub(super) fn events(&mut self) -> &mut EventQueue {
        &mut self.events
    }

    pub(super) fn stats(&self) -> impl Iterator<Item = Stats> {
        self.table.entries().iter().map(|(_, route)| route.outbox.stats())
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
        self.open(to)?.creator().check()?;
        self.reclaimable.add(to);
        if !self.flush(to) {
            return Ok(false);
        }
        self.outbox(to)?.advance(parts, transfer).map_err(|error| error.about(to))
    }

    pub(super) fn next_operation(&mut self) -> OperationId {
        self.last_operation += 1;
        OperationId(self.last_operation)
    }

    /// Reports the end of a started operation.
    pub(super) fn complete(&mut self, done: Completion) {
        let result = done.result.map_err(|error| error.about(done.peer));
        self.events.push(Event::Done(Completion { result, ..done }));
    }

    fn complete_send(&mut self, peer: PeerId, send: Started, result: Result<u64>) {
        self.complete(Completion { id: send.id, peer, result, buffer: send.payload.into_vec() });
    }

    pub(super) fn start(&mut self, to: PeerId, payload: Owned) -> OperationId {
        let id = self.next_operation();
        let send = Started { id, payload, transfer: Transfer::new(Style::Started) };
        match self.table.get_mut(to).filter(|route| !route.is_closing) {
            Some(route) if !route.is_idle() => route.started.push_back(send),
            Some(route) => {
                route.started.push_back(send);
                self.flush(to);
            }
            None => self.complete_send(to, send, Err(self.ids.absence(to))),
        }
        id
    }

    /// Goes on with one peer's started sends. Returns whether none is left.
    fn flush(&mut self, to: PeerId) -> bool {
        while let Some(Route { outbox, started, is_active, .. }) = self.table.get_mut(to)
            && let Some(first) = started.front_mut()
        {
            *is_active = true;
            self.reclaimable.add(to);
            let result = match outbox.advance(&first.payload.parts(), &mut first.transfer) {
                Ok(false) => {
                    self.hot.insert(to, ());
                    return false;
                }
                done => done.map(|_| 0),
            };
            if let Some(send) = started.pop_front() {
                started.shrink_if_sparse();
                self.complete_send(to, send, result);
            }
        }
        true
    }

    /// Goes on with the started sends of the hot routes. Returns the peers that have been
    /// disconnected, and now have all their sends.
    pub(super) fn flush_hot(&mut self, retries: &mut Retries) -> Vec<PeerId> {
        let (mut position, mut finished) = (0, Vec::new());
        while let Some(id) = self.hot.id_at(position) {
            if self.may_go_on(id) || self.must_retry(id) {
                self.flush(id);
            }
            match self.table.get(id) {
                Some(route) if !route.is_idle() && route.outbox.must_retry() => retries.add(id),
                Some(route) if !route.is_idle() => {
                    position += 1;
                    continue;
                }
                route => finished.extend(route.filter(|route| route.is_closing).map(|_| id)),
            }
            self.hot.remove(id);
        }
        finished
    }

    /// Polls a route again, if it has started sends. A bell does not say what it is for.
    pub(super) fn handle_bell(&mut self, id: PeerId) {
        if self.table.get(id).is_some_and(|route| !route.is_idle()) {
            self.hot.insert(id, ());
        }
    }

    /// Makes routes cold, except those that can go on.
    pub(super) fn make_cold(&mut self, which: Which, retries: &mut Retries) {
        self.hot.retain(|id| {
            let Some(route) = self.table.get_mut(id) else { return false };
            if route.outbox.must_retry() {
                retries.add(id);
            }
            which == Which::Quiet && std::mem::take(&mut route.is_active) || !route.outbox.arm()
        });
    }

    /// Whether a send to this peer that found no room may find some now.
    #[inline]
    pub(super) fn may_go_on(&self, to: PeerId) -> bool {
        self.table.get(to).is_none_or(|route| route.outbox.may_go_on())
    }

    /// Whether a send to this peer has failed for lack of memory or descriptors. No event tells when
    /// to try again.
    pub(super) fn must_retry(&self, to: PeerId) -> bool {
        self.table.get(to).is_some_and(|route| route.outbox.must_retry())
    }

    /// Refuses new sends to a peer with `end`. Returns whether no started send is left.
    pub(super) fn close(&mut self, id: PeerId, end: &Error) -> bool {
        self.ids.note_end(id, end.clone());
        let Some(route) = self.table.get_mut(id) else { return true };
        route.is_closing = true;
        route.is_idle()
    }

    /// Lets nothing more go out on a route, and abandons what its peer has borrowed.
    pub(super) fn abort(&mut self, id: PeerId, end: &Error) -> Result<()> {
        // A send that the peer has pulled already must complete with `Ok`.
        self.flush(id);
        self.outbox(id).map(|outbox| _ = outbox.abort(end.clone()))
    }

    /// Ends a route and the started sends that have not got through, and returns its counters.
    pub(super) fn remove(&mut self, id: PeerId, end: &Error) -> Option<Stats> {
        self.flush(id);
        let Route { mut outbox, started, .. } = self.table.remove(id)?;
        outbox.finish(end.clone());
        started.into_iter().for_each(|send| self.complete_send(id, send, Err(end.clone())));
        self.hot.remove(id);
        self.reclaimable.remove(id);
        self.ids.note_end(id, end.clone());
        self.ids.release(id);
        Some(outbox.stats())
    }

    /// Lets at most `most` routes give memory back, in turns.
    pub(super) fn reclaim(&mut self, now: u64, most: usize) {
        for _ in 0..self.reclaimable.len().min(most) {
            let Some(id) = self.reclaimable.pop() else { break };
            let Some(Route { outbox, .. }) = self.table.get_mut(id) else { continue };
            if outbox.can_reclaim()
                && let Err(end) = outbox.reclaim(now)
            {
                outbox.finish(end);
                self.handle_bell(id);
                self.flush(id);
            } else if outbox.can_reclaim() {
                self.reclaimable.add(id);
            }
        }
    }

    pub(super) fn can_reclaim(&self) -> bool {
        self.reclaimable.len() > 0
    }
}

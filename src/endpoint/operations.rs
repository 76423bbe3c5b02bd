//! An endpoint's one-sided operations with all its peers, and its serving of theirs.
//!
//! A peer's session is *hot* while the endpoint polls it for requests and replies. A *cold* one has
//! asked the peer to ring instead, so it costs nothing until then.

use std::sync::Arc;

use super::OperationId;
use super::peers::Peers;
use super::retries::Retries;
use super::routes::Routes;
use super::table::{PeerSet, Rotation, Table};
use crate::channel::{Inbox, Stats};
use crate::error::{Error, Result};
use crate::id::PeerId;
use crate::rma::{Directory, Session};

/// The operation that a call waits for. All others end in events.
#[derive(Default)]
struct Awaited {
    operation: Option<(PeerId, u64)>,
    outcome: Option<Result<u64>>,
}

pub(super) struct Operations {
    sessions: Table<Session>,
    hot: PeerSet,
    awaited: Awaited,
    directory: Arc<Directory>,
    /// The sessions that may have memory to give back, and whether the directory may.
    reclaimable: Rotation,
    directory_can_reclaim: bool,
}

impl Operations {
    pub(super) fn new(directory: Arc<Directory>) -> Self {
        let (sessions, hot, awaited, reclaimable) = Default::default();
        Self { sessions, hot, awaited, directory, reclaimable, directory_can_reclaim: false }
    }

    pub(super) fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    pub(super) fn add(&mut self, id: PeerId, session: Session) {
        self.sessions.insert(id, session);
    }

    #[inline(always)]
    pub(super) fn session(&mut self, id: PeerId) -> Option<&mut Session> {
        self.sessions.get_mut(id)
    }

    /// Ends the session of a peer whose inbox has closed, and returns its counters.
    pub(super) fn remove(&mut self, id: PeerId, end: &Error, routes: &mut Routes) -> Option<Stats> {
        let mut session = self.sessions.remove(id)?;
        self.hot.remove(id);
        self.reclaimable.remove(id);
        while let Some((operation, buffer)) = session.pop() {
            if self.awaited.operation != Some((id, operation)) {
                routes.complete(OperationId::new(operation), id, Err(end.clone()), buffer);
            }
        }
        Some(session.stats())
    }

    /// Serves a peer's requests, and goes on with the operations on its regions.
    pub(super) fn advance(&mut self, id: PeerId, inbox: &mut Inbox, routes: &mut Routes) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        session.advance(inbox, |operation, outcome, buffer| {
            if self.awaited.operation == Some((id, operation)) {
                self.awaited.outcome = Some(outcome);
            } else {
                routes.complete(OperationId::new(operation), id, outcome, buffer);
            }
        });
        if session.is_busy() {
            self.hot.insert(id, ());
        }
        if session.lane().producer().can_reclaim() {
            self.reclaimable.add(id);
        }
    }

    /// Keeps this operation's outcome for [`take_outcome`](Self::take_outcome).
    pub(super) fn start_awaiting(&mut self, id: PeerId, operation: OperationId) {
        self.awaited.operation = Some((id, operation.to_bits()));
    }

    pub(super) fn take_outcome(&mut self) -> Result<Option<u64>> {
        self.awaited.outcome.take().transpose()
    }

    /// Abandons the awaited operation, unless it has ended.
    pub(super) fn stop_awaiting(&mut self, peers: &mut Peers) {
        if let Some((id, operation)) = std::mem::take(&mut self.awaited).operation
            && let (Some(session), Some(inbox)) = (self.sessions.get_mut(id), peers.inbox_mut(id))
        {
            session.abandon(operation);
            inbox.socket.discard_regions(session.current());
            // No bell announces that the next operation may begin.
            if session.is_busy() {
                self.hot.insert(id, ());
            }
        }
    }

    /// Acts on a peer's bell, which does not say what it is for.
    pub(super) fn handle_bell(&mut self, id: PeerId, inbox: &mut Inbox) {
        let session = self.sessions.get(id);
        // A region's descriptor may arrive long after the operation that asked for it has ended.
        inbox.socket.discard_regions(session.and_then(Session::current));
        if session.is_some_and(|session| session.uses_lane(inbox)) {
            self.hot.insert(id, ());
        }
    }

    #[inline(always)]
    pub(super) fn hot(&self) -> &PeerSet {
        &self.hot
    }

    /// Whether a hot session could get further now.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.hot.ids().any(|id| self.sessions.get(id).is_some_and(Session::is_ready))
    }

    /// Makes the chosen sessions cold, but for those that can go on.
    pub(super) fn make_cold(
        &mut self,
        peers: &mut Peers,
        retries: &mut Retries,
        is_chosen: fn(&mut Session) -> bool,
    ) {
        self.hot.retain(|id| {
            let both = self.sessions.get_mut(id).zip(peers.inbox_mut(id));
            let Some((session, inbox)) = both else { return false };
            if session.lane().must_retry() {
                retries.add(id);
            }
            !(is_chosen(session) && session.arm(inbox))
        });
    }

    /// Frees the regions that peers have left, and lets at most `most` sessions give memory back.
    pub(super) fn reclaim(&mut self, now: u64, most: usize) {
        self.directory_can_reclaim = self.directory.reclaim();
        for _ in 0..self.reclaimable.len().min(most) {
            let Some(id) = self.reclaimable.pop() else { break };
            if self.sessions.get_mut(id).is_some_and(|session| session.lane().reclaim(now)) {
                self.reclaimable.add(id);
            }
        }
    }

    pub(super) fn can_reclaim(&self) -> bool {
        self.directory_can_reclaim || self.reclaimable.len() > 0
    }

    pub(super) fn stats(&self) -> impl Iterator<Item = Stats> {
        self.sessions.entries().iter().map(|(_, session)| session.stats())
    }
}

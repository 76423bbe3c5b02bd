//! An endpoint's one-sided operations with all its peers, and its serving of theirs.
//!
//! A *session* holds the one-sided operations with one peer. It is *hot* while the endpoint polls it
//! for requests and replies. A *cold* one has asked the peer for a *bell*, a wake-up on its socket,
//! instead, so it costs nothing until then.

use std::sync::Arc;

use super::peers::Peers;
use super::retries::Retries;
use super::routes::Routes;
use super::table::{PeerSet, Rotation, Table};
use super::{OperationId, Which};
use crate::channel::{Inbox, Stats};
use crate::error::{Error, Result};
use crate::id::PeerId;
use crate::rma::{Directory, Session};

pub(super) struct Operations {
    sessions: Table<Session>,
    hot: PeerSet,
    /// The operation that a call waits for, and how that has ended. All others end in events.
    awaited: Option<(PeerId, OperationId)>,
    outcome: Option<Result<u64>>,
    directory: Arc<Directory>,
    /// The sessions that may have memory to give back.
    reclaimable: Rotation,
    /// The memory of a dropped region waits for a peer to leave it.
    has_deferred: bool,
}

impl Operations {
    pub(super) fn new(directory: Arc<Directory>) -> Self {
        let (sessions, hot, awaited, outcome, reclaimable, has_deferred) = Default::default();
        Self { sessions, hot, awaited, outcome, directory, reclaimable, has_deferred }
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
        let ended = std::iter::from_fn(|| session.complete(Err(end.clone())));
        ended.filter(|it| self.awaited != Some((id, it.id))).for_each(|it| routes.complete(it));
        Some(session.stats())
    }

    /// Serves a peer's requests, and goes on with the operations on its regions.
    pub(super) fn advance(&mut self, id: PeerId, inbox: &mut Inbox, routes: &mut Routes) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        session.advance(inbox, |done| match self.awaited {
            Some((_, awaited)) if awaited == done.id => self.outcome = Some(done.result),
            _ => routes.complete(done),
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
        self.awaited = Some((id, operation));
    }

    pub(super) fn take_outcome(&mut self) -> Result<Option<u64>> {
        self.outcome.take().transpose()
    }

    /// Abandons the awaited operation, unless it has ended.
    pub(super) fn stop_awaiting(&mut self, peers: &mut Peers) {
        self.outcome = None;
        if let Some((id, operation)) = self.awaited.take()
            && let (Some(session), Some(inbox)) = (self.sessions.get_mut(id), peers.inbox_mut(id))
        {
            session.abandon(operation);
            inbox.socket_mut().discard_regions(session.current());
            // The next operation can begin now, and no bell will announce that, so the session must
            // be polled.
            if session.is_busy() {
                self.hot.insert(id, ());
            }
        }
    }

    /// Acts on a peer's bell, which does not say what it is for.
    pub(super) fn handle_bell(&mut self, id: PeerId, inbox: &mut Inbox) {
        let session = self.sessions.get(id);
        // A region's descriptor may arrive long after the operation that asked for it has ended.
        inbox.socket_mut().discard_regions(session.and_then(Session::current));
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

    /// Makes sessions cold, except those that can go on. A session counts as quiet unless it is busy
    /// and has received something since the last sweep.
    pub(super) fn make_cold(&mut self, which: Which, peers: &mut Peers, retries: &mut Retries) {
        self.hot.retain(|id| {
            let both = self.sessions.get_mut(id).zip(peers.inbox_mut(id));
            let Some((session, inbox)) = both else { return false };
            if session.lane().must_retry() {
                retries.add(id);
            }
            let stays =
                which == Which::Quiet && session.lane().take_has_received() && session.is_busy();
            stays || !session.arm(inbox)
        });
    }

    /// Frees the regions that peers have left, and lets at most `most` sessions give memory back.
    pub(super) fn reclaim(&mut self, now: u64, most: usize) {
        self.has_deferred = self.directory.reclaim();
        for _ in 0..self.reclaimable.len().min(most) {
            let Some(id) = self.reclaimable.pop() else { break };
            if self.sessions.get_mut(id).is_some_and(|session| session.lane().reclaim(now)) {
                self.reclaimable.add(id);
            }
        }
    }

    pub(super) fn can_reclaim(&self) -> bool {
        self.has_deferred || self.reclaimable.len() > 0
    }

    pub(super) fn stats(&self) -> impl Iterator<Item = Stats> {
        self.sessions.entries().iter().map(|(_, session)| session.stats())
    }
}

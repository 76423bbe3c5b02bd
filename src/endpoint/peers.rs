//! All that comes into an endpoint, and which peers are worth polling.
//!
//! A peer is *hot* while the endpoint polls its queue. A *cold* peer has been asked to ring, by the
//! same protocol as for a sleep, so it costs nothing until its bell makes it hot again. Service
//! lanes are hot and cold in the same way, on their own. A peer whose next message cannot be received
//! is *postponed*: it is not polled, and no bell makes it hot, until its retry is due.

use super::Address;
use super::fifo_pages::FifoPages;
use super::region::Reach;
use super::retries::Retries;
use super::table::{PeerSet, Table};
use crate::channel::{Inbox, Stats};
use crate::connection::Connection;
use crate::id::PeerId;
use crate::sys::Credentials;
use crate::sys::cpu::Line;
use crate::wait::Backoff;

/// So few peers are polled for next to nothing, and stay hot even when they are quiet.
const ALWAYS_HOT: usize = 2;
/// To poll more peers than this takes longer than a bell.
pub(super) const MOST_HOT: usize = 128;
/// To poll a quiet peer for this many messages of others takes as long as a bell.
const TURNS_PER_SWEEP: u64 = 4096;

pub(super) struct Peer {
    pub(super) inbox: Inbox,
    /// It will send nothing more, and its departure is still to be reported.
    pub(super) is_leaving: bool,
    is_postponed: bool,
    /// The messages received by the last sweep.
    swept_at: u64,
    pub(super) reach: Reach,
    pub(super) address: Address,
    pub(super) credentials: Credentials,
    pub(super) fifo_pages: FifoPages,
}

impl Peer {
    pub(super) fn new(inbox: Inbox, reach: Reach, connection: &Connection) -> Self {
        Self {
            inbox,
            is_leaving: false,
            is_postponed: false,
            swept_at: 0,
            reach,
            address: Address(connection.hello.address),
            credentials: connection.credentials,
            fifo_pages: FifoPages::new(connection),
        }
    }

    pub(super) fn stats(&self) -> Stats {
        self.inbox.stats().plus(self.reach.stats())
    }

    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.inbox.has_record() || self.is_leaving
    }

    /// The same, for a spin.
    #[inline(always)]
    fn poll(&self) -> bool {
        self.inbox.poll() || self.is_leaving
    }
}

#[derive(Default)]
pub(super) struct Peers {
    pub(super) table: Table<Peer>,
    hot: PeerSet,
    /// The place in `hot` whose turn it is.
    turn: usize,
    /// How many peers had news when the others were last cooled for being too many.
    busy: usize,
    pub(super) turns_taken: u64,
    swept_at: u64,
    /// The line that `progress` will look at after the next message of the peer that sent the last.
    pub(super) anticipated: Option<Line>,
    /// The peers whose service lanes are hot.
    pub(super) served: PeerSet,
}

impl Peers {
    #[inline(always)]
    pub(super) fn hot_count(&self) -> usize {
        self.hot.len()
    }

    #[inline(always)]
    pub(super) fn any_has_news(&self) -> bool {
        self.hot.ids().any(|id| self.table.get(id).is_some_and(Peer::poll))
    }

    /// Moves the turn on to the first hot peer with news. Returns whether there is one.
    #[inline(always)]
    pub(super) fn turn_to_news(&mut self) -> bool {
        for _ in 0..self.hot.len() {
            if self.turn >= self.hot.len() {
                self.turn = 0;
            }
            if self.hot.id_at(self.turn).and_then(|id| self.table.get(id)).is_some_and(Peer::poll) {
                return true;
            }
            self.turn += 1;
        }
        false
    }

    /// Like [`turn_to_news`](Self::turn_to_news), again and again for a moment.
    #[inline(always)]
    pub(super) fn spin_for_news(&mut self, backoff: &mut Backoff) -> bool {
        if self.hot.len() == 1
            && let Some(only) = self.hot.id_at(0)
            && let Some(peer) = self.table.get(only)
        {
            self.turn = 0;
            return backoff.spin_briefly(1, || peer.poll());
        }
        self.spin_among_many(backoff)
    }

    fn spin_among_many(&mut self, backoff: &mut Backoff) -> bool {
        backoff.spin_briefly(self.hot.len(), || self.turn_to_news())
    }

    /// The first hot peer with news, from the one whose turn it is.
    #[inline(always)]
    pub(super) fn next_in_turn(&mut self) -> Option<(PeerId, &mut Peer)> {
        self.turn_to_news().then(|| self.in_turn())?
    }

    #[inline(always)]
    pub(super) fn in_turn(&mut self) -> Option<(PeerId, &mut Peer)> {
        let id = self.hot.id_at(self.turn)?;
        Some((id, self.table.get_mut(id)?))
    }

    #[inline(always)]
    pub(super) fn end_turn(&mut self) {
        self.turn += 1;
        self.turns_taken += 1;
    }

    /// Acts on a bell, which does not say what it is for.
    pub(super) fn heat(&mut self, id: PeerId) {
        let Some(peer) = self.table.get_mut(id) else { return };
        peer.inbox.socket.clear_news();
        if peer.reach.is_dismissed() {
            return;
        }
        peer.inbox.answer_bell();
        peer.is_leaving = peer.inbox.sender_is_gone();
        if !peer.is_postponed {
            self.hot.insert(id, ());
        }
        if peer.is_leaving {
            peer.reach.forget_regions();
        }
        if peer.inbox.socket.uses_service_lane() || peer.reach.uses_lane() {
            self.serve(id);
        }
    }

    /// Makes a peer's service lane hot.
    pub(super) fn serve(&mut self, id: PeerId) {
        if self.table.get(id).is_some_and(|peer| !peer.reach.is_dismissed()) {
            self.served.insert(id, ());
        }
    }

    /// Stops polling a peer whose next message cannot be received now.
    pub(super) fn postpone(&mut self, id: PeerId) {
        if let Some(peer) = self.table.get_mut(id) {
            peer.is_postponed = true;
            self.hot.remove(id);
        }
    }

    /// Polls a peer again, if it was postponed.
    pub(super) fn resume(&mut self, id: PeerId) {
        if let Some(peer) = self.table.get_mut(id)
            && std::mem::take(&mut peer.is_postponed)
            && !peer.reach.is_dismissed()
        {
            self.hot.insert(id, ());
        }
    }

    /// Makes the chosen peers cold, but for those that have news. Returns whether none is left hot.
    pub(super) fn cool(&mut self, mut is_chosen: impl FnMut(&mut Peer) -> bool) -> bool {
        self.hot.retain(|id| {
            let Some(peer) = self.table.get_mut(id) else { return false };
            if !is_chosen(peer) {
                return true;
            }
            let stays_hot = peer.has_news() || !peer.inbox.arm();
            peer.is_leaving = peer.inbox.sender_is_gone();
            stays_hot
        });
        self.hot.is_empty()
    }

    /// Makes the chosen service lanes cold, but for those that can go on. Returns whether none is
    /// left hot.
    pub(super) fn cool_lanes(
        &mut self,
        retries: &mut Retries,
        mut is_chosen: impl FnMut(&mut Reach) -> bool,
    ) -> bool {
        self.served.retain(|id| {
            let Some(Peer { reach, inbox, .. }) = self.table.get_mut(id) else { return false };
            if reach.must_retry() {
                retries.add(id);
            }
            !(is_chosen(reach) && reach.arm(inbox))
        });
        self.served.is_empty()
    }

    /// Makes the peers cold that have sent nothing since the last sweep.
    pub(super) fn sweep(&mut self) {
        self.swept_at = self.turns_taken;
        if self.hot.len() > ALWAYS_HOT {
            self.cool(|peer| {
                std::mem::replace(&mut peer.swept_at, peer.inbox.received())
                    == peer.inbox.received()
            });
        }
    }

    /// Makes the peers without news cold, if too many are hot, or for too long.
    pub(super) fn thin_out(&mut self) {
        self.busy = self.busy.min(self.hot.len());
        if self.hot.len() > MOST_HOT + self.busy {
            self.cool(|_| true);
            self.busy = self.hot.len();
        } else if self.turns_taken - self.swept_at >= TURNS_PER_SWEEP {
            self.sweep();
        }
    }

    /// Stops polling a peer.
    pub(super) fn drop_from_turns(&mut self, id: PeerId) {
        self.hot.remove(id);
        self.served.remove(id);
    }
}

//! All that comes into an endpoint, and which peers are worth polling.
//!
//! A peer is *hot* while the endpoint polls its queue in memory. A *cold* peer has been asked to
//! write a *bell*, a wake-up, to its socket with its next message. It costs nothing until that bell
//! makes it hot again. A *sweep* periodically makes the quiet peers cold. A peer has *news* if it has
//! a message to receive, or a departure to report.

use std::collections::BTreeMap;

use super::fifo_pages::FifoPages;
use super::table::{PeerSet, Table};
use super::{Address, Which};
use crate::channel::{Inbox, Stats};
use crate::connection::Connection;
use crate::error::{Error, ErrorKind};
use crate::id::PeerId;
use crate::sys::cpu::Line;
use crate::sys::{Credentials, trim_heap};
use crate::tuning::{ALWAYS_HOT, DEPARTURES_PER_TRIM, MOST_HOT, TURNS_PER_SWEEP};
use crate::wait::Backoff;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// Its next message cannot be received now. No bell makes it hot until its retry is due.
    Postponed,
    /// This side has closed the inbox, and only sends to it may go on.
    Closed,
}

pub(super) struct Peer {
    inbox: Inbox,
    /// It will send nothing more, and its departure is still to be reported.
    is_leaving: bool,
    state: State,
    /// How many messages had been received at the last sweep.
    swept_at: u64,
    identity: (Address, Credentials),
    fifo_pages: FifoPages,
}

impl Peer {
    #[inline(always)]
    pub(super) fn inbox(&mut self) -> &mut Inbox {
        &mut self.inbox
    }

    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.inbox.has_record() || self.is_leaving
    }

    /// Like `has_news`, for a spin: it also prefetches the next payload.
    #[inline(always)]
    fn poll(&self) -> bool {
        self.inbox.poll() || self.is_leaving
    }
}

#[derive(Default)]
pub(super) struct Peers {
    table: Table<Peer>,
    addresses: BTreeMap<Address, PeerId>,
    hot: PeerSet,
    /// The position in `hot` whose turn it is.
    turn: usize,
    /// How many peers stayed hot the last time that `limit_hot` tried to make all cold. The limit is
    /// raised by this, so that busy peers do not trigger it at every call.
    busy: usize,
    /// How many turns have been taken. `swept_at` is that count at the last sweep.
    turns_taken: u64,
    swept_at: u64,
    /// The cache line in which the last sender's message after next will probably start.
    anticipated: Option<Line>,
    /// The most peers that there have been since the heap was last trimmed.
    peak: usize,
}

impl Peers {
    pub(super) fn add(&mut self, id: PeerId, inbox: Inbox, connection: &Connection) {
        let identity = (Address::new(connection.hello.address), connection.credentials);
        let (state, fifo_pages) = (State::Open, FifoPages::new(connection));
        let peer = Peer { inbox, is_leaving: false, state, swept_at: 0, identity, fifo_pages };
        self.table.insert(id, peer);
        self.addresses.insert(identity.0, id);
        self.peak = self.peak.max(self.len());
    }

    /// Ends all that comes from a peer.
    pub(super) fn close(&mut self, id: PeerId, end: &Error) {
        let Some(peer) = self.table.get_mut(id) else { return };
        peer.inbox.finish(end.clone());
        peer.state = State::Closed;
        self.hot.remove(id);
    }

    /// Forgets a peer that has been closed.
    pub(super) fn remove(&mut self, id: PeerId) -> Option<(Inbox, FifoPages)> {
        let Peer { inbox, fifo_pages, identity: (address, _), .. } = self.table.remove(id)?;
        if self.addresses.get(&address) == Some(&id) {
            self.addresses.remove(&address);
        }
        // Each peer has made small allocations, whose pages the allocator would keep.
        if self.peak >= (4 * self.len()).max(self.len() + DEPARTURES_PER_TRIM) {
            self.peak = self.len();
            trim_heap();
        }
        Some((inbox, fifo_pages))
    }

    /// The peer with this address, unless it has stopped sending.
    pub(super) fn find(&self, address: Address) -> Option<PeerId> {
        let id = *self.addresses.get(&address)?;
        let inbox = self.inbox(id)?;
        (!inbox.sender_is_gone() && !inbox.socket().ask_for_hang_up()).then_some(id)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.table.get_mut(id)
    }

    pub(super) fn inbox(&self, id: PeerId) -> Option<&Inbox> {
        self.table.get(id).map(|peer| &peer.inbox)
    }

    pub(super) fn inbox_mut(&mut self, id: PeerId) -> Option<&mut Inbox> {
        self.table.get_mut(id).map(Peer::inbox)
    }

    pub(super) fn identity(&self, id: PeerId) -> Option<(Address, Credentials)> {
        self.table.get(id).map(|peer| peer.identity)
    }

    pub(super) fn stats(&self) -> impl Iterator<Item = Stats> {
        self.table.entries().iter().map(|(_, peer)| peer.inbox.stats())
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether a receive from this peer would give a message or an error.
    #[inline]
    pub(super) fn has_news(&self, id: PeerId) -> bool {
        self.table.get(id).is_none_or(Peer::has_news)
    }

    /// The line for `progress` to prefetch.
    #[inline(always)]
    pub(super) fn anticipated(&mut self) -> &mut Option<Line> {
        &mut self.anticipated
    }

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

    /// Pauses briefly if messages are streaming in, so that the senders can get ahead. Call it when
    /// there is no news, before a spin.
    #[inline(always)]
    pub(super) fn pause_in_flood(&self, backoff: &mut Backoff) {
        backoff.pause_in_flood(self.turns_taken);
    }

    /// Gives the next hot peer with news its turn.
    #[inline(always)]
    pub(super) fn take_turn(&mut self) -> Option<PeerId> {
        let id = self.turn_to_news().then(|| self.hot.id_at(self.turn))??;
        self.end_turn();
        Some(id)
    }

    #[inline(always)]
    pub(super) fn in_turn(&mut self) -> Option<(PeerId, &mut Inbox)> {
        let id = self.hot.id_at(self.turn)?;
        Some((id, &mut self.table.get_mut(id)?.inbox))
    }

    #[inline(always)]
    pub(super) fn end_turn(&mut self) {
        self.turn += 1;
        self.turns_taken += 1;
    }

    /// Acts on a peer's bell. If the peer has stopped sending, this returns how it has ended.
    pub(super) fn handle_bell(&mut self, id: PeerId) -> Option<ErrorKind> {
        let peer = self.table.get_mut(id)?;
        peer.inbox.socket_mut().clear_news();
        match peer.state {
            State::Open => self.hot.insert(id, ()),
            State::Postponed => {}
            State::Closed => return None,
        }
        peer.inbox.answer_bell();
        peer.is_leaving = peer.inbox.sender_is_gone();
        let end = |has_closed| if has_closed { ErrorKind::Closed } else { ErrorKind::PeerDied };
        peer.is_leaving.then(|| end(peer.inbox.sender_has_closed()))
    }

    /// Stops polling a peer whose next message cannot be received now.
    pub(super) fn postpone(&mut self, id: PeerId) {
        if let Some(peer) = self.table.get_mut(id).filter(|peer| peer.state == State::Open) {
            peer.state = State::Postponed;
            self.hot.remove(id);
        }
    }

    /// Polls a peer again, if it was postponed.
    pub(super) fn resume(&mut self, id: PeerId) {
        if let Some(peer) = self.table.get_mut(id).filter(|peer| peer.state == State::Postponed) {
            peer.state = State::Open;
            self.hot.insert(id, ());
        }
    }

    /// Makes peers cold, except those that have news. Returns whether none is left hot.
    pub(super) fn make_cold(&mut self, which: Which) -> bool {
        self.hot.retain(|id| {
            let Some(peer) = self.table.get_mut(id) else { return false };
            let received = peer.inbox.received();
            if which == Which::Quiet && std::mem::replace(&mut peer.swept_at, received) != received
            {
                return true;
            }
            let stays_hot = peer.has_news() || !peer.inbox.arm();
            peer.is_leaving = peer.inbox.sender_is_gone();
            stays_hot
        });
        self.hot.is_empty()
    }

    /// Makes the peers cold that have sent nothing since the last sweep.
    pub(super) fn sweep(&mut self) {
        self.swept_at = self.turns_taken;
        if self.hot.len() > ALWAYS_HOT {
            self.make_cold(Which::Quiet);
        }
    }

    /// Makes quiet peers cold if too many are hot, or if many messages have come since the last sweep.
    pub(super) fn limit_hot(&mut self) {
        self.busy = self.busy.min(self.hot.len());
        if self.hot.len() > MOST_HOT + self.busy {
            self.make_cold(Which::All);
            self.busy = self.hot.len();
        } else if self.turns_taken - self.swept_at >= TURNS_PER_SWEEP {
            self.sweep();
        }
    }
}

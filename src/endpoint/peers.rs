//! All that comes into an endpoint, and which peers are worth polling.
//!
//! A peer is *hot* while the endpoint polls its queue in memory. A *cold* peer has been asked to
//! write a *bell*, a wake-up, to its socket with its next message. It costs nothing until that bell
//! makes it hot again. A *sweep* periodically makes the quiet peers cold. A peer has *news* if it has
//! a message to receive, or a departure to report.
//!
//! When too many peers are hot, those without news are asked for [hints](super::hints) instead. Such
//! a peer is hot only from its hint to the end of that round of turns.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fifo_pages::FifoPages;
use super::hints::Hints;
use super::table::{PeerSet, Table};
use super::{Address, Which};
use crate::channel::{Inbox, Stats};
use crate::connection::Connection;
use crate::error::{Error, ErrorKind};
use crate::id::PeerId;
use crate::queue::Record;
use crate::sys::cpu::Line;
use crate::sys::{Credentials, Mapping, trim_heap};
use crate::tuning::{
    ALWAYS_HOT, DEPARTURES_PER_TRIM, HINT_PERIOD, HINTS_FROM, MOST_HOT, TURNS_PER_SWEEP,
};
use crate::wait::Backoff;
use crate::wire::capabilities::Capabilities;
use crate::wire::hints::Wish;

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
    /// The count of turns at its last hint. `None` for a peer whose release has no hints.
    hinted_at: Option<u64>,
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

    /// Whether nothing has been received since this was last asked.
    fn was_quiet(&mut self) -> bool {
        std::mem::replace(&mut self.swept_at, self.inbox.received()) == self.inbox.received()
    }

    /// Like `has_news`, for a spin: it also prefetches the next payload.
    #[inline(always)]
    fn poll(&self) -> bool {
        self.inbox.poll() || self.is_leaving
    }
}

pub(super) struct Peers {
    table: Table<Peer>,
    addresses: BTreeMap<Address, PeerId>,
    hot: PeerSet,
    hints: Hints,
    /// Only for `take_hints`, which then allocates nothing.
    hinted: Vec<PeerId>,
    /// When the quiet ones among the peers that give hints were last made cold.
    hints_swept_at: u64,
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
    pub(super) fn new(directory: Mapping) -> Self {
        Self {
            table: Table::default(),
            addresses: BTreeMap::new(),
            hot: PeerSet::default(),
            hints: Hints::new(directory),
            hinted: Vec::new(),
            hints_swept_at: 0,
            turn: 0,
            busy: 0,
            turns_taken: 0,
            swept_at: 0,
            anticipated: None,
            peak: 0,
        }
    }

    pub(super) fn add(&mut self, id: PeerId, inbox: Inbox, connection: &Connection) {
        let identity = (Address::new(connection.hello.address), connection.credentials);
        let (state, fifo_pages) = (State::Open, FifoPages::new(connection));
        let hinted_at = connection.hello.capabilities.contains(Capabilities::HINTS).then_some(0);
        let peer =
            Peer { inbox, is_leaving: false, state, swept_at: 0, hinted_at, identity, fifo_pages };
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
        self.hints.remove(id);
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

    /// How many turns it takes to serve each peer that has news now.
    #[inline(always)]
    pub(super) fn turns_due(&mut self) -> usize {
        if self.hints.are_set() {
            self.take_hints();
        }
        self.hot.len()
    }

    /// Whether no peer's message needs a bell to be found.
    pub(super) fn are_all_watched(&self) -> bool {
        let only_hot = self.hot.ids().filter(|&id| !self.hints.peers().contains(id));
        only_hot.count() + self.hints.peers().len() == self.len()
    }

    #[inline(always)]
    pub(super) fn any_has_news(&self) -> bool {
        self.hot.ids().any(|id| self.table.get(id).is_some_and(Peer::poll)) || self.hints.are_set()
    }

    /// Moves the turn on to the first peer with news. Returns whether there is one.
    #[inline(always)]
    pub(super) fn turn_to_news(&mut self) -> bool {
        if self.hints.peers().is_empty() { self.turn_among_hot() } else { self.turn_among_hinted() }
    }

    #[inline(never)]
    fn turn_among_hinted(&mut self) -> bool {
        while let Some(id) = self.hot.id_at(self.turn) {
            if self.has_news(id) {
                return true;
            }
            self.turn += 1;
        }
        self.end_round();
        self.take_hints();
        self.turn = 0;
        self.turn_among_hot()
    }

    /// Stops polling the peers that give hints. One that still has news is too busy for them.
    fn end_round(&mut self) {
        self.ask_for_hints();
        self.hot.retain(|id| {
            let Some(peer) = self.table.get_mut(id) else { return false };
            let has_news = peer.has_news();
            if has_news && self.hints.remove(id) {
                peer.inbox.ask(Wish::Nothing);
            }
            !self.hints.peers().contains(id)
        });
    }

    /// If too many peers are hot, asks those without news for hints.
    fn ask_for_hints(&mut self) {
        if self.hot.len() <= HINTS_FROM {
            return;
        }
        for id in self.hot.ids() {
            if let Some(peer) = self.table.get_mut(id)
                && peer.hinted_at.is_some()
                && !peer.has_news()
                && !self.hints.peers().contains(id)
            {
                peer.inbox.ask(self.hints.add(id));
            }
        }
    }

    /// Makes the peers hot whose bits are set. One that is heard from often stays so.
    fn take_hints(&mut self) {
        self.hints.take(&mut self.hinted);
        while let Some(id) = self.hinted.pop() {
            let Some(peer) = self.table.get_mut(id) else { continue };
            let last = peer.hinted_at.replace(self.turns_taken).unwrap_or(0);
            if self.turns_taken - last < HINTS_FROM as u64 / 2 {
                self.stop_hints(id);
            } else if peer.state == State::Open {
                self.hot.insert(id, ());
            }
        }
    }

    /// Polls a peer again that has been asked for hints.
    pub(super) fn stop_hints(&mut self, id: PeerId) {
        if self.hints.remove(id)
            && let Some(peer) = self.table.get_mut(id)
        {
            peer.inbox.ask(Wish::Nothing);
            if peer.state == State::Open {
                self.hot.insert(id, ());
            }
        }
    }

    #[inline(always)]
    fn turn_among_hot(&mut self) -> bool {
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
            && self.hints.peers().is_empty()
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

    /// Gives its turn to the next peer with a whole message, which may come in a moment unless
    /// `timeout` is zero. A peer with other news keeps its turn.
    #[inline(always)]
    pub(super) fn next_in_turn(
        &mut self,
        timeout: Duration,
        backoff: &mut Backoff,
    ) -> Option<(PeerId, &mut Inbox, Record)> {
        let is_alone = self.hot.len() == 1 && self.hints.peers().is_empty();
        if is_alone {
            self.turn = 0;
        } else if !self.turn_to_news() && !timeout.is_zero() {
            backoff.pause_in_flood(self.turns_taken);
            self.spin_among_many(backoff);
        }
        let id = self.hot.id_at(self.turn)?;
        let inbox = &mut self.table.get_mut(id)?.inbox;
        // A lone peer is looked up before the spin, so that less is left to do after it.
        if is_alone && !timeout.is_zero() && !inbox.has_record() {
            backoff.pause_in_flood(self.turns_taken);
            backoff.spin_briefly(1, || inbox.poll());
        }
        let record = inbox.whole()?;
        self.turn += 1;
        self.turns_taken += 1;
        Some((id, inbox, record))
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
        // A peer that cannot give hints rings once, and then no more.
        self.stop_hints(id);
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

    /// Asks every peer for a bell. Returns whether none has news.
    pub(super) fn arm(&mut self) -> bool {
        self.end_round();
        self.make_cold(Which::All);
        self.hot.is_empty() && self.hints.arm()
    }

    /// Whether some peers give hints, which no long sleep may rely on.
    pub(super) fn rely_on_hints(&self) -> bool {
        !self.hints.peers().is_empty()
    }

    /// Finds the messages whose hints were lost, and makes the quiet peers cold.
    pub(super) fn maintain(&mut self, now: u64) {
        let is_sweep = now >= self.hints_swept_at + HINT_PERIOD;
        if is_sweep {
            self.hints_swept_at = now;
        }
        let hinting = self.hints.peers().len();
        // From the last, since a removal moves that one.
        for position in (0..hinting).rev() {
            if let Some(id) = self.hints.peers().id_at(position)
                && let Some(peer) = self.table.get_mut(id)
                && (peer.has_news() || is_sweep && peer.was_quiet())
            {
                self.stop_hints(id);
            }
        }
        // An event loop may have armed for those peers, and still expects a bell from them.
        if self.hot.len() > ALWAYS_HOT || self.hints.peers().len() < hinting {
            self.make_cold(Which::Quiet);
        }
    }

    /// Makes hot peers cold, except those that have news or give hints.
    fn make_cold(&mut self, which: Which) {
        self.swept_at = self.turns_taken;
        self.hot.retain(|id| {
            let Some(peer) = self.table.get_mut(id) else { return false };
            if self.hints.peers().contains(id) || which == Which::Quiet && !peer.was_quiet() {
                return true;
            }
            let stays_hot = peer.has_news() || !peer.inbox.arm();
            peer.is_leaving = peer.inbox.sender_is_gone();
            stays_hot
        });
    }

    /// Makes quiet peers cold if too many are hot, or if many messages have come since the last sweep.
    pub(super) fn limit_hot(&mut self) {
        self.ask_for_hints();
        self.busy = self.busy.min(self.hot.len());
        if self.hot.len() > MOST_HOT + self.busy {
            self.make_cold(Which::All);
            self.busy = self.hot.len();
        } else if self.turns_taken - self.swept_at >= TURNS_PER_SWEEP && self.hot.len() > ALWAYS_HOT
        {
            self.make_cold(Which::Quiet);
        }
    }
}

//! Peers joining and leaving.
//!
//! Two endpoints have at most one connection. If each calls the other, the call of the one with the
//! lower address wins. An endpoint that waits for an answer holds back callers from the process that
//! it has called. It admits those with a lower address, but only after another look for its answer,
//! which a peer sends before it calls. The others wait until its own call is over, and are then told
//! that they are duplicates. So waits go from higher to lower addresses, and form no circle.

use std::time::Duration;

use super::peers::Peer;
use super::region::Reach;
use super::shrink::Shrink;
use super::waiting::DIALER;
use super::{Address, Endpoint, Event, Interest};
use crate::channel;
use crate::connection::{Caller, Connection, Dialer, IfAbsent, PeerSocket};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::wait::Waitable;

/// Refusals that wait for `progress`. Later ones are not reported, so strangers cannot fill memory.
const MOST_REFUSALS: usize = 16;
/// Callers that are admitted in a row, before other work has its turn.
const CALLERS_AT_ONCE: usize = 64;

/// A hello that is out, and not answered yet.
pub(super) struct Dialing {
    pid: Option<u32>,
    held_back: Vec<Caller>,
}

impl Endpoint {
    /// Connects to the endpoint that is bound to `name`, and returns once that has answered, which
    /// it does in any call that receives, waits or makes progress.
    ///
    /// If the two are connected already, this returns the id that the peer has.
    ///
    /// # Errors
    /// `NotFound` at once if nobody listens and there is no timeout, and `InvalidInput` for a bad
    /// name or if a listener has it. `PermissionDenied` or `VersionMismatch` if either side refuses
    /// the other, `PeerDied` if the peer goes meanwhile, `Unavailable` if a forced engine does not
    /// work, and `TimedOut` after a [`Config::timeout`](crate::Config::timeout).
    pub fn connect(&mut self, name: &str) -> Result<PeerId> {
        self.dial(name, IfAbsent::given(self.local.options().timeout), self.local.timeout())
    }

    /// Like [`connect`](Self::connect), but it also waits for the name to appear, and no longer
    /// than `timeout` in all.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), but `TimedOut` if nobody has come to listen.
    pub fn connect_timeout(&mut self, name: &str, timeout: Duration) -> Result<PeerId> {
        self.dial(name, IfAbsent::given(Some(timeout)), timeout)
    }

    /// Like [`connect`](Self::connect), by address. An endpoint's own address gives the id by which
    /// it talks to itself.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect). It never waits for the address to appear.
    pub fn connect_address(&mut self, address: &Address) -> Result<PeerId> {
        self.dial(&address.to_string(), IfAbsent::Fail, self.local.timeout())
    }

    pub(crate) fn dial(
        &mut self,
        name: &str,
        if_absent: IfAbsent,
        timeout: Duration,
    ) -> Result<PeerId> {
        let dialer = Dialer::new(name, if_absent);
        self.block_with(timeout, Interest::Connection, dialer, Self::poll_dialer)
    }

    /// Takes a call to connect as far as is possible without a wait.
    pub(crate) fn poll_dialer(&mut self, dialer: &mut Dialer<'_>) -> Result<Option<PeerId>> {
        let target =
            |dialer: &Dialer<'_>| dialer.duplicate().map(Address).or(dialer.name().parse().ok());
        if dialer.awaited_server().is_none()
            && let found @ Some(_) = self.find_or_loop_back(target(dialer))?
        {
            return Ok(found);
        }
        // The dialer may replace its socket, or hand it to the new peer.
        dialer.descriptor().inspect(|socket| self.poller.remove(socket));
        if let Some(connection) = dialer.poll(&self.local)? {
            return self.add(connection).map(Some);
        }
        dialer.descriptor().map(|socket| self.poller.add_edge(socket, DIALER)).transpose()?;
        match dialer.awaited_server() {
            Some(server) => {
                let (own, pid) = (self.address().0, server.pid);
                let dialing = self.dialing.get_or_insert(Dialing { pid, held_back: Vec::new() });
                let wins = |caller: &mut Caller| caller.hello().address <= own;
                let winners: Vec<_> = dialing.held_back.extract_if(.., wins).collect();
                winners.into_iter().for_each(|caller| self.admit(caller));
            }
            None => self.end_dialing(),
        }
        self.find_or_loop_back(target(dialer))
    }

    /// Admits the callers that were held back.
    pub(super) fn end_dialing(&mut self) {
        if let Some(dialing) = self.dialing.take().filter(|_| !self.creator.is_forked()) {
            dialing.held_back.into_iter().for_each(|caller| self.admit(caller));
        }
    }

    /// The peer with this address, unless either side has begun to end the connection.
    fn find(&self, address: Address) -> Option<PeerId> {
        let id = *self.addresses.get(&address)?;
        let (inbox, route) = (&self.peers.table.get(id)?.inbox, self.routes.open(id).ok()?);
        let is_over = inbox.sender_is_gone() || route.outbox.receiver_gone().is_some();
        (!is_over && !inbox.socket.ask_for_hang_up()).then_some(id)
    }

    fn find_or_loop_back(&mut self, address: Option<Address>) -> Result<Option<PeerId>> {
        let found = address.and_then(|address| self.find(address));
        if found.is_some() || address != Some(self.address()) {
            return Ok(found);
        }
        let connection = Connection::to_itself(&self.local, self.directory.mapping().clone())?;
        let echo = PeerSocket::new(connection.outgoing.socket.clone());
        let id = self.add(connection)?;
        let watched = self.poller.add_edge(echo.descriptor(), id.to_bits());
        (self.own_id, self.own_echo) = (Some(id), Some(echo));
        watched.map(|()| Some(id))
    }

    pub(super) fn admit_callers(&mut self) {
        for _ in 0..CALLERS_AT_ONCE {
            match self.acceptor.next_caller(&self.local) {
                Ok(Some(caller)) => self.hold_back_or_admit(caller),
                Ok(None) => {}
                Err(_) if self.acceptor.is_still_failing() => {}
                Err(error) => self.note_refusal(error),
            }
            self.acceptor_is_ready = self.acceptor.has_more();
            if !self.acceptor_is_ready {
                return;
            }
        }
        self.calls_left = 0;
    }

    fn hold_back_or_admit(&mut self, caller: Caller) {
        match &mut self.dialing {
            Some(dialing) if caller.credentials().is_ok_and(|peer| peer.pid == dialing.pid) => {
                dialing.held_back.push(caller);
            }
            _ => self.admit(caller),
        }
    }

    fn admit(&mut self, caller: Caller) {
        let address = Address(caller.hello().address);
        if address == self.address() || self.find(address).is_some() {
            return caller.refuse_as_duplicate(&self.local);
        }
        if self.is_taken(caller.hello().membership) {
            return;
        }
        let met = self.acceptor.answer(caller, &self.local);
        if let Err(error) = met.and_then(|met| met.map(|met| self.add(met)).transpose()) {
            self.note_refusal(error);
        }
    }

    fn note_refusal(&mut self, error: Error) {
        if self.refusals < MOST_REFUSALS {
            self.refusals += 1;
            self.routes.report(Event::Refused(error));
        }
    }

    fn add(&mut self, connection: Connection) -> Result<PeerId> {
        let address = Address(connection.hello.address);
        let (is_self, membership) = (address == self.address(), connection.hello.membership);
        if self.is_taken(membership) {
            let text = "a process has had this rank before; restart the whole job";
            return Err(Error::new(ErrorKind::NameInUse, text));
        }
        let (outbox, inbox) = channel::open(&connection, self.local.options(), Some(&self.budget))?;
        let reach = Reach::new(&connection, &self.directory, &self.budget, is_self)?;
        let id = membership
            .map_or_else(|| self.routes.ids.next(), |membership| PeerId::rank(membership.rank));
        if let Err(error) = self.poller.add_edge(inbox.socket.descriptor(), id.to_bits()) {
            self.routes.ids.release(id);
            return Err(error);
        }
        self.routes.add(id, outbox);
        self.peers.table.insert(id, Peer::new(inbox, reach, &connection));
        self.addresses.insert(address, id);
        self.peers.heat(id);
        self.routes.report(Event::Joined(id));
        Ok(id)
    }

    /// Closes the connection to a peer, and drops its unread messages. No departure is reported.
    ///
    /// The peer still gets all that was sent. Started sends go on, and the peer sees the end after
    /// them. Started puts and gets end with an error. For a peer that may never read again, call
    /// [`abort`](Self::abort) instead.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` for a peer that has left, and `NotFound` for an id that names none.
    pub fn disconnect(&mut self, peer: PeerId) -> Result<()> {
        self.creator.check()?;
        let is_idle = self.routes.open(peer)?.is_idle();
        let end = Error::new(
            ErrorKind::Closed,
            "this side has disconnected it; connect again to talk to it",
        );
        self.routes.events.withdraw_join(peer);
        self.dismiss(peer, &end);
        self.routes.ids.note_end(peer, end.clone());
        match self.routes.table.get_mut(peer) {
            Some(route) if !is_idle => route.is_closing = true,
            _ => self.remove(peer, &end),
        }
        Ok(())
    }

    /// Ends the connection to a peer at once, even if that is stalled, or has been
    /// [disconnected](Self::disconnect) with sends still to go. No departure is reported.
    ///
    /// Its started operations complete with `Closed`, and this side frees all that it kept for it.
    /// Buffers that it has borrowed are abandoned: they are never reused, since it may still read
    /// them. If it runs again, it gets all that was sent with `Ok`, and then `Closed`.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` if the connection has ended already, and `NotFound` for an id that
    /// names no peer.
    pub fn abort(&mut self, peer: PeerId) -> Result<()> {
        self.creator.check()?;
        if !self.routes.table.contains(peer) {
            return Err(self.routes.ids.absence(peer));
        }
        let end = Error::new(
            ErrorKind::Closed,
            "this side has aborted the connection; connect again to talk to it",
        );
        self.routes.abort(peer, &end);
        self.routes.events.withdraw_join(peer);
        self.dismiss(peer, &end);
        self.remove(peer, &end);
        Ok(())
    }

    /// Ends all that comes from a peer.
    fn dismiss(&mut self, id: PeerId, end: &Error) {
        self.note_departure(id, Some(end.kind()));
        let Some(peer) = self.peers.table.get_mut(id) else { return };
        peer.inbox.finish(end.clone());
        peer.reach.dismiss(end, |operation, result, buffer| {
            self.routes.complete(operation, id, result, buffer)
        });
        self.peers.drop_from_turns(id);
        // Closing the inbox may have read a bell that was for the route.
        self.routes.heat(id);
    }

    pub(super) fn remove(&mut self, id: PeerId, end: &Error) {
        self.pump_lane(id);
        self.dismiss(id, end);
        let Some(peer) = self.peers.table.remove(id) else { return };
        // Loans may keep the socket open.
        self.poller.remove(peer.inbox.socket.descriptor());
        if self.addresses.get(&peer.address) == Some(&id) {
            self.addresses.remove(&peer.address);
            self.addresses.shrink_if_sparse();
        }
        self.clogged.remove(id);
        self.retries.remove(id);
        self.untidy_lanes.remove(id);
        if self.own_id.take_if(|own| *own == id).is_some() {
            self.own_echo.take().inspect(|echo| self.poller.remove(echo.descriptor()));
        }
        let sent = self.routes.remove(id, end).map(|outbox| outbox.stats()).unwrap_or_default();
        let stats = sent.plus(peer.stats());
        self.past = crate::Stats { fifo_bytes: 0, ..self.past.plus(stats) };
        if stats.loans_sent + stats.loans_received > 0 {
            // SAFETY: the route is gone, and the rest of the peer is dropped next.
            unsafe { peer.fifo_pages.discard() };
        }
        self.heap_trimmer.note_departure(self.peers.table.len());
    }
}

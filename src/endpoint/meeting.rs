//! Peers joining and leaving.
//!
//! Two endpoints have at most one connection. If each calls the other, the call of the one with the
//! lower address wins. An endpoint that waits for an answer holds back visitors from the process
//! that it called. It lets those with a lower address in, but only after another look for its
//! answer, which a peer sends before it calls. The others wait until the call is over, and are then
//! told that they are duplicates. Waits go from higher to lower addresses, so they form no circle.

use std::time::Duration;

use super::peers::Peer;
use super::region::Reach;
use super::shrink::Shrink;
use super::waiting::{CALL, Driver};
use super::{Address, Endpoint, Event};
use crate::channel::Mailbox;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::link::dialer::{self, Attempt, Dialer, IfAbsent};
use crate::link::handshake::{self, Connection, Greeting, Offer};
use crate::link::lobby::Visitor;
use crate::link::manner::Blocking;
use crate::sys::{Deadline, Sent, Socket};
use crate::wire::hello::Verdict;

/// Refusals that wait for `progress`. Later ones are not reported, so strangers cannot fill memory.
const MOST_REFUSALS: usize = 16;
/// Visitors let in at one time, before other work has its turn.
const VISITORS_AT_ONCE: usize = 64;

/// A hello that is out, and not answered yet.
pub(super) struct Call {
    pid: Option<u32>,
    held_back: Vec<Visitor>,
}

/// An endpoint with a [`Call`], which ends when this is dropped.
struct Calling<'a, D: Driver>(&'a mut D);

impl<D: Driver> Drop for Calling<'_, D> {
    fn drop(&mut self) {
        let endpoint = self.0.endpoint();
        if let Some(call) = endpoint.call.take().filter(|_| !endpoint.birth.is_forked()) {
            call.held_back.into_iter().for_each(|visitor| endpoint.admit(visitor));
        }
    }
}

enum Answer {
    Greeting(Greeting),
    /// The peer's own call got there first.
    Connected(PeerId),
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
        let timeout = self.host.options.timeout;
        self.call(name, timeout.is_some(), Deadline::within(timeout))
    }

    /// Like [`connect`](Self::connect), but it also waits for the name to appear, and no longer
    /// than `timeout` in all.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), but `TimedOut` if nobody has come to listen.
    pub fn connect_timeout(&mut self, name: &str, timeout: Duration) -> Result<PeerId> {
        self.call(name, true, Deadline::after(timeout))
    }

    /// Like [`connect`](Self::connect), by address. An endpoint's own address gives the id by which
    /// it talks to itself.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect). It never waits for the address to appear.
    pub fn connect_address(&mut self, address: &Address) -> Result<PeerId> {
        self.call(&address.to_string(), false, Deadline::within(self.host.options.timeout))
    }

    pub(crate) fn call(
        &mut self,
        name: &str,
        waits_for_name: bool,
        deadline: Deadline,
    ) -> Result<PeerId> {
        Blocking::run(Self::calling(self, name, waits_for_name, deadline))
    }

    pub(crate) async fn calling(
        driver: &mut impl Driver,
        name: &str,
        waits_for_name: bool,
        deadline: Deadline,
    ) -> Result<PeerId> {
        driver.endpoint().birth.check()?;
        let target = name.parse::<Address>().ok();
        let if_absent = if waits_for_name { IfAbsent::Retry } else { IfAbsent::Fail };
        let mut dialer = Dialer::new(name, if_absent, deadline);
        loop {
            if let Some(id) = driver.endpoint().find_or_loop_back(target)? {
                return Ok(id);
            }
            let (socket, pid) = match Self::retry(driver, |this| dialer.dial(&this.host)).await? {
                Attempt::Handshake(socket, server) => (socket, server.pid),
                Attempt::Probe(socket) => {
                    Self::await_probe(driver, &socket, deadline).await?;
                    continue;
                }
            };
            let mut offer = Offer::new(&driver.endpoint().host)?;
            Self::retry(driver, |this| match offer.send(&this.host, &socket)? {
                Sent::Later if deadline.has_passed() => Err(handshake::too_many_in_flight()),
                Sent::Later => Ok(None),
                _ => Ok(Some(())),
            })
            .await?;

            driver.endpoint().poller.add_edge(socket.descriptor(), CALL)?;
            driver.endpoint().call = Some(Call { pid, held_back: Vec::new() });
            let calling = Calling(&mut *driver);
            let answer = Self::await_answer(calling.0, &socket, target, deadline).await;
            let this = calling.0.endpoint();
            this.poller.remove(socket.descriptor());
            let joined = answer.and_then(|answer| match answer {
                Answer::Connected(id) => Ok(Some(id)),
                Answer::Greeting(greeting) if greeting.hello.verdict == Verdict::Duplicate => {
                    this.find_or_loop_back(Some(Address(greeting.hello.address)))
                }
                Answer::Greeting(greeting) => {
                    let peer = greeting.map()?;
                    this.add(offer.accept(&this.host, socket, greeting, peer)?).map(Some)
                }
            });
            drop(calling);
            match joined {
                Ok(Some(id)) => return Ok(id),
                // A duplicate of a connection that has just ended is tried again.
                Ok(None) => handshake::check_patience(deadline)?,
                Err(error) => {
                    dialer.recover(error)?;
                    let pause = deadline.or_retry();
                    Self::retry(driver, |_| Ok(pause.has_passed().then_some(()))).await?;
                }
            }
        }
    }

    async fn await_probe(
        driver: &mut impl Driver,
        socket: &Socket,
        deadline: Deadline,
    ) -> Result<()> {
        driver.endpoint().poller.add_edge(socket.descriptor(), CALL)?;
        let is_over =
            |this: &mut Self| Ok(dialer::probe_is_over(socket, &this.host)?.then_some(()));
        let ended = driver.drive(deadline.remaining().unwrap_or(Duration::MAX), is_over).await;
        driver.endpoint().poller.remove(socket.descriptor());
        ended.or_else(|error| handshake::check_patience(deadline).and(Err(error)))
    }

    /// Repeats a step that no event announces, and does the chores meanwhile.
    async fn retry<T>(
        driver: &mut impl Driver,
        mut step: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        driver
            .drive(Duration::MAX, |this| {
                let done = step(this)?;
                this.must_retry |= done.is_none();
                Ok(done)
            })
            .await
    }

    async fn await_answer(
        driver: &mut impl Driver,
        socket: &Socket,
        target: Option<Address>,
        deadline: Deadline,
    ) -> Result<Answer> {
        let answer = driver.drive(deadline.remaining().unwrap_or(Duration::MAX), |this| {
            if let Some(greeting) = this.host.listen(socket)? {
                return Ok(Some(Answer::Greeting(greeting)));
            }
            let own = this.address().0;
            let is_first = |visitor: &mut Visitor| visitor.greeting.hello.address <= own;
            let first: Vec<_> = this
                .call
                .iter_mut()
                .flat_map(|call| call.held_back.extract_if(.., is_first))
                .collect();
            first.into_iter().for_each(|visitor| this.admit(visitor));
            Ok(target.and_then(|target| this.find(target)).map(Answer::Connected))
        });
        answer.await.map_err(|error| match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => {
                handshake::check_patience(deadline).err().unwrap_or(error)
            }
            _ => error,
        })
    }

    /// The peer with this address, unless either side has begun to end the connection.
    fn find(&self, address: Address) -> Option<PeerId> {
        let id = *self.addresses.get(&address)?;
        let (inbox, route) = (&self.peers.table.get(id)?.inbox, self.routes.open(id).ok()?);
        let is_over = inbox.sender_is_gone() || route.outbox.receiver_gone().is_some();
        (!is_over && !inbox.mailbox.socket().has_hung_up()).then_some(id)
    }

    fn find_or_loop_back(&mut self, address: Option<Address>) -> Result<Option<PeerId>> {
        let found = address.and_then(|address| self.find(address));
        if found.is_some() || address != Some(self.address()) {
            return Ok(found);
        }
        let connection = Connection::to_itself(&self.host, self.directory.mapping().clone())?;
        let echo = Mailbox::new(connection.outgoing.socket.clone());
        let id = self.add(connection)?;
        let watched = self.poller.add_edge(echo.socket().descriptor(), id.to_bits());
        (self.own_id, self.own_echo) = (Some(id), Some(echo));
        watched.map(|()| Some(id))
    }

    pub(super) fn admit_visitors(&mut self) {
        if let Some(visitor) = self.lobby.take_postponed() {
            self.hold_back_or_admit(visitor);
        }
        for _ in 0..VISITORS_AT_ONCE {
            match self.lobby.next(&self.host) {
                Ok(Some(visitor)) => self.hold_back_or_admit(visitor),
                Ok(None) => {
                    self.lobby_has_news = self.lobby.has_postponed() || self.lobby.has_more();
                    return;
                }
                // At a limit the caller is still there, and the next attempt comes in a moment.
                Err(error) if error.kind() == ErrorKind::LimitReached => {
                    if !self.lobby.is_still_stuck() {
                        self.note_refusal(error);
                    }
                    return;
                }
                Err(error) => self.note_refusal(error),
            }
        }
        self.calls_left = 0;
    }

    fn hold_back_or_admit(&mut self, visitor: Visitor) {
        match &mut self.call {
            Some(call) if visitor.socket.credentials().is_ok_and(|peer| peer.pid == call.pid) => {
                call.held_back.push(visitor);
            }
            _ => self.admit(visitor),
        }
    }

    fn admit(&mut self, visitor: Visitor) {
        let address = Address(visitor.greeting.hello.address);
        if address == self.address() || self.find(address).is_some() {
            return self.host.refuse(&visitor.socket, Verdict::Duplicate);
        }
        if self.is_taken(visitor.greeting.hello.seat) {
            return;
        }
        let added = self
            .lobby
            .welcome(visitor, &self.host)
            .and_then(|met| met.map(|met| self.add(met)).transpose());
        self.lobby_has_news |= self.lobby.has_postponed();
        if let Err(error) = added {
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
        let (is_self, seat) = (address == self.address(), connection.hello.seat);
        if self.is_taken(seat) {
            let text = "a process has had this rank before; restart the whole job";
            return Err(Error::new(ErrorKind::NameInUse, text));
        }
        let (outbox, inbox) = connection.channels(&self.host.options, Some(&self.budget))?;
        let reach = Reach::new(&connection, &self.directory, &self.budget, is_self)?;
        let id = seat.map_or_else(|| self.routes.ids.next(), |seat| PeerId::rank(seat.rank));
        if let Err(error) = self.poller.add_edge(inbox.mailbox.socket().descriptor(), id.to_bits())
        {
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
        self.birth.check()?;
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
        self.birth.check()?;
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
        self.poller.remove(peer.inbox.mailbox.socket().descriptor());
        if self.addresses.get(&peer.address) == Some(&id) {
            self.addresses.remove(&peer.address);
            self.addresses.shrink_if_sparse();
        }
        self.clogged.remove(id);
        self.retries.remove(id);
        self.untidy_lanes.remove(id);
        if self.own_id.take_if(|own| *own == id).is_some() {
            self.own_echo.take().inspect(|echo| self.poller.remove(echo.socket().descriptor()));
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

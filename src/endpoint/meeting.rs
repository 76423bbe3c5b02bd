//! Peers joining and leaving an endpoint.

use std::time::Duration;

use super::polling::WAKE_UP;
use super::{Address, Endpoint, Event, Interest};
use crate::channel;
use crate::connection::{Caller, Connection, Dialer, IfAbsent};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::rma::Session;
use crate::sys::Credentials;
use crate::tuning::CALLERS_AT_ONCE;
use crate::wire::hello::Hello;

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
        self.dial(self.dialer(name, None))
    }

    /// Like [`connect`](Self::connect), but it also waits for the name to appear, and no longer
    /// than `timeout` in all.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), but `TimedOut` if nobody has come to listen.
    pub fn connect_timeout(&mut self, name: &str, timeout: Duration) -> Result<PeerId> {
        self.dial(self.dialer(name, Some(timeout)))
    }

    /// Like [`connect`](Self::connect), by address. An endpoint's own address gives the id by which
    /// it talks to itself.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect). It never waits for the address to appear.
    pub fn connect_address(&mut self, address: &Address) -> Result<PeerId> {
        self.dial((Dialer::new(address.to_string(), IfAbsent::Fail), self.timeout()))
    }

    /// The dialer for a name, and its timeout. That is `time` if given, and else the configured one.
    pub(crate) fn dialer<'a>(
        &self,
        name: &'a str,
        time: Option<Duration>,
    ) -> (Dialer<'a>, Duration) {
        let time = time.or(self.connector.local().options().timeout);
        (Dialer::new(name, IfAbsent::given(time)), time.unwrap_or(Duration::MAX))
    }

    pub(crate) fn dial(&mut self, (dialer, timeout): (Dialer<'_>, Duration)) -> Result<PeerId> {
        self.block_on(timeout, Interest::Connection, dialer, Self::poll_dialer)
    }

    /// Takes a call to connect as far as is possible without a wait.
    pub(crate) fn poll_dialer(&mut self, dialer: &mut Dialer<'_>) -> Result<Option<PeerId>> {
        if dialer.awaited_server().is_none()
            && let found @ Some(_) = self.find_or_loop_back(dialer)?
        {
            return Ok(found);
        }
        if let Some(connection) =
            dialer.poll_in(self.connector.local(), self.polling.poller(), WAKE_UP)?
        {
            return self.add(connection).map(Some);
        }
        self.await_server(dialer.awaited_server());
        self.find_or_loop_back(dialer)
    }

    /// Notes whose answer this endpoint waits for, and admits the callers that need not wait for it.
    pub(super) fn await_server(&mut self, server: Option<Credentials>) {
        self.connector.await_server(server).into_iter().for_each(|caller| self.admit(caller));
    }

    /// The peer with this address, unless either side has begun to end the connection.
    fn find(&self, address: Address) -> Option<PeerId> {
        let is_open =
            |&id: &PeerId| self.routes.open(id).is_ok_and(|it| it.receiver_gone().is_none());
        self.peers.find(address).filter(is_open)
    }

    /// The peer that a dialer is after, if that is connected already or is this endpoint itself.
    fn find_or_loop_back(&mut self, dialer: &Dialer<'_>) -> Result<Option<PeerId>> {
        let address = dialer.duplicate().map(Address::new).or(dialer.name().parse().ok());
        let found = address.and_then(|address| self.find(address));
        if found.is_some() || address != Some(self.address()) {
            return Ok(found);
        }
        let connection = Connection::to_itself(self.connector.local(), self.directory().clone())?;
        // The connection has two sockets here, and the inbox reads only the other one.
        let second = connection.outgoing.socket.clone();
        let id = self.add(connection)?;
        self.polling.watch_own(second, id.to_bits()).map(|()| Some(id))
    }

    pub(super) fn admit_callers(&mut self) {
        for _ in 0..CALLERS_AT_ONCE {
            match self.connector.next_caller() {
                Ok(caller) => caller.into_iter().for_each(|caller| self.admit(caller)),
                Err(error) => self.routes.events().push(Event::Refused(error)),
            }
            if !self.connector.has_more() {
                return;
            }
        }
        self.polling.look_within(0);
    }

    fn admit(&mut self, caller: Caller) {
        let address = Address::new(caller.hello().address);
        if address == self.address() || self.find(address).is_some() {
            caller.refuse_as_duplicate(self.connector.local());
        } else if self.fixed_id(caller.hello()).is_ok()
            && let Some(connection) = self.connector.answer(caller).transpose()
            && let Err(error) = connection.and_then(|connection| self.add(connection))
        {
            self.routes.events().push(Event::Refused(error));
        }
    }

    /// The id of a peer that joins as a member of a group, which is its rank. Each rank may join only
    /// once.
    fn fixed_id(&self, hello: &Hello) -> Result<Option<PeerId>> {
        let id = hello.membership.map(|membership| PeerId::rank(membership.rank));
        if id.is_some_and(|id| self.peers.inbox(id).is_some() || self.departures.contains(id)) {
            let text = "another process has joined under this id before; restart the whole job";
            return Err(Error::new(ErrorKind::NameInUse, text));
        }
        Ok(id)
    }

    fn add(&mut self, connection: Connection) -> Result<PeerId> {
        let fixed_id = self.fixed_id(&connection.hello)?;
        let options = self.connector.local().options();
        let (outbox, inbox) = channel::open(&connection, options, Some(&self.budget))?;
        let id = self.routes.add(fixed_id, outbox);
        let (directory, forced) = (self.operations.directory(), options.engine);
        let session = (self.polling.poller().add_edge(inbox.socket().descriptor(), id.to_bits()))
            .and_then(|()| Session::new(id, &connection, directory, &self.budget, forced))
            .inspect_err(|error| _ = self.routes.remove(id, error))?;
        self.operations.add(id, session);
        self.peers.add(id, inbox, &connection);
        self.routes.events().push(Event::Joined(id));
        self.handle_bell(id);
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
        self.routes.open(peer)?;
        let text = "this side has disconnected it; connect again to talk to it";
        let end = Error::new(ErrorKind::Closed, text);
        self.routes.events().withdraw_join(peer);
        self.close_incoming(peer, &end);
        if self.routes.close(peer, &end) {
            self.remove(peer, &end);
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
        let text = "this side has aborted the connection; connect again to talk to it";
        let end = Error::new(ErrorKind::Closed, text);
        self.routes.abort(peer, &end)?;
        self.routes.events().withdraw_join(peer);
        self.close_incoming(peer, &end);
        self.remove(peer, &end);
        Ok(())
    }

    /// Ends all that comes from a peer, and the one-sided operations in both directions.
    fn close_incoming(&mut self, id: PeerId, end: &Error) {
        self.log_departure(id, end.kind());
        // The inbox closes first, since that is what keeps the peer out of this side's regions.
        self.peers.close(id, end);
        let stats = self.operations.remove(id, end, &mut self.routes).unwrap_or_default();
        self.past = self.past.plus(stats);
        // Closing the inbox may have consumed a wake-up that was meant for the started sends.
        self.routes.handle_bell(id);
    }

    pub(super) fn remove(&mut self, id: PeerId, end: &Error) {
        // The replies that came before the end still complete their operations.
        self.advance_session(id);
        self.close_incoming(id, end);
        let Some((inbox, fifo_pages)) = self.peers.remove(id) else { return };
        self.polling.remove(id, inbox.socket());
        self.retries.remove(id);
        let stats = self.routes.remove(id, end).unwrap_or_default().plus(inbox.stats());
        self.past = self.past.plus(stats);
        if stats.loans_sent + stats.loans_received > 0 {
            // SAFETY: the route and the session are gone, and the inbox is dropped next.
            unsafe { fifo_pages.discard() };
        }
    }
}

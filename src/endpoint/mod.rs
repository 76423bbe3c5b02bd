//! Many peers behind one handle: the transport that a runtime embeds.
//!
//! An [`Endpoint`] is made of parts, none of which blocks:
//!
//! | part | what it owns |
//! |---|---|
//! | `Peers` | what comes in: the inboxes, and whose turn it is |
//! | `Routes` | what goes out: the outboxes, started sends, and the events for `progress` |
//! | `Operations` | one-sided operations, in both directions |
//! | `Polling` | the kernel's poll set, and when to look at it |
//! | `Connector` | the names that it listens on, and the callers |
//!
//! The endpoint's own methods pass work between the parts. They are sorted by topic into `meeting`,
//! `sending`, `receiving`, `one_sided`, `waiting` and `members`.

mod address;
mod connector;
mod event;
mod event_queue;
mod fifo_pages;
mod hints;
mod ids;
mod meeting;
mod members;
pub(crate) mod one_sided;
mod operations;
pub(crate) mod owned;
mod peers;
mod polling;
mod receiving;
mod retries;
mod routes;
mod sending;
mod table;
mod waiting;
mod waker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use address::Address;
pub use event::Event;
pub(crate) use members::Departure;
pub use owned::{OwnedAttachment, OwnedParcel, OwnedPayload};
pub use sending::Context;
pub(crate) use waiting::Interest;
pub use waker::Waker;

use crate::channel::{Limits, Stats, Style};
use crate::completion::{Completion, OperationId};
use crate::config::Config;
use crate::connection::Local;
use crate::copy::EngineChoice;
use crate::error::Result;
use crate::id::PeerId;
use crate::queue::Budget;
use crate::rma::Directory;
use crate::sys::Credentials;
use crate::sys::process::{Creator, random};
use crate::wait::{Backoff, Interval};

/// Which peers, routes or sessions to stop polling. A quiet one has done nothing since the last
/// periodic check.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Which {
    All,
    Quiet,
}

/// Messages and one-sided memory with any number of peers, which join and leave at any time.
///
/// It has no thread: it answers callers, moves started operations and serves peers' requests in
/// its calls that receive, wait or make progress. Dropping it closes every connection, and abandons
/// the operations that have not completed.
///
/// ```
/// use fastbox::Endpoint;
///
/// let mut server = Endpoint::new()?;
/// let address = server.address();
/// let client = std::thread::spawn(move || {
///     let mut client = Endpoint::new()?;
///     let server = client.connect_address(&address)?;
///     client.send(server, "hello")?;
///     client.recv_from(server)
/// });
/// let (from, message) = server.recv()?;
/// server.send(from, &message)?;
/// assert_eq!(&*client.join().unwrap()?, b"hello");
/// # Ok::<(), fastbox::Error>(())
/// ```
pub struct Endpoint {
    // The first three are dropped in this order. Closing the inboxes keeps the peers out of this
    // endpoint's regions, and the operations rely on that.
    peers: peers::Peers,
    operations: operations::Operations,
    routes: routes::Routes,
    polling: polling::Polling,
    connector: connector::Connector,
    retries: retries::Retries,

    creator: Creator,
    budget: Arc<Budget>,
    backoff: Backoff,
    maintenance: Interval,
    maintained_at: u64,
    /// The user has called `arm_send`, and so may sleep for several things at once.
    has_armed_send: bool,
    departures: table::Table<Departure>,
    on_departure: members::DepartureHook,
    /// The counters of the peers that have left.
    past: Stats,
}

impl Endpoint {
    /// An endpoint that can be reached by its [`address`](Self::address).
    ///
    /// # Errors
    /// `InvalidInput` for a bad `FASTBOX_*` variable.
    pub fn new() -> Result<Self> {
        Self::new_with(&Config::new())
    }

    /// [`new`](Self::new) with options.
    ///
    /// # Errors
    /// As for [`new`](Self::new), and `InvalidInput` for a bad option.
    pub fn new_with(config: &Config) -> Result<Self> {
        let (options, directory) = (config.resolve()?, Directory::new()?);
        let (backoff, budget) = (Backoff::new(options.spin), Budget::new(options.fifo_budget));
        let local = Local::for_endpoint(options, [random(), random()], directory.file().clone());
        let mut connector = connector::Connector::new(local)?;
        connector.listen(&connector.address().to_string())?;
        Ok(Self {
            peers: peers::Peers::new(directory.mapping().clone()),
            operations: operations::Operations::new(directory),
            routes: Default::default(),
            polling: polling::Polling::new(connector.descriptor())?,
            connector,
            retries: Default::default(),
            creator: Creator::current(),
            budget,
            backoff,
            maintenance: Interval::new(),
            maintained_at: 0,
            has_armed_send: false,
            departures: Default::default(),
            on_departure: |_, _, _| {},
            past: Stats::default(),
        })
    }

    /// An endpoint that can also be reached by `name`, as for a [`Listener`](crate::Listener).
    ///
    /// # Errors
    /// As for [`Listener::bind`](crate::Listener::bind).
    pub fn bind(name: &str) -> Result<Self> {
        Self::bind_with(name, &Config::new())
    }

    /// [`bind`](Self::bind) with options.
    ///
    /// # Errors
    /// As for [`bind`](Self::bind), and `InvalidInput` for a bad option.
    pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
        let mut endpoint = Self::new_with(config)?;
        endpoint.connector.listen(name)?;
        Ok(endpoint)
    }

    /// What another endpoint needs to connect to this one.
    pub fn address(&self) -> Address {
        self.connector.address()
    }

    /// The peers whose departure has not been reported.
    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.routes.open_ids()
    }

    fn identity(&self, id: PeerId) -> Result<(Address, Credentials)> {
        self.routes.open(id).map(|_| self.peers.identity(id).expect("every route has a peer"))
    }

    /// Whether a peer is this endpoint itself.
    fn is_own(&self, id: PeerId) -> bool {
        self.peers.identity(id).is_some_and(|(address, _)| address == self.address())
    }

    /// The limit of [`Config::timeout`].
    pub(crate) fn timeout(&self) -> Duration {
        self.connector.local().timeout()
    }

    /// A peer's own address.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` for a peer that has left, and `NotFound` for an id that names none.
    pub fn peer_address(&self, peer: PeerId) -> Result<Address> {
        self.identity(peer).map(|(address, _)| address)
    }

    /// Who a peer is.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn credentials(&self, peer: PeerId) -> Result<Credentials> {
        self.identity(peer).map(|(_, credentials)| credentials)
    }

    /// The longest message on each path to a peer.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn limits(&self, peer: PeerId) -> Result<Limits> {
        self.routes.open(peer).map(|outbox| outbox.limits())
    }

    /// The engine that [`send`](Self::send) would use for `len` bytes to a peer, and why.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn send_engine(&self, peer: PeerId, len: usize) -> Result<EngineChoice> {
        self.routes.open(peer)?.engine_for(len, Style::Blocking)
    }

    /// The engine that [`start_send`](Self::start_send) would use for `len` bytes to a peer, and why.
    ///
    /// # Errors
    /// As for [`send_engine`](Self::send_engine).
    pub fn start_send_engine(&self, peer: PeerId, len: usize) -> Result<EngineChoice> {
        self.routes.open(peer)?.engine_for(len, Style::Started)
    }

    /// Tries the engines on a peer's memory, and returns the best that can reach it, and why. Puts
    /// and gets on the peer's private regions use that one.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn pull_engine(&mut self, peer: PeerId) -> Result<EngineChoice> {
        self.creator.check()?;
        self.routes.open(peer)?;
        let inbox = self.peers.inbox_mut(peer).expect("every route has a peer");
        Ok(inbox.probe().choice(self.connector.local().options().engine))
    }

    /// The counters of all peers together, past ones too.
    pub fn stats(&self) -> Stats {
        let present = self.routes.stats().chain(self.peers.stats()).chain(self.operations.stats());
        let all = present.fold(Stats { fifo_bytes: 0, ..self.past }, Stats::plus);
        let (sleeps, fifo_bytes_granted) = (self.backoff.sleeps(), self.budget.granted() as u64);
        Stats { sleeps, fifo_bytes_granted, ..all }
    }
}

crate::wait::pollable!(Endpoint, |endpoint| Some(endpoint.polling.poller().descriptor()));

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("address", &self.address())
            .field("peers", &self.peers().count())
            .finish_non_exhaustive()
    }
}

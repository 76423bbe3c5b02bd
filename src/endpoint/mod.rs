//! Many peers behind one handle: the transport that a runtime embeds.

mod address;
mod event;
mod event_queue;
mod fifo_pages;
mod ids;
mod meeting;
pub(crate) mod owned;
mod peers;
mod ranks;
mod receiving;
mod region;
mod retries;
mod routes;
mod sending;
mod shrink;
mod table;
mod waiting;
mod waker;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub use address::Address;
pub use event::{Completion, Event, OperationId};
pub use owned::OwnedPayload;
pub(crate) use region::Action;
pub use region::{Access, Key, Memory, Op, Region};
pub use sending::Context;
pub(crate) use waiting::Interest;
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) use waiting::Waiting;
pub use waker::Waker;

use crate::channel::{Limits, Stats, Style};
use crate::config::Config;
use crate::connection::{Acceptor, Local, PeerSocket};
use crate::copy::EngineChoice;
use crate::error::Result;
use crate::id::PeerId;
use crate::queue::Budget;
use crate::sys::process::Creator;
use crate::sys::{Credentials, Poller, Ready, Tick, Timer};
use crate::wait::{Backoff, Interval};
use meeting::Dialing;
use peers::Peers;
use region::Directory;
use retries::Retries;
use routes::Routes;
use shrink::HeapTrimmer;
use table::PeerQueue;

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
    // Dropped first, so that a peer that sees the goodbye of a route pulls and puts no more.
    peers: Peers,
    routes: Routes,
    creator: Creator,

    /// Calls until the next look at the poller, and the tick of the last.
    calls_left: u32,
    looked_at: Tick,
    poller: Poller,
    ready: Vec<Ready>,
    may_have_more: bool,
    /// Something waits for which no event will come, so the next sleep is short.
    must_retry: bool,
    /// Ends such a sleep for a user who sleeps on the descriptor.
    timer: Timer,
    /// The peers whose next notice brings a descriptor that finds no room. The bells behind it
    /// fill the socket, which then has no more events, so looks take them to have rung.
    clogged: PeerQueue,
    retries: Retries,
    /// The last look found news in the poller.
    has_heard: bool,
    /// The user has armed for room, and so may sleep for several things at once.
    arms_for_room: bool,
    backoff: Backoff,
    maintenance: Interval,
    waker: Option<(Waker, PeerSocket)>,

    local: Local,
    acceptor: Acceptor,
    acceptor_is_ready: bool,
    dialing: Option<Dialing>,
    /// How many of the waiting events are refusals.
    refusals: usize,
    addresses: HashMap<Address, PeerId>,
    /// This endpoint as its own peer, and the second end of that connection's socket.
    own_id: Option<PeerId>,
    own_echo: Option<PeerSocket>,
    departures: ranks::Departures,

    budget: Arc<Budget>,
    directory: Arc<Directory>,
    /// Regions wait to be freed until a peer has left them.
    regions_are_untidy: bool,
    /// The peers whose service lanes may have memory to give back.
    untidy_lanes: PeerQueue,
    tidied_at: u64,
    heap_trimmer: HeapTrimmer,
    /// The put, get or atomic that a call waits for, and how it has ended.
    awaited: Option<(PeerId, OperationId)>,
    outcome: Option<Result<u64>>,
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
        let (options, address, directory) =
            (config.resolve()?, Address::fresh(), Directory::new()?);
        let (poller, mut acceptor) = (Poller::new()?, Acceptor::new()?);
        let (backoff, budget) = (Backoff::new(options.spin), Budget::new(options.fifo_budget));
        let local = Local::for_endpoint(options, address.0, directory.file().clone());
        acceptor.listen(&address.to_string(), &local)?;
        poller.add_edge(acceptor.poller().descriptor(), waiting::ACCEPTOR)?;
        let timer = Timer::new()?;
        poller.add_edge(timer.descriptor(), waiting::TIMER)?;
        Ok(Self {
            peers: Peers::default(),
            routes: Routes::default(),
            creator: Creator::current(),
            calls_left: 0,
            looked_at: Tick::now(),
            timer,
            poller,
            ready: Vec::new(),
            may_have_more: false,
            must_retry: false,
            clogged: PeerQueue::default(),
            retries: Retries::default(),
            has_heard: false,
            arms_for_room: false,
            backoff,
            maintenance: Interval::new(),
            waker: None,
            local,
            acceptor,
            acceptor_is_ready: false,
            dialing: None,
            refusals: 0,
            addresses: HashMap::new(),
            own_id: None,
            own_echo: None,
            departures: ranks::Departures::default(),
            budget,
            directory,
            regions_are_untidy: false,
            untidy_lanes: PeerQueue::default(),
            tidied_at: 0,
            heap_trimmer: HeapTrimmer::default(),
            awaited: None,
            outcome: None,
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
        endpoint.acceptor.listen(name, &endpoint.local)?;
        Ok(endpoint)
    }

    /// What another endpoint needs to connect to this one.
    pub fn address(&self) -> Address {
        Address(self.local.hello().address)
    }

    /// The peers whose departure has not been reported.
    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.routes.table.in_slot_order().filter(|(_, route)| !route.is_closing).map(|(id, _)| id)
    }

    fn peer(&self, id: PeerId) -> Result<&peers::Peer> {
        self.routes.open(id)?;
        self.peers.table.get(id).ok_or_else(|| self.routes.ids.absence(id))
    }

    fn peer_mut(&mut self, id: PeerId) -> Result<&mut peers::Peer> {
        self.creator.check()?;
        self.routes.open(id)?;
        self.peers.table.get_mut(id).ok_or_else(|| self.routes.ids.absence(id))
    }

    /// A peer's own address.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` for a peer that has left, and `NotFound` for an id that names none.
    pub fn peer_address(&self, peer: PeerId) -> Result<Address> {
        self.peer(peer).map(|peer| peer.address)
    }

    /// Who a peer is.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn credentials(&self, peer: PeerId) -> Result<Credentials> {
        self.peer(peer).map(|peer| peer.credentials)
    }

    /// The longest message on each path to a peer.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn limits(&self, peer: PeerId) -> Result<Limits> {
        self.routes.open(peer).map(|route| route.outbox.limits())
    }

    /// The engine that [`send`](Self::send) would use for `len` bytes to a peer, and why.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn send_engine(&self, peer: PeerId, len: usize) -> Result<EngineChoice> {
        self.routes.open(peer)?.outbox.engine_for(len, Style::Blocking)
    }

    /// The engine that [`start_send`](Self::start_send) would use for `len` bytes to a peer, and why.
    ///
    /// # Errors
    /// As for [`send_engine`](Self::send_engine).
    pub fn start_send_engine(&self, peer: PeerId, len: usize) -> Result<EngineChoice> {
        self.routes.open(peer)?.outbox.engine_for(len, Style::Started)
    }

    /// Tries the engines on a peer's memory, and returns the best that can reach it, and why. Puts
    /// and gets on the peer's private regions use that one.
    ///
    /// # Errors
    /// As for [`peer_address`](Self::peer_address).
    pub fn pull_engine(&mut self, peer: PeerId) -> Result<EngineChoice> {
        let forced = self.local.options().engine;
        Ok(self.peer_mut(peer)?.inbox.probe().choice(forced))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn local(&self) -> &Local {
        &self.local
    }

    /// The counters of all peers together, past ones too.
    pub fn stats(&self) -> Stats {
        let sent = self.routes.table.values().map(|route| route.outbox.stats());
        let received = self.peers.table.values().map(peers::Peer::stats);
        let all = sent.chain(received).fold(self.past, Stats::plus);
        Stats {
            sleeps: self.backoff.sleeps(),
            fifo_bytes_granted: self.budget.granted() as u64,
            ..all
        }
    }
}

crate::wait::pollable!(Endpoint, |endpoint| Some(endpoint.poller.descriptor()));

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("address", &self.address())
            .field("peers", &self.peers().count())
            .finish_non_exhaustive()
    }
}

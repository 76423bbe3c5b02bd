//! Exchanges with a *peer*: a process of another program, usually built with an earlier release.
//! Each worker has one, which the supervisor starts as `PROGRAM stress-peer NAME`.
//!
//! The peer listens on `NAME-link`, and binds an endpoint to `NAME-endpoint`. The first message on a
//! link is an order: to echo on that link, or to connect to the name in the message and echo there.
//! Between endpoints, the side that connects first sends a greeting.
//!
//! The peer keeps messages until a mark comes, and then sends them all back, lending those that were
//! lent. So the two never wait to send at once, and a worker's flow ends at that worker again.

mod connection;

use std::thread;

use fastbox::{Endpoint, Error, ErrorKind, Link, Listener, Result};
use fastrand::Rng;

use crate::stress::burst::Burst;
use crate::stress::catalog::{Path, Thread};
use crate::stress::draft::{Draft, Sent, scratch};
use crate::stress::driver::Driver;
use crate::stress::failure::{Kind, fail};
use crate::stress::flow::{HELLO, Inflow, MARK, Outflow, encode};
use crate::stress::setup::peer_name;
use crate::stress::shared::Step;
use crate::stress::worker::{POLL_INTERVAL, Worker, poll_until};
use connection::Connection;

const GREETING: u8 = 251;
const ECHO_HERE: u8 = 252;
const CONNECT_LINK: u8 = 253;
const CONNECT_ENDPOINT: u8 = 254;
/// It asks the peer to close the connection.
const CLOSE: u8 = 255;
/// The peer holds a whole burst in its memory.
const MAX_BURST: usize = 4000;

pub struct Peers {
    worker: &'static Worker,
    rng: Rng,
    scratch: Vec<u8>,
    /// The generation of the peer in the current exchange.
    generation: u64,
}

impl Peers {
    pub fn new(worker: &'static Worker, rng: &mut Rng) -> Self {
        Self { worker, rng: rng.fork(), scratch: scratch(), generation: 0 }
    }

    /// Makes a link or connects endpoints, in either direction.
    fn connect(&mut self) -> Result<Connection> {
        let (worker, config) = (self.worker, self.worker.config());
        let peer = peer_name(worker.name_prefix(), worker.index(), self.generation);
        // A new name each time keeps out a late call that was meant for an earlier exchange.
        let own = format!("{peer}-{:x}", self.rng.u64(..));
        let order = |tag: u8| -> Result<Link> {
            let mut link = Link::connect_with(&format!("{peer}-link"), config)?;
            link.send((tag, own.as_str()))?;
            Ok(link)
        };
        match self.rng.u8(..4) {
            0 => order(ECHO_HERE).map(Connection::Link),
            1 => {
                let listener = Listener::bind_with(&own, config)?;
                await_call(order(CONNECT_LINK)?, || listener.accept_timeout(POLL_INTERVAL))
                    .map(Connection::Link)
            }
            2 => {
                let mut endpoint = Endpoint::new_with(config)?;
                let id = endpoint.connect(&format!("{peer}-endpoint"))?;
                endpoint.send(id, (GREETING, ""))?;
                Ok(Connection::Endpoint(endpoint, id))
            }
            _ => {
                let mut endpoint = Endpoint::bind_with(&own, config)?;
                let (id, _greeting) =
                    await_call(order(CONNECT_ENDPOINT)?, || endpoint.recv_timeout(POLL_INTERVAL))?;
                Ok(Connection::Endpoint(endpoint, id))
            }
        }
    }

    fn talk(&mut self, connection: &mut Connection, inflow: &mut Inflow) -> Result<()> {
        let (worker, activity) = (self.worker, self.worker.activity(Thread::Peer));
        let (outflow, hello) = Outflow::open(worker, self.rng.u64(..));
        connection.send((HELLO, &hello))?;
        loop {
            activity.set(&"sending");
            self.send_burst(connection, outflow)?;
            connection.send((MARK, &encode(&[outflow.count()])))?;
            let is_last = self.rng.u8(..6) == 0 || !worker.is_in_fault_phase();
            // The peer then closes right behind its echoes, all of which must still arrive.
            let peer_closes = is_last && self.rng.bool();
            if peer_closes {
                connection.send((CLOSE, ""))?;
            }
            activity.set(&"receiving");
            while inflow.check_owned(connection.recv()?).is_none() {}
            if peer_closes {
                return match connection.recv() {
                    Ok(_) => fail(Kind::Doubled, "its peer sent more than it was given"),
                    Err(end) if end.kind() == ErrorKind::Closed => Ok(()),
                    Err(end) => Err(end),
                };
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn send_burst(&mut self, connection: &mut Connection, outflow: Outflow) -> Result<()> {
        let Self { worker, rng, scratch, .. } = self;
        let burst = Burst::pick(rng, connection.limits()?);
        let is_lent = burst.path() == Path::Loans;
        let burst = burst.at_most(MAX_BURST).counted_as(connection.path());
        burst.send(worker, rng, outflow, |draft: Draft| {
            if is_lent {
                connection.send((draft.tag(), &draft.in_pool(worker.pool())?))?;
            } else {
                connection.send(draft.in_scratch(scratch))?;
            }
            Ok(Sent::Completed)
        })
    }

    /// The peer closes only when it is asked to, so nothing but its death explains an error.
    fn check_death(&self, error: &Error) {
        let was_killed = self.worker.counters().peer_generation.get() != self.generation;
        if error.kind() != ErrorKind::PeerDied || !was_killed {
            let kind = error.kind();
            fail(Kind::Error, format_args!("{kind:?} came from its peer without cause: {error}"));
        }
    }
}

/// Waits for the peer to connect as ordered, or for the link that carried the order to end.
fn await_call<T>(mut order: Link, mut accept: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match accept() {
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            outcome => return outcome,
        }
        if let Err(end) = order.try_recv()
            && end.kind() != ErrorKind::WouldBlock
        {
            return Err(end);
        }
    }
}

impl Driver for Peers {
    fn exchange(&mut self, _: Step) {
        let worker = self.worker;
        worker.activity(Thread::Peer).set(&"connecting");
        self.generation = worker.counters().peer_generation.get();
        match self.connect() {
            Ok(mut connection) => {
                worker.counters().connections.add(1);
                let mut inflow = Inflow::new(worker, "a peer's echo");
                if let Err(error) = self.talk(&mut connection, &mut inflow) {
                    self.check_death(&error);
                    inflow.check_gapless();
                }
                // The inflow goes last, to check that a lent message outlives its connection.
                drop((connection, inflow));
            }
            // The peer is being restarted, and needs time to bind its names.
            Err(error) if error.kind() == ErrorKind::NotFound => thread::sleep(POLL_INTERVAL),
            Err(error) => self.check_death(&error),
        }
    }

    /// Each connection ends with its exchange.
    fn disconnect(&mut self) {}

    fn idle(&mut self, step: Step) {
        self.worker.activity(Thread::Peer).set(&"idle");
        poll_until(|| self.worker.shared().step() != step);
    }
}

//! Exchanges between endpoints. A worker's endpoint sends to one partner at a time, or operates on
//! that partner's memory. Whenever it waits, it serves all the workers that do the same to it.

mod event_loop;
mod one_sided;
mod requests;
mod state;

use std::thread;

use fastbox::{Endpoint, PeerId, Result, Waker};
use fastrand::Rng;

use crate::stress::catalog::Path;
use crate::stress::draft::scratch;
use crate::stress::driver::Driver;
use crate::stress::failure::expect_departure;
use crate::stress::shared::Step;
use crate::stress::worker::{POLL_INTERVAL, Worker};
use event_loop::{EventLoop, SendMode};
use requests::Request;

/// The pattern's part of a socket's name.
const NAME: &str = "endpoint";

pub struct Endpoints {
    worker: &'static Worker,
    event_loop: EventLoop,
    waker: Waker,
    rng: Rng,
    scratch: Vec<u8>,
    /// How many of the endpoint's rendezvous have been added to the worker's counter.
    rendezvous_counted: u64,
}

impl Endpoints {
    pub fn bind(worker: &'static Worker, rng: &mut Rng) -> Result<Self> {
        let name = worker.socket_name(NAME, worker.index());
        let mut endpoint = Endpoint::bind_with(&name, worker.config())?;
        Ok(Self {
            worker,
            waker: endpoint.waker()?,
            event_loop: EventLoop::new(worker, endpoint, rng.fork()),
            rng: rng.fork(),
            scratch: scratch(),
            rendezvous_counted: 0,
        })
    }

    fn exchange_with(&mut self, peer: PeerId, mode: SendMode) -> Result<()> {
        let Self { worker, event_loop, rng, scratch, .. } = self;
        if !event_loop.has_outflow(peer) {
            worker.counters().connections.add(1);
        }
        let outflow = event_loop.outflow(peer);
        for _ in 0..rng.u8(1..4) {
            if rng.u8(..5) == 0 {
                event_loop.set_activity(&"in a put, a get or an atomic");
                one_sided::exercise(worker, event_loop, rng, peer)?;
            } else {
                event_loop.send_burst(peer, outflow, mode, scratch)?;
            }
        }
        // Some exchanges end with a disconnect in place of a mark. All messages must still arrive.
        if rng.u8(..16) == 0 {
            event_loop.disconnect(peer);
            return Ok(());
        }
        event_loop.ask(peer, Request::Nothing).map(drop)
    }
}

impl Driver for Endpoints {
    fn waker(&self) -> Option<Box<dyn Fn()>> {
        let waker = self.waker.clone();
        Some(Box::new(move || waker.wake()))
    }

    fn exchange(&mut self, step: Step) {
        self.event_loop.set_activity(&"connecting");
        let partner = self.worker.pick_partner(&mut self.rng);
        // A blocking send receives nothing while it waits, so a cycle of them would deadlock. They
        // therefore go only to higher indices in one round, and only to lower ones in the next.
        let mode = match (partner > self.worker.index()) == step.round().is_multiple_of(2) {
            true => SendMode::Blocking,
            false => SendMode::Polling,
        };
        match self.event_loop.endpoint().connect(&self.worker.socket_name(NAME, partner)) {
            Ok(peer) => {
                if let Err(error) = self.exchange_with(peer, mode) {
                    expect_departure("talking to an endpoint", &error);
                }
            }
            Err(error) => {
                expect_departure("connecting an endpoint", &error);
                // The partner is being restarted, and needs time to bind its name.
                thread::sleep(POLL_INTERVAL);
            }
        }
        self.event_loop.progress();
        let rendezvous = self.event_loop.endpoint().stats().single_copies_sent();
        self.worker.count(Path::Rendezvous, rendezvous - self.rendezvous_counted);
        self.rendezvous_counted = rendezvous;
    }

    fn disconnect(&mut self) {
        self.event_loop.disconnect_all();
    }

    fn idle(&mut self, step: Step) {
        let shared = self.worker.shared();
        self.event_loop.serve_until(&"serving others", |_| shared.step() != step);
    }
}

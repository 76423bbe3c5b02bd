//! Sending and waiting on an endpoint, in such a way that the peers are served meanwhile.

use std::os::fd::AsFd;
use std::time::Duration;

use fastbox::{Endpoint, ErrorKind, OperationId, Payload, PeerId, Result};
use fastrand::Rng;

use super::requests::{Exposed, Request};
use super::state::{OnCompletion, State};
use crate::stress::burst::Burst;
use crate::stress::catalog::{Path, Thread};
use crate::stress::draft::{Draft, Sent};
use crate::stress::failure::{Kind, expect_departure, fail};
use crate::stress::flow::{ANSWER, HELLO, MARK, Outflow, encode};
use crate::stress::worker::{Worker, await_readable};

/// A longer burst does not use `start_send`, where each message costs an allocation and an event.
const MAX_STARTED_SENDS: usize = 200;

/// How a send waits when the peer's queue is full.
#[derive(Clone, Copy)]
pub enum SendMode {
    Blocking,
    /// It serves the peers, sleeps in `poll`, and tries again.
    Polling,
}

pub struct EventLoop {
    worker: &'static Worker,
    endpoint: Endpoint,
    state: State,
    rng: Rng,
}

/// Unwraps the result of a call that must succeed whatever happens to the peers.
fn or_fail<T>(doing: &str, result: Result<T>) -> T {
    result.unwrap_or_else(|error| fail(Kind::Error, format_args!("{doing}: {error}")))
}

impl EventLoop {
    pub fn new(worker: &'static Worker, endpoint: Endpoint, rng: Rng) -> Self {
        Self { worker, endpoint, state: State::new(worker), rng }
    }

    /// The endpoint, for calls that neither receive a message nor consume an event.
    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    pub fn set_activity(&self, activity: &'static &'static str) {
        self.worker.activity(Thread::Endpoint).set(activity);
    }

    /// Handles the events that are ready, and returns their number.
    pub fn progress(&mut self) -> usize {
        let events = self.endpoint.progress(|_, event| self.state.handle_event(event));
        let events = or_fail("progress", events);
        self.answer_requests();
        events
    }

    /// Handles one message or departure, by a blocking `recv`.
    fn receive(&mut self) {
        match self.endpoint.recv() {
            Ok((from, message)) => {
                self.state.handle_message(from, message);
                self.answer_requests();
            }
            Err(error) if error.kind() == ErrorKind::Woken => {}
            Err(error) => match error.peer() {
                Some(id) => self.state.handle_departure(id, &error),
                None => or_fail("receiving", Err(error)),
            },
        }
    }

    fn answer_requests(&mut self) {
        while let Some((from, request)) = self.state.take_request() {
            let exposed = &mut self.state.find_or_add(from).exposed;
            let answer = request.serve(&mut self.endpoint, exposed);
            // The flow's hello has to precede the answer.
            self.outflow(from);
            self.send_control(from, ANSWER, or_fail("exposing memory", answer));
        }
    }

    /// Handles events until `is_done`. It waits with no timeout, which would hide a lost wake-up.
    pub fn serve_until(
        &mut self,
        activity: &'static &'static str,
        is_done: impl Fn(&mut State) -> bool,
    ) {
        self.set_activity(activity);
        let uses_poll = self.rng.bool();
        while !is_done(&mut self.state) {
            self.state.peers().flat_map(|peer| &mut peer.exposed).for_each(Exposed::increment);
            if self.progress() > 0 || is_done(&mut self.state) {
                continue;
            }
            if !uses_poll {
                or_fail("waiting", self.endpoint.wait(Duration::MAX));
            } else if self.endpoint.arm() {
                await_readable(self.endpoint.as_fd());
            }
        }
    }

    fn send_control(&mut self, to: PeerId, tag: u8, bytes: Vec<u8>) {
        let id = or_fail("starting a send", self.endpoint.start_send(to, (tag, bytes)));
        self.state.add_operation(id, OnCompletion::Ignore);
    }

    pub fn has_outflow(&mut self, to: PeerId) -> bool {
        self.state.find(to).is_some_and(|peer| peer.outflow.is_some())
    }

    /// The flow to a peer. The first call opens it, and sends its hello.
    pub fn outflow(&mut self, to: PeerId) -> Outflow {
        self.state.find_or_add(to).outflow.unwrap_or_else(|| {
            let (outflow, hello) = Outflow::open(self.worker, self.rng.u64(..));
            self.state.find_or_add(to).outflow = Some(outflow);
            self.send_control(to, HELLO, hello);
            outflow
        })
    }

    /// Sends a mark that carries `request`, and returns the answer.
    pub fn ask(&mut self, to: PeerId, request: Request) -> Result<Vec<u8>> {
        let outflow = self.state.find(to).and_then(|peer| peer.outflow).ok_or(ErrorKind::Closed)?;
        let words: Vec<u64> = [outflow.count()].into_iter().chain(request.to_words()).collect();
        self.send_control(to, MARK, encode(&words));
        let is_done = |state: &mut State| state.find(to).is_none_or(|peer| peer.answer.is_some());
        if self.rng.bool() {
            self.set_activity(&"receiving an answer");
            while !is_done(&mut self.state) {
                self.receive();
            }
        }
        self.serve_until(&"waiting for an answer", is_done);
        Ok(self.state.find(to).and_then(|peer| peer.answer.take()).ok_or(ErrorKind::Closed)?)
    }

    /// Waits for a started put or get, and returns its buffer.
    pub fn complete(&mut self, id: OperationId) -> Result<Vec<u8>> {
        self.state.add_operation(id, OnCompletion::Keep);
        self.serve_until(&"waiting for a put or get", |state| state.has_completion());
        let completion = self.state.take_completion().expect("it was waited for");
        completion.result().map(|()| completion.into_buffer().unwrap_or_default())
    }

    pub fn send_burst(
        &mut self,
        to: PeerId,
        outflow: Outflow,
        mode: SendMode,
        scratch: &mut [u8],
    ) -> Result<()> {
        self.set_activity(&"sending");
        let burst = Burst::pick(&mut self.rng, self.endpoint.limits(to)?);
        let uses_start_send = burst.count() <= MAX_STARTED_SENDS && self.rng.bool();
        let (worker, mut rng) = (self.worker, self.rng.fork());
        burst.send(worker, &mut rng, outflow, |draft: Draft| {
            let (tag, pool) = (draft.tag(), worker.pool());
            let id = match (burst.path(), uses_start_send) {
                (Path::Loans, false) => return self.send(to, mode, (tag, &draft.in_pool(pool)?)),
                (Path::Loans, true) => self.endpoint.start_send(to, (tag, draft.in_pool(pool)?)),
                (_, false) => return self.send(to, mode, draft.in_scratch(scratch)),
                (_, true) => self.endpoint.start_send(to, draft.in_vec()),
            };
            self.state.add_operation(id?, OnCompletion::Confirm(outflow, draft.number() + 1));
            Ok(Sent::Started)
        })
    }

    #[inline]
    fn send(&mut self, to: PeerId, mode: SendMode, payload: impl Payload) -> Result<Sent> {
        if let SendMode::Blocking = mode {
            return self.endpoint.send(to, payload).map(|()| Sent::Completed);
        }
        loop {
            match self.endpoint.try_send(to, payload) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.await_space(to),
                sent => return sent.map(|()| Sent::Completed),
            }
        }
    }

    fn await_space(&mut self, to: PeerId) {
        if self.progress() == 0 && self.endpoint.arm() && self.endpoint.arm_send(to) {
            await_readable(self.endpoint.as_fd());
        }
    }

    pub fn disconnect(&mut self, id: PeerId) {
        // `peer` lives to the end, so that a region exposed to it is dropped after the connection.
        let peer = self.state.remove(id);
        peer.iter().filter_map(|peer| peer.outflow).for_each(Outflow::close);
        if let Err(error) = self.endpoint.disconnect(id) {
            expect_departure("disconnecting", &error);
        }
    }

    /// Waits until every death and completion has been reported, and then disconnects all peers.
    pub fn disconnect_all(&mut self) {
        self.serve_until(&"waiting for a death or a completion", |state| !state.expects_events());
        self.set_activity(&"parting");
        or_fail("waiting", self.endpoint.wait(Duration::ZERO));
        self.progress();
        let known = self.state.peers().map(|peer| peer.id);
        let ids: Vec<_> = self.endpoint.peers().chain(known).collect();
        ids.into_iter().for_each(|id| self.disconnect(id));
        self.state.shrink();
    }
}

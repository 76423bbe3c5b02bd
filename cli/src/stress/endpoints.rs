//! A worker's endpoint. It visits one mate at a time, and meanwhile serves all that visit it.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::time::Duration;

use fastbox::{
    Completion, Endpoint, Error, ErrorKind, Event, OperationId, Payload, PeerId, Result,
};
use fastrand::Rng;

use super::board::Step;
use super::burst::{Burst, Draft, Path};
use super::failure::{Kind, expect_departure, fail};
use super::flow::{ANSWER, HELLO, Inflow, MARK, Outflow, decode, encode};
use super::regions::{self, Exposed, Request};
use super::worker::{ENDPOINT, Worker, await_readable};

/// Small sends that are started in one burst. Each is a `Vec` and an event.
const MOST_STARTED: usize = 200;

struct Peer {
    id: PeerId,
    inflow: Inflow,
    outflow: Option<Outflow>,
    answer: Option<Vec<u8>>,
    exposed: Option<Exposed>,
}

enum Started {
    Control,
    /// Its completion confirms so many messages.
    Data(Outflow, u64),
    /// Its completion is kept for the thread that waits for it.
    Awaited,
}

/// All that a handler may touch.
pub struct Books {
    worker: &'static Worker,
    peers: Vec<Peer>,
    started: HashMap<OperationId, Started>,
    awaited: Option<Completion>,
    requests: Vec<(PeerId, Request)>,
}

impl Books {
    #[inline]
    fn find(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.peers.iter_mut().find(|peer| peer.id == id)
    }

    #[inline]
    fn peer(&mut self, id: PeerId) -> &mut Peer {
        let index = self.peers.iter().position(|peer| peer.id == id).unwrap_or_else(|| {
            let inflow = Inflow::new(self.worker, "an endpoint");
            self.peers.push(Peer { id, inflow, outflow: None, answer: None, exposed: None });
            self.peers.len() - 1
        });
        &mut self.peers[index]
    }

    fn remove(&mut self, id: PeerId) -> Option<Peer> {
        self.requests.retain(|(from, _)| *from != id);
        self.peers.extract_if(.., |peer| peer.id == id).next()
    }

    fn control(&mut self, from: PeerId, tag: u8, bytes: &[u8]) {
        if tag == MARK {
            let [_, request @ ..] = decode::<5>(bytes);
            self.requests.push((from, Request::from_words(request)));
        } else if self.peer(from).answer.replace(bytes.to_vec()).is_some() {
            fail(Kind::Doubled, "on an endpoint, an answer came again");
        }
    }

    fn left(&mut self, id: PeerId, end: &Error) {
        self.peer(id).inflow.end(end);
        self.remove(id);
    }

    fn done(&mut self, completion: Completion) {
        let result =
            completion.result().inspect_err(|error| expect_departure("a started operation", error));
        match self.started.remove(&completion.id()) {
            None => fail(Kind::Doubled, "an operation was completed again"),
            Some(Started::Data(outflow, count)) if result.is_ok() => outflow.confirm(count),
            Some(Started::Awaited) => self.awaited = Some(completion),
            Some(_) => {}
        }
    }

    #[inline]
    fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::Message(from, message) => {
                let is_control = self.peer(from).inflow.check(message.tag(), &message);
                if is_control {
                    self.control(from, message.tag(), &message);
                }
            }
            Event::Left(id, end) => self.left(id, &end),
            Event::Done(completion) => self.done(completion),
            Event::Refused(error) => expect_departure("admitting a peer", &error),
            _ => {}
        }
    }
}

pub struct Node {
    pub worker: &'static Worker,
    pub endpoint: Endpoint,
    pub rng: Rng,
    books: Books,
    scratch: Vec<u8>,
    pulled: u64,
}

fn must<T>(doing: &str, result: Result<T>) -> T {
    result.unwrap_or_else(|error| fail(Kind::Error, format_args!("{doing}: {error}")))
}

impl Node {
    pub fn new(
        worker: &'static Worker,
        endpoint: Endpoint,
        (rng, scratch): (Rng, Vec<u8>),
    ) -> Self {
        let (peers, started, requests) = Default::default();
        let books = Books { worker, peers, started, awaited: None, requests };
        Self { worker, endpoint, rng, books, scratch, pulled: 0 }
    }

    fn doing(&self, what: &'static &'static str) {
        self.worker.slot.activities[ENDPOINT].set(what);
    }

    fn progress(&mut self) -> usize {
        let events = must("progress", self.endpoint.progress(|_, event| self.books.handle(event)));
        self.answer_requests();
        events
    }

    fn receive(&mut self) {
        match self.endpoint.recv() {
            Ok((from, message)) => {
                if let Some(message) = self.books.peer(from).inflow.check_owned(message) {
                    self.books.control(from, message.tag(), &message);
                    self.answer_requests();
                }
            }
            Err(error) if error.kind() == ErrorKind::Woken => {}
            Err(error) => match error.peer() {
                Some(id) => self.books.left(id, &error),
                None => must("receiving", Err(error)),
            },
        }
    }

    fn answer_requests(&mut self) {
        while let Some((from, request)) = self.books.requests.pop() {
            let answer = request.serve(&mut self.endpoint, &mut self.books.peer(from).exposed);
            self.outflow(from);
            self.start_control(from, ANSWER, must("exposing memory", answer));
        }
    }

    /// No wait has a timeout, which would hide a lost wake-up.
    pub fn serve_until(
        &mut self,
        what: &'static &'static str,
        is_over: impl Fn(&mut Books) -> bool,
    ) {
        self.doing(what);
        let polls = self.rng.bool();
        while !is_over(&mut self.books) {
            self.books
                .peers
                .iter_mut()
                .flat_map(|peer| &mut peer.exposed)
                .for_each(Exposed::contend);
            if self.progress() > 0 || is_over(&mut self.books) {
                continue;
            }
            if !polls {
                must("waiting", self.endpoint.wait(Duration::MAX));
            } else if self.endpoint.arm() {
                await_readable(self.endpoint.as_fd());
            }
        }
    }

    fn start_control(&mut self, to: PeerId, tag: u8, bytes: Vec<u8>) {
        let id = must("starting a send", self.endpoint.start_send(to, (tag, bytes)));
        self.books.started.insert(id, Started::Control);
    }

    /// The flow to a peer, which is opened if need be.
    fn outflow(&mut self, to: PeerId) -> Outflow {
        self.books.peer(to).outflow.unwrap_or_else(|| {
            let (outflow, hello) = Outflow::open(self.worker, self.rng.u64(..));
            self.books.peer(to).outflow = Some(outflow);
            self.start_control(to, HELLO, hello);
            outflow
        })
    }

    /// Sends a mark, and returns the answer.
    pub fn ask(&mut self, to: PeerId, request: Request) -> Result<Vec<u8>> {
        let outflow = self.books.find(to).and_then(|peer| peer.outflow).ok_or(ErrorKind::Closed)?;
        let words: Vec<u64> = [outflow.count()].into_iter().chain(request.to_words()).collect();
        self.start_control(to, MARK, encode(&words));
        let is_over = |books: &mut Books| books.find(to).is_none_or(|peer| peer.answer.is_some());
        if self.rng.bool() {
            self.doing(&"receiving an answer");
            while !is_over(&mut self.books) {
                self.receive();
            }
        }
        self.serve_until(&"waiting for an answer", is_over);
        Ok(self.books.find(to).and_then(|peer| peer.answer.take()).ok_or(ErrorKind::Closed)?)
    }

    /// Waits for a started put or get, and returns its buffer.
    pub fn finish(&mut self, id: OperationId) -> Result<Vec<u8>> {
        self.books.started.insert(id, Started::Awaited);
        self.serve_until(&"waiting for a put or get", |books| books.awaited.is_some());
        let completion = self.books.awaited.take().expect("it was waited for");
        completion.result().map(|()| completion.into_buffer().unwrap_or_default())
    }

    pub fn visit(&mut self, step: Step) {
        self.doing(&"connecting");
        let mate = self.worker.pick_mate(&mut self.rng);
        // Blocking sends all go one way through the team, so that they form no circle.
        let may_block = (mate > self.worker.index) == step.round().is_multiple_of(2);
        match self.endpoint.connect(&self.worker.endpoint_name(mate)) {
            Ok(peer) => {
                if let Err(error) = self.converse(peer, may_block) {
                    expect_departure("talking to an endpoint", &error);
                }
            }
            Err(error) => {
                expect_departure("connecting an endpoint", &error);
                self.worker.pause();
            }
        }
        self.progress();
        let pulled = self.endpoint.stats().single_copies_sent();
        self.worker.count(Path::Rendezvous, pulled - std::mem::replace(&mut self.pulled, pulled));
    }

    fn converse(&mut self, peer: PeerId, may_block: bool) -> Result<()> {
        if self.books.peer(peer).outflow.is_none() {
            self.worker.slot.connections.add(1);
        }
        let outflow = self.outflow(peer);
        for _ in 0..self.rng.u8(1..4) {
            if self.rng.u8(..5) == 0 {
                self.doing(&"in a put, a get or an atomic");
                regions::visit(self, peer)?;
            } else {
                self.send_burst(peer, outflow, may_block)?;
            }
        }
        // All that was sent has to arrive either way.
        if self.rng.u8(..16) == 0 {
            self.disconnect(peer);
            return Ok(());
        }
        self.ask(peer, Request::Nothing).map(drop)
    }

    fn send_burst(&mut self, to: PeerId, outflow: Outflow, may_block: bool) -> Result<()> {
        self.doing(&"sending");
        let burst = Burst::pick(&mut self.rng, self.endpoint.limits(to)?);
        let starts = burst.count <= MOST_STARTED && self.rng.bool();
        let (worker, mut rng) = (self.worker, self.rng.fork());
        let mut scratch = std::mem::take(&mut self.scratch);
        let sent = burst.send(worker, &mut rng, outflow, |draft: Draft| {
            let tag = draft.pattern.tag();
            let id = match (burst.path == Path::Loans, starts) {
                (false, false) => return self.send(to, may_block, draft.staged(&mut scratch)),
                (true, false) => return self.send(to, may_block, (tag, &draft.lent(worker)?)),
                (false, true) => self.endpoint.start_send(to, draft.owned()),
                (true, true) => self.endpoint.start_send(to, (tag, draft.lent(worker)?)),
            };
            self.books.started.insert(id?, Started::Data(outflow, draft.pattern.number + 1));
            Ok(false)
        });
        self.scratch = scratch;
        sent
    }

    #[inline]
    fn send(&mut self, to: PeerId, may_block: bool, payload: impl Payload) -> Result<bool> {
        if may_block {
            return self.endpoint.send(to, payload).map(|()| true);
        }
        loop {
            match self.endpoint.try_send(to, payload) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.await_room(to),
                sent => return sent.map(|()| true),
            }
        }
    }

    fn await_room(&mut self, to: PeerId) {
        if self.progress() == 0 && self.endpoint.arm() && self.endpoint.arm_send(to) {
            await_readable(self.endpoint.as_fd());
        }
    }

    fn disconnect(&mut self, id: PeerId) {
        // Its region goes only after the connection.
        let peer = self.books.remove(id);
        peer.iter().filter_map(|peer| peer.outflow).for_each(Outflow::close);
        if let Err(error) = self.endpoint.disconnect(id) {
            expect_departure("disconnecting", &error);
        }
    }

    /// Leaves the living, once every death has been reported and every operation has ended.
    pub fn part(&mut self) {
        self.serve_until(&"waiting for a death or a completion", |books| {
            books.started.is_empty()
                && !books.peers.iter().any(|peer| peer.inflow.sender_was_killed())
        });
        self.doing(&"parting");
        must("waiting", self.endpoint.wait(Duration::ZERO));
        self.progress();
        let known = self.books.peers.iter().map(|peer| peer.id);
        let ids: Vec<_> = self.endpoint.peers().chain(known).collect();
        ids.into_iter().for_each(|id| self.disconnect(id));
        // The test's own tables are no part of the footprint.
        self.books.started.shrink_to_fit();
    }
}

//! The peers of an endpoint and its operations in flight, as its events have reported them.
//!
//! This is apart from the endpoint, because the event handler runs while the endpoint is borrowed.

use std::collections::HashMap;

use fastbox::{Completion, Error, Event, Message, OperationId, PeerId};

use super::requests::{Exposed, Request};
use crate::stress::failure::{Kind, expect_departure, fail};
use crate::stress::flow::{Inflow, MARK, Outflow, decode};
use crate::stress::worker::Worker;

pub struct Peer {
    pub id: PeerId,
    pub inflow: Inflow,
    /// It is `None` until this side first sends to the peer.
    pub outflow: Option<Outflow>,
    /// The peer's answer to this side's last request, until it is taken.
    pub answer: Option<Vec<u8>>,
    /// The region that this side has exposed at the peer's request.
    pub exposed: Option<Exposed>,
}

/// What to do when a started operation completes.
pub enum OnCompletion {
    Ignore,
    /// Record that this many messages of the flow must now arrive.
    Confirm(Outflow, u64),
    /// Keep the completion for [`State::take_completion`].
    Keep,
}

pub struct State {
    worker: &'static Worker,
    peers: Vec<Peer>,
    in_flight: HashMap<OperationId, OnCompletion>,
    kept_completion: Option<Completion>,
    /// The requests that have arrived, and have not been answered.
    requests: Vec<(PeerId, Request)>,
}

impl State {
    pub fn new(worker: &'static Worker) -> Self {
        let (peers, in_flight, requests) = Default::default();
        Self { worker, peers, in_flight, kept_completion: None, requests }
    }

    pub fn peers(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.peers.iter_mut()
    }

    #[inline]
    pub fn find(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.peers().find(|peer| peer.id == id)
    }

    #[inline]
    pub fn find_or_add(&mut self, id: PeerId) -> &mut Peer {
        let index = self.peers.iter().position(|peer| peer.id == id).unwrap_or_else(|| {
            let inflow = Inflow::new(self.worker, "an endpoint");
            self.peers.push(Peer { id, inflow, outflow: None, answer: None, exposed: None });
            self.peers.len() - 1
        });
        &mut self.peers[index]
    }

    pub fn remove(&mut self, id: PeerId) -> Option<Peer> {
        self.requests.retain(|(from, _)| *from != id);
        self.peers.extract_if(.., |peer| peer.id == id).next()
    }

    pub fn add_operation(&mut self, id: OperationId, action: OnCompletion) {
        self.in_flight.insert(id, action);
    }

    pub fn has_completion(&self) -> bool {
        self.kept_completion.is_some()
    }

    pub fn take_completion(&mut self) -> Option<Completion> {
        self.kept_completion.take()
    }

    pub fn take_request(&mut self) -> Option<(PeerId, Request)> {
        self.requests.pop()
    }

    /// Whether the endpoint has yet to report a completion, or the death of a peer that was killed.
    pub fn expects_events(&self) -> bool {
        !self.in_flight.is_empty() || self.peers.iter().any(|peer| peer.inflow.sender_was_killed())
    }

    /// Frees spare capacity, which the leak check would otherwise blame on the library.
    pub fn shrink(&mut self) {
        self.in_flight.shrink_to_fit();
    }

    #[inline]
    pub fn handle_event(&mut self, event: Event<'_>) {
        match event {
            Event::Message(from, message) => {
                let is_control = self.find_or_add(from).inflow.check(message.tag(), &message);
                if is_control {
                    self.handle_control(from, message.tag(), &message);
                }
            }
            Event::Left(id, end) => self.handle_departure(id, &end),
            Event::Done(completion) => self.handle_completion(completion),
            Event::Refused(error) => expect_departure("admitting a peer", &error),
            _ => {}
        }
    }

    /// Handles a message that came from `recv`, and not as an event.
    pub fn handle_message(&mut self, from: PeerId, message: Message) {
        if let Some(message) = self.find_or_add(from).inflow.check_owned(message) {
            self.handle_control(from, message.tag(), &message);
        }
    }

    pub fn handle_departure(&mut self, id: PeerId, end: &Error) {
        self.find_or_add(id).inflow.check_end(end);
        self.remove(id);
    }

    /// Handles a mark, which carries a request after its count, or the answer to a request.
    fn handle_control(&mut self, from: PeerId, tag: u8, bytes: &[u8]) {
        if tag == MARK {
            let [_, request @ ..] = decode::<5>(bytes);
            self.requests.push((from, Request::from_words(request)));
        } else if self.find_or_add(from).answer.replace(bytes.to_vec()).is_some() {
            fail(Kind::Doubled, "on an endpoint, an answer came again");
        }
    }

    fn handle_completion(&mut self, completion: Completion) {
        let result =
            completion.result().inspect_err(|error| expect_departure("a started operation", error));
        match self.in_flight.remove(&completion.id()) {
            None => fail(Kind::Doubled, "an operation was completed again"),
            Some(OnCompletion::Confirm(outflow, count)) if result.is_ok() => outflow.confirm(count),
            Some(OnCompletion::Keep) => self.kept_completion = Some(completion),
            Some(_) => {}
        }
    }
}

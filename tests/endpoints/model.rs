//! Random calls on three endpoints with tiny rings, against a queue for each pair.

use std::collections::VecDeque;
use std::time::Duration;

use fastbox::{Config, Endpoint, Engine, ErrorKind, Event, OperationId, PeerId, Pool, Result};
use proptest::prelude::*;

use crate::cases::seeded;
use crate::common::system::Watcher;
use crate::common::{frozen, kind, pattern};

const RANKS: usize = 3;

#[derive(Clone, Debug)]
enum Call {
    Send { len: usize, is_lent: bool },
    Start { len: usize, is_lent: bool },
    Receive,
    ReceiveFrom,
    Progress,
    Arm,
    Disconnect,
}

fn call() -> impl Strategy<Value = Call> {
    let payload = || (prop_oneof![0..70usize, 70..600usize, 600..6000usize], any::<bool>());
    prop_oneof![
        40 => payload().prop_map(|(len, is_lent)| Call::Send { len, is_lent }),
        15 => payload().prop_map(|(len, is_lent)| Call::Start { len, is_lent }),
        15 => Just(Call::Receive),
        10 => Just(Call::ReceiveFrom),
        10 => Just(Call::Progress),
        5 => Just(Call::Arm),
        1 => Just(Call::Disconnect),
    ]
}

/// What one rank knows of another.
#[derive(Default)]
struct Pair {
    /// On their way to the other.
    messages: VecDeque<Vec<u8>>,
    started: VecDeque<OperationId>,
    has_disconnected: bool,
    has_seen_departure: bool,
}

struct Model {
    ids: [[PeerId; RANKS]; RANKS],
    pairs: [[Pair; RANKS]; RANKS],
}

impl Model {
    fn rank(&self, own: usize, id: PeerId) -> usize {
        self.ids[own].iter().position(|&known| known == id).unwrap()
    }

    fn is_cut(&self, one: usize, other: usize) -> bool {
        self.pairs[one][other].has_disconnected || self.pairs[other][one].has_disconnected
    }

    fn arrived(&mut self, own: usize, from: PeerId, bytes: &[u8]) {
        let from = self.rank(own, from);
        assert!(!self.pairs[own][from].has_disconnected);
        assert!(self.pairs[from][own].messages.pop_front().unwrap() == bytes);
    }

    fn left(&mut self, own: usize, end: &fastbox::Error) {
        let other = self.rank(own, end.peer().unwrap());
        assert_eq!(end.kind(), ErrorKind::Closed);
        assert!(
            self.pairs[other][own].has_disconnected && self.pairs[other][own].messages.is_empty()
        );
        assert!(!std::mem::replace(&mut self.pairs[own][other].has_seen_departure, true));
    }

    fn received(&mut self, own: usize, result: Result<(PeerId, fastbox::Message)>) {
        match result {
            Ok((from, message)) => self.arrived(own, from, &message),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(end) => self.left(own, &end),
        }
    }

    fn handle(&mut self, own: usize, event: Event<'_>) {
        match event {
            Event::Message(from, message) => self.arrived(own, from, &message),
            Event::Left(_, end) => self.left(own, &end),
            Event::Done(done) => {
                let other = self.rank(own, done.peer());
                let is_cut = self.is_cut(own, other);
                let started = &mut self.pairs[own][other].started;
                let place = started.iter().position(|&id| id == done.id()).unwrap();
                assert!(is_cut || place == 0 && done.result().is_ok());
                started.remove(place);
            }
            other => assert!(matches!(other, Event::Joined(_)), "{other:?}"),
        }
    }

    fn is_settled(&self, own: usize, other: usize) -> bool {
        let (pair, back) = (&self.pairs[own][other], &self.pairs[other][own]);
        let knows = !back.has_disconnected || pair.has_disconnected || pair.has_seen_departure;
        knows && pair.started.is_empty() && (pair.messages.is_empty() || back.has_disconnected)
    }
}

fn mesh(config: &Config) -> ([Endpoint; RANKS], Model) {
    let mut endpoints = [(); RANKS].map(|()| Endpoint::new_with(config).unwrap());
    let addresses = endpoints.each_ref().map(Endpoint::address);
    let connect =
        |endpoint: &mut Endpoint| addresses.map(|it| endpoint.connect_address(&it).unwrap());
    let ids = std::thread::scope(|scope| {
        let threads = endpoints.each_mut().map(|endpoint| scope.spawn(|| connect(endpoint)));
        threads.map(|thread| thread.join().unwrap())
    });
    (endpoints, Model { ids, pairs: Default::default() })
}

fn run(config: &Config, calls: Vec<(usize, usize, Call)>) {
    let ((mut endpoints, mut model), pool) = (mesh(config), Pool::new().unwrap());
    for (seed, (own, other, call)) in (0..).zip(calls) {
        let (endpoint, peer) = (&mut endpoints[own], model.ids[own][other]);
        let (is_cut, pair) = (model.is_cut(own, other), &mut model.pairs[own][other]);
        let is_gone = pair.has_disconnected || pair.has_seen_departure;
        match call {
            Call::Send { len, is_lent } => {
                let bytes = pattern(seed, len);
                let sent = match is_lent {
                    true => endpoint.try_send(peer, &frozen(&pool, &bytes)),
                    false => endpoint.try_send(peer, &bytes),
                };
                match sent.map_err(|error| error.kind()) {
                    Ok(()) if !is_cut => pair.messages.push_back(bytes),
                    refusal if is_cut => assert_eq!(refusal, Err(ErrorKind::Closed)),
                    refusal => assert_eq!(refusal, Err(ErrorKind::WouldBlock)),
                }
            }
            Call::Start { len, is_lent } => {
                let bytes = pattern(seed, len);
                let id = match is_lent {
                    true => endpoint.start_send(peer, frozen(&pool, &bytes)),
                    false => endpoint.start_send(peer, bytes.clone()),
                };
                pair.started.push_back(id.unwrap());
                pair.messages.extend((!is_cut).then_some(bytes));
            }
            Call::ReceiveFrom | Call::Disconnect if is_gone => {
                assert_eq!(kind(endpoint.recv_from(peer)), ErrorKind::Closed);
            }
            Call::ReceiveFrom => {
                let received = endpoint.recv_from_timeout(peer, Duration::ZERO);
                model.received(own, received.map(|message| (peer, message)));
            }
            Call::Receive => model.received(own, endpoint.try_recv()),
            Call::Progress => _ = endpoint.progress(|_, event| model.handle(own, event)).unwrap(),
            Call::Arm => _ = endpoint.arm(),
            Call::Disconnect => {
                endpoint.disconnect(peer).unwrap();
                pair.has_disconnected = true;
            }
        }
    }

    // An endpoint that says that it may sleep is left asleep until its descriptor is readable, so a
    // wake-up that is lost leaves something unsettled.
    let watchers = endpoints.each_ref().map(|it| Watcher::new(it, Watcher::TRIGGERS[0]));
    let mut is_asleep = [false; RANKS];
    while let Some(own) = (0..RANKS).find(|&own| !is_asleep[own] || watchers[own].is_readable()) {
        endpoints[own].progress(|_, event| model.handle(own, event)).unwrap();
        is_asleep[own] = endpoints[own].arm();
    }
    for (own, other) in (0..RANKS * RANKS).map(|pair| (pair / RANKS, pair % RANKS)) {
        assert!(model.is_settled(own, other), "from {own} to {other}");
    }
    assert_eq!(pool.stats().buffers(), 0);
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn endpoints_follow_their_model(
        rings in (8..20usize, 0..40usize),
        fifos in 0..7usize,
        is_plain: bool,
        calls in prop::collection::vec((0..RANKS, 0..RANKS, call()), 0..300),
    ) {
        let fifo = 64 * (rings.0 + rings.1);
        let config = Config::new().fastbox_size(64 * rings.0).fifo_size(fifo).fifo_budget(fifos * fifo);
        let config = config.max_lent_bytes(4000).max_held_loans(2);
        run(&if is_plain { config.engine(Engine::Plain) } else { config }, calls);
    }
}

//! Endpoints: meeting, hot and cold peers, grants of FIFO room, started sends and the waker.

use std::sync::Arc;
use std::time::Duration;

use fastbox::model::{self, Private};
use fastbox::{Completion, Config, Endpoint, Engine, ErrorKind, Event, PeerId};
use loom::sync::atomic::{AtomicBool, Ordering};

use crate::event_loop::{EventLoop, Trigger};
use crate::support::*;

/// An endpoint, and its name for the other.
pub type Side = (Endpoint, PeerId);

/// Lets new endpoints call `server`, and returns each with the server's name for it.
pub fn join<const N: usize>(server: &mut Endpoint, config: &Config) -> [(Side, PeerId); N] {
    model::unexplored(|| {
        let (address, config) = (server.address(), config.clone());
        let calling = model::spawn(move || {
            [(); N].map(|()| {
                let mut client = Endpoint::new_with(&config).unwrap();
                let server = client.connect_address(&address).unwrap();
                client.progress(|_, _| ()).unwrap();
                (client, server)
            })
        });
        let mut joined = Vec::new();
        while joined.len() < N {
            server.wait(Duration::MAX).unwrap();
            let mut note = |event: Event<'_>| {
                if let Event::Joined(peer) = event {
                    joined.push(peer)
                }
            };
            server.progress(|_, event| note(event)).unwrap();
        }
        let mut joined = joined.into_iter();
        calling.join().unwrap().map(|client| (client, joined.next().unwrap()))
    })
}

pub fn two(config: &Config) -> (Side, Side) {
    let mut server = model::unexplored(|| Endpoint::new_with(config).unwrap());
    let [(client, id)] = join(&mut server, config);
    ((server, id), client)
}

/// Sends in a process of its own, whose endpoint stays open.
pub fn sends((mut endpoint, to): Side, lengths: &'static [usize]) -> model::Process<Endpoint> {
    model::spawn(move || {
        for (number, &len) in lengths.iter().enumerate() {
            endpoint.send(to, &message(number, len)).unwrap();
        }
        endpoint
    })
}

pub fn receives(endpoint: &mut Endpoint, from: PeerId, lengths: &[usize]) {
    for (number, &len) in lengths.iter().enumerate() {
        let (peer, received) = endpoint.recv().unwrap();
        assert_eq!((peer, &*received), (from, &*message(number, len)));
    }
}

pub fn completion(endpoint: &mut Endpoint) -> Completion {
    let mut done = None;
    while done.is_none() {
        endpoint.wait(Duration::MAX).unwrap();
        let mut note = |event: Event<'_>| {
            if let Event::Done(it) = event {
                done = Some(it)
            }
        };
        endpoint.progress(|_, event| note(event)).unwrap();
    }
    done.unwrap()
}

#[test]
fn a_peer_that_cools_as_it_sends_is_heard() {
    check(3, || {
        let ((mut server, id), client) = two(&Config::new());
        let sending = sends(client, &[8, 8]);
        receives(&mut server, id, &[8, 8]);
        sending.join();
    });
}

#[test]
fn two_cold_peers_each_ring() {
    check(2, || {
        let mut server = Endpoint::new().unwrap();
        let clients = join::<2>(&mut server, &Config::new());
        assert!(model::unexplored(|| server.arm()));
        let sending = clients.map(|(client, _)| sends(client, &[8]));
        assert_ne!(server.recv().unwrap().0, server.recv().unwrap().0);
        let _open = sending.map(model::Process::join);
    });
}

/// With more than two hot peers, a sweep cools the idle ones although the endpoint never sleeps.
#[test]
fn a_peer_that_a_sweep_cools_is_promoted_again() {
    check(3, || {
        let mut server = Endpoint::new().unwrap();
        let [(client, id), _idle, _also_idle] = join(&mut server, &Config::new());
        model::advance_clock(Duration::from_secs(1));
        let sending = sends(client, &[8]);
        let early = server.try_recv();
        let _open = sending.join();
        assert_eq!(early.or_else(|_| server.try_recv()).unwrap().0, id);
    });
}

#[test]
fn a_wait_for_one_peer_leaves_anothers_message() {
    check(2, || {
        let mut server = Endpoint::new().unwrap();
        let [(first, first_id), (second, second_id)] = join(&mut server, &Config::new());
        let sending = [sends(first, &[8]), sends(second, &[16])];
        assert_eq!(*server.recv_from(second_id).unwrap(), message(0, 16));
        receives(&mut server, first_id, &[8]);
        let _open = sending.map(model::Process::join);
    });
}

fn an_armed_endpoint_is_woken(trigger: Trigger) {
    check(2, move || {
        let ((mut server, id), client) = two(&Config::new());
        let (events, sending) = (EventLoop::new(&server, trigger), sends(client, &[8, 8]));
        for number in 0..2 {
            let received = events.drive(&mut server, Endpoint::arm, Endpoint::try_recv).unwrap();
            assert_eq!((received.0, &*received.1), (id, &*message(number, 8)));
        }
        sending.join();
    });
}

#[test]
fn an_armed_endpoint_is_woken_by_level() {
    an_armed_endpoint_is_woken(Trigger::Level);
}

#[test]
fn an_armed_endpoint_is_woken_by_an_edge() {
    an_armed_endpoint_is_woken(Trigger::Edge);
}

#[test]
fn an_armed_endpoint_is_woken_in_tokios_way() {
    an_armed_endpoint_is_woken(Trigger::Tokio);
}

#[test]
fn an_endpoint_that_is_armed_for_room_is_woken_by_an_edge() {
    check(2, || {
        let ((mut server, id), (mut client, to)) = two(&Config::new());
        let fits = |&number: &usize| client.try_send(to, &message(number, LONG)).is_ok();
        let full = model::unexplored(|| (0..).take_while(fits).count());
        let (events, bytes) = (EventLoop::new(&client, Trigger::Edge), message(full, LONG));
        let receiving = model::spawn(move || {
            receives(&mut server, id, &[LONG; 2]);
            server
        });
        events.drive(&mut client, |it| it.arm_send(to), |it| it.try_send(to, &bytes)).unwrap();
        receiving.join();
    });
}

/// One bell may be for either, and each arming reads the bells.
fn an_endpoint_sleeps_for_room_and_a_message(is_room_armed_first: bool, does_room_come: bool) {
    check(2, move || {
        let ((mut server, id), (mut client, to)) = two(&Config::new());
        let fits = |&number: &usize| client.try_send(to, &message(number, LONG)).is_ok();
        let full = model::unexplored(|| (0..).take_while(fits).count());
        let (events, bytes) = (EventLoop::new(&client, Trigger::Edge), message(full, LONG));
        let serving = model::spawn(move || {
            match does_room_come {
                true => receives(&mut server, id, &[LONG; 2]),
                false => server.send(id, "news").unwrap(),
            }
            server
        });
        let arm = |client: &mut Endpoint| match is_room_armed_first {
            true => client.arm_send(to) && client.arm(),
            false => client.arm() && client.arm_send(to),
        };
        let attempt = |client: &mut Endpoint| {
            client.try_send(to, &bytes).or_else(|_| client.try_recv().map(drop))
        };
        events.drive(&mut client, arm, attempt).unwrap();
        serving.join();
    });
}

#[test]
fn arming_for_messages_swallows_no_bell_for_room() {
    an_endpoint_sleeps_for_room_and_a_message(true, true);
}

#[test]
fn arming_for_room_swallows_no_bell_for_a_message() {
    an_endpoint_sleeps_for_room_and_a_message(false, false);
}

#[test]
fn a_killed_peer_leaves_once_after_its_messages() {
    check(2, || {
        let ((mut server, id), (mut client, to)) = two(&Config::new());
        let (events, sent) = (EventLoop::new(&server, Trigger::Edge), Count::default());
        let counted = sent.clone();
        let sending = model::spawn_mortal(move || {
            client.send(to, &message(0, 8)).unwrap();
            counted.add();
        });
        let mut received = 0;
        let end = loop {
            match events.drive(&mut server, Endpoint::arm, Endpoint::try_recv) {
                Ok((_, bytes)) => assert_eq!(*bytes, message(received, 8)),
                Err(end) => break end,
            }
            received += 1;
        };
        let was_killed = sending.join().is_none();
        assert!((sent.get()..=1).contains(&received));
        assert!(end.kind() == ErrorKind::Closed || was_killed && end.kind() == ErrorKind::PeerDied);
        assert_eq!((end.peer(), kind(server.try_recv())), (Some(id), ErrorKind::WouldBlock));
    });
}

/// The budget is one FIFO, so none is granted unasked.
pub fn one_fifo() -> Config {
    Config::new().fifo_budget(1024)
}

#[test]
fn a_fifo_is_granted_on_request() {
    check(1, || {
        let ((mut server, id), client) = two(&one_fifo());
        let sending = sends(client, &[LONG, LONG]);
        receives(&mut server, id, &[LONG, LONG]);
        let _open = sending.join();
        assert_eq!(kind(server.try_recv()), ErrorKind::WouldBlock);
        assert_eq!(server.stats().fifo_bytes_granted(), 1024);
    });
}

#[test]
fn without_a_grant_fragments_use_the_fastbox() {
    check(1, || {
        let ((mut server, id), client) = two(&Config::new().fifo_budget(0));
        let sending = sends(client, &[400]);
        receives(&mut server, id, &[400]);
        assert_eq!(sending.join().unwrap().stats().fifo_bytes(), 0);
    });
}

#[test]
fn a_fifo_that_is_given_back_and_asked_for_again_stays_within_the_budget() {
    check(1, || {
        let ((mut server, id), (mut client, to)) = two(&one_fifo());
        let mut pass = |client: &mut Endpoint, len| {
            client.send(to, &message(0, len)).unwrap();
            receives(&mut server, id, &[len]);
            model::advance_clock(Duration::from_secs(1));
        };
        model::unexplored(|| [LONG, LONG, 8, 8].map(|len| pass(&mut client, len)));
        assert_eq!(client.stats().fifo_bytes(), 1024);
        let sending = model::spawn(move || {
            client.send(to, &message(0, 8)).unwrap();
            assert_eq!(client.stats().fifo_bytes(), 0);
            client.send(to, &message(1, LONG)).unwrap();
            client
        });
        receives(&mut server, id, &[8, LONG]);
        let _open = sending.join();
        assert_eq!(kind(server.try_recv()), ErrorKind::WouldBlock);
        assert_eq!(server.stats().fifo_bytes_granted(), 1024);
    });
}

#[test]
fn two_endpoints_that_call_each_other_meet_once() {
    check(2, || {
        let [one, other] = [(); 2].map(|()| Endpoint::new().unwrap());
        let addresses = (one.address(), other.address());
        let meet = |mut endpoint: Endpoint, address| {
            let peer = endpoint.connect_address(&address).unwrap();
            endpoint.send(peer, "hello").unwrap();
            assert_eq!(endpoint.recv().unwrap().0, peer);
            assert_eq!(endpoint.peers().count(), 1);
            endpoint
        };
        let meeting = model::spawn(move || meet(other, addresses.0));
        let _open = (meet(one, addresses.1), meeting.join());
    });
}

#[test]
fn a_waker_ends_each_wait_and_publishes_what_came_before() {
    check(3, || {
        let mut endpoint = Endpoint::new().unwrap();
        let (waker, flags) =
            (endpoint.waker().unwrap(), Arc::new([(); 2].map(|()| AtomicBool::new(false))));
        let shared = flags.clone();
        let waking = model::spawn(move || {
            for flag in shared.iter() {
                flag.store(true, Ordering::Relaxed);
                waker.wake();
            }
        });
        while !flags.iter().all(|flag| flag.load(Ordering::Relaxed)) {
            assert_eq!(kind(endpoint.recv()), ErrorKind::Woken);
        }
        waking.join();
    });
}

#[test]
fn a_waker_ends_the_sleep_of_an_armed_endpoint() {
    check(3, || {
        let mut endpoint = Endpoint::new().unwrap();
        let (waker, events) = (endpoint.waker().unwrap(), EventLoop::new(&endpoint, Trigger::Edge));
        let flag = Arc::new(AtomicBool::new(false));
        let shared = flag.clone();
        let waking = model::spawn(move || {
            waker.wake();
            shared.store(true, Ordering::Relaxed);
            waker.wake();
        });
        while !flag.load(Ordering::Relaxed) {
            if endpoint.arm() {
                events.epoll.wait();
            }
        }
        waking.join();
    });
}

#[test]
fn a_send_queues_behind_a_started_one() {
    check(1, || {
        let config = Config::new().engine(Engine::Cma);
        let ((mut server, id), (mut client, to)) = two(&config);
        let sending = model::spawn(move || {
            client.start_send(to, message(0, 300)).unwrap();
            client.send(to, &message(1, 8)).unwrap();
            completion(&mut client).result().unwrap();
            client
        });
        receives(&mut server, id, &[300, 8]);
        sending.join();
    });
}

#[test]
fn two_endpoints_that_start_long_sends_to_each_other_both_finish() {
    check(1, || {
        let (one, other) = two(&Config::new().engine(Engine::Plain).fifo_budget(0));
        let exchange = |(mut endpoint, peer): Side| {
            endpoint.start_send(peer, message(0, 400)).unwrap();
            receives(&mut endpoint, peer, &[400]);
            completion(&mut endpoint).result().unwrap();
            endpoint
        };
        let exchanging = model::spawn(move || exchange(other));
        let _open = (exchange(one), exchanging.join());
    });
}

#[test]
fn a_peer_that_disconnects_and_calls_again_is_a_new_peer() {
    check(2, || {
        let ((mut server, first), (mut client, to)) = two(&Config::new());
        let address = server.address();
        let calling = model::spawn(move || {
            client.disconnect(to).unwrap();
            let to = client.connect_address(&address).unwrap();
            client.send(to, "again").unwrap();
            client
        });
        let mut news = [(); 2]
            .map(|()| server.recv().map(|(peer, _)| peer).map_err(|end| (end.kind(), end.peer())));
        news.sort_by_key(Result::is_ok);
        assert_eq!(news[0], Err((ErrorKind::Closed, Some(first))));
        assert_ne!(news[1].unwrap(), first);
        calling.join();
    });
}

/// The borrowed buffer keeps the socket open, so only the goodbye can warn the receiver.
#[test]
fn bytes_that_a_closed_sender_has_reused_are_never_delivered() {
    check(3, || {
        let ((mut server, _), (mut client, to)) = two(&Config::new().engine(Engine::Cma));
        let (bytes, pool) = (message(0, 300), fastbox::Pool::new().unwrap());
        let memory = Private::watch(&bytes);
        let _loan = model::unexplored(|| {
            client.send(to, &buffer(&pool, 0, 64)).unwrap();
            client.start_send(to, bytes).unwrap();
            server.recv().unwrap()
        });
        let closing = model::spawn(move || {
            drop(client);
            memory.abandon();
        });
        match server.recv() {
            Ok((_, received)) => assert_eq!(*received, message(0, 300)),
            Err(end) => assert_eq!(end.kind(), ErrorKind::Closed),
        }
        closing.join();
    });
}

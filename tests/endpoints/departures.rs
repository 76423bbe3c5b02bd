//! Peers that leave, die, stop, fork or go wrong, and what is left of them.

use std::collections::HashSet;
use std::io::Read;
use std::time::Duration;

use fastbox::{Endpoint, ErrorKind, Event, PeerId, Pool};

use crate::common::facilities::Facility;
use crate::common::system::{
    Counter, fork, holdings, once_asleep, resident, scribble, signal_after,
};
use crate::common::{PATIENCE, Process, Random, alone, fails, frozen, kind, park, role};
use crate::{
    admit, admit_deaf, assert_echoes, deaf, echo, endpoint, fill, join, message, progress_until,
};

#[test]
fn a_departure_is_reported_once_and_after_the_last_message() {
    let leaver = role("leaver", |address| {
        let (mut endpoint, parent) = join(address);
        let end = endpoint.recv().unwrap().1;
        (0..3).for_each(|number| endpoint.send(parent, &message(number)).unwrap());
        if &*end == b"die" {
            std::process::exit(0);
        }
    });
    let mut endpoint = endpoint();
    for (end, expected) in [("die", ErrorKind::PeerDied), ("close", ErrorKind::Closed)] {
        for by in ["recv", "recv_from", "progress"] {
            let (peer, child) = admit(&mut endpoint, &leaver);
            endpoint.send(peer, end).unwrap();
            child.succeeds();
            let mut seen = Vec::new();
            while seen.last().is_none_or(Result::is_ok) {
                match by {
                    "recv" => seen.push(endpoint.recv().map(|(_, message)| message.to_vec())),
                    "recv_from" => seen.push(endpoint.recv_from(peer).map(Vec::from)),
                    _ => progress_until(&mut endpoint, |_, event| {
                        match event {
                            Event::Joined(id) => assert!(id == peer && seen.is_empty()),
                            Event::Message(_, message) => seen.push(Ok(message.to_vec())),
                            Event::Left(_, error) => seen.push(Err(error)),
                            other => panic!("{other:?}"),
                        }
                        true
                    }),
                }
            }
            let departure = seen.pop().unwrap().unwrap_err();
            assert_eq!((departure.kind(), departure.peer()), (expected, Some(peer)), "{by}");
            assert!(seen.into_iter().map(Result::unwrap).eq((0..3).map(message)));
            assert_eq!(kind(endpoint.try_recv()), ErrorKind::WouldBlock);
            assert_eq!(endpoint.progress(|_, event| panic!("{event:?}")).unwrap(), 0);
            assert_eq!(kind(endpoint.send(peer, "anybody there?")), expected);
            assert_eq!(endpoint.peers().count(), 0);
        }
    }
}

#[test]
fn peers_killed_at_any_instant_lose_nothing_and_harm_no_other() {
    let sender = role("sender", |argument| {
        let [address, sent, seed] = argument.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let (sent, pool) = (Counter::open(sent), Pool::new().unwrap());
        let (mut endpoint, mut random) = (endpoint(), Random(seed.parse().unwrap()));
        random.below(2);
        // Some die in the handshake.
        if random.below(2) == 0 {
            endpoint.connect(address).unwrap();
        }
        let life = Duration::from_nanos(1 + random.below(6_000_000) as u64);
        // However slow the machine is, one in ten gets a message through.
        let sends_first = seed.ends_with('0');
        let doom = || signal_after(libc::SIGKILL, life, Duration::ZERO);
        if !sends_first {
            doom();
        }
        let parent = endpoint.connect(address).unwrap();
        for (number, bytes) in (1..).zip((0..).map(message)) {
            match random.below(4) {
                0 => endpoint.send(parent, &bytes).unwrap(),
                1 => endpoint.send_timeout(parent, &bytes, PATIENCE).unwrap(),
                2 => endpoint.send(parent, &frozen(&pool, &bytes)).unwrap(),
                _ => {
                    endpoint.start_send(parent, bytes).unwrap();
                    let is_done = |event: Event<'_>| matches!(event, Event::Done(done) if done.result().is_ok());
                    progress_until(&mut endpoint, |_, event| is_done(event));
                }
            }
            sent.set(number);
            if sends_first && number == 1 {
                doom();
            }
        }
    });
    let echoes = role("echoes", echo);
    let (mut endpoint, sent) = (endpoint(), Counter::new());
    let ((steady, _steady), mut messages) = (admit(&mut endpoint, &echoes), 0);
    for seed in 0..200 {
        sent.set(0);
        let mut child = sender.start(format!("{} {} {seed}", endpoint.address(), sent.path()));
        let (mut number, mut is_dead) = (0, false);
        while !is_dead || endpoint.peers().count() > 1 {
            is_dead = child.0.try_wait().unwrap().is_some();
            match endpoint.recv_timeout(Duration::from_millis(1)) {
                Ok((_, received)) => {
                    assert!(*received == *message(number), "message {number} of seed {seed}");
                    number += 1;
                }
                Err(end) if end.peer().is_some() => assert_eq!(end.kind(), ErrorKind::PeerDied),
                Err(error) => assert_eq!(error.kind(), ErrorKind::TimedOut),
            }
        }
        assert_eq!(child.status().code(), None);
        assert!((sent.get()..=sent.get() + 1).contains(&(number as u64)), "seed {seed}");
        assert_echoes(&mut endpoint, steady);
        messages += number;
    }
    assert!(messages > 0);
}

#[test]
fn a_send_that_waits_or_was_started_ends_when_its_peer_is_killed() {
    let deaf = role("deaf", deaf);
    alone(|| {
        let (mut endpoint, pool) = (endpoint(), Pool::new().unwrap());
        for is_behind_started in [false, true] {
            let (peer, child) = admit_deaf(&mut endpoint, &deaf);
            endpoint.send(peer, &frozen(&pool, &[0; 100])).unwrap();
            fill(&mut endpoint, peer, b"x");
            let started =
                is_behind_started.then(|| endpoint.start_send(peer, vec![7; 99]).unwrap());
            let error = once_asleep(|| child.kill(), || endpoint.send(peer, "x")).unwrap_err();
            assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(peer)));
            assert_eq!(pool.stats().buffers(), 0);
            let mut completed = None;
            progress_until(&mut endpoint, |_, event| match event {
                Event::Done(done) => {
                    assert_eq!(kind(done.result()), ErrorKind::PeerDied);
                    completed = Some(done.id());
                    assert_eq!(done.into_buffer(), Some(vec![7; 99]));
                    false
                }
                event => matches!(event, Event::Left(..)),
            });
            assert_eq!(completed, started);
        }
    });
}

#[test]
fn a_survivor_that_only_polls_learns_of_a_death_within_100_ms() {
    let deaf = role("deaf", deaf);
    let mut endpoint = endpoint();
    for by in ["try_send", "try_recv", "progress"] {
        let (peer, child) = admit_deaf(&mut endpoint, &deaf);
        endpoint.progress(|_, _| {}).and_then(|_| endpoint.try_send(peer, "x")).unwrap();
        child.kill();
        // Load can only make this longer, and the very next call has to know.
        std::thread::sleep(Duration::from_millis(100));
        let mut end = match by {
            "try_send" => endpoint.try_send(peer, "x").err(),
            "try_recv" => endpoint.try_recv().err(),
            _ => None,
        };
        let note =
            |event: Event<'_>| if let Event::Left(_, error) = event { Some(error) } else { None };
        endpoint
            .progress(|_, event| end = end.take().or(note(event).filter(|_| by == "progress")))
            .unwrap();
        assert_eq!(
            end.map(|end| (end.kind(), end.peer())),
            Some((ErrorKind::PeerDied, Some(peer)))
        );
    }
}

#[test]
fn a_peer_that_stops_in_the_middle_of_a_message_holds_up_no_other() {
    let sender = role("sender", |address| {
        let (mut endpoint, parent) = join(address);
        endpoint.send(parent, &vec![3; 1 << 20]).unwrap();
    });
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let (other, _other) = admit(&mut endpoint, &echoes);
    let (peer, child) = admit(&mut endpoint, &sender);
    endpoint.progress(|_, _| {}).unwrap();
    assert!(endpoint.wait(PATIENCE).unwrap());
    child.stop();
    let patience = Duration::from_millis(150);
    assert_eq!(kind(endpoint.recv_timeout(patience)), ErrorKind::TimedOut);
    assert!(!endpoint.wait(Duration::from_millis(1)).unwrap());
    fill(&mut endpoint, peer, b"x");
    assert_eq!(kind(endpoint.send_timeout(peer, "x", patience)), ErrorKind::TimedOut);
    endpoint.send(other, "ping").unwrap();
    assert_eq!(endpoint.recv().unwrap().0, other);
    child.resume();
    assert!(*endpoint.recv_from(peer).unwrap() == *vec![3; 1 << 20]);
}

#[test]
fn peers_come_and_go_and_leave_nothing_and_no_id_names_two() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    const VISITS: usize = 700;
    let visitors = role("visitors", |address| {
        let (pool, long) = (Pool::new().unwrap(), vec![0; 20_000]);
        for visit in 0..VISITS {
            let visit_once = || {
                let (mut endpoint, parent) = join(address);
                let lent = frozen(
                    &if visit % 10 == 0 { Pool::new().unwrap() } else { pool.clone() },
                    &long[..100],
                );
                endpoint.send(parent, (1, &long)).unwrap();
                endpoint.send(parent, (2, &lent)).unwrap();
                endpoint.recv().unwrap();
                endpoint
            };
            match visit % 10 {
                0 => fork(|| std::mem::forget(visit_once())).succeeds(),
                _ => drop(visit_once()),
            }
        }
    });
    alone(|| {
        let (mut endpoint, pool) = (endpoint(), Pool::new().unwrap());
        let (child, lent) = (visitors.start(endpoint.address()), frozen(&pool, &[0; 100]));
        let (mut ids, mut before) = (HashSet::with_capacity(VISITS), None);
        let (mut departures, mut stale) = (0, None);
        while departures < VISITS {
            match endpoint.recv_timeout(PATIENCE) {
                Ok((peer, message)) if message.tag() == 1 => {
                    assert!(ids.insert(peer) && peer.index() < 8);
                    if let Some(stale) = stale {
                        assert_eq!(endpoint.send(stale, "x").unwrap_err().peer(), Some(stale));
                        assert!(
                            endpoint.recv_from(stale).is_err()
                                && endpoint.disconnect(stale).is_err()
                        );
                    }
                }
                Ok((peer, _)) => endpoint.send(peer, &lent).unwrap(),
                Err(end) => (departures, stale) = (departures + 1, Some(end.peer().unwrap())),
            }
            if departures == 100 && before.is_none() {
                before = Some((holdings(), resident()));
            }
        }
        child.succeeds();
        let ((descriptors, mappings), bytes) = before.unwrap();
        assert!(
            holdings().0 <= descriptors + 1 && holdings().1 <= mappings + 2,
            "{:?}",
            holdings()
        );
        assert!(resident() < bytes + (256 << 10), "{} after {bytes}", resident());
        assert_eq!(endpoint.stats().fifo_bytes_granted(), 0);
        assert_eq!(endpoint.progress(|_, event| panic!("{event:?}")).unwrap(), 0);
    });
}

#[test]
fn an_id_that_was_never_given_out_is_an_error() {
    let mut endpoint = endpoint();
    let me = endpoint.connect_address(&endpoint.address()).unwrap();
    for bits in [0, 7, me.to_bits() + 1, me.to_bits() + (1 << 32), u64::MAX] {
        let id = PeerId::from_bits(bits);
        fails(endpoint.send(id, "x"), ErrorKind::NotFound, &["no such peer"]);
        assert_eq!(kind(endpoint.recv_from(id)), ErrorKind::NotFound);
        assert_eq!(kind(endpoint.disconnect(id)), ErrorKind::NotFound);
        assert_eq!(kind(endpoint.limits(id)), ErrorKind::NotFound);
        assert!(!endpoint.arm_send(id));
        endpoint.start_send(id, vec![]).unwrap();
        let is_refused = |event: Event<'_>| matches!(event, Event::Done(done) if kind(done.result()) == ErrorKind::NotFound);
        progress_until(&mut endpoint, |_, event| is_refused(event));
    }
}

#[test]
fn a_segment_of_random_bytes_is_corrupt_for_that_peer_alone() {
    let vandal = role("vandal", |address| {
        let (mut endpoint, _) = join(address);
        let seed = endpoint.recv().unwrap().1[0];
        scribble(&mut Random(seed.into()));
        std::process::exit(0);
    });
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let (other, _other) = admit(&mut endpoint, &echoes);
    for seed in 0..20 {
        let (peer, child) = admit(&mut endpoint, &vandal);
        endpoint.send(peer, &[seed]).unwrap();
        child.succeeds();
        let error = endpoint.recv().unwrap_err();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::Corrupt, Some(peer)));
        assert_echoes(&mut endpoint, other);
    }
}

#[test]
fn a_forked_child_gets_forked_and_hides_no_death() {
    let forker = role("forker", |address| {
        let (mut endpoint, parent) = join(address);
        let (waker, mut inherited) = (endpoint.waker().unwrap(), Some(endpoint));
        fork(|| {
            let mut endpoint = inherited.take().unwrap();
            assert_eq!(kind(endpoint.send(parent, "x")), ErrorKind::Forked);
            assert_eq!(kind(endpoint.start_send(parent, vec![])), ErrorKind::Forked);
            assert_eq!(kind(endpoint.recv()), ErrorKind::Forked);
            assert_eq!(kind(endpoint.recv_from(parent)), ErrorKind::Forked);
            assert_eq!(kind(endpoint.progress(|_, _| {})), ErrorKind::Forked);
            assert_eq!(kind(endpoint.wait(PATIENCE)), ErrorKind::Forked);
            assert_eq!(kind(endpoint.connect(address)), ErrorKind::Forked);
            assert_eq!(kind(endpoint.disconnect(parent)), ErrorKind::Forked);
            assert_eq!(kind(endpoint.waker()), ErrorKind::Forked);
            assert!(!endpoint.arm() && !endpoint.arm_send(parent));
            assert_eq!(endpoint.stats().messages_sent(), 0);
            waker.wake();
        })
        .succeeds();
        // It lives until the test closes its input.
        fork(|| drop(std::io::stdin().read(&mut [0])));
        let mut endpoint = inherited.unwrap();
        assert_eq!(kind(endpoint.try_recv()), ErrorKind::WouldBlock);
        endpoint.send(parent, "unharmed").unwrap();
        park();
    });
    let mut endpoint = Endpoint::new().unwrap();
    let mut command = forker.command(endpoint.address());
    let mut child = Process(command.stdin(std::process::Stdio::piped()).spawn().unwrap());
    let _input = child.0.stdin.take();
    assert_eq!(&*endpoint.recv().unwrap().1, b"unharmed");
    child.kill();
    assert_eq!(kind(endpoint.recv_timeout(PATIENCE)), ErrorKind::PeerDied);
}

#[test]
fn a_send_that_a_death_cuts_short_names_its_peer() {
    let deaf = role("deaf", deaf);
    let (mut endpoint, long) = (endpoint(), vec![0; 1 << 20]);
    let (peer, child) = admit_deaf(&mut endpoint, &deaf);
    let error = once_asleep(|| child.kill(), || endpoint.send(peer, &long)).unwrap_err();
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(peer)));
}

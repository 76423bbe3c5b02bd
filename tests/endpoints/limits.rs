//! An endpoint that has run out of descriptors or memory.

use std::time::{Duration, Instant};

use fastbox::{Access, Endpoint, ErrorKind, Event, Key, Memory, Pool};

use crate::common::facilities::Facility;
use crate::common::system::{
    Counter, Resource, Watcher, become_user, holdings, is_root, with_limit, with_spare_descriptors,
};
use crate::common::{PATIENCE, alone, eventually, fails, frozen, memory, park, role};
use crate::{admit, admit_deaf, assert_echoes, echo, endpoint, join};

/// Makes progress, and returns how many callers that reported as refused.
fn refusals(endpoint: &mut Endpoint) -> usize {
    let mut count = 0;
    endpoint.progress(|_, event| count += usize::from(matches!(event, Event::Refused(_)))).unwrap();
    count
}

#[test]
fn a_caller_that_has_to_wait_is_reported_once_and_makes_no_loop_spin() {
    let echoes = role("echoes", echo);
    alone(|| {
        for trigger in Watcher::TRIGGERS {
            let mut endpoint = endpoint();
            let watcher = Watcher::new(&endpoint, trigger);
            let _caller = echoes.start(endpoint.address());
            with_spare_descriptors(0, || {
                eventually(|| refusals(&mut endpoint) == 1);
                assert!(!endpoint.wait(Duration::from_millis(20)).unwrap());
                let start = Instant::now();
                for _ in 0..10 {
                    assert!(endpoint.arm());
                    watcher.sleep();
                    assert_eq!(refusals(&mut endpoint), 0);
                }
                assert!(start.elapsed() >= Duration::from_millis(10));
                assert!(endpoint.arm());
            });
            // No event tells that there is room again.
            while endpoint.peers().count() == 0 {
                watcher.sleep();
                while !endpoint.arm() && endpoint.peers().count() == 0 {
                    refusals(&mut endpoint);
                }
            }
        }
    });
}

#[test]
fn a_region_that_finds_no_descriptor_loses_no_wake_up_and_leaks_nothing() {
    /// More bells than a socket holds.
    const ROUNDS: u64 = 1000;
    let owner = role("owner", |address| {
        let (mut endpoint, parent) = join(address);
        let region = endpoint.expose(Memory::shared(8).unwrap(), Access::all()).unwrap();
        endpoint.send(parent, region.key().as_bytes()).unwrap();
        let path = endpoint.recv_from(parent).unwrap();
        let asked = Counter::open(str::from_utf8(&path).unwrap());
        for round in 1..=ROUNDS {
            while asked.get() < round {
                endpoint.wait(Duration::from_micros(100)).unwrap();
            }
            endpoint.send(parent, "news").unwrap();
        }
        endpoint.recv_from(parent).unwrap();
        park();
    });
    alone(|| {
        let (mut endpoint, asked) = (endpoint(), Counter::new());
        let watcher = Watcher::new(&endpoint, Watcher::TRIGGERS[0]);
        let (peer, _owner) = admit(&mut endpoint, &owner);
        let key = Key::from_bytes(&endpoint.recv_from(peer).unwrap()).unwrap();
        endpoint.send(peer, &asked.path()).unwrap();
        let before = holdings();
        with_spare_descriptors(0, || {
            fails(endpoint.put(peer, &key, 0, &[1]), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
            for round in 1..=ROUNDS {
                eventually(|| endpoint.arm());
                asked.set(round);
                loop {
                    watcher.sleep();
                    if endpoint.try_recv().is_ok() {
                        break;
                    } else if !endpoint.arm() {
                        endpoint.recv_timeout(PATIENCE).unwrap();
                        break;
                    }
                }
            }
        });
        endpoint.wait(Duration::from_millis(1)).unwrap();
        assert_eq!(holdings(), before);
        endpoint.put(peer, &key, 0, &[1]).unwrap();
    });
}

#[test]
fn a_message_that_cannot_be_received_names_its_peer_stays_and_lets_the_loop_sleep() {
    const LEN: usize = 80 << 20;
    let sender = role("sender", |address| {
        let mut endpoint = Endpoint::new().unwrap();
        let parent = endpoint.connect(address).unwrap();
        if &*endpoint.recv_from(parent).unwrap() == b"lend" {
            endpoint.send(parent, &Pool::new().unwrap().alloc(LEN).unwrap().freeze()).unwrap();
        } else {
            endpoint.send(parent, &vec![0; LEN]).unwrap();
        }
        park();
    });
    let echoes = role("echoes", echo);
    alone(|| {
        for (order, limit) in
            [("lend", "RLIMIT_NOFILE"), ("lend", "RLIMIT_AS"), ("copy", "RLIMIT_AS")]
        {
            if limit == "RLIMIT_AS" && Facility::AddressSpaceLimit.is_missing() {
                continue;
            }
            let mut endpoint = endpoint();
            let watcher = Watcher::new(&endpoint, Watcher::TRIGGERS[1]);
            let (peer, _sender) = admit(&mut endpoint, &sender);
            let (other, _other) = admit(&mut endpoint, &echoes);
            let at_the_limit = || {
                endpoint.send(peer, order).unwrap();
                let error = endpoint.recv_timeout(PATIENCE).unwrap_err();
                assert_eq!((error.kind(), error.peer()), (ErrorKind::LimitReached, Some(peer)));
                let (mut errors, mut echoes) = (0, 0);
                endpoint.send(other, "ping").unwrap();
                while errors < 5 || echoes == 0 {
                    let progress = endpoint.progress(|_, event| match event {
                        Event::Message(from, _) => echoes += usize::from(from == other),
                        event => assert!(matches!(event, Event::Joined(_)), "{event:?}"),
                    });
                    if let Err(error) = progress {
                        assert_eq!(error.peer(), Some(peer));
                        // Only a round that ends in a sleep counts.
                        if endpoint.arm() {
                            errors += 1;
                            watcher.sleep();
                        }
                    } else if endpoint.arm() {
                        watcher.sleep();
                    }
                }
                assert_echoes(&mut endpoint, other);
            };
            match limit {
                "RLIMIT_AS" => {
                    with_limit(Resource::RLIMIT_AS, memory("VmSize") + LEN / 8, at_the_limit)
                }
                _ => with_spare_descriptors(0, at_the_limit),
            }
            let (from, message) = endpoint.recv_timeout(PATIENCE).unwrap();
            assert_eq!((from, message.len()), (peer, LEN));
        }
    });
}

#[test]
fn too_many_descriptors_in_flight_let_the_loop_sleep_and_the_send_go_on_later() {
    // The kernel counts descriptors in flight by user, and does not limit root.
    let become_own_user = |test: u32| become_user(100_000 + test);
    let deaf = role("deaf", |address| {
        let (mut endpoint, parent) = join(address);
        // The parent can kill only a process of its own user.
        become_own_user(std::os::unix::process::parent_id());
        endpoint.send(parent, "ready").unwrap();
        park();
    });
    alone(|| {
        if !is_root() {
            return;
        }
        let mut endpoint = endpoint();
        let watcher = Watcher::new(&endpoint, Watcher::TRIGGERS[1]);
        let (peer, _deaf) = admit_deaf(&mut endpoint, &deaf);
        become_own_user(std::process::id());
        let buffer = || frozen(&Pool::new().unwrap(), &[1; 5000]);
        let completions = |endpoint: &mut Endpoint| {
            let mut count = 0;
            let progress = endpoint.progress(|_, event| {
                if let Event::Done(done) = event {
                    count += usize::from(done.result().is_ok());
                }
            });
            progress.map(|_| count).unwrap()
        };
        let limit = crate::common::open_descriptors() + 4;
        let (late, mut unread) = (buffer(), fastbox::Link::pair().unwrap());
        (0..=limit).for_each(|_| unread.0.send(&buffer()).unwrap());
        with_limit(Resource::RLIMIT_NOFILE, limit, || {
            fails(endpoint.try_send(peer, &late), ErrorKind::WouldBlock, &[]);
            eventually(|| endpoint.arm_send(peer));
            watcher.sleep();
            endpoint.start_send(peer, late.clone()).unwrap();
            let mut sleeps = 0;
            while sleeps < 5 {
                assert_eq!(completions(&mut endpoint), 0);
                if endpoint.arm() {
                    watcher.sleep();
                    sleeps += 1;
                }
            }
        });
        while completions(&mut endpoint) == 0 {
            if endpoint.arm() {
                watcher.sleep();
            }
        }
    });
}

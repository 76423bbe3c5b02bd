//! An endpoint that has run out of descriptors.

use std::time::{Duration, Instant};

use fastbox::{Access, Endpoint, ErrorKind, Event, Key, Memory};

use crate::common::system::{Counter, Watcher, holdings, with_spare_descriptors};
use crate::common::{PATIENCE, alone, eventually, fails, park, role};
use crate::{admit, echo, endpoint, join};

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

//! The async endpoint.

use std::collections::HashMap;
use std::time::Duration;

use fastbox::tokio::Endpoint;
use fastbox::{Access, Engine, ErrorKind, Event, Key, Memory, Op};
use futures_util::StreamExt;
use tokio::runtime::Builder;

use crate::common::*;
use crate::{cancel_after, despite_cancels, message, run, run_on, sleepy};

const COUNT: u64 = 150;

#[test]
fn dropped_futures_lose_nothing_from_any_peer() {
    let client = role("client", |name| {
        run(async {
            let mut random = Random(std::process::id().into());
            let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
            let server = endpoint.connect(name).await.unwrap();
            for number in 0..COUNT {
                despite_cancels!(random, endpoint.send(server, &message(number))).unwrap();
            }
            let last = despite_cancels!(random, endpoint.recv_from(server)).unwrap();
            assert_eq!(&*last, b"thanks");
        })
    });
    run_on(Builder::new_multi_thread().worker_threads(2), async {
        let name = unique_name();
        let mut endpoint = Endpoint::bind_with(&name, &sleepy()).unwrap();
        let children = [(); 3].map(|()| client.start(&name));
        let serving = tokio::spawn(async move {
            let (mut random, mut counts, mut left) = (Random(4), HashMap::new(), 0);
            while left < 3 {
                match despite_cancels!(random, endpoint.next()).unwrap() {
                    Ok((peer, received)) => {
                        let count = counts.entry(peer).or_insert(0);
                        assert!(*received == message(*count));
                        *count += 1;
                        if *count == COUNT {
                            endpoint.send(peer, "thanks").await.unwrap();
                        }
                    }
                    Err(end) => {
                        assert_eq!(
                            (end.kind(), counts[&end.peer().unwrap()]),
                            (ErrorKind::Closed, COUNT)
                        );
                        left += 1;
                    }
                }
            }
        });
        serving.await.unwrap();
        children.into_iter().for_each(Process::succeeds);
    });
}

#[test]
fn a_death_wakes_a_send_and_is_reported_once() {
    let idle = role("idle", |name| {
        let mut endpoint = fastbox::Endpoint::bind(name).unwrap();
        endpoint.wait(PATIENCE).unwrap();
        park()
    });
    run(async {
        let name = unique_name();
        let child = idle.start(&name);
        let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
        let peer = endpoint.connect_timeout(&name, PATIENCE).await.unwrap();
        // While it runs, it may yet grant its FIFO.
        child.stop();
        while endpoint.try_send(peer, &[0; 400]).is_ok() {}
        let (sent, ()) =
            tokio::join!(biased; endpoint.send(peer, &[0; 400]), async { child.kill() });
        assert_eq!(kind(sent), ErrorKind::PeerDied);
        let end = endpoint.recv().await.unwrap_err();
        assert_eq!((end.kind(), end.peer()), (ErrorKind::PeerDied, Some(peer)));
        assert_eq!(kind(endpoint.try_recv()), ErrorKind::WouldBlock);
    });
}

/// Connects, and then answers for as long as the other side needs.
async fn call(caller: &mut Endpoint, address: fastbox::Address) -> fastbox::Message {
    let peer = caller.connect_address(&address).await.unwrap();
    caller.send(peer, "hello").await.unwrap();
    caller.recv_from(peer).await.unwrap()
}

#[test]
fn two_endpoints_call_each_other_on_one_thread_after_dropped_calls() {
    // No other test's fork may hold a dropped call's socket open.
    alone(|| {
        run(async {
            for round in 0..16 {
                let [mut one, mut other] = [(); 2].map(|()| Endpoint::new_with(&sleepy()).unwrap());
                let (to_one, to_other) = (one.address(), other.address());
                if round % 2 == 1 {
                    assert!(cancel_after(1, one.connect_address(&to_other)).await.is_none());
                }
                if round % 4 >= 2 {
                    assert!(cancel_after(1, other.connect_address(&to_one)).await.is_none());
                }
                let heard = tokio::join!(call(&mut one, to_other), call(&mut other, to_one));
                assert!(&*heard.0 == b"hello" && &*heard.1 == b"hello");
                assert_eq!((one.peers().count(), other.peers().count()), (1, 1));
            }
        })
    });
}

#[test]
fn a_dropped_call_lets_in_the_visitors_that_it_held_back() {
    run(async {
        let mut endpoints = [(); 3].map(|()| Endpoint::new_with(&sleepy()).unwrap());
        endpoints.sort_by_key(|endpoint| endpoint.address().to_string());
        for (caller, visitor) in [(0, 2), (2, 0)] {
            let mut silent = Endpoint::new().unwrap();
            let [caller, visitor] = endpoints.get_disjoint_mut([caller, visitor]).unwrap();
            let (to_caller, to_silent) = (caller.address(), silent.address());
            let calling = async {
                let call = caller.connect_address(&to_silent);
                assert!(tokio::time::timeout(Duration::from_millis(20), call).await.is_err());
            };
            let peer = tokio::join!(visitor.connect_address(&to_caller), calling).0.unwrap();
            visitor.disconnect(peer).unwrap();
            assert_eq!(kind(caller.recv().await), ErrorKind::Closed);
            drop(silent.try_recv());
        }
    });
}

#[test]
fn one_sided_calls_wait_for_their_owner() {
    let owner = role("owner", |name| {
        run(async {
            let mut endpoint = Endpoint::bind_with(name, &sleepy()).unwrap();
            let memories = [Memory::shared(100_000).unwrap(), vec![0; 100_000].into()];
            let regions = memories.map(|memory| endpoint.expose(memory, Access::all()).unwrap());
            let (peer, _) = endpoint.recv().await.unwrap();
            for region in &regions {
                endpoint.send(peer, region.key().as_bytes()).await.unwrap();
            }
            assert_eq!(kind(endpoint.recv().await), ErrorKind::Closed);
        })
    });
    run(async {
        let name = unique_name();
        let child = owner.start(&name);
        let mut endpoint = Endpoint::new_with(&sleepy().engine(Engine::Plain)).unwrap();
        let using = tokio::spawn(async move {
            let peer = endpoint.connect_timeout(&name, PATIENCE).await.unwrap();
            endpoint.send(peer, "keys, please").await.unwrap();
            for seed in 0..2 {
                let key = Key::from_bytes(&endpoint.recv_from(peer).await.unwrap()).unwrap();
                let (bytes, mut back) = (pattern(seed, 90_000), vec![0; 90_000]);
                // The reply to a dropped call must not pass for that of the next.
                cancel_after(1, endpoint.get(peer, &key, 16, &mut back)).await;
                endpoint.put(peer, &key, 16, &bytes).await.unwrap();
                endpoint.get(peer, &key, 16, &mut back).await.unwrap();
                assert!(back == bytes);
                for old in 0..50 {
                    cancel_after(1, endpoint.atomic32(peer, &key, 8, Op::Add(7))).await;
                    assert_eq!(endpoint.atomic(peer, &key, 0, Op::Add(1)).await.unwrap(), old);
                }
            }
        });
        using.await.unwrap();
        child.succeeds();
    });
}

#[test]
fn a_wait_ends_for_events_for_a_waker_and_at_its_timeout() {
    run(async {
        let [mut one, mut other] = [(); 2].map(|()| Endpoint::new_with(&sleepy()).unwrap());
        assert!(!one.wait(Duration::from_millis(5)).await.unwrap());
        let waker = one.waker().unwrap();
        let (woken, ()) = tokio::join!(biased; one.recv(), async { waker.wake() });
        assert_eq!(kind(woken), ErrorKind::Woken);

        let (address, bytes) = (other.address(), pattern(1, 500_000));
        let sending = async {
            let peer = one.connect_address(&address).await.unwrap();
            let (started, mut done) = (one.start_send(peer, bytes.clone()).unwrap(), None);
            while done != Some(started) {
                assert!(one.wait(Duration::MAX).await.unwrap());
                one.progress(|_, event| {
                    if let Event::Done(completion) = event {
                        done = completion.result().ok().map(|()| completion.id());
                    }
                })
                .unwrap();
            }
        };
        let ((), received) = tokio::join!(sending, other.recv());
        assert!(*received.unwrap().1 == bytes);
    });
}

#[test]
fn a_send_to_oneself_never_waits() {
    run(async {
        let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
        let me = endpoint.connect_address(&endpoint.address()).await.unwrap();
        while endpoint.try_send(me, &[0; 4000]).is_ok() {}
        assert_eq!(kind(endpoint.send(me, &[0; 4000]).await), ErrorKind::WouldBlock);
    });
}

#[test]
fn the_outcome_of_a_forgotten_call_does_not_pass_for_the_next() {
    run(async {
        let [mut owner, mut user] = [(); 2].map(|()| Endpoint::new_with(&sleepy()).unwrap());
        let words = [1_u64, 2].map(u64::to_ne_bytes).concat();
        let region = owner.expose(words, Access::all()).unwrap();
        let (address, key) = (owner.address(), region.key());
        tokio::spawn(async move { owner.recv().await });
        let peer = user.connect_address(&address).await.unwrap();

        let mut forgotten = Box::pin(user.atomic(peer, &key, 0, Op::Add(10)));
        assert!(cancel_after(1, &mut forgotten).await.is_none());
        std::mem::forget(forgotten);
        assert_eq!(user.atomic(peer, &key, 8, Op::Load).await.unwrap(), 2);
    });
}

#[test]
fn a_call_that_may_not_wait_does_not_wait_for_a_full_backlog() {
    use nix::sys::socket::{Backlog, listen};
    use std::os::unix::net::{UnixListener, UnixStream};

    let folder = system::Folder::new();
    let path = folder.path("socket");
    let door = UnixListener::bind(&path).unwrap();
    listen(&door, Backlog::new(0).unwrap()).unwrap();
    let _first = UnixStream::connect(&path).unwrap();
    run(async {
        let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
        let called = cancel_after(1, endpoint.connect_timeout(&path, Duration::ZERO)).await;
        assert_eq!(kind(called.expect("it waits")), ErrorKind::WouldBlock);
    });
}

#[test]
fn aborting_a_peer_that_does_not_read_ends_its_started_sends() {
    let deaf = role("deaf", |name| {
        let mut endpoint = fastbox::Endpoint::new().unwrap();
        let server = endpoint.connect(name).unwrap();
        endpoint.send(server, "ready").unwrap();
        park();
    });
    run(async {
        let name = unique_name();
        let mut endpoint = Endpoint::bind(&name).unwrap();
        let _child = deaf.start(&name);
        let (peer, _) = endpoint.recv().await.unwrap();
        endpoint.start_send(peer, vec![0; 32 << 20]).unwrap();
        endpoint.abort(peer).unwrap();
        assert!(endpoint.wait(PATIENCE).await.unwrap());
        let reported = endpoint.progress(|_, event| match event {
            Event::Done(done) => fails(done.result(), ErrorKind::Closed, &["aborted"]),
            event => panic!("{event:?}"),
        });
        assert_eq!(reported.unwrap(), 1);
    });
}

//! Sleeping and waking: in `wait`, in epoll, by a waker and under signals.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastbox::{Endpoint, ErrorKind, Event, Link};

use crate::common::facilities::Facility;
use crate::common::system::{Watcher, cpu_time, once_asleep, start_signal_storm};
use crate::common::{PATIENCE, alone, kind, role};
use crate::{
    admit, admit_deaf, assert_echoes, deaf, echo, endpoint, fill, join, message, small_rings,
};

#[test]
fn an_endpoint_can_be_driven_from_epoll() {
    const PEERS: usize = 4;
    const MESSAGES: usize = 100;
    let echoes = role("echoes", echo);
    for trigger in Watcher::TRIGGERS {
        let mut endpoint = endpoint();
        let watcher = Watcher::new(&endpoint, trigger);
        let mut children = Some([(); PEERS].map(|()| echoes.start(endpoint.address())));
        let (mut echoed, mut done, mut left) = (0, 0, 0);
        while left < PEERS {
            if endpoint.arm() {
                watcher.sleep();
            }
            let handled = endpoint.progress(|context, event| match event {
                Event::Joined(peer) => {
                    (0..MESSAGES).for_each(|number| _ = context.start_send(peer, message(number)))
                }
                Event::Message(..) => echoed += 1,
                Event::Done(completion) => done += completion.result().map(|()| 1).unwrap(),
                Event::Left(..) => left += 1,
                other => panic!("{other:?}"),
            });
            handled.unwrap();
            children.take_if(|_| echoed.min(done) == PEERS * MESSAGES);
        }
        assert_eq!(endpoint.stats().sleeps(), 0);
    }
}

#[test]
fn a_program_that_never_makes_progress_can_sleep_too() {
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let watcher = Watcher::new(&endpoint, Watcher::TRIGGERS[0]);
    let (peer, _child) = admit(&mut endpoint, &echoes);
    assert!(!endpoint.arm(), "the join is news");
    assert!((0..5).any(|_| endpoint.arm()) && !watcher.is_readable());
    endpoint.send(peer, "ping").unwrap();
    watcher.sleep();
    assert!(!endpoint.arm());
    assert_eq!(&*endpoint.try_recv().unwrap().1, b"ping");
}

#[test]
fn arming_for_one_thing_swallows_no_wake_up_for_another() {
    let obedient = role("obedient", |address| {
        let mut link = Link::from_parent().unwrap();
        let (mut endpoint, parent) = join(address);
        while let Ok(order) = link.recv() {
            match &*order {
                b"send" => endpoint.send(parent, "news").unwrap(),
                _ => while endpoint.try_recv().is_ok() {},
            }
            link.send("done").unwrap();
        }
    });
    let mut endpoint = endpoint();
    let watcher = Watcher::new(&endpoint, Watcher::TRIGGERS[0]);
    let (mut link, _child) = obedient.link(endpoint.address());
    assert!(endpoint.wait(PATIENCE).unwrap());
    let peer = endpoint.peers().next().unwrap();
    link.send("receive").and_then(|()| link.recv()).unwrap();
    for order in ["send", "receive"] {
        while {
            fill(&mut endpoint, peer, b"x");
            endpoint.progress(|_, _| {}).unwrap();
            !(endpoint.arm() && endpoint.arm_send(peer))
        } {}
        // As if it came between the two calls.
        link.send(order).and_then(|()| link.recv()).unwrap();
        let is_safe = if order == "send" { endpoint.arm_send(peer) } else { endpoint.arm() };
        assert!(!is_safe || watcher.is_readable(), "it would sleep though the peer did {order}");
    }
}

#[test]
fn a_waker_ends_the_present_or_the_next_wait() {
    let deaf = role("deaf", deaf);
    let mut endpoint = endpoint();
    let (peer, _child) = admit_deaf(&mut endpoint, &deaf);
    let (waker, watcher) =
        (endpoint.waker().unwrap(), Watcher::new(&endpoint, Watcher::TRIGGERS[0]));
    endpoint.progress(|_, _| {}).unwrap();
    assert_eq!(kind(once_asleep(|| waker.wake(), || endpoint.recv())), ErrorKind::Woken);
    assert_eq!(kind(once_asleep(|| waker.wake(), || endpoint.recv_from(peer))), ErrorKind::Woken);
    assert!(once_asleep(|| waker.wake(), || endpoint.wait(PATIENCE)).unwrap());
    assert!((0..5).any(|_| endpoint.arm()));
    once_asleep(|| waker.wake(), || watcher.sleep());
    assert!(!endpoint.arm());

    (0..1000).for_each(|_| waker.wake());
    assert_eq!(kind(endpoint.recv()), ErrorKind::Woken);
    assert!(!endpoint.wait(Duration::from_millis(1)).unwrap(), "they add up to one");
    drop(endpoint);
    waker.wake();
}

#[test]
fn no_wake_of_a_waker_is_lost() {
    let mut endpoint = Endpoint::new_with(&small_rings().spin(Duration::ZERO)).unwrap();
    let (waker, posted) = (endpoint.waker().unwrap(), AtomicUsize::new(0));
    let (seen, acknowledged) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let posted = &posted;
        scope.spawn(move || {
            for () in acknowledged {
                posted.fetch_add(1, Ordering::Relaxed);
                waker.wake();
            }
        });
        for round in 1..=2000 {
            seen.send(()).unwrap();
            assert!(endpoint.wait(PATIENCE).unwrap());
            assert_eq!(posted.load(Ordering::Relaxed), round);
        }
        drop(seen);
    });
}

#[test]
fn an_idle_endpoint_takes_under_one_percent_of_a_core() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    type Wait<'a> = &'a dyn Fn(&mut Endpoint, Duration) -> bool;
    const WAIT: Duration = Duration::from_millis(700);
    let (echoes, deaf) = (role("echoes", echo), role("deaf", deaf));
    alone(|| {
        let mut endpoint = endpoint();
        let (talker, _talker) = admit(&mut endpoint, &echoes);
        let others = [(); 4].map(|()| admit_deaf(&mut endpoint, &deaf));
        let stuck = others[0].0;
        endpoint.start_send(stuck, vec![0; 1 << 20]).unwrap();
        endpoint.progress(|_, _| {}).unwrap();
        // A message that is left unread must not keep the other two waits awake.
        let waits: [Wait<'_>; 3] = [
            &|endpoint, timeout| endpoint.wait(timeout).unwrap(),
            &|endpoint, timeout| endpoint.recv_from_timeout(stuck, timeout).is_ok(),
            &|endpoint, timeout| endpoint.send_timeout(stuck, "x", timeout).is_ok(),
        ];
        for (index, wait) in waits.into_iter().enumerate() {
            wait(&mut endpoint, Duration::from_millis(1));
            let before = cpu_time();
            assert!(!wait(&mut endpoint, WAIT));
            let used = cpu_time() - before;
            assert!(used < WAIT / 100, "wait {index} took {used:?}");
            endpoint.send(talker, "unread").unwrap();
        }
    });
}

#[test]
fn signals_cause_no_error_and_stretch_no_timeout() {
    let echoes = role("echoes", |address| {
        start_signal_storm();
        echo(address);
    });
    alone(|| {
        let mut endpoint = Endpoint::new_with(&small_rings().spin(Duration::ZERO)).unwrap();
        let signals = start_signal_storm();
        let (peer, child) = admit(&mut endpoint, &echoes);
        for bytes in (0..300).map(message) {
            endpoint.send(peer, &bytes).unwrap();
            assert!(*endpoint.recv().unwrap().1 == *bytes);
        }
        assert_echoes(&mut endpoint, peer);
        endpoint.progress(|_, _| {}).unwrap();
        let (timeout, start) = (Duration::from_millis(30), Instant::now());
        assert_eq!(kind(endpoint.recv_timeout(timeout)), ErrorKind::TimedOut);
        assert!(!endpoint.wait(timeout).unwrap());
        assert!(start.elapsed() >= 2 * timeout && signals.load(Ordering::Relaxed) > 0);
        child.kill();
        assert_eq!(kind(endpoint.send(peer, &vec![0; 1 << 20])), ErrorKind::PeerDied);
    });
}

#[test]
fn shutting_down_a_copy_of_the_descriptor_reaches_no_peer() {
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let (peer, _echoes) = admit(&mut endpoint, &echoes);
    let copy = UnixStream::from(endpoint.as_fd().try_clone_to_owned().unwrap());
    assert_eq!(copy.shutdown(Shutdown::Both).unwrap_err().raw_os_error(), Some(libc::ENOTSOCK));
    drop(copy);
    assert_echoes(&mut endpoint, peer);
}

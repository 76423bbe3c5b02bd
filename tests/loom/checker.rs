//! The checker itself: it finds what it claims to, and its system calls order no more than Linux's.

use std::sync::Arc;
use std::time::Duration;

use fastbox::model::{self, Checker};
use fastbox::{ErrorKind, Link};
use loom::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
#[should_panic(expected = "deadlock; process 0 waits for a peer; process 1 waits for a peer")]
fn finds_a_deadlock() {
    model::check(|| {
        let (mut left, mut right) = Link::pair().unwrap();
        model::spawn(move || right.recv());
        let _ = left.recv();
    });
}

#[test]
#[should_panic(expected = "deadlock")]
fn lets_no_timer_make_up_for_a_wake_up() {
    check(2, || {
        let (_sender, mut receiver) = channel();
        let _ = receiver.recv_timeout(SECOND);
    });
}

#[test]
#[should_panic(expected = "stale")]
fn orders_nothing_by_calls_that_find_nothing() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let (flag, has_run) = (Arc::new(AtomicBool::new(false)), Count::default());
        let (shared, counted) = (flag.clone(), has_run.clone());
        let other = model::spawn(move || {
            shared.store(true, Ordering::Relaxed);
            sender.arm();
            counted.add();
            sender
        });
        model::advance_clock(SECOND);
        assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
        assert!(has_run.get() == 0 || flag.load(Ordering::Relaxed), "stale");
        other.join();
    });
}

#[test]
fn explores_a_timeout_of_a_peer_that_is_only_slow() {
    let outcomes = [Count::default(), Count::default()];
    let counted = outcomes.clone();
    Checker::new().check(move || {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || (sender.send("late"), sender));
        counted[usize::from(receiver.recv_timeout(SECOND).is_ok())].add();
        sending.join();
    });
    assert!(outcomes.iter().all(|count| count.get() > 0));
}

#[test]
fn kills_before_between_and_after_two_sends() {
    let outcomes: [Count; 3] = Default::default();
    let counted = outcomes.clone();
    check(0, move || {
        let (mut sender, mut receiver) = channel();
        if model::spawn_mortal(move || send_all(&mut sender, &[8, 8])).join().is_none() {
            counted[std::iter::from_fn(|| receiver.recv().ok()).count()].add();
        }
    });
    assert!(outcomes.iter().all(|count| count.get() > 0));
}

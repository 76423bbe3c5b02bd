//! When a job comes back, and when it does not.

use std::time::Duration;

use fastbox::ErrorKind;
use fastbox::mpmc::{self, Receiver, Sender};

use crate::common::system::{Counter, once_asleep};
use crate::common::{PATIENCE, alone, eventually, kind, park, pattern, role, unique_name};
use crate::{identify, next, numbered};

#[test]
fn a_dropped_job_comes_back_ahead_of_new_messages_and_counts_its_attempts() {
    alone(|| {
        for len in [3, 5000, 50_000] {
            let (sender, receiver) = mpmc::channel().unwrap();
            sender.send(&pattern(1, len)).unwrap();
            sender.send("later").unwrap();
            drop(sender);
            for attempt in 1..=3 {
                let job = receiver.try_take().unwrap();
                assert!(job.attempt() == attempt && *job == pattern(1, len));
            }
            let job = receiver.try_take().unwrap();
            assert_eq!(next(&receiver), "later");
            assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
            job.done();
            assert_eq!(kind(receiver.try_take()), ErrorKind::Closed);
        }
    });
}

#[test]
fn a_long_message_that_outlives_its_claim_never_changes() {
    alone(|| {
        let (sender, receiver) = mpmc::channel().unwrap();
        sender.send(&pattern(1, 50_000)).unwrap();
        let (message, claim) = receiver.take().unwrap().into_parts();
        drop(claim);
        assert_eq!(kind(receiver.try_take()), ErrorKind::WouldBlock);
        drop(message);
        let (message, claim) = receiver.try_take().unwrap().into_parts();
        assert_eq!(claim.attempt(), 2);
        claim.done();
        sender.send(&pattern(2, 50_000)).unwrap();
        drop(sender);
        assert!(next(&receiver) == pattern(2, 50_000) && message == pattern(1, 50_000));
        assert_eq!(kind(receiver.try_recv()), ErrorKind::Closed);
    });
}

#[test]
fn a_held_job_takes_no_capacity() {
    let config = fastbox::Config::new().channel_capacity(100_000);
    let (sender, receiver) = mpmc::channel_with(&config).unwrap();
    let hold = |n| (sender.try_send(&numbered(0, n)).unwrap(), receiver.try_take().unwrap()).1;
    let jobs: Vec<_> = (0..3000).map(hold).collect();
    assert!(jobs.iter().zip(0..).all(|(job, number)| identify(job) == (0, number)));
    drop((jobs, sender));
    let mut again: Vec<_> = receiver.iter().map(|message| identify(&message.unwrap()).1).collect();
    again.sort_unstable();
    assert!(again.into_iter().eq(0..3000));
}

#[test]
fn when_the_holder_of_the_last_job_dies_a_sleeping_receiver_gets_it_and_then_the_end() {
    let holds = role("holds", |argument| {
        let (name, counter) = argument.split_once(' ').unwrap();
        let _job = Receiver::connect(name).unwrap().take().unwrap();
        Counter::open(counter).set(1);
        park();
    });
    for len in [10, 100_000] {
        let (name, taken) = (unique_name(), Counter::new());
        let (sender, receiver) = (Sender::bind(&name).unwrap(), Receiver::connect(&name).unwrap());
        sender.send(&pattern(0, len)).unwrap();
        let holder = holds.start(format!("{name} {}", taken.path()));
        eventually(|| taken.get() == 1);
        drop(sender);
        // A holder that is only stopped keeps its job.
        holder.stop();
        assert_eq!(kind(receiver.take_timeout(Duration::from_millis(150))), ErrorKind::TimedOut);
        let job = once_asleep(|| holder.kill(), || receiver.take_timeout(PATIENCE)).unwrap();
        assert!(job.attempt() == 2 && *job == pattern(0, len));
        let end = once_asleep(|| job.done(), || receiver.recv_timeout(PATIENCE));
        assert_eq!(kind(end), ErrorKind::Closed);
    }
}

#[test]
fn a_job_that_kills_its_holders_can_be_set_aside() {
    let dies = role("dies", |name| {
        let _job = Receiver::connect(name).unwrap().take().unwrap();
        // SAFETY: this takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    });
    let name = unique_name();
    let sender = Sender::bind(&name).unwrap();
    sender.send("poison").unwrap();
    (0..3).for_each(|_| assert!(!dies.start(&name).status().success()));
    let job = Receiver::connect(&name).unwrap().take_timeout(PATIENCE).unwrap();
    assert!(job.attempt() == 4 && *job == "poison");
}

#[test]
fn a_receiver_that_is_never_idle_still_gets_a_dead_holders_job() {
    let holds = role("holds", |name| std::mem::forget(Receiver::connect(name).unwrap().take()));
    let name = unique_name();
    let (sender, receiver) = (Sender::bind(&name).unwrap(), Receiver::connect(&name).unwrap());
    sender.send("orphan").unwrap();
    holds.start(&name).succeeds();
    eventually(|| (sender.send("other").unwrap(), next(&receiver)).1 == "orphan");
}

//! Channels with many senders and receivers.
//!
//! Under the model a message of up to 64 bytes is short, and a small segment has 128 bytes. Each
//! process has a half of its own, from `reopen`. A death there is found by a timer, so models with a
//! kill let timers fire. The others do not, so that a lost wake-up is a deadlock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastbox::model::{self, Checker};
use fastbox::mpmc::{self, Receiver, Sender};
use fastbox::{Config, ErrorKind, Pool};

use crate::support::{Count, buffer, check, kind, message};

const SHORT: usize = 8;
/// Two of these fill a small segment.
const HALF_SEGMENT: usize = 40;
const LONG: usize = 72;

fn check_with_timers(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    Checker::new().preemptions(preemptions).check(model);
}

/// A channel that holds messages of these lengths, numbered from 0.
fn channel(config: &Config, lengths: &[usize]) -> (Sender, Receiver) {
    model::unexplored(|| {
        let (sender, receiver) = mpmc::channel_with(config).unwrap();
        lengths.iter().enumerate().for_each(|(n, &len)| sender.send(&message(n, len)).unwrap());
        (sender, receiver)
    })
}

/// Two receivers of a channel whose sender has left these messages behind.
fn receivers(lengths: &[usize]) -> (Receiver, Receiver) {
    model::unexplored(|| {
        let (_, receiver) = channel(&Config::new(), lengths);
        (receiver.reopen().unwrap(), receiver)
    })
}

/// Checks every byte of a message, and returns its number.
fn number(bytes: &[u8]) -> usize {
    let number = usize::from(bytes[0]) / 31;
    assert_eq!(bytes, message(number, bytes.len()), "a torn message");
    number
}

fn drain(receiver: &Receiver) -> Vec<usize> {
    receiver.iter().map(|received| number(&received.unwrap())).collect()
}

fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn a_sleeping_receiver_gets_each_message_and_the_end() {
    for (preemptions, lengths) in [(2, [SHORT, SHORT]), (1, [LONG, HALF_SEGMENT])] {
        check(preemptions, move || {
            let (sender, receiver) = channel(&Config::new(), &[]);
            let receiving = model::spawn(move || {
                (0..2).for_each(|n| assert_eq!(number(&receiver.recv().unwrap()), n));
                receiver
            });
            (0..2).for_each(|n| sender.send(&message(n, lengths[n])).unwrap());
            let receiver = receiving.join().unwrap();
            drop(sender);
            assert_eq!(kind(receiver.recv()), ErrorKind::Closed);
        });
    }
}

#[test]
fn a_header_arrives_with_its_body() {
    check(2, || {
        let (sender, receiver) = channel(&Config::new(), &[]);
        let body = model::unexplored(|| buffer(&Pool::new().unwrap(), 1, SHORT));
        let receiving = model::spawn(move || {
            let received = receiver.recv().unwrap();
            assert_eq!((number(received.header()), number(&received)), (0, 1));
        });
        sender.send((&message(0, SHORT), &body)).unwrap();
        receiving.join();
    });
}

#[test]
fn a_sender_that_waits_for_room_is_woken() {
    for len in [SHORT, LONG] {
        check(2, move || {
            let (sender, receiver) = channel(&Config::new().channel_capacity(16), &[len]);
            let sending = model::spawn(move || (sender.send(&message(1, len)).unwrap(), sender));
            assert_eq!(number(&receiver.recv().unwrap()), 0);
            let _sender = sending.join();
            assert_eq!(number(&receiver.try_recv().unwrap()), 1);
        });
    }
}

#[test]
fn two_receivers_share_short_and_long_messages_across_a_jump() {
    check(1, || {
        let (one, other) = receivers(&[HALF_SEGMENT, LONG, HALF_SEGMENT]);
        let second = model::spawn(move || drain(&other));
        let (first, second) = (drain(&one), second.join().unwrap());
        assert!(first.is_sorted() && second.is_sorted());
        assert_eq!(sorted([first, second].concat()), [0, 1, 2]);
    });
}

#[test]
fn a_slow_receiver_is_not_misled_by_a_segment_that_is_used_again() {
    check(1, || {
        let (sender, receiver) = channel(&Config::new(), &[HALF_SEGMENT; 4]);
        let slow = model::unexplored(|| receiver.reopen().unwrap());
        let slow = model::spawn(move || number(&slow.try_recv().unwrap()));
        let mut all: Vec<_> = (0..3).map(|_| number(&receiver.try_recv().unwrap())).collect();
        sender.send(&message(4, HALF_SEGMENT)).unwrap();
        all.push(slow.join().unwrap());
        drop(sender);
        assert_eq!(sorted([all, drain(&receiver)].concat()), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_slow_receiver_does_not_call_new_bytes_at_its_old_head_corrupt() {
    check(1, || {
        let lengths = [SHORT, HALF_SEGMENT, HALF_SEGMENT, HALF_SEGMENT, HALF_SEGMENT];
        let (sender, receiver) = channel(&Config::new(), &lengths);
        let slow = model::unexplored(|| {
            let slow = receiver.reopen().unwrap();
            assert_eq!(number(&slow.try_recv().unwrap()), 0);
            slow
        });
        let slow = model::spawn(move || number(&slow.try_recv().unwrap()));
        // On the sender's thread, this receiver's fences would stand in for the sender's own.
        let fast = model::spawn(move || {
            (0..3).for_each(|_| drop(receiver.try_recv().unwrap()));
            receiver
        });
        let _receiver = fast.join();
        // This covers the place of the first segment's second header.
        sender.send(&message(5, HALF_SEGMENT)).unwrap();
        assert!(slow.join().unwrap() > 0);
    });
}

#[test]
fn the_second_owner_of_a_lane_finds_it_set_up() {
    check(0, || {
        let (first, receiver) = channel(&Config::new(), &[]);
        let second = model::unexplored(|| first.reopen().unwrap());
        let senders = [(first, 0), (second, 1)];
        let sending = senders.map(|(one, n)| model::spawn(move || one.send(&message(n, SHORT))));
        sending.into_iter().for_each(|sender| sender.join().unwrap().unwrap());
        assert_eq!(sorted(model::unexplored(|| drain(&receiver))), [0, 1]);
    });
}

#[test]
fn a_lane_passes_from_one_sender_to_the_next() {
    check(2, || {
        let (first, receiver) = channel(&Config::new(), &[SHORT]);
        let second = model::unexplored(|| first.reopen().unwrap());
        let leaving = model::spawn(move || first.send(&message(1, SHORT)).unwrap());
        second.send(&message(2, SHORT)).unwrap();
        leaving.join();
        drop(second);
        assert_eq!(sorted(model::unexplored(|| drain(&receiver))), [0, 1, 2]);
    });
}

#[test]
fn a_job_that_is_dropped_or_done_wakes_the_other_receiver() {
    for (preemptions, len, finishes) in [(2, SHORT, true), (1, SHORT, false), (1, LONG, false)] {
        check(preemptions, move || {
            let (one, other) = receivers(&[len]);
            let second = model::spawn(move || drain(&other).len());
            let done = one.try_take().ok().filter(|_| finishes).map(mpmc::Job::done);
            assert_eq!(second.join().unwrap() + usize::from(done.is_some()), 1);
        });
    }
}

/// Every send that returned arrives, at most one more does, and a successor carries on in the lane.
fn kill_a_sender(preemptions: usize, before: &'static [usize], len: usize) {
    check_with_timers(preemptions, move || {
        let (doomed, receiver) = channel(&Config::new(), before);
        let (successor, sent) = (model::unexplored(|| doomed.reopen().unwrap()), Count::default());
        let counted = sent.clone();
        let sending = model::spawn_mortal(move || {
            doomed.send(&message(before.len(), len)).unwrap();
            counted.add();
        });
        let mut all: Vec<_> = receiver.try_recv().iter().map(|it| number(it)).collect();
        sending.join();
        model::unexplored(|| {
            model::advance_clock(Duration::from_secs(1));
            successor.send(&message(7, SHORT)).unwrap();
            drop(successor);
            all.extend(drain(&receiver));
        });
        assert_eq!(all.pop(), Some(7));
        assert!(all.iter().copied().eq(0..all.len()));
        assert!((sent.get()..=1).contains(&(all.len() - before.len())));
    });
}

#[test]
fn kill_of_a_sender_of_its_first_message() {
    kill_a_sender(1, &[], SHORT);
}

#[test]
fn kill_of_a_sender_that_jumps() {
    kill_a_sender(1, &[HALF_SEGMENT; 2], HALF_SEGMENT);
}

#[test]
fn kill_of_a_sender_of_a_long_message() {
    kill_a_sender(1, &[], LONG);
}

#[test]
fn kill_of_a_sender_whose_receiver_sleeps() {
    check_with_timers(1, || {
        let (sender, receiver) = channel(&Config::new(), &[SHORT]);
        let sending = model::spawn_mortal(move || sender.send(&message(1, SHORT)).unwrap());
        let all = drain(&receiver);
        assert!(all == [0, 1] || all == [0] && sending.join().is_none());
    });
}

#[test]
fn kill_of_a_receiver_costs_at_most_the_message_that_it_claimed() {
    check_with_timers(1, || {
        let (doomed, receiver) = receivers(&[HALF_SEGMENT, HALF_SEGMENT, LONG]);
        model::unexplored(|| (0..2).for_each(|_| drop(doomed.recv())));
        let receiving = model::spawn_mortal(move || doomed.recv().map(|it| number(&it)).ok());
        let rest = drain(&receiver);
        match receiving.join() {
            Some(taken) => assert_eq!(sorted(rest.into_iter().chain(taken).collect()), [2]),
            None => assert!(rest.is_empty() || rest == [2]),
        }
    });
}

/// A mistake that a worker can make, and that the model must find.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bug {
    None,
    /// It calls `done` before it has done the work.
    FinishesEarly,
    /// It works on a job after it has given up the claim.
    WorksWithoutClaim,
}

/// The work on the one job is done at least once, and twice only if a worker has died.
fn kill_a_worker(len: usize, bug: Bug) {
    check_with_timers(1, move || {
        let (doomed, survivor) = receivers(&[len]);
        let (attempts, scratch) =
            (Arc::new(Mutex::new(Vec::new())), model::unexplored(crate::support::channel));
        let (noted, (mut output, _reader)) = (attempts.clone(), scratch);
        let working = model::spawn_mortal(move || {
            let Ok((bytes, claim)) = doomed.try_take().map(mpmc::Job::into_parts) else { return };
            let (attempt, mut claim) = (claim.attempt(), Some(claim));
            match bug {
                Bug::None => {}
                Bug::FinishesEarly => claim.take().unwrap().done(),
                Bug::WorksWithoutClaim => drop(claim.take()),
            }
            output.send(&[number(&bytes) as u8]).unwrap();
            noted.lock().unwrap().push(attempt);
            if let Some(claim) = claim {
                claim.done();
            }
        });
        if let Ok(bytes) = survivor.try_recv() {
            assert_eq!(number(&bytes), 0);
            attempts.lock().unwrap().push(1);
        }
        let was_killed = working.join().is_none();
        model::unexplored(|| {
            for job in survivor.jobs().map(Result::unwrap) {
                assert_eq!(number(&job), 0);
                attempts.lock().unwrap().push(job.attempt());
                job.done();
            }
        });
        let attempts = attempts.lock().unwrap();
        assert!(!attempts.is_empty(), "a job was lost");
        assert!(*attempts == [1] || was_killed, "two that live had one job");
        assert!(attempts.len() <= 2 && attempts.iter().all(|&it| it <= 2), "{attempts:?}");
    });
}

#[test]
fn kill_of_the_holder_of_a_short_job() {
    kill_a_worker(SHORT, Bug::None);
}

#[test]
fn kill_of_the_holder_of_a_long_job() {
    kill_a_worker(LONG, Bug::None);
}

#[test]
#[should_panic = "a job was lost"]
fn planted_bug_of_a_worker_that_finishes_early() {
    kill_a_worker(SHORT, Bug::FinishesEarly);
}

#[test]
#[should_panic = "two that live had one job"]
fn planted_bug_of_a_worker_without_a_claim() {
    kill_a_worker(SHORT, Bug::WorksWithoutClaim);
}

#[test]
fn kill_of_a_receiver_that_takes_a_job_on_offer_and_drops_it() {
    check_with_timers(1, || {
        let (doomed, survivor) = receivers(&[SHORT]);
        model::unexplored(|| drop(doomed.take()));
        let taking = model::spawn_mortal(move || drop(doomed.try_take()));
        assert_eq!(drain(&survivor), [0]);
        taking.join();
    });
}

#[test]
fn a_lent_cell_is_not_used_again_while_its_sender_reads_it() {
    check(1, || {
        let (sender, receiver) = channel(&Config::new(), &[]);
        let (other, frame) = model::unexplored(|| {
            let frame = buffer(&sender.pool(), 0, LONG);
            sender.send(&frame).unwrap();
            (sender.reopen().unwrap(), frame)
        });
        let reading = model::spawn(move || assert_eq!(number(&frame), 0));
        assert!(receiver.try_recv().unwrap().is_lent());
        other.send(&message(1, LONG)).unwrap();
        reading.join();
    });
}

#[test]
fn a_lent_cell_is_written_only_once_its_sender_has_let_go() {
    check(2, || {
        let (sender, receiver) = channel(&Config::new(), &[]);
        let (sent, received) = model::unexplored(|| {
            let frame = buffer(&sender.pool(), 0, LONG);
            sender.send(&frame).unwrap();
            (frame, receiver.recv().unwrap().into_buf().unwrap())
        });
        let reading = model::spawn(move || assert_eq!(number(&sent), 0));
        received.try_into_mut().iter_mut().for_each(|frame| frame.fill(0));
        reading.join();
    });
}

#[test]
fn kill_of_a_sender_that_hands_a_cell_over() {
    check_with_timers(1, || {
        let (doomed, receiver) = channel(&Config::new(), &[]);
        let sending = model::spawn_mortal(move || {
            let mut frame = doomed.pool().alloc(LONG).unwrap();
            frame.copy_from_slice(&message(0, LONG));
            doomed.send(&frame.into_handover()).unwrap();
        });
        let was_killed = sending.join().is_none();
        model::unexplored(|| match receiver.recv() {
            Ok(frame) => assert_eq!(number(&frame.into_buf().unwrap().try_into_mut().unwrap()), 0),
            Err(end) => assert!(was_killed && end.kind() == ErrorKind::Closed),
        });
    });
}

#[test]
fn kill_of_a_member_that_moves_an_unused_lane_out_of_its_large_segment() {
    check_with_timers(1, || {
        // Only a large segment takes such a record after the first has filled a small one.
        let (first, receiver) = channel(&Config::new(), &[64; 2]);
        let (successor, doomed) = model::unexplored(|| {
            (0..2).for_each(|_| drop(receiver.recv().unwrap()));
            (first.reopen().unwrap(), receiver.reopen().unwrap())
        });
        model::unexplored(|| drop(first));
        model::advance_clock(Duration::from_secs(1));
        model::spawn_mortal(move || assert_eq!(kind(doomed.try_recv()), ErrorKind::WouldBlock))
            .join();
        model::unexplored(|| {
            model::advance_clock(Duration::from_secs(1));
            assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
            (0..3).for_each(|n| successor.send(&message(n, HALF_SEGMENT)).unwrap());
            drop(successor);
            assert_eq!(drain(&receiver), [0, 1, 2]);
        });
    });
}

//! What arrives, and in which order.

use std::collections::HashMap;
use std::io::IoSlice;
use std::thread;

use fastbox::mpmc::{self, Receiver, Sender};
use fastbox::{ErrorKind, Pool};

use crate::common::{aligned_frame, assert_aligned_frame, kind, pattern, role, unique_name};
use crate::{identify, next, numbered};

#[test]
fn every_length_arrives_whole_and_in_order_as_a_message_and_as_a_job() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let lengths =
        || (0..130).chain([248, 256, 257, 8184, 8191, 8192, 8193, 16_384, 16_385, 3 << 20]);
    for round in 0..4 {
        lengths().for_each(|len| sender.send((len as u8, &pattern(round, len))).unwrap());
    }
    for round in 0..4 {
        for len in lengths() {
            let message = if round % 2 == 0 {
                next(&receiver)
            } else {
                let (message, claim) = receiver.try_take().unwrap().into_parts();
                claim.done();
                message
            };
            assert!(message == pattern(round, len) && message.tag() == len as u8, "{len} bytes");
            assert_eq!(message.as_ptr().addr() % 8, 0);
        }
    }
    assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
}

#[test]
fn pieces_are_joined_and_a_buffer_keeps_its_header_and_its_alignment() {
    let ((sender, receiver), pool) = (mpmc::channel().unwrap(), Pool::new().unwrap());
    sender.send(&[IoSlice::new(b"in "), IoSlice::new(b""), IoSlice::new(b"pieces")]).unwrap();
    assert_eq!(next(&receiver), "in pieces");
    for (len, align) in [(1, 64), (8187, 4096), (8188, 4096), (100_000, 4096)] {
        sender.send((9, ("title", &aligned_frame(&pool, len, align)))).unwrap();
        // The second attempt reads the job's own copy.
        for _ in 0..2 {
            let job = receiver.take().unwrap();
            assert_aligned_frame(&job, len, align);
            assert_eq!((job.tag(), job.header(), job.is_lent()), (9, &b"title"[..], false));
        }
        sender.send(&next(&receiver)).unwrap();
        let forwarded = next(&receiver);
        assert_aligned_frame(&forwarded, len, align);
        assert_eq!((forwarded.tag(), forwarded.header()), (9, &b"title"[..]));
    }
}

#[test]
fn a_handover_is_copied_and_sent_once() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let mut buffer = Pool::new().unwrap().alloc(20_000).unwrap();
    buffer.fill(7);
    let handover = buffer.into_handover();
    sender.send(&handover).unwrap();
    assert_eq!(kind(sender.send(&handover)), ErrorKind::InvalidInput);
    assert!(next(&receiver).into_buf().unwrap()[..] == [7; 20_000] && receiver.try_recv().is_err());
}

#[test]
fn reservations_take_their_place_when_they_are_committed() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let [mut long, mut shortened, mut short, abandoned] =
        [50_000, 50_000, 5, 50_000].map(|len| sender.reserve(len).unwrap());
    long.copy_from_slice(&pattern(1, 50_000));
    long.set_tag(3);
    shortened.truncate(2);
    shortened.copy_from_slice(b"ab");
    short.copy_from_slice(b"short");
    sender.send("first").unwrap();
    drop(abandoned);
    [short, shortened, long].into_iter().for_each(|it| it.commit().unwrap());
    drop(sender);
    let received: Vec<_> = receiver.iter().map(Result::unwrap).collect();
    assert!(received[0] == "first" && received[1] == "short" && received[2] == "ab");
    assert!(received[3] == pattern(1, 50_000) && received[3].tag() == 3 && received.len() == 4);
}

#[test]
fn processes_and_threads_share_the_messages_and_each_senders_order_holds() {
    const SENDERS: u64 = 10;
    const EACH: u64 = 1500;
    let sends = role("sends", |argument| {
        let (name, id) = argument.split_once(' ').unwrap();
        let sender = Sender::connect(name).unwrap();
        (0..EACH).for_each(|number| sender.send(&numbered(id.parse().unwrap(), number)).unwrap());
    });
    let (name, config) = (unique_name(), fastbox::Config::new().channel_capacity(1 << 20));
    let binder = Sender::bind_with(&name, &config).unwrap();
    let shared = Receiver::connect(&name).unwrap();
    let halves = [shared.clone(), Receiver::connect(&name).unwrap()];
    let receive = |receiver: &Receiver, takes: bool| {
        let (mut last, mut all) = (HashMap::new(), Vec::new());
        loop {
            let found = match takes {
                true => receiver.take().map(|job| (identify(&job), job.done()).0),
                false => receiver.recv().map(|message| identify(&message)),
            };
            let Ok((id, number)) = found else {
                break (assert_eq!(kind(found), ErrorKind::Closed), all).1;
            };
            assert!(last.insert(id, number) < Some(number));
            all.push((id, number));
        }
    };
    let mut all: Vec<_> = thread::scope(|scope| {
        let threads = [(&shared, true), (&shared, false), (&halves[0], false), (&halves[1], true)]
            .map(|(receiver, takes)| scope.spawn(move || receive(receiver, takes)));
        let senders: Vec<_> = (0..SENDERS).map(|id| sends.start(format!("{name} {id}"))).collect();
        senders.into_iter().for_each(|child| child.succeeds());
        drop(binder);
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    all.sort_unstable();
    assert!(all.into_iter().eq((0..SENDERS).flat_map(|id| (0..EACH).map(move |n| (id, n)))));
}

#[test]
fn clones_of_a_sender_keep_one_order() {
    let (sender, receiver) = mpmc::channel().unwrap();
    for number in 0..200 {
        let clone = sender.clone();
        thread::spawn(move || clone.send(&numbered(0, number)).unwrap()).join().unwrap();
    }
    (0..200).for_each(|number| assert_eq!(identify(&next(&receiver)), (0, number)));
}

#[test]
fn a_quiet_sender_is_served_within_a_few_messages_of_a_flood() {
    let (flood, receiver) = mpmc::channel().unwrap();
    let quiet = flood.reopen().unwrap();
    (0..10_000).for_each(|_| flood.send("flood").unwrap());
    for _ in 0..20 {
        quiet.send("quiet").unwrap();
        assert!((0..64).any(|_| next(&receiver) == "quiet"));
    }
}

#[test]
fn thousands_of_long_messages_are_kept_after_both_halves_have_gone() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let keep = |number| (sender.send(&pattern(number, 9000)).unwrap(), next(&receiver)).1;
    let kept: Vec<_> = (0..5000).map(keep).collect();
    drop((sender, receiver));
    assert!(kept.iter().zip(0..).all(|(message, number)| *message == pattern(number, 9000)));
}

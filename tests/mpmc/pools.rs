//! Buffers that lie in a channel's memory.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use fastbox::mpmc::{self, Receiver, Sender};
use fastbox::{Buf, ErrorKind, Link};

use crate::common::system::{fork, holdings};
use crate::common::{
    aligned_frame, alone, assert_aligned_frame, eventually, fails, frozen, park, pattern, role,
    unique_name,
};
use crate::{memory_of, next};

const LEN: usize = 1 << 20;

fn next_buf(receiver: &Receiver) -> Buf {
    next(receiver).into_buf().unwrap()
}

/// Sends other messages of that length, which would take any cell that is free.
fn reuse_free_cells(sender: &Sender, receiver: &Receiver) {
    (0..4).for_each(|_| sender.send(&pattern(99, LEN)).unwrap());
    (0..4).for_each(|_| assert!(next(receiver) == pattern(99, LEN)));
}

/// Lets the channel look for the dead and give unused pages back.
fn memory_falls_below(bytes: usize, sender: &Sender, receiver: &Receiver) {
    eventually(|| receiver.try_recv().is_err() && memory_of(sender) < bytes);
}

#[test]
fn a_buffer_is_lent_once_and_stays_whole_for_its_sender() {
    alone(|| {
        let (sender, receiver) = mpmc::channel().unwrap();
        let frame = aligned_frame(&sender.pool(), LEN, 1024);
        (0..2).for_each(|_| sender.send((7, &frame)).unwrap());
        assert!(memory_of(&sender) < 5 * LEN / 2);
        for is_lent in [true, false] {
            let message = next(&receiver);
            assert_eq!((message.is_lent(), message.tag()), (is_lent, 7));
            assert_aligned_frame(&message, LEN, 1024);
            assert_eq!(message.into_buf().unwrap().try_into_mut().is_err(), is_lent);
        }
        reuse_free_cells(&sender, &receiver);
        memory_falls_below(3 * LEN / 2, &sender, &receiver);
        assert_aligned_frame(&frame, LEN, 1024);
        drop(frame.try_into_mut().expect_err("it has been lent"));
        memory_falls_below(LEN / 2, &sender, &receiver);
    });
}

#[test]
fn what_cannot_be_lent_is_copied() {
    let ((sender, receiver), (other, others)) =
        (mpmc::channel().unwrap(), mpmc::channel().unwrap());
    let ((mut link, mut peer), bytes) = (Link::pair().unwrap(), pattern(1, 100_000));
    let frame = frozen(&sender.pool(), &bytes);
    sender.send(("header", &frame)).unwrap();
    sender.send(&frame.slice(64..)).unwrap();
    sender.send(&frame.slice(..8192)).unwrap();
    other.send(&frame).unwrap();
    link.send(&frame).unwrap();
    let received = [next(&receiver), next(&receiver), next(&receiver), next(&others)];
    assert_eq!(received[0].header(), b"header");
    let expected = [&bytes[..], &bytes[64..], &bytes[..8192], &bytes[..], &bytes[..]];
    for (message, bytes) in received.into_iter().chain([peer.recv().unwrap()]).zip(expected) {
        assert!(!message.is_lent() && message == bytes);
    }
    sender.send(&frame.slice(..9000)).unwrap();
    let start = next(&receiver);
    assert!(start.is_lent() && start == bytes[..9000]);
    fails(sender.pool().alloc_aligned(1, 1 << 20), ErrorKind::InvalidInput, &["alignment", "page"]);
}

#[test]
fn a_handover_goes_round_for_ever_in_one_cell() {
    alone(|| {
        let (sender, receiver) = mpmc::channel().unwrap();
        let mut frame = sender.pool().alloc(100).unwrap();
        frame.fill(0);
        frame.resize(LEN).unwrap();
        for _ in 0..1000 {
            frame[0] = frame[0].wrapping_add(1);
            let handover = frame.into_handover();
            sender.send(&handover).unwrap();
            frame = next_buf(&receiver).try_into_mut().unwrap();
            fails(sender.send(&handover), ErrorKind::InvalidInput, &["has been sent"]);
        }
        assert_eq!(frame[..2], [(1000 % 256) as u8, 0]);
        assert!(memory_of(&sender) < LEN / 2, "a copy has touched every page");

        drop(receiver);
        let handover = frame.into_handover();
        fails(sender.send(&handover), ErrorKind::Closed, &[]);
        assert_eq!(handover.take_back().unwrap()[0], (1000 % 256) as u8);
    });
}

#[test]
fn a_job_that_is_not_done_cannot_be_changed() {
    let (sender, receiver) = mpmc::channel().unwrap();
    sender.send(&pattern(1, LEN)).unwrap();
    let (message, claim) = receiver.take().unwrap().into_parts();
    message.into_buf().unwrap().try_into_mut().unwrap().fill(0);
    drop(claim);
    let (message, claim) = receiver.take().unwrap().into_parts();
    drop(claim);
    message.into_buf().unwrap().try_into_mut().unwrap().fill(0);
    assert!(next(&receiver) == pattern(1, LEN));
}

#[test]
fn a_lent_buffer_outlives_its_sender_and_a_dead_one_pins_nothing() {
    let sending = role("sending", |name| {
        let sender = Sender::connect(name).unwrap();
        let frames = [1, 2].map(|seed| frozen(&sender.pool(), &pattern(seed, LEN)));
        sender.send(&frames[0]).unwrap();
        park();
    });
    alone(|| {
        let name = unique_name();
        let (receiver, child) = (Receiver::bind(&name).unwrap(), sending.start(&name));
        let (sender, frame) = (Sender::connect(&name).unwrap(), next_buf(&receiver));
        child.kill();
        memory_falls_below(3 * LEN / 2, &sender, &receiver);
        assert!(frame.try_into_mut().unwrap()[..] == pattern(1, LEN));
        memory_falls_below(LEN / 2, &sender, &receiver);
    });
}

#[test]
fn thousands_are_kept_with_no_descriptor_or_mapping_for_each() {
    alone(|| {
        let (sender, receiver) = mpmc::channel().unwrap();
        let (pool, before) = (sender.pool(), holdings());
        let keep = |seed| {
            let frame = frozen(&pool, &pattern(seed, 9000));
            sender.send(&frame).unwrap();
            (frame, next_buf(&receiver))
        };
        let kept: Vec<_> = (0..5000).map(keep).collect();
        let after = holdings();
        assert!(after.0 < before.0 + 30 && after.1 < before.1 + 30, "{before:?} {after:?}");
        assert!((0..).zip(&kept).all(|(seed, (_, frame))| *frame == pattern(seed, 9000)));
        drop(kept);
        memory_falls_below(2 << 20, &sender, &receiver);
    });
}

#[test]
fn a_forked_child_reads_on_after_its_parent_has_let_go() {
    alone(|| {
        let ((sender, receiver), (mut own, mut childs)) =
            (mpmc::channel().unwrap(), UnixStream::pair().unwrap());
        sender.send(&pattern(1, LEN)).unwrap();
        let frames = [next_buf(&receiver), frozen(&sender.pool(), &pattern(2, LEN))];
        let child = fork(|| {
            childs.read_exact(&mut [0]).unwrap();
            assert!(frames[0] == pattern(1, LEN) && frames[1] == pattern(2, LEN));
        });
        frames.into_iter().for_each(|it| drop(it.try_into_mut().expect_err("a child reads it")));
        reuse_free_cells(&sender, &receiver);
        memory_falls_below(5 * LEN / 2, &sender, &receiver);
        own.write_all(&[0]).unwrap();
        child.succeeds();
        drop(sender.pool().alloc(1));
        memory_falls_below(LEN / 2, &sender, &receiver);
    });
}

#[test]
fn a_forked_child_reads_on_after_its_parent_is_killed_and_its_job_is_offered() {
    let working = role("working", |name| {
        let (receiver, mut parent) =
            (Receiver::connect(name).unwrap(), Link::from_parent().unwrap());
        let mut socket = UnixStream::from(parent.recv().unwrap().take_fds().remove(0));
        let (frame, _job) = (next_buf(&receiver), receiver.take().unwrap());
        fork(|| {
            socket.read_exact(&mut [0]).unwrap();
            socket.write_all(&[u8::from(frame == pattern(1, LEN))]).unwrap();
        });
        parent.send("forked").unwrap();
        park();
    });
    let (name, (mut own, theirs)) = (unique_name(), UnixStream::pair().unwrap());
    let (sender, (mut link, child)) = (Sender::bind(&name).unwrap(), working.link(&name));
    link.send(fastbox::Parcel::new("", &[std::os::fd::AsFd::as_fd(&theirs).into()])).unwrap();
    drop(theirs);
    sender.send(&pattern(1, LEN)).and_then(|()| sender.send("a job")).unwrap();
    link.recv().unwrap();
    child.kill();
    let receiver = Receiver::connect(&name).unwrap();
    assert_eq!(next(&receiver), "a job");
    reuse_free_cells(&sender, &receiver);
    memory_falls_below(3 * LEN / 2, &sender, &receiver);
    let mut is_whole = [0];
    own.write_all(&[0]).and_then(|()| own.read_exact(&mut is_whole)).unwrap();
    assert_eq!(is_whole, [1]);
    memory_falls_below(LEN / 2, &sender, &receiver);
}

#[test]
fn a_child_that_closes_all_descriptors_and_joins_again_keeps_its_new_ones() {
    alone(|| {
        let name = unique_name();
        let (sender, receiver) = (Sender::bind(&name).unwrap(), Receiver::connect(&name).unwrap());
        let mut inherited = Some((receiver, frozen(&sender.pool(), b"pinned"), sender));
        let child = fork(|| {
            // SAFETY: nothing in this child uses its descriptors again.
            (3..1024).for_each(|fd| _ = unsafe { libc::close(fd) });
            let _halves = [(); 8].map(|()| Receiver::connect(&name).unwrap());
            let before = holdings().0;
            inherited = None;
            assert_eq!(holdings().0, before);
        });
        child.succeeds();
    });
}

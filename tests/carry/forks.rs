//! Borrowed buffers that a forked child goes on reading.

use std::io::{Read, Write, pipe};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use fastbox::{ErrorKind, Link, Parcel};

use crate::common::system::{fork, holdings, once_asleep};
use crate::common::{alone, kind, park, pattern, role};
use crate::{FRAME, frame, pool_of_one};

#[test]
fn a_frame_stays_out_until_the_child_drops_it_or_ends() {
    let borrower = role("borrower", |ending| {
        let mut parent = Link::from_parent().unwrap();
        let mut message = parent.recv().unwrap();
        let (mut buffers, mut orders) =
            (message.take_bufs(), std::fs::File::from(message.take_fds().remove(0)));
        fork(|| {
            // A grandchild inherits it too.
            orders.read_exact(&mut [0]).unwrap();
            fork(|| assert!(buffers[0] == pattern(1, FRAME))).succeeds();
            assert!(buffers[0] == pattern(1, FRAME));
            if ending == "drops" {
                buffers.clear();
                orders.read_exact(&mut [0]).unwrap_err();
            }
        });
        drop(buffers);
        parent.send("dropped").unwrap();
        parent.recv().unwrap_err();
    });
    for ending in ["drops", "exits"] {
        let ((mut link, _child), pool) = (borrower.link(ending), pool_of_one());
        let (orders, mut go) = pipe().unwrap();
        link.send(Parcel::new("", &[(&frame(&pool)).into(), orders.as_fd().into()])).unwrap();
        assert_eq!(link.recv().unwrap(), "dropped");
        assert_eq!(kind(pool.try_alloc(1)), ErrorKind::WouldBlock);
        once_asleep(|| go.write_all(&[1]).unwrap(), || pool.alloc(FRAME)).unwrap();
    }
}

#[test]
fn the_child_reads_on_after_its_parent_is_killed() {
    let borrower = role("borrower", |_| {
        let mut parent = Link::from_parent().unwrap();
        let mut message = parent.recv().unwrap();
        let mut socket = std::fs::File::from(message.take_fds().remove(0));
        let buffer = message.into_buf().unwrap();
        fork(|| {
            socket.read_exact(&mut [0]).unwrap();
            socket.write_all(&[u8::from(buffer == pattern(1, FRAME))]).unwrap();
        });
        parent.send("forked").unwrap();
        park();
    });
    let ((mut link, child), pool) = (borrower.link(""), pool_of_one());
    let (mut own, other) = std::os::unix::net::UnixStream::pair().unwrap();
    link.send(Parcel::new(&frame(&pool), &[other.as_fd().into()])).unwrap();
    drop(other);
    link.recv().unwrap();
    child.kill();
    assert_eq!(kind(link.recv()), ErrorKind::PeerDied);
    assert_eq!(kind(pool.try_alloc(1)), ErrorKind::WouldBlock);
    pool.trim();
    let mut is_whole = [0];
    own.write_all(&[1]).and_then(|()| own.read_exact(&mut is_whole)).unwrap();
    assert_eq!(is_whole, [1]);
    pool.alloc(FRAME).unwrap();
}

#[test]
fn a_child_holds_up_only_what_was_live_at_its_fork() {
    alone(|| {
        let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
        let mut borrow = || {
            sender.send(&frame(&pool)).unwrap();
            receiver.recv().unwrap().into_buf().unwrap()
        };
        drop(borrow());
        let (mut reader, mut writer) = pipe().unwrap();
        let child = fork(|| {
            assert_eq!(holdings().1, 0);
            reader.read_exact(&mut [0]).unwrap();
        });
        drop(borrow());
        // Nor does a program that is started hold anything up.
        let buffer = borrow();
        let mut command = Command::new("true");
        // SAFETY: the closure does nothing. It only makes this a fork.
        unsafe { command.pre_exec(|| Ok(())) }.status().unwrap();
        drop(buffer);
        pool.try_alloc(FRAME).unwrap();
        writer.write_all(&[1]).unwrap();
        child.succeeds();
    });
}

#[test]
fn nobody_writes_a_handover_that_a_child_can_read() {
    alone(|| {
        let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
        sender.send(&frame(&pool).try_into_mut().unwrap().into_handover()).unwrap();
        let mut buffer = Some(receiver.recv().unwrap().into_buf().unwrap());
        let (mut reader, mut writer) = pipe().unwrap();
        let child = fork(|| {
            reader.read_exact(&mut [0]).unwrap();
            let buffer = buffer.take().unwrap().try_into_mut().unwrap_err();
            let (mut left, mut right) = Link::pair().unwrap();
            left.try_send(&buffer).unwrap();
            let copy = right.recv().unwrap();
            assert!(!copy.is_lent() && copy == pattern(1, FRAME));
        });
        let buffer = buffer.unwrap().try_into_mut().unwrap_err();
        writer.write_all(&[1]).unwrap();
        child.succeeds();
        buffer.try_into_mut().unwrap().fill(0);
    });
}

#[test]
fn a_child_inherits_no_attachment_and_a_daemon_keeps_its_own_descriptors() {
    alone(|| {
        let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
        let (buffer, stdin) = (frame(&pool), std::io::stdin());
        sender.send(Parcel::new(&buffer, &[(&buffer).into(), stdin.as_fd().into()])).unwrap();
        sender.send(&buffer).unwrap();
        let mut all = Some((
            receiver.recv().unwrap(),
            receiver.recv().unwrap().into_buf().unwrap(),
            receiver,
        ));
        fork(|| {
            let (mut parcel, borrowed, receiver) = all.take().unwrap();
            // SAFETY: this process goes on to use none of its old descriptors.
            (3..200).for_each(|fd| _ = unsafe { libc::close(fd) });
            let own: Vec<_> = (3..200).map(|_| std::fs::File::open("/").unwrap()).collect();
            assert!(parcel.take_bufs().is_empty() && parcel.take_fds().is_empty());
            assert_eq!(kind(parcel.into_buf()), ErrorKind::Forked);
            drop((borrowed, receiver));
            assert!(own.iter().all(|file| file.metadata().is_ok()));
        })
        .succeeds();
        let (mut parcel, ..) = all.unwrap();
        assert!(parcel.take_bufs()[0] == pattern(1, FRAME) && parcel.take_fds().len() == 1);
    });
}

#[test]
fn a_child_cannot_send_a_handover_that_its_parent_may_write() {
    alone(|| {
        let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
        sender.send(&frame(&pool).try_into_mut().unwrap().into_handover()).unwrap();
        let mut buffer = Some(receiver.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap());
        fork(|| {
            let (mut left, _right) = Link::pair().unwrap();
            let handover = buffer.take().unwrap().into_handover();
            assert_eq!(kind(left.try_send(&handover)), ErrorKind::Forked);
            let frozen = handover.take_back().unwrap().freeze();
            assert_eq!(kind(left.try_send(&frozen)), ErrorKind::Forked);
            assert_eq!(
                kind(left.try_send(Parcel::new("", &[(&frozen).into()]))),
                ErrorKind::Forked
            );
        })
        .succeeds();
        receiver.send(&buffer.unwrap().into_handover()).unwrap();
        assert!(sender.recv().unwrap() == pattern(1, FRAME));
    });
}

#[test]
fn a_handover_that_was_made_writable_stays_mapped_in_a_child() {
    alone(|| {
        let ((mut link, mut peer), pool) = (Link::pair().unwrap(), pool_of_one());
        link.send(&pool.alloc(FRAME).unwrap().into_handover()).unwrap();
        let mut frame = peer.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap();
        frame[FRAME - 1] = 7;
        let last = &raw const frame[FRAME - 1];
        // SAFETY: the byte stays mapped, and the parent does not write it while it waits.
        fork(|| assert_eq!(unsafe { last.read_volatile() }, 7)).succeeds();
    });
}

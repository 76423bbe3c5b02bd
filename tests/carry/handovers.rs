//! Who may write a buffer.

use std::sync::Barrier;
use std::time::Duration;

use fastbox::{Config, ErrorKind, Handover, Link, Parcel, Pool};

use crate::common::{alone, fails, frozen, kind, pattern, role};
use crate::{FRAME, frame, pool_of_one};

fn handover(pool: &Pool, len: usize) -> Handover {
    frozen(pool, &pattern(1, len)).try_into_mut().unwrap().into_handover()
}

#[test]
fn a_peer_changes_a_buffer_in_place_and_hands_it_back() {
    let inverts = role("inverts", |_| {
        let mut parent = Link::from_parent().unwrap();
        while let Ok(message) = parent.recv() {
            assert_eq!((message.tag(), message.header()), (7, &b"invert"[..]));
            let mut buffer = message.into_buf().unwrap().try_into_mut().unwrap();
            buffer.reverse();
            parent.send(&buffer.into_handover()).unwrap();
        }
    });
    alone(|| {
        let ((mut link, _child), pool) = (inverts.link(""), Pool::new().unwrap());
        for len in [0, 8, 56, 57, FRAME, 40 << 20] {
            link.send((7, ("invert", &handover(&pool, len)))).unwrap();
            let message = link.recv().unwrap();
            assert_eq!(message.is_lent(), len > 56);
            let mut buffer = message.into_buf().unwrap().try_into_mut().unwrap();
            buffer.reverse();
            assert!(buffer == pattern(1, len));
        }
    });
}

#[test]
fn only_one_send_succeeds() {
    let pool = Pool::new().unwrap();
    for len in [8, FRAME].repeat(50) {
        let (handover, start) = (handover(&pool, len), Barrier::new(3));
        let send = || {
            let (mut sender, mut receiver) = Link::pair().unwrap();
            start.wait();
            let sent = sender.send(&handover);
            assert_eq!(sent.is_ok(), receiver.try_recv().is_ok());
            fails(sender.send(&handover), ErrorKind::InvalidInput, &["handover", "freeze"]);
            usize::from(sent.is_ok())
        };
        let sent = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(send)).map(|it| it.join().unwrap())
        });
        assert_eq!(sent.iter().sum::<usize>(), 1);
        assert!(handover.take_back().is_none());
    }
}

#[test]
fn one_parcel_cannot_have_a_handover_twice() {
    let ((mut sender, mut receiver), handover) =
        (Link::pair().unwrap(), handover(&pool_of_one(), FRAME));
    let twice = sender.send(Parcel::new(&handover, &[(&handover).into()]));
    assert_eq!(
        (kind(twice), kind(receiver.try_recv())),
        (ErrorKind::InvalidInput, ErrorKind::WouldBlock)
    );
    assert!(handover.take_back().is_some());
}

#[test]
fn after_a_send_that_fails_it_is_still_the_senders() {
    alone(|| {
        let pool = Pool::new().unwrap();
        let (mut sender, receiver) = Link::pair_with(&Config::new().max_message(FRAME)).unwrap();
        let (long, short) = (handover(&pool, FRAME + 1), handover(&pool, FRAME));
        assert_eq!(kind(sender.send(&long)), ErrorKind::TooLarge);
        assert!(long.take_back().unwrap() == pattern(1, FRAME + 1));

        while sender.try_send(&frame(&pool)).is_ok() {}
        assert_eq!(kind(sender.try_send(&short)), ErrorKind::WouldBlock);
        assert_eq!(
            kind(sender.send_timeout(&short, Duration::from_millis(5))),
            ErrorKind::TimedOut
        );
        drop(receiver);
        assert_eq!(kind(sender.send(&short)), ErrorKind::Closed);

        let mut buffer = short.take_back().unwrap();
        buffer.resize(2 * FRAME).unwrap();
        let (mut sender, mut receiver) = Link::pair().unwrap();
        sender.send(&buffer.into_handover()).unwrap();
        let buffer = receiver.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap();
        assert!(buffer[..FRAME] == pattern(1, FRAME));
    });
}

#[test]
fn a_buffer_that_others_can_read_does_not_become_writable() {
    alone(|| {
        let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), Pool::new().unwrap());
        let own = frame(&pool);
        sender.send(&own).unwrap();
        let lent = receiver.recv().unwrap().into_buf().unwrap();
        assert!(lent.try_into_mut().is_err() && own.try_into_mut().is_err());

        sender.send(&handover(&pool, FRAME)).unwrap();
        let received = receiver.recv().unwrap().into_buf().unwrap();
        let slice = received.slice(8..);
        let received = received.try_into_mut().unwrap_err();
        drop(slice);
        let received = received.try_into_mut().unwrap().freeze();
        receiver.send(&received).unwrap();
        // It comes back to the owner of the pool, as a loan.
        assert!(sender.recv().unwrap().into_buf().unwrap().try_into_mut().is_err());
        assert!(received.try_into_mut().is_err());
    });
}

#[test]
fn any_writable_buffer_can_be_resized() {
    alone(|| {
        let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
        let slice = frozen(&pool, &pattern(1, 4000)).slice(1000..2000);
        let mut slice = slice.try_into_mut().unwrap();
        for len in [3000, 20_000, 500] {
            slice.resize(len).unwrap();
            assert!(slice.len() == len && slice[..500] == pattern(1, 4000)[1000..1500]);
        }
        sender.send(&slice.into_handover()).unwrap();
        let mut received = receiver.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap();
        for len in [400, 2 * FRAME] {
            received.resize(len).unwrap();
            received[400..].fill(1);
            assert!(received.len() == len && received[..400] == pattern(1, 4000)[1000..1400]);
        }
        assert_eq!(pool.stats().buffers(), 0);
        assert_eq!(kind(received.resize(usize::MAX)), ErrorKind::LimitReached);
    });
}

#[test]
fn a_handover_outlives_the_stage_that_passed_it_on() {
    let middle = role("middle", |name| {
        let (mut input, mut output) = (Link::from_parent().unwrap(), Link::connect(name).unwrap());
        let buffer = input.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap();
        output.send(&buffer.into_handover()).unwrap();
        crate::common::park();
    });
    alone(|| {
        let ((mut to, mut back, middle), pool) = (crate::start_between(&middle), pool_of_one());
        to.send(&handover(&pool, FRAME)).unwrap();
        back.peek().unwrap();
        middle.kill();
        assert_eq!(kind(pool.try_alloc(1)), ErrorKind::WouldBlock);
        let mut buffer = back.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap();
        assert!(buffer == pattern(1, FRAME));
        buffer.fill(0);
        assert_eq!(kind(back.recv()), ErrorKind::PeerDied);
        assert_eq!(kind(pool.try_alloc(1)), ErrorKind::WouldBlock);
        drop(buffer);
        pool.try_alloc(FRAME).unwrap();
    });
}

//! Sleeping for a message and for space, in a call and on an armed descriptor.

use std::time::Duration;

use fastbox::model::{self, Checker};
use fastbox::{ErrorKind, Link, Listener, Receiver, Sender};

use crate::event_loop::{EventLoop, Trigger};
use crate::support::*;

#[test]
fn a_request_and_its_reply_each_wake_their_reader() {
    check(2, || {
        let (mut client, mut server) = model::unexplored(|| Link::pair().unwrap());
        let serving = model::spawn(move || {
            for _ in 0..2 {
                let request = server.recv().unwrap();
                server.send(&request).unwrap();
            }
            server
        });
        for number in 0..2 {
            client.send(&message(number, 8)).unwrap();
            assert_eq!(*client.recv().unwrap(), message(number, 8));
        }
        serving.join();
    });
}

#[test]
fn a_sender_that_waits_for_space_is_woken() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let full = fill(&mut sender);
        let sending = model::spawn(move || {
            sender.send(&message(full, LONG)).unwrap();
            sender
        });
        receive_long(&mut receiver, 0..2);
        let _sender = sending.join();
        model::unexplored(|| receive_long(&mut receiver, 2..full + 1));
    });
}

#[test]
fn the_halves_of_a_link_do_not_steal_each_others_bells() {
    check(1, || {
        let (link, mut peer) = model::unexplored(|| Link::pair().unwrap());
        let (mut sender, mut receiver) = link.split();
        let full = fill(&mut sender);
        let sending = model::spawn(move || {
            sender.send(&message(full, LONG)).unwrap();
            sender
        });
        let receiving = model::spawn(move || {
            receive_all(&mut receiver, &[8]);
            receiver
        });
        send_all(peer.halves().0, &[8]);
        receive_long(peer.halves().1, 0..2);
        let _halves = (sending.join(), receiving.join());
    });
}

fn an_armed_receiver_is_woken(trigger: Trigger) {
    check(2, move || {
        let (mut sender, mut receiver) = channel();
        let events = EventLoop::new(&receiver, trigger);
        let sending = model::spawn(move || {
            send_all(&mut sender, &[8, LONG]);
            sender
        });
        let mut receive = || events.drive(&mut receiver, Receiver::arm, Receiver::try_recv);
        assert_eq!(*receive().unwrap(), message(0, 8));
        assert_eq!(*receive().unwrap(), message(1, LONG));
        sending.join();
    });
}

#[test]
fn an_armed_receiver_is_woken_by_level() {
    an_armed_receiver_is_woken(Trigger::Level);
}

#[test]
fn an_armed_receiver_is_woken_by_an_edge() {
    an_armed_receiver_is_woken(Trigger::Edge);
}

#[test]
fn an_armed_receiver_is_woken_in_tokios_way() {
    an_armed_receiver_is_woken(Trigger::Tokio);
}

fn an_armed_sender_is_woken(trigger: Trigger) {
    check(2, move || {
        let (mut sender, mut receiver) = channel();
        let (full, events) = (fill(&mut sender), EventLoop::new(&sender, trigger));
        let receiving = model::spawn(move || {
            receive_long(&mut receiver, 0..2);
            receiver
        });
        let bytes = message(full, LONG);
        events.drive(&mut sender, Sender::arm, |sender| sender.try_send(&bytes)).unwrap();
        let mut receiver = receiving.join().unwrap();
        model::unexplored(|| receive_long(&mut receiver, 2..full + 1));
    });
}

#[test]
fn an_armed_sender_is_woken_by_level() {
    an_armed_sender_is_woken(Trigger::Level);
}

#[test]
fn an_armed_sender_is_woken_by_an_edge() {
    an_armed_sender_is_woken(Trigger::Edge);
}

#[test]
fn an_armed_sender_is_woken_in_tokios_way() {
    an_armed_sender_is_woken(Trigger::Tokio);
}

/// A bell and a hang-up can be one edge.
#[test]
fn an_edge_triggered_receiver_learns_of_a_death() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let events = EventLoop::new(&receiver, Trigger::Edge);
        let sending = model::spawn_mortal(move || send_all(&mut sender, &[8]));
        while events.drive(&mut receiver, Receiver::arm, Receiver::try_recv).is_ok() {}
        let end = sending.join().map_or(ErrorKind::PeerDied, |()| ErrorKind::Closed);
        assert!([end, ErrorKind::Closed].contains(&kind(receiver.try_recv())));
    });
}

#[test]
fn an_edge_triggered_sender_learns_of_a_death() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let (full, events) = (fill(&mut sender), EventLoop::new(&sender, Trigger::Edge));
        // It passes the move to the FIFO, which rings and makes no room.
        let receiving = model::spawn_mortal(move || drop(receiver.peek()));
        let bytes = message(full, LONG);
        let end = kind(events.drive(&mut sender, Sender::arm, |sender| sender.try_send(&bytes)));
        assert!(
            end == ErrorKind::Closed || end == ErrorKind::PeerDied && receiving.join().is_none()
        );
    });
}

#[test]
fn a_poll_of_an_armed_receiver_ends_with_the_goodbye() {
    check(3, || {
        let (sender, mut receiver) = channel();
        let closing = model::spawn(move || drop(sender));
        if receiver.arm() {
            model::wait_readable(&receiver);
        }
        assert_eq!(kind(receiver.recv()), ErrorKind::Closed);
        closing.join();
    });
}

#[test]
fn an_edge_triggered_listener_accepts() {
    check(2, || {
        let mut listener = Listener::bind("door").unwrap();
        let events = EventLoop::new(&listener, Trigger::Edge);
        let calling = model::spawn(|| Link::connect("door").unwrap());
        let _link = events.drive(&mut listener, |it| it.arm(), |it| it.try_accept()).unwrap();
        calling.join();
    });
}

const PATIENCE: Duration = Duration::from_millis(10);

#[test]
fn a_receive_that_times_out_loses_no_fragment() {
    Checker::new().preemptions(1).check(|| {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || send_all(&mut sender, &[300]));
        let received = receiver.recv_timeout(PATIENCE).or_else(|error| {
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            receiver.recv()
        });
        assert_eq!(*received.unwrap(), message(0, 300));
        sending.join();
    });
}

#[test]
fn a_send_that_times_out_delivers_nothing() {
    Checker::new().preemptions(1).check(|| {
        let (mut sender, mut receiver) = channel();
        let full = fill(&mut sender);
        let sending = model::spawn(move || sender.send_timeout(&message(full, 260), PATIENCE));
        receive_long(&mut receiver, 0..full);
        match (receiver.recv(), sending.join().unwrap()) {
            (Ok(received), Ok(())) => assert_eq!(*received, message(full, 260)),
            (received, sent) => {
                assert_eq!((kind(received), kind(sent)), (ErrorKind::Closed, ErrorKind::TimedOut));
            }
        }
    });
}

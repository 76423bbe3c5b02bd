//! Closing: the goodbye comes after the last message, and a send's result tells the truth.

use fastbox::{ErrorKind, Link, Listener, model};

use crate::support::*;

#[test]
fn closed_comes_after_the_last_message() {
    check(3, || {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || send_all(&mut sender, &[8, 8]));
        receive_all(&mut receiver, &[8, 8]);
        assert_eq!(kind(receiver.recv()), ErrorKind::Closed);
        sending.join();
    });
}

fn a_received_message_was_sent_ok(preemptions: usize, len: usize) {
    check(preemptions, move || {
        let (mut sender, mut receiver) = channel();
        let receiving = model::spawn(move || receiver.try_recv().is_ok());
        let sent = sender.send(&message(0, len));
        if receiving.join().unwrap() {
            sent.unwrap();
        } else if sent.is_err() {
            assert_eq!(kind(sent), ErrorKind::Closed);
        }
        assert_eq!(kind(sender.send(&message(1, len))), ErrorKind::Closed);
    });
}

#[test]
fn a_record_that_was_received_before_the_close_was_sent_ok() {
    a_received_message_was_sent_ok(3, 8);
}

#[test]
fn fragments_that_were_received_before_the_close_were_sent_ok() {
    a_received_message_was_sent_ok(2, 300);
}

#[test]
fn a_send_fails_once_the_sender_can_know_of_the_close() {
    check(3, || {
        let (mut link, peer) = model::unexplored(|| Link::pair().unwrap());
        let closing = model::spawn(move || {
            let (mut sender, receiver) = peer.split();
            drop(receiver);
            send_all(&mut sender, &[8]);
        });
        receive_all(link.halves().1, &[8]);
        assert_eq!(kind(link.send("late")), ErrorKind::Closed);
        closing.join();
    });
}

#[test]
fn a_close_wakes_a_sender_that_waits_for_space() {
    check(3, || {
        let (mut link, peer) = model::unexplored(|| Link::pair().unwrap());
        let full = fill(link.halves().0);
        let (_stays_open, receiver) = peer.split();
        let closing = model::spawn(move || drop(receiver));
        assert_eq!(kind(link.send(&message(full, LONG))), ErrorKind::Closed);
        closing.join();
    });
}

#[test]
fn a_caller_that_sends_and_leaves_at_once_is_heard() {
    check(2, || {
        let listener = Listener::bind("door").unwrap();
        let calling = model::spawn(|| send_all(Link::connect("door").unwrap().halves().0, &[8]));
        let mut link = listener.accept().unwrap();
        receive_all(link.halves().1, &[8]);
        assert_eq!(kind(link.recv()), ErrorKind::Closed);
        calling.join();
    });
}

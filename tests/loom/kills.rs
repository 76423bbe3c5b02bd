//! A kill before each step of a sender, and of a receiver.

use fastbox::{Config, Engine, ErrorKind, Link, Listener, Pool, Result, Sender, model};

use crate::support::*;

type Send = fn(&mut Sender, usize, usize) -> Result<()>;

fn copy(sender: &mut Sender, number: usize, len: usize) -> Result<()> {
    sender.send(&message(number, len))
}

fn lend(sender: &mut Sender, number: usize, len: usize) -> Result<()> {
    sender.send(&buffer(&Pool::new()?, number, len))
}

/// Every send that returned arrives, at most one more does, none is torn, and then comes the end.
fn kill_the_sender(
    preemptions: usize,
    config: Config,
    before: &'static [usize],
    lengths: &'static [usize],
    send: Send,
) {
    check(preemptions, move || {
        let (mut sender, mut receiver) = channel_with(&config);
        pass(&mut sender, &mut receiver, before);
        let sent = Count::default();
        let counted = sent.clone();
        let sending = model::spawn_mortal(move || {
            for (number, &len) in lengths.iter().enumerate() {
                send(&mut sender, number, len).unwrap();
                counted.add();
            }
        });
        let mut received = Vec::new();
        let end = loop {
            match receiver.recv() {
                Ok(message) => received.push(message),
                Err(end) => break end.kind(),
            }
        };
        let was_killed = sending.join().is_none();
        for (number, bytes) in received.iter().enumerate() {
            assert_eq!(**bytes, message(number, lengths[number]));
        }
        assert!((sent.get()..=sent.get() + 1).contains(&received.len()));
        match end {
            ErrorKind::Closed => assert_eq!(sent.get(), lengths.len()),
            _ => assert_eq!((end, was_killed), (ErrorKind::PeerDied, true)),
        }
    });
}

#[test]
fn of_a_sender_of_records() {
    kill_the_sender(2, Config::new(), &[], &[8, 8], copy);
}

#[test]
fn of_a_sender_that_wraps_and_moves() {
    kill_the_sender(1, Config::new(), &[128, 128], &[100, LONG], copy);
}

#[test]
fn of_a_sender_of_fragments() {
    kill_the_sender(1, Config::new(), &[], &[300], copy);
}

#[test]
fn of_a_lender() {
    kill_the_sender(2, Config::new(), &[], &[64], lend);
}

#[test]
fn of_a_sender_in_a_rendezvous() {
    kill_the_sender(2, Config::new().engine(Engine::Cma), &[], &[300], copy);
}

/// The sender wakes. It fails only if the receiver did not get the message.
fn kill_the_receiver(preemptions: usize, config: Config, is_full: bool, len: usize) {
    check(preemptions, move || {
        let (mut sender, mut receiver) = channel_with(&config);
        let full = if is_full { fill(&mut sender) } else { 0 };
        let received = Count::default();
        let counted = received.clone();
        let receiving = model::spawn_mortal(move || {
            receive_long(&mut receiver, 0..full);
            assert_eq!(*receiver.recv().unwrap(), message(full, len));
            counted.add();
        });
        let sent = sender.send(&message(full, len));
        let was_killed = receiving.join().is_none();
        if sent.is_err() {
            assert_eq!((kind(sent), was_killed, received.get()), (ErrorKind::PeerDied, true, 0));
        }
    });
}

#[test]
fn of_a_receiver_whose_sender_waits_for_space() {
    kill_the_receiver(1, Config::new(), true, LONG);
}

#[test]
fn of_a_receiver_of_fragments() {
    kill_the_receiver(1, Config::new(), false, 300);
}

#[test]
fn of_a_receiver_in_a_rendezvous() {
    kill_the_receiver(2, Config::new().engine(Engine::Cma), false, 300);
}

#[test]
fn of_a_borrower_whose_lender_waits_for_the_buffer() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let pool = Pool::new_with(&Config::new().pool_limit(64)).unwrap();
        model::unexplored(|| sender.send(&buffer(&pool, 0, 64)).unwrap());
        let borrowing = model::spawn_mortal(move || receive_all(&mut receiver, &[64]));
        drop(buffer(&pool, 1, 64));
        borrowing.join();
        assert_eq!(pool.stats().buffers(), 0);
    });
}

#[test]
fn of_a_caller_harms_no_listener() {
    check(1, || {
        let listener = Listener::bind("door").unwrap();
        let doomed = model::spawn_mortal(|| drop(Link::connect("door")));
        while let Ok(mut link) = listener.try_accept() {
            assert!([ErrorKind::Closed, ErrorKind::PeerDied].contains(&kind(link.recv())));
        }
        let calling = model::spawn(|| send_all(Link::connect("door").unwrap().halves().0, &[8]));
        while listener.accept().unwrap().recv().is_err() {}
        drop(listener);
        let _ended = (calling.join(), doomed.join());
    });
}

#[test]
fn of_a_listener_wakes_its_caller() {
    check(2, || {
        let listener = Listener::bind("door").unwrap();
        let listening = model::spawn_mortal(move || drop(listener.accept().unwrap()));
        let end = kind(Link::connect("door").and_then(|mut link| link.recv()));
        let was_killed = listening.join().is_none();
        let deaths = [ErrorKind::NotFound, ErrorKind::PeerDied];
        assert!(end == ErrorKind::Closed || was_killed && deaths.contains(&end), "{end:?}");
    });
}

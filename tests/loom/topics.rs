//! Topics. In the model a log has 1024 bytes, and its longest record 128.

use std::ops::Range;

use fastbox::model::{self, Checker};
use fastbox::topic::{Delivery, Event, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Message, Pool};

use crate::support::*;

/// A message of this length takes one cache line of the log, and is copied in two words.
const LINE: usize = 25;
/// The longest record. Five fill a log.
const WIDE: usize = 128;
/// A buffer of this length is lent.
const FRAME: usize = 64;

/// Members that have met, and have passed messages of these lengths.
fn members<const N: usize>(
    config: &Config,
    deliveries: [Delivery; N],
    passed: &[usize],
) -> (Publisher, [Subscriber; N]) {
    model::unexplored(|| {
        let open = |delivery| Subscriber::open_with("topic", delivery, config).unwrap();
        let mut subscribers = deliveries.map(open);
        let mut publisher = Publisher::open_with("topic", config).unwrap();
        subscribers
            .iter_mut()
            .for_each(|one| assert_eq!(kind(one.try_recv()), ErrorKind::WouldBlock));
        assert_eq!(publisher.subscribers(), N);
        for &len in passed {
            publisher.send(&message(99, len)).unwrap();
            subscribers.iter_mut().for_each(|one| drop(one.try_recv().unwrap()));
        }
        (publisher, subscribers)
    })
}

fn send(publisher: &mut Publisher, numbers: Range<usize>, len: usize) {
    numbers.for_each(|number| publisher.send(&message(number, len)).unwrap());
}

fn receive(subscriber: &mut Subscriber, numbers: Range<usize>, len: usize) {
    for number in numbers {
        subscriber.recv_with(|bytes| assert_eq!(*bytes, message(number, len))).unwrap();
    }
}

fn fill(publisher: &mut Publisher) -> usize {
    model::unexplored(|| {
        (0..).take_while(|&n| publisher.try_send(&message(n, WIDE)).is_ok()).count()
    })
}

fn pool_of(frames: usize) -> Pool {
    model::unexplored(|| Pool::new_with(&Config::new().pool_limit(frames * FRAME)).unwrap())
}

fn lend(publisher: &mut Publisher, pool: &Pool, numbers: Range<usize>) {
    numbers.for_each(|number| publisher.send(&buffer(pool, number, FRAME)).unwrap());
}

/// The messages up to the publisher's end, and whether it has closed.
fn receive_to_end(subscriber: &mut Subscriber) -> (Vec<Message>, bool) {
    let mut messages = Vec::new();
    loop {
        match subscriber.recv_event().unwrap() {
            Event::Message(_, message) => messages.push(message),
            Event::Joined(..) => {}
            end => return (messages, matches!(end, Event::Left(_))),
        }
    }
}

#[test]
fn a_record_is_whole_and_wakes_its_subscriber() {
    // In a larger log the publisher also clears headers ahead of time.
    for config in [Config::new(), Config::new().fifo_size(4096)] {
        check(2, move || {
            let (mut publisher, [mut subscriber]) = members(&config, [Delivery::Every], &[8; 3]);
            let sending = model::spawn(move || (send(&mut publisher, 0..2, 8), publisher));
            receive(&mut subscriber, 0..2, 8);
            sending.join();
        });
    }
}

#[test]
fn one_signal_wakes_every_sleeper() {
    check(1, || {
        let (mut publisher, subscribers) = members(&Config::new(), [Delivery::Every; 2], &[8]);
        let receiving =
            subscribers.map(|mut one| model::spawn(move || (receive(&mut one, 0..2, 8), one)));
        send(&mut publisher, 0..2, 8);
        drop(receiving.map(|process| process.join()));
    });
}

#[test]
fn no_old_record_passes_for_a_new_one_after_a_wrap() {
    check(2, || {
        let passed = [WIDE, WIDE, WIDE, WIDE, WIDE, 8, 8, 8];
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [Delivery::Every], &passed);
        let sending = model::spawn(move || (send(&mut publisher, 0..1, 8), publisher));
        receive(&mut subscriber, 0..1, 8);
        let (_, mut publisher) = sending.join().unwrap();
        model::unexplored(|| {
            let count = (0..)
                .take_while(|&n| publisher.try_send(&message(n, WIDE)).is_ok())
                .take(9)
                .count();
            assert!(count < 6, "the subscriber has published a position that it has not reached");
            receive(&mut subscriber, 0..count, WIDE);
        });
    });
}

#[test]
fn a_publisher_waits_for_a_lossless_subscriber_and_overwrites_only_what_it_has_read() {
    check(2, || {
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [Delivery::Every], &[]);
        let count = fill(&mut publisher);
        let receiving = model::spawn(move || (receive(&mut subscriber, 0..2, WIDE), subscriber));
        send(&mut publisher, count..count + 1, WIDE);
        let (_, mut subscriber) = receiving.join().unwrap();
        model::unexplored(|| receive(&mut subscriber, 2..count + 1, WIDE));
    });
}

#[test]
fn a_position_is_published_only_after_the_last_read_before_it() {
    check(2, || {
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [Delivery::Every], &[]);
        // The log is then full to its last record, and the next overwrites only the first.
        model::unexplored(|| (send(&mut publisher, 0..15, LINE), send(&mut publisher, 0..3, 8)));
        let receiving = model::spawn(move || (receive(&mut subscriber, 0..1, LINE), subscriber));
        send(&mut publisher, 0..1, 8);
        receiving.join();
    });
}

#[test]
fn a_publisher_goes_on_when_its_subscriber_leaves_or_is_killed_at_any_step() {
    check(2, || {
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [Delivery::Every], &[]);
        let count = fill(&mut publisher);
        let receiving = model::spawn_mortal(move || receive(&mut subscriber, 0..1, WIDE));
        send(&mut publisher, count..count + 3, WIDE);
        receiving.join();
    });
}

#[test]
fn a_subscriber_that_leaves_has_finished_reading() {
    check(2, || {
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [Delivery::Every], &[8; 5]);
        model::unexplored(|| send(&mut publisher, 0..1, 8));
        let count = fill(&mut publisher);
        let receiving = model::spawn(move || receive(&mut subscriber, 0..1, 8));
        send(&mut publisher, count..count + 1, WIDE);
        receiving.join();
    });
}

fn kill_the_publisher(preemptions: usize, delivery: Delivery, len: usize, is_lent: fn() -> bool) {
    check(preemptions, move || {
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [delivery], &[]);
        let sent = Count::default();
        let counted = sent.clone();
        let sending = model::spawn_mortal(move || {
            match is_lent() {
                true => lend(&mut publisher, &Pool::new().unwrap(), 0..1),
                false => send(&mut publisher, 0..1, len),
            }
            counted.add();
        });
        let (received, has_closed) = receive_to_end(&mut subscriber);
        assert!(sending.join().is_none() || has_closed);
        assert!(received.iter().all(|bytes| **bytes == message(0, len)));
        assert!((sent.get()..=1).contains(&received.len()) && subscriber.missed() == 0);
    });
}

#[test]
fn a_killed_publisher_has_delivered_a_record_whose_send_returned() {
    kill_the_publisher(2, Delivery::Every, 8, || false);
}

#[test]
fn a_killed_publisher_has_delivered_a_loan_whose_send_returned() {
    kill_the_publisher(1, Delivery::Recent, FRAME, || true);
}

#[test]
fn a_killed_publisher_has_delivered_a_long_message_whose_send_returned() {
    kill_the_publisher(1, Delivery::Every, WIDE + 8, || false);
}

/// The subscriber takes one message while `later` are sent, and then the rest.
fn lap(preemptions: usize, delivery: Delivery, len: usize, earlier: usize, later: usize) {
    check(preemptions, move || {
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [delivery], &[]);
        model::unexplored(|| send(&mut publisher, 0..earlier, len));
        let total = earlier + later;
        let sending = model::spawn(move || (send(&mut publisher, earlier..total, len), publisher));
        let mut received = 0;
        let mut take = || {
            let Ok(bytes) =
                subscriber.try_recv().map_err(|it| assert_eq!(it.kind(), ErrorKind::WouldBlock))
            else {
                return false;
            };
            assert_eq!(*bytes, message(received + subscriber.missed() as usize, len));
            received += 1;
            true
        };
        take();
        let _publisher = sending.join();
        model::unexplored(|| while take() {});
        assert_eq!(received + subscriber.missed() as usize, total);
    });
}

#[test]
fn a_subscriber_that_is_lapped_while_it_copies_sees_nothing_torn() {
    lap(2, Delivery::Recent, LINE, 15, 1);
}

#[test]
fn a_subscriber_that_jumps_to_the_oldest_record_finds_it_whole() {
    lap(1, Delivery::Recent, LINE, 0, 17);
}

#[test]
fn a_subscriber_that_jumps_to_the_newest_record_finds_it_whole() {
    lap(1, Delivery::Latest, LINE, 17, 2);
    lap(2, Delivery::Latest, LINE, 15, 1);
}

/// The pool has one frame, so the next can be written only when the subscriber is done with this one.
fn reuse_a_frame(
    preemptions: usize,
    delivery: Delivery,
    spawn: fn(Subscriber) -> model::Process<()>,
) {
    check(preemptions, move || {
        let ((mut publisher, [subscriber]), pool) =
            (members(&Config::new(), [delivery], &[]), pool_of(1));
        model::unexplored(|| lend(&mut publisher, &pool, 0..1));
        let receiving = spawn(subscriber);
        drop(buffer(&pool, 1, FRAME));
        receiving.join();
    });
}

/// Reads a frame if it can still be had. The subscriber stays, so that no hang-up hides a lost wake-up.
fn view(mut subscriber: Subscriber) -> Subscriber {
    match subscriber.try_recv() {
        Ok(frame) => assert!(frame.is_lent() && *frame == message(0, FRAME)),
        Err(_) => assert_eq!(subscriber.missed(), 1),
    }
    subscriber
}

#[test]
fn a_frame_is_not_reused_under_a_viewer_that_pins_it() {
    reuse_a_frame(2, Delivery::Recent, |one| model::spawn(|| std::mem::forget(view(one))));
}

#[test]
fn a_frame_is_not_reused_before_a_lossless_subscriber_has_dropped_it() {
    reuse_a_frame(2, Delivery::Every, |one| model::spawn(|| std::mem::forget(view(one))));
}

#[test]
fn a_frame_returns_when_its_subscriber_leaves_or_is_killed_at_any_step() {
    for delivery in [Delivery::Every, Delivery::Latest] {
        reuse_a_frame(1, delivery, |one| model::spawn_mortal(|| drop(view(one))));
    }
}

#[test]
fn a_pool_is_woken_by_a_subscriber_that_leaves_a_frame_unread_and_holds_another() {
    check(2, || {
        let ((mut publisher, [mut subscriber]), pool) =
            (members(&Config::new(), [Delivery::Every], &[]), pool_of(2));
        let held =
            model::unexplored(|| (lend(&mut publisher, &pool, 0..2), subscriber.recv().unwrap()).1);
        let leaving = model::spawn(move || drop(subscriber));
        drop(buffer(&pool, 2, FRAME));
        leaving.join();
        assert_eq!(*held, message(0, FRAME));
    });
}

#[test]
fn a_pin_that_one_thread_frees_can_be_used_again_by_another() {
    check(1, || {
        let ((mut publisher, [mut subscriber]), pool) =
            (members(&Config::new(), [Delivery::Every], &[]), pool_of(2));
        let first = model::unexplored(|| {
            lend(&mut publisher, &pool, 0..2);
            let first = subscriber.recv().unwrap();
            assert_eq!(kind(pool.try_alloc(FRAME)), ErrorKind::WouldBlock);
            first
        });
        let dropping = model::spawn(move || assert_eq!(*first, message(0, FRAME)));
        let receiving = model::spawn(move || (subscriber.recv().unwrap(), subscriber));
        pool.try_alloc(FRAME).iter_mut().for_each(|frame| frame.fill(0));
        dropping.join();
        receiving.join();
    });
}

#[test]
fn a_silent_viewer_fetches_the_chunk_that_it_was_not_sent() {
    check(1, || {
        let (mut publisher, [mut subscriber]) = members(&Config::new(), [Delivery::Latest], &[]);
        model::unexplored(|| {
            (0..2).for_each(|n| lend(&mut publisher, &Pool::new().unwrap(), n..n + 1))
        });
        let receiving = model::spawn(move || receive(&mut subscriber, 1..2, FRAME));
        drop(publisher);
        receiving.join();
    });
}

/// This is written as a user's own model would be.
#[test]
fn members_that_open_at_the_same_moment_meet_once() {
    Checker::new().preemptions(2).check(|| {
        let publishing = model::spawn(|| {
            let mut publisher = Publisher::open("topic").unwrap();
            publisher.wait_for_subscribers(1).unwrap();
            publisher.send("once").unwrap();
        });
        let mut subscriber = Subscriber::open("topic", Delivery::Every).unwrap();
        assert_eq!(subscriber.recv().unwrap(), "once");
        publishing.join();
        assert_eq!(kind(subscriber.try_recv()), ErrorKind::WouldBlock);
    });
}

#[test]
fn a_subscriber_that_is_killed_while_it_joins_holds_nobody_up() {
    check(2, || {
        // The newcomer gets the block of one that has left.
        let (publisher, [earlier]) = members(&Config::new().history(1), [Delivery::Every], &[8]);
        model::unexplored(|| drop(earlier));
        let joining = model::spawn_mortal(|| drop(Subscriber::open("topic", Delivery::Every)));
        publisher.subscribers();
        joining.join();
        assert_eq!(publisher.subscribers(), 0);
    });
}

#[test]
fn a_subscriber_gets_the_history_and_all_that_is_sent_after_its_open() {
    check(1, || {
        let (mut publisher, []) = members(&Config::new().history(1), [], &[]);
        model::unexplored(|| send(&mut publisher, 0..2, 8));
        let mut subscriber = Subscriber::open("topic", Delivery::Every).unwrap();
        let sending = model::spawn(move || (send(&mut publisher, 2..3, 8), publisher));
        receive(&mut subscriber, 1..3, 8);
        sending.join();
    });
}

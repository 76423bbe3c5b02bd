//! Buffers that are lent to all subscribers, and their way back to their pool.

use std::os::fd::AsFd;

use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Link, Parcel, Pool};

use crate::common::system::{once_asleep, shared_bytes};
use crate::common::{PATIENCE, alone, eventually, fails, frozen, kind, park, role, unique_name};
use crate::{DELIVERIES, drain, next, no_thread, number_of, numbered, pair};

const FRAME: usize = 16 << 10;

fn pool_of(frames: usize) -> Pool {
    Pool::new_with(&Config::new().pool_limit(frames * FRAME).timeout(PATIENCE)).unwrap()
}

fn lend(publisher: &mut Publisher, pool: &Pool, numbers: std::ops::Range<u64>) {
    numbers.for_each(|number| publisher.send(&frozen(pool, &numbered(number, FRAME))).unwrap());
}

#[test]
fn one_buffer_reaches_all_subscribers_and_returns_after_the_last() {
    let (name, pool) = (unique_name(), Pool::new().unwrap());
    let mut subscribers = DELIVERIES.map(|delivery| Subscriber::open(&name, delivery).unwrap());
    let mut publisher = Publisher::open(&name).unwrap();
    lend(&mut publisher, &pool, 0..1);
    for message in subscribers.each_mut().map(next) {
        assert!(message.is_lent() && number_of(&message) == 0);
        assert_eq!(pool.stats().in_use(), FRAME);
    }
    assert_eq!(pool.stats().in_use(), 0);
}

#[test]
fn a_stalled_viewer_pins_only_what_it_has_received() {
    for delivery in [Delivery::Recent, Delivery::Latest] {
        let ((mut publisher, mut viewer), pool) = (pair(delivery, &Config::new()), pool_of(4));
        lend(&mut publisher, &pool, 0..1);
        let held = next(&mut viewer);
        lend(&mut publisher, &pool, 1..100);
        let rest = drain(&mut viewer);
        assert_eq!(rest, if delivery == Delivery::Recent { vec![97, 98, 99] } else { vec![99] });
        assert_eq!((number_of(&held), viewer.missed()), (0, 99 - rest.len() as u64));
        assert_eq!(pool.stats().buffers(), 1);
    }
}

#[test]
fn a_log_holds_no_more_than_max_lent_bytes_beyond_its_history() {
    let (config, pool) = (Config::new().max_lent_bytes(8 * FRAME).history(3), Pool::new().unwrap());
    let (mut publisher, _stalled) = pair(Delivery::Recent, &config);
    for number in 0..100 {
        lend(&mut publisher, &pool, number..number + 1);
        assert!(pool.stats().buffers() <= 8 + 3);
    }
    let (mut publisher, mut subscriber) = pair(Delivery::Every, &config);
    let frame = frozen(&pool, &numbered(0, FRAME));
    assert_eq!((0..).take_while(|_| publisher.try_send(&frame).is_ok()).count(), 8 + 3);
    once_asleep(|| drop(next(&mut subscriber)), || publisher.send(&frame).unwrap());
}

#[test]
fn a_pool_at_its_limit_waits_for_a_lossless_subscriber_to_receive_and_to_drop() {
    let ((mut publisher, mut subscriber), pool) =
        (pair(Delivery::Every, &Config::new()), pool_of(2));
    lend(&mut publisher, &pool, 0..2);
    assert_eq!(kind(pool.try_alloc(FRAME)), ErrorKind::WouldBlock);
    once_asleep(|| drop(next(&mut subscriber)), || lend(&mut publisher, &pool, 2..3));
    let held = [next(&mut subscriber), next(&mut subscriber)];
    assert_eq!(kind(pool.try_alloc(FRAME)), ErrorKind::WouldBlock);
    assert_eq!(held.each_ref().map(|message| number_of(message)), [1, 2]);
    once_asleep(|| drop(held), || lend(&mut publisher, &pool, 3..5));
    once_asleep(|| drop(subscriber), || lend(&mut publisher, &pool, 5..9));
}

#[test]
fn a_pool_that_waits_for_the_history_to_move_on_is_woken_by_a_short_message() {
    let (config, pool) = (no_thread().history(2), pool_of(1));
    let mut publisher = Publisher::open_with(&unique_name(), &config).unwrap();
    lend(&mut publisher, &pool, 0..1);
    publisher.send("first").unwrap();
    assert_eq!(kind(pool.try_alloc(FRAME)), ErrorKind::WouldBlock);
    once_asleep(|| publisher.send("second").unwrap(), || pool.alloc(FRAME).unwrap());
}

#[test]
fn the_frames_that_a_subscriber_pins_return_when_it_is_killed() {
    let pins = role("pins", |argument| {
        let (name, index) = argument.split_once(' ').unwrap();
        let mut subscriber =
            Subscriber::open(name, DELIVERIES[index.parse::<usize>().unwrap()]).unwrap();
        let (mut parent, mut held) = (Link::from_parent().unwrap(), Vec::new());
        while held.len() < 3 {
            parent.send("next").unwrap();
            held.push(next(&mut subscriber));
        }
        parent.send("all").unwrap();
        park();
    });
    for index in 0..DELIVERIES.len() {
        let (name, pool) = (unique_name(), pool_of(3));
        let mut publisher = Publisher::open_with(&name, &no_thread()).unwrap();
        let (mut link, child) = pins.link(format!("{name} {index}"));
        while link.recv().unwrap() == "next" {
            lend(&mut publisher, &pool, 0..1);
        }
        assert_eq!(kind(pool.try_alloc(FRAME)), ErrorKind::WouldBlock);
        once_asleep(|| child.kill(), || lend(&mut publisher, &pool, 0..10));
        drop(publisher);
        assert_eq!(pool.stats().in_use(), 0);
    }
}

#[test]
fn frames_that_are_held_or_unread_stay_whole_when_their_publisher_leaves_and_reuses_its_pool() {
    for delivery in [Delivery::Every, Delivery::Recent] {
        let ((mut publisher, mut subscriber), pool) =
            (pair(delivery, &Config::new()), Pool::new().unwrap());
        lend(&mut publisher, &pool, 0..4);
        let held = next(&mut subscriber);
        drop(publisher);
        let reuse = || (0..300).for_each(|_| pool.alloc(FRAME).unwrap().fill(0xff));
        reuse();
        assert_eq!(drain(&mut subscriber), [1, 2, 3]);
        drop(subscriber);
        reuse();
        assert_eq!((number_of(&held), pool.stats().buffers()), (0, 1));
        drop(held);
        assert_eq!(pool.stats().buffers(), 0);
    }
}

#[test]
fn handovers_and_borrowed_buffers_are_copied_and_attachments_are_refused() {
    let ((mut publisher, mut subscriber), pool) =
        (pair(Delivery::Every, &Config::new()), pool_of(4));
    let handover = frozen(&pool, &numbered(1, FRAME)).try_into_mut().unwrap().into_handover();
    publisher.send(&handover).unwrap();
    assert_eq!(kind(publisher.send(&handover)), ErrorKind::InvalidInput);

    let (mut lender, mut borrower) = Link::pair().unwrap();
    lender.send(&frozen(&pool, &numbered(2, FRAME))).unwrap();
    publisher.send(&borrower.recv().unwrap().into_buf().unwrap()).unwrap();

    let stdin = std::io::stdin();
    let attachments = [stdin.as_fd().into()];
    fails(
        publisher.send(Parcel::new("x", &attachments)),
        ErrorKind::InvalidInput,
        &["attachments"],
    );
    publisher.send(Parcel::new(&numbered(3, 8), &[])).unwrap();
    for number in 1..=3 {
        let message = next(&mut subscriber);
        assert!(!message.is_lent() && number_of(&message) == number);
    }
    lend(&mut publisher, &pool, 4..5);
    let mut copy = next(&mut subscriber).into_buf().unwrap().try_into_mut().unwrap();
    assert_eq!(number_of(&copy), 4);
    copy.fill(0);
}

#[test]
fn a_subscriber_past_its_limit_on_held_loans_gets_copies() {
    let pool = Pool::new().unwrap();
    for (config, lent) in [
        (Config::new().max_held_loans(2), 2),
        (Config::new().max_held_loans(0), 0),
        (Config::new().max_held_bytes(3 * FRAME), 3),
        (Config::new(), 256),
    ] {
        let (mut publisher, mut subscriber) = pair(Delivery::Recent, &config);
        let frame = frozen(&pool, &numbered(5, FRAME));
        (0..260).for_each(|_| publisher.send(&frame).unwrap());
        let held: Vec<_> = subscriber.try_iter().map(Result::unwrap).collect();
        assert!(held.len() == 260 && held.iter().all(|message| message == &frame[..]));
        assert_eq!(held.iter().filter(|message| message.is_lent()).count(), lent);
    }
}

#[test]
fn the_memory_of_long_messages_goes_back_while_the_publisher_is_idle() {
    alone(|| {
        let (mut publisher, mut subscriber) = pair(Delivery::Every, &Config::new());
        let bytes = numbered(0, 8 << 20);
        (0..4).for_each(|_| publisher.send(&bytes).unwrap());
        assert!(shared_bytes() >= 32 << 20);
        (0..4).for_each(|_| assert!(next(&mut subscriber) == bytes));
        eventually(|| shared_bytes() < 1 << 20);
    });
}

#[test]
fn a_dropped_reservation_does_not_keep_a_short_message_from_waking_a_pool() {
    let (config, pool) = (no_thread().history(1), pool_of(1));
    let mut publisher = Publisher::open_with(&unique_name(), &config).unwrap();
    lend(&mut publisher, &pool, 0..1);
    let send = || {
        drop(publisher.reserve(8).unwrap());
        publisher.send("short").unwrap();
    };
    once_asleep(send, || pool.alloc(FRAME).unwrap());
}

#[test]
fn a_long_message_that_short_ones_push_out_of_the_history_gives_its_memory_back() {
    alone(|| {
        let config = Config::new().history(2);
        let mut publisher = Publisher::open_with(&unique_name(), &config).unwrap();
        publisher.send(&numbered(0, 8 << 20)).unwrap();
        // The publisher idles until its timer has nothing more to look for.
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert!(shared_bytes() >= 8 << 20);
        (0..2).for_each(|_| publisher.send("short").unwrap());
        eventually(|| shared_bytes() < 1 << 20);
    });
}

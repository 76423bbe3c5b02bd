//! What each kind of subscriber receives.

use std::io::IoSlice;
use std::time::Duration;

use fastbox::topic::{Delivery, Event, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Pool};

use crate::common::{PATIENCE, Random, aligned_frame, assert_aligned_frame, fails, frozen, kind};
use crate::common::{pattern, role, unique_name};
use crate::{DELIVERIES, drain, fill, next, number_of, numbered, pair, small_log};

/// Lengths on both sides of every threshold of a small log and of a default one.
fn some_len(random: &mut Random) -> usize {
    let near = [8, 24, 56, 64, 320, 2048, 8, 24, 56, 64, 320, 2048, 64 << 10][random.below(13)];
    (near + random.below(19)).saturating_sub(9).max(8)
}

#[test]
fn every_size_arrives_whole_and_in_order_through_many_wraps() {
    const COUNT: u64 = 3000;
    let subscribes = role("subscribes", |name| {
        let mut subscriber = Subscriber::open(name, Delivery::Every).unwrap();
        let (mut random, mut buffer) = (Random(1), vec![0; 100_000]);
        for number in 0..COUNT {
            let bytes = match number % 3 {
                0 => next(&mut subscriber).to_vec(),
                1 => subscriber.recv_with(|message| message.to_vec()).unwrap(),
                _ => subscriber.recv_into(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap(),
            };
            assert_eq!((number_of(&bytes), bytes.len()), (number, some_len(&mut random)));
        }
        assert_eq!(subscriber.missed(), 0);
    });
    for config in [small_log(), Config::new()] {
        let (name, pool, mut random) = (unique_name(), Pool::new().unwrap(), Random(1));
        let mut publisher = Publisher::open_with(&name, &config).unwrap();
        let children = [subscribes.start(&name), subscribes.start(&name)];
        publisher.wait_for_subscribers_timeout(2, PATIENCE).unwrap();
        for number in 0..COUNT {
            let bytes = numbered(number, some_len(&mut random));
            match number % 5 {
                0 => publisher.send(&frozen(&pool, &bytes)).unwrap(),
                1 => {
                    publisher.send(&[IoSlice::new(&bytes[..3]), IoSlice::new(&bytes[3..])]).unwrap()
                }
                2 => {
                    publisher.reserve(300).unwrap().fill(0xff);
                    let mut room = publisher.reserve(bytes.len() + 50).unwrap();
                    room[..bytes.len()].copy_from_slice(&bytes);
                    room.truncate(bytes.len());
                    room.commit().unwrap();
                }
                _ => publisher.send(&bytes).unwrap(),
            }
        }
        drop(publisher);
        children.into_iter().for_each(|child| child.succeeds());
    }
}

#[test]
fn tags_headers_alignments_and_empty_messages_are_kept_also_when_sent_on() {
    let pool = Pool::new().unwrap();
    for delivery in DELIVERIES {
        let ((mut first, mut relay), (mut second, mut last)) =
            (pair(delivery, &small_log()), pair(delivery, &small_log()));
        first.send((9, "")).unwrap();
        let empty = next(&mut relay);
        assert_eq!((empty.tag(), empty.len()), (9, 0));
        for (header_len, len) in [(0, 40), (5, 40), (5, 1000), (0, 9000), (13, 9000), (5000, 100)] {
            let header = pattern(3, header_len);
            first.send((7, (&header, &aligned_frame(&pool, len, 256)))).unwrap();
            let message = next(&mut relay);
            assert_eq!(message.is_lent(), (header_len, len) != (0, 40) && header_len < 5000);
            second.send(&message).unwrap();
            for message in [message, next(&mut last)] {
                assert_eq!((message.tag(), message.header()), (7, &header[..]));
                assert_aligned_frame(&message, len, 256);
            }
        }
    }
}

#[test]
fn a_subscriber_that_is_lapped_while_it_reads_sees_nothing_torn_and_counts_what_it_missed() {
    const COUNT: u64 = 30_000;
    let floods = role("floods", |name| {
        let config = small_log().max_lent_bytes(16 << 10);
        let (mut publisher, pool) =
            (Publisher::open_with(name, &config).unwrap(), Pool::new().unwrap());
        let mut random = Random(2);
        for number in 0..COUNT {
            let bytes = numbered(number, [8, 50, 200, 200, 1500, 3000][random.below(6)]);
            match random.below(8) {
                0 => publisher.send(&frozen(&pool, &bytes)).unwrap(),
                _ => publisher.send(&bytes).unwrap(),
            }
        }
    });
    let name = unique_name();
    let subscribers = [Delivery::Recent, Delivery::Latest].map(|it| Subscriber::open(&name, it));
    let child = floods.start(&name);
    std::thread::scope(|scope| {
        for mut subscriber in subscribers.map(Result::unwrap) {
            scope.spawn(move || {
                let (mut received, mut held) = (0, None);
                while received + subscriber.missed() < COUNT {
                    let message = next(&mut subscriber);
                    assert_eq!(number_of(&message), received + subscriber.missed());
                    received += 1;
                    held.replace(message).inspect(|earlier| _ = number_of(earlier));
                    if received % 64 == 0 {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                }
                assert_eq!(number_of(&held.unwrap()), COUNT - 1);
            });
        }
    });
    child.succeeds();
}

#[test]
fn only_a_lossless_subscriber_holds_the_publisher_up() {
    let name = unique_name();
    let [every, mut recent, mut latest] = DELIVERIES.map(|it| Subscriber::open(&name, it).unwrap());
    let mut publisher = Publisher::open_with(&name, &small_log()).unwrap();
    let held = fill(&mut publisher, 100);
    let late = publisher.send_timeout(&[0; 100], Duration::from_millis(1));
    fails(late, ErrorKind::TimedOut, &["Delivery::Every"]);
    assert_eq!(kind(publisher.try_reserve(100)), ErrorKind::WouldBlock);
    drop(every);
    (held..1000).for_each(|number| publisher.try_send(&numbered(number, 100)).unwrap());
    assert_eq!((drain(&mut latest), latest.missed()), (vec![999], 999));
    let rest = drain(&mut recent);
    assert!(rest.len() as u64 > held / 2 && rest.into_iter().eq(recent.missed()..1000));
    assert_eq!((publisher.sent(), publisher.subscribers()), (1000, 2));
}

#[test]
fn the_history_is_exactly_the_last_messages_of_any_size() {
    let pool = Pool::new().unwrap();
    for (history, len) in [(0, 8), (1, 8), (3, 1000), (40, 250), (40, 5000), (700, 8)] {
        let name = unique_name();
        let config = small_log().history(history as usize).max_lent_bytes(1);
        let mut publisher = Publisher::open_with(&name, &config).unwrap();
        let mut sent = 0;
        for count in [2, 1500] {
            for number in sent..count {
                match numbered(number, len) {
                    bytes if number % 4 == 0 => publisher.send(&frozen(&pool, &bytes)).unwrap(),
                    bytes => publisher.send(&bytes).unwrap(),
                }
            }
            sent = count;
            for delivery in [Delivery::Every, Delivery::Recent] {
                let mut late = Subscriber::open(&name, delivery).unwrap();
                (sent.saturating_sub(history)..sent)
                    .for_each(|n| assert_eq!(number_of(&next(&mut late)), n));
                assert_eq!((drain(&mut late), late.missed()), (vec![], 0));
            }
        }
    }
}

#[test]
fn a_message_stays_for_a_larger_buffer_and_one_over_the_limit_is_missed_with_an_error() {
    for delivery in [Delivery::Every, Delivery::Recent] {
        let name = unique_name();
        let mut strict =
            Subscriber::open_with(&name, delivery, &Config::new().max_message(99)).unwrap();
        let mut other = Subscriber::open(&name, delivery).unwrap();
        let mut publisher = Publisher::open(&name).unwrap();
        let lengths = [99, 100, 100_000, 8];
        (0..)
            .zip(lengths)
            .for_each(|(number, len)| publisher.send(&numbered(number, len)).unwrap());
        assert_eq!(number_of(&next(&mut strict)), 0);
        for len in ["100 bytes", "100000 bytes"] {
            fails(strict.recv(), ErrorKind::TooLarge, &[len, "99", "Config::max_message"]);
        }
        assert_eq!((drain(&mut strict), strict.missed()), (vec![3], 2));
        for len in lengths {
            assert_eq!(other.recv_into(&mut [0; 7]).unwrap_err().needed(), Some(len));
            assert_eq!(other.recv_into(&mut vec![0; len]).unwrap(), len);
        }
    }
}

#[test]
fn publishers_take_turns_and_each_message_tells_whose_it_is() {
    let name = unique_name();
    let mut subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
    let mut loud = Publisher::open(&name).unwrap();
    (0..100).for_each(|_| loud.send("loud").unwrap());
    assert_eq!(subscriber.last_publisher(), None);
    (0..10).for_each(|_| assert_eq!(next(&mut subscriber), "loud"));
    assert_eq!(subscriber.last_publisher(), Some(loud.id()));
    let mut quiet = Publisher::open(&name).unwrap();
    quiet.send("quiet").unwrap();
    assert_eq!(subscriber.publishers(), 2);
    assert!((0..2).any(|_| next(&mut subscriber) == "quiet"));
    assert_eq!(subscriber.last_publisher(), Some(quiet.id()));
}

#[test]
fn comings_and_goings_surround_a_publishers_messages_on_request() {
    let (mut publisher, mut subscriber) = pair(Delivery::Every, &Config::new());
    let id = publisher.id();
    publisher.send("only").unwrap();
    drop(publisher);
    let mut event = || subscriber.recv_event_timeout(PATIENCE).unwrap();
    let is_ours = |pid| pid == Some(std::process::id());
    assert!(matches!(event(), Event::Joined(it, who) if it == id && is_ours(who.pid())));
    assert!(matches!(event(), Event::Message(it, message) if it == id && message == "only"));
    assert!(matches!(event(), Event::Left(it) if it == id));
    assert_eq!(kind(subscriber.try_recv_event()), ErrorKind::WouldBlock);
    assert_eq!(subscriber.publishers(), 0);
}

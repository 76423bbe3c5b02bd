//! Members that are killed or stopped.

use std::time::Duration;

use fastbox::topic::{Delivery, Event, Publisher, Subscriber};
use fastbox::{Link, Pool};

use crate::common::system::{Counter, once_asleep};
use crate::common::{PATIENCE, Random, eventually, frozen, park, role, unique_name};
use crate::{DELIVERIES, drain, fill, next, no_thread, number_of, numbered, small_log};

#[test]
fn a_publisher_that_is_killed_at_any_moment_has_delivered_every_send_that_returned() {
    let floods = role("floods", |argument| {
        let (name, path) = argument.split_once(' ').unwrap();
        let (sent, pool) = (Counter::open(path), Pool::new().unwrap());
        let mut publisher = Publisher::open_with(name, &small_log()).unwrap();
        for number in 0.. {
            match numbered(number, [8, 100, 1000, 5000][number as usize % 4]) {
                bytes if number % 3 == 0 => publisher.send(&frozen(&pool, &bytes)).unwrap(),
                bytes => publisher.send(&bytes).unwrap(),
            }
            sent.set(number + 1);
        }
    });
    let (name, mut random) = (unique_name(), Random(3));
    let mut subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
    for _ in 0..15 {
        let (sent, kill_at, mut received) = (Counter::new(), random.below(300) as u64, 0);
        let mut child = Some(floods.start(format!("{name} {}", sent.path())));
        loop {
            match subscriber.recv_event_timeout(PATIENCE).unwrap() {
                Event::Message(_, message) => {
                    assert_eq!(number_of(&message), received);
                    received += 1;
                }
                Event::Joined(..) => {}
                Event::Died(_) => break,
                other => panic!("{other:?}"),
            }
            child.take_if(|_| received == kill_at).into_iter().for_each(|child| child.kill());
        }
        assert!((sent.get()..=sent.get() + 1).contains(&received));
    }
    assert_eq!(subscriber.missed(), 0);
}

#[test]
fn a_message_arrives_though_its_publisher_is_gone_before_the_subscriber_makes_a_call() {
    let sends = role("sends", |argument| {
        let (name, how) = argument.split_once(' ').unwrap();
        let mut publisher = Publisher::open(name).unwrap();
        match how {
            "lent" => publisher.send(&frozen(&Pool::new().unwrap(), &numbered(0, 5000))).unwrap(),
            len => publisher.send(&numbered(0, len.parse().unwrap())).unwrap(),
        }
        if how == "8" {
            // The process then ends with no goodbye.
            std::mem::forget(publisher);
        }
    });
    for how in ["8", "200000", "lent"] {
        let name = unique_name();
        let open = |delivery| Subscriber::open_with(&name, delivery, &no_thread()).unwrap();
        let subscribers = DELIVERIES.map(open);
        sends.start(format!("{name} {how}")).succeeds();
        for mut subscriber in subscribers {
            assert_eq!((drain(&mut subscriber), subscriber.missed()), (vec![0], 0), "{how}");
        }
    }
}

#[test]
fn a_publisher_that_waits_for_a_subscriber_goes_on_when_that_is_killed() {
    let stalls = role("stalls", |name| {
        let _subscriber = Subscriber::open(name, Delivery::Every).unwrap();
        park();
    });
    for config in [small_log(), small_log().background_thread(false)] {
        let name = unique_name();
        let mut publisher = Publisher::open_with(&name, &config).unwrap();
        let child = stalls.start(&name);
        publisher.wait_for_subscribers_timeout(1, PATIENCE).unwrap();
        fill(&mut publisher, 100);
        once_asleep(|| child.kill(), || publisher.send(&[0; 100]).unwrap());
        assert_eq!(publisher.subscribers(), 0);
    }
}

#[test]
fn a_member_that_dies_while_it_joins_harms_nobody() {
    let churns = role("churns", |name| {
        Link::from_parent().unwrap().send("ready").unwrap();
        loop {
            drop((
                Subscriber::open(name, Delivery::Every).unwrap(),
                Publisher::open(name).unwrap(),
            ));
        }
    });
    let (name, mut random) = (unique_name(), Random(4));
    let mut subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
    let mut publisher = Publisher::open_with(&name, &small_log()).unwrap();
    for _ in 0..15 {
        let (mut link, child) = churns.link(&name);
        link.recv().unwrap();
        std::thread::sleep(Duration::from_micros(random.below(20_000) as u64));
        child.kill();
        for number in 0..200 {
            publisher.send_timeout(&numbered(number, 200), PATIENCE).unwrap();
            assert_eq!(number_of(&next(&mut subscriber)), number);
        }
        eventually(|| (publisher.subscribers(), subscriber.publishers()) == (1, 1));
    }
}

#[test]
fn a_late_subscriber_gets_the_history_of_an_idle_publisher_and_of_a_stopped_one_when_it_runs() {
    let idles = role("idles", |name| {
        let mut publisher = Publisher::open_with(name, &small_log().history(2)).unwrap();
        (0..5).for_each(|number| publisher.send(&numbered(number, 1 << (4 * number))).unwrap());
        Link::from_parent().unwrap().send("sent").unwrap();
        park();
    });
    let name = unique_name();
    let (mut link, child) = idles.link(&name);
    link.recv().unwrap();
    let mut subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
    // Only on a machine that is very busy is the answer still on its way.
    eventually(|| subscriber.unanswered() == 0);
    assert_eq!(drain(&mut subscriber), [3, 4]);

    child.stop();
    let mut subscriber = Subscriber::open(&name, Delivery::Recent).unwrap();
    assert_eq!((subscriber.unanswered(), drain(&mut subscriber)), (1, vec![]));
    let first = once_asleep(|| child.resume(), || next(&mut subscriber));
    assert_eq!([number_of(&first), number_of(&next(&mut subscriber))], [3, 4]);
    assert_eq!((subscriber.unanswered(), subscriber.missed()), (0, 0));
}

#[test]
fn a_stopped_lossy_subscriber_is_sent_few_descriptors_and_fetches_the_rest() {
    let views = role("views", |name| {
        let mut subscriber = Subscriber::open(name, Delivery::Recent).unwrap();
        let mut parent = Link::from_parent().unwrap();
        parent.send("open").unwrap();
        (0..400).for_each(|number| assert_eq!(number_of(&next(&mut subscriber)), number));
    });
    let name = unique_name();
    let (mut link, child) = views.link(&name);
    link.recv().unwrap();
    let mut publisher = Publisher::open(&name).unwrap();
    child.stop();
    // A chunk for each would more than fill the socket.
    for number in 0..400 {
        publisher.try_send(&frozen(&Pool::new().unwrap(), &numbered(number, 100))).unwrap();
    }
    child.resume();
    child.succeeds();
}

//! Sleeping, timeouts, event loops and `select`.

use std::time::Duration;

use fastbox::topic::{Delivery, Event, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Link, select, try_select};

use crate::common::system::{Watcher, cpu_time, once_asleep, start_signal_storm};
use crate::common::{PATIENCE, alone, fails, kind, role, unique_name};
use crate::{DELIVERIES, drain, fill, next, no_thread, number_of, numbered, pair, small_log};

fn both_ways() -> [Config; 2] {
    [small_log(), small_log().background_thread(false)]
}

#[test]
fn no_wake_up_is_lost_between_processes_that_never_spin() {
    let config = Config::new().spin(Duration::ZERO);
    let echoes = role("echoes", |name| {
        let mut replies = Publisher::open(&format!("{name}-replies")).unwrap();
        let requests = Subscriber::open_with(name, Delivery::Recent, &config).unwrap();
        requests.take(2000).for_each(|request| replies.send(&request.unwrap()).unwrap());
    });
    let name = unique_name();
    let mut requests = Publisher::open(&name).unwrap();
    let mut replies =
        Subscriber::open_with(&format!("{name}-replies"), Delivery::Every, &config).unwrap();
    let children = [(); 3].map(|()| echoes.start(&name));
    requests.wait_for_subscribers(3).unwrap();
    for number in 0..2000 {
        requests.send(&numbered(number, 8)).unwrap();
        (0..3).for_each(|_| assert_eq!(number_of(&next(&mut replies)), number));
    }
    children.into_iter().for_each(|child| child.succeeds());
}

#[test]
fn a_sleeper_is_woken_by_a_member_that_comes() {
    for config in both_ways() {
        let name = unique_name();
        let mut subscriber = Subscriber::open_with(&name, Delivery::Every, &config).unwrap();
        let publish = || Publisher::open(&name).unwrap().send("hello").unwrap();
        assert_eq!(once_asleep(publish, || next(&mut subscriber)), "hello");

        let (mut publisher, mut second) = (Publisher::open_with(&name, &config).unwrap(), None);
        assert_eq!(kind(publisher.try_wait_for_subscribers(2)), ErrorKind::WouldBlock);
        let late = publisher.wait_for_subscribers_timeout(2, Duration::from_millis(1));
        fails(late, ErrorKind::TimedOut, &["subscribers"]);
        let subscribe = || second = Some(Subscriber::open(&name, Delivery::Latest).unwrap());
        once_asleep(subscribe, || publisher.wait_for_subscribers(2).unwrap());
    }
}

#[test]
fn idle_members_take_no_processor_time_and_signals_change_nothing() {
    alone(|| {
        let (mut publisher, mut subscriber) = pair(Delivery::Every, &Config::new());
        publisher.send("wakes every later watcher once").unwrap();
        next(&mut subscriber);
        once_asleep(|| publisher.send("hello").unwrap(), || next(&mut subscriber));
        let before = cpu_time();
        assert_eq!(kind(subscriber.recv_timeout(Duration::from_millis(500))), ErrorKind::TimedOut);
        assert!(cpu_time() - before < Duration::from_millis(50));
        start_signal_storm();
        assert_eq!(kind(subscriber.recv_timeout(Duration::from_millis(20))), ErrorKind::TimedOut);
        assert_eq!(kind(subscriber.recv_timeout(Duration::ZERO)), ErrorKind::WouldBlock);
        let (mut publisher, mut subscriber) = pair(Delivery::Latest, &Config::new());
        publisher.send("hello").unwrap();
        assert_eq!(next(&mut subscriber), "hello");
    });
}

#[test]
fn an_event_loop_is_woken_for_each_message_and_for_a_new_publisher() {
    for (config, trigger) in both_ways().into_iter().zip(Watcher::TRIGGERS) {
        for delivery in DELIVERIES {
            let name = unique_name();
            let mut subscriber = Subscriber::open_with(&name, delivery, &config).unwrap();
            let (watcher, mut publisher) = (Watcher::new(&subscriber, trigger), None);
            for number in 0..4 {
                while !subscriber.arm() {
                    assert_eq!(drain(&mut subscriber), []);
                }
                assert!(!watcher.is_readable());
                let publisher = publisher.get_or_insert_with(|| Publisher::open(&name).unwrap());
                publisher.send(&numbered(number, 8)).unwrap();
                watcher.sleep();
                assert!(!subscriber.arm());
                assert_eq!(drain(&mut subscriber), [number]);
            }
        }
    }
}

#[test]
fn an_event_loop_is_woken_when_a_publisher_has_room_again() {
    for (config, trigger) in both_ways().into_iter().zip(Watcher::TRIGGERS) {
        let (mut publisher, mut subscriber) = pair(Delivery::Every, &config);
        let watcher = Watcher::new(&publisher, trigger);
        for _ in 0..3 {
            let count = fill(&mut publisher, 100);
            while !publisher.arm() {
                assert_eq!(fill(&mut publisher, 100), 0);
            }
            (0..count).for_each(|number| assert_eq!(number_of(&next(&mut subscriber)), number));
            watcher.sleep();
        }
    }
}

#[test]
fn select_chooses_a_subscriber_only_when_it_has_something() {
    for config in [Config::new(), no_thread()] {
        let (name, (mut link, mut peer)) = (unique_name(), Link::pair().unwrap());
        let mut subscriber = Subscriber::open_with(&name, Delivery::Every, &config).unwrap();
        drop(Publisher::open(&name).unwrap());
        assert_eq!(kind(try_select(&mut [&mut link, &mut subscriber])), ErrorKind::WouldBlock);
        let mut publisher = None;
        for _ in 0..2 {
            let publish = || {
                publisher
                    .get_or_insert_with(|| Publisher::open(&name).unwrap())
                    .send("hi")
                    .unwrap();
            };
            assert_eq!(
                once_asleep(publish, || select(&mut [&mut link, &mut subscriber])).unwrap(),
                1
            );
            assert_eq!(subscriber.try_recv().unwrap(), "hi");
        }
        peer.send("hello").unwrap();
        assert_eq!(select(&mut [&mut subscriber, &mut link]).unwrap(), 1);
        assert!(matches!(subscriber.recv_event_timeout(PATIENCE), Ok(Event::Joined(..))));
        once_asleep(|| drop(publisher), || select(&mut [&mut subscriber])).unwrap();
        assert!(matches!(subscriber.try_recv_event(), Ok(Event::Left(_))));
    }
}

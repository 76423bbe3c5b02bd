//! Topics at their stated sizes, and members that come and go by the hundred.

use std::collections::BTreeMap;

use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Link, Pool};

use crate::common::system::{Folder, Watcher, allow_descriptors, holdings};
use crate::common::{alone, eventually, fails, frozen, role, unique_name};
use crate::{drain, next, no_thread, number_of, numbered, small_log};

#[test]
fn a_thousand_subscribers_each_get_every_message_and_all_can_sleep() {
    let subscribes = role("subscribes", |name| {
        let mut parent = Link::from_parent().unwrap();
        let open = |_| Subscriber::open(name, Delivery::Every).unwrap();
        let mut subscribers: Vec<_> = (0..250).map(open).collect();
        // On a busy machine the publisher answers after `open` has returned, and a receive takes that in.
        let is_armed =
            |it: &mut Subscriber| drain(it).is_empty() && it.unanswered() == 0 && it.arm();
        subscribers.iter_mut().for_each(|subscriber| eventually(|| is_armed(subscriber)));
        let watch = |subscriber| Watcher::new(subscriber, Watcher::TRIGGERS[0]);
        let watchers: Vec<_> = subscribers.iter().map(watch).collect();
        parent.send("armed").unwrap();
        watchers.iter().for_each(Watcher::sleep);
        for number in 0..40 {
            subscribers.iter_mut().for_each(|it| assert_eq!(number_of(&next(it)), number));
            if number == 38 {
                parent.send("ready for a late publisher").unwrap();
            }
        }
    });
    if !allow_descriptors(8192) {
        return;
    }
    let (name, pool) = (unique_name(), Pool::new().unwrap());
    let mut publisher = Publisher::open_with(&name, &small_log()).unwrap();
    let mut children: Vec<_> = (0..4).map(|_| subscribes.link(&name)).collect();
    children.iter_mut().for_each(|(link, _)| drop(link.recv().unwrap()));
    assert_eq!(publisher.subscribers(), 1000);
    for number in 0..38 {
        publisher.send(&numbered(number, 600)).unwrap();
    }
    publisher.send(&frozen(&pool, &numbered(38, 600))).unwrap();
    children.iter_mut().for_each(|(link, _)| drop(link.recv().unwrap()));
    Publisher::open(&name).unwrap().send(&numbered(39, 8)).unwrap();
    children.into_iter().for_each(|(_, child)| child.succeeds());
}

#[test]
fn sixty_four_publishers_each_reach_every_subscriber_in_order() {
    let publishes = role("publishes", |name| {
        let open = |_| Publisher::open_with(name, &small_log()).unwrap();
        let mut publishers: Vec<_> = (0..16).map(open).collect();
        for number in 0..100 {
            publishers.iter_mut().for_each(|it| it.send(&numbered(number, 300)).unwrap());
        }
    });
    let name = unique_name();
    let mut subscribers = [(); 2].map(|()| Subscriber::open(&name, Delivery::Every).unwrap());
    let children: Vec<_> = (0..4).map(|_| publishes.start(&name)).collect();
    std::thread::scope(|scope| {
        for subscriber in &mut subscribers {
            scope.spawn(|| {
                let mut counts = BTreeMap::new();
                for _ in 0..64 * 100 {
                    let number = number_of(&next(subscriber));
                    let count = counts.entry(subscriber.last_publisher().unwrap()).or_insert(0);
                    assert_eq!(std::mem::replace(count, number + 1), number);
                }
                assert_eq!(counts.len(), 64);
            });
        }
    });
    children.into_iter().for_each(|child| child.succeeds());
}

#[test]
fn a_full_topic_says_its_limit_and_has_room_again_when_one_leaves() {
    if allow_descriptors(8192) {
        let folder = Folder::new();
        let open = || Publisher::open_with(&folder.path("topic"), &no_thread());
        let mut publishers: Vec<_> = (0..128).map(|_| open().unwrap()).collect();
        fails(open(), ErrorKind::LimitReached, &["128 publishers"]);
        publishers.pop();
        open().unwrap();
    }
}

#[test]
fn short_lived_publishers_lose_nothing_to_a_silent_subscriber_but_what_a_lossy_one_counts() {
    const COUNT: u64 = 200;
    if !allow_descriptors(8192) {
        return;
    }
    let folder = Folder::new();
    let path = folder.path("topic");
    let mut every = Subscriber::open(&path, Delivery::Every).unwrap();
    let mut recent = Subscriber::open(&path, Delivery::Recent).unwrap();
    for number in 0..COUNT {
        Publisher::open_with(&path, &small_log()).unwrap().send(&numbered(number, 8)).unwrap();
    }
    let mut all: Vec<_> = (0..COUNT).map(|_| number_of(&next(&mut every))).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..COUNT));
    assert_eq!(recent.publishers(), 0);
    let rest = drain(&mut recent);
    assert!(recent.missed() > 0 && rest.contains(&(COUNT - 1)));
    assert_eq!(rest.len() as u64 + recent.missed(), COUNT);
}

#[test]
fn members_that_come_and_go_leave_nothing_behind() {
    alone(|| {
        let (folder, before) = (Folder::new(), holdings());
        let (path, pool) = (folder.path("topic"), Pool::new().unwrap());
        let mut publisher = Publisher::open_with(&path, &Config::new().history(1)).unwrap();
        let mut subscriber = Subscriber::open(&path, Delivery::Every).unwrap();
        let mut round = || {
            publisher.send(&frozen(&pool, &numbered(1, 1000))).unwrap();
            let held = next(&mut Subscriber::open(&path, Delivery::Latest).unwrap());
            Publisher::open(&path).unwrap().send(&held).unwrap();
            (0..2).for_each(|_| assert_eq!(number_of(&next(&mut subscriber)), 1));
            drop(held);
            assert_eq!((drain(&mut subscriber), publisher.subscribers()), (vec![], 1));
            pool.stats();
        };
        round();
        let steady = holdings();
        (0..200).for_each(|_| round());
        assert_eq!(holdings(), steady);
        drop((publisher, subscriber, pool));
        assert_eq!(holdings(), before);
    });
}

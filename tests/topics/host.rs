//! Topics as guests of their process: threads, forks, limits and stray writes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Pool};
use nix::sys::resource::Resource;

use crate::common::system::{
    fork, give_up_root, holdings, once_asleep, with_limit, with_spare_descriptors,
};
use crate::common::{
    PATIENCE, Random, alone, eventually, frozen, kind, open_descriptors, unique_name,
};
use crate::{DELIVERIES, drain, next, no_thread, number_of, numbered, pair, small_log};

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

/// The log of this process's publisher of a topic.
fn log_of(name: &str) -> File {
    let is_log = |path: &std::path::PathBuf| {
        path.read_link().is_ok_and(|file| file.to_string_lossy().contains(name))
    };
    let mut descriptors = std::fs::read_dir("/proc/self/fd").unwrap().map(|it| it.unwrap().path());
    File::options().write(true).open(descriptors.find(is_log).unwrap()).unwrap()
}

#[test]
fn all_members_share_one_thread_which_ends_with_the_last_and_can_be_turned_off() {
    alone(|| {
        let before = threads();
        let unthreaded = pair(Delivery::Every, &no_thread());
        assert_eq!(threads(), before);
        let members = DELIVERIES.map(|delivery| pair(delivery, &Config::new()));
        assert_eq!(threads(), before + 1);
        drop(members);
        eventually(|| threads() == before);
        drop(unthreaded);
        // SAFETY: no other thread reads the environment.
        unsafe { std::env::set_var("FASTBOX_BACKGROUND_THREAD", "off") };
        let _members = pair(Delivery::Every, &Config::new());
        assert_eq!(threads(), before);
    });
}

#[test]
fn a_forked_child_gets_forked_from_what_it_inherits_and_can_join_for_itself() {
    alone(|| {
        let (name, pool) = (unique_name(), Pool::new().unwrap());
        let mut subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
        let mut publisher = Publisher::open_with(&name, &Config::new().history(1)).unwrap();
        publisher.send(&frozen(&pool, &numbered(0, 1000))).unwrap();
        let held = next(&mut subscriber);
        let mut all = Some((publisher, subscriber, held));
        fork(|| {
            let (mut publisher, mut subscriber, held) = all.take().unwrap();
            assert_eq!(kind(publisher.send("x")), ErrorKind::Forked);
            assert_eq!(kind(publisher.reserve(1)), ErrorKind::Forked);
            assert_eq!(kind(publisher.wait_for_subscribers(1)), ErrorKind::Forked);
            assert_eq!(kind(subscriber.recv()), ErrorKind::Forked);
            assert_eq!(kind(subscriber.recv_with(|_| ())), ErrorKind::Forked);
            assert_eq!(kind(subscriber.recv_event()), ErrorKind::Forked);
            assert!(!publisher.arm() && !subscriber.arm() && subscriber.next().is_none());
            assert_eq!(
                (publisher.subscribers(), subscriber.publishers(), subscriber.missed()),
                (0, 0, 0)
            );
            let inherited = next(&mut Subscriber::open(&name, Delivery::Every).unwrap());
            let mut own = Publisher::open(&name).unwrap();
            assert_eq!(kind(own.send(&held)), ErrorKind::Forked);
            drop((publisher, subscriber, held));
            own.send(&numbered(number_of(&inherited) + 1, 8)).unwrap();
        })
        .succeeds();
        let (mut publisher, mut subscriber, held) = all.unwrap();
        assert_eq!(number_of(&next(&mut subscriber)), 1);
        publisher.send(&numbered(2, 8)).unwrap();
        assert_eq!((drain(&mut subscriber), number_of(&held)), (vec![2], 0));
        assert_eq!(pool.stats().buffers(), 1);
    });
}

#[test]
fn opening_without_descriptors_names_the_limit_and_leaves_nothing() {
    alone(|| {
        let (name, before) = (unique_name(), holdings());
        let open = || Ok((Publisher::open(&name)?, Subscriber::open(&name, Delivery::Every)?));
        for spare in 0..12 {
            let error: fastbox::Error = with_spare_descriptors(spare, open).unwrap_err();
            assert!(
                error.kind() == ErrorKind::LimitReached
                    && error.to_string().contains("RLIMIT_NOFILE")
            );
            assert_eq!(holdings(), before);
        }
        let (mut publisher, mut subscriber) = open().unwrap();
        let frame = frozen(&Pool::new().unwrap(), &numbered(1, 1000));
        with_spare_descriptors(0, || {
            publisher.send(&frame).unwrap();
            assert_eq!(kind(subscriber.recv()), ErrorKind::LimitReached);
        });
        assert_eq!(number_of(&next(&mut subscriber)), 1);
    });
}

#[test]
fn a_log_of_random_bytes_is_corrupt_for_that_publisher_alone() {
    alone(|| {
        let mut random = Random(5);
        for delivery in DELIVERIES.repeat(10) {
            let name = unique_name();
            let mut subscriber = Subscriber::open(&name, delivery).unwrap();
            let mut faulty = Publisher::open_with(&name, &small_log()).unwrap();
            assert_eq!(subscriber.publishers(), 1);
            let log = log_of(&name);
            let noise: Vec<u8> = (0..24 << 10).map(|_| random.below(256) as u8).collect();
            log.write_all_at(&noise, 0).unwrap();
            for outcome in subscriber.try_iter().take(100).filter_map(Result::err) {
                assert_eq!(outcome.kind(), ErrorKind::Corrupt);
            }
            (0..1000).for_each(|_| drop(faulty.try_send(&[0; 100])));
            drop(faulty);
            Publisher::open(&name).unwrap().send("sound").unwrap();
            assert!(subscriber.take(2000).any(|message| message.is_ok_and(|it| it == "sound")));
        }
    });
}

#[test]
fn a_log_that_leads_to_no_message_is_corrupt() {
    const OLDEST: u64 = 128;
    alone(|| {
        let name = unique_name();
        let mut subscriber = Subscriber::open(&name, Delivery::Latest).unwrap();
        let _faulty = Publisher::open_with(&name, &small_log()).unwrap();
        assert_eq!(subscriber.publishers(), 1);
        log_of(&name).write_all_at(&(1_u64 << 40).to_ne_bytes(), OLDEST).unwrap();
        assert_eq!(kind(subscriber.recv_timeout(PATIENCE)), ErrorKind::Corrupt);
        assert_eq!(subscriber.publishers(), 0);
    });
}

#[test]
fn a_publisher_that_has_left_waits_for_a_subscriber_that_lacks_descriptors() {
    alone(|| {
        for spare in 0..3 {
            let name = unique_name();
            let mut subscriber =
                Subscriber::open_with(&name, Delivery::Every, &no_thread()).unwrap();
            Publisher::open_with(&name, &no_thread()).unwrap().send("kept").unwrap();
            with_spare_descriptors(spare, || {
                assert_eq!(kind(subscriber.recv_timeout(PATIENCE)), ErrorKind::LimitReached);
                assert_eq!(subscriber.publishers(), 0);
                assert_eq!(kind(subscriber.try_recv()), ErrorKind::WouldBlock);
            });
            assert_eq!(next(&mut subscriber), "kept");
        }
    });
}

#[test]
fn a_late_answer_waits_for_a_subscriber_that_lacks_descriptors() {
    alone(|| {
        let name = unique_name();
        let mut publisher = Publisher::open_with(&name, &no_thread()).unwrap();
        let mut subscriber = Subscriber::open_with(&name, Delivery::Every, &no_thread()).unwrap();
        publisher.send("kept").unwrap();
        drop(publisher);
        with_spare_descriptors(1, || {
            assert_eq!(kind(subscriber.recv_timeout(PATIENCE)), ErrorKind::LimitReached);
            assert_eq!(subscriber.unanswered(), 1);
            assert_eq!(kind(subscriber.try_recv()), ErrorKind::WouldBlock);
        });
        assert_eq!(next(&mut subscriber), "kept");
    });
}

#[test]
fn an_offer_that_was_put_off_ends_the_wait_for_subscribers() {
    alone(|| {
        give_up_root(std::process::id());
        let (name, other, limit) = (unique_name(), unique_name(), open_descriptors() + 40);
        // Each publisher leaves two descriptors in flight, in the backlog of this subscriber.
        let silent = Subscriber::open_with(&other, Delivery::Every, &no_thread()).unwrap();
        (0..=limit / 2).for_each(|_| drop(Publisher::open_with(&other, &no_thread()).unwrap()));
        with_limit(Resource::RLIMIT_NOFILE, limit, || {
            let mut publisher = Publisher::open(&name).unwrap();
            let _subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
            assert_eq!(publisher.subscribers(), 0);
            once_asleep(|| drop(silent), || publisher.wait_for_subscribers(1).unwrap());
        });
    });
}

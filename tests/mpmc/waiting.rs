//! Sleeping, in a thread, in `select`, in an event loop and in tokio.

use std::collections::BTreeSet;
use std::time::Duration;

use fastbox::mpmc::{self, Sender};
use fastbox::{Config, ErrorKind, Link, select_timeout, try_select};
use nix::sys::epoll::EpollFlags;

use crate::common::system::{Watcher, allow_descriptors, once_asleep};
use crate::common::{PATIENCE, alone, kind, open_descriptors, role, unique_name};
use crate::{identify, next, numbered};

#[test]
fn a_message_wakes_an_event_loop_at_once_whichever_other_receiver_was_woken_before() {
    alone(|| {
        for trigger in [EpollFlags::empty(), EpollFlags::EPOLLET] {
            let (sender, receiver) = mpmc::channel().unwrap();
            let mut receivers = [receiver.reopen().unwrap(), receiver.clone(), receiver];
            let loops = receivers.each_ref().map(|receiver| Watcher::new(receiver, trigger));
            for turn in 0..9 {
                for receiver in &mut receivers {
                    assert!(kind(receiver.try_recv()) == ErrorKind::WouldBlock && receiver.arm());
                }
                sender.send("wake up").unwrap();
                assert!(!receivers[turn % 3].arm());
                assert_eq!(receivers[turn % 3].try_recv().unwrap(), "wake up");
                assert!(loops[(turn + 1) % 3].is_readable() && loops[(turn + 2) % 3].is_readable());
            }
            assert!(receivers[0].arm());
            drop(sender);
            assert!(loops[0].is_readable() && !receivers[0].arm());
            assert_eq!(kind(receivers[0].try_recv()), ErrorKind::Closed);
        }
    });
}

#[test]
fn room_wakes_a_senders_event_loop() {
    let (mut sender, receiver) = mpmc::channel_with(&Config::new().channel_capacity(64)).unwrap();
    let event_loop = Watcher::new(&sender, EpollFlags::EPOLLET);
    sender.try_send(&[0; 40]).unwrap();
    assert_eq!(kind(sender.try_send(&[0; 40])), ErrorKind::WouldBlock);
    assert!(sender.arm());
    next(&receiver);
    assert!(event_loop.is_readable() && !sender.arm());
    sender.try_send(&[0; 40]).unwrap();
}

#[test]
fn select_sees_messages_offers_and_the_end() {
    let ((sender, mut receiver), (mut link, _peer)) =
        (mpmc::channel().unwrap(), Link::pair().unwrap());
    let mut choose = |receiver: &mut mpmc::Receiver| {
        select_timeout(&mut [&mut link, receiver], PATIENCE).unwrap()
    };
    assert_eq!(kind(try_select(&mut [&mut receiver])), ErrorKind::WouldBlock);
    assert_eq!(once_asleep(|| sender.send("job").unwrap(), || choose(&mut receiver)), 1);
    let job = receiver.try_take().unwrap();
    drop(sender);
    assert_eq!(once_asleep(|| drop(job), || choose(&mut receiver)), 1);
    let job = receiver.try_take().unwrap();
    assert_eq!(kind(try_select(&mut [&mut receiver])), ErrorKind::WouldBlock);
    assert_eq!(once_asleep(|| job.done(), || choose(&mut receiver)), 1);
    assert_eq!(kind(receiver.try_recv()), ErrorKind::Closed);
}

#[test]
fn tasks_share_halves_with_each_other_and_with_a_blocking_process() {
    use fastbox::tokio::mpmc as tasks;
    let sends = role("sends", |name| {
        let sender = Sender::connect(name).unwrap();
        (0..500).for_each(|number| sender.send(&numbered(0, number)).unwrap());
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let name = unique_name();
    let child = sends.command(&name);
    runtime.block_on(async {
        let binder =
            tasks::Sender::bind_with(&name, &Config::new().channel_capacity(50_000)).unwrap();
        let receiver = std::sync::Arc::new(tasks::Receiver::connect(&name).await.unwrap());
        let brief = Duration::from_millis(2);
        assert_eq!(kind(receiver.recv_timeout(brief).await), ErrorKind::TimedOut);
        assert!(tokio::time::timeout(brief, receiver.take()).await.is_err());
        let workers = [(); 4].map(|()| {
            let (receiver, mut all) = (receiver.clone(), Vec::new());
            tokio::spawn(async move {
                while let Ok(job) = receiver.take().await {
                    all.push(identify(&job));
                    tokio::task::yield_now().await;
                    job.done();
                }
                all
            })
        });
        let mut child = { child }.spawn().unwrap();
        for number in 0..500 {
            let bytes = numbered(1, number);
            let mut reservation = binder.reserve(bytes.len()).await.unwrap();
            reservation.copy_from_slice(&bytes);
            reservation.commit().unwrap();
            binder.send(&numbered(2, number)).await.unwrap();
        }
        assert!(
            tokio::task::spawn_blocking(move || child.wait()).await.unwrap().unwrap().success()
        );
        drop(binder);
        let mut all = Vec::new();
        for worker in workers {
            all.extend(worker.await.unwrap());
        }
        all.sort_unstable();
        assert!(all.into_iter().eq((0..3).flat_map(|id| (0..500).map(move |number| (id, number)))));
        assert_eq!(kind(receiver.recv().await), ErrorKind::Closed);
    });
}

#[test]
fn more_tasks_can_sleep_than_the_kernel_can_wake() {
    use fastbox::tokio::mpmc as tasks;
    const TASKS: u64 = 700;
    alone(|| {
        if !allow_descriptors(4 * TASKS) {
            return;
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (sender, receiver) = tasks::channel().unwrap();
            let wait = |receiver: tasks::Receiver| {
                tokio::spawn(async move { receiver.recv().await.map(|it| identify(&it)) })
            };
            let before = open_descriptors();
            let waiting: Vec<_> = (0..TASKS).map(|_| wait(receiver.clone())).collect();
            // A task that sleeps has a poll set and a timer.
            while open_descriptors() < before + 2 * TASKS as usize {
                assert!(!waiting.iter().any(|task| task.is_finished()));
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            (0..TASKS).for_each(|number| sender.try_send(&numbered(0, number)).unwrap());
            let mut received = BTreeSet::new();
            for task in waiting {
                assert!(received.insert(task.await.unwrap().unwrap()));
            }
        });
    });
}

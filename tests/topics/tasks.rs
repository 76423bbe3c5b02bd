//! The tokio form.

use std::time::Duration;

use fastbox::tokio::topic::{Delivery, Event, Publisher, Subscriber};
use fastbox::{Config, ErrorKind};
use futures_util::StreamExt;

use crate::common::system::allow_descriptors;
use crate::common::{PATIENCE, kind, role, unique_name};
use crate::{number_of, numbered, small_log};

pub fn run(task: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(task);
}

fn message(number: u64) -> Vec<u8> {
    numbered(number, [8, 300, 1500, 5000, 8][number as usize % 5])
}

#[test]
fn tasks_of_one_thread_wait_for_each_other_and_for_another_process() {
    const COUNT: u64 = 1000;
    let subscribes = role("subscribes", |name| {
        let subscriber = fastbox::topic::Subscriber::open(name, Delivery::Every).unwrap();
        assert!(subscriber.take(COUNT as usize).map(|it| number_of(&it.unwrap())).eq(0..COUNT));
    });
    for config in [small_log(), small_log().background_thread(false)] {
        let name = unique_name();
        let child = subscribes.start(&name);
        let publishing = async {
            let mut publisher = Publisher::open_with(&name, &config).await.unwrap();
            publisher.wait_for_subscribers(2).await.unwrap();
            for number in (0..COUNT).step_by(2) {
                publisher.send(&message(number)).await.unwrap();
                let len = message(number + 1).len();
                let mut room = publisher.reserve_timeout(len, PATIENCE).await.unwrap();
                room.copy_from_slice(&message(number + 1));
                room.commit().unwrap();
            }
        };
        let subscribing = async {
            let mut one = Subscriber::open_with(&name, Delivery::Every, &config).await.unwrap();
            for number in 0..COUNT {
                let mut buffer = [0; 5000];
                let bytes = match number % 3 {
                    0 => one.next().await.unwrap().map(Vec::from),
                    1 => one.recv_with(|message| message.to_vec()).await,
                    _ => one.recv_into(&mut buffer).await.map(|len| buffer[..len].to_vec()),
                };
                assert!(bytes.unwrap() == message(number));
            }
            assert_eq!(kind(one.recv_timeout(Duration::from_millis(1)).await), ErrorKind::TimedOut);
        };
        run(async { tokio::join!(publishing, subscribing).0 });
        child.succeeds();
    }
}

#[test]
fn a_send_that_is_dropped_has_sent_nothing() {
    run(async {
        let name = unique_name();
        let mut one = Subscriber::open(&name, Delivery::Every).await.unwrap();
        let mut publisher = Publisher::open_with(&name, &small_log()).await.unwrap();
        while publisher.try_send(&[1; 1000]).is_ok() {}
        let (sent, brief) = (publisher.sent(), Duration::from_millis(1));
        assert!(tokio::time::timeout(brief, publisher.send(&[2; 1000])).await.is_err());
        drop(publisher);
        assert!(matches!(one.recv_event().await, Ok(Event::Joined(..))));
        for _ in 0..sent {
            assert!(matches!(one.recv_event().await, Ok(Event::Message(_, it)) if it[0] == 1));
        }
        assert!(matches!(one.recv_event().await, Ok(Event::Left(_))));
    });
}

/// Linux allows one file only 500 paths through two nested epoll instances.
#[test]
fn more_tasks_can_sleep_on_one_publisher_than_one_eventfd_could_wake() {
    if !allow_descriptors(8192) {
        return;
    }
    run(async {
        let (name, config) = (unique_name(), Config::new().spin(Duration::ZERO));
        let (mut publisher, mut tasks) = (Publisher::open(&name).await.unwrap(), Vec::new());
        for _ in 0..520 {
            let mut one = Subscriber::open_with(&name, Delivery::Latest, &config).await.unwrap();
            tasks.push(tokio::spawn(async move { one.recv().await.unwrap() }));
        }
        publisher.send("hello").await.unwrap();
        for task in tasks {
            assert_eq!(task.await.unwrap(), "hello");
        }
    });
}

#[tokio::test(start_paused = true)]
async fn opening_on_a_paused_clock_misses_no_later_message() {
    let name = unique_name();
    let mut publisher = Publisher::open_with(&name, &crate::no_thread()).await.unwrap();
    publisher.send("before").await.unwrap();
    let subscriber = Subscriber::open(&name, Delivery::Every).await.unwrap();
    publisher.send("after").await.unwrap();
    drop(publisher);
    assert_eq!(crate::next(&mut subscriber.into_blocking()), "after");
}

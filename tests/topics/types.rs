//! The typed forms, and members that disagree on the type.

use fastbox::typed::topic::{Delivery, Event, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, select};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use crate::common::{PATIENCE, eventually, fails, kind, role, unique_name};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Reading {
    sensor: String,
    value: i64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Unsigned {
    sensor: String,
    value: u64,
}

const DIFFERENCE: &[&str] = &["value", "i64", "u64"];

fn reading(value: i64) -> Reading {
    Reading { sensor: "x".repeat(value as usize), value }
}

#[test]
fn values_cross_between_blocking_and_async_members() {
    let relays = role("relays", |name| {
        use fastbox::tokio::typed::topic::{Publisher, Subscriber};
        crate::tasks::run(async {
            let mut replies = Publisher::open(&format!("{name}-replies")).await.unwrap();
            let mut requests = Subscriber::<Reading>::open(name, Delivery::Every).await.unwrap();
            for value in [requests.recv().await, requests.next().await.unwrap()] {
                replies.send(&value.unwrap()).await.unwrap();
            }
        });
    });
    let name = unique_name();
    let mut requests = Publisher::open_with(&name, &Config::new().history(2)).unwrap();
    let mut replies =
        Subscriber::<Reading>::open(&format!("{name}-replies"), Delivery::Every).unwrap();
    [1, 100_000].iter().for_each(|&value| requests.send(&reading(value)).unwrap());
    let child = relays.start(&name);
    select(&mut [&mut replies]).unwrap();
    assert_eq!(replies.try_recv().unwrap(), reading(1));
    assert!(matches!(replies.recv_event(), Ok(Event::Joined(..))));
    assert!(matches!(replies.recv_event(), Ok(Event::Message(_, it)) if it == reading(100_000)));
    child.succeeds();
}

#[test]
fn a_newcomer_of_another_type_is_told_how_it_differs_and_harms_nobody() {
    let intrudes = role("intrudes", |name| {
        // On a machine that is very busy, an answer can come after `open` has returned.
        let opened = Subscriber::<Unsigned>::open(name, Delivery::Every);
        fails(
            opened.and_then(|mut it| it.recv_timeout(PATIENCE)),
            ErrorKind::TypeMismatch,
            DIFFERENCE,
        );
        let mut opened = Publisher::<Unsigned>::open(name).map(drop);
        eventually(|| {
            opened = opened.clone().and_then(|()| Publisher::<Unsigned>::open(name).map(drop));
            opened.is_err()
        });
        fails(opened, ErrorKind::TypeMismatch, DIFFERENCE);
    });
    let name = unique_name();
    let mut subscriber = Subscriber::<Reading>::open(&name, Delivery::Every).unwrap();
    let mut publisher = Publisher::open(&name).unwrap();
    intrudes.start(&name).succeeds();
    publisher.send(&reading(3)).unwrap();
    assert_eq!((subscriber.recv().unwrap(), publisher.subscribers()), (reading(3), 1));
    assert_eq!(kind(subscriber.try_recv()), ErrorKind::WouldBlock);
}

#[test]
fn a_subscriber_of_another_type_that_came_first_is_told_and_holds_nobody_up() {
    let name = unique_name();
    let mut wrong = Subscriber::<Unsigned>::open(&name, Delivery::Every).unwrap();
    let mut right = Subscriber::<Reading>::open(&name, Delivery::Every).unwrap();
    let mut untyped = fastbox::topic::Subscriber::open(&name, Delivery::Latest).unwrap();
    let mut publisher = Publisher::open_with(&name, &crate::small_log()).unwrap();
    for _ in 0..100 {
        publisher.send(&reading(1000)).unwrap();
        assert_eq!(right.recv().unwrap(), reading(1000));
    }
    fails(wrong.recv(), ErrorKind::TypeMismatch, DIFFERENCE);
    assert_eq!(kind(wrong.try_recv()), ErrorKind::WouldBlock);
    assert!(untyped.recv().unwrap().len() > 1000);
}

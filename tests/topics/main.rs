//! Topics, as their users meet them: across real processes.
#![cfg(not(fastbox_loom))]

#[path = "../common/mod.rs"]
mod common;

mod crowds;
mod death;
mod delivery;
mod host;
mod loans;
mod meeting;
mod tasks;
mod types;
mod waiting;

use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Message};

use crate::common::{PATIENCE, pattern, unique_name};

const DELIVERIES: [Delivery; 3] = [Delivery::Every, Delivery::Recent, Delivery::Latest];

/// A log that fills and wraps soon.
fn small_log() -> Config {
    Config::new().fastbox_size(1024).fifo_size(16 << 10)
}

fn no_thread() -> Config {
    Config::new().background_thread(false)
}

/// A publisher and a subscriber on a new topic.
fn pair(delivery: Delivery, config: &Config) -> (Publisher, Subscriber) {
    let name = unique_name();
    let subscriber = Subscriber::open_with(&name, delivery, config).unwrap();
    (Publisher::open_with(&name, config).unwrap(), subscriber)
}

/// A message of at least 8 bytes, all of which follow from its number and its length.
fn numbered(number: u64, len: usize) -> Vec<u8> {
    [&number.to_ne_bytes()[..], &pattern(number, len.saturating_sub(8))].concat()
}

/// The number of a message, which must be whole.
#[track_caller]
fn number_of(message: &[u8]) -> u64 {
    let number = u64::from_ne_bytes(message[..8].try_into().unwrap());
    assert!(message == numbered(number, message.len()), "message {number} is torn");
    number
}

#[track_caller]
fn next(subscriber: &mut Subscriber) -> Message {
    subscriber.recv_timeout(PATIENCE).unwrap()
}

/// The numbers of the messages that are there.
fn drain(subscriber: &mut Subscriber) -> Vec<u64> {
    subscriber.try_iter().map(|message| number_of(&message.unwrap())).collect()
}

/// Sends until a subscriber pushes back, and returns how many messages that took.
fn fill(publisher: &mut Publisher, len: usize) -> u64 {
    let is_refused = |&number: &u64| {
        let sent = publisher.try_send(&numbered(number, len));
        sent.map_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock)).is_err()
    };
    (0..).find(is_refused).unwrap()
}

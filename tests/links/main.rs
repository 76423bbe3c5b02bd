//! Links, listeners and pools, as their users meet them: across real processes.
#![cfg(not(fastbox_loom))]

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/cases.rs"]
mod cases;
#[path = "../common/mod.rs"]
mod common;

mod copies;
mod costs;
mod death;
mod event_loops;
mod examples;
mod forks;
mod limits;
mod loans;
mod locked_memory;
mod meeting;
mod messages;
mod model;
mod pools;
mod sizes;
mod waiting;

use fastbox::{Config, ErrorKind, Link};

/// Rings that fill and wrap soon.
fn small_rings() -> Config {
    Config::new().fastbox_size(1024).fifo_size(16 << 10)
}

/// Sends every message back, until the peer closes.
fn echo(mut link: Link) {
    loop {
        match link.recv() {
            Ok(message) => link.send(&message).unwrap(),
            Err(end) => return assert_eq!(end.kind(), ErrorKind::Closed, "{end}"),
        }
    }
}

fn echo_parent(_: &str) {
    echo(Link::from_parent().unwrap());
}

#[track_caller]
fn assert_echoes(link: &mut Link) {
    link.send("ping").unwrap();
    assert_eq!(&*link.recv_timeout(common::PATIENCE).unwrap(), b"ping");
}

/// Sends until the receiver pushes back, and returns how many messages that took.
fn fill(link: &mut Link, message: &[u8]) -> usize {
    (0..)
        .find(|_| {
            let sent = link.try_send(message);
            sent.map_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock)).is_err()
        })
        .unwrap()
}

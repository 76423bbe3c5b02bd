//! Endpoints with many peers, across real processes.
#![cfg(not(fastbox_loom))]

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/cases.rs"]
mod cases;
#[path = "../common/mod.rs"]
mod common;

mod copies;
mod crowds;
mod departures;
mod examples;
mod hints;
mod limits;
mod meeting;
mod model;
mod progress;
mod stalls;
mod traffic;
mod waiting;

use common::{PATIENCE, Process, Role, pattern};
use fastbox::{Config, Context, Endpoint, ErrorKind, Event, PeerId};

/// Rings that fill and wrap soon.
fn small_rings() -> Config {
    Config::new().fastbox_size(1024).fifo_size(16 << 10)
}

fn endpoint() -> Endpoint {
    Endpoint::new_with(&small_rings()).unwrap()
}

/// For a child: a new endpoint, and the id of the one at `address`.
fn join(address: &str) -> (Endpoint, PeerId) {
    let mut endpoint = endpoint();
    let parent = endpoint.connect(address).unwrap();
    (endpoint, parent)
}

/// Starts a child that calls [`join`], and returns once it has.
fn admit(endpoint: &mut Endpoint, role: &Role) -> (PeerId, Process) {
    let (child, known) = (role.start(endpoint.address()), endpoint.peers().collect::<Vec<_>>());
    let mut newcomer = None;
    common::eventually(|| {
        endpoint.wait(std::time::Duration::ZERO).unwrap();
        newcomer = endpoint.peers().find(|peer| !known.contains(peer));
        newcomer.is_some()
    });
    (newcomer.unwrap(), child)
}

/// A role that sends every message back, until its parent leaves.
fn echo(address: &str) {
    let (mut endpoint, parent) = join(address);
    while let Ok((from, message)) = endpoint.recv() {
        assert_eq!(from, parent);
        if endpoint.send(parent, &message).is_err() {
            break;
        }
    }
}

/// A role for [`admit_deaf`].
fn deaf(address: &str) {
    let (mut endpoint, parent) = join(address);
    endpoint.send(parent, "ready").unwrap();
    common::park();
}

/// Returns once the child has granted its FIFO, which is the last thing that it does.
fn admit_deaf(endpoint: &mut Endpoint, deaf: &Role) -> (PeerId, Process) {
    let (peer, child) = admit(endpoint, deaf);
    endpoint.recv_from(peer).unwrap();
    (peer, child)
}

#[track_caller]
fn assert_echoes(endpoint: &mut Endpoint, peer: PeerId) {
    endpoint.send(peer, "ping").unwrap();
    assert_eq!(&*endpoint.recv_from_timeout(peer, PATIENCE).unwrap(), b"ping");
}

/// Sends until the peer pushes back, and returns how many messages that took.
fn fill(endpoint: &mut Endpoint, peer: PeerId, message: &[u8]) -> usize {
    let is_full = |_: &usize| {
        let sent = endpoint.try_send(peer, message);
        sent.map_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock)).is_err()
    };
    (0..).find(is_full).unwrap()
}

/// Messages for every path, each different.
fn message(number: usize) -> Vec<u8> {
    pattern(number as u64, [4, 56, 300, 3000, 9000, 40_000][number * 7 % 11 % 6])
}

/// Waits and makes progress until `handler` returns true.
fn progress_until(
    endpoint: &mut Endpoint,
    mut handler: impl FnMut(&mut Context<'_>, Event<'_>) -> bool,
) {
    let mut is_done = false;
    while !is_done {
        assert!(endpoint.wait(PATIENCE).unwrap(), "nothing happened");
        endpoint.progress(|context, event| is_done |= handler(context, event)).unwrap();
    }
}

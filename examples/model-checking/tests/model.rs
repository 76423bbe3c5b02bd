//! `RUSTFLAGS="--cfg fastbox_loom" cargo test --release -p fastbox-model-checking-example`
#![cfg(fastbox_loom)]

use fastbox::{ErrorKind, Link, model};
use fastbox_model_checking_example::{Client, Meanwhile, Server};

fn meet(meanwhile: Meanwhile) -> (Server, Client) {
    let (one, other) = Link::pair().unwrap();
    (Server::new(one, b"old"), Client::new(other, meanwhile))
}

/// Changes the value, and serves until the client has gone. Returns how that showed.
fn run(mut server: Server) -> ErrorKind {
    let mut outcome = server.set(b"new");
    while outcome.is_ok() {
        outcome = server.serve();
    }
    outcome.unwrap_err().kind()
}

fn a_get_during_a_set(meanwhile: Meanwhile) {
    model::check(move || {
        let (server, mut client) = meet(meanwhile);
        let client = model::spawn(move || client.get().unwrap());
        assert_eq!(run(server), ErrorKind::Closed);
        assert_eq!(client.join().unwrap(), b"new");
    });
}

#[test]
#[should_panic(expected = "deadlock; process 0 waits for a peer; process 1 waits for a peer")]
fn putting_a_request_off_deadlocks() {
    a_get_during_a_set(Meanwhile::PutOff);
}

#[test]
fn answering_it_at_once_does_not() {
    a_get_during_a_set(Meanwhile::Answer);
}

#[test]
fn the_server_outlives_a_client_that_is_killed_at_any_step() {
    model::Checker::new().preemptions(1).check(|| {
        let (server, mut client) = meet(Meanwhile::Answer);
        let client = model::spawn_mortal(move || client.get().unwrap());
        let end = run(server);
        assert!(end == ErrorKind::Closed || end == ErrorKind::PeerDied && client.join().is_none());
    });
}

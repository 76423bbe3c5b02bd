//! After `mlockall`, every mapping counts against `RLIMIT_MEMLOCK`. That is never the peer's fault.

use fastbox::{Config, ErrorKind, Link, Listener, Pool};

use crate::common::facilities::Facility;
use crate::common::system::with_locked_memory;
use crate::common::{PATIENCE, alone, fails, frozen, pattern, role, unique_name};
use crate::{assert_echoes, echo};

const LIMIT: usize = 8 << 20;

#[track_caller]
fn names_the_limit<T>(result: fastbox::Result<T>) {
    fails(result, ErrorKind::LimitReached, &["RLIMIT_MEMLOCK"]);
}

#[test]
fn messages_past_the_limit_name_it_and_stay() {
    if Facility::LockedMemoryLimit.is_missing() {
        return;
    }
    // More than the allocator keeps in reserve.
    const LEN: usize = 80 << 20;
    let sender = role("sender", |_| {
        let (mut link, bytes) = (Link::from_parent().unwrap(), pattern(1, LEN));
        link.send(&frozen(&Pool::new().unwrap(), &bytes)).unwrap();
        link.send(&bytes).unwrap();
        echo(link);
    });
    alone(|| {
        let ((mut link, _child), bytes) = (sender.link(""), pattern(1, LEN));
        for _lent_and_copied in 0..2 {
            with_locked_memory(LIMIT, || {
                names_the_limit(link.recv());
                names_the_limit(link.try_send(&bytes));
                names_the_limit(Pool::new().unwrap().alloc(LEN));
            });
            assert!(*link.recv().unwrap() == *bytes);
        }
        assert_echoes(&mut link);
    });
}

/// Its segment alone is past the limit.
fn large_rings() -> Config {
    Config::new().fifo_size(2 * LIMIT)
}

#[test]
fn a_client_that_cannot_map_its_server_names_the_limit() {
    if Facility::LockedMemoryLimit.is_missing() {
        return;
    }
    let client = role("client", |name| {
        with_locked_memory(LIMIT, || names_the_limit(Link::connect(name)));
        Link::connect(name).unwrap().send("unlocked").unwrap();
    });
    let name = unique_name();
    let (listener, child) =
        (Listener::bind_with(&name, &large_rings()).unwrap(), client.start(&name));
    while let Err(error) = listener.accept_timeout(PATIENCE).unwrap().recv() {
        assert_ne!(error.kind(), ErrorKind::Corrupt, "{error}");
    }
    child.succeeds();
}

#[test]
fn a_server_that_cannot_map_its_client_names_the_limit() {
    if Facility::LockedMemoryLimit.is_missing() {
        return;
    }
    let client = role("client", |name| {
        loop {
            match Link::connect_with(name, &large_rings()) {
                Ok(link) => return echo(link),
                refused => names_the_limit(refused),
            }
        }
    });
    alone(|| {
        let name = unique_name();
        let (listener, child) = (Listener::bind(&name).unwrap(), client.start(&name));
        with_locked_memory(LIMIT, || names_the_limit(listener.accept_timeout(PATIENCE)));
        assert_echoes(&mut listener.accept_timeout(PATIENCE).unwrap());
        child.succeeds();
    });
}

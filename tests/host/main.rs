//! What the process around fastbox may do: close its standard descriptors, turn into a daemon, or
//! run in a sandbox with other clocks.
#![cfg(not(fastbox_loom))]

mod clocks;
#[path = "../common/mod.rs"]
mod common;
mod daemons;
mod nodes;
#[allow(dead_code)]
#[path = "../engines/seccomp.rs"]
mod seccomp;
mod stdio;

use std::any::Any;

use common::{frozen, unique_name};
use fastbox::{Access, Config, Endpoint, Group, Link, Listener, Memory, Pool, Waker};

/// One of each object that has descriptors, all of which have been used.
fn everything() -> (Waker, Vec<Box<dyn Any>>) {
    let (name, address) = (unique_name(), unique_name());
    let listener = Listener::bind(&name).unwrap();
    let mut server = Endpoint::bind(&address).unwrap();
    let client = std::thread::spawn(move || {
        let (link, mut endpoint) = (Link::connect(&name).unwrap(), Endpoint::new().unwrap());
        let peer = endpoint.connect(&address).unwrap();
        endpoint.send(peer, "hello").unwrap();
        (link, endpoint)
    });
    let mut link = listener.accept().unwrap();
    server.recv().unwrap();
    let (mut other_end, client) = client.join().unwrap();
    let pool = Pool::new_with(&Config::new().pool_limit(1 << 20)).unwrap();
    let buffer = frozen(&pool, &[0; 100_000]);
    link.send(&buffer).unwrap();
    let loan = other_end.recv().unwrap();
    assert!(loan.is_lent() && loan.iter().all(|&byte| byte == 0));
    let region = server.expose(Memory::shared(100).unwrap(), Access::READ).unwrap();
    let group = Group::join(&unique_name(), 0, 1).unwrap();
    let waker = server.waker().unwrap();
    let links = (listener, link, other_end, Link::pair().unwrap(), pool, buffer, loan);
    (waker, vec![Box::new(links), Box::new((region, server, client)), Box::new(group)])
}

fn is_open(fd: i32) -> bool {
    // SAFETY: this takes no pointer.
    unsafe { libc::fcntl(fd, libc::F_GETFD) >= 0 }
}

fn close(fd: i32) {
    // SAFETY: the tests close only what no object of their own uses.
    unsafe { libc::close(fd) };
}

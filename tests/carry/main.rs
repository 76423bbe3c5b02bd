//! Onward loans, handovers and parcels, across real processes.
#![cfg(not(fastbox_loom))]

#[path = "../common/mod.rs"]
mod common;

mod circles;
mod forks;
mod front_ends;
mod handovers;
mod parcels;
mod pipelines;

use fastbox::{Buf, Config, Link, Listener, Pool};

use common::{PATIENCE, Process, Role, frozen, pattern, unique_name};

const FRAME: usize = 1 << 16;

/// A pool that can give out no frame until the last one has come back.
fn pool_of_one() -> Pool {
    Pool::new_with(&Config::new().pool_limit(FRAME).timeout(PATIENCE)).unwrap()
}

fn frame(pool: &Pool) -> Buf {
    frozen(pool, &pattern(1, FRAME))
}

/// Starts a child that connects to the name in its argument. Returns its link to its parent, and then
/// the link that it has made.
fn start_between(role: &Role) -> (Link, Link, Process) {
    let name = unique_name();
    let listener = Listener::bind(&name).unwrap();
    let (input, child) = role.link(&name);
    (input, listener.accept_timeout(PATIENCE).unwrap(), child)
}

/// The body of a child that lends each message onward, for [`start_between`].
fn pass_on(name: &str) {
    let (mut input, mut output) = (Link::from_parent().unwrap(), Link::connect(name).unwrap());
    while let Ok(message) = input.recv() {
        output.send(&message.into_buf().unwrap()).unwrap();
    }
}

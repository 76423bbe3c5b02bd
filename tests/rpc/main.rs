//! Calls, across real processes.
#![cfg(not(fastbox_loom))]

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/mod.rs"]
mod common;

mod calls;
mod endings;
mod examples;
mod parts;
mod stalls;
mod tasks;

use std::time::Duration;

use common::{PATIENCE, Process, Role, unique_name};
use fastbox::rpc::{Client, Server};
use fastbox::{Config, Link};

/// Answers every request with itself.
fn echo(name: &str) {
    let mut server = Server::bind(name).unwrap();
    loop {
        let (message, responder) = server.recv().unwrap().into_parts();
        let _ = responder.reply(&message);
    }
}

/// Starts a server in this role, and connects to it.
fn connect(server: &Role, config: &Config) -> (Client, Process, String) {
    let name = unique_name();
    let child = server.start(&name);
    (Client::connect_with(&name, &config.clone().timeout(PATIENCE)).unwrap(), child, name)
}

/// Every wait sleeps at once.
fn sleepy() -> Config {
    Config::new().spin(Duration::ZERO)
}

/// A client and its server in this process.
fn pair(config: &Config) -> (Client, Server) {
    let name = unique_name();
    let mut server = Server::bind_with(&name, config).unwrap();
    (accept(&mut server, &name, config), server)
}

fn accept(server: &mut Server, name: &str, config: &Config) -> Client {
    std::thread::scope(|scope| {
        let client = scope.spawn(|| Client::connect_with(name, config).unwrap());
        while !client.is_finished() {
            assert!(server.recv_timeout(Duration::from_millis(1)).is_err());
        }
        client.join().unwrap()
    })
}

/// For a client's role: its link to the test, and its connection to the test's server.
fn join(name: &str) -> (Link, Client) {
    (Link::from_parent().unwrap(), Client::connect(name).unwrap())
}

//! Connecting and accepting.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use fastbox::ErrorKind;
use fastbox::tokio::{Link, Listener};
use futures_util::StreamExt;
use tokio::task::JoinSet;

use crate::common::*;
use crate::{cancel_after, despite_cancels, run};

#[test]
fn dropped_accepts_lose_no_client() {
    let clients = role("clients", |name| {
        run(async {
            let mut clients = JoinSet::new();
            for number in 0..40u8 {
                let name = name.to_owned();
                clients.spawn(async move { Link::connect(&name).await?.send(&[number]).await });
            }
            clients.join_all().await.into_iter().for_each(Result::unwrap);
        })
    });
    run(async {
        let (name, mut random) = (unique_name(), Random(3));
        let mut listener = Listener::bind(&name).unwrap();
        let child = clients.start(&name);
        let mut seen = BTreeSet::new();
        while seen.len() < 40 {
            let link = match seen.len() % 2 {
                0 => despite_cancels!(random, listener.accept()),
                _ => despite_cancels!(random, listener.next()).unwrap(),
            };
            assert!(seen.insert(link.unwrap().recv().await.unwrap()[0]));
        }
        child.succeeds();
        assert_eq!(kind(listener.try_accept()), ErrorKind::WouldBlock);
    });
}

#[test]
fn every_task_that_accepts_is_woken() {
    run(async {
        let name = unique_name();
        let listener = Arc::new(Listener::bind(&name).unwrap());
        let mut servers = JoinSet::new();
        for listener in std::iter::repeat_n(listener, 4) {
            servers.spawn(async move { listener.accept().await?.send("welcome").await });
        }
        for _ in 0..4 {
            assert_eq!(&*Link::connect(&name).await.unwrap().recv().await.unwrap(), b"welcome");
        }
        servers.join_all().await.into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn dropped_connects_leave_nothing_behind() {
    alone(|| {
        run(async {
            let name = unique_name();
            let listener = Listener::bind(&name).unwrap();
            let before = open_descriptors();
            for _ in 0..20 {
                assert!(cancel_after(1, Link::connect(&name)).await.is_none());
            }
            let (mut client, mut server) =
                tokio::try_join!(Link::connect(&name), listener.accept()).unwrap();
            client.send("the last").await.unwrap();
            assert_eq!(&*server.recv().await.unwrap(), b"the last");
            drop((client, server));
            assert_eq!(kind(listener.try_accept()), ErrorKind::WouldBlock);
            assert_eq!(open_descriptors(), before);
        })
    });
}

#[test]
fn a_dropped_spawn_leaves_no_child() {
    alone(|| {
        run(async {
            let mut command = Command::new("sleep");
            command.arg("100");
            assert!(cancel_after(1, Link::spawn(command)).await.is_none());
            // SAFETY: a null status is allowed.
            assert_eq!(unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) }, -1);
            fails(Link::spawn(Command::new("true")).await, ErrorKind::PeerDied, &["from_parent"]);
        })
    });
}

#[test]
fn a_client_can_wait_for_its_server() {
    run(async {
        let (name, moment) = (unique_name(), Duration::from_millis(5));
        fails(Link::connect(&name).await, ErrorKind::NotFound, &["nobody listens"]);
        fails(Link::connect_timeout(&name, moment).await, ErrorKind::TimedOut, &["nobody listens"]);
        let serving = async {
            tokio::time::sleep(moment).await;
            Listener::bind(&name)?.accept().await
        };
        tokio::try_join!(Link::connect_timeout(&name, PATIENCE), serving).unwrap();

        let name = unique_name();
        let listener = Listener::bind(&name).unwrap();
        assert_eq!(kind(listener.accept_timeout(moment).await), ErrorKind::TimedOut);
        fails(Link::connect_timeout(&name, moment).await, ErrorKind::TimedOut, &["accepts"]);
    });
}

#[test]
fn both_ends_of_a_socket_meet_on_one_thread() {
    run(async {
        let (one, other) = tokio::net::UnixStream::pair().unwrap();
        let (mut one, mut other) =
            tokio::try_join!(Link::from_socket(one), Link::from_socket(other)).unwrap();
        one.send("met").await.unwrap();
        assert_eq!(&*other.recv().await.unwrap(), b"met");
    });
}

#[test]
fn a_timeout_outlasts_a_server_that_dies_in_mid_handshake() {
    run(async {
        let folder = system::Folder::new();
        let path = folder.path("socket");
        let dying = tokio::net::UnixListener::bind(&path).unwrap();
        let restarting = async {
            drop((dying.accept().await.unwrap(), dying));
            std::fs::remove_file(&path).unwrap();
            Listener::bind(&path)?.accept().await
        };
        tokio::try_join!(Link::connect_timeout(&path, PATIENCE), restarting).unwrap();
    });
}

//! Clients that do not read their replies, and limits that run out.

use std::os::fd::AsFd;
use std::time::Duration;

use fastbox::rpc::Server;
use fastbox::{Config, ErrorKind, Parcel, Pool};

use crate::common::system::{Watcher, once_asleep, with_spare_descriptors};
use crate::common::{PATIENCE, alone, fails, frozen, kind, memory, pattern, role, unique_name};
use crate::{accept, join, pair};

#[test]
fn a_client_that_never_reads_costs_bounded_memory_and_holds_up_nobody() {
    const CALLS: u64 = 3000;
    let caller = role("caller", |argument| {
        let (len, name) = argument.split_once(' ').unwrap();
        let (mut parent, client) = join(name);
        let pending: Vec<_> = (0..CALLS).map(|_| client.try_start("more").unwrap()).collect();
        parent.send("sent").unwrap();
        let answered = u64::from_le_bytes((*parent.recv().unwrap()).try_into().unwrap());
        for (number, call) in (0..answered + 3).zip(pending) {
            assert!(*call.wait().unwrap() == *pattern(number, len.parse().unwrap()));
        }
    });
    alone(|| {
        for len in [2000, 300_000, 5 << 20] {
            let name = unique_name();
            let mut server = Server::bind(&name).unwrap();
            let other = accept(&mut server, &name, &Config::new());
            let (mut link, child) = caller.link(format!("{len} {name}"));
            let (before, mut answered) = (memory("RssShmem"), 0);
            let mut request = server.recv();
            link.recv().unwrap();
            while let Ok(next) = request {
                next.reply(&pattern(answered, len)).unwrap();
                answered += 1;
                request = server.recv_timeout(Duration::from_millis(50));
            }
            assert!(
                answered < CALLS - 3 && memory("RssShmem") - before < 32 << 20,
                "{answered} of {len}"
            );
            let pending = other.start("other").unwrap();
            server.recv().unwrap().reply("served").unwrap();
            assert_eq!(pending.wait().unwrap(), "served");
            link.send(&answered.to_le_bytes()).unwrap();
            for number in answered..answered + 3 {
                server.recv_timeout(PATIENCE).unwrap().reply(&pattern(number, len)).unwrap();
            }
            child.succeeds();
        }
    });
}

#[test]
fn replies_to_a_stopped_client_never_wait_and_survive_the_server() {
    const CALLS: u64 = 900;
    let len = |number: u64| [10, 4000, 90_000][number as usize % 3];
    let caller = role("caller", |name| {
        let (mut parent, client) = join(name);
        let pending: Vec<_> = (0..CALLS).map(|_| client.start("hello").unwrap()).collect();
        parent.recv().unwrap();
        for (number, call) in (0..).zip(pending) {
            let reply = call.wait().unwrap();
            assert!(*reply == *pattern(number, len(number)) && reply.tag() == number as u8);
            assert!(
                number % 2 == 0 || reply.header() == b"lent" && reply.as_ptr().addr() % 64 == 0
            );
        }
    });
    let (name, pool) = (unique_name(), Pool::new().unwrap());
    let mut server = Server::bind(&name).unwrap();
    let (mut link, child) = caller.link(&name);
    let requests: Vec<_> = (0..CALLS).map(|number| (number, server.recv().unwrap())).collect();
    child.stop();
    for (number, request) in requests.into_iter().rev() {
        let bytes = pattern(number, len(number));
        let replied = match number % 2 {
            0 => request.reply((number as u8, &bytes)),
            _ => request.reply((number as u8, ("lent", &frozen(&pool, &bytes)))),
        };
        replied.unwrap();
    }
    drop((server, pool));
    child.resume();
    link.send("read").unwrap();
    child.succeeds();
}

#[test]
fn the_memory_of_replies_that_overflowed_goes_back() {
    alone(|| {
        let (client, mut server) = pair(&Config::new());
        let pending: Vec<_> = (0..200).map(|_| client.start("hello").unwrap()).collect();
        let requests: Vec<_> = (0..200).map(|_| server.recv().unwrap()).collect();
        assert_eq!(kind(server.try_recv()), ErrorKind::WouldBlock);
        let (before, bytes) = (memory("RssShmem"), vec![1; 400_000]);
        requests.into_iter().for_each(|request| request.reply(&bytes).unwrap());
        pending.into_iter().for_each(|call| assert!(*call.wait().unwrap() == *bytes));
        assert_eq!(kind(server.try_recv()), ErrorKind::WouldBlock);
        assert!(memory("RssShmem") < before + (8 << 20), "{}", memory("RssShmem") - before);
    });
}

#[test]
fn a_client_wakes_its_server_when_it_has_read_replies_with_descriptors() {
    let (client, mut server) = pair(&Config::new());
    let (file, watcher) =
        (std::fs::File::open("/").unwrap(), Watcher::new(&server, Watcher::TRIGGERS[0]));
    let mut pending: Vec<_> = (0..600).map(|_| client.start("open").unwrap()).collect();
    let mut answered = 0;
    while !pending.is_empty() {
        while let Ok(request) = server.try_recv() {
            request.reply(Parcel::new("here", &[file.as_fd().into()])).unwrap();
            answered += 1;
        }
        let is_asleep = server.arm();
        pending
            .drain(..answered)
            .for_each(|call| assert_eq!(call.wait().unwrap().take_fds().len(), 1));
        assert!(!is_asleep || watcher.is_readable());
        answered = 0;
    }
}

#[test]
fn a_server_that_holds_all_it_may_goes_on_when_another_thread_replies() {
    let (client, mut server) = pair(&Config::new().fifo_size(64 << 10));
    let _pending: Vec<_> = (0..300).map(|_| client.start("hello").unwrap()).collect();
    let mut held: Vec<_> = std::iter::from_fn(|| server.try_recv().ok()).collect();
    assert_eq!(held.len(), 256);
    let reply = || held.drain(..100).for_each(|request| request.reply("done").unwrap());
    once_asleep(reply, || server.recv_timeout(PATIENCE)).unwrap();
}

#[test]
fn a_lack_of_descriptors_is_named_and_loses_nothing() {
    alone(|| {
        let ((client, mut server), pool) = (pair(&Config::new()), Pool::new().unwrap());
        let mut pending = client.start(&frozen(&pool, &[1; 5000])).unwrap();
        with_spare_descriptors(0, || {
            fails(server.recv(), ErrorKind::LimitReached, &["RLIMIT_NOFILE"])
        });
        let request = server.recv().unwrap();
        request.reply(&frozen(&pool, &[2; 5000])).unwrap();
        with_spare_descriptors(0, || {
            fails(pending.wait_timeout(PATIENCE), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
        });
        assert_eq!(*pending.wait().unwrap(), [2; 5000]);
    });
}

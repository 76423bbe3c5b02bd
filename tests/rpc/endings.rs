//! Servers and clients that fail, die, restart or fork.

use fastbox::rpc::{Client, Server};
use fastbox::{Config, ErrorKind, Link};

use crate::common::system::{fork, holdings, once_asleep};
use crate::common::{PATIENCE, Random, alone, fails, kind, park, role, unique_name};
use crate::{accept, connect, echo, join, pair, sleepy};

#[test]
fn a_dropped_request_and_a_panic_answer_with_an_error() {
    let (client, mut server) = pair(&Config::new());
    let calls = ["dropped", "panics", "answered"].map(|text| client.start(text).unwrap());
    drop(server.recv().unwrap());
    let request = server.recv().unwrap();
    let handler = move || assert!(request.is_empty(), "this panic is meant");
    assert!(std::thread::spawn(handler).join().is_err());
    server.recv().unwrap().reply("yes").unwrap();
    let [dropped, panicked, answered] = calls.map(|call| call.wait());
    for error in [dropped, panicked].map(Result::unwrap_err) {
        assert!(error.kind() == ErrorKind::NoReply && error.may_have_reached_server(), "{error}");
    }
    assert_eq!(answered.unwrap(), "yes");
}

#[test]
fn a_servers_death_ends_every_call_and_says_which_it_had_seen() {
    let server = role("server", |name| {
        let mut server = Server::bind(name).unwrap();
        let mut parent = Link::from_parent().unwrap();
        server.recv().unwrap().reply("before the death").unwrap();
        let _held = [(); 4].map(|()| server.recv().unwrap());
        parent.send("holding").unwrap();
        park();
    });
    let name = unique_name();
    let (mut link, child) = server.link(&name);
    let client = Client::connect_with(&name, &sleepy()).unwrap();
    let answered = client.start("answered").unwrap();
    std::thread::scope(|scope| {
        let callers = [(); 4].map(|()| scope.spawn(|| client.call("held").unwrap_err()));
        link.recv().unwrap();
        let unseen = client.start("unseen").unwrap();
        child.kill();
        for error in callers.map(|caller| caller.join().unwrap()) {
            assert!(error.kind() == ErrorKind::PeerDied && error.may_have_reached_server());
        }
        let error = unseen.wait().unwrap_err();
        assert!(error.kind() == ErrorKind::PeerDied && !error.may_have_reached_server());
    });
    assert_eq!(answered.wait().unwrap(), "before the death");
    let error = client.call("to nobody").unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && !error.may_have_reached_server());
}

#[test]
fn the_first_call_after_a_restart_succeeds_and_nothing_leaks() {
    let server = role("server", |name| {
        let mut server = Server::bind(name).unwrap();
        let _parent = Link::from_parent().unwrap();
        loop {
            server.recv().unwrap().reply(&std::process::id().to_le_bytes()).unwrap();
        }
    });
    alone(|| {
        let name = unique_name();
        let mut running = server.link(&name);
        let (client, mut held) = (Client::connect(&name).unwrap(), Vec::new());
        for round in 0..30 {
            running.1.kill();
            running = server.link(&name);
            let reply = match round % 3 {
                0 => client.call("who"),
                1 => client.start("who").unwrap().wait(),
                _ => std::thread::scope(|scope| {
                    let others = [(); 3].map(|()| scope.spawn(|| client.call("who").unwrap()));
                    (others.map(|it| it.join().unwrap()), client.call("who")).1
                }),
            };
            assert_eq!(*reply.unwrap(), running.1.pid().to_le_bytes());
            assert_eq!(client.credentials().unwrap().pid(), Some(running.1.pid() as u32));
            held.push(holdings().0);
        }
        assert_eq!(held[5], held[29]);
    });
}

#[test]
fn no_call_runs_twice_while_servers_are_killed_at_random() {
    let server = role("server", |name| {
        let mut server = Server::bind(name).unwrap();
        let mut log = Link::from_parent().unwrap();
        loop {
            let (message, responder) = server.recv().unwrap().into_parts();
            log.send(&message).unwrap();
            responder.reply(&message).unwrap();
        }
    });
    let (name, mut random) = (unique_name(), Random(1));
    let mut running = server.link(&name);
    let client = Client::connect(&name).unwrap();
    let (mut seen, mut unseen) = (Vec::new(), Vec::new());
    for round in 0..15_u32 {
        let ((log, child), delay) = (running, random.below(3000) as u64);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                (std::thread::sleep(std::time::Duration::from_micros(delay)), child.kill())
            });
            // Fewer than the log holds, so that the server never waits for it.
            for number in (round << 16..).take(10_000).map(u32::to_le_bytes) {
                match client.call(&number) {
                    Ok(reply) => assert_eq!(*reply, number),
                    Err(error) if error.may_have_reached_server() => break,
                    Err(_) => return unseen.push(number.to_vec()),
                }
            }
        });
        seen.extend(log.split().1.map_while(Result::ok).map(Vec::from));
        running = server.link(&name);
    }
    let distinct: std::collections::BTreeSet<_> = seen.iter().collect();
    assert_eq!(distinct.len(), seen.len());
    assert!(unseen.iter().all(|request| !distinct.contains(request)));
}

#[test]
fn requests_outlive_their_server_while_new_calls_go_to_its_successor() {
    // A child that another test is starting would hold the name until its `exec`.
    alone(|| {
        let name = unique_name();
        let mut server = Server::bind(&name).unwrap();
        let client = accept(&mut server, &name, &sleepy());
        let [taken, unseen] = ["taken", "unseen"].map(|text| client.start(text).unwrap());
        let request = server.recv().unwrap();
        let error = once_asleep(|| drop(server), || unseen.wait()).unwrap_err();
        assert!(error.kind() == ErrorKind::Closed && !error.may_have_reached_server());
        let mut successor = Server::bind(&name).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| successor.recv().unwrap().reply("new").unwrap());
            assert_eq!(client.call("again").unwrap(), "new");
        });
        assert_eq!(once_asleep(|| request.reply("old").unwrap(), || taken.wait()).unwrap(), "old");
    });
}

#[test]
fn a_reader_that_waits_for_the_old_server_hears_the_new_one_too() {
    // A child that another test is starting would hold the name until its `exec`.
    alone(|| {
        let name = unique_name();
        let mut server = Server::bind(&name).unwrap();
        let client = accept(&mut server, &name, &sleepy());
        let (old, request) = (client.start("old").unwrap(), server.recv().unwrap());
        drop(server);
        let mut successor = Server::bind(&name).unwrap();
        let call_successor = || {
            // No call here sleeps, so the other thread stays the reader.
            let pending = loop {
                assert!(successor.try_recv().is_err());
                if let Ok(pending) = client.try_start("new") {
                    break pending;
                }
            };
            let reply = || successor.recv().unwrap().reply("new").unwrap();
            let start = std::time::Instant::now();
            assert_eq!(once_asleep(reply, || { pending }.wait_timeout(PATIENCE)).unwrap(), "new");
            assert!(start.elapsed() < PATIENCE, "a wake-up was lost");
            request.reply("old").unwrap();
        };
        assert_eq!(once_asleep(call_successor, || old.wait()).unwrap(), "old");
    });
}

#[test]
fn a_clients_death_cancels_its_calls_and_harms_no_other() {
    let caller = role("caller", |name| {
        let (mut parent, client) = join(name);
        let _calls = ["first", "second"].map(|text| client.start(text).unwrap());
        parent.send("sent").unwrap();
        park();
    });
    alone(|| {
        let name = unique_name();
        let mut server = Server::bind(&name).unwrap();
        let (mut link, child) = caller.link(&name);
        let first = server.recv().unwrap();
        link.recv().unwrap();
        assert!(!first.is_cancelled());
        child.kill();
        assert!(first.is_cancelled());
        let second = server.recv().unwrap();
        assert!(*second == "second" && second.is_cancelled());
        let other = accept(&mut server, &name, &Config::new());
        assert_eq!(kind(first.reply("too late")), ErrorKind::PeerDied);
        let pending = other.start("hello").unwrap();
        server.recv().unwrap().reply("hello").unwrap();
        assert_eq!(pending.wait().unwrap(), "hello");
    });
}

#[test]
fn a_forked_child_gets_errors_and_disturbs_no_call() {
    alone(|| {
        let (client, mut server) = pair(&Config::new());
        let mut calls = Some([(); 2].map(|()| client.start("hello").unwrap()));
        let mut requests = Some([(); 2].map(|()| server.recv().unwrap()));
        fork(|| {
            let ([waited, _dropped], [answered, _unanswered]) =
                (calls.take().unwrap(), requests.take().unwrap());
            assert!(answered.is_cancelled() && !client.arm() && !server.arm());
            let errors = [
                kind(client.call("x")),
                kind(waited.wait()),
                kind(server.recv()),
                kind(answered.reply("x")),
            ];
            assert_eq!(errors, [ErrorKind::Forked; 4]);
        })
        .succeeds();
        for (request, call) in requests.unwrap().into_iter().zip(calls.unwrap()) {
            assert!(!request.is_cancelled());
            request.reply("fine").unwrap();
            assert_eq!(call.wait().unwrap(), "fine");
        }
    });
}

#[test]
fn a_stopped_server_is_only_slow() {
    let server = role("server", echo);
    let (client, child, _) = connect(&server, &Config::new());
    child.stop();
    fails(client.call_timeout("a", std::time::Duration::from_millis(50)), ErrorKind::TimedOut, &[]);
    let mut pending = Vec::new();
    let full = loop {
        match client.try_start(&[7; 5000]) {
            Ok(call) => pending.push(call),
            Err(error) => break error,
        }
    };
    assert!(full.kind() == ErrorKind::WouldBlock && !full.may_have_reached_server());
    let reply = once_asleep(|| child.resume(), || client.call_timeout(&[8; 5000], PATIENCE));
    assert_eq!(*reply.unwrap(), [8; 5000]);
    pending.into_iter().for_each(|call| assert_eq!(*call.wait().unwrap(), [7; 5000]));
}

#[test]
fn an_interrupted_call_may_have_reached_its_server() {
    let (client, mut server) = pair(&Config::new());
    let error = fastbox::interruptible(|| true, || client.call("slow")).unwrap_err();
    assert!(error.kind() == ErrorKind::Woken && error.may_have_reached_server(), "{error}");
    assert!(server.try_recv().map_or(true, |request| request.is_cancelled()));
}

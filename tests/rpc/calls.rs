//! Calls that succeed: any size, any order, from many threads and clients.

use std::time::{Duration, Instant};

use fastbox::rpc::{Client, Server};
use fastbox::{Config, ErrorKind, Link, Listener, Pool, select_timeout};

use crate::common::system::{Watcher, cpu_time, holdings, once_asleep};
use crate::common::{PATIENCE, Random, alone, fails, frozen, kind, pattern, role, unique_name};
use crate::{accept, allocations, connect, echo, pair, sleepy};

#[test]
fn every_size_tag_and_kind_of_payload_comes_back() {
    let server = role("server", echo);
    let ((client, _child, _), pool) = (connect(&server, &Config::new()), Pool::new().unwrap());
    for (seed, len) in (0..).zip([0, 1, 56, 57, 1000, 70_000, 1 << 20, 20 << 20]) {
        let bytes = pattern(seed, len);
        for tag in [0, 7, 255] {
            let reply = client.call((tag, &bytes)).unwrap();
            assert!(*reply == *bytes && reply.tag() == tag, "{len} bytes with tag {tag}");
            let lent = (tag, ("header", &frozen(&pool, &bytes)));
            let reply = client.call_timeout(lent, PATIENCE).unwrap();
            assert!(*reply == *bytes && reply.tag() == tag && reply.header() == b"header");
        }
    }
}

#[test]
fn buffers_are_lent_both_ways_and_come_back() {
    let ((client, mut server), pool) = (pair(&Config::new()), Pool::new().unwrap());
    let pending = client.start(&frozen(&pool, &[1; 50_000])).unwrap();
    let request = server.recv().unwrap();
    assert!(request.is_lent());
    assert_eq!(request.credentials().pid(), Some(std::process::id()));
    request.reply(&frozen(&pool, &[2; 50_000])).unwrap();
    assert!(pending.wait().unwrap().is_lent());
    pool.trim();
    assert_eq!(pool.stats().buffers(), 0);
}

#[test]
fn threads_that_share_a_client_get_their_own_replies_in_any_order() {
    let server = role("server", |name| {
        let mut server = Server::bind(name).unwrap();
        let (jobs, queue) = std::sync::mpsc::channel::<fastbox::rpc::Request>();
        let queue = std::sync::Mutex::new(queue);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    loop {
                        let queue = queue.lock().unwrap();
                        let (first, second) = (queue.recv().unwrap(), queue.try_recv());
                        drop(queue);
                        for (message, responder) in
                            second.into_iter().chain([first]).map(|it| it.into_parts())
                        {
                            responder.reply(&message).unwrap();
                        }
                    }
                });
            }
            loop {
                jobs.send(server.recv().unwrap()).unwrap();
            }
        });
    });
    for config in [Config::new(), sleepy()] {
        let (client, _child, _) = connect(&server, &config);
        std::thread::scope(|scope| {
            for thread in 0..32 {
                let (client, pool) = (client.clone(), Pool::new().unwrap());
                scope.spawn(move || {
                    let mut random = Random(thread);
                    for number in 0..60 {
                        let longest = [30, 3000, 300_000][random.below(3)];
                        let bytes = pattern(thread << 32 | number, random.below(longest));
                        let reply = match random.below(3) {
                            0 => client.call(&bytes),
                            1 => client.call_timeout(&frozen(&pool, &bytes), PATIENCE),
                            _ => client.start(&bytes).unwrap().wait(),
                        };
                        assert!(*reply.unwrap() == *bytes);
                    }
                });
            }
        });
    }
}

#[test]
fn a_server_can_hold_a_thousand_requests_and_answer_the_last_first() {
    let (client, mut server) = pair(&Config::new());
    let pending: Vec<_> = (0..1000_u32).map(|n| client.start(&n.to_le_bytes()).unwrap()).collect();
    let requests: Vec<_> = (0..1000).map(|_| server.try_recv().unwrap().into_parts()).collect();
    requests.into_iter().rev().for_each(|(message, responder)| responder.reply(&message).unwrap());
    for (number, pending) in (0_u32..).zip(pending) {
        assert_eq!(*pending.wait().unwrap(), number.to_le_bytes());
    }
}

#[test]
fn a_client_that_starts_more_calls_than_the_rings_hold_reads_replies_meanwhile() {
    let server = role("server", echo);
    let (client, _child, _) = connect(&server, &sleepy());
    let pending: Vec<_> = (0..10_000).map(|n| client.start(&pattern(n, 700)).unwrap()).collect();
    for (number, pending) in (0..).zip(pending) {
        assert!(*pending.wait().unwrap() == *pattern(number, 700));
    }
}

#[test]
fn clients_take_turns_and_a_quiet_one_is_soon_served() {
    let name = unique_name();
    let mut server = Server::bind(&name).unwrap();
    let clients = [(); 3].map(|()| accept(&mut server, &name, &Config::new()));
    let mut pending = Vec::new();
    for (tag, client) in (0..2).zip(&clients) {
        pending.extend((0..1000).map(|_| client.start((tag, "flood")).unwrap()));
    }
    let mut next_tag = || {
        let request = server.try_recv().unwrap();
        (request.tag(), request.reply("done").unwrap()).0
    };
    let tags: Vec<_> = (0..600).map(|_| next_tag()).collect();
    assert!(tags[300..].windows(2).all(|pair| pair[0] != pair[1]), "{tags:?}");
    pending.push(clients[2].start((2, "quiet")).unwrap());
    assert!((0..300).any(|_| next_tag() == 2));
}

#[test]
fn the_server_sees_deadlines_and_cancellations() {
    let (client, mut server) = pair(&Config::new());
    let (before, hour) = (Instant::now(), Duration::from_secs(3600));
    let (timed, plain) =
        (client.start_timeout("timed", hour).unwrap(), client.start("plain").unwrap());
    let (first, second) = (server.recv().unwrap(), server.recv().unwrap());
    assert!((before + hour..Instant::now() + hour + PATIENCE).contains(&first.deadline().unwrap()));
    assert_eq!(second.deadline(), None);
    assert!(!first.is_cancelled() && !second.is_cancelled());
    drop(plain);
    assert!(!first.is_cancelled() && second.is_cancelled());

    let error = client.call_timeout("late", Duration::from_millis(1)).unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && error.may_have_reached_server());
    let late = server.recv().unwrap();
    assert!(late.is_cancelled() && late.deadline().unwrap() <= Instant::now());

    // Replies to calls that are over reach no other call, and their buffers come back.
    let pool = Pool::new().unwrap();
    late.reply(&frozen(&pool, &[1; 5000])).unwrap();
    second.reply("for nobody").unwrap();
    first.reply("mine").unwrap();
    assert_eq!(timed.wait().unwrap(), "mine");
    pool.trim();
    assert_eq!(pool.stats().buffers(), 0);
}

#[test]
fn a_wait_that_times_out_leaves_its_call_under_way_until_the_deadline() {
    let (client, mut server) = pair(&Config::new());
    let mut pending = client.start("slow").unwrap();
    assert_eq!(kind(pending.try_wait()), ErrorKind::WouldBlock);
    assert_eq!(kind(pending.wait_timeout(Duration::from_millis(1))), ErrorKind::TimedOut);
    let request = server.recv().unwrap();
    assert!(!request.is_cancelled());
    request.reply("at last").unwrap();
    assert_eq!(pending.try_wait().unwrap(), "at last");
    fails(pending.try_wait(), ErrorKind::InvalidInput, &["has been taken"]);
    let timed = client.start_timeout("never", Duration::from_millis(5)).unwrap();
    assert_eq!(kind(timed.wait()), ErrorKind::TimedOut);
}

#[test]
fn another_thread_takes_over_from_a_reader_that_times_out() {
    let (client, mut server) = pair(&sleepy());
    for _ in 0..20 {
        std::thread::scope(|scope| {
            let impatient =
                scope.spawn(|| client.call_timeout("impatient", Duration::from_millis(5)));
            let ignored = server.recv().unwrap();
            let patient =
                [(); 2].map(|()| scope.spawn(|| client.call_timeout("patient", PATIENCE)));
            let requests = [(); 2].map(|()| server.recv().unwrap());
            assert_eq!(kind(impatient.join().unwrap()), ErrorKind::TimedOut);
            requests.into_iter().for_each(|request| request.reply("yes").unwrap());
            patient.into_iter().for_each(|it| assert_eq!(it.join().unwrap().unwrap(), "yes"));
            drop(ignored);
        });
    }
}

#[test]
fn a_message_over_a_limit_fails_only_its_own_call() {
    let (client, mut server) = pair(&Config::new().max_message(1000));
    let error = client.call_timeout((255, &[0; 1001]), PATIENCE).unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && !error.may_have_reached_server());
    let calls = [(); 2].map(|()| client.start("fits").unwrap());
    let [first, second] = [(); 2].map(|()| server.recv().unwrap());
    assert!(first.deadline().is_none() && first.tag() == 0);
    assert_eq!(kind(second.reply(&[0; 1001])), ErrorKind::TooLarge);
    first.reply("fine").unwrap();
    let [first, second] = calls.map(|call| call.wait());
    assert_eq!((&*first.unwrap(), kind(second)), (&b"fine"[..], ErrorKind::NoReply));
}

#[test]
fn a_lone_caller_allocates_nothing() {
    let server = role("server", echo);
    for config in [Config::new(), sleepy()] {
        let (client, child, _) = connect(&server, &config);
        // The first call that sleeps makes the tables of calls and of sleepers.
        child.stop();
        once_asleep(|| child.resume(), || client.call("first")).unwrap();
        let calls = || (0..3000).for_each(|_| assert_eq!(client.call("short").unwrap(), "short"));
        assert_eq!(allocations::allocations(calls), 0);
    }
}

#[test]
fn both_sides_work_in_epoll_and_the_server_in_select() {
    for trigger in Watcher::TRIGGERS {
        let (client, mut server) = pair(&Config::new());
        let (calling, serving) = (Watcher::new(&client, trigger), Watcher::new(&server, trigger));
        let (mut link, _peer) = Link::pair().unwrap();
        for round in 0..3 {
            while !server.arm() {
                assert_eq!(kind(server.try_recv()), ErrorKind::WouldBlock);
            }
            assert!(!serving.is_readable());
            let mut pending = client.try_start("ping").unwrap();
            serving.sleep();
            assert!(client.arm() && !calling.is_readable(), "round {round}");
            server.try_recv().unwrap().reply("pong").unwrap();
            calling.sleep();
            assert!(!client.arm());
            assert_eq!(pending.try_wait().unwrap(), "pong");
        }
        let mut timed = client.start_timeout("ignored", Duration::from_millis(30)).unwrap();
        let _ignored = server.recv().unwrap();
        while kind(timed.try_wait()) != ErrorKind::TimedOut {
            if client.arm() {
                calling.sleep();
            }
        }
        let wait = || select_timeout(&mut [&mut link, &mut server], PATIENCE);
        assert_eq!(once_asleep(|| drop(client.start("selected")), wait).unwrap(), 1);
        assert_eq!(*server.try_recv().unwrap(), "selected");
    }
}

#[test]
fn a_link_and_a_call_refuse_each_other_by_name() {
    let server = role("server", echo);
    let (client, _child, name) = connect(&server, &Config::new());
    fails(Link::connect(&name), ErrorKind::InvalidInput, &["rpc", "link"]);
    assert_eq!(client.call("still there").unwrap(), "still there");
    let name = unique_name();
    let listener = Listener::bind(&name).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| fails(listener.accept(), ErrorKind::InvalidInput, &["rpc"]));
        fails(Client::connect(&name), ErrorKind::InvalidInput, &["rpc", "link"]);
    });
    fails(Client::connect(&unique_name()), ErrorKind::NotFound, &["nobody listens"]);
}

#[test]
fn idle_sides_sleep_and_clients_that_come_and_go_leave_nothing() {
    let crowd = role("crowd", |name| {
        let clients: Vec<_> = (0..100).map(|_| Client::connect(name).unwrap()).collect();
        clients.iter().for_each(|client| drop(client.call("hello").unwrap()));
    });
    alone(|| {
        let name = unique_name();
        let mut server = Server::bind(&name).unwrap();
        let client = accept(&mut server, &name, &Config::new());
        let before = holdings();
        for _ in 0..3 {
            let child = crowd.start(&name);
            (0..100).for_each(|_| server.recv().unwrap().reply("hello").unwrap());
            child.succeeds();
        }
        let (start, wait) = (cpu_time(), Duration::from_millis(500));
        assert_eq!(kind(server.recv_timeout(wait)), ErrorKind::TimedOut);
        assert_eq!(holdings().0, before.0);
        assert_eq!(kind(client.call_timeout("unanswered", wait)), ErrorKind::TimedOut);
        assert!(cpu_time() - start < wait / 2, "{:?}", cpu_time() - start);
    });
}

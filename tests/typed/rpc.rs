//! Typed calls, blocking and under tokio.

use std::time::Duration;

use fastbox::ErrorKind::{Corrupt, NoReply, TimedOut, TypeMismatch, WouldBlock};
use fastbox::select;
use fastbox::tokio::typed::rpc as async_rpc;
use fastbox::typed::rpc::{Client, Server};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use crate::allocations::allocations;
use crate::block_on;
use crate::common::*;

#[derive(Debug, Serialize, Deserialize)]
enum Ask {
    Len(String),
    CountTo(usize),
    Ignore,
    /// The reply goes to the next `Report`, and says whether this call had a deadline.
    AwaitCancellation,
    Report,
}

fn serve(name: &str) {
    let mut server = Server::<Ask, usize>::bind(name).unwrap();
    let mut report = None;
    loop {
        let request = server.recv().unwrap();
        match &*request {
            Ask::Len(text) => {
                let len = text.len();
                std::thread::spawn(move || request.reply(&len).unwrap());
            }
            &Ask::CountTo(last) => {
                let (_, mut responder) = request.into_parts();
                (1..=last).for_each(|number| responder.send_part(&number).unwrap());
                responder.finish().unwrap();
            }
            Ask::Ignore => {}
            Ask::AwaitCancellation => {
                eventually(|| request.is_cancelled());
                report = Some(request.deadline().is_some().into());
            }
            Ask::Report => request.reply(&report.take().unwrap()).unwrap(),
        }
    }
}

async fn serve_async(name: &str) {
    let mut server = async_rpc::Server::<Ask, usize>::bind(name).unwrap();
    while let Some(request) = server.next().await {
        let (ask, mut responder) = request.unwrap().into_parts();
        tokio::spawn(async move {
            match ask {
                Ask::Len(text) => responder.reply(&text.len()).unwrap(),
                Ask::CountTo(last) => {
                    for number in 1..=last {
                        responder.send_part(&number).await.unwrap();
                    }
                    responder.into_blocking().finish().unwrap();
                }
                _ => {}
            }
        });
    }
}

/// Runs a test against a server of each kind.
fn with_each_server(test: impl Fn(&str)) {
    let servers = [role("blocking", serve), role("async", |name| block_on(serve_async(name)))];
    for server in servers {
        let name = unique_name();
        let _server = server.start(&name);
        test(&name);
    }
}

const LENS: [usize; 5] = [0, 200, 300, 100_000, 3_000_000];

#[test]
fn threads_share_a_client_and_replies_come_whole_or_in_parts() {
    with_each_server(|name| {
        let client = Client::<Ask, usize>::connect_timeout(name, PATIENCE).unwrap();
        std::thread::scope(|scope| {
            for (len, client) in LENS.map(|len| (len, client.clone())) {
                scope.spawn(move || {
                    assert_eq!(client.call(&Ask::Len("x".repeat(len))).unwrap(), len)
                });
            }
        });
        let pending = client.start(&Ask::Len("four".to_owned())).unwrap();
        assert!(client.start(&Ask::CountTo(3000)).unwrap().map(Result::unwrap).eq(1..=3000));
        assert_eq!(pending.wait().unwrap(), 4);
        assert_eq!(kind(client.call(&Ask::Ignore)), NoReply);
    });
}

#[test]
fn tasks_share_a_client_and_replies_come_whole_or_in_parts() {
    with_each_server(|name| {
        block_on(async {
            let connecting = async_rpc::Client::<Ask, usize>::connect_timeout(name, PATIENCE);
            let client = connecting.await.unwrap();
            let tasks = LENS.map(|len| {
                let client = client.clone();
                tokio::spawn(async move { client.call(&Ask::Len("x".repeat(len))).await })
            });
            for (task, len) in tasks.into_iter().zip(LENS) {
                assert_eq!(task.await.unwrap().unwrap(), len);
            }
            let single = client.try_start(&Ask::Len("four".to_owned())).unwrap();
            let mut parts = client.start(&Ask::CountTo(3000)).await.unwrap();
            for number in (1..=3000).map(Some).chain([None]) {
                assert_eq!(parts.next_part().await.unwrap(), number);
            }
            assert_eq!(single.wait().await.unwrap(), 4);
            assert_eq!(kind(client.call(&Ask::Ignore).await), NoReply);
        })
    });
}

#[test]
fn a_client_of_other_types_is_told_how_and_the_server_goes_on() {
    with_each_server(|name| {
        let connected = Client::<Ask, isize>::connect_timeout(name, PATIENCE);
        fails(connected, TypeMismatch, &["receives isize", "sends usize"]);
        let connected = block_on(async_rpc::Client::<String, usize>::connect(name));
        fails(connected, TypeMismatch, &["sends String", "receives Ask"]);
        let client = Client::<Ask, u64>::connect(name).unwrap();
        assert_eq!(client.call(&Ask::Len("four".to_owned())).unwrap(), 4);
    });
}

#[test]
fn a_server_that_restarts_with_other_types_is_checked_again() {
    let old = role("old", serve);
    let new = role("new", |name| {
        let mut server = Server::<Ask, isize>::bind(name).unwrap();
        let _link = fastbox::Link::from_parent().unwrap();
        panic!("{:?}", server.recv())
    });
    let name = unique_name();
    let server = old.start(&name);
    let client = Client::<Ask, usize>::connect_timeout(&name, PATIENCE).unwrap();
    server.kill();
    let _server = new.link(&name);
    let error = client.call(&Ask::Len(String::new())).unwrap_err();
    assert_eq!((error.kind(), error.may_have_reached_server()), (TypeMismatch, false), "{error}");
}

#[test]
fn a_deadline_and_a_cancellation_reach_the_server() {
    let server = role("server", serve);
    let name = unique_name();
    let _server = server.start(&name);
    let client = Client::<Ask, usize>::connect_timeout(&name, PATIENCE).unwrap();
    for (timeout, has_deadline) in [(PATIENCE, 1), (Duration::MAX, 0)] {
        let mut pending = client.start_timeout(&Ask::AwaitCancellation, timeout).unwrap();
        assert_eq!(kind(pending.try_wait()), WouldBlock);
        assert_eq!(kind(pending.wait_timeout(Duration::from_millis(1))), TimedOut);
        drop(pending);
        assert_eq!(client.call(&Ask::Report).unwrap(), has_deadline);
    }
}

#[test]
fn bytes_that_do_not_decode_fail_one_call() {
    let caller = role("caller", |name| {
        let plain = fastbox::rpc::Client::connect(name).unwrap();
        assert_eq!(kind(plain.call("no bool")), NoReply);
        let client = Client::<bool, bool>::from(plain);
        let error = client.call(&true).unwrap_err();
        assert_eq!((error.kind(), error.may_have_reached_server()), (Corrupt, true));
        assert!(client.call(&true).unwrap());
    });
    let name = unique_name();
    let mut server = Server::<bool, u8>::bind(&name).unwrap();
    let caller = caller.start(&name);
    fails(server.recv(), Corrupt, &["not a bool"]);
    for reply in [2, 1] {
        assert_eq!(select(&mut [&mut server]).unwrap(), 0);
        let request = server.try_recv().unwrap();
        assert_eq!(request.credentials().pid(), Some(caller.0.id()));
        request.reply(&reply).unwrap();
    }
    caller.succeeds();
}

#[test]
fn a_short_call_allocates_no_more_than_a_plain_one() {
    let name = unique_name();
    let mut server = Server::<u64, u64>::bind(&name).unwrap();
    let (plain, client) = std::thread::scope(|scope| {
        let connecting = scope.spawn(|| fastbox::rpc::Client::connect(&name).unwrap());
        eventually(|| kind(server.try_recv()) == WouldBlock && connecting.is_finished());
        let plain = connecting.join().unwrap();
        (plain.clone(), Client::<u64, u64>::from(plain))
    });
    let mut answer = || server.recv().unwrap().reply(&2).unwrap();
    // The server's occasional upkeep allocates, so the least of some calls counts.
    let mut least = |call: &dyn Fn(&mut dyn FnMut())| {
        (0..20).map(|_| allocations(|| call(&mut answer))).min().unwrap()
    };
    let plain = least(&|answer| {
        let pending = plain.start(&[1]).unwrap();
        answer();
        assert_eq!(*pending.wait().unwrap(), [2]);
    });
    let typed = least(&|answer| {
        let pending = client.start(&1).unwrap();
        answer();
        assert_eq!(pending.wait().unwrap(), 2);
    });
    assert!(typed <= plain, "{typed} and {plain}");
}

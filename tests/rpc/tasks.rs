//! Calls under tokio, and as a tower service.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use fastbox::tokio::rpc::{Client, Server};
use fastbox::{Config, ErrorKind, Link, Message};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tower_service::Service;

use crate::common::{PATIENCE, fails, kind, pattern, role, unique_name};
use crate::{echo, sleepy};

/// A lost wake-up is a failure: the timeout gives the test no last poll.
fn run_on<T>(builder: &mut Builder, test: impl Future<Output = T>) -> T {
    builder.enable_all().build().unwrap().block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => panic!("it hangs"),
            outcome = test => outcome,
        }
    })
}

fn run<T>(test: impl Future<Output = T>) -> T {
    run_on(&mut Builder::new_current_thread(), test)
}

async fn pair(config: &Config) -> (Client, Server) {
    let name = unique_name();
    let mut server = Server::bind_with(&name, config).unwrap();
    let client = tokio::select! {
        client = Client::connect_with(&name, config) => client.unwrap(),
        request = server.recv() => panic!("{request:?}"),
    };
    (client, server)
}

#[test]
fn many_tasks_share_a_client() {
    let server = role("server", echo);
    let name = unique_name();
    let _child = server.start(&name);
    let builders = [Builder::new_current_thread(), Builder::new_multi_thread()];
    for (mut builder, config) in builders.into_iter().zip([Config::new(), sleepy()]) {
        run_on(builder.worker_threads(3), async {
            let client = Client::connect_with(&name, &config.timeout(PATIENCE)).await.unwrap();
            let calls = |task: u64| {
                let client = client.clone();
                async move {
                    for number in 0..6 {
                        let bytes =
                            pattern(task << 8 | number, [9, 900, 9000][number as usize % 3]);
                        assert!(*client.call(&bytes).await.unwrap() == *bytes);
                    }
                }
            };
            (0..640).map(calls).collect::<JoinSet<_>>().join_all().await;
        });
    }
}

#[test]
fn a_future_that_is_left_unpolled_holds_up_no_other_and_cancels_when_dropped() {
    run(async {
        let (client, mut server) = pair(&sleepy()).await;
        let other = tokio::spawn({
            let client = client.clone();
            async move { client.call("other").await }
        });
        let first = server.recv().await.unwrap();
        let mut neglected = Box::pin(client.call("neglected"));
        assert!(
            poll_fn(|context| Poll::Ready(neglected.as_mut().poll(context))).await.is_pending()
        );
        let second = server.recv().await.unwrap();
        first.reply("yes").unwrap();
        assert_eq!(other.await.unwrap().unwrap(), "yes");
        assert!(!second.is_cancelled());
        drop(neglected);
        assert!(second.is_cancelled());
        let error = client.call_timeout("late", Duration::from_millis(5)).await.unwrap_err();
        assert!(error.kind() == ErrorKind::TimedOut && error.may_have_reached_server());
    });
}

#[test]
fn parts_flow_between_tasks_of_one_thread() {
    run(async {
        let (client, mut server) = pair(&sleepy()).await;
        let mut calls = Vec::new();
        for _ in 0..2 {
            calls.push(client.start("stream").await.unwrap());
            let (_, mut responder) = server.recv().await.unwrap().into_parts();
            tokio::spawn(async move {
                for number in 0..700 {
                    responder.send_part(&pattern(number, 20_000)).await.unwrap();
                }
                responder.finish().unwrap();
            });
        }
        drop(client);
        for mut call in calls {
            for number in 0..700 {
                assert!(*call.next_part().await.unwrap().unwrap() == *pattern(number, 20_000));
            }
            assert!(call.next_part().await.unwrap().is_none());
        }
    });
}

#[test]
fn a_client_outlives_its_servers_death_but_not_its_runtime() {
    let server = role("server", |name| {
        let mut server = fastbox::rpc::Server::bind(name).unwrap();
        let mut parent = Link::from_parent().unwrap();
        server.recv().unwrap().reply("first").unwrap();
        let _held = server.recv().unwrap();
        parent.send("holding").unwrap();
        crate::common::park();
    });
    let name = unique_name();
    let client = run(async {
        let mut client = None;
        for _ in 0..3 {
            let (mut link, child) = server.link(&name);
            if client.is_none() {
                client = Some(Client::connect_with(&name, &sleepy()).await.unwrap());
            }
            let client = client.as_ref().unwrap();
            assert_eq!(client.call("hello").await.unwrap(), "first");
            let killer = std::thread::spawn(move || (link.recv().unwrap(), child.kill()).1);
            assert_eq!(kind(client.call("held").await), ErrorKind::PeerDied);
            killer.join().unwrap();
        }
        client.unwrap()
    });
    fails(run(client.call("hello")), ErrorKind::Closed, &["runtime"]);
}

struct UpperCase;

impl Service<Message> for UpperCase {
    type Response = Vec<u8>;
    type Error = &'static str;
    type Future = Pin<Box<dyn Future<Output = Result<Vec<u8>, &'static str>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Message) -> Self::Future {
        Box::pin(async move {
            Some(request.to_ascii_uppercase()).filter(|it| !it.is_empty()).ok_or("empty")
        })
    }
}

#[test]
fn both_sides_are_tower_services() {
    run(async {
        let (mut client, mut server) = pair(&Config::new()).await;
        tokio::spawn(async move { server.serve(&mut UpperCase).await });
        poll_fn(|context| Service::<Vec<u8>>::poll_ready(&mut client, context)).await.unwrap();
        let [full, empty] =
            [b"tower".to_vec(), Vec::new()].map(|it| Service::call(&mut client, it));
        assert_eq!(pin!(full).await.unwrap(), "TOWER");
        assert_eq!(kind(empty.await), ErrorKind::NoReply);
    });
}

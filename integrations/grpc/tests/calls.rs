//! gRPC calls to a server in another process.

#[path = "../../../tests/common/mod.rs"]
mod common;

use common::*;
use echo::{EchoClient, EchoServer, Mirror, Note};
use fastbox::tokio::Listener;
use fastbox::{Config, Credentials};
use futures_util::{StreamExt, future, stream};
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Status};

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await.expect("it hangs") });
}

/// It serves its parent alone.
fn server(name: &str) {
    let check_caller = |request: Request<()>| {
        let caller = request.extensions().get::<Credentials>().and_then(Credentials::pid);
        let is_parent = caller == Some(std::os::unix::process::parent_id());
        is_parent.then_some(request).ok_or_else(|| Status::permission_denied("a stranger"))
    };
    run(async {
        let incoming = fastbox_grpc::incoming(Listener::bind(name).unwrap());
        let service = EchoServer::with_interceptor(Mirror, check_caller);
        Server::builder().serve_with_incoming(service, incoming).await.unwrap();
    });
}

async fn client(name: &str) -> EchoClient<Channel> {
    let (config, endpoint) =
        (Config::new().timeout(PATIENCE), Endpoint::from_static("http://test"));
    EchoClient::new(fastbox_grpc::connect_with(name, &config, endpoint).await.unwrap())
}

fn note(number: u64) -> Note {
    Note::new(pattern(number, [0, 10, 5_000, 70_000, 1_000_000][number as usize % 5]))
}

#[test]
fn unary_calls_run_side_by_side() {
    let (server, name) = (role("server", server), unique_name());
    let _child = server.start(&name);
    run(async {
        let client = client(&name).await;
        let calls = (0..40).map(|number| {
            let mut client = client.clone();
            async move {
                let reply = client.once(note(number)).await.unwrap().into_inner();
                assert!(reply == note(number));
            }
        });
        future::join_all(calls).await;
    });
}

#[test]
fn a_stream_flows_both_ways_and_ends() {
    let (server, name) = (role("server", server), unique_name());
    let _child = server.start(&name);
    run(async {
        let notes = stream::iter(0..100).map(note);
        let mut replies = client(&name).await.each(notes).await.unwrap().into_inner();
        for number in 0..100 {
            assert!(replies.message().await.unwrap() == Some(note(number)));
        }
        assert!(replies.message().await.unwrap().is_none());
    });
}

#[test]
fn a_death_fails_the_call_and_the_channel_finds_the_next_server() {
    let (server, name) = (role("server", server), unique_name());
    let child = server.start(&name);
    run(async {
        let mut client = client(&name).await;
        let notes = stream::iter([note(1)]).chain(stream::pending());
        let mut replies = client.each(notes).await.unwrap().into_inner();
        assert_eq!(replies.message().await.unwrap(), Some(note(1)));
        child.kill();
        assert!(replies.message().await.is_err());
        let _child = server.start(&name);
        // tonic fails the calls that it hands to a connection whose end it has not yet seen.
        while client.once(note(1)).await.is_err() {}
    });
}

#[test]
fn a_missing_server_is_named() {
    run(async {
        let error = fastbox_grpc::connect(&unique_name()).await.unwrap_err();
        assert!(format!("{error:?}").contains("nobody listens"), "{error:?}");
    });
}

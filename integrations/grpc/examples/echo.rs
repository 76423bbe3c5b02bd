//! A gRPC server and its client, in two processes: `cargo run --example echo`.

use std::error::Error;
use std::process::Command;

use echo::{EchoClient, EchoServer, Mirror, Note};
use fastbox::tokio::Listener;
use tonic::transport::Server;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    match std::env::args().nth(1) {
        Some(name) => call(&name).await,
        None => serve().await,
    }
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let name = format!("echo-{}", std::process::id());
    let incoming = fastbox_grpc::incoming(Listener::bind(&name)?);
    tokio::spawn(Server::builder().serve_with_incoming(EchoServer::new(Mirror), incoming));

    let client = Command::new(std::env::current_exe()?).arg(name).status()?;
    client.success().then_some(()).ok_or("the client failed".into())
}

async fn call(name: &str) -> Result<(), Box<dyn Error>> {
    let mut client = EchoClient::new(fastbox_grpc::connect(name).await?);

    let reply = client.once(Note::new("hello")).await?.into_inner();
    println!("unary: {:?}", reply.body);

    let notes = futures_util::stream::iter(["one", "two", "three"].map(Note::new));
    let mut replies = client.each(notes).await?.into_inner();
    while let Some(reply) = replies.message().await? {
        println!("streamed: {:?}", reply.body);
    }
    Ok(())
}

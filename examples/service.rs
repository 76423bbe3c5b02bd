//! An async service in one process, and many tasks that share one client of it in another.
//!
//! `cargo run --example service --features tokio`

use std::process::Command;
use std::time::Duration;

use fastbox::tokio::Link;
use fastbox::tokio::rpc::{Client, Request, Server};
use fastbox::{ErrorKind, Result};
use tokio::task::JoinSet;

/// A request's tag says what is asked.
const SHOUT: u8 = 1;
const WORDS: u8 = 2;
const PONDER: u8 = 3;

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args().nth(1) {
        Some(name) => serve(&name).await,
        None => ask().await,
    }
}

async fn serve(name: &str) -> Result<()> {
    let mut server = Server::bind(name)?;
    let mut parent = Link::from_parent().await?;
    loop {
        tokio::select! {
            // A handler's error is about its own caller, so nothing waits for it.
            request = server.recv() => drop(tokio::spawn(handle(request?))),
            _ = parent.recv() => return Ok(()),
        }
    }
}

async fn handle(request: Request) -> Result<()> {
    let (text, mut responder) = request.into_parts();
    match text.tag() {
        SHOUT => responder.reply(&text.to_ascii_uppercase()),
        WORDS => {
            for word in text.split(u8::is_ascii_whitespace) {
                responder.send_part(word).await?;
            }
            responder.finish()
        }
        _ => {
            while !responder.is_cancelled() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        }
    }
}

async fn ask() -> Result<()> {
    let name = format!("service-of-{}", std::process::id());
    let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
    command.arg(&name);
    let (lifeline, mut child) = Link::spawn(command).await?;
    let client = Client::connect(&name).await?;

    let mut tasks = JoinSet::new();
    for number in 0..64 {
        let client = client.clone();
        tasks.spawn(async move {
            let reply = client.call((SHOUT, &format!("task {number}"))).await?;
            Result::<_>::Ok(reply == format!("TASK {number}").as_str())
        });
    }
    let right = tasks.join_all().await.into_iter().filter(|it| matches!(it, Ok(true))).count();
    println!("{right} tasks got their own replies");

    let mut words = client.start((WORDS, "one part each")).await?;
    while let Some(word) = words.next_part().await? {
        println!("part: {}", String::from_utf8_lossy(&word));
    }

    // The server learns the deadline too, and may be the first to give up.
    match client.call_timeout((PONDER, "why?"), Duration::from_millis(20)).await {
        Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::NoReply) => {
            println!("both sides gave up on the hard question");
        }
        other => println!("unexpected: {other:?}"),
    }
    drop(lifeline);
    assert!(child.wait().expect("it is a child").success());
    Ok(())
}

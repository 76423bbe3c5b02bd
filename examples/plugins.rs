//! A host that calls a plug-in in another process, and survives the plug-in's crash.
//!
//! `cargo run --example plugins`

use std::process::{Child, Command};

use fastbox::rpc::{Client, Server};
use fastbox::{ErrorKind, Link, Result, select};

fn main() -> Result<()> {
    match std::env::args().nth(1) {
        Some(name) => plugin(&name),
        None => host(),
    }
}

fn host() -> Result<()> {
    let name = format!("plugin-of-{}", std::process::id());
    let (mut lifeline, mut child) = start_plugin(&name)?;
    let client = Client::connect(&name)?;
    for word in ["stressed", "crash", "drawer"] {
        match client.call(word) {
            Ok(reply) => println!("{word} is {} backwards", String::from_utf8_lossy(&reply)),
            Err(error) if error.kind() == ErrorKind::PeerDied => {
                println!("the plug-in died of {word:?} ({})", child.wait().expect("it is a child"));
                // The client finds the new plug-in by itself.
                (lifeline, child) = start_plugin(&name)?;
            }
            Err(error) => return Err(error),
        }
    }
    drop(lifeline);
    assert!(child.wait().expect("it is a child").success());
    Ok(())
}

/// Returns once the plug-in has taken its name. It runs until the link closes.
fn start_plugin(name: &str) -> Result<(Link, Child)> {
    let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
    command.arg(name);
    Link::spawn(command)
}

fn plugin(name: &str) -> Result<()> {
    let mut server = Server::bind(name)?;
    // The host sends nothing on this link, so it is ready only when the host has gone.
    let mut host = Link::from_parent()?;
    while select(&mut [&mut server, &mut host])? == 0 {
        let request = server.try_recv()?;
        if *request == "crash" {
            // SAFETY: this takes no pointer.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        let reversed: Vec<u8> = request.iter().rev().copied().collect();
        request.reply(&reversed)?;
    }
    Ok(())
}

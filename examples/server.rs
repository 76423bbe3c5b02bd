//! One thread serves many client processes, which come, go and crash as they please.
//!
//! `cargo run --example server`

use std::collections::HashMap;
use std::env;
use std::error::Error;
use std::process::{self, Command};

use fastbox::{Endpoint, ErrorKind};

const CLIENTS: u64 = 20;
const REQUESTS: u64 = 100;

fn number(bytes: &[u8]) -> Result<u64, Box<dyn Error>> {
    Ok(u64::from_ne_bytes(bytes.try_into()?))
}

/// How a client ends.
#[derive(PartialEq)]
enum Exit {
    Close,
    Crash,
}

/// Has the server add up 1, 2, 3 and so on.
fn client(name: &str, exit: Exit) -> Result<(), Box<dyn Error>> {
    let mut endpoint = Endpoint::new()?;
    let server = endpoint.connect(name)?;
    for term in 1..=REQUESTS {
        endpoint.send(server, &term.to_ne_bytes())?;
        assert_eq!(number(&endpoint.recv_from(server)?)?, term * (term + 1) / 2);
    }
    if exit == Exit::Crash {
        // No destructor runs, so the server sees `PeerDied` in place of `Closed`.
        process::exit(1);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    if let [name, index] = &env::args().skip(1).collect::<Vec<_>>()[..] {
        return client(name, if index == "0" { Exit::Crash } else { Exit::Close });
    }
    let name = format!("adder-{}", process::id());
    let mut server = Endpoint::bind(&name)?;
    let start =
        |index: u64| Command::new(env::current_exe()?).arg(&name).arg(index.to_string()).spawn();
    let children = (0..CLIENTS).map(start).collect::<Result<Vec<_>, _>>()?;

    let (mut sums, mut requests, mut closed, mut died) = (HashMap::new(), 0, 0, 0);
    while closed + died < CLIENTS {
        match server.recv() {
            Ok((client, request)) => {
                let sum: &mut u64 = sums.entry(client).or_default();
                *sum = sum.wrapping_add(number(&request).unwrap_or(0));
                requests += 1;
                // A client that does not read its answers must not hold up the others. One that has
                // left is reported by `recv`.
                let answered = server.try_send(client, &sum.to_ne_bytes());
                if answered.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    server.disconnect(client)?;
                    sums.remove(&client);
                    closed += 1;
                }
            }
            Err(error) => {
                let Some(client) = error.peer() else { return Err(error.into()) };
                if error.kind() == ErrorKind::LimitReached {
                    // Its next message finds no memory here, and would be reported again and again.
                    server.abort(client)?;
                }
                sums.remove(&client);
                *if error.kind() == ErrorKind::Closed { &mut closed } else { &mut died } += 1;
            }
        }
    }
    for mut child in children {
        child.wait()?;
    }
    println!("served {requests} requests; {closed} clients closed and {died} died");
    Ok(())
}

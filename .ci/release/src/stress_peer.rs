//! The peer of `fastbox stress --peer`, which echoes the messages of one worker until it is killed.
//!
//! The worker's half, with the protocol, is in `cli/src/stress/patterns/peers/mod.rs`.

use std::thread;

use fastbox::{Buf, Endpoint, ErrorKind, Link, Listener, Message, PeerId, Pool, Result};

const MARK: u8 = 129;
const GREETING: u8 = 251;
const ECHO_HERE: u8 = 252;
const CONNECT_LINK: u8 = 253;
const CONNECT_ENDPOINT: u8 = 254;
const CLOSE: u8 = 255;

pub fn run(name: &str) -> Result<()> {
    let mut endpoint = Endpoint::bind(&format!("{name}-endpoint"))?;
    let listener = Listener::bind(&format!("{name}-link"))?;
    thread::spawn(move || repeat(|pool| serve_endpoint(&mut endpoint, pool)));
    repeat(|pool| serve_link(listener.accept()?, pool))
}

/// Any error that the worker's close or death does not explain ends the process, and so the run.
fn repeat(mut serve: impl FnMut(&Pool) -> Result<()>) -> ! {
    use ErrorKind::{Closed, NotFound, PeerDied};
    let pool = Pool::new().expect("a pool can be made");
    loop {
        if let Err(error) = serve(&pool)
            && !matches!(error.kind(), Closed | PeerDied | NotFound)
        {
            eprintln!("The peer got {:?}: {error}", error.kind());
            std::process::exit(1);
        }
    }
}

fn serve_link(mut link: Link, pool: &Pool) -> Result<()> {
    let order = link.recv()?;
    let name = String::from_utf8_lossy(&order);
    match order.tag() {
        ECHO_HERE => echo_link(link, pool),
        CONNECT_LINK => echo_link(Link::connect(&name)?, pool),
        CONNECT_ENDPOINT => {
            let mut endpoint = Endpoint::new()?;
            let worker = endpoint.connect(&name)?;
            endpoint.send(worker, (GREETING, ""))?;
            echo_endpoint(&mut endpoint, worker, pool)
        }
        tag => panic!("there is no order {tag}"),
    }
}

fn serve_endpoint(endpoint: &mut Endpoint, pool: &Pool) -> Result<()> {
    let (worker, greeting) = endpoint.recv()?;
    assert_eq!(greeting.tag(), GREETING);
    let outcome = echo_endpoint(endpoint, worker, pool);
    // After a failed send, the worker's unread messages must not pass for a greeting.
    let _ = endpoint.disconnect(worker);
    outcome
}

/// A message that waits to be sent back, in the way in which it came.
enum Echo {
    Copied(u8, Vec<u8>),
    Lent(u8, Buf),
}

/// Reads up to a mark. Returns `None` if the worker asks for a close.
fn read_burst(mut recv: impl FnMut() -> Result<Message>, pool: &Pool) -> Result<Option<Vec<Echo>>> {
    let mut burst = Vec::new();
    loop {
        let message = recv()?;
        burst.push(if message.is_lent() {
            let mut buffer = pool.alloc(message.len())?;
            buffer.copy_from_slice(&message);
            Echo::Lent(message.tag(), buffer.freeze())
        } else {
            Echo::Copied(message.tag(), message.to_vec())
        });
        match message.tag() {
            MARK => return Ok(Some(burst)),
            CLOSE => return Ok(None),
            _ => {}
        }
    }
}

fn echo_link(mut link: Link, pool: &Pool) -> Result<()> {
    while let Some(burst) = read_burst(|| link.recv(), pool)? {
        for echo in burst {
            match echo {
                Echo::Copied(tag, bytes) => link.send((tag, &bytes))?,
                Echo::Lent(tag, buffer) => link.send((tag, &buffer))?,
            }
        }
    }
    Ok(())
}

fn echo_endpoint(endpoint: &mut Endpoint, worker: PeerId, pool: &Pool) -> Result<()> {
    while let Some(burst) = read_burst(|| endpoint.recv_from(worker), pool)? {
        for echo in burst {
            match echo {
                Echo::Copied(tag, bytes) => endpoint.send(worker, (tag, &bytes))?,
                Echo::Lent(tag, buffer) => endpoint.send(worker, (tag, &buffer))?,
            }
        }
    }
    endpoint.disconnect(worker)
}

//! A small active-message runtime: a message's tag names the function that runs where it arrives,
//! and that function may send in its turn. Here tokens hop between four processes, and each
//! reports to rank 0 when its hops are used up.
//!
//! `cargo run --example active_messages`

use std::env;
use std::error::Error;
use std::process::Command;
use std::time::Duration;

use fastbox::{Address, Context, Endpoint, ErrorKind, Event, PeerId, Result};

const RANKS: usize = 4;
const TOKENS: u64 = 100;
const HOPS: u64 = 200;

const HOP: u8 = 0;
const LANDED: u8 = 1;
const STOP: u8 = 2;
const HANDLERS: [Handler; 3] = [hop, landed, stop];

type Handler = fn(&mut Rank, &mut Context<'_>, u64) -> Result<()>;

struct Rank {
    /// The id of each rank, including this one.
    peers: Vec<PeerId>,
    random: usize,
    landed: u64,
    is_done: bool,
}

fn hop(rank: &mut Rank, context: &mut Context<'_>, hops_left: u64) -> Result<()> {
    rank.random = (rank.random * 75 + 74) % 65537;
    match hops_left {
        0 => post(context, rank.peers[0], LANDED, 0),
        _ => post(context, rank.peers[rank.random % RANKS], HOP, hops_left - 1),
    }
}

fn landed(rank: &mut Rank, _: &mut Context<'_>, _: u64) -> Result<()> {
    rank.landed += 1;
    rank.is_done = rank.landed == TOKENS;
    Ok(())
}

fn stop(rank: &mut Rank, _: &mut Context<'_>, _: u64) -> Result<()> {
    rank.is_done = true;
    Ok(())
}

/// A handler must not wait. If the ring is full, the endpoint keeps the message and sends it later.
fn post(context: &mut Context<'_>, to: PeerId, handler: u8, argument: u64) -> Result<()> {
    let bytes = argument.to_ne_bytes();
    match context.try_send(to, (handler, &bytes)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            context.start_send(to, (handler, bytes.to_vec())).map(drop)
        }
        sent => sent,
    }
}

fn run(endpoint: &mut Endpoint, peers: Vec<PeerId>) -> Result<Rank> {
    let home = peers[0];
    let is_home = endpoint.connect_address(&endpoint.address())? == home;
    let mut rank = Rank { peers, random: std::process::id() as usize, landed: 0, is_done: false };
    while !rank.is_done {
        let mut outcome = Ok(());
        endpoint.wait(Duration::MAX)?;
        endpoint.progress(|context, event| {
            let handled = match event {
                Event::Message(_, message) => {
                    let argument =
                        message.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word));
                    HANDLERS[usize::from(message.tag())](&mut rank, context, argument)
                }
                Event::Done(completion) => completion.result(),
                Event::Left(_, error) if error.kind() != ErrorKind::Closed => Err(error),
                // A rank that panics gives `Closed` too. Rank 0 knows that nobody may leave yet,
                // and fails. The others fail when it leaves without having stopped them.
                Event::Left(peer, error) if !rank.is_done && (is_home || peer == home) => {
                    Err(error)
                }
                _ => Ok(()),
            };
            outcome = outcome.clone().and(handled);
        })?;
        outcome?;
    }
    Ok(rank)
}

/// Every rank connects to every other, and to itself. Crossing connects share one connection.
fn connect_all(endpoint: &mut Endpoint, addresses: &[u8]) -> Result<Vec<PeerId>> {
    let connect = |bytes| endpoint.connect_address(&Address::from_bytes(bytes)?);
    addresses.chunks(Address::LEN).map(connect).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut endpoint = Endpoint::new()?;
    let own = endpoint.address();
    if let Some(home) = env::args().nth(1) {
        let home = endpoint.connect(&home)?;
        endpoint.send(home, own.as_bytes())?;
        let addresses = endpoint.recv_from(home)?;
        let peers = connect_all(&mut endpoint, &addresses)?;
        endpoint.send(home, "connected")?;
        run(&mut endpoint, peers)?;
        return Ok(());
    }

    let start = |_| Command::new(env::current_exe()?).arg(own.to_string()).spawn();
    let children = (1..RANKS).map(start).collect::<Result<Vec<_>, _>>()?;
    let mut addresses = own.as_bytes().to_vec();
    for _ in 1..RANKS {
        addresses.extend_from_slice(&endpoint.recv()?.1);
    }
    let peers = connect_all(&mut endpoint, &addresses)?;
    peers[1..].iter().try_for_each(|&peer| endpoint.send(peer, &addresses))?;
    peers[1..].iter().try_for_each(|&peer| endpoint.recv_from(peer).map(drop))?;

    for &peer in peers.iter().cycle().take(TOKENS as usize) {
        endpoint.start_send(peer, (HOP, HOPS.to_ne_bytes().to_vec()))?;
    }
    let home = run(&mut endpoint, peers)?;
    home.peers[1..].iter().try_for_each(|&peer| endpoint.send(peer, (STOP, "")))?;
    for mut child in children {
        if !child.wait()?.success() {
            return Err("a rank failed".into());
        }
    }
    println!("{} tokens landed after {HOPS} hops each among {RANKS} processes", home.landed);
    Ok(())
}

//! Runs one hot path many times, for callgrind to count what happens inside [`counted`].
//!
//! One thread plays both sides, so that nothing waits and every run counts the same. It prints how
//! many calls were counted. `.ci/checks/40-instructions` holds the count against its budget.

use std::hint::black_box;
use std::process::ExitCode;
use std::thread;

use fastbox::{Access, Endpoint, Event, Group, Key, Link, Memory, Op, PeerId, Region, Result};

const CALLS: usize = 20_000;
const WARM_UP: usize = 2_000;

#[unsafe(no_mangle)]
#[inline(never)]
fn counted(call: &mut dyn FnMut()) {
    black_box(call)();
}

/// Counts `call`, which runs between `before` and `after` on `state`.
fn count<S>(
    mut state: S,
    before: impl Fn(&mut S) -> Result<()>,
    call: impl Fn(&mut S) -> Result<()>,
    after: impl Fn(&mut S) -> Result<()>,
) -> Result<()> {
    for turn in 0..WARM_UP + CALLS {
        before(&mut state)?;
        let mut call = || call(&mut state).expect("the counted call failed");
        if turn < WARM_UP {
            call()
        } else {
            counted(&mut call)
        }
        after(&mut state)?;
    }
    Ok(())
}

fn nothing<S>(_: &mut S) -> Result<()> {
    Ok(())
}

fn keep<T>(value: T) {
    black_box(&value);
}

fn link(call: &str, message: &[u8]) -> Option<Result<()>> {
    type State = ((Link, Link), Vec<u8>);
    let state = (Link::pair().expect("no link"), message.to_vec());
    let send = |((sender, _), _): &mut State| sender.send(message);
    let recv_into = |((_, receiver), room): &mut State| receiver.recv_into(room).map(keep);
    let recv = |((_, receiver), _): &mut State| receiver.recv().map(keep);
    Some(match call {
        "send" => count(state, nothing, send, recv_into),
        "recv" => count(state, send, recv, nothing),
        "recv_into" => count(state, send, recv_into, nothing),
        _ => return None,
    })
}

struct Endpoints {
    visitor: Endpoint,
    host: Endpoint,
    to_host: PeerId,
    key: Key,
    room: Vec<u8>,
    _region: Region,
}

impl Endpoints {
    fn new(room: Vec<u8>) -> Result<Self> {
        let (mut visitor, mut host) = (Endpoint::new()?, Endpoint::new()?);
        let (region, address) =
            (host.expose(Memory::shared(1 << 16)?, Access::all())?, host.address());
        // The host serves the connection and the key's first use while it waits for a message.
        let waiting = thread::spawn(move || host.recv().map(|_| host));
        let (to_host, key) = (visitor.connect_address(&address)?, region.key());
        visitor.atomic(to_host, &key, 0, Op::Load)?;
        visitor.send(to_host, "")?;
        let host = waiting.join().expect("the host panicked")?;
        Ok(Self { visitor, host, to_host, key, room, _region: region })
    }
}

fn endpoint(call: &str, message: &[u8]) -> Option<Result<()>> {
    let state = Endpoints::new(message.to_vec()).expect("no endpoints");
    let send = |own: &mut Endpoints| own.visitor.send(own.to_host, message);
    let recv = |own: &mut Endpoints| own.host.recv().map(keep);
    let progress = |own: &mut Endpoints| {
        let mut has_come = false;
        while !has_come {
            own.host.progress(|_, event| has_come |= matches!(event, Event::Message(..)))?;
        }
        Ok(())
    };
    let put = |own: &mut Endpoints| own.visitor.put(own.to_host, &own.key, 0, message);
    let get = |own: &mut Endpoints| own.visitor.get(own.to_host, &own.key, 0, &mut own.room);
    let add =
        |own: &mut Endpoints| own.visitor.atomic(own.to_host, &own.key, 0, Op::Add(1)).map(keep);
    Some(match call {
        "send" => count(state, nothing, send, recv),
        "recv" => count(state, send, recv, nothing),
        "progress" => count(state, send, progress, nothing),
        "put" => count(state, nothing, put, nothing),
        "get" => count(state, nothing, get, nothing),
        "atomic" => count(state, nothing, add, nothing),
        _ => return None,
    })
}

fn group_put(message: &[u8]) -> Result<()> {
    let join = |rank| {
        let mut group =
            Group::join(&format!("fastbox-instructions-{}", std::process::id()), rank, 2)?;
        let bytes = group.alloc::<u8>(message.len())?;
        group.put(1 - rank, bytes, message)?;
        group.barrier().map(|()| (group, bytes))
    };
    let (own, other) = thread::scope(|scope| {
        let other = scope.spawn(|| join(1));
        (join(0), other.join().expect("the other rank panicked"))
    });
    let _other = other?;
    count(own?, nothing, |(group, bytes)| group.put(1, *bytes, message), nothing)
}

fn run(path: &str, bytes: &str) -> Option<Result<()>> {
    let message = vec![7; bytes.parse().ok()?];
    match path.split_once('.')? {
        ("link", call) => link(call, &message),
        ("endpoint", call) => endpoint(call, &message),
        ("group", "put") => Some(group_put(&message)),
        _ => None,
    }
}

fn main() -> ExitCode {
    let argument = |index| std::env::args().nth(index).unwrap_or_default();
    match run(&argument(1), &argument(2)) {
        Some(Ok(())) => {
            println!("{CALLS}");
            return ExitCode::SUCCESS;
        }
        Some(Err(error)) => eprintln!("{error}"),
        None => {
            eprintln!("give a path and a length from benches/budgets.txt, such as: link.send 8")
        }
    }
    ExitCode::FAILURE
}

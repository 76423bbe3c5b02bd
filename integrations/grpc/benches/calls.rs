//! gRPC over fastbox, and fastbox's own calls, against gRPC over a Unix socket: `cargo bench`.

// The harness is that of `fastbox bench`.
#[allow(dead_code)]
#[path = "../../../cli/src"]
mod program {
    pub mod bench {
        pub mod side;
        pub mod turns;
    }
    pub mod table;
    pub mod units;
}

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use echo::{EchoClient, EchoServer, Mirror, Note};
use fastbox::tokio::{Listener, rpc};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use hyper_util::rt::TokioIo;
use program::bench::side::{self, Side, on_both_sides};
use program::bench::turns::{Plan, in_turns};
use program::{table::Table, units};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint, Server};

const PLAN: Plan = Plan { rounds: 11, sample: Duration::from_millis(8) };
/// How many tasks share one client.
const TASKS: usize = 64;

fn socket(side: &mut Side) -> Result<UnixStream> {
    let socket = side.socket()?;
    socket.set_nonblocking(true)?;
    Ok(UnixStream::from_std(socket)?)
}

/// The first side gets a client over each transport, and the second serves them.
async fn meet(side: &mut Side) -> Result<Vec<EchoClient<Channel>>> {
    let (name, socket) = (side.name()?, socket(side)?);
    if !side.is_first() {
        let links = fastbox_grpc::incoming(Listener::bind(&name)?);
        let sockets = stream::iter([io::Result::Ok(socket)]).chain(stream::pending());
        tokio::spawn(Server::builder().serve_with_incoming(EchoServer::new(Mirror), links));
        tokio::spawn(Server::builder().serve_with_incoming(EchoServer::new(Mirror), sockets));
        return side.barrier().map(|()| Vec::new());
    }
    side.barrier()?;
    let mut socket = Some(TokioIo::new(socket));
    let once = tower::service_fn(move |_| std::future::ready(socket.take().context("no socket")));
    let over_socket =
        Endpoint::from_static("http://localhost").connect_with_connector(once).await?;
    Ok([fastbox_grpc::connect(&name).await?, over_socket].map(EchoClient::new).into())
}

async fn call(
    mut client: EchoClient<Channel>,
    streams: bool,
    note: Note,
    count: usize,
) -> Result<()> {
    if streams {
        let replies = client.each(stream::repeat(note).take(count)).await?.into_inner();
        let echoed = replies.filter(|reply| std::future::ready(reply.is_ok())).count().await;
        ensure!(echoed == count, "notes went missing");
    } else {
        for _ in 0..count {
            client.once(note.clone()).await?;
        }
    }
    Ok(())
}

/// The first side gets a client, and the second answers each of its calls in a task of its own.
async fn meet_for_calls(side: &mut Side, name: &str) -> Result<Option<rpc::Client>> {
    if side.is_first() {
        side.barrier()?;
        return Ok(Some(rpc::Client::connect(name).await?));
    }
    let mut server = rpc::Server::bind(name)?;
    tokio::spawn(async move {
        while let Ok((message, responder)) = server.recv().await.map(rpc::Request::into_parts) {
            tokio::spawn(async move { responder.reply(&message) });
        }
    });
    side.barrier().map(|()| None)
}

/// Each task makes `count` calls, with the native client if there is one.
async fn call_from_tasks(
    native: Option<rpc::Client>,
    grpc: EchoClient<Channel>,
    size: usize,
    count: usize,
) -> Result<()> {
    let task = |_| {
        let (native, grpc, bytes) = (native.clone(), grpc.clone(), vec![1; size]);
        async move {
            let Some(client) = native else {
                return call(grpc, false, Note::new(bytes), count).await;
            };
            for _ in 0..count {
                ensure!(client.call(&bytes).await?.len() == size, "a wrong reply");
            }
            Ok(())
        }
    };
    (0..TASKS).map(task).collect::<JoinSet<_>>().join_all().await.into_iter().collect()
}

fn compare(side: &mut Side, builder: &mut Builder, title: &str) -> Result<String> {
    let runtime = builder.enable_all().build()?;
    let mut control = runtime.block_on(async { socket(side) })?;
    let (native_name, clients) = (side.name()?, runtime.block_on(meet(side))?);
    let mut step = |work: Option<BoxFuture<'static, Result<()>>>| {
        runtime.block_on(async {
            match work {
                Some(work) => {
                    let done: Result<()> = tokio::spawn(work).await?;
                    control.write_u8(0).await?;
                    done
                }
                None => Ok(control.read_u8().await.map(drop)?),
            }
        })
    };
    step(clients.first().map(|client| call(client.clone(), false, Note::new(""), 1).boxed()))?;
    let mut table =
        Table::new(format!("gRPC, {title}: time per echo"), &["", "fastbox", "socket", "lead"]);
    for (streams, kind) in [(false, "unary"), (true, "streaming")] {
        for size in [8, 4 << 10, 64 << 10, 1 << 20] {
            let note = Note::new(vec![1; size]);
            let nanos =
                in_turns(side, PLAN, 2, &mut |_, turn| {
                    let client = clients.get(turn.contestant).cloned();
                    step(client.map(|client| {
                        call(client, streams, note.clone(), turn.repetitions).boxed()
                    }))
                })?
                .nanos;
            let lead = format!("{:.2}", nanos[1] / nanos[0]);
            let cells = [units::time(nanos[0]), units::time(nanos[1]), lead];
            table.row(format!("{kind} {}", units::size(size)), cells);
        }
    }
    let native = runtime.block_on(meet_for_calls(side, &native_name))?;
    step(native.clone().map(|native| async move { Ok(native.call("").await.map(drop)?) }.boxed()))?;
    let title = format!("{TASKS} tasks on one client, {title}: time per call");
    let mut shared = Table::new(title, &["", "fastbox::rpc", "gRPC, socket", "lead"]);
    for size in [8, 1 << 10] {
        let nanos = in_turns(side, PLAN, 2, &mut |_, turn| {
            let (native, grpc) =
                (native.clone().filter(|_| turn.contestant == 0), clients.get(1).cloned());
            step(grpc.map(|grpc| call_from_tasks(native, grpc, size, turn.repetitions).boxed()))
        })?
        .nanos;
        let [ours, theirs] = [nanos[0], nanos[1]].map(|nanos| units::time(nanos / TASKS as f64));
        shared.row(units::size(size), [ours, theirs, format!("{:.2}", nanos[1] / nanos[0])]);
    }
    Ok(format!("{table}{shared}"))
}

fn main() -> Result<()> {
    let cores = side::allowed_cores();
    let pinned = |side: &mut Side, _| {
        compare(side, &mut Builder::new_current_thread(), "one pinned thread a side")
    };
    print!("{}", on_both_sides(pinned)?);
    let free = |side: &mut Side, _| {
        let cores = cores.clone();
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(2).on_thread_start(move || side::pin(cores.iter()));
        compare(side, &mut builder, "two free workers a side")
    };
    print!("{}", on_both_sides(free)?);
    Ok(())
}

//! Byte streams and async links, against a Unix socket that is used in the same way.

use std::io::{Read, Write};

use anyhow::Result;
use fastbox::{ByteStream, Link};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};

use crate::side::Side;
use crate::table::Table;
use crate::turns::{Outcome, in_turns};
use crate::{Options, ratio, units};

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn async_link(side: &mut Side) -> Result<fastbox::tokio::Link> {
    Ok(Link::from_socket(side.socket()?)?.try_into()?)
}

fn async_socket(side: &mut Side) -> Result<UnixStream> {
    let socket = side.socket()?;
    socket.set_nonblocking(true)?;
    Ok(UnixStream::from_std(socket)?)
}

fn pass(transport: &mut (impl Read + Write), writes: bool, bytes: &mut [u8]) -> Result<()> {
    Ok(if writes { transport.write_all(bytes) } else { transport.read_exact(bytes) }?)
}

/// Passes `bytes` once for each item of `writes`, in the direction that it gives.
async fn pass_async(
    transport: &mut (impl AsyncRead + AsyncWrite + Unpin),
    writes: impl Iterator<Item = bool>,
    bytes: &mut [u8],
) -> Result<()> {
    for writes in writes {
        if writes {
            transport.write_all(bytes).await
        } else {
            transport.read_exact(bytes).await.map(drop)
        }?;
    }
    Ok(())
}

pub fn throughput(side: &mut Side, options: &Options) -> Result<String> {
    let runtime = runtime()?;
    let _inside = runtime.enter();
    let mut blocking = (ByteStream::from(Link::from_socket(side.socket()?)?), side.socket()?);
    let mut tokio = (fastbox::tokio::ByteStream::from(async_link(side)?), async_socket(side)?);
    let heads = ["", "fastbox", "socket", "lead", "async fastbox", "async socket", "lead", "floor"];
    let mut table = Table::new("A byte stream, by the size of its writes and reads", &heads);
    for size in options.sizes(&[64, 1 << 10, 8 << 10, 64 << 10, 256 << 10, 1 << 20]) {
        let bytes = &mut vec![1; size];
        let Outcome { nanos, floor, .. } =
            in_turns(side, options.plan(11, 4000), 4, &mut |side, turn| {
                let mut writes = std::iter::repeat_n(side.is_first(), turn.repetitions);
                match turn.contestant {
                    0 => writes.try_for_each(|writes| pass(&mut blocking.0, writes, bytes)),
                    1 => writes.try_for_each(|writes| pass(&mut blocking.1, writes, bytes)),
                    2 => runtime.block_on(pass_async(&mut tokio.0, writes, bytes)),
                    _ => runtime.block_on(pass_async(&mut tokio.1, writes, bytes)),
                }
            })?;
        let rate = |nanos: f64| units::bandwidth(size as f64 * 1e9 / nanos);
        let cells =
            nanos.chunks(2).flat_map(|two| [rate(two[0]), rate(two[1]), ratio(two[1], two[0])]);
        table.row(units::size(size), cells.chain([units::time(floor)]));
    }
    Ok(table.to_string())
}

pub fn round_trips(side: &mut Side, options: &Options) -> Result<String> {
    let runtime = runtime()?;
    let _inside = runtime.enter();
    let (mut link, mut socket) = (async_link(side)?, async_socket(side)?);
    let mut stream = fastbox::tokio::ByteStream::from(async_link(side)?);
    let (endpoint, peer) = crate::work::endpoints(side)?;
    let mut endpoint = fastbox::tokio::Endpoint::try_from(endpoint)?;
    let heads = ["", "link", "endpoint", "byte stream", "socket", "least lead", "floor"];
    let cores = if side.shares_a_core() { "one core" } else { "two cores" };
    let mut table = Table::new(format!("An async round trip on {cores}"), &heads);
    for size in options.sizes(&[8, 1 << 10, 64 << 10, 1 << 20]) {
        let bytes = &mut vec![1; size];
        let Outcome { nanos, floor, .. } =
            in_turns(side, options.plan(11, 4000), 4, &mut |side, turn| {
                let writes = [side.is_first(), !side.is_first()]
                    .into_iter()
                    .cycle()
                    .take(2 * turn.repetitions);
                runtime.block_on(async {
                    match turn.contestant {
                        2 => return pass_async(&mut stream, writes, bytes).await,
                        3 => return pass_async(&mut socket, writes, bytes).await,
                        _ => {}
                    }
                    for writes in writes {
                        match (turn.contestant, writes) {
                            (0, true) => link.send(&*bytes).await?,
                            (0, false) => drop(link.recv().await?),
                            (_, true) => endpoint.send(peer, &*bytes).await?,
                            (_, false) => drop(endpoint.recv().await?),
                        }
                    }
                    Ok(())
                })
            })?;
        let lead = ratio(nanos[3], nanos[..3].iter().copied().fold(0.0, f64::max));
        table.row(
            units::size(size),
            nanos.into_iter().map(units::time).chain([lead, units::time(floor)]),
        );
    }
    Ok(table.to_string())
}

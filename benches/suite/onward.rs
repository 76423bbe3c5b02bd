//! What it costs a stage of a pipeline to pass a frame on.
//!
//! The first process is the stage. The second is the source and the last stage, and waits while the
//! stage is timed. The time covers the receive, the send, and the return of earlier frames.

use std::time::Instant;

use anyhow::Result;
use fastbox::{Config, Link, Message, Pool};

use crate::side::Side;
use crate::table::Table;
use crate::turns::median;
use crate::{Options, units};

/// The frames that wait for the stage when it starts.
const BATCHES: [usize; 2] = [1, 32];

fn lend_onward(message: Message, link: &mut Link) -> Result<()> {
    Ok(link.send(&message.into_buf()?)?)
}

fn hand_on(message: Message, link: &mut Link) -> Result<()> {
    let frame = message.into_buf()?.try_into_mut();
    Ok(link.send(&frame.map_err(|_| anyhow::anyhow!("it is only lent"))?.into_handover())?)
}

pub fn run(side: &mut Side, options: &Options) -> Result<String> {
    let config = Config::new().max_lent_bytes(usize::MAX).max_held_bytes(usize::MAX);
    let mut input = Link::from_socket_with(side.socket()?, &config)?;
    let mut output = Link::from_socket_with(side.socket()?, &config)?;
    let heads = ["", "lent, alone", "lent, of 32", "handed, alone", "handed, of 32"];
    let mut table = Table::new("Passing a frame on: the stage's time for each", &heads);
    for size in options.sizes(&[1 << 10, 64 << 10, 1 << 20, 32 << 20]) {
        let (pool, mut cells) = (Pool::new()?, Vec::new());
        let ways = [lend_onward as fn(_, &mut _) -> _, hand_on];
        for (pass, batch) in ways.into_iter().flat_map(|pass| BATCHES.map(|batch| (pass, batch))) {
            let mut samples = Vec::new();
            for _ in 0..options.plan(501, 0).rounds {
                for _ in (0..batch).filter(|_| !side.is_first()) {
                    input.send(&pool.alloc(size)?.into_handover())?;
                }
                side.barrier()?;
                side.floor(1)?;
                let start = Instant::now();
                for _ in (0..batch).filter(|_| side.is_first()) {
                    pass(input.recv()?, &mut output)?;
                }
                samples.push(start.elapsed().as_nanos() as f64 / batch as f64);
                side.barrier()?;
                for _ in (0..batch).filter(|_| !side.is_first()) {
                    anyhow::ensure!(output.recv()?.is_lent() || size <= 56, "a frame was copied");
                }
            }
            cells.push(units::time(median(samples)));
        }
        table.row(units::size(size), cells);
    }
    Ok(table.to_string())
}

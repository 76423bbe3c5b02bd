//! What a topic's many members cost: the publisher's send, a newcomer's `open`, and memory.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use anyhow::{Context, Result};
use fastbox::topic::{Delivery, Publisher, Subscriber};

use crate::side::Side;
use crate::table::Table;
use crate::turns::median;
use crate::{Options, ratio, units};

const AUDIENCES: [usize; 2] = [1, 1000];
const LEN: usize = 56;
/// These take a quarter of the smallest default log, so the publisher never waits.
const BATCH: usize = 4096;
/// So many batches go round the largest default log, so a sample includes the looks at subscribers.
const BATCHES: usize = 32;
const MEMBERS: usize = 100;

/// Sleeps until the other side has come here too. A spin would keep a topic's thread off the core.
fn meet(socket: &mut UnixStream) -> Result<()> {
    socket.write_all(&[0])?;
    Ok(socket.read_exact(&mut [0])?)
}

fn subscribe(name: &str, count: usize) -> Result<Vec<Subscriber>> {
    (0..count).map(|_| Ok(Subscriber::open(name, Delivery::Every)?)).collect()
}

/// The memory that this process has to itself or shares, and the kernel's objects of the whole machine.
fn memory() -> Result<[f64; 2]> {
    let field = |path, name: &str| -> Result<f64> {
        let text = std::fs::read_to_string(path)?;
        let line =
            text.lines().find_map(|line| line.strip_prefix(name)).context("no such field")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    };
    let own = field("/proc/self/status", "RssAnon:")? + field("/proc/self/status", "RssShmem:")?;
    Ok([own, field("/proc/meminfo", "SUnreclaim:")?])
}

pub fn run(side: &mut Side, options: &Options) -> Result<String> {
    let (mut socket, rounds) = (side.socket()?, options.plan(3, 0).rounds);
    let names = [side.name()?, side.name()?, side.name()?];
    let (sends, idle) = sends(side, &mut socket, &names, rounds)?;
    let opens = opens(side, &mut socket, &names[2], 7 * rounds)?;
    Ok(format!("{sends}\n{opens}\n{idle}"))
}

/// The second process has the subscribers, which read each batch before the next is sent.
fn sends(
    side: &Side,
    socket: &mut UnixStream,
    names: &[String],
    rounds: usize,
) -> Result<(Table, Table)> {
    let open = |name: &String| side.is_first().then(|| Publisher::open(name)).transpose();
    let mut publishers = [open(&names[0])?, open(&names[1])?];
    meet(socket)?;
    let (before, mut audiences) = (memory()?, Vec::new());
    for (name, count) in names.iter().zip(AUDIENCES) {
        audiences.push(subscribe(name, if side.is_first() { 0 } else { count })?);
    }
    audiences.iter_mut().flatten().for_each(|subscriber| _ = subscriber.try_recv());
    meet(socket)?;
    let (after, mut theirs) = (memory()?, [0; 8]);
    socket.write_all(&(after[0] - before[0]).to_ne_bytes())?;
    socket.read_exact(&mut theirs)?;
    let each = |bytes: f64| format!("{:.1} KiB", bytes / 1024.0 / AUDIENCES[1] as f64);
    let heads = ["", "its process", "the publisher's", "the kernel"];
    let mut idle = Table::new("The memory of an idle subscriber", &heads);
    let growth = [f64::from_ne_bytes(theirs), after[0] - before[0], after[1] - before[1]];
    idle.row("each", growth.map(each));

    let mut samples = [Vec::new(), Vec::new()];
    for index in (0..2 * rounds).map(|turn| turn % 2) {
        let mut nanos = 0.0;
        for _ in 0..BATCHES {
            if let Some(publisher) = &mut publishers[index] {
                let start = Instant::now();
                (0..BATCH).try_for_each(|_| publisher.send(&[7; LEN]))?;
                nanos += start.elapsed().as_nanos() as f64;
            }
            meet(socket)?;
            for subscriber in &mut audiences[index] {
                (0..BATCH).try_for_each(|_| {
                    subscriber.recv_with(|bytes| _ = std::hint::black_box(bytes[0]))
                })?;
            }
            meet(socket)?;
        }
        samples[index].push(nanos / (BATCH * BATCHES) as f64);
    }
    let nanos = samples.map(median);
    let mut table =
        Table::new("A send to subscribers that keep up", &["subscribers", "send", "ratio"]);
    for (count, own) in AUDIENCES.into_iter().zip(nanos) {
        table.row(count.to_string(), [units::time(own), ratio(own, nanos[0])]);
    }
    Ok((table, idle))
}

/// The second process has the members: half of them publishers, and half subscribers.
fn opens(side: &Side, socket: &mut UnixStream, name: &str, rounds: usize) -> Result<Table> {
    let count = if side.is_first() { 0 } else { MEMBERS / 2 };
    let publishers = (0..count).map(|_| Publisher::open(name)).collect::<Result<Vec<_>, _>>()?;
    let _members = (publishers, subscribe(name, count)?);
    meet(socket)?;
    let mut table = Table::new(format!("An open among {MEMBERS} members"), &["member", "open"]);
    let mut samples = [Vec::new(), Vec::new()];
    for _ in (0..rounds).filter(|_| side.is_first()) {
        let start = Instant::now();
        let subscriber = Subscriber::open(name, Delivery::Every)?;
        samples[0].push(start.elapsed().as_nanos() as f64);
        drop(subscriber);
        let start = Instant::now();
        let _publisher = Publisher::open(name)?;
        samples[1].push(start.elapsed().as_nanos() as f64);
    }
    for (member, samples) in ["subscriber", "publisher"].into_iter().zip(samples) {
        if side.is_first() {
            table.row(member, [units::time(median(samples))]);
        }
    }
    meet(socket)?;
    Ok(table)
}

//! Benchmarks of an endpoint, with few peers and with many.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastbox::{Endpoint, Event, Link, PeerId};

use crate::links::Owned;
use crate::side::Side;
use crate::table::Table;
use crate::turns::{Outcome, in_turns, median};
use crate::work::{Buffers, Transport, endpoints, read_all};
use crate::{Options, ratio, units};

/// Receives with `recv`.
struct Receiving<'a>(&'a mut Endpoint, PeerId);

impl Transport for Receiving<'_> {
    #[inline(always)]
    fn send_message(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.0.send(self.1, message)?)
    }

    #[inline(always)]
    fn recv_message(&mut self, _: &mut [u8]) -> Result<()> {
        read_all(&self.0.recv()?.1);
        Ok(())
    }
}

/// Receives with `progress` and `wait`.
struct Progressing<'a>(&'a mut Endpoint, PeerId);

impl Transport for Progressing<'_> {
    #[inline(always)]
    fn send_message(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.0.send(self.1, message)?)
    }

    #[inline(always)]
    fn recv_message(&mut self, _: &mut [u8]) -> Result<()> {
        let mut has_come = false;
        while !has_come {
            self.0.wait(Duration::MAX)?;
            self.0.progress(|_, event| {
                if let Event::Message(_, message) = event {
                    read_all(&message);
                    has_come = true;
                }
            })?;
        }
        Ok(())
    }
}

/// An endpoint on the first side, with many peers on the second.
struct Star {
    /// The hub, or its peers.
    endpoints: Vec<Endpoint>,
    /// For each connection, the id of its other end.
    ids: Vec<PeerId>,
    nanos_to_connect: f64,
    /// What each peer added to the first side.
    resident_bytes: f64,
    descriptors: f64,
}

impl Star {
    fn new(side: &mut Side, peers: usize) -> Result<Self> {
        let (name, mut ids) = (side.name()?, Vec::new());
        let mut endpoints = match side.is_first() {
            true => vec![Endpoint::bind(&name)?],
            false => (0..peers).map(|_| Endpoint::new()).collect::<Result<_, _>>()?,
        };
        let before = footprint()?;
        side.barrier()?;
        let start = Instant::now();
        // Each peer is answered before the next calls, so both sides list them in one order.
        for peer in 0..peers {
            if side.is_first() {
                let (id, _) = endpoints[0].recv()?;
                endpoints[0].send(id, "")?;
                ids.push(id);
            } else {
                let id = endpoints[peer].connect(&name)?;
                endpoints[peer].send(id, "")?;
                endpoints[peer].recv()?;
                ids.push(id);
            }
        }
        let nanos_to_connect = start.elapsed().as_nanos() as f64 / peers as f64;
        let after = footprint()?;
        let [resident_bytes, descriptors] =
            [0, 1].map(|index| (after[index] - before[index]) / peers as f64);
        Ok(Self { endpoints, ids, nanos_to_connect, resident_bytes, descriptors })
    }

    /// Nanoseconds for a message to the hub, while its peers each send one in turn.
    fn send_in_turn(&mut self, side: &mut Side) -> Result<f64> {
        const MESSAGES: usize = 20_000;
        side.barrier()?;
        let start = Instant::now();
        for peer in (0..self.ids.len()).cycle().take(MESSAGES) {
            let (endpoint, id) = self.end(peer);
            if side.is_first() {
                read_all(&endpoint.recv()?.1)
            } else {
                endpoint.send(id, &[0; 8])?
            }
        }
        side.barrier()?;
        Ok(start.elapsed().as_nanos() as f64 / MESSAGES as f64)
    }

    fn end(&mut self, peer: usize) -> (&mut Endpoint, PeerId) {
        let index = peer % self.endpoints.len();
        (&mut self.endpoints[index], self.ids[peer])
    }
}

/// Resident bytes, and descriptors.
fn footprint() -> Result<[f64; 2]> {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup")?;
    let kib = rollup.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
    let kib: f64 = kib.context("/proc/self/smaps_rollup has no Rss")?.trim().parse()?;
    Ok([kib * 1024.0, fs::read_dir("/proc/self/fd")?.count() as f64])
}

pub fn round_trip(side: &mut Side, options: &Options) -> Result<String> {
    let mut link = Link::from_socket(side.socket()?)?;
    let ((mut alone, peer), mut star) = (endpoints(side)?, Star::new(side, 201)?);
    let (crowded, busy) = star.end(0);
    let heads = ["", "link", "endpoint", "/link", "200 idle", "/endpoint", "floor"];
    let mut table = Table::new("An endpoint's round trip, against a link's with recv", &heads);
    for size in options.sizes(&[8, 56, 1 << 10, 64 << 10]) {
        let mut buffers = Buffers::new(side, size);
        let mut work = buffers.work(size, 0);
        let Outcome { nanos, floor, .. } =
            in_turns(side, options.plan(21, 4000), 5, &mut |_, turn| {
                let count = turn.repetitions;
                match turn.contestant {
                    0 => work.pingpong(&mut Owned(&mut link), count),
                    1 => work.pingpong(&mut Receiving(&mut alone, peer), count),
                    2 => work.pingpong(&mut Receiving(crowded, busy), count),
                    3 => work.pingpong(&mut Progressing(&mut alone, peer), count),
                    _ => work.pingpong(&mut Progressing(crowded, busy), count),
                }
            })?;
        for (form, own) in ["recv", "progress"].into_iter().zip(nanos[1..].chunks(2)) {
            let [link, alone, crowded] = [nanos[0], own[0], own[1]].map(units::time);
            let cells = [
                link,
                alone,
                ratio(own[0], nanos[0]),
                crowded,
                ratio(own[1], own[0]),
                units::time(floor),
            ];
            table.row(format!("{form} {}", units::size(size)), cells);
        }
    }
    Ok(table.to_string())
}

pub fn growth(side: &mut Side, options: &Options) -> Result<String> {
    const PEERS: [usize; 3] = [10, 100, 1000];
    let mut stars =
        PEERS.iter().map(|&peers| Star::new(side, peers)).collect::<Result<Vec<_>>>()?;
    let mut buffers = Buffers::new(side, 8);
    let mut work = buffers.work(8, 0);
    let mut next = [0; PEERS.len()];
    // A peer that has been quiet since it connected rings for its first message.
    for (star, peers) in stars.iter_mut().zip(PEERS) {
        for peer in (0..peers).cycle().take(3 * peers) {
            let (endpoint, id) = star.end(peer);
            work.pingpong(&mut Receiving(endpoint, id), 1)?;
        }
    }
    let nanos = in_turns(side, options.plan(11, 8000), 2 * PEERS.len(), &mut |_, turn| {
        let index = turn.contestant / 2;
        if turn.contestant % 2 == 0 {
            let (endpoint, id) = stars[index].end(0);
            return work.pingpong(&mut Receiving(endpoint, id), turn.repetitions);
        }
        (0..turn.repetitions).try_for_each(|_| {
            next[index] = (next[index] + 1) % PEERS[index];
            let (endpoint, id) = stars[index].end(next[index]);
            work.pingpong(&mut Receiving(endpoint, id), 1)
        })
    })?
    .nanos;
    let mut one_way = Vec::new();
    for star in &mut stars {
        let samples = (0..options.plan(5, 0).rounds).map(|_| star.send_in_turn(side));
        one_way.push(median(samples.collect::<Result<_>>()?));
    }
    let footprints: Vec<_> =
        stars.drain(..).map(|star| (star.resident_bytes, star.descriptors)).collect();

    let mut connects = PEERS.map(|_| Vec::new());
    for _ in 0..options.plan(3, 0).rounds {
        for (peers, connects) in PEERS.into_iter().zip(&mut connects) {
            connects.push(Star::new(side, peers)?.nanos_to_connect);
        }
    }
    let connects = connects.map(median);

    let title = "Growth: a round trip with one peer and with each in turn, a message from each in \
                 turn, and what a peer costs";
    let heads = [
        "peers",
        "one",
        "ratio",
        "each",
        "ratio",
        "message",
        "ratio",
        "connect",
        "ratio",
        "resident",
        "descriptors",
    ];
    let mut table = Table::new(title, &heads);
    for (index, (bytes, descriptors)) in footprints.into_iter().enumerate() {
        let costs = [
            (nanos[2 * index], nanos[0]),
            (nanos[2 * index + 1], nanos[1]),
            (one_way[index], one_way[0]),
            (connects[index], connects[0]),
        ];
        let costs = costs.into_iter().flat_map(|(own, base)| [units::time(own), ratio(own, base)]);
        let footprint = [format!("{:.1} KiB", bytes / 1024.0), format!("{descriptors:.1}")];
        table.row(PEERS[index].to_string(), costs.chain(footprint));
    }
    Ok(format!("{table}\n{}", stalls(side)?))
}

/// What peers that do not read cost a call that has nothing to do.
fn stalls(side: &mut Side) -> Result<Table> {
    const CALLS: u32 = 100_000;
    let title = "Stalls: a call of progress while sends wait for every peer, and an abort";
    let mut table = Table::new(title, &["peers", "progress", "abort"]);
    for peers in [1, 100, 2000] {
        let mut star = Star::new(side, peers)?;
        if side.is_first() {
            let hub = &mut star.endpoints[0];
            for &id in &star.ids {
                while hub.try_send(id, &[0; 256]).is_ok() {}
                hub.start_send(id, vec![0; 256])?;
            }
            let mut time_calls = || -> Result<f64> {
                let start = Instant::now();
                (0..CALLS).try_for_each(|_| hub.progress(|_, _| {}).map(drop))?;
                Ok(start.elapsed().as_nanos() as f64 / f64::from(CALLS))
            };
            let call = median((0..21).map(|_| time_calls()).collect::<Result<_>>()?);
            let start = Instant::now();
            star.ids.iter().try_for_each(|&id| hub.abort(id))?;
            let abort = start.elapsed().as_nanos() as f64 / peers as f64;
            table.row(peers.to_string(), [call, abort].map(units::time));
        }
        side.barrier()?;
    }
    Ok(table)
}

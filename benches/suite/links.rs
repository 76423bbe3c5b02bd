//! Benchmarks of one link between two processes.

use std::time::Instant;

use anyhow::Result;
use fastbox::{Config, Engine, ErrorKind, Link};

use crate::side::Side;
use crate::table::Table;
use crate::turns::{Outcome, in_turns, median};
use crate::work::{Buffers, Transport, latency_quantile, read_all};
use crate::{Options, ratio, units};

#[derive(Clone, Copy)]
enum Workload {
    Pingpong,
    Stream,
}

impl Workload {
    const BOTH: [Self; 2] = [Self::Pingpong, Self::Stream];

    fn name(self) -> &'static str {
        ["pingpong", "stream"][self as usize]
    }

    fn row(self, size: usize) -> String {
        format!("{} {}", self.name(), units::size(size))
    }

    /// Each repetition is two messages.
    fn run(
        self,
        buffers: &mut Buffers,
        size: usize,
        transport: &mut impl Transport,
        count: usize,
    ) -> Result<()> {
        match self {
            Self::Pingpong => buffers.work(size, 0).pingpong(transport, count),
            Self::Stream => buffers.work(size, 0).stream(transport, 2 * count),
        }
    }
}

fn per_message(nanos: f64) -> String {
    units::time(nanos / 2.0)
}

fn cases(sizes: &[usize]) -> impl Iterator<Item = (Workload, usize)> {
    Workload::BOTH.into_iter().flat_map(|workload| sizes.iter().map(move |&size| (workload, size)))
}

pub fn mixed(side: &mut Side, options: &Options) -> Result<String> {
    const MESSAGES: usize = 1024;
    let mut link = Link::from_socket(side.socket()?)?;
    let heads = ["", "sorted", "mixed", "extra", "ratio", "floor"];
    let mut table = Table::new("Sizes from 8 bytes up, in random order: time per message", &heads);
    for (workload, largest) in cases(&options.sizes(&[256, 4 << 10, 64 << 10, 512 << 10])) {
        // Evenly spread over the orders of magnitude.
        let size = |index| (largest as f64 / 8.0).powf(index as f64 / MESSAGES as f64) * 8.0;
        let sorted: Vec<usize> = (0..MESSAGES).map(|index| size(index) as usize).collect();
        let (mut mixed, mut state) = (sorted.clone(), 1u64);
        for index in 1..MESSAGES {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            mixed.swap(index, (state >> 33) as usize % (index + 1));
        }
        let mut buffers = Buffers::new(side, largest);
        let outcome = in_turns(side, options.plan(15, 2000), 2, &mut |_, turn| {
            let sizes = [&sorted, &mixed][turn.contestant].iter().cycle();
            sizes.take(turn.repetitions * MESSAGES).try_for_each(|&size| match workload {
                Workload::Pingpong => buffers.work(size, 0).pingpong(&mut link, 1),
                Workload::Stream => buffers.work(size, 0).stream(&mut link, 1),
            })
        })?;
        let messages = MESSAGES * if matches!(workload, Workload::Pingpong) { 2 } else { 1 };
        let [sorted, mixed] = [0, 1].map(|index| outcome.nanos[index] / messages as f64);
        let times = [sorted, mixed, mixed - sorted].map(units::time);
        let name = format!("{} to {}", workload.name(), units::size(largest));
        table
            .row(name, times.into_iter().chain([ratio(mixed, sorted), units::time(outcome.floor)]));
    }
    Ok(table.to_string())
}

pub fn flood(side: &mut Side, options: &Options) -> Result<String> {
    const FLOODS: [usize; 6] = [0, 4, 32, 256, 2048, 16384];
    let mut link = Link::from_socket(side.socket()?)?;
    let title =
        "An 8-byte request after a flood: its round trip, backlog included, and the next one's";
    let mut table = Table::new(title, &["flood", "request", "extra", "next", "extra"]);
    for size in options.sizes(&[8, 256]) {
        let mut buffers = Buffers::new(side, size);
        let mut times = FLOODS.map(|_| [Vec::new(), Vec::new()]);
        in_turns(side, options.plan(15, 2000), FLOODS.len(), &mut |side, turn| {
            for _ in 0..turn.repetitions {
                buffers.work(size, 0).stream(&mut link, FLOODS[turn.contestant])?;
                for times in &mut times[turn.contestant] {
                    let start = side.is_first().then(Instant::now);
                    buffers.work(8, 0).pingpong(&mut link, 1)?;
                    times.extend(start.map(|start| start.elapsed().as_nanos() as f64));
                }
            }
            Ok(())
        })?;
        let medians = times.map(|times| times.map(median));
        for (flood, own) in FLOODS.into_iter().zip(medians) {
            let cells = [own[0], own[0] - medians[0][0], own[1], own[1] - medians[0][1]];
            table.row(format!("{flood} x {}", units::size(size)), cells.map(units::time));
        }
    }
    Ok(table.to_string())
}

/// Receives with `recv`.
pub struct Owned<'a>(pub &'a mut Link);

impl Transport for Owned<'_> {
    #[inline(always)]
    fn send_message(&mut self, message: &[u8]) -> Result<()> {
        self.0.send_message(message)
    }

    #[inline(always)]
    fn recv_message(&mut self, _: &mut [u8]) -> Result<()> {
        read_all(&self.0.recv()?);
        Ok(())
    }
}

/// Receives with `recv_with`.
struct InPlace<'a>(&'a mut Link);

impl Transport for InPlace<'_> {
    #[inline(always)]
    fn send_message(&mut self, message: &[u8]) -> Result<()> {
        self.0.send_message(message)
    }

    #[inline(always)]
    fn recv_message(&mut self, _: &mut [u8]) -> Result<()> {
        Ok(self.0.recv_with(|message| read_all(&message))?)
    }
}

pub fn recv(side: &mut Side, options: &Options) -> Result<String> {
    let mut link = Link::from_socket(side.socket()?)?;
    let heads = ["", "recv_into", "recv", "ratio", "recv_with", "ratio", "floor"];
    let mut table = Table::new("Forms of receiving: time per message", &heads);
    for (workload, size) in cases(&options.sizes(&[1, 8, 16, 24, 32, 48, 55, 56])) {
        let mut buffers = Buffers::new(side, size);
        let Outcome { nanos, floor, .. } =
            in_turns(side, options.plan(25, 1000), 3, &mut |_, turn| match turn.contestant {
                0 => workload.run(&mut buffers, size, &mut link, turn.repetitions),
                1 => workload.run(&mut buffers, size, &mut Owned(&mut link), turn.repetitions),
                _ => workload.run(&mut buffers, size, &mut InPlace(&mut link), turn.repetitions),
            })?;
        let others = nanos[1..].iter().flat_map(|&own| [per_message(own), ratio(own, nanos[0])]);
        table.row(
            workload.row(size),
            [per_message(nanos[0])].into_iter().chain(others).chain([units::time(floor)]),
        );
    }
    Ok(table.to_string())
}

pub fn tails(side: &mut Side, options: &Options) -> Result<String> {
    const ROUND_TRIPS: usize = 20_000;
    const ONE_IN: [usize; 4] = [2, 10, 100, 1000];
    let mut link = Link::from_socket(side.socket()?)?;
    let heads = ["", "median", "p90", "p99", "p99.9", "p99/median", "worst round's"];
    let mut table = Table::new("Tails of half a round trip, in the median round", &heads);
    for size in options.sizes(&[8]) {
        let (mut buffers, mut rounds) = (Buffers::new(side, size), Vec::new());
        for _ in 0..options.plan(101, 0).rounds {
            side.barrier()?;
            let mut times = buffers.work(size, 0).timed_pingpong(&mut link, ROUND_TRIPS)?;
            times.sort_unstable();
            rounds.push(ONE_IN.map(|one_in| latency_quantile(&times, one_in).unwrap_or(f64::NAN)));
        }
        let quantile = |index: usize| median(rounds.iter().map(|round| round[index]).collect());
        let ratios: Vec<f64> = rounds.iter().map(|round| round[2] / round[0]).collect();
        let ratios = [median(ratios.clone()), ratios.into_iter().fold(0.0, f64::max)];
        let times = (0..ONE_IN.len()).map(quantile).map(units::time);
        table.row(units::size(size), times.chain(ratios.map(|own| ratio(own, 1.0))));
    }
    Ok(table.to_string())
}

pub fn against_socket(side: &mut Side, options: &Options) -> Result<String> {
    let (mut link, mut socket) = (Link::from_socket(side.socket()?)?, side.socket()?);
    let heads = ["", "fastbox", "socket", "lead"];
    let mut table = Table::new("Both processes on one core: time per message", &heads);
    for (workload, size) in cases(&options.sizes(&[8, 1 << 10, 64 << 10, 1 << 20])) {
        let mut buffers = Buffers::new(side, size);
        let nanos =
            in_turns(side, options.plan(11, 8000), 2, &mut |_, turn| match turn.contestant {
                0 => workload.run(&mut buffers, size, &mut link, turn.repetitions),
                _ => workload.run(&mut buffers, size, &mut socket, turn.repetitions),
            })?
            .nanos;
        let cells = [per_message(nanos[0]), per_message(nanos[1]), ratio(nanos[1], nanos[0])];
        table.row(workload.row(size), cells);
    }
    Ok(table.to_string())
}

pub fn engines(side: &mut Side, options: &Options) -> Result<String> {
    let mut links = vec![Link::from_socket(side.socket()?)?];
    let (mut heads, mut notes) = (vec!["", "automatic"], String::new());
    for (engine, name) in [(Engine::Plain, "plain"), (Engine::Cma, "cma"), (Engine::Xpmem, "xpmem")]
    {
        let link = Link::from_socket_with(side.socket()?, &Config::new().engine(engine));
        // One direction may work without the other.
        let mut verdict = [u8::from(link.is_ok())];
        links[0].send(&verdict)?;
        links[0].recv_into(&mut verdict)?;
        match link {
            Ok(link) if verdict == [1] => {
                links.push(link);
                heads.push(name);
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                notes += &format!("  {error}\n")
            }
            _ => notes += &format!("  {name} is not available to the other process\n"),
        }
    }
    heads.extend(["automatic/best", "floor"]);
    let mut table = Table::new("Engines: time per message", &heads);
    let sizes = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];
    for (workload, size) in cases(&options.sizes(&sizes)) {
        let mut buffers = Buffers::new(side, size);
        let Outcome { nanos, floor, .. } =
            in_turns(side, options.plan(9, 3000), links.len(), &mut |_, turn| {
                workload.run(&mut buffers, size, &mut links[turn.contestant], turn.repetitions)
            })?;
        let best = nanos[1..].iter().copied().fold(f64::MAX, f64::min);
        let times = nanos.iter().copied().map(per_message);
        table.row(workload.row(size), times.chain([ratio(nanos[0], best), units::time(floor)]));
    }
    Ok(format!("{table}{notes}"))
}

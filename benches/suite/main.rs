//! Benchmarks that compare their contestants in turns, within one run. See `benches/README.md`.

mod collectives;
mod cores;
mod crowd;
mod endpoints;
mod links;
mod memory;
mod onward;
mod streams;
mod sweep;
mod topics;

// The harness is that of `fastbox bench`, of which each of the two programs uses a part.
#[allow(dead_code)]
#[path = "../../cli/src"]
mod program {
    pub mod bench {
        pub mod one_sided;
        pub mod side;
        pub mod turns;
        pub mod work;
    }
    pub mod table;
    pub mod units;
}

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use program::bench::{one_sided, side, turns, work};
use program::{table, units};
use side::{Side, on_both_sides};
use turns::Plan;

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    /// Half a round trip at many sizes, aligned and not, and the cliffs among them
    SweepPingpong,
    /// The same for a one-way flood
    SweepStream,
    /// Sizes in random order against the same sizes sorted
    Mixed,
    /// A request that follows a flood
    Flood,
    /// recv against recv_into and recv_with
    Recv,
    /// The tail of the latency at 8 bytes
    Tails,
    /// Both processes on one core, against a Unix socket
    OneCore,
    /// What passing a frame on costs a stage of a pipeline
    Onward,
    /// The automatic choice against each forced engine
    Engines,
    /// An endpoint's round trip against a link's, and with 200 idle peers
    Endpoint,
    /// From 10 to 1,000 peers
    Growth,
    /// A ring of 16 processes and all-to-all among them, against Unix sockets
    Crowd,
    /// Four collectives among 16 ranks
    Collectives,
    /// Pairs, fan-in, fan-out and collectives, with a process on each of 2, 4, 8 and more cores
    Cores,
    /// Put, get, fetch-and-add and the barrier, against the bare instruction and the floor
    OneSided,
    /// A byte stream's throughput, blocking and async, against a Unix socket
    Bytes,
    /// Async round trips against a Unix socket; under `taskset -c 0`, on one core
    Async,
    /// A topic's send to 1,000 subscribers, an open among 100 members, and an idle subscriber
    Topics,
}

#[derive(Parser)]
#[command(bin_name = "cargo bench -p fastbox-benches --bench suite --")]
struct Options {
    /// The benchmarks to run; by default all
    names: Vec<Name>,
    /// Message sizes in place of each benchmark's own, with commas between them
    #[arg(long, value_delimiter = ',', value_parser = units::parse_size)]
    sizes: Vec<usize>,
    /// Rounds in place of each benchmark's own number
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// For crowd, collectives and one-sided, print lines as the MPI twins do
    #[arg(long)]
    raw: bool,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn sizes(&self, own: &[usize]) -> Vec<usize> {
        let mut sizes = if self.sizes.is_empty() { own } else { &self.sizes }.to_vec();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    fn plan(&self, rounds: usize, sample_micros: u64) -> Plan {
        let rounds = self.rounds.map_or(rounds, usize::from);
        Plan { rounds, sample: Duration::from_micros(sample_micros) }
    }
}

fn ratio(value: f64, base: f64) -> String {
    format!("{:.2}", value / base)
}

fn run(name: Name, options: &Options) -> Result<String> {
    let paired = |bench: fn(&mut Side, &Options) -> Result<String>| {
        on_both_sides(|side, _| bench(side, options))
    };
    match name {
        Name::SweepPingpong => paired(sweep::pingpong),
        Name::SweepStream => paired(sweep::stream),
        Name::Mixed => paired(links::mixed),
        Name::Flood => paired(links::flood),
        Name::Recv => paired(links::recv),
        Name::Tails => paired(links::tails),
        Name::OneCore => {
            let cores = side::allowed_cores();
            side::pin(cores.iter().take(1));
            let report = paired(links::against_socket);
            side::pin(cores.iter());
            report
        }
        Name::Onward => paired(onward::run),
        Name::Engines => paired(links::engines),
        Name::Endpoint => paired(endpoints::round_trip),
        Name::Growth => paired(endpoints::growth),
        Name::Bytes => paired(streams::throughput),
        Name::Async => paired(streams::round_trips),
        Name::Collectives => collectives::run(options),
        Name::Cores => cores::run(options),
        Name::Topics => paired(topics::run),
        Name::Crowd => crowd::run(options),
        Name::OneSided => paired(memory::run),
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    anyhow::ensure!(!options.sizes.contains(&0), "a socket cannot carry 0 bytes; start at 1");
    allow_all_descriptors();
    let names = if options.names.is_empty() { Name::value_variants() } else { &options.names };
    names.iter().try_for_each(|&name| run(name, &options).map(|report| print!("{report}")))
}

fn allow_all_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(
                libc::RLIMIT_NOFILE,
                &libc::rlimit { rlim_cur: limit.rlim_max, ..limit },
            );
        }
    }
}

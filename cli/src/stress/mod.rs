//! `fastbox stress`: processes check every byte that they exchange while they are killed at random.
//!
//! A supervisor forks the workers, and leads them through rounds. In each round they exchange data
//! while it kills and stops them, and then they finish, disconnect and check for leaks. Each worker
//! records its sends in memory that all share, so a receiver can look up what a dead sender had sent.
//!
//! [`patterns`] holds the code that calls the library, and says how to add a pattern to the test.

mod bug;
mod burst;
mod catalog;
mod children;
mod contents;
mod counter;
mod draft;
mod driver;
mod failure;
mod flow;
mod footprint;
mod patterns;
mod roster;
mod setup;
mod shared;
mod summary;
mod supervisor;
mod worker;
mod worker_main;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use fastbox::{Config, Engine};

use crate::doctor::trial;
use crate::units;
use bug::Bug;
use setup::{EngineChoice, Goal, Setup};
use supervisor::Supervisor;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_WORKERS_PER_ENGINE: usize = 4;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run at least this long, such as 30s or 2h [default: 10s, unless a count is given]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    /// Run until this many messages have been checked, such as 500k or 1G
    #[arg(long, value_name = "COUNT", value_parser = units::parse_count)]
    messages: Option<u64>,
    /// Run until this many workers have been killed
    #[arg(long, value_name = "COUNT", value_parser = units::parse_count)]
    kills: Option<u64>,
    /// Workers alive at a time [default: 4 for each engine]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..=shared::MAX_WORKERS as i64))]
    processes: Option<u16>,
    /// Repeat a run's random choices; its timing will differ [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Call it a hang when nothing moves for this long
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration, default_value = "30s")]
    patience: Duration,
    /// Print one JSON object at the end
    #[arg(long)]
    json: bool,
    /// Plant a bug above the library, to see the test catch it
    #[arg(long, value_name = "BUG", hide_short_help = true)]
    plant: Option<Bug>,
    /// Also talk to processes of this program: .ci/release, as built with another release
    #[arg(long, value_name = "PROGRAM", hide_short_help = true)]
    peer: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let &Arguments { duration, messages, kills, processes, seed, patience, json, plant, ref peer } =
        arguments;
    Config::new().settings()?;
    let mut engines = vec![EngineChoice::Auto];
    for engine in trial::ENGINES {
        let trial = trial::run(engine);
        ensure!(trial.works || engine != Engine::Plain, "no engine works: {}", trial.reason);
        if trial.works {
            engines.push(EngineChoice::Forced(engine));
        } else {
            eprintln!("Not tried: the engine {engine}, since {}", trial.reason);
        }
    }
    let (processes, least) = (
        processes.map_or(DEFAULT_WORKERS_PER_ENGINE * engines.len(), usize::from),
        2 * engines.len(),
    );
    let names = engines.iter().map(|engine| engine.name()).collect::<Vec<_>>().join(", ");
    ensure!(
        processes >= least,
        "two workers for each engine ({names}) need --processes {least} or more"
    );
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    eprintln!("Seed {seed}: {processes} processes under the engines {names}");

    let name_prefix = format!("fastbox-stress-{:x}", fastrand::u64(..));
    let setup = Setup {
        name_prefix,
        seed,
        processes,
        engines,
        hang_timeout: patience,
        bug: plant,
        peer: peer.clone(),
    };
    let duration = duration.or(messages.or(kills).is_none().then_some(DEFAULT_DURATION));
    let summary = Supervisor::run(&setup, &Goal { duration, messages, kills })?;
    let mut out = io::stdout().lock();
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
    } else {
        summary.write(&mut out)?;
    }
    Ok(if summary.has_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

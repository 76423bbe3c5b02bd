//! `fastbox stress`: processes check every byte that they exchange while they are killed at random.
//!
//! Workers form one team for each engine. The first of a team is never killed, so that a leak has
//! time to grow in it. They go through rounds (see [`board::Phase`]), and keep their accounts on a
//! board beside the library, where a receiver can look up what a dead sender had sent.

mod board;
mod burst;
mod crew;
mod endpoints;
mod failure;
mod flow;
mod footprint;
mod links;
mod pattern;
mod plant;
mod regions;
mod summary;
mod supervisor;
mod worker;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use fastbox::{Config, Engine};

use crate::doctor::trial;
use crate::units;
use burst::Path;
use plant::Plant;
use summary::{Display, Summary};
use supervisor::Supervisor;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_TEAM: usize = 4;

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
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..=board::MOST_WORKERS as i64))]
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
    plant: Option<Plant>,
}

/// Workers that force the same engine, or none.
#[derive(Clone, Copy)]
struct Team(Option<Engine>);

impl Team {
    fn config(self) -> Config {
        self.0.map_or_else(Config::new, |engine| Config::new().engine(engine))
    }

    fn name(self) -> String {
        self.0.map_or("auto".to_owned(), |engine| engine.to_string())
    }

    fn must_take(self, path: Path) -> bool {
        match path {
            Path::Rendezvous => matches!(self.0, Some(Engine::Cma | Engine::Xpmem)),
            Path::Fragments => self.0 == Some(Engine::Plain),
            _ => true,
        }
    }
}

struct Setup {
    /// What the names of this run's sockets begin with.
    name: String,
    seed: u64,
    processes: usize,
    teams: Vec<Team>,
    patience: Duration,
    plant: Option<Plant>,
}

impl Setup {
    fn team_of(&self, worker: usize) -> usize {
        worker % self.teams.len()
    }

    fn is_immortal(&self, worker: usize) -> bool {
        worker < self.teams.len()
    }
}

struct Goal {
    duration: Option<Duration>,
    messages: Option<u64>,
    kills: Option<u64>,
}

impl Goal {
    fn is_reached(&self, summary: &Summary) -> bool {
        self.duration.is_none_or(|duration| summary.start.elapsed() >= duration)
            && self.messages.is_none_or(|messages| summary.messages >= messages)
            && self.kills.is_none_or(|kills| summary.kills >= kills)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let &Arguments { duration, messages, kills, processes, seed, patience, json, plant } =
        arguments;
    Config::new().settings()?;
    let mut teams = vec![Team(None)];
    for engine in trial::ENGINES {
        let trial = trial::run(engine);
        ensure!(trial.works || engine != Engine::Plain, "no engine works: {}", trial.reason);
        if trial.works {
            teams.push(Team(Some(engine)));
        } else {
            eprintln!("Not tried: the engine {engine}, since {}", trial.reason);
        }
    }
    let (processes, least) =
        (processes.map_or(DEFAULT_TEAM * teams.len(), usize::from), 2 * teams.len());
    let names = teams.iter().map(|team| team.name()).collect::<Vec<_>>().join(", ");
    ensure!(
        processes >= least,
        "two workers for each engine ({names}) need --processes {least} or more"
    );
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    eprintln!("Seed {seed}: {processes} processes under the engines {names}");

    let name = format!("fastbox-stress-{:x}", fastrand::u64(..));
    let setup = Setup { name, seed, processes, teams, patience, plant };
    let duration = duration.or(messages.or(kills).is_none().then_some(DEFAULT_DURATION));
    let summary = Supervisor::run(&setup, &Goal { duration, messages, kills }, Display::new())?;
    let mut out = io::stdout().lock();
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
    } else {
        summary.write(&mut out)?;
    }
    Ok(if summary.failure.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

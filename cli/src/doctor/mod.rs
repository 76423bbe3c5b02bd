//! `fastbox doctor`: which engines work here, and what else about the machine matters to fastbox.

mod machine;
mod text;
pub mod trial;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use fastbox::{Config, Engine};
use serde::Serialize;

use machine::{Machine, Overcommit};
use trial::{ENGINES, Trial};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Be one side of an engine's trial.
    #[arg(long, hide = true, requires = "side", value_parser = parse_engine)]
    trial: Option<Engine>,
    #[arg(long, hide = true, requires = "trial")]
    side: Option<u8>,
}

fn parse_engine(name: &str) -> Result<Engine, &'static str> {
    ENGINES.into_iter().find(|engine| engine.to_string() == name).ok_or("use xpmem, cma or plain")
}

const STRICT_OVERCOMMIT: &str = "vm.overcommit_memory is 2, so a page of shared memory is charged \
    when it is first touched, and at the commit limit that kills the process with SIGBUS; set \
    vm.overcommit_memory to 0, or raise vm.overcommit_ratio or add swap until CommitLimit in \
    /proc/meminfo has room for all pools and regions";

#[derive(Serialize)]
struct Report {
    version: &'static str,
    engines: BTreeMap<String, Trial>,
    #[serde(flatten)]
    machine: Machine,
    /// By variable. Empty if one is invalid.
    options: BTreeMap<String, Setting>,
    /// Variables that look like options and are none. Empty if an option is invalid.
    ignored: Vec<String>,
    /// What can make fastbox fail later, although it works now.
    warnings: Vec<String>,
    /// What keeps fastbox from working in this environment.
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Setting {
    value: String,
    default: bool,
}

fn variables() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FASTBOX_"))
}

fn ignored(options: &BTreeMap<String, Setting>) -> Vec<String> {
    const OTHERS: [&str; 5] = ["JOB", "PARENT", "RANK", "SIZE", "TEST_MPIRUN"];
    let is_known = |name: &str| {
        options.is_empty()
            || options.contains_key(name)
            || OTHERS.contains(&&name["FASTBOX_".len()..])
    };
    let names = variables().map(|(name, _)| name.to_string_lossy().into_owned());
    names.filter(|name| !is_known(name)).collect()
}

impl Report {
    fn gather() -> Self {
        let engines =
            BTreeMap::from(ENGINES.map(|engine| (engine.to_string(), trial::run(engine))));
        let mut problems = Vec::new();
        let settings =
            Config::new().settings().inspect_err(|error| problems.push(error.to_string()));
        let mut options = BTreeMap::new();
        for setting in settings.unwrap_or_default() {
            let (value, default) = (setting.value().to_owned(), setting.is_default());
            options.insert(setting.variable().to_owned(), Setting { value, default });
        }
        let forced = options.get("FASTBOX_ENGINE").map(|setting| &setting.value);
        for (name, _) in engines.iter().filter(|(_, trial)| !trial.works) {
            if name == "plain" {
                problems.push("even the plain engine does not work; see its reason".to_owned());
            } else if forced == Some(name) {
                problems
                    .push(format!("FASTBOX_ENGINE forces {name}, which does not work; unset it"));
            }
        }
        let version = env!("CARGO_PKG_VERSION");
        let ignored = ignored(&options);
        let (machine, mut warnings) = (Machine::inspect(), Vec::new());
        if machine.overcommit == Some(Overcommit::Strict) {
            warnings.push(STRICT_OVERCOMMIT.to_owned());
        }
        Self { version, engines, machine, options, ignored, warnings, problems }
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    if let (Some(engine), Some(side)) = (arguments.trial, arguments.side) {
        return Ok(trial::take_part(engine, side));
    }
    let report = Report::gather();
    let mut out = io::stdout().lock();
    if arguments.json {
        serde_json::to_writer_pretty(&mut out, &report)?;
        writeln!(out)?;
    } else {
        text::write(&mut out, &report)?;
    }
    Ok(if report.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

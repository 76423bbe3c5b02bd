//! `fastbox doctor`: which engines work here, and what else about the machine matters to fastbox.

mod machine;
mod report;
mod text;
pub mod trial;

use std::io::{self, Write};
use std::process::ExitCode;

use fastbox::Engine;

use report::Report;
use trial::ENGINES;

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

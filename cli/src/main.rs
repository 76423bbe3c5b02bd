//! The `fastbox` program.

mod bench;

use std::process::ExitCode;

use clap::Parser;

/// Shared-memory messaging between processes on one Linux machine.
#[derive(Parser)]
#[command(name = "fastbox", version)]
enum Command {
    /// Measure latency, message rate and bandwidth between two processes
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(arguments) => bench::run(&arguments).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("fastbox: {error:#}");
        ExitCode::FAILURE
    })
}

//! The `fastbox` program.

mod bench;
mod doctor;
mod table;
mod units;

use std::process::ExitCode;

use clap::Parser;

/// Shared-memory messaging between processes on one Linux machine.
#[derive(Parser)]
#[command(name = "fastbox", version)]
enum Command {
    /// Measure latency, message rate and bandwidth between two processes
    Bench(bench::Arguments),
    /// Try each engine between two processes, and show the limits and options that apply here
    ///
    /// An engine that does not work is no failure, since the next one takes over. The status is 1
    /// if an option is invalid, or if the plain engine or a forced one does not work.
    Doctor(doctor::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(arguments) => bench::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Doctor(arguments) => doctor::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("fastbox: {error:#}");
        ExitCode::FAILURE
    })
}

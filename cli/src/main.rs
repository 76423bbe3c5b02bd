//! The `fastbox` program.

mod bench;
mod doctor;
mod run;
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
    /// Start the ranks of a job, which join with Group::from_env
    ///
    /// Signals are passed on to the ranks, and only rank 0 gets the standard input. When a rank
    /// fails, the job ends with that rank's status. No process of the job outlives this one.
    Run(run::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(arguments) => bench::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("fastbox: {error:#}");
        ExitCode::FAILURE
    })
}

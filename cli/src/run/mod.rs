//! `fastbox run`: starts the ranks of a job, and leaves nothing of it behind.
//!
//! A process cannot clean up after its own `SIGKILL`, so there are two. The front, which the user
//! started, passes signals on. Its child, the keeper, starts the ranks and waits for them. Both
//! adopt their orphaned descendants, and if either dies, the other kills them all.

mod family;
mod job;
mod label;
mod start;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use family::{Pid, Signals};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: NonZeroUsize,
    /// Bind each rank to one of the cores that this process may use, in turn
    #[arg(long)]
    bind: bool,
    /// Start each line of output with its rank
    #[arg(long)]
    label: bool,
    /// The time between SIGTERM and SIGKILL for the other ranks once one has failed, or 0
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_grace)]
    grace: Duration,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_ranks(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 up, as in -n 4")
}

fn parse_grace(text: &str) -> Result<Duration, String> {
    if text == "0" { Ok(Duration::ZERO) } else { crate::units::parse_duration(text) }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let signals = Signals::block();
    family::adopt_orphans()?;
    // A shell that ends in `exec` hands its other children down.
    let (front, inherited) = (family::own_pid(), family::children());
    // SAFETY: this process has only one thread.
    match unsafe { libc::fork() } {
        -1 => Err(std::io::Error::last_os_error()).context("could not start the job's keeper"),
        0 => job::keep(arguments, front, &signals),
        keeper => Ok(await_keeper(keeper, &inherited, &signals)),
    }
}

fn await_keeper(keeper: Pid, inherited: &[Pid], signals: &Signals) -> ExitCode {
    loop {
        if let Some(signal) = signals.next(None).and_then(|signal| signal.to_pass_on()) {
            family::signal(keeper, signal);
        }
        let Some((_, status)) = family::reap(keeper) else { continue };
        if status.code().is_none() {
            family::kill_descendants(inherited);
        }
        return family::exit_code(status);
    }
}

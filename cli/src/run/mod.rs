//! `fastbox run`: starts the ranks of a job, and leaves nothing of it behind.
//!
//! A process cannot clean up after its own `SIGKILL`, so two share the work. The launcher, which the
//! user started, relays signals to its child, the keeper. The keeper starts the ranks, signals them
//! and waits for them. Both adopt their orphaned descendants, and if either dies, the other kills
//! them all. A third process, the [`sentinel`], tells which signals the ranks have already received.

mod job;
mod label;
mod process;
mod sentinel;
mod signals;
mod start;

use std::ffi::OsString;
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use process::Pid;
use sentinel::Sentinel;
use signals::{Received, Signals};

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
    process::adopt_orphans()?;
    // If a shell started this program with `exec`, its other children are now this process's.
    let (launcher, inherited) = (process::own_pid(), process::children());
    // SAFETY: this process has only one thread.
    let (sentinel, sentinel_pid) =
        unsafe { Sentinel::start() }.context("could not start the job's sentinel")?;
    // SAFETY: this process has only one thread.
    let keeper = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("could not start the job's keeper"),
        0 => return job::keep(arguments, launcher, &signals, sentinel),
        keeper => keeper,
    };
    let status = relay_signals(keeper, &signals);
    process::kill_and_reap(sentinel_pid);
    if status.code().is_none() {
        process::kill_descendants(&inherited);
    }
    // If a relay ended the keeper, report the signal that the user sent.
    let relayed = status.signal().and_then(signals::relayed_by);
    Ok(process::exit_code(relayed.map_or(status, ExitStatus::from_raw)))
}

/// Tells the keeper of each signal until it ends, and returns its status.
fn relay_signals(keeper: Pid, signals: &Signals) -> ExitStatus {
    loop {
        if let Some(Received::Direct(signal)) = signals.next(None) {
            process::signal(keeper, signals::relay_for(signal));
        }
        if let Some((_, status)) = process::reap(keeper) {
            return status;
        }
    }
}

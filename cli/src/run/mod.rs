//! `fastbox run`: starts the ranks of a job, and leaves nothing of it behind.
//!
//! A process cannot clean up after its own `SIGKILL`, so two share the work. The launcher, which the
//! user started, relays signals to its child, the keeper. The keeper starts the ranks, signals them
//! and waits for them. Both adopt their orphaned descendants, and if either dies, the other kills
//! them all. A third process, the [`sentinel`], tells which signals the ranks have already received.

mod arguments;
mod job;
mod label;
mod process;
mod sentinel;
mod signals;
mod start;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result};
pub use arguments::Arguments;
use process::Pid;
use sentinel::Sentinel;
use signals::{Received, Signals};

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
        0 => return job::run_keeper(arguments, launcher, &signals, sentinel),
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

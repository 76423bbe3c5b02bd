//! The keeper process, which starts the ranks, waits for them, and ends the job.
//!
//! Its parent is the launcher, which the user started and which relays the user's signals to it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::{SIGABRT, SIGKILL, SIGPIPE, SIGTERM, c_int};

use super::arguments::Arguments;
use super::label;
use super::process::{self, ANY_CHILD, Pid};
use super::sentinel::Sentinel;
use super::signals::{Received, Signals};
use super::start::Starter;

/// The time that the other ranks get to report a failure themselves, before `SIGTERM`.
const TERMINATION_DELAY: Duration = Duration::from_millis(100);
/// The longest wait for the launcher to relay a signal that its process group has received.
const RELAY_TIMEOUT: Duration = Duration::from_secs(1);

struct Job<'a> {
    arguments: &'a Arguments,
    launcher: Pid,
    /// The process group of the launcher, which the ranks join.
    process_group: Pid,
    sentinel: Sentinel,
    /// The ranks that have not been reaped.
    ranks: HashMap<Pid, usize>,
    /// The threads that copy and label the output of the ranks.
    labellers: Vec<JoinHandle<()>>,
    /// The rank whose status becomes that of the job.
    failure: Option<(usize, ExitStatus)>,
    /// For each status with which ranks failed before `SIGTERM`, the first such rank. A rank that
    /// panics closes its connections as it unwinds, so the others can fail and exit before it does.
    early_failures: Vec<(usize, ExitStatus)>,
    /// The next signal that ends the job, and when it is due.
    next_signal: Option<(c_int, Instant)>,
}

pub fn run_keeper(
    arguments: &Arguments,
    launcher: Pid,
    signals: &Signals,
    sentinel: Sentinel,
) -> Result<ExitCode> {
    process::adopt_orphans()?;
    // This only has to wake the keeper, which checks on the launcher after every signal.
    process::on_parents_death(libc::SIGCHLD);
    process::set_name(c"job-keeper");
    // The keeper leaves the launcher's process group, so that it survives a `SIGKILL` to that group.
    let process_group = process::group_of(process::own_pid());
    process::join_group(0);
    let (ranks, labellers, failure, early_failures, next_signal) = Default::default();
    let mut job = Job {
        arguments,
        launcher,
        process_group,
        sentinel,
        ranks,
        labellers,
        failure,
        early_failures,
        next_signal,
    };
    let started = job.start(signals);
    if started.is_ok() {
        job.watch(signals);
    }
    job.signal_ranks(SIGKILL);
    process::kill_descendants(&[]);
    job.discard_group_signals(signals);
    // Nothing is left to clean up, and writing the last output may block, so signals may now kill.
    process::on_parents_death(SIGKILL);
    signals.unblock_forwarded();
    if job.has_launcher_died() {
        return Ok(ExitCode::FAILURE);
    }
    job.labellers.into_iter().for_each(|labeller| drop(labeller.join()));
    let (message, code) = match (started, job.failure) {
        (Err(error), _) => (format!("{error:#}{}", hint_for(&error, arguments)), code_for(&error)),
        (_, Some((rank, status))) => {
            let others = job.early_failures.iter().filter(|(_, other)| *other != status);
            let others: String =
                others.map(|(rank, status)| format!(", and rank {rank} with {status}")).collect();
            (format!("rank {rank} ended with {status}{others}"), process::exit_code(status))
        }
        _ => return Ok(ExitCode::SUCCESS),
    };
    // The exit status must be returned even if the standard error is closed.
    let _ = writeln!(io::stderr(), "fastbox: {message}");
    Ok(code)
}

/// What a shell exits with when it cannot start a program.
fn code_for(error: &anyhow::Error) -> ExitCode {
    match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound) => ExitCode::from(127),
        _ => ExitCode::from(126),
    }
}

/// Advice to append to the error, if the program was named without its `./`.
fn hint_for(error: &anyhow::Error, arguments: &Arguments) -> String {
    let program = Path::new(&arguments.command[0]);
    let is_missing = error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound);
    if is_missing && program.parent() == Some(Path::new("")) && program.is_file() {
        return format!("; only PATH is searched, so write ./{}", program.display());
    }
    String::new()
}

impl Job<'_> {
    fn has_launcher_died(&self) -> bool {
        process::parent() != self.launcher
    }

    fn start(&mut self, signals: &Signals) -> Result<()> {
        let starter = Starter::new(self.arguments, *signals, self.process_group)
            .context("could not list the cores")?;
        for rank in 0..self.arguments.ranks.get() {
            if self.has_launcher_died() {
                break;
            }
            let failed =
                || format!("could not start {:?} as rank {rank}", self.arguments.command[0]);
            let mut child = starter.start(rank, &self.sentinel).with_context(failed)?;
            self.ranks.insert(child.id() as Pid, rank);
            self.labellers.extend(label::follow(rank, &mut child).with_context(failed)?);
        }
        Ok(())
    }

    fn watch(&mut self, signals: &Signals) {
        while !self.ranks.is_empty() && !self.has_launcher_died() {
            match signals.next(self.next_signal.map(|(_, due)| due)) {
                Some(Received::Relayed(signal)) => self.forward(signal),
                Some(Received::Direct(signal)) => {
                    // A kill by command line also hits the sentinel, but none of the ranks.
                    self.sentinel.take(signal);
                    self.signal_ranks(signal);
                }
                Some(Received::ChildEnded(first)) => {
                    let first = (first > 0).then(|| process::reap(first)).flatten();
                    let others = std::iter::from_fn(|| process::reap(ANY_CHILD));
                    first
                        .into_iter()
                        .chain(others)
                        .for_each(|(pid, end)| self.record_exit(pid, end));
                }
                None => {}
            }
            match self.next_signal.take_if(|(_, due)| *due <= Instant::now()) {
                Some((SIGKILL, _)) => return,
                Some((signal, due)) => {
                    self.signal_ranks(signal);
                    self.next_signal =
                        due.checked_add(self.arguments.grace).map(|due| (SIGKILL, due));
                }
                None => {}
            }
        }
    }

    /// Sends a signal that the launcher received to the ranks that have not received it too.
    fn forward(&self, signal: c_int) {
        let was_sent_to_group = self.sentinel.take(signal);
        for &pid in self.ranks.keys() {
            if !was_sent_to_group || process::group_of(pid) != self.process_group {
                process::signal(pid, signal);
            }
        }
    }

    /// A signal to the group can end the ranks before the launcher has relayed it. This waits for
    /// such relays, which would otherwise kill the keeper before it has written its last output.
    fn discard_group_signals(&self, signals: &Signals) {
        let deadline = Instant::now() + RELAY_TIMEOUT;
        while self.sentinel.pending().next().is_some() && Instant::now() < deadline {
            if let Some(Received::Relayed(signal)) = signals.next(Some(deadline)) {
                self.sentinel.take(signal);
            }
        }
    }

    fn record_exit(&mut self, pid: Pid, status: ExitStatus) {
        let Some(rank) = self.ranks.remove(&pid).filter(|_| !status.success()) else { return };
        let is_early = self.failure.is_none() || matches!(self.next_signal, Some((SIGTERM, _)));
        if is_early && self.early_failures.iter().all(|(_, other)| *other != status) {
            self.early_failures.push((rank, status));
        }
        let Some((_, first)) = self.failure else {
            self.next_signal = Some((SIGTERM, Instant::now() + TERMINATION_DELAY));
            self.failure = Some((rank, status));
            return;
        };
        // A rank that notices a kill can exit before the killed rank does. Report the killed one.
        let was_killed = |status: ExitStatus| {
            status.signal().is_some_and(|signal| !matches!(signal, SIGABRT | SIGPIPE))
        };
        if is_early && was_killed(status) && !was_killed(first) {
            self.failure = Some((rank, status));
        }
    }

    fn signal_ranks(&self, signal: c_int) {
        for &pid in self.ranks.keys() {
            process::signal(pid, signal);
        }
    }
}

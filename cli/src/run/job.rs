//! The keeper: it starts the ranks, waits for them, and ends the job.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::{SIGABRT, SIGKILL, SIGPIPE, SIGTERM, c_int};

use super::family::{self, ANY_CHILD, Pid, Signals};
use super::start::Starter;
use super::{Arguments, label};

/// The time that the other ranks get to report a failure themselves, before `SIGTERM`.
const SETTLING: Duration = Duration::from_millis(100);

struct Job<'a> {
    arguments: &'a Arguments,
    front: Pid,
    /// The ranks that have not been reaped.
    ranks: HashMap<Pid, usize>,
    labellers: Vec<JoinHandle<()>>,
    failure: Option<(usize, ExitStatus)>,
    /// The first rank of each status among those that failed before `SIGTERM`. A rank that panics
    /// tells the others as it unwinds, so the cause need not be the first to end.
    early: Vec<(usize, ExitStatus)>,
    /// The next signal that ends the job, and when it is due.
    ending: Option<(c_int, Instant)>,
}

pub fn keep(arguments: &Arguments, front: Pid, signals: &Signals) -> Result<ExitCode> {
    family::adopt_orphans()?;
    // Any signal that the keeper waits for makes it look for the front.
    family::on_parents_death(libc::SIGCHLD);
    // SAFETY: the name ends in a NUL. It keeps a kill by the program's name off the keeper.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"job-keeper".as_ptr()) };
    let (ranks, labellers, failure, early, ending) = Default::default();
    let mut job = Job { arguments, front, ranks, labellers, failure, early, ending };
    let started = job.start(signals);
    if started.is_ok() {
        job.watch(signals);
    }
    job.signal_ranks(SIGKILL);
    family::kill_descendants(&[]);
    // From here on nothing is left to clean up, and output that nobody reads may block.
    family::on_parents_death(SIGKILL);
    signals.let_through();
    if job.is_abandoned() {
        return Ok(ExitCode::FAILURE);
    }
    job.labellers.into_iter().for_each(|labeller| drop(labeller.join()));
    let (complaint, code) = match (started, job.failure) {
        (Err(error), _) => (format!("{error:#}{}", cure_for(&error, arguments)), code_for(&error)),
        (_, Some((rank, status))) => {
            let others = job.early.iter().filter(|(_, other)| *other != status);
            let others: String =
                others.map(|(rank, status)| format!(", and rank {rank} with {status}")).collect();
            (format!("rank {rank} ended with {status}{others}"), family::exit_code(status))
        }
        _ => return Ok(ExitCode::SUCCESS),
    };
    // The status counts, even if the complaint has nowhere to go.
    let _ = writeln!(io::stderr(), "fastbox: {complaint}");
    Ok(code)
}

/// What a shell exits with when it cannot start a program.
fn code_for(error: &anyhow::Error) -> ExitCode {
    match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound) => ExitCode::from(127),
        _ => ExitCode::from(126),
    }
}

fn cure_for(error: &anyhow::Error, arguments: &Arguments) -> String {
    let program = Path::new(&arguments.command[0]);
    let is_missing = error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound);
    if is_missing && program.parent() == Some(Path::new("")) && program.is_file() {
        return format!("; only PATH is searched, so write ./{}", program.display());
    }
    String::new()
}

impl Job<'_> {
    fn is_abandoned(&self) -> bool {
        family::parent() != self.front
    }

    fn start(&mut self, signals: &Signals) -> Result<()> {
        let starter = Starter::new(self.arguments, *signals).context("could not list the cores")?;
        for rank in 0..self.arguments.ranks.get() {
            if self.is_abandoned() {
                break;
            }
            let failed =
                || format!("could not start {:?} as rank {rank}", self.arguments.command[0]);
            let mut child = starter.start(rank).with_context(failed)?;
            self.ranks.insert(child.id() as Pid, rank);
            self.labellers.extend(label::follow(rank, &mut child).with_context(failed)?);
        }
        Ok(())
    }

    fn watch(&mut self, signals: &Signals) {
        while !self.ranks.is_empty() && !self.is_abandoned() {
            if let Some(signal) = signals.next(self.ending.map(|(_, due)| due)) {
                signal.to_pass_on().inspect(|&signal| self.signal_ranks(signal));
                let first = signal.child().and_then(family::reap);
                let ended = first.into_iter().chain(std::iter::from_fn(|| family::reap(ANY_CHILD)));
                ended.for_each(|(pid, status)| self.note_end(pid, status));
            }
            match self.ending.take_if(|(_, due)| *due <= Instant::now()) {
                Some((SIGKILL, _)) => return,
                Some((signal, due)) => {
                    self.signal_ranks(signal);
                    self.ending = due.checked_add(self.arguments.grace).map(|due| (SIGKILL, due));
                }
                None => {}
            }
        }
    }

    fn note_end(&mut self, pid: Pid, status: ExitStatus) {
        let Some(rank) = self.ranks.remove(&pid).filter(|_| !status.success()) else { return };
        let is_early = self.failure.is_none() || matches!(self.ending, Some((SIGTERM, _)));
        if is_early && self.early.iter().all(|(_, other)| *other != status) {
            self.early.push((rank, status));
        }
        let Some((_, first)) = self.failure else {
            self.ending = Some((SIGTERM, Instant::now() + SETTLING));
            self.failure = Some((rank, status));
            return;
        };
        // A rank that hears of a death can be quicker to end than the one that was killed.
        let was_killed = |status: ExitStatus| {
            status.signal().is_some_and(|signal| !matches!(signal, SIGABRT | SIGPIPE))
        };
        if is_early && was_killed(status) && !was_killed(first) {
            self.failure = Some((rank, status));
        }
    }

    fn signal_ranks(&self, signal: c_int) {
        for &pid in self.ranks.keys() {
            family::signal(pid, signal);
        }
    }
}

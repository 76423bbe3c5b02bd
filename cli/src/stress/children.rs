//! The processes of the workers and their peers: starting, stopping, killing and reaping them.

use std::io::{Error, ErrorKind};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::counter::Counter;
use super::failure::{self, Failure, Kind};
use super::setup::{Setup, peer_name};
use super::shared::Shared;
use super::worker_main;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    StoppedUntil(Instant),
    /// It was sent `SIGKILL`, and has not been reaped yet.
    Killed,
}

pub struct Children<'a> {
    setup: &'a Setup,
    shared: &'static Shared,
    /// The workers come first, and then their peers.
    /// A pid stays here until it is reaped, so that no signal can reach another process.
    processes: Vec<Option<(libc::pid_t, State)>>,
    /// The supervisor's end of the socket on which workers report failures.
    reports: UnixStream,
    /// The other end, which each worker inherits.
    reporter: UnixStream,
}

fn signal(pid: libc::pid_t, signal: libc::c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

fn reap(pid: libc::pid_t, options: libc::c_int) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    (unsafe { libc::waitpid(pid, &mut status, options) } == pid)
        .then(|| ExitStatus::from_raw(status))
}

/// Has a new child killed when the supervisor ends. Returns false if that has ended already.
fn die_with(supervisor: u32) -> bool {
    // SAFETY: `prctl` takes no pointer here.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    std::os::unix::process::parent_id() == supervisor
}

impl<'a> Children<'a> {
    pub fn new(setup: &'a Setup, shared: &'static Shared) -> Result<Self> {
        let (reports, reporter) = UnixStream::pair()?;
        reports.set_nonblocking(true)?;
        // SAFETY: the default action needs no handler. An inherited SIG_IGN would hide every exit.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let count = setup.processes * if setup.peer.is_some() { 2 } else { 1 };
        Ok(Self { setup, shared, processes: vec![None; count], reports, reporter })
    }

    pub fn count(&self) -> usize {
        self.processes.len()
    }

    /// The indices of the peers.
    pub fn peers(&self) -> Range<usize> {
        self.setup.processes..self.count()
    }

    /// If `index` is a peer's, returns that of its worker.
    fn worker_of(&self, index: usize) -> Option<usize> {
        index.checked_sub(self.setup.processes)
    }

    fn generation(&self, index: usize) -> &'static Counter {
        match self.worker_of(index) {
            Some(worker) => &self.shared.workers()[worker].peer_generation,
            None => &self.shared.workers()[index].generation,
        }
    }

    fn start(&self, index: usize) -> Result<libc::pid_t> {
        match self.worker_of(index).zip(self.setup.peer.as_deref()) {
            Some((worker, program)) => self.start_peer(program, worker),
            None => self.start_worker(index),
        }
    }

    fn start_peer(&self, program: &Path, worker: usize) -> Result<libc::pid_t> {
        let generation = self.shared.workers()[worker].peer_generation.get();
        let mut command = Command::new(program);
        command.arg("stress-peer").arg(peer_name(&self.setup.name_prefix, worker, generation));
        command.env("FASTBOX_ENGINE", self.setup.engine_of(worker).name()).stdout(Stdio::null());
        let supervisor = std::process::id();
        let prepare = move || die_with(supervisor).then_some(()).ok_or(ErrorKind::Other.into());
        // SAFETY: the supervisor has no other thread, so the child may do anything.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        Ok(child.with_context(|| format!("could not start the peer {program:?}"))?.id() as _)
    }

    fn start_worker(&self, index: usize) -> Result<libc::pid_t> {
        let (reporter, supervisor) = (self.reporter.try_clone()?, std::process::id());
        // The child could read it too late, when it has been raised for that child's own kill.
        let generation = self.generation(index).get();
        // SAFETY: the supervisor has no other thread, so the child may do anything.
        match unsafe { libc::fork() } {
            ..0 => bail!("could not start a worker: {}; raise ulimit -u", Error::last_os_error()),
            0 => {
                failure::report_to(reporter, index);
                if !die_with(supervisor) {
                    failure::fail(Kind::Error, "the supervisor is gone");
                }
                worker_main::run(self.setup, self.shared, index, generation)
            }
            pid => Ok(pid),
        }
    }

    /// Starts the processes that are missing, resumes those whose stop is over, and returns a failure
    /// if one has reported it or has ended by itself.
    pub fn maintain(&mut self) -> Result<Option<Failure>> {
        for index in 0..self.processes.len() {
            if let Some((pid, state)) = self.processes[index] {
                if matches!(state, State::StoppedUntil(end) if end <= Instant::now()) {
                    signal(pid, libc::SIGCONT);
                    self.processes[index] = Some((pid, State::Running));
                }
                let Some(status) = reap(pid, libc::WNOHANG) else { continue };
                self.processes[index] = None;
                if state != State::Killed || status.signal() != Some(libc::SIGKILL) {
                    let detail = match self.worker_of(index) {
                        Some(worker) => format!("the peer of worker {worker} ended with {status}"),
                        None => format!("worker {index} ended with {status}"),
                    };
                    let crash = Failure { kind: Kind::Crash, detail };
                    return Ok(failure::reported(&mut self.reports).or(Some(crash)));
                }
            }
            self.processes[index] = Some((self.start(index)?, State::Running));
        }
        Ok(failure::reported(&mut self.reports))
    }

    /// Kills a process. Returns false if it has been killed already.
    pub fn kill(&mut self, index: usize) -> bool {
        let generation = self.generation(index);
        let process = self.processes[index].as_mut().filter(|(_, state)| *state != State::Killed);
        let Some((pid, state)) = process else { return false };
        generation.add(1);
        signal(*pid, libc::SIGKILL);
        *state = State::Killed;
        true
    }

    /// Stops a process for a while. Returns false if it is not running.
    pub fn stop(&mut self, index: usize, until: Instant) -> bool {
        let Some((pid, state @ State::Running)) = &mut self.processes[index] else { return false };
        signal(*pid, libc::SIGSTOP);
        *state = State::StoppedUntil(until);
        true
    }

    pub fn are_all_running(&self) -> bool {
        self.processes.iter().all(|process| matches!(process, Some((_, State::Running))))
    }

    pub fn pid(&self, index: usize) -> libc::pid_t {
        self.processes[index].map_or(0, |(pid, _)| pid)
    }
}

impl Drop for Children<'_> {
    fn drop(&mut self) {
        self.processes.iter().flatten().for_each(|&(pid, _)| signal(pid, libc::SIGKILL));
        for &(pid, _) in self.processes.iter().flatten() {
            reap(pid, 0);
        }
    }
}

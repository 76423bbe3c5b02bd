//! The workers' processes: starting, stopping, killing and reaping them.

use std::io::Error;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::{Result, bail};

use super::board::Board;
use super::failure::{self, Failure, Kind};
use super::{Setup, worker};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    StoppedUntil(Instant),
    Dying,
}

pub struct Crew<'a> {
    setup: &'a Setup,
    board: &'static Board,
    /// A pid stays here until it is reaped, so that no signal can reach another process.
    members: Vec<Option<(libc::pid_t, State)>>,
    reports: UnixStream,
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

impl<'a> Crew<'a> {
    pub fn new(setup: &'a Setup, board: &'static Board) -> Result<Self> {
        let (reports, reporter) = UnixStream::pair()?;
        reports.set_nonblocking(true)?;
        // SAFETY: the default action needs no handler. An inherited SIG_IGN would hide every exit.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        Ok(Self { setup, board, members: vec![None; setup.processes], reports, reporter })
    }

    fn start(&self, index: usize) -> Result<libc::pid_t> {
        let (reporter, supervisor) = (self.reporter.try_clone()?, std::process::id());
        // SAFETY: the supervisor has no other thread, so the child may do anything.
        match unsafe { libc::fork() } {
            ..0 => bail!("could not start a worker: {}; raise ulimit -u", Error::last_os_error()),
            0 => {
                failure::report_to(reporter, index);
                // SAFETY: `prctl` takes no pointer here.
                unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
                if std::os::unix::process::parent_id() != supervisor {
                    failure::fail(Kind::Error, "the supervisor is gone");
                }
                worker::run(self.setup, self.board, index)
            }
            pid => Ok(pid),
        }
    }

    /// Replaces the killed, continues the stopped in time, and looks for a failure.
    pub fn tend(&mut self) -> Result<Option<Failure>> {
        for index in 0..self.members.len() {
            if let Some((pid, state)) = self.members[index] {
                if matches!(state, State::StoppedUntil(end) if end <= Instant::now()) {
                    signal(pid, libc::SIGCONT);
                    self.members[index] = Some((pid, State::Running));
                }
                let Some(status) = reap(pid, libc::WNOHANG) else { continue };
                self.members[index] = None;
                if state != State::Dying || status.signal() != Some(libc::SIGKILL) {
                    let detail = format!("worker {index} ended with {status}");
                    let crash = Failure { kind: Kind::Crash, detail };
                    return Ok(failure::reported(&mut self.reports).or(Some(crash)));
                }
            }
            self.members[index] = Some((self.start(index)?, State::Running));
        }
        Ok(failure::reported(&mut self.reports))
    }

    /// Returns false if it is dying already.
    pub fn kill(&mut self, index: usize) -> bool {
        let member = self.members[index].as_mut().filter(|(_, state)| *state != State::Dying);
        let Some((pid, state)) = member else { return false };
        self.board.slots[index].life.add(1);
        signal(*pid, libc::SIGKILL);
        *state = State::Dying;
        true
    }

    /// Returns false if it is not running.
    pub fn stop(&mut self, index: usize, until: Instant) -> bool {
        let Some((pid, state @ State::Running)) = &mut self.members[index] else { return false };
        signal(*pid, libc::SIGSTOP);
        *state = State::StoppedUntil(until);
        true
    }

    pub fn is_whole(&self) -> bool {
        self.members.iter().all(|member| matches!(member, Some((_, State::Running))))
    }

    pub fn pid(&self, index: usize) -> libc::pid_t {
        self.members[index].map_or(0, |(pid, _)| pid)
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        self.members.iter().flatten().for_each(|&(pid, _)| signal(pid, libc::SIGKILL));
        for &(pid, _) in self.members.iter().flatten() {
            reap(pid, 0);
        }
    }
}

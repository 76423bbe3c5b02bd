//! This process's signals, children and further descendants.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Instant;
use std::{fs, io, mem, ptr};

use anyhow::{Context, Result};
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTOU, SIGUSR1, SIGUSR2, c_int};

pub type Pid = libc::pid_t;
pub const ANY_CHILD: Pid = -1;

const PASSED_ON: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// The signals that are taken in turn, with no handler.
#[derive(Clone, Copy)]
pub struct Signals {
    blocked: libc::sigset_t,
    before: libc::sigset_t,
}

pub struct Signal(libc::siginfo_t);

impl Signals {
    pub fn block() -> Self {
        // SAFETY: zero is valid for a signal set, and the sets outlive the calls.
        unsafe {
            let mut signals: Self = mem::zeroed();
            // With `SIGTTOU` blocked, the keeper can write to a terminal from the background.
            for signal in PASSED_ON.into_iter().chain([SIGCHLD, SIGTTOU]) {
                libc::sigaddset(&mut signals.blocked, signal);
            }
            // If it is ignored, children leave no status.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &signals.blocked, &mut signals.before);
            signals
        }
    }

    /// For a child, before it runs its program.
    pub fn restore(&self) {
        // SAFETY: the set outlives the call.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }

    /// Lets the signals that were passed on end this process.
    pub fn let_through(mut self) {
        // SAFETY: the set outlives the calls.
        unsafe {
            libc::sigdelset(&mut self.blocked, SIGTTOU);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.blocked, ptr::null_mut());
        }
    }

    /// Waits for a signal. It may return early.
    pub fn next(&self, deadline: Option<Instant>) -> Option<Signal> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.map(|left| libc::timespec {
            tv_sec: left.as_secs() as _,
            tv_nsec: left.subsec_nanos() as _,
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: zero is valid for a `siginfo_t`, and `timeout` is null or outlives the call.
        unsafe {
            let mut info = mem::zeroed();
            (libc::sigtimedwait(&self.blocked, &mut info, timeout) > 0).then_some(Signal(info))
        }
    }
}

impl Signal {
    /// The number, if this is for the ranks. Those of a terminal's keys reach them directly.
    pub fn to_pass_on(&self) -> Option<c_int> {
        let number = self.0.si_signo;
        let is_typed = self.0.si_code == libc::SI_KERNEL && matches!(number, SIGINT | SIGQUIT);
        (PASSED_ON.contains(&number) && !is_typed).then_some(number)
    }

    /// The first child that has ended since the last such signal.
    pub fn child(&self) -> Option<Pid> {
        // SAFETY: a `SIGCHLD` has that field.
        (self.0.si_signo == SIGCHLD).then(|| unsafe { self.0.si_pid() }).filter(|&pid| pid > 0)
    }
}

pub fn own_pid() -> Pid {
    std::process::id() as Pid
}

pub fn parent() -> Pid {
    std::os::unix::process::parent_id() as Pid
}

pub fn adopt_orphans() -> Result<()> {
    // SAFETY: this takes no pointer.
    match unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).context("could not adopt the job's orphans"),
    }
}

pub fn on_parents_death(signal: c_int) {
    // SAFETY: this takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong) };
}

/// Signals a child that has not been reaped, so that its pid is still its own.
pub fn signal(child: Pid, signal: c_int) -> bool {
    // SAFETY: this takes no pointer.
    unsafe { libc::kill(child, signal) == 0 }
}

fn wait(child: Pid, flags: c_int) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(child, &mut status, flags) };
    (pid > 0).then(|| (pid, ExitStatus::from_raw(status)))
}

/// Takes the status of a child, if it has ended.
pub fn reap(child: Pid) -> Option<(Pid, ExitStatus)> {
    wait(child, libc::WNOHANG)
}

/// The children that have not been reaped. The kernel confirms each, so none is ever a stranger.
pub fn children() -> Vec<Pid> {
    let is_child = |&pid: &Pid| {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: zero is valid for a `siginfo_t`, which outlives the call.
        unsafe { libc::waitid(libc::P_PID, pid as libc::id_t, &mut mem::zeroed(), flags) == 0 }
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

/// Kills a generation at a time: the children of those that die are adopted, and come next.
pub fn kill_descendants(spared: &[Pid]) {
    loop {
        let mut killed = children();
        killed.retain(|child| !spared.contains(child) && signal(*child, libc::SIGKILL));
        if killed.is_empty() {
            return;
        }
        for child in killed {
            wait(child, 0);
        }
    }
}

/// A status as a shell reports it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)
}

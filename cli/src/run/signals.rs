//! The signals that are forwarded to the ranks, and waiting for them without a handler.

use std::time::Instant;
use std::{mem, ptr};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTOU, SIGUSR1, SIGUSR2, c_int};

use super::process::Pid;

pub const FORWARDED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// The real-time signal by which the launcher tells the keeper that it received `signal`.
/// The kernel never merges it with a `signal` that somebody else sends to the keeper.
pub fn relay_for(signal: c_int) -> c_int {
    libc::SIGRTMIN() + signal
}

/// The signal that `relay` stands for, if it is the result of [`relay_for`].
pub fn relayed_by(relay: c_int) -> Option<c_int> {
    FORWARDED.into_iter().find(|&signal| relay_for(signal) == relay)
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zero is valid for a signal set, which outlives the calls.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Whether a blocked signal has arrived, and has not been taken yet.
pub fn is_pending(signal: c_int) -> bool {
    let mut pending = set_of([]);
    // SAFETY: the set outlives the calls.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}

/// Takes a blocked signal if it is pending, and returns whether it was.
pub fn take(signal: c_int) -> bool {
    let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the set and the timeout outlive the call, and the details may be null.
    unsafe { libc::sigtimedwait(&set_of([signal]), ptr::null_mut(), &no_wait) == signal }
}

pub enum Received {
    /// One of [`FORWARDED`].
    Direct(c_int),
    /// One of [`FORWARDED`], which the launcher received and has relayed.
    Relayed(c_int),
    /// The first child that has ended since the last such report.
    ChildEnded(Pid),
}

/// The signals that this process has blocked in order to wait for them.
#[derive(Clone, Copy)]
pub struct Signals {
    blocked: libc::sigset_t,
    original_mask: libc::sigset_t,
}

impl Signals {
    pub fn block() -> Self {
        // With `SIGTTOU` blocked, the keeper can write to a terminal from the background.
        let blocked = set_of(Self::forwarded_and_relays().chain([SIGCHLD, SIGTTOU]));
        let mut original_mask = set_of([]);
        // SAFETY: the default action needs no handler, and the sets outlive the call.
        unsafe {
            // If `SIGCHLD` were still ignored, children would leave no exit status.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, &mut original_mask);
        }
        Self { blocked, original_mask }
    }

    fn forwarded_and_relays() -> impl Iterator<Item = c_int> {
        FORWARDED.into_iter().chain(FORWARDED.map(relay_for))
    }

    /// Restores the original mask in a child, before it runs its program.
    pub fn restore(&self) {
        // SAFETY: the set outlives the call.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.original_mask, ptr::null_mut()) };
    }

    /// Lets the signals that were forwarded until now end this process instead.
    pub fn unblock_forwarded(&self) {
        let set = set_of(Self::forwarded_and_relays());
        // SAFETY: the set outlives the call.
        unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut()) };
    }

    /// Waits for a signal. It may return `None` before the deadline.
    pub fn next(&self, deadline: Option<Instant>) -> Option<Received> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.map(|left| libc::timespec {
            tv_sec: left.as_secs() as _,
            tv_nsec: left.subsec_nanos() as _,
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: zero is valid for a `siginfo_t`.
        let mut info = unsafe { mem::zeroed() };
        // SAFETY: `timeout` is null, or outlives the call as the other arguments do.
        match unsafe { libc::sigtimedwait(&self.blocked, &mut info, timeout) } {
            // SAFETY: a `SIGCHLD` has that field.
            SIGCHLD => Some(Received::ChildEnded(unsafe { info.si_pid() })),
            signal if FORWARDED.contains(&signal) => Some(Received::Direct(signal)),
            other => relayed_by(other).map(Received::Relayed),
        }
    }
}

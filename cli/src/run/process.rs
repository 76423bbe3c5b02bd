//! System calls about this process, its children and their descendants.

use std::ffi::CStr;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::{fs, io, mem};

use anyhow::{Context, Result};
use libc::c_int;

pub type Pid = libc::pid_t;
pub const ANY_CHILD: Pid = -1;

pub fn own_pid() -> Pid {
    std::process::id() as Pid
}

pub fn parent() -> Pid {
    std::os::unix::process::parent_id() as Pid
}

pub fn group_of(process: Pid) -> Pid {
    // SAFETY: this takes no pointer.
    unsafe { libc::getpgid(process) }
}

/// Moves this process into a process group, or into a new one if `group` is 0.
pub fn join_group(group: Pid) {
    // SAFETY: this takes no pointer.
    unsafe { libc::setpgid(0, group) };
}

/// Renames this process, so that a kill by the program's name misses it.
pub fn set_name(name: &CStr) {
    // SAFETY: the name ends in a NUL, and outlives the call.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// Makes this process the parent of each descendant whose own parent dies.
pub fn adopt_orphans() -> Result<()> {
    // SAFETY: this takes no pointer.
    match unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).context("could not adopt the job's orphans"),
    }
}

/// Has the kernel send `signal` to this process when its parent dies.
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

/// Kills a child that has not been reaped, and waits for its end.
pub fn kill_and_reap(child: Pid) {
    signal(child, libc::SIGKILL);
    wait(child, 0);
}

/// Takes the status of a child, if it has ended.
pub fn reap(child: Pid) -> Option<(Pid, ExitStatus)> {
    wait(child, libc::WNOHANG)
}

/// The children that have not been reaped. `waitid` confirms that each pid is a child.
pub fn children() -> Vec<Pid> {
    let is_child = |&pid: &Pid| {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: zero is valid for a `siginfo_t`, which outlives the call.
        unsafe { libc::waitid(libc::P_PID, pid as libc::id_t, &mut mem::zeroed(), flags) == 0 }
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

/// Kills all children but `spared`. Their children are then adopted, and die in the next pass.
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

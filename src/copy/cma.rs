//! Cross Memory Attach: the kernel copies, for whoever has the right to ptrace the owner.

use std::{fs, io};

use super::Cause;
use crate::sys::{self, LocalBuffer};

/// Well under the 0x7ffff000 bytes at which the kernel cuts a call short.
const MAX_PER_CALL: usize = 1 << 30;

/// Copies the start of a range, and returns how many bytes that was: at least one.
///
/// # Safety
/// `local` must be valid for `len` bytes, which is not 0.
pub(crate) unsafe fn copy_some(
    pid: i32,
    address: usize,
    local: LocalBuffer,
    len: usize,
) -> Result<usize, Cause> {
    // SAFETY: the caller vouches for `local`.
    match unsafe { sys::cma::copy(pid, address, local, len.min(MAX_PER_CALL)) } {
        Ok(0) => Err(Cause::Fault),
        Ok(moved) => Ok(moved),
        Err(error) => Err(diagnose(&error, pid, local)),
    }
}

#[cold]
fn diagnose(error: &io::Error, pid: i32, local: LocalBuffer) -> Cause {
    match error.raw_os_error().unwrap_or(0) {
        libc::EFAULT => Cause::Fault,
        libc::ENOMEM => Cause::NoRoom,
        libc::ENOSYS => Cause::NoSystemCall,
        // The kernel lets a copy of zero bytes succeed without checking any right. So if even that
        // fails, a seccomp filter has refused the call.
        // SAFETY: no byte is touched.
        _ if unsafe { sys::cma::copy(pid, 0, local, 0) }.is_err() => Cause::Seccomp,
        libc::ESRCH => Cause::Gone,
        libc::EPERM | libc::EACCES => why_ptrace_is_denied(pid),
        _ => Cause::Other,
    }
}

fn why_ptrace_is_denied(pid: i32) -> Cause {
    // This takes the same rights as CMA, except that Yama has no say in it.
    let link = fs::read_link(format!("/proc/{pid}/exe"));
    if link.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        return Cause::PtraceDenied;
    }
    let scope = sys::process::read_text("/proc/sys/kernel/yama/ptrace_scope");
    match scope.as_deref().map(str::trim) {
        Ok("1") => Cause::Yama,
        Ok("2" | "3") => Cause::YamaStrict,
        _ => Cause::PtraceDenied,
    }
}

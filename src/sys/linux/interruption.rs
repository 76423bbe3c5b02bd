//! Guards that keep signal handlers and `pthread_cancel` out of a stretch of code.

use std::ffi::c_int;
use std::{mem, ptr};

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// The same in glibc and in musl.
const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// While this lives, a request to cancel the thread stays pending.
///
/// The C library acts on such a request inside calls like `ppoll`, `send`, `open` and `close`, by
/// unwinding the stack. That would abort the process here, so every such call needs this guard.
pub(super) struct NoCancel(c_int);

impl NoCancel {
    pub(super) fn begin() -> Self {
        let mut previous = 0;
        // SAFETY: `previous` outlives the call.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
        Self(previous)
    }
}

impl Drop for NoCancel {
    fn drop(&mut self) {
        // SAFETY: the state came from the same call, and the pointer is to a live integer.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// While this lives, signals to the thread stay pending.
pub(super) struct NoSignals(libc::sigset_t);

impl NoSignals {
    /// The thread's own faults stay unblocked, since a blocked one would kill the process.
    const FAULTS: [c_int; 6] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

    pub(super) fn begin() -> Self {
        // SAFETY: zero is valid for a `sigset_t`, and both sets outlive the calls.
        unsafe {
            let (mut blocked, mut previous) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut blocked);
            for fault in Self::FAULTS {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
            Self(previous)
        }
    }
}

impl Drop for NoSignals {
    fn drop(&mut self) {
        // SAFETY: the set outlives the call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

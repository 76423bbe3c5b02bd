//! Guards that keep signal handlers and `pthread_cancel` out of a stretch of code.

use std::ffi::c_int;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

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
pub(super) struct NoSignals(nix::Result<SigSet>);

impl NoSignals {
    pub(super) fn begin() -> Self {
        use Signal::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let mut blocked = SigSet::all();
        // The thread's own faults stay unblocked, since a blocked one would kill the process.
        for fault in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS] {
            blocked.remove(fault);
        }
        Self(blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK))
    }
}

impl Drop for NoSignals {
    fn drop(&mut self) {
        _ = self.0.and_then(|previous| previous.thread_set_mask());
    }
}

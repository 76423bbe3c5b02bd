//! The process's one descriptor of the device.
//!
//! Closing a descriptor destroys all XPMEM state of the process, so none is ever closed, and two
//! threads must not both open one. A forked child inherits the descriptor, but the driver knows
//! it only once it has opened its own, and says so with `ERRNO_NOPROC`.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, thread};

use crate::abi::ERRNO_NOPROC;

pub(crate) const PATH: &CStr = c"/dev/xpmem";
const UNOPENED: c_int = -1;

static DESCRIPTOR: AtomicI32 = AtomicI32::new(UNOPENED);
/// The pid of the process in which a thread is opening the device, or 0. Unlike a mutex, this
/// lock can be taken over by a child that was forked while it was held.
static OPENER: AtomicI32 = AtomicI32::new(0);

pub(crate) fn descriptor() -> io::Result<c_int> {
    // SYNC: xpmem-descriptor
    match DESCRIPTOR.load(Acquire) {
        UNOPENED => replace(UNOPENED),
        descriptor => Ok(descriptor),
    }
}

/// Opens the device, unless another thread has replaced `stale` already.
fn replace(stale: c_int) -> io::Result<c_int> {
    let pid = std::process::id() as i32;
    // SYNC: xpmem-opener
    while OPENER.swap(pid, Acquire) == pid {
        thread::yield_now();
    }
    let result = match DESCRIPTOR.load(Relaxed) {
        current if current == stale && main_thread_has_exited() => {
            Err(io::Error::from_raw_os_error(libc::ESRCH))
        }
        current if current == stale => {
            // SAFETY: the path is a C string.
            check(unsafe { libc::open(PATH.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC) })
                // SYNC: xpmem-descriptor
                .inspect(|&opened| DESCRIPTOR.store(opened, Release))
        }
        current => Ok(current),
    };
    // SYNC: xpmem-opener
    OPENER.store(0, Release);
    result
}

/// The driver's `open` asserts that the main thread still has its memory, with a `BUG_ON`.
fn main_thread_has_exited() -> bool {
    // SAFETY: the path is a C string.
    let exists = |path: &CStr| unsafe { libc::access(path.as_ptr(), libc::F_OK) } == 0;
    !exists(c"/proc/self/exe") && exists(c"/proc/thread-self/exe")
}

/// # Safety
/// `argument` must point to what `request` takes, and its effect on mappings must be sound.
pub(crate) unsafe fn ioctl(request: u32, argument: *mut c_void) -> io::Result<c_int> {
    // SAFETY: the caller vouches for the request.
    let call = |descriptor| check(unsafe { libc::ioctl(descriptor, request as _, argument) });
    let descriptor = descriptor()?;
    match call(descriptor) {
        Err(error) if error.raw_os_error() == Some(ERRNO_NOPROC) => call(replace(descriptor)?),
        result => result,
    }
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

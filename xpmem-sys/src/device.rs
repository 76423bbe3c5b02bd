//! The process's one descriptor of the device.
//!
//! Closing a descriptor destroys all XPMEM state of the process, so none is ever closed, and two
//! threads must not both open one. A forked child opens its own and never uses the inherited
//! number, which may name another file by then. A child that has the pid of the opener, as in a new
//! pid namespace, learns from `ERRNO_NOPROC` that the driver does not know it.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, thread};

use crate::abi::ERRNO_NOPROC;

pub(crate) const PATH: &CStr = c"/dev/xpmem";
const UNOPENED: c_int = -1;

static DESCRIPTOR: AtomicI32 = AtomicI32::new(UNOPENED);
/// The pid of the process that opened `DESCRIPTOR`, or 0.
static OWNER: AtomicI32 = AtomicI32::new(0);
/// The pid of the process in which a thread is opening the device, or 0. Unlike a mutex, this
/// lock can be taken over by a child that was forked while it was held.
static OPENER: AtomicI32 = AtomicI32::new(0);

pub(crate) fn descriptor() -> io::Result<c_int> {
    own_descriptor().map_or_else(|| replace(UNOPENED), Ok)
}

fn own_descriptor() -> Option<c_int> {
    // SYNC: xpmem-descriptor
    (OWNER.load(Acquire) == std::process::id() as i32).then(|| DESCRIPTOR.load(Relaxed))
}

/// Opens the device, unless another thread has replaced `stale` already.
fn replace(stale: c_int) -> io::Result<c_int> {
    let pid = std::process::id() as i32;
    // SYNC: xpmem-opener
    while OPENER.swap(pid, Acquire) == pid {
        thread::yield_now();
    }
    let result = match own_descriptor() {
        Some(current) if current != stale => Ok(current),
        _ if main_thread_has_exited() => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        _ => open_above_stdio().inspect(|&opened| {
            DESCRIPTOR.store(opened, Relaxed);
            // SYNC: xpmem-descriptor
            OWNER.store(pid, Release);
        }),
    };
    // SYNC: xpmem-opener
    OPENER.store(0, Release);
    result
}

/// The descriptor cannot be moved afterwards, since that would close one. So those of 0, 1 and 2
/// that are free are occupied meanwhile, by descriptors that can be neither read nor written.
fn open_above_stdio() -> io::Result<c_int> {
    // SAFETY: the path is a C string.
    let open = |path: &CStr, flags| check(unsafe { libc::open(path.as_ptr(), flags) });
    // SAFETY: this takes no pointer.
    let is_free = |fd: &c_int| unsafe { libc::fcntl(*fd, libc::F_GETFD) } < 0;
    let occupy = |_| {
        let placeholder = open(c"/", libc::O_PATH | libc::O_CLOEXEC)?;
        // SAFETY: nothing else owns the new descriptor.
        Ok(unsafe { OwnedFd::from_raw_fd(placeholder) })
    };
    let _placeholders = (0..3).filter(is_free).map(occupy).collect::<io::Result<Vec<_>>>()?;
    open(PATH, libc::O_RDWR | libc::O_CLOEXEC)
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

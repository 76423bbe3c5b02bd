//! The two system calls of Cross Memory Attach.

use std::io;

use crate::sys::LocalBuffer;

pub(super) fn iovec(start: *const u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast_mut().cast(), iov_len: len }
}

/// Copies between `local` and `address` in process `pid`, and returns how many bytes it moved.
///
/// # Safety
/// `local` must be valid for `len` bytes. If this process writes to itself, so must `address` be.
pub(crate) unsafe fn copy(
    pid: i32,
    address: usize,
    local: LocalBuffer,
    len: usize,
) -> io::Result<usize> {
    let remote = &iovec(address as *const u8, len);
    // SAFETY: the caller vouches for the local side, and the kernel checks the remote one.
    let moved = unsafe {
        match local {
            LocalBuffer::Into(to) => libc::process_vm_readv(pid, &iovec(to, len), 1, remote, 1, 0),
            LocalBuffer::From(at) => libc::process_vm_writev(pid, &iovec(at, len), 1, remote, 1, 0),
        }
    };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}

//! The two system calls of Cross Memory Attach. Each returns how many bytes it moved.

use std::io;

fn span(start: *const u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast_mut().cast(), iov_len: len }
}

fn moved(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// # Safety
/// `into` must be writable for `len` bytes.
pub(crate) unsafe fn read(
    pid: i32,
    address: usize,
    into: *mut u8,
    len: usize,
) -> io::Result<usize> {
    let (local, remote) = (span(into, len), span(address as *const u8, len));
    // SAFETY: the caller vouches for the local side, and the kernel checks the remote one.
    moved(unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) })
}

/// # Safety
/// `from` must be readable for `len` bytes. If `pid` is this process, `address` must be writable.
pub(crate) unsafe fn write(
    pid: i32,
    address: usize,
    from: *const u8,
    len: usize,
) -> io::Result<usize> {
    let (local, remote) = (span(from, len), span(address as *const u8, len));
    // SAFETY: the caller vouches for the local side, and the kernel checks the remote one.
    moved(unsafe { libc::process_vm_writev(pid, &local, 1, &remote, 1, 0) })
}

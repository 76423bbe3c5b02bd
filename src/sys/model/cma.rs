//! Cross Memory Attach between the threads that stand for processes.

use std::{io, ptr};

/// # Safety
/// Both ranges must be valid: unlike the kernel, the model cannot check the remote one.
pub(crate) unsafe fn read(_: i32, address: usize, into: *mut u8, len: usize) -> io::Result<usize> {
    // SAFETY: as the caller promises.
    unsafe { ptr::copy(ptr::with_exposed_provenance(address), into, len) };
    Ok(len)
}

/// # Safety
/// As for [`read`].
pub(crate) unsafe fn write(
    _: i32,
    address: usize,
    from: *const u8,
    len: usize,
) -> io::Result<usize> {
    // SAFETY: as the caller promises.
    unsafe { ptr::copy(from, ptr::with_exposed_provenance_mut(address), len) };
    Ok(len)
}

//! Memory that peers reach by address and may write at any time.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64};

/// A copy that the compiler cannot see through, so that it assumes nothing about either side.
///
/// # Safety
/// `from` is readable and `to` is writable for `len` bytes. They may overlap.
#[inline(always)]
pub(crate) unsafe fn copy_opaque(from: *const u8, to: *mut u8, len: usize) {
    use libc::c_void;
    static MOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: the caller's contract. The volatile read hides which function this calls.
    unsafe { (&raw const MOVE).read_volatile()(to.cast(), from.cast(), len) };
}

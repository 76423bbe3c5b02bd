//! Memory that peers reach by address and may write at any time.

use std::sync::atomic::Ordering::Relaxed;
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
    // One word is common, for a flag or a counter, and needs no call.
    if len == 8 && (from.addr() | to.addr()).is_multiple_of(8) {
        // SAFETY: the caller's contract, and both are aligned. Read-only memory allows this load.
        return unsafe {
            let word = AtomicU64::from_ptr(from.cast_mut().cast()).load(Relaxed);
            AtomicU64::from_ptr(to.cast()).store(word, Relaxed);
        };
    }
    // SAFETY: the caller's contract. The volatile read hides which function this calls.
    unsafe { (&raw const MOVE).read_volatile()(to.cast(), from.cast(), len) };
}

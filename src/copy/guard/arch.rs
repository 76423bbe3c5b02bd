//! Architectures without a guarded copy, where XPMEM is refused.

pub(super) unsafe fn copy(_: *mut u8, _: *const u8, _: usize, _: usize, _: usize) -> bool {
    false
}

pub(super) unsafe fn abandon_copy(_: *mut libc::ucontext_t, _: usize) -> bool {
    false
}

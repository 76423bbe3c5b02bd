//! The processor: its caches, and hints to it.

use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use super::copy::{copy, copy_past_cache};
use super::process::read_text;

/// The size of one core's second-level cache, or a common one if the system does not tell.
pub(crate) fn l2_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    remember(&SIZE, || cache_size("2").unwrap_or(1 << 20))
}

/// The same for the third level, which cores share.
pub(crate) fn l3_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    remember(&SIZE, || cache_size("3").unwrap_or(32 << 20))
}

/// Asks once and keeps the answer. A `OnceLock` would stay locked in a child forked meanwhile.
fn remember(known: &AtomicUsize, ask: impl FnOnce() -> usize) -> usize {
    // Relaxed is enough, since every thread gets the same answer.
    if known.load(Ordering::Relaxed) == 0 {
        known.store(ask(), Ordering::Relaxed);
    }
    known.load(Ordering::Relaxed)
}

fn cache_size(level: &str) -> Option<usize> {
    let read = |index: usize, file: &str| {
        read_text(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{file}")).ok()
    };
    let index = (0..5).find(|&index| read(index, "level").is_some_and(|at| at.trim() == level))?;
    read(index, "size")?.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
}

/// A `SeqCst` fence, right after a `SeqCst` atomic that writes. On x86-64 such an atomic is a full
/// fence by itself, so only the compiler has to be held back.
#[inline(always)]
pub(crate) fn fence_after_atomic() {
    use std::sync::atomic::{compiler_fence, fence};
    if cfg!(target_arch = "x86_64") {
        compiler_fence(Ordering::SeqCst);
    } else {
        fence(Ordering::SeqCst);
    }
}

/// The same number, hidden from the compiler. Unlike with `black_box`, it stays in its register.
#[inline(always)]
pub(crate) fn hide(mut value: usize) -> usize {
    // SAFETY: there is no instruction.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) value, options(nomem, nostack, preserves_flags));
    }
    value
}

/// An address that is only ever prefetched, so it need not stay mapped.
#[derive(Clone, Copy)]
pub(crate) struct Line(pub(super) usize);

impl Line {
    #[inline(always)]
    pub(crate) fn fetch(self) {
        prefetch_for_read(std::ptr::without_provenance(self.0));
    }
}

#[inline(always)]
pub(super) fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, and never faults. The few x86-64
    // processors without this one take it for a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[inline(always)]
pub(super) fn prefetch_for_read(address: *const u8) {
    // SAFETY: as for `prefetch_for_write`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

//! The processor: its caches, and hints to it.

use std::arch::asm;
use std::sync::atomic::{AtomicUsize, Ordering, compiler_fence, fence};

pub(crate) use super::copy::{copy, copy_past_cache};
use super::process::read_text;

/// The size of one core's second-level cache, or a common one if the system does not tell.
pub(crate) fn l2_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    remember(&SIZE, || cache_size("2").unwrap_or(1 << 20))
}

/// The size of the third-level cache, which cores share, or a common one if the system does not tell.
fn l3_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    remember(&SIZE, || cache_size("3").unwrap_or(32 << 20))
}

/// The length from which data that is written will have left the caches before it is read again. A very
/// large third-level cache is shared with dozens of cores, so it counts only in part.
pub(crate) fn uncached_len() -> usize {
    l3_size().min(32 << 20) / 2
}

/// Whether the third-level cache is hardly nearer than another core's own, as on Intel's Xeons, where a
/// mesh joins them.
pub(crate) fn has_distant_l3() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // The question traps to the hypervisor, so the answer is kept.
        static VENDOR: AtomicUsize = AtomicUsize::new(0);
        let vendor = remember(&VENDOR, || std::arch::x86_64::__cpuid(0).ebx as usize);
        vendor == u32::from_le_bytes(*b"Genu") as usize && is_x86_feature_detected!("avx512f")
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Asks once and keeps the answer. A `OnceLock` would stay locked in a child forked meanwhile.
pub(super) fn remember(known: &AtomicUsize, ask: impl FnOnce() -> usize) -> usize {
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
        asm!("/* {} */", inout(reg) value, options(nomem, nostack, preserves_flags));
    }
    value
}

/// Runs a loop over two slices, compiled for the widest vectors that this processor has. `body` must
/// be marked `#[inline(always)]`.
#[inline(always)]
pub(crate) fn with_wide_vectors(a: &mut [u8], b: &[u8], body: impl FnOnce(&mut [u8], &[u8])) {
    #[cfg(target_arch = "x86_64")]
    if a.len() >= 64 {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512(a: &mut [u8], b: &[u8], body: impl FnOnce(&mut [u8], &[u8])) {
            body(a, b);
        }
        #[target_feature(enable = "avx2")]
        fn avx2(a: &mut [u8], b: &[u8], body: impl FnOnce(&mut [u8], &[u8])) {
            body(a, b);
        }
        // Processors from before VBMI2 slow their clock for 512-bit instructions.
        if is_x86_feature_detected!("avx512vbmi2")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
        {
            // SAFETY: just detected, and VBMI2 implies the other two.
            return unsafe { avx512(a, b, body) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: just detected.
            return unsafe { avx2(a, b, body) };
        }
    }
    body(a, b);
}

/// The address of a cache line. It is only ever prefetched, so it need not stay mapped.
#[derive(Clone, Copy)]
pub(crate) struct Line(pub(super) usize);

/// Issues the prefetch instruction of this architecture, if it is one of the two.
macro_rules! prefetch {
    ($address:expr, $x86_64:literal, $aarch64:literal) => {
        // SAFETY: a prefetch has no effect that a program can see, and never faults. The few x86-64
        // processors without `prefetchw` take it for a no-op.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!($x86_64, in(reg) $address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($aarch64, in(reg) $address, options(nostack, readonly, preserves_flags));
        }
    };
}

impl Line {
    /// Asks the processor to fetch the line for reading.
    #[inline(always)]
    pub(crate) fn fetch(self) {
        prefetch!(self.0, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
    }

    /// Asks the processor to take the line from other cores, ready for a write.
    #[inline(always)]
    pub(crate) fn fetch_for_write(self) {
        prefetch!(self.0, "prefetchw [{}]", "prfm pstl1keep, [{}]");
    }
}

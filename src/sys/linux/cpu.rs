//! The processor: its caches, and the quickest way to copy on it.

use std::sync::OnceLock;

/// The size of one core's second-level cache, or a common one if the system does not tell.
pub(crate) fn l2_size() -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    let read = |index: usize, file: &str| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{file}"))
            .ok()
    };
    let ask = || {
        let index =
            (0..4).find(|&index| read(index, "level").is_some_and(|level| level.trim() == "2"))?;
        read(index, "size")?.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
    };
    *SIZE.get_or_init(|| ask().unwrap_or(1 << 20))
}

/// A `SeqCst` fence, right after a `SeqCst` atomic that writes. On x86-64 that is one already.
#[inline(always)]
pub(crate) fn fence_after_atomic() {
    use std::sync::atomic::{Ordering, compiler_fence, fence};
    if cfg!(target_arch = "x86_64") {
        compiler_fence(Ordering::SeqCst);
    } else {
        fence(Ordering::SeqCst);
    }
}

/// Waits until this core's stores are over, so that they can be timed.
pub(crate) fn finish_stores() {
    use std::sync::atomic::{Ordering, fence};
    fence(Ordering::SeqCst);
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

/// Like `ptr::copy_nonoverlapping`, but with no call for up to 64 bytes.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each arm stays within the `len` bytes.
    unsafe {
        match len {
            8..=16 => copy_ends::<8>(from, to, len),
            65.. => copy_long(from, to, len),
            33.. => copy_ends::<32>(from, to, len),
            17.. => copy_ends::<16>(from, to, len),
            4.. => copy_ends::<4>(from, to, len),
            2.. => copy_ends::<2>(from, to, len),
            1 => copy_ends::<1>(from, to, len),
            0 => {}
        }
    }
}

/// Copies the first and the last `N` bytes. `len` is at least `N`.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both pieces lie within the `len` bytes.
    unsafe {
        from.copy_to_nonoverlapping(to, N);
        from.add(len - N).copy_to_nonoverlapping(to.add(len - N), N);
    }
}

/// `len` is at least 64. The C library turns to `rep movsb` early, which is slow on lines that
/// another core holds.
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        unsafe fn avx512(from: *const u8, to: *mut u8, len: usize) {
            // SAFETY: the caller's contract.
            unsafe { copy_vectors::<std::arch::x86_64::__m512i>(from, to, len) }
        }
        #[target_feature(enable = "avx2")]
        unsafe fn avx2(from: *const u8, to: *mut u8, len: usize) {
            // SAFETY: the caller's contract.
            unsafe { copy_vectors::<std::arch::x86_64::__m256i>(from, to, len) }
        }
        // Processors from before VBMI2 slow their clock for 512-bit moves.
        if is_x86_feature_detected!("avx512vbmi2") {
            // SAFETY: VBMI2 implies the AVX-512 foundation.
            return unsafe { avx512(from, to, len) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: just detected.
            return unsafe { avx2(from, to, len) };
        }
    }
    // SAFETY: the caller's contract.
    unsafe { from.copy_to_nonoverlapping(to, len) }
}

/// Copies at least one vector's worth, in order, with all stores but the outer two aligned.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn copy_vectors<V>(from: *const u8, to: *mut u8, len: usize) {
    let width = size_of::<V>();
    // SAFETY: every vector starts at or before `len - width`. The volatile store, which keeps the
    // loop from becoming a call to `memcpy`, is aligned.
    unsafe {
        let load = |at: usize| from.add(at).cast::<V>().read_unaligned();
        to.cast::<V>().write_unaligned(load(0));
        let mut at = width - to.addr() % width;
        while at + width < len {
            to.add(at).cast::<V>().write_volatile(load(at));
            at += width;
        }
        to.add(len - width).cast::<V>().write_unaligned(load(len - width));
    }
}

/// Like [`copy`], but whole lines go to memory and not into this core's cache. They are visible
/// before any later store.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
pub(super) unsafe fn copy_past_cache(from: *const u8, to: *mut u8, len: usize) {
    let first = to.align_offset(64).min(len);
    let end = if cfg!(target_arch = "x86_64") { len - (len - first) % 64 } else { first };
    // SAFETY: the three parts make up the `len` bytes, and the middle one is aligned.
    unsafe {
        copy(from, to, first);
        copy(from.add(end), to.add(end), len - end);
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            for line in (first..end).step_by(64) {
                for at in [line, line + 16, line + 32, line + 48] {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                }
            }
            _mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_every_length_at_every_alignment_and_nothing_more() {
        let source: Vec<u8> = (0..400).map(|i| (i % 251) as u8 + 1).collect();
        for len in 0..300 {
            for shift in 0..65 {
                let mut target = [0; 400];
                // SAFETY: both arrays have room.
                unsafe { super::copy(source[3..].as_ptr(), target[shift..].as_mut_ptr(), len) };
                assert_eq!(target[shift..][..len], source[3..][..len]);
                assert_eq!(target.iter().filter(|&&byte| byte != 0).count(), len);
            }
        }
    }
}

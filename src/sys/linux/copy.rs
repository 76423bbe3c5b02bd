//! The quickest ways to copy between cores, chosen for the processor at run time.
//!
//! Copies use the widest vector instructions, which beats the C library's `memcpy` by 15 to 30% at
//! several lengths from 1 to 64 KiB. Long copies into a ring go by `rep movsb`, which takes whole
//! cache lines from other cores without reading them first. Copies out of a ring never do, since some
//! AMD processors run that at less than half the speed of vectors.

#[cfg(any(target_arch = "x86_64", test))]
use crate::tuning::REP_MOVSB_FROM;

/// Like `ptr::copy_nonoverlapping`, but with no call for up to 64 bytes. That saves about 4% in a
/// stream of 8-byte messages.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's contract.
    unsafe { copy_any::<false>(from, to, len) }
}

/// Like [`copy`], into memory that another core reads.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
pub(super) unsafe fn copy_out(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's contract.
    unsafe { copy_any::<true>(from, to, len) }
}

#[inline(always)]
unsafe fn copy_any<const IS_OUT: bool>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each arm stays within the `len` bytes.
    unsafe {
        match len {
            8..=16 => copy_ends::<8>(from, to, len),
            65.. => copy_long::<IS_OUT>(from, to, len),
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

/// `len` is at least 64.
unsafe fn copy_long<const IS_OUT: bool>(from: *const u8, to: *mut u8, len: usize) {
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
        // On some processors `rep movsb` is very slow if the target lies less than a cache line
        // after the source, counting only the low 12 bits of their addresses.
        let is_aliased = || (1..64).contains(&(to.addr().wrapping_sub(from.addr()) % (1 << 12)));
        if IS_OUT && len >= REP_MOVSB_FROM && is_x86_feature_detected!("ermsb") && !is_aliased() {
            // SAFETY: the caller's contract. Its stores are visible before any later store.
            return unsafe {
                std::arch::asm!(
                    "rep movsb",
                    inout("rcx") len => _,
                    inout("rsi") from => _,
                    inout("rdi") to => _,
                    options(nostack, preserves_flags),
                );
            };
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
        // With four vectors in each pass, the speed does not depend on how the code is aligned.
        while at + 4 * width < len {
            for (at, vector) in [0, 1, 2, 3].map(|n| (at + n * width, load(at + n * width))) {
                to.add(at).cast::<V>().write_volatile(vector);
            }
            at += 4 * width;
        }
        while at + width < len {
            to.add(at).cast::<V>().write_volatile(load(at));
            at += width;
        }
        to.add(len - width).cast::<V>().write_unaligned(load(len - width));
    }
}

/// Like [`copy`], but whole lines go to memory and not into this core's cache. They are visible
/// before any later store. For messages of 16 MiB, that saves 20 to 40% of the time.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
pub(crate) unsafe fn copy_past_cache(from: *const u8, to: *mut u8, len: usize) {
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
    use super::*;

    #[test]
    fn copies_every_length_at_every_alignment_and_nothing_more() {
        let source: Vec<u8> = (0..REP_MOVSB_FROM + 8).map(|i| (i % 251) as u8 + 1).collect();
        for len in (0..700).chain(REP_MOVSB_FROM - 2..REP_MOVSB_FROM + 2) {
            for (shift, copy) in
                (0..65).flat_map(|at| [copy, copy_out, copy_past_cache].map(|c| (at, c)))
            {
                let mut target = vec![0; len + 130];
                // SAFETY: both have room.
                unsafe { copy(source[3..].as_ptr(), target[shift..].as_mut_ptr(), len) };
                assert_eq!(target[shift..][..len], source[3..][..len]);
                assert!(
                    target[..shift].iter().chain(&target[shift + len..]).all(|&byte| byte == 0)
                );
            }
        }
    }
}

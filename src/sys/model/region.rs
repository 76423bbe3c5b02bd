//! Memory that peers reach by address and may write at any time.
//!
//! In a shared region a copy is a relaxed access to each word, so loom explores torn and stale
//! reads. Private memory is copied directly, and loom does not see that.

use std::ops::Range;
use std::sync::atomic::{self as real, Ordering};

use super::memory::find_region;
use super::probe::observe;

#[path = "../linux/region.rs"]
#[allow(unused_imports, reason = "only its copy is of use here")]
mod linux;

/// Splits a range of bytes at word boundaries. Each piece has its word's offset, its position in
/// that word, and its position in the range.
fn pieces(start: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    (start / 8 * 8..start + len).step_by(8).map(move |word| {
        let (first, end) = (word.max(start), (word + 8).min(start + len));
        (word, first - word..end - word, first - start..end - start)
    })
}

/// # Safety
/// `from` is readable and `to` is writable for `len` bytes. They may overlap.
pub(crate) unsafe fn copy_opaque(from: *const u8, to: *mut u8, len: usize) {
    if len == 0 {
        return;
    }
    let mut bytes = vec![0; len];
    match find_region(from) {
        Some((region, start)) => pieces(start, len).for_each(|(word, within, part)| {
            bytes[part].copy_from_slice(&region.load(word).to_ne_bytes()[within]);
        }),
        // SAFETY: the caller's contract.
        None => unsafe { linux::copy_opaque(from, bytes.as_mut_ptr(), len) },
    }
    match find_region(to) {
        Some((region, start)) => pieces(start, len).for_each(|(word, within, part)| {
            let merge = |old: u64| {
                let mut new = old.to_ne_bytes();
                new[within.clone()].copy_from_slice(&bytes[part.clone()]);
                u64::from_ne_bytes(new)
            };
            match within.len() {
                8 => region.store(word, merge(0), Ordering::Relaxed),
                _ => drop(region.update(word, Ordering::Relaxed, merge)),
            }
        }),
        // SAFETY: the caller's contract.
        None => unsafe { linux::copy_opaque(bytes.as_ptr(), to, len) },
    }
}

macro_rules! word {
    ($name:ident, $type:ty) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name(*mut $type);

        impl $name {
            /// # Safety
            /// As for the standard type's.
            pub(crate) unsafe fn from_ptr(word: *mut $type) -> Self {
                Self(word)
            }

            fn real(&self) -> &real::$name {
                // SAFETY: the contract of `from_ptr`.
                unsafe { real::$name::from_ptr(self.0) }
            }

            fn within(word: u64, offset: usize) -> $type {
                bytemuck::pod_read_unaligned(&word.to_ne_bytes()[offset % 8..][..size_of::<$type>()])
            }

            #[track_caller]
            pub(crate) fn load(self, ordering: Ordering) -> $type {
                let Some((region, offset)) = find_region(self.0.cast()) else {
                    return self.real().load(ordering);
                };
                Self::within(region.atomic(offset / 8 * 8).load(observe("load", ordering)), offset)
            }

            #[track_caller]
            fn update(
                self,
                operation: &'static str,
                ordering: Ordering,
                change: impl Fn($type) -> $type,
            ) -> $type {
                let Some((region, offset)) = find_region(self.0.cast()) else {
                    return self.real().update(ordering, Ordering::SeqCst, change);
                };
                let old = region.update(offset / 8 * 8, observe(operation, ordering), |old| {
                    let (mut word, new) = (old.to_ne_bytes(), change(Self::within(old, offset)));
                    word[offset % 8..][..size_of::<$type>()].copy_from_slice(&new.to_ne_bytes());
                    u64::from_ne_bytes(word)
                });
                Self::within(old, offset)
            }

            #[track_caller]
            pub(crate) fn store(self, value: $type, ordering: Ordering) {
                self.update("store", ordering, |_| value);
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                self,
                expected: $type,
                new: $type,
                ordering: Ordering,
                _on_failure: Ordering,
            ) -> Result<$type, $type> {
                let change = |old| if old == expected { new } else { old };
                let old = self.update("compare_exchange", ordering, change);
                if old == expected { Ok(old) } else { Err(old) }
            }

            word!($type: swap, |_, new| new);
            word!($type: fetch_add, <$type>::wrapping_add);
            word!($type: fetch_and, std::ops::BitAnd::bitand);
            word!($type: fetch_or, std::ops::BitOr::bitor);
            word!($type: fetch_xor, std::ops::BitXor::bitxor);
            word!($type: fetch_min, Ord::min);
            word!($type: fetch_max, Ord::max);
        }
    };
    ($type:ty: $method:ident, $combine:expr) => {
        #[track_caller]
        pub(crate) fn $method(self, value: $type, ordering: Ordering) -> $type {
            let combine: fn($type, $type) -> $type = $combine;
            self.update(stringify!($method), ordering, |old| combine(old, value))
        }
    };
}

word!(AtomicU32, u32);
word!(AtomicU64, u64);

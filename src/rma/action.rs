//! A put, a get or an atomic: its checks, and its effect on memory that is mapped in this process.

use super::Access;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::region::{AtomicU32, AtomicU64};
use crate::sys::sync::Ordering;
use crate::sys::{Volatile, copy_opaque};
use crate::wire::request::code;

/// An atomic operation on a word of 64 bits, or of 32 as `Op<u32>`. All are sequentially
/// consistent, and all but `Store` return the word's old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op<T = u64> {
    /// Changes nothing.
    Load,
    /// Sets the word, and returns 0.
    Store(T),
    /// Sets the word.
    Swap(T),
    /// Adds, and wraps on overflow.
    Add(T),
    /// Bitwise and.
    And(T),
    /// Bitwise or.
    Or(T),
    /// Bitwise exclusive or.
    Xor(T),
    /// Keeps the smaller, as unsigned numbers.
    Min(T),
    /// Keeps the larger, as unsigned numbers.
    Max(T),
    /// Sets the word to `new` if it is `expected`. The swap took place if the old value that comes
    /// back is `expected`.
    CompareSwap {
        /// What the word must be.
        expected: T,
        /// What it then becomes.
        new: T,
    },
}

impl<T: Into<u64>> Op<T> {
    /// A code and two operands.
    #[inline(always)]
    fn encode(self) -> [u64; 3] {
        match self {
            Self::Load => [code::LOAD, 0, 0],
            Self::Store(value) => [code::STORE, value.into(), 0],
            Self::Swap(value) => [code::SWAP, value.into(), 0],
            Self::Add(value) => [code::ADD, value.into(), 0],
            Self::And(value) => [code::AND, value.into(), 0],
            Self::Or(value) => [code::OR, value.into(), 0],
            Self::Xor(value) => [code::XOR, value.into(), 0],
            Self::Min(value) => [code::MIN, value.into(), 0],
            Self::Max(value) => [code::MAX, value.into(), 0],
            Self::CompareSwap { expected, new } => {
                [code::COMPARE_SWAP, expected.into(), new.into()]
            }
        }
    }
}

/// Runs an encoded operation on an atomic. An unknown code only loads.
macro_rules! apply {
    ($word:expr, $operation:expr, $type:ty) => {{
        // The partner of each is the next atomic on the word, which is the user's to choose.
        const ORDER: Ordering = Ordering::SeqCst; // SYNC: atomic
        let (word, [code, value, new]) = ($word, $operation);
        let (value, new) = (value as $type, new as $type);
        u64::from(match code {
            code::STORE => {
                word.store(value, ORDER);
                0
            }
            code::SWAP => word.swap(value, ORDER),
            code::ADD => word.fetch_add(value, ORDER),
            code::AND => word.fetch_and(value, ORDER),
            code::OR => word.fetch_or(value, ORDER),
            code::XOR => word.fetch_xor(value, ORDER),
            code::MIN => word.fetch_min(value, ORDER),
            code::MAX => word.fetch_max(value, ORDER),
            code::COMPARE_SWAP => {
                word.compare_exchange(value, new, ORDER, ORDER).unwrap_or_else(|found| found)
            }
            _ => word.load(ORDER),
        })
    }};
}

/// A put, a get or an atomic. The pointers are its *local side*: the caller's own bytes. Whoever
/// makes an action keeps those valid for as long as the action is used.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    Put { from: Volatile, len: usize },
    Get { into: Volatile, len: usize },
    Atomic { operation: [u64; 3], width: usize },
}

impl Action {
    #[inline(always)]
    pub(crate) fn put(from: &[u8]) -> Self {
        Self::Put { from: Volatile(from.as_ptr().cast_mut()), len: from.len() }
    }

    #[inline(always)]
    pub(crate) fn get(into: &mut [u8]) -> Self {
        Self::Get { into: Volatile(into.as_mut_ptr()), len: into.len() }
    }

    #[inline(always)]
    pub(crate) fn atomic<T: Into<u64>>(op: Op<T>) -> Self {
        Self::Atomic { operation: op.encode(), width: size_of::<T>() }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Put { len, .. } | Self::Get { len, .. } | Self::Atomic { width: len, .. } => len,
        }
    }

    #[inline(always)]
    fn right(self) -> Access {
        match self {
            Self::Put { .. } => Access::WRITE,
            Self::Get { .. } => Access::READ,
            Self::Atomic { .. } => Access::ATOMIC,
        }
    }

    /// Whether this is in bounds and aligned at `offset` of a region that starts at `address`.
    #[inline(always)]
    pub(crate) fn fits(self, offset: usize, (address, len): (usize, usize)) -> bool {
        let is_aligned = match self {
            Self::Atomic { width, .. } => address.wrapping_add(offset) & (width - 1) == 0,
            _ => true,
        };
        offset <= len && self.len() <= len - offset && is_aligned
    }

    #[inline(always)]
    pub(super) fn is_allowed(self, offset: usize, region: (usize, usize), access: Access) -> bool {
        access.contains(self.right()) && self.fits(offset, region)
    }

    #[inline(always)]
    pub(super) fn check(self, offset: usize, region: (usize, usize), access: Access) -> Result<()> {
        let is_allowed = self.is_allowed(offset, region, access);
        if is_allowed { Ok(()) } else { Err(self.refusal(offset, region.1, access)) }
    }

    #[cold]
    fn refusal(self, offset: usize, len: usize, access: Access) -> Error {
        let (right, size) = (self.right(), self.len());
        if !access.contains(right) {
            let text = format!(
                "the key has {access:?} and this needs {right:?}; ask the owner to expose the region with it"
            );
            Error::new(ErrorKind::PermissionDenied, text)
        } else if offset > len || size > len - offset {
            let text = format!(
                "{size} bytes at offset {offset} do not fit a region of {len}; stay within Key::len"
            );
            Error::new(ErrorKind::OutOfBounds, text)
        } else {
            Error::invalid(format_args!(
                "the word at offset {offset} is not aligned to {size} bytes in the owner's memory; use one that is"
            ))
        }
    }

    /// Returns an atomic's old value, or 0.
    ///
    /// # Safety
    /// The action [fits](Self::fits) at `target`, which stays mapped meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn apply(self, target: *mut u8) -> u64 {
        // SAFETY: the caller vouches for the target's bounds and alignment, and the action's maker
        // for the local side.
        unsafe {
            match self {
                Self::Put { from, len } => copy_opaque(from.0, target, len),
                Self::Get { into, len } => copy_opaque(target, into.0, len),
                Self::Atomic { operation, width: 4 } => {
                    return apply!(AtomicU32::from_ptr(target.cast()), operation, u32);
                }
                Self::Atomic { operation, .. } => {
                    return apply!(AtomicU64::from_ptr(target.cast()), operation, u64);
                }
            }
        }
        0
    }
}

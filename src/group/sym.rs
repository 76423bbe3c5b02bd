//! The handle on a symmetric object.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

/// The offset of a slice that does not lie within its handle.
pub(super) const NOWHERE: usize = usize::MAX;

/// Names the same run of `T` on every rank of a [`Group`](super::Group).
///
/// It owns nothing. Using it after it has been freed, or in another group, is an error.
pub struct Sym<T> {
    /// Tells the allocation from all others, of other groups too.
    pub(super) serial: u64,
    pub(super) slot: usize,
    /// In bytes, from the start of the allocation.
    pub(super) offset: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Sym<T> {
    pub(super) const fn new(serial: u64, slot: usize, offset: usize, len: usize) -> Self {
        Self { serial, slot, offset, len, element: PhantomData }
    }

    /// How many elements it has.
    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Some of its elements. A range that does not fit gives a handle whose every use fails with
    /// `OutOfBounds`.
    #[inline]
    #[must_use]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let slice = || {
            let start = match range.start_bound() {
                Bound::Included(&start) => start,
                Bound::Excluded(start) => start.checked_add(1)?,
                Bound::Unbounded => 0,
            };
            let end = match range.end_bound() {
                Bound::Included(end) => end.checked_add(1)?,
                Bound::Excluded(&end) => end,
                Bound::Unbounded => self.len,
            };
            let len = end.checked_sub(start).filter(|_| end <= self.len)?;
            let offset = self.offset.checked_add(start.checked_mul(size_of::<T>())?)?;
            Some(Self { offset, len, ..self })
        };
        slice().unwrap_or(Self { offset: NOWHERE, len: 0, ..self })
    }

    /// One of its elements, as by [`slice`](Self::slice).
    #[inline]
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        self.slice(index..=index)
    }

    /// The same bytes as elements of another type: as many as fit.
    #[inline]
    pub fn cast<U>(self) -> Sym<U> {
        let len = self.bytes().checked_div(size_of::<U>()).unwrap_or(0);
        Sym::new(self.serial, self.slot, self.offset, len)
    }

    /// The handle as numbers, for foreign code or to send to another rank.
    pub const fn to_bits(self) -> [u64; 4] {
        [self.serial, self.slot as u64, self.offset as u64, self.len as u64]
    }

    /// The reverse of [`to_bits`](Self::to_bits). Other numbers give a handle that reaches nothing
    /// outside the group's allocations.
    #[inline]
    pub const fn from_bits([serial, slot, offset, len]: [u64; 4]) -> Self {
        Self::new(serial, slot as usize, offset as usize, len as usize)
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.len.saturating_mul(size_of::<T>())
    }
}

impl<T> Clone for Sym<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Sym<T> {}

impl<T> PartialEq for Sym<T> {
    fn eq(&self, other: &Self) -> bool {
        self.to_bits() == other.to_bits()
    }
}

impl<T> Eq for Sym<T> {}

impl<T> Hash for Sym<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_bits().hash(state);
    }
}

impl<T> fmt::Debug for Sym<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sym")
            .field("allocation", &format_args!("{:x}", self.serial))
            .field("offset", &self.offset)
            .field("len", &self.len)
            .finish()
    }
}

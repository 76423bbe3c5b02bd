//! Giving back the heap memory that a burst of operations or of peers has left behind.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

use crate::sys::trim_heap;
use crate::tuning::{COLLECTION_RESERVE, DEPARTURES_PER_TRIM};

pub(super) trait Shrink {
    /// Shrinks a collection that is less than a quarter full. Over many calls, that takes constant
    /// time for each element that was removed.
    fn shrink_if_sparse(&mut self);
}

macro_rules! shrink {
    ($([$($generics:tt)*] $collection:ty, $element:ty;)*) => {$(
        impl<$($generics)*> Shrink for $collection {
            #[inline]
            fn shrink_if_sparse(&mut self) {
                let reserve = COLLECTION_RESERVE / size_of::<$element>();
                if self.capacity() > reserve.max(4 * self.len()) {
                    self.shrink_to(reserve.max(2 * self.len()));
                }
            }
        }
    )*};
}

shrink! {
    [T] Vec<T>, T;
    [T] VecDeque<T>, T;
    [T: Eq + Hash] HashSet<T>, T;
    [K: Eq + Hash, V] HashMap<K, V>, (K, V);
}

/// Trims the heap once most peers have left. Each has made small allocations, whose pages the
/// allocator would keep.
#[derive(Default)]
pub(super) struct HeapTrimmer {
    /// The most peers that there have been since the last trim.
    peak: usize,
}

impl HeapTrimmer {
    pub(super) fn note_departure(&mut self, peers_left: usize) {
        self.peak = self.peak.max(peers_left + 1);
        if self.peak >= (4 * peers_left).max(peers_left + DEPARTURES_PER_TRIM) {
            self.peak = peers_left;
            trim_heap();
        }
    }
}

//! Giving back the heap memory that a burst of operations or of peers has left behind.

use std::collections::VecDeque;

use crate::tuning::COLLECTION_RESERVE;

pub(crate) trait Shrink {
    /// Shrinks a collection that is less than a quarter full. Over many calls, that takes constant
    /// time for each element that was removed.
    fn shrink_if_sparse(&mut self);
}

macro_rules! shrink {
    ($($collection:ty),*) => {$(
        impl<T> Shrink for $collection {
            #[inline]
            fn shrink_if_sparse(&mut self) {
                let reserve = COLLECTION_RESERVE / size_of::<T>();
                if self.capacity() > reserve.max(4 * self.len()) {
                    self.shrink_to(reserve.max(2 * self.len()));
                }
            }
        }
    )*};
}

shrink!(Vec<T>, VecDeque<T>);

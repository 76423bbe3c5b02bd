//! A number in the memory that the supervisor and all workers share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
#[repr(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire) // SYNC: counter
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Release); // SYNC: counter
    }

    /// Returns the old value.
    pub fn add(&self, count: u64) -> u64 {
        self.0.fetch_add(count, Relaxed)
    }
}

//! The three ways in which a channel's shared words are used.
//!
//! Every write releases and every read acquires. So whoever sees a word's value also sees all that
//! its writer did before, and the protocols need only argue the order of their steps.

use crate::sys::Mapping;
use crate::sys::sync::{Ordering, fence};

pub(super) trait Words {
    /// Reads a word. All earlier loads of this thread are ordered before all that follows, too.
    fn read(&self, offset: usize) -> u64;

    /// Writes a word that has one writer at a time.
    fn publish(&self, offset: usize, value: u64);

    /// Writes a word if it is still `old`, and returns whether it was.
    fn replace(&self, offset: usize, old: u64, new: u64) -> bool;

    /// Applies `change` to a word atomically, and returns the new value.
    fn change(&self, offset: usize, change: impl Fn(u64) -> u64) -> u64 {
        loop {
            let old = self.read(offset);
            let new = change(old);
            if new == old || self.replace(offset, old, new) {
                return new;
            }
        }
    }
}

impl Words for Mapping {
    #[inline(always)]
    fn read(&self, offset: usize) -> u64 {
        let value = self.load(offset);
        fence(Ordering::Acquire); // SYNC: mpmc-word
        value
    }

    #[inline(always)]
    fn publish(&self, offset: usize, value: u64) {
        self.store(offset, value, Ordering::Release); // SYNC: mpmc-word
    }

    #[inline(always)]
    fn replace(&self, offset: usize, old: u64, new: u64) -> bool {
        let is_replaced = self.compare_exchange(offset, old, new, Ordering::Release); // SYNC: mpmc-word
        fence(Ordering::Acquire); // SYNC: mpmc-word
        is_replaced
    }
}

/// Sets a flag that many may set and clear: the word gets an odd value that it has not had before.
/// It is cleared by replacing that very value with the next, so a flag that was set again stays set.
pub(super) fn raise_flag(mapping: &Mapping, offset: usize) {
    mapping.change(offset, |flag| flag.wrapping_add(2) | 1);
}

#[inline(always)]
pub(super) fn is_raised(flag: u64) -> bool {
    flag & 1 == 1
}

pub(super) fn clear_flag(mapping: &Mapping, offset: usize, seen: u64) {
    mapping.replace(offset, seen, seen.wrapping_add(1));
}

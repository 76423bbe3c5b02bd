//! The words of shared memory by which a client and a server tell each other things outside the order
//! of messages.
//!
//! Relaxed is enough for the sets, since they hand over no data.

use std::ops::Range;

use crate::sys::Mapping;
use crate::sys::sync::{Ordering, fence};
use crate::wire::rpc::{SetEntry, Words};
use crate::wire::segment::Layout;

/// The words of one side. Only that side writes them, and only one of its threads at a time.
pub(super) struct SharedWords {
    segment: Mapping,
    words: Words,
}

/// A set of calls that the client keeps for the server.
#[derive(Clone, Copy)]
pub(super) enum CallSet {
    Cancelled,
    Paused,
}

impl SharedWords {
    pub(super) fn new(segment: &Mapping, layout: &Layout) -> Self {
        Self { segment: segment.clone(), words: Words::new(layout) }
    }

    #[inline(always)]
    pub(super) fn set_progress(&self, count: u64) {
        self.segment.store(self.words.progress, count, Ordering::Release); // SYNC: answers read
    }

    /// For a server, how many requests it has taken. For a client, how many last answers it has
    /// finished reading.
    pub(super) fn progress(&self) -> u64 {
        let count = self.segment.load(self.words.progress);
        fence(Ordering::Acquire); // SYNC: answers read
        count
    }

    fn entry(&self, set: CallSet, call: u64) -> (SetEntry, u64) {
        let range: &Range<usize> = match set {
            CallSet::Cancelled => &self.words.cancelled,
            CallSet::Paused => &self.words.paused,
        };
        let entry = SetEntry::new(range, call);
        (entry, self.segment.load(entry.offset))
    }

    pub(super) fn contains(&self, set: CallSet, call: u64) -> bool {
        let (entry, word) = self.entry(set, call);
        entry.is_in(word)
    }

    pub(super) fn insert(&self, set: CallSet, call: u64) {
        self.change(set, call, SetEntry::added_to);
    }

    pub(super) fn remove(&self, set: CallSet, call: u64) {
        self.change(set, call, SetEntry::removed_from);
    }

    fn change(&self, set: CallSet, call: u64, change: fn(SetEntry, u64) -> u64) {
        let (entry, word) = self.entry(set, call);
        self.segment.store(entry.offset, change(entry, word), Ordering::Relaxed);
    }
}

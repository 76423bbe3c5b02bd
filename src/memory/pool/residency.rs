//! Which pages of a chunk take memory.
//!
//! Fragmentation can make a pool map more than its limit. Only then does it track its pages, and
//! give free pages back as it uses others, so that the limit holds for its memory.

use std::ops::Range;

use super::free_list::FreeList;
use crate::sys::page_size;

/// A page that is in neither list holds a part of a buffer.
pub(super) struct Residency {
    /// Pages that take no memory.
    absent: FreeList,
    /// Pages that are wholly free, and may take memory.
    idle: FreeList,
    page: usize,
}

impl Residency {
    /// For a chunk of `len` bytes that nobody has touched.
    pub(super) fn untouched(len: usize) -> Self {
        let mut absent = FreeList::default();
        absent.give(0..len);
        Self { absent, idle: FreeList::default(), page: page_size() }
    }

    /// For a chunk of which any page may have been touched.
    pub(super) fn touched(free: &FreeList) -> Self {
        let mut this = Self::untouched(0);
        for range in free.at_least(this.page, 0) {
            let end = range.end / this.page * this.page;
            this.idle.give(range.start.next_multiple_of(this.page)..end);
        }
        this
    }

    pub(super) fn absent_bytes(&self) -> usize {
        self.absent.bytes()
    }

    fn pages_around(&self, range: &Range<usize>) -> Range<usize> {
        range.start / self.page * self.page..range.end.next_multiple_of(self.page)
    }

    pub(super) fn mark_used(&mut self, range: &Range<usize>) {
        let pages = self.pages_around(range);
        self.absent.take(pages.clone());
        self.idle.take(pages);
    }

    /// `is_free` tells whether the bytes that share a page with the range are free too.
    pub(super) fn mark_free(
        &mut self,
        range: &Range<usize>,
        is_free: impl Fn(Range<usize>) -> bool,
    ) {
        let Range { start, end } = self.pages_around(range);
        let start = if is_free(start..range.start) { start } else { start + self.page };
        let end = if is_free(range.end..end) { end } else { end - self.page };
        self.idle.give(start..end);
    }

    /// The highest idle pages, up to about `bytes` of them. The caller gives them back.
    pub(super) fn evict(&mut self, bytes: usize) -> Option<Range<usize>> {
        let idle = self.idle.last()?;
        let pages = idle.end - bytes.min(idle.len()).next_multiple_of(self.page)..idle.end;
        self.idle.take(pages.clone());
        self.absent.give(pages.clone());
        Some(pages)
    }
}

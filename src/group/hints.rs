//! Where an allocation goes.

use crate::config::HugePages;
use crate::tuning::{CONTENDED_SEGMENT_SIZE, SEGMENT_SIZE};

/// How [`Group::alloc_with`](super::Group::alloc_with) places an allocation. All ranks give the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Hints {
    pub(super) align: Option<usize>,
    pub(super) kind: Kind,
    segment_size: Option<usize>,
}

/// Allocations share a segment only if they are of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Kind {
    pub(super) pages: HugePages,
    pub(super) is_contended: bool,
}

impl Hints {
    /// The defaults: normal pages, and an alignment of 16 bytes or the element's.
    pub fn new() -> Self {
        Self::default()
    }

    /// Aligns each rank's own copy to this power of two. Its mappings of the other ranks' copies
    /// are aligned likewise, up to the size of a page.
    pub fn align(mut self, bytes: usize) -> Self {
        self.align = Some(bytes);
        self
    }

    /// The pages to use.
    pub fn huge_pages(mut self, pages: HugePages) -> Self {
        self.kind.pages = pages;
        self
    }

    /// For atomics and signals: the allocation shares no cache line with another.
    pub fn own_line(mut self, own: bool) -> Self {
        self.kind.is_contended = own;
        self
    }

    /// The least size of the segment that is added if none of this kind has room. The default is
    /// 16 MiB, 256 KiB with [`own_line`](Self::own_line), or one huge page. A normal page takes
    /// memory only once it is touched.
    pub fn segment_size(mut self, bytes: usize) -> Self {
        self.segment_size = Some(bytes);
        self
    }

    /// What the start and the length of an allocation are multiples of.
    pub(super) fn grain(&self) -> usize {
        // Processors fetch lines in pairs.
        if self.kind.is_contended { 128 } else { 16 }
    }

    pub(super) fn huge_page(&self) -> Option<usize> {
        match self.kind.pages {
            HugePages::Never => None,
            HugePages::Prefer(size) | HugePages::Require(size) => Some(size),
        }
    }

    pub(super) fn least_segment(&self) -> usize {
        let default = if self.kind.is_contended { CONTENDED_SEGMENT_SIZE } else { SEGMENT_SIZE };
        self.segment_size.or(self.huge_page()).unwrap_or(default)
    }

    /// A number that differs if the hints do.
    pub(super) fn digest(&self) -> u64 {
        let is_required = matches!(self.kind.pages, HugePages::Require(_));
        let words = [
            self.align.unwrap_or(0),
            self.least_segment(),
            self.huge_page().unwrap_or(0),
            usize::from(is_required),
            self.grain(),
        ];
        crate::wire::key::checksum(&words.map(|word| word as u64))
    }
}

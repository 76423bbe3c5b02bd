//! The free ranges of one chunk. The books are private, where no peer can reach them.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug, Default)]
pub(crate) struct FreeList {
    /// The end of each range, by its start. No two touch.
    ends: BTreeMap<usize, usize>,
}

impl FreeList {
    pub(crate) fn give(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let end = self.ends.remove(&range.end).unwrap_or(range.end);
        match self.ends.range_mut(..range.start).next_back() {
            Some((_, before)) if *before == range.start => *before = end,
            _ => drop(self.ends.insert(range.start, end)),
        }
    }

    /// Removes the first whole range that starts at or after `from` and that `fits`.
    pub(crate) fn take(
        &mut self,
        from: usize,
        fits: impl Fn(Range<usize>) -> bool,
    ) -> Option<Range<usize>> {
        let (&start, &end) = self.ends.range(from..).find(|&(&start, &end)| fits(start..end))?;
        self.ends.remove(&start);
        Some(start..end)
    }

    /// Removes exactly `range`, if a free range starts with it.
    pub(crate) fn take_front(&mut self, range: Range<usize>) -> bool {
        let Some(&end) = self.ends.get(&range.start).filter(|&&end| end >= range.end) else {
            return false;
        };
        self.ends.remove(&range.start);
        self.give(range.end..end);
        true
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.ends.iter().map(|(&start, &end)| start..end)
    }
}

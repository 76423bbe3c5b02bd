//! Where in its chunks a pool puts each buffer.
//!
//! Buffers are cut one after another from a free run, and the search for the next run goes on from
//! there. After a *lap* of some bytes it starts again at the lowest address. So a steady stream reuses
//! its memory at the distance that suits the caches, and a burst's pages fall out of use.

use std::ops::Range;
use std::sync::Arc;

use super::PoolStats;
use super::chunk::Chunk;
use super::free_list::FreeList;
use super::residency::Residency;
use crate::config::reuse_distance;
use crate::sys::{MODEL, cpu, page_size};
use crate::tuning::{MAX_CHUNK_GROWTH, MISALIGNED_RUNS, SHORT_LAP};

/// Bytes of a chunk that are not free.
pub(super) struct Extent {
    pub(super) chunk: Arc<Chunk>,
    pub(super) range: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Requirement {
    pub(super) size: usize,
    pub(super) align: usize,
    /// What it adds to the bytes in use: less than `size`, if it replaces a buffer.
    pub(super) cost: usize,
}

struct Entry {
    chunk: Arc<Chunk>,
    free: FreeList,
    buffers: usize,
    /// Bytes of abandoned buffers, which count as the borrower's.
    abandoned: usize,
    /// Kept while the pool maps more than its limit, if single pages can be given back.
    residency: Option<Residency>,
}

impl Entry {
    /// Nothing more is cut from a chunk with abandoned buffers, and it goes with its last buffer.
    fn is_retired(&self) -> bool {
        self.abandoned > 0
    }

    /// The most memory that it can take.
    fn resident(&self) -> usize {
        let absent = self.residency.as_ref().map_or(0, Residency::absent_bytes);
        self.chunk.mapping.len() - absent - self.abandoned
    }

    fn find_run(&self, from: usize, request: Requirement) -> Option<Range<usize>> {
        let fits = |run: &Range<usize>| fit(&self.chunk, run, request).is_some();
        let padded = request.size.saturating_add(request.align);
        let mut runs = self.free.at_least(request.size, from);
        let found = runs.by_ref().take(MISALIGNED_RUNS).find(fits);
        found.or_else(|| self.free.at_least(padded, runs.next()?.start).next())
    }

    /// Gives up to about `bytes` of idle pages back, and returns how many that were.
    fn evict(&mut self, bytes: usize) -> Option<usize> {
        let pages = self.residency.as_mut()?.evict(bytes)?;
        // SAFETY: idle pages are free, and stay so while `self` is borrowed.
        unsafe { self.chunk.mapping.discard(pages.start, pages.len()) };
        Some(pages.len())
    }

    fn discard_free_pages(&self) {
        for range in self.free.at_least(page_size(), 0).filter(|_| self.chunk.can_discard()) {
            // SAFETY: the range is free, and stays so while `self` is borrowed.
            unsafe { self.chunk.mapping.discard(range.start, range.len()) };
        }
    }
}

/// The first range of `run` that has the size and the alignment of the request.
fn fit(chunk: &Chunk, run: &Range<usize>, request: Requirement) -> Option<Range<usize>> {
    let base = chunk.mapping.at(0, 0).addr();
    let start = (base + run.start).checked_next_multiple_of(request.align)? - base;
    let end = start.checked_add(request.size)?;
    (end <= run.end).then_some(start..end)
}

#[derive(Default)]
pub(super) struct Space {
    /// Oldest first, which is the order of their serials.
    entries: Vec<Entry>,
    /// The free run that buffers are cut from, which is in no list, and its entry.
    run: Range<usize>,
    current: usize,
    lap: usize,
    lap_length: usize,
    /// The least length of a new chunk.
    least_growth: usize,
    limit: usize,
    in_use: usize,
    sleepers: usize,
    /// A sleeper has not been rung since it asked to be.
    needs_bell: bool,
}

impl Space {
    pub(super) fn new(limit: usize) -> Self {
        let distance = if MODEL { 128 } else { reuse_distance() };
        let lap_length = if cpu::has_distant_l3() { SHORT_LAP } else { distance };
        Self { lap_length, least_growth: 2 * distance, limit, ..Self::default() }
    }

    pub(super) fn add_sleeper(&mut self) {
        self.sleepers += 1;
        self.needs_bell = true;
    }

    pub(super) fn remove_sleeper(&mut self) {
        self.sleepers -= 1;
        self.needs_bell &= self.sleepers > 0;
    }

    /// Calls `ring` if a sleeper waits to be woken. It returns whether it has succeeded.
    pub(super) fn wake(&mut self, ring: impl FnOnce() -> bool) {
        self.needs_bell = self.needs_bell && !ring();
    }

    pub(super) fn in_use(&self) -> usize {
        self.in_use
    }

    pub(super) fn allows(&self, size: usize) -> bool {
        size <= self.limit.saturating_sub(self.in_use)
    }

    /// Goes on with this lap, if it can.
    pub(super) fn cut(&mut self, request: Requirement) -> Option<Extent> {
        if self.lap >= self.lap_length || !self.allows(request.cost) {
            return None;
        }
        let range = match fit(&self.entries.get(self.current)?.chunk, &self.run, request) {
            Some(range) => range,
            None => self.next_run(request)?,
        };
        let entry = &mut self.entries[self.current];
        entry.free.give(self.run.start..range.start);
        self.run.start = range.end;
        self.lap += request.size;
        self.in_use += request.size;
        entry.buffers += 1;
        let chunk = entry.chunk.clone();
        self.mark_used(self.current, &range);
        Some(Extent { chunk, range })
    }

    #[inline]
    fn mark_used(&mut self, index: usize, range: &Range<usize>) {
        if let Some(residency) = &mut self.entries[index].residency {
            residency.mark_used(range);
            self.evict_over_limit();
        }
    }

    #[cold]
    fn mark_free(&mut self, index: usize, range: &Range<usize>) {
        let run = if index == self.current { self.run.clone() } else { 0..0 };
        let Entry { free, residency: Some(residency), .. } = &mut self.entries[index] else {
            return;
        };
        residency.mark_free(range, |mut rest| {
            while !rest.is_empty() {
                let in_run = run.contains(&rest.start).then(|| run.clone());
                let Some(found) = in_run.or_else(|| free.containing(rest.start)) else {
                    return false;
                };
                rest.start = found.end;
            }
            true
        });
        self.evict_over_limit();
    }

    /// Gives idle pages back until the memory is within the limit. Laps use the highest last.
    #[cold]
    fn evict_over_limit(&mut self) {
        let resident: usize = self.entries.iter().map(Entry::resident).sum();
        let mut excess = resident.saturating_sub(self.limit.next_multiple_of(page_size()));
        for entry in self.entries.iter_mut().rev() {
            while excess > 0
                && let Some(evicted) = entry.evict(excess)
            {
                excess = excess.saturating_sub(evicted);
            }
        }
    }

    /// Whether the chunks, with `more` bytes, could take more memory than the limit.
    fn is_overmapped(&self, more: usize) -> bool {
        let mapped = self.stats().capacity + more;
        self.limit.checked_next_multiple_of(page_size()).is_some_and(|limit| mapped > limit)
    }

    fn next_run(&mut self, request: Requirement) -> Option<Range<usize>> {
        let mut from = self.run.start;
        self.end_run();
        for (index, entry) in self.entries.iter_mut().enumerate().skip(self.current) {
            if !entry.is_retired()
                && let Some(run) = entry.find_run(from, request)
            {
                entry.free.take(run.clone());
                (self.current, self.run) = (index, run);
                return fit(&entry.chunk, &self.run, request);
            }
            from = 0;
        }
        None
    }

    fn end_run(&mut self) {
        let run = std::mem::replace(&mut self.run, 0..0);
        if let Some(entry) = self.entries.get_mut(self.current) {
            entry.free.give(run);
        }
    }

    pub(super) fn start_lap(&mut self) -> &mut Self {
        self.end_run();
        (self.current, self.lap) = (0, 0);
        self
    }

    /// How long the next chunk is to be, if it must have `needed` bytes.
    pub(super) fn next_chunk_len(&self, needed: usize) -> usize {
        let usable = self.entries.iter().filter(|entry| !entry.is_retired());
        let capacity: usize = usable.map(|entry| entry.chunk.mapping.len()).sum();
        let step = capacity.clamp(self.least_growth, MAX_CHUNK_GROWTH);
        step.min(self.limit.saturating_sub(capacity)).max(needed)
    }

    pub(super) fn add(&mut self, chunk: Chunk) {
        let (len, mut free, mut residency) = (chunk.mapping.len(), FreeList::default(), None);
        free.give(0..len);
        if self.is_overmapped(len) {
            self.start_lap();
            for entry in self.entries.iter_mut().filter(|entry| entry.chunk.can_discard()) {
                entry.residency.get_or_insert_with(|| Residency::touched(&entry.free));
            }
            residency = chunk.can_discard().then(|| Residency::untouched(len));
        }
        let chunk = Arc::new(chunk);
        self.entries.push(Entry { chunk, free, buffers: 0, abandoned: 0, residency });
    }

    fn index_of(&self, chunk: &Chunk) -> usize {
        self.entries.partition_point(|entry| entry.chunk.export.serial() < chunk.export.serial())
    }

    /// Frees the end of an extent, from `start` on.
    pub(super) fn shrink(&mut self, extent: &mut Extent, start: usize) {
        let (index, freed) = (self.index_of(&extent.chunk), start..extent.range.end);
        extent.range.end = start;
        self.in_use -= freed.len();
        if index == self.current && freed.end == self.run.start {
            // It is back before any peer has read it, so its lines are the best to use next.
            self.lap = self.lap.saturating_sub(freed.len());
            self.run.start = freed.start;
        } else {
            self.entries[index].free.give(freed.clone());
        }
        if self.entries[index].residency.is_some() {
            self.mark_free(index, &freed);
        }
    }

    pub(super) fn free(&mut self, extent: &mut Extent) {
        self.shrink(extent, extent.range.start);
        self.forget_buffer(self.index_of(&extent.chunk));
    }

    /// Gives up an extent that a borrower may still read, and retires its chunk.
    pub(super) fn abandon(&mut self, extent: &mut Extent) {
        let index = self.index_of(&extent.chunk);
        self.in_use -= extent.range.len();
        self.start_lap().entries[index].abandoned += extent.range.len();
        self.forget_buffer(index);
    }

    fn forget_buffer(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        entry.buffers -= 1;
        if entry.is_retired() && entry.buffers == 0 {
            // The borrower keeps the file, which is to hold only what it may read.
            self.start_lap().entries.remove(index).discard_free_pages();
            self.after_unmapping();
        }
    }

    fn after_unmapping(&mut self) {
        if !self.is_overmapped(0) {
            self.entries.iter_mut().for_each(|entry| entry.residency = None);
        }
    }

    /// Lengthens an extent where it lies, if what follows is free.
    pub(super) fn extend(&mut self, extent: &mut Extent, by: usize) -> bool {
        let index = self.index_of(&extent.chunk);
        let end = extent.range.end;
        self.end_run();
        let is_free = self.entries[index].free.containing(end).is_some_and(|run| by <= run.len());
        let is_extended = is_free && self.allows(by);
        if is_extended {
            self.entries[index].free.take(end..end + by);
            self.mark_used(index, &(end..end + by));
            self.in_use += by;
            extent.range.end += by;
        }
        is_extended
    }

    pub(super) fn drop_unused_chunks(&mut self) {
        self.start_lap().entries.retain(|entry| entry.buffers > 0);
        self.after_unmapping();
    }

    pub(super) fn trim(&mut self) {
        self.drop_unused_chunks();
        self.entries.iter().for_each(Entry::discard_free_pages);
    }

    pub(super) fn stats(&self) -> PoolStats {
        let chunks = || self.entries.iter().map(|entry| &entry.chunk);
        PoolStats {
            capacity: chunks().map(|chunk| chunk.mapping.len()).sum(),
            huge: chunks().filter(|chunk| chunk.is_huge).map(|chunk| chunk.mapping.len()).sum(),
            chunks: self.entries.len(),
            in_use: self.in_use,
            buffers: self.entries.iter().map(|entry| entry.buffers).sum(),
            loans: 0,
        }
    }
}

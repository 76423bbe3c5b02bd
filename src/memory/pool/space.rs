//! Where in its chunks a pool puts each buffer.
//!
//! Buffers are cut one after another from a free run, and the search for the next run goes on from
//! there. After a lap of twice the L2 cache it starts again at the lowest address. So a steady
//! stream does not rewrite lines that its reader still holds, and a burst's pages fall out of use.

use std::ops::Range;
use std::sync::Arc;

use super::PoolStats;
use super::chunk::Chunk;
use super::free_list::FreeList;
use crate::config::roomy;
use crate::sys::MODEL;

/// Past this, chunks grow only as large as the buffer that needs them.
const LARGEST_STEP: usize = 256 << 20;

/// Bytes of a chunk that are not free.
pub(super) struct Extent {
    pub(super) chunk: Arc<Chunk>,
    pub(super) range: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) size: usize,
    pub(super) align: usize,
    /// What it adds to the bytes in use: less than `size`, if it replaces a buffer.
    pub(super) cost: usize,
}

struct Entry {
    chunk: Arc<Chunk>,
    free: FreeList,
    buffers: usize,
    /// It holds abandoned buffers. Nothing more is cut from it, and it goes with its last buffer.
    is_retired: bool,
}

impl Entry {
    fn discard_free_pages(&self) {
        for range in self.free.ranges().filter(|_| self.chunk.can_discard()) {
            // SAFETY: the range is free, and stays so while `self` is borrowed.
            unsafe { self.chunk.mapping.discard(range.start, range.len()) };
        }
    }
}

fn place(chunk: &Chunk, run: &Range<usize>, request: Request) -> Option<Range<usize>> {
    let base = chunk.mapping.at(0, 0).addr();
    let start = (base + run.start).checked_next_multiple_of(request.align)? - base;
    let end = start.checked_add(request.size)?;
    (end <= run.end).then_some(start..end)
}

pub(super) struct Space {
    /// Oldest first, which is the order of their serials.
    entries: Vec<Entry>,
    /// The free run that buffers are cut from, which is in no list, and its entry.
    run: Range<usize>,
    current: usize,
    lap: usize,
    lap_length: usize,
    limit: usize,
    in_use: usize,
    pub(super) has_sleeper: bool,
}

impl Space {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            entries: Vec::new(),
            run: 0..0,
            current: 0,
            lap: 0,
            lap_length: if MODEL { 128 } else { roomy() },
            limit,
            in_use: 0,
            has_sleeper: false,
        }
    }

    pub(super) fn allows(&self, size: usize) -> bool {
        size <= self.limit.saturating_sub(self.in_use)
    }

    /// Goes on with this lap, if it can.
    pub(super) fn cut(&mut self, request: Request) -> Option<Extent> {
        if self.lap >= self.lap_length || !self.allows(request.cost) {
            return None;
        }
        let range = match place(&self.entries.get(self.current)?.chunk, &self.run, request) {
            Some(range) => range,
            None => self.next_run(request)?,
        };
        let entry = &mut self.entries[self.current];
        entry.free.give(self.run.start..range.start);
        self.run.start = range.end;
        self.lap += request.size;
        self.in_use += request.size;
        entry.buffers += 1;
        Some(Extent { chunk: entry.chunk.clone(), range })
    }

    fn next_run(&mut self, request: Request) -> Option<Range<usize>> {
        let mut from = self.run.start;
        self.end_run();
        for (index, entry) in self.entries.iter_mut().enumerate().skip(self.current) {
            let Entry { chunk, free, .. } = entry;
            if !entry.is_retired
                && let Some(run) = free.take(from, |run| place(chunk, &run, request).is_some())
            {
                (self.current, self.run) = (index, run);
                return place(chunk, &self.run, request);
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
        let capacity = self.stats().capacity;
        let step = capacity.clamp(2 * self.lap_length, LARGEST_STEP);
        step.min(self.limit.saturating_sub(capacity)).max(needed)
    }

    pub(super) fn add(&mut self, chunk: Chunk) {
        let mut free = FreeList::default();
        free.give(0..chunk.mapping.len());
        self.entries.push(Entry { chunk: Arc::new(chunk), free, buffers: 0, is_retired: false });
    }

    fn index_of(&self, chunk: &Chunk) -> usize {
        self.entries.partition_point(|entry| entry.chunk.serial < chunk.serial)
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
            self.entries[index].free.give(freed);
        }
    }

    pub(super) fn free(&mut self, extent: &mut Extent) {
        self.shrink(extent, extent.range.start);
        self.forget_buffer(self.index_of(&extent.chunk));
    }

    /// Gives up an extent that a borrower may still read, and retires its chunk.
    pub(super) fn abandon(&mut self, extent: &Extent) {
        let index = self.index_of(&extent.chunk);
        self.in_use -= extent.range.len();
        self.start_lap().entries[index].is_retired = true;
        self.forget_buffer(index);
    }

    fn forget_buffer(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        entry.buffers -= 1;
        if entry.is_retired && entry.buffers == 0 {
            // The borrower keeps the file, which is to hold only what it may read.
            self.start_lap().entries.remove(index).discard_free_pages();
        }
    }

    /// Lengthens an extent where it lies, if what follows is free.
    pub(super) fn extend(&mut self, extent: &mut Extent, by: usize) -> bool {
        let index = self.index_of(&extent.chunk);
        let end = extent.range.end;
        self.end_run();
        let is_extended = self.allows(by) && self.entries[index].free.take_front(end..end + by);
        if is_extended {
            self.in_use += by;
            extent.range.end += by;
        }
        is_extended
    }

    pub(super) fn drop_unused_chunks(&mut self) {
        self.start_lap().entries.retain(|entry| entry.buffers > 0);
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

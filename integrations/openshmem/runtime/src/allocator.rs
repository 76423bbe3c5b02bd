//! Which parts of the symmetric heap are in use.
//!
//! Every PE makes the same calls, and so gets the same offsets. The books are in private memory,
//! where no stray put can reach them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Enough for any type of C. Every block's start and length are multiples of it.
const GRAIN: usize = 16;
/// A block of at least `LONG` bytes starts on a cache line, which makes copies quicker.
const LINE: usize = 64;
const LONG: usize = 4096;
/// How many runs that fit but for their alignment are tried, which bounds a search.
const MISALIGNED_RUNS: usize = 16;

/// The length of a heap that holds `len` bytes of blocks, and the gaps that align the long ones.
pub fn with_gaps(len: usize) -> usize {
    len.saturating_add(len / (LONG / LINE))
}

#[derive(Clone, Copy)]
struct Block {
    len: usize,
    /// What was asked for. The block keeps it if it moves.
    alignment: usize,
}

/// A best-fit allocator of offsets.
pub struct Allocator {
    blocks: BTreeMap<usize, Block>,
    /// The end of each free run, by its start. No two runs touch.
    runs: BTreeMap<usize, usize>,
    /// The length and the start of each free run.
    runs_by_len: BTreeSet<(usize, usize)>,
}

impl Allocator {
    pub const fn new() -> Self {
        Self { blocks: BTreeMap::new(), runs: BTreeMap::new(), runs_by_len: BTreeSet::new() }
    }

    pub fn len_of(&self, start: usize) -> Option<usize> {
        self.blocks.get(&start).map(|block| block.len)
    }

    /// `len` is not 0, and `alignment` is a power of two.
    pub fn allocate(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let block = Block { len: len.checked_next_multiple_of(GRAIN)?, alignment };
        Some(self.take(self.find_room(block)?, block))
    }

    pub fn free(&mut self, start: usize) {
        if let Some(block) = self.blocks.remove(&start) {
            self.add_free(start..start + block.len);
        }
    }

    /// Returns the block's new start, which is the old one if it can stay. Otherwise the two may
    /// overlap. Without room, nothing changes.
    pub fn resize(&mut self, start: usize, len: usize) -> Option<usize> {
        let old = *self.blocks.get(&start)?;
        let new = Block { len: len.checked_next_multiple_of(GRAIN)?, ..old };
        self.free(start);
        let can_stay = self.run_around(start).end - start >= new.len;
        let Some(moved) = can_stay.then_some(start).or_else(|| self.find_room(new)) else {
            self.take(start, old);
            return None;
        };
        Some(self.take(moved, new))
    }

    pub fn add_free(&mut self, mut range: Range<usize>) {
        let before = self.runs.range(..range.start).next_back();
        if let Some((&start, _)) = before.filter(|&(_, &end)| end == range.start) {
            self.remove_run(start..range.start);
            range.start = start;
        }
        if let Some(&end) = self.runs.get(&range.end) {
            self.remove_run(range.end..end);
            range.end = end;
        }
        self.insert_run(range);
    }

    fn find_room(&self, Block { len, alignment }: Block) -> Option<usize> {
        let alignment = alignment.max(if len < LONG { GRAIN } else { LINE });
        let at_least = |len| self.runs_by_len.range((len, 0)..);
        let sure_to_fit = at_least(len.saturating_add(alignment - GRAIN));
        at_least(len).take(MISALIGNED_RUNS).chain(sure_to_fit).find_map(|&(run_len, start)| {
            let aligned = start.checked_next_multiple_of(alignment)?;
            (aligned - start <= run_len - len).then_some(aligned)
        })
    }

    /// Makes a block of free bytes, and returns its start.
    fn take(&mut self, start: usize, block: Block) -> usize {
        let run = self.run_around(start);
        self.remove_run(run.clone());
        self.insert_run(run.start..start);
        self.insert_run(start + block.len..run.end);
        self.blocks.insert(start, block);
        start
    }

    fn run_around(&self, offset: usize) -> Range<usize> {
        let (&start, &end) = self.runs.range(..=offset).next_back().expect("the offset is free");
        start..end
    }

    fn insert_run(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.runs.insert(run.start, run.end);
            self.runs_by_len.insert((run.len(), run.start));
        }
    }

    fn remove_run(&mut self, run: Range<usize>) {
        self.runs.remove(&run.start);
        self.runs_by_len.remove(&(run.len(), run.start));
    }
}

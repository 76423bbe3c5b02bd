//! How a slice is divided into one block for each rank.

use std::ops::Range;

use bytemuck::Pod;

use super::Call;
use crate::error::{Error, Result};
use crate::wire::arguments::digest;
use crate::wire::board::Collective;

/// The blocks of a slice, which follow each other in the order of the ranks.
pub(super) trait Blocks {
    /// A call that the ranks agree on only if they have the same blocks.
    fn call<T: Pod>(&self, collective: Collective) -> Call;

    /// How many blocks there are, and how many elements in all.
    fn totals(&self) -> (usize, usize);

    /// The elements of the longest block.
    fn longest(&self) -> usize;

    /// Where a rank's block is, in elements.
    fn of(&self, rank: usize) -> Range<usize>;

    /// Checks that there is a block for each rank, and that `mine` is as long as that of `rank`.
    #[inline(always)]
    fn check_own<T>(&self, mine: &[T], rank: usize, ranks: usize) -> Result<()> {
        self.check_count(ranks)?;
        check_len("mine", mine.len(), self.of(rank).len())
    }

    #[inline(always)]
    fn check_count(&self, ranks: usize) -> Result<()> {
        let (blocks, _) = self.totals();
        if blocks == ranks { Ok(()) } else { Err(wrong_count(blocks, ranks)) }
    }

    /// Checks that the blocks fill the slice that has this name.
    #[inline(always)]
    fn check_whole<T>(&self, name: &str, whole: &[T]) -> Result<()> {
        check_len(name, whole.len(), self.totals().1)
    }
}

/// Blocks of one length.
#[derive(Clone, Copy)]
pub(super) struct Even {
    pub(super) len: usize,
    pub(super) ranks: usize,
}

impl Blocks for Even {
    #[inline(always)]
    fn call<T: Pod>(&self, collective: Collective) -> Call {
        Call::new::<T>(collective, self.len)
    }

    #[inline(always)]
    fn totals(&self) -> (usize, usize) {
        (self.ranks, self.len.saturating_mul(self.ranks))
    }

    #[inline(always)]
    fn longest(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn of(&self, rank: usize) -> Range<usize> {
        rank.wrapping_mul(self.len)..(rank + 1).wrapping_mul(self.len)
    }
}

/// Blocks whose lengths differ by rank.
pub(super) struct Varying {
    /// Where each block starts, and where the last ends. A sum that overflows fits no slice.
    bounds: Vec<usize>,
}

impl Varying {
    pub(super) fn new(counts: &[usize]) -> Self {
        let ends = counts.iter().scan(0_usize, |end, &count| {
            *end = end.saturating_add(count);
            Some(*end)
        });
        Self { bounds: [0].into_iter().chain(ends).collect() }
    }
}

impl Blocks for Varying {
    fn call<T: Pod>(&self, collective: Collective) -> Call {
        let bounds = self.bounds.iter().map(|&bound| bound as u64);
        Call::new::<T>(collective, self.totals().1).digest(digest(bounds))
    }

    fn totals(&self) -> (usize, usize) {
        (self.bounds.len() - 1, self.bounds[self.bounds.len() - 1])
    }

    fn longest(&self) -> usize {
        self.bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
    }

    fn of(&self, rank: usize) -> Range<usize> {
        self.bounds[rank]..self.bounds[rank + 1]
    }
}

/// A range of elements, in bytes.
#[inline(always)]
pub(super) fn in_bytes<T>(range: Range<usize>) -> Range<usize> {
    range.start * size_of::<T>()..range.end * size_of::<T>()
}

/// The part of `block` that starts `at` bytes into it and has up to `len` bytes. It may be empty.
#[inline(always)]
pub(super) fn part(block: Range<usize>, at: usize, len: usize) -> Range<usize> {
    let start = (block.start + at).min(block.end);
    start..(start + len).min(block.end)
}

#[inline(always)]
pub(super) fn check_len(name: &str, len: usize, needed: usize) -> Result<()> {
    if len == needed { Ok(()) } else { Err(wrong_len(name, len, needed)) }
}

#[cold]
fn wrong_len(name: &str, len: usize, needed: usize) -> Error {
    Error::invalid(format_args!(
        "`{name}` has {len} elements, and the other arguments call for {needed}; give it that many"
    ))
}

#[cold]
fn wrong_count(counts: usize, ranks: usize) -> Error {
    Error::invalid(format_args!("there are {counts} counts for {ranks} ranks; give one for each"))
}

/// Checks that `len` elements make a block of the same length for each rank, and returns those.
#[inline(always)]
pub(super) fn divide(len: usize, ranks: usize) -> Result<Even> {
    if len.is_multiple_of(ranks) {
        Ok(Even { len: len / ranks, ranks })
    } else {
        Err(uneven(len, ranks))
    }
}

#[cold]
fn uneven(len: usize, ranks: usize) -> Error {
    Error::invalid(format_args!(
        "{len} elements do not make {ranks} blocks of one length; give a multiple of Group::size"
    ))
}

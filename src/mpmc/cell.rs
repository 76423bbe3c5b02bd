//! Cells, and how they are found, taken and freed.
//!
//! All that happens to a cell is one compare-and-swap on its state word, which names the new owner.
//! So a member that is killed leaves only cells that bear its id, and there is no free list to tear.
//! Each new owner starts a new generation, so a swap that was prepared for an earlier use fails.
//!
//! The first cells of each class keep their pages when they are freed, until they have been unused
//! for a while. Every other cell gives its pages back at once. Only a cell's owner removes pages.

use std::ops::Range;

use super::member::Member;
use super::words::Words;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::foreign::ForeignMapping;
use crate::sys::{MODEL, Mapping, page_size};
use crate::tuning::{CELL_PROBES, WARM_BYTES, WARM_CELLS};
use crate::wire::LINE;
use crate::wire::mpmc::{CellId, Class, State, Use, cell, header};

/// Where a cell lies in this process.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) id: CellId,
    pub(super) mapping: &'a Mapping,
    /// The offset of the line that describes it.
    line: usize,
    /// The offset of its bytes.
    pub(super) data: usize,
}

/// An extent has a line for each of its cells, and after this many bytes their data. That is a
/// multiple of every page size.
#[inline(always)]
fn lines_len(cells: usize) -> usize {
    (cells * LINE).max(if MODEL { LINE } else { 64 << 10 })
}

fn extent_len(class: Class, extent: usize) -> usize {
    let cells = class.cells_in(extent);
    lines_len(cells).saturating_add(cells.saturating_mul(class.size()))
}

fn warm_cells(class: Class) -> usize {
    WARM_CELLS.min(WARM_BYTES / class.size())
}

impl Cell<'_> {
    pub(super) fn read(self, word: usize) -> u64 {
        self.mapping.read(self.line + word)
    }

    /// Only for the cell's owner.
    pub(super) fn publish(self, word: usize, value: u64) {
        self.mapping.publish(self.line + word, value);
    }

    pub(super) fn state(self) -> State {
        State(self.read(cell::STATE))
    }

    /// Changes the state if it is still `old`, and returns whether it was.
    pub(super) fn replace(self, old: State, new: State) -> bool {
        self.mapping.replace(self.line + cell::STATE, old.0, new.0)
    }

    /// Adds a pin to a cell that the caller owns. Returns false if it has two.
    pub(super) fn pin(self, keeper: u32) -> bool {
        // Others only remove pins, so room that is seen here stays.
        let Some(half) = self.pins().iter().position(|&id| id == 0) else { return false };
        self.mapping.change(self.line + cell::PINS, |pins| pins | u64::from(keeper) << (32 * half));
        true
    }

    /// Removes one pin of this keeper's, if there is one.
    pub(super) fn unpin(self, keeper: u32) {
        self.mapping.change(self.line + cell::PINS, |pins| {
            let shift = [0, 32].into_iter().find(|shift| (pins >> shift) as u32 == keeper);
            shift.map_or(pins, |shift| pins ^ u64::from(keeper) << shift)
        });
    }

    pub(super) fn pins(self) -> [u32; 2] {
        let pins = if self.id.class.is_long() { self.read(cell::PINS) } else { 0 };
        [pins as u32, (pins >> 32) as u32]
    }

    pub(super) fn count_pins(self) -> usize {
        self.pins().iter().filter(|&&id| id != 0).count()
    }

    /// Frees a cell that the caller owns, and whose bytes only its pins may still refer to.
    pub(super) fn free(self) {
        if self.id.index < warm_cells(self.id.class) {
            self.publish(cell::STATE, self.state().turned(Use::Warm).0);
        } else {
            self.free_with_pages();
        }
    }

    pub(super) fn free_with_pages(self) {
        if self.count_pins() > 0 {
            return self.publish(cell::STATE, self.state().turned(Use::Warm).0);
        }
        // A receiver may be reading a segment that has been passed, and then finds that its claim
        // fails. The model would take that read for a race with the kernel.
        if !(MODEL && self.id.class.is_segment()) {
            // SAFETY: the caller owns the cell, and no reference covers its bytes.
            unsafe { self.mapping.discard(self.data, self.id.class.size()) };
        }
        self.publish(cell::STATE, self.state().turned(Use::Free).0);
    }
}

impl Member {
    /// The cell, if this process has mapped its extent.
    #[inline(always)]
    pub(super) fn mapped_cell(&self, id: CellId) -> Option<Cell<'_>> {
        let (extent, place) = id.place();
        let mapping = self.extents.get(id.class.index() * Class::EXTENTS + extent)?.get()?;
        let data = lines_len(id.class.cells_in(extent)) + place * id.class.size();
        Some(Cell { id, mapping, line: place * LINE, data })
    }

    /// The same for a segment, with its size. `None` for any other cell.
    #[inline(always)]
    pub(super) fn mapped_segment(&self, id: CellId) -> Option<(Cell<'_>, usize)> {
        // With a constant class, most of the arithmetic is done at compile time.
        let (large, small) = (Class::LARGE_SEGMENT, Class::SMALL_SEGMENT);
        if id.class == large {
            Some((self.mapped_cell(CellId { class: large, ..id })?, large.size()))
        } else if id.class == small {
            Some((self.mapped_cell(CellId { class: small, ..id })?, small.size()))
        } else {
            None
        }
    }

    pub(super) fn cell(&self, id: CellId) -> Result<Cell<'_>> {
        if id.index >= id.class.max_cells() {
            return Err(Error::corrupt("a cell that cannot exist"));
        }
        self.mapped_cell(id).map_or_else(|| self.map_cell(id), Ok)
    }

    #[cold]
    fn map_cell(&self, id: CellId) -> Result<Cell<'_>> {
        let (class, extent) = (id.class, id.place().0);
        let offset = self.control.read(class.extent_word(extent)) as usize;
        if offset == 0 {
            return Err(Error::corrupt("a cell that was never made"));
        }
        let mapping = ForeignMapping::new(self.file.map(offset, extent_len(class, extent))?);
        // Another thread may have been faster.
        let _ = self.extents[class.index() * Class::EXTENTS + extent].set(mapping);
        self.cell(id)
    }

    /// How many cells of this class have ever been used.
    pub(super) fn cells_used(&self, class: Class) -> usize {
        (self.control.read(class.count_word()) as usize).min(class.max_cells())
    }

    /// Takes a free cell as [`Use::Owned`]. The one at `preferred` is tried first.
    pub(super) fn allocate(&self, class: Class, preferred: usize) -> Result<Cell<'_>> {
        loop {
            let used = self.cells_used(class);
            let warm = used.min(warm_cells(class));
            if preferred < used {
                let [ahead, wrapped] = self.next_probes(class, warm..used);
                let cursor = if wrapped.is_empty() { ahead.end } else { wrapped.end };
                for indices in [preferred..warm, 0..preferred, ahead, wrapped] {
                    if let Some(cell) = self.take_free(class, indices)? {
                        if cell.id.index >= warm {
                            self.control.publish(class.cursor_word(), cell.id.index as u64 + 1);
                        }
                        return Ok(cell);
                    }
                }
                self.control.publish(class.cursor_word(), cursor as u64);
            }
            self.add_cell(CellId { class, index: used })?;
            if let Some(cell) = self.take_free(class, used..used + 1)? {
                return Ok(cell);
            }
        }
    }

    /// The cells to try among `cold`. The search goes round, since messages are freed oldest first.
    ///
    /// A search that stopped at the end would find only the newest cell there, and add another.
    fn next_probes(&self, class: Class, cold: Range<usize>) -> [Range<usize>; 2] {
        if cold.is_empty() {
            return [cold.clone(), cold];
        }
        let cursor = self.control.read(class.cursor_word()) as usize;
        let start = if cold.contains(&cursor) { cursor } else { cold.start };
        let end = cold.end.min(start + CELL_PROBES);
        [start..end, cold.start..start.min(cold.start + CELL_PROBES - (end - start))]
    }

    fn take_free(&self, class: Class, indices: Range<usize>) -> Result<Option<Cell<'_>>> {
        for index in indices {
            let cell = self.cell(CellId { class, index })?;
            let state = cell.state();
            if matches!(state.used_as(), Use::Free | Use::Warm | Use::Aged)
                && cell.count_pins() == 0
                && cell.replace(state, state.taken(Use::Owned, self.id))
            {
                return Ok(Some(cell));
            }
        }
        Ok(None)
    }

    /// Makes sure that the cell exists and is counted.
    #[cold]
    fn add_cell(&self, id: CellId) -> Result<()> {
        let (class, extent) = (id.class, id.place().0);
        if id.index >= class.max_cells() {
            let text = format_args!(
                "the channel holds its most of {} pieces of {} bytes; receive or drop some messages, \
                 or finish some jobs",
                id.index,
                class.size()
            );
            return Err(Error::new(ErrorKind::LimitReached, text));
        }
        while self.control.read(class.extent_word(extent)) == 0 {
            let start = self.control.read(header::FILE_END);
            let len = extent_len(class, extent).checked_next_multiple_of(page_size());
            let end = len.and_then(|len| (start as usize).checked_add(len)).filter(|_| start > 0);
            let end = end.ok_or_else(|| Error::corrupt("a file of an impossible length"))?;
            self.file.grow(end)?;
            // The loser of the second swap wastes only offsets, which have no pages.
            if self.control.replace(header::FILE_END, start, end as u64) {
                self.control.replace(class.extent_word(extent), 0, start);
            }
        }
        self.control.change(class.count_word(), |used| used.max(id.index as u64 + 1));
        Ok(())
    }

    /// Takes and frees a cell that nobody has a use for, unless its state has changed.
    pub(super) fn reclaim(&self, cell: Cell<'_>, state: State) {
        if cell.replace(state, state.taken(Use::Owned, self.id)) {
            cell.free();
        }
    }

    /// Removes a pin, and gives back the pages of a free cell that only the pin has kept. If the cell
    /// is freed at the same moment, that is left to the aging.
    pub(super) fn unpin(&self, cell: Cell<'_>, keeper: u32) {
        cell.unpin(keeper);
        if cell.id.index >= warm_cells(cell.id.class)
            && let state = cell.state()
            && matches!(state.used_as(), Use::Warm | Use::Aged)
        {
            self.reclaim(cell, state);
        }
    }

    /// Gives back the pages of the cells that have been unused since the last call.
    pub(super) fn age_cells(&self) -> Result<()> {
        for class in Class::all() {
            let may_have_pages = if class.is_long() { usize::MAX } else { warm_cells(class) };
            for index in 0..self.cells_used(class).min(may_have_pages) {
                let cell = self.cell(CellId { class, index })?;
                let state = cell.state();
                match state.used_as() {
                    Use::Warm => _ = cell.replace(state, state.turned(Use::Aged)),
                    Use::Aged if cell.replace(state, state.taken(Use::Owned, self.id)) => {
                        cell.free_with_pages();
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

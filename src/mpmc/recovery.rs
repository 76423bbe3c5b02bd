//! What the living do about the dead, and about memory that has gone unused.
//!
//! Members take turns to ask the kernel who still lives. Whoever finds a dead member offers its jobs,
//! frees its other cells, its pins and its lane, and clears its entry last. Each step is a compare-and-swap
//! from a value that names the dead member. So several may do this at once, and if one is killed or
//! stopped halfway, the next does it all again.

use super::member::{Member, Want};
use super::words::Words;
use super::writer::Writer;
use crate::error::Result;
use crate::sys::clock;
use crate::trace::trace;
use crate::tuning::{CELL_AGING_PERIOD, MAINTENANCE_PERIOD, MEMBERS_PER_CHECK};
use crate::wire::mpmc::{CellId, Class, Use, header, lane, member, member_entry};

impl Member {
    /// Does the channel's periodic work, unless some member has done it lately.
    pub(super) fn maintain(&self) {
        self.keeper.get().inspect(|keeper| _ = keeper.sweep(self));
        if self.takes_turn(header::LAST_CHECK, MAINTENANCE_PERIOD / 2) {
            let used = self.members_used();
            let first = (self.control.read(header::NEXT_TO_CHECK) as usize).min(used);
            let end = used.min(first + MEMBERS_PER_CHECK);
            self.control.change(header::NEXT_TO_CHECK, |_| if end < used { end as u64 } else { 0 });
            self.recover_the_dead(first..end);
            if self.takes_turn(header::LAST_AGING, CELL_AGING_PERIOD) {
                // What cannot be mapped now is aged the next time.
                let _ = self.age_cells();
                (0..self.lanes_used()).for_each(|index| _ = Writer::shrink_unused(self, index));
            }
        }
    }

    /// For a member whose half is gone, and whose messages or buffers live on. They keep the whole
    /// file, and there may be nobody left to do the periodic work.
    pub(super) fn release_unused_memory(&self) {
        self.half_is_gone.get_or_init(|| ());
        self.recover_the_dead(0..self.members_used());
        // A cell loses its pages when it is aged for the second time.
        let _ = self.age_cells().and_then(|()| self.age_cells());
    }

    /// Members in other time namespaces have other clocks, and then only work more often.
    fn takes_turn(&self, word: usize, period: u64) -> bool {
        let (last, now) = (self.control.read(word), clock::coarse());
        now.abs_diff(last) >= period && self.control.replace(word, last, now)
    }

    pub(super) fn recover_the_dead(&self, entries: impl Iterator<Item = usize>) {
        for word in entries.map(|index| member_entry(index) + member::STATE) {
            let id = (self.control.read(word) >> 32) as u32;
            if id != 0 && id != self.id && !self.file.is_locked(id) {
                // After a failure the entry stays, so this or another member tries again.
                let _ = self.recover(word, id);
            }
        }
    }

    #[cold]
    fn recover(&self, word: usize, dead: u32) -> Result<()> {
        // This is read after the death, so the count of jobs is final.
        let entry = self.control.read(word);
        if (entry >> 32) as u32 != dead {
            return Ok(());
        }
        trace!(WARN, "member of a channel died", member = dead, jobs = entry as u32);
        // After this, every claim that it has won is a job.
        self.lanes().try_for_each(|lane| lane.confirm_claim())?;
        for class in Class::all() {
            for index in 0..self.cells_used(class) {
                let cell = self.cell(CellId { class, index })?;
                cell.pins().iter().filter(|&&id| id == dead).for_each(|_| self.unpin(cell, dead));
                let state = cell.state();
                match state.used_as() {
                    // It may have died between moving a head and freeing the segment behind it.
                    Use::Segment => self.retire_segment(cell),
                    _ if state.owner() != dead => {}
                    Use::Owned => self.reclaim(cell, state),
                    Use::Job => _ = cell.replace(state, state.turned(Use::Offered)),
                    _ => {}
                }
            }
        }
        self.lanes().for_each(|lane| _ = lane.replace(lane::OWNER, dead.into(), 0));
        if entry as u32 > 0 {
            self.announce_offer();
        }
        self.control.replace(word, entry, 0);
        self.wake(Want::End);
        Ok(())
    }
}

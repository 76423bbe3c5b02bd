//! Writing this rank's slot, reading the others', and mapping the scratch that holds the long ones.

use crate::config::HugePages;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::group::allocation::stop_at_departure;
use crate::id::PeerId;
use crate::rma::{Access, Key, Memory, Region};
use crate::sys::Mapping;
use crate::tuning::SLOT_PREFETCH;
use crate::wire::LINE;
use crate::wire::board::{Collective, Note};
use crate::wire::scratch::{self, Layout};

/// The scratch of every rank. A group has none until a collective needs it.
#[derive(Default)]
pub(in crate::group) struct Scratch {
    /// This rank's. It stays after a failure too, since a rank that is late may still fetch it.
    region: Option<Region>,
    /// By rank. It is empty unless all ranks have mapped all.
    mappings: Vec<Mapping>,
}

impl Scratch {
    #[inline(always)]
    pub(super) fn is_mapped(&self) -> bool {
        !self.mappings.is_empty()
    }
}

impl Group {
    #[inline(always)]
    fn slots_of(&self, rank: usize, layout: Layout) -> &Mapping {
        if layout.is_on_board() { &self.members[rank].board } else { &self.scratch.mappings[rank] }
    }

    #[inline(always)]
    fn own_slots(&self, layout: Layout) -> &Mapping {
        if layout.is_on_board() { &self.board } else { &self.scratch.mappings[self.rank] }
    }

    /// Fills a lane of this rank's slot for the next round.
    ///
    /// # Safety
    /// This rank has passed the last round that it entered, and the bytes are at most a piece.
    #[inline(always)]
    pub(super) unsafe fn write_lane(&self, layout: Layout, lane: usize, bytes: &[u8]) {
        // SAFETY: every rank finished with this memory before it entered the round just passed.
        unsafe { self.own_slots(layout).write(layout.offset(self.round + 1, lane), bytes) };
    }

    /// A lane of this rank's slot for the next round, to be filled in place.
    ///
    /// # Safety
    /// As for [`write_lane`](Self::write_lane), and there is no other reference to the lane.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn lane_mut(&self, layout: Layout, lane: usize, len: usize) -> &mut [u8] {
        // SAFETY: as in `write_lane`.
        unsafe { self.own_slots(layout).slice_mut(layout.offset(self.round + 1, lane), len) }
    }

    /// What `rank` wrote to a lane for the round that this rank has just passed.
    ///
    /// # Safety
    /// This rank has passed the last round that it entered, and `len` is at most a piece.
    #[inline(always)]
    pub(super) unsafe fn lane(
        &self,
        rank: usize,
        layout: Layout,
        lane: usize,
        len: usize,
    ) -> &[u8] {
        // SAFETY: its rank writes it again only after this one has entered the next round, which
        // the borrow of `self` rules out.
        unsafe { self.slots_of(rank, layout).slice(layout.offset(self.round, lane), len) }
    }

    /// Takes the first lines of the next slot from the other cores, in case the next call is like
    /// this one.
    #[inline(always)]
    pub(super) fn prefetch_slot(&self, layout: Layout) {
        if !layout.is_on_board() {
            let (slots, start) = (self.own_slots(layout), layout.offset(self.round + 1, 0));
            for at in (0..layout.piece().min(SLOT_PREFETCH)).step_by(LINE) {
                slots.line(start + at).fetch_for_write();
            }
        }
    }

    /// Makes a scratch and maps all the others', on every rank or on none.
    pub(super) fn map_scratch(&mut self) -> Result<()> {
        let own = self.expose_scratch();
        let mut note = Note::default();
        if let Some(region) = &self.scratch.region {
            note.key = bytemuck::pod_read_unaligned(region.key().as_bytes());
        }
        let notes = self.agree(Collective::Scratch, note, own.as_ref().err().cloned())?;
        let (own, own_rank) = (own?, self.rank);
        let map = |(rank, note)| {
            if rank == own_rank { Ok(own.clone()) } else { self.fetch_scratch(rank, note) }
        };
        let mappings: Result<Vec<_>> = notes.iter().enumerate().map(map).collect();
        // If a departure has ended a fetch, this round is not entered, and reports the departure.
        self.agree(Collective::Scratch, Note::default(), mappings.as_ref().err().cloned())?;
        self.scratch.mappings = mappings?;
        Ok(())
    }

    fn expose_scratch(&mut self) -> Result<Mapping> {
        let memory = Memory::shared_in(scratch::LEN, HugePages::Never)?.lingering();
        let mapping = memory.mapping().expect("the memory is shared").clone();
        self.scratch.region = Some(self.endpoint.expose(memory, Access::all())?);
        Ok(mapping)
    }

    fn fetch_scratch(&mut self, rank: usize, note: &Note) -> Result<Mapping> {
        let peer = PeerId::rank(rank);
        let corrupt = || Error::corrupt("a scratch that is too short, or not shared").about(peer);
        let key = Key::from_bytes(bytemuck::cast_slice(&note.key)).ok().filter(Key::is_shared);
        match self.endpoint.take_mapping(peer, &key.ok_or_else(corrupt)?, stop_at_departure) {
            Ok(mapping) if mapping.len() >= scratch::LEN => Ok(mapping),
            Ok(_) => Err(corrupt()),
            Err(error) => Err(self.explain(rank, error)),
        }
    }
}

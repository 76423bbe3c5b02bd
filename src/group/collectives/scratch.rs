//! Making and mapping the memory through which long data passes.

use crate::config::HugePages;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::group::allocation::stop_at_departure;
use crate::id::PeerId;
use crate::rma::{Access, Key, Memory, Region};
use crate::sys::Mapping;
use crate::wire::board::{Collective, Note};
use crate::wire::scratch;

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

    #[inline(always)]
    pub(super) fn of(&self, rank: usize) -> &Mapping {
        &self.mappings[rank]
    }
}

impl Group {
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

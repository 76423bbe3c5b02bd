//! Handing out the ids of peers, and explaining those that name no peer any more.
//!
//! An id is a *slot*, which a later peer may get again, and a *generation*, which counts its uses.

use std::collections::VecDeque;

use crate::error::{Error, ErrorKind};
use crate::id::PeerId;
use crate::tuning::RECENT_ENDS;

#[derive(Clone, Copy, Default)]
struct Slot {
    generation: u32,
    /// How the peer of this generation left.
    end: Option<ErrorKind>,
}

#[derive(Default)]
pub(super) struct Ids {
    /// A slot is never forgotten, since its generation tells old ids from new ones.
    slots: Vec<Slot>,
    free: Vec<u32>,
    recent_ends: VecDeque<(PeerId, Error)>,
}

impl Ids {
    /// The id of a new peer. A `fixed` id is a rank in a group. It has generation zero, and all fixed
    /// ids must be assigned before any other.
    pub(super) fn assign(&mut self, fixed: Option<PeerId>) -> PeerId {
        let slot = fixed.map(|id| id.slot).or_else(|| self.free.pop());
        let slot = slot.unwrap_or(self.slots.len() as u32);
        self.slots.resize(self.slots.len().max(slot as usize + 1), Slot::default());
        let generation = self.slots[slot as usize].generation + u32::from(fixed.is_none());
        self.slots[slot as usize] = Slot { generation, end: None };
        PeerId { slot, generation }
    }

    /// Records why a peer has left. Only the first call for a peer counts.
    pub(super) fn note_end(&mut self, id: PeerId, end: Error) {
        let slot = &mut self.slots[id.index()];
        if slot.end.is_none() {
            slot.end = Some(end.kind());
            if self.recent_ends.len() == RECENT_ENDS {
                self.recent_ends.pop_front();
            }
            self.recent_ends.push_back((id, end));
        }
    }

    /// Lets a later peer have the slot, unless that is fixed or its generations are used up.
    pub(super) fn release(&mut self, id: PeerId) {
        if (1..u32::MAX).contains(&id.generation) {
            self.free.push(id.slot);
        }
    }

    /// Why `id` names no peer.
    #[cold]
    pub(super) fn absence(&self, id: PeerId) -> Error {
        let unknown = "this endpoint has no such peer; use an id that it gave out";
        let long_gone =
            |kind| Error::new(kind, "it left some time ago; connect again to talk to it");
        match self.slots.get(id.index()) {
            Some(&Slot { generation, end: Some(kind) }) if generation == id.generation => {
                let recent = self.recent_ends.iter().rfind(|(gone, _)| *gone == id);
                recent.map_or_else(|| long_gone(kind), |(_, end)| end.clone())
            }
            Some(slot) if (1..slot.generation).contains(&id.generation) => {
                long_gone(ErrorKind::Closed)
            }
            _ => Error::new(ErrorKind::NotFound, unknown),
        }
        .about(id)
    }
}

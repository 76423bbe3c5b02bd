//! Things by peer, and the ids that name them.

use crate::error::{Error, ErrorKind};
use crate::id::PeerId;

/// At most one value for each slot, which only the id that it came with finds.
pub(super) struct Table<T>(Vec<Option<(PeerId, T)>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Table<T> {
    pub(super) fn insert(&mut self, id: PeerId, value: T) {
        if self.0.len() <= id.index() {
            self.0.resize_with(id.index() + 1, || None);
        }
        self.0[id.index()] = Some((id, value));
    }

    #[inline(always)]
    pub(super) fn get(&self, id: PeerId) -> Option<&T> {
        self.0.get(id.index())?.as_ref().filter(|(found, _)| *found == id).map(|(_, value)| value)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: PeerId) -> Option<&mut T> {
        self.0
            .get_mut(id.index())?
            .as_mut()
            .filter(|(found, _)| *found == id)
            .map(|(_, value)| value)
    }

    pub(super) fn remove(&mut self, id: PeerId) -> Option<T> {
        self.0.get_mut(id.index())?.take_if(|(found, _)| *found == id).map(|(_, value)| value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PeerId, &T)> {
        self.0.iter().flatten().map(|(id, value)| (*id, value))
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten().map(|(_, value)| value)
    }
}

/// Hands out ids, and remembers why the last peer in each slot left.
#[derive(Default)]
pub(super) struct Ids {
    slots: Vec<(u32, Option<Error>)>,
    free: Vec<u32>,
}

impl Ids {
    /// Keeps the first slots for the ranks of a group.
    pub(super) fn with_ranks(ranks: usize) -> Self {
        Self { slots: vec![(0, None); ranks], free: Vec::new() }
    }

    pub(super) fn next(&mut self) -> PeerId {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        let (generation, end) = &mut self.slots[slot as usize];
        (*generation, *end) = (*generation + 1, None);
        PeerId { slot, generation: *generation }
    }

    pub(super) fn note_end(&mut self, id: PeerId, end: Error) {
        self.slots[id.index()].1.get_or_insert(end);
    }

    /// A slot whose generations are used up is not used again.
    pub(super) fn release(&mut self, id: PeerId) {
        if id.as_rank().is_none() && id.generation < u32::MAX {
            self.free.push(id.slot);
        }
    }

    /// Why `id` names no peer.
    #[cold]
    pub(super) fn absence(&self, id: PeerId) -> Error {
        match self.slots.get(id.index()) {
            Some((generation, Some(end))) if *generation == id.generation => end.clone(),
            Some((generation, _)) if (1..*generation).contains(&id.generation) => {
                Error::new(ErrorKind::Closed, "it left some time ago; connect again to talk to it")
            }
            _ => Error::new(
                ErrorKind::NotFound,
                "this endpoint has no such peer; use an id that it gave out",
            ),
        }
        .about(id)
    }
}

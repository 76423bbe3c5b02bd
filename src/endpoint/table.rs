//! Collections that are keyed by peer. A *slot* is the index in a peer's id, which a later peer may
//! get again.

use std::collections::BTreeSet;

use crate::id::PeerId;
use crate::shrink::Shrink;

const VACANT: u32 = u32::MAX;

/// A map from peers to values that finds, adds and removes in constant time. It has at most one
/// value for each slot, which an earlier or later peer with that slot does not find.
///
/// The values lie side by side, so a slot whose peer has left costs only its position.
pub(super) struct Table<T> {
    /// For each slot, the position of its entry.
    positions: Vec<u32>,
    entries: Vec<(PeerId, T)>,
}

pub(super) type PeerSet = Table<()>;

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { positions: Vec::new(), entries: Vec::new() }
    }
}

impl<T> Table<T> {
    /// Replaces whatever the slot has.
    pub(super) fn insert(&mut self, id: PeerId, value: T) {
        if self.positions.len() <= id.index() {
            self.positions.resize(id.index() + 1, VACANT);
        }
        match self.positions[id.index()] {
            VACANT => {
                self.positions[id.index()] = self.entries.len() as u32;
                self.entries.push((id, value));
            }
            position => self.entries[position as usize] = (id, value),
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, id: PeerId) -> Option<&T> {
        let (found, value) = self.entries.get(*self.positions.get(id.index())? as usize)?;
        (*found == id).then_some(value)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: PeerId) -> Option<&mut T> {
        let (found, value) = self.entries.get_mut(*self.positions.get(id.index())? as usize)?;
        (*found == id).then_some(value)
    }

    pub(super) fn contains(&self, id: PeerId) -> bool {
        self.get(id).is_some()
    }

    /// The last entry takes the position of the one that is removed.
    pub(super) fn remove(&mut self, id: PeerId) -> Option<T> {
        self.get(id)?;
        let position = std::mem::replace(&mut self.positions[id.index()], VACANT);
        let (_, value) = self.entries.swap_remove(position as usize);
        if let Some((moved, _)) = self.entries.get(position as usize) {
            self.positions[moved.index()] = position;
        }
        self.entries.shrink_if_sparse();
        Some(value)
    }

    /// The entries that stay keep their order.
    pub(super) fn retain(&mut self, mut stays: impl FnMut(PeerId) -> bool) {
        let mut kept = 0;
        self.entries.retain(|&(id, _)| {
            let stays = stays(id);
            self.positions[id.index()] = if stays { kept } else { VACANT };
            kept += u32::from(stays);
            stays
        });
        self.entries.shrink_if_sparse();
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub(super) fn id_at(&self, position: usize) -> Option<PeerId> {
        self.entries.get(position).map(|(id, _)| *id)
    }

    /// One more than the highest slot that it has ever had.
    #[inline(always)]
    pub(super) fn slots(&self) -> usize {
        self.positions.len()
    }

    pub(super) fn id_in_slot(&self, slot: usize) -> Option<PeerId> {
        self.id_at(*self.positions.get(slot)? as usize)
    }

    #[inline(always)]
    pub(super) fn ids(&self) -> impl Iterator<Item = PeerId> {
        self.entries.iter().map(|(id, _)| *id)
    }

    /// They are in the order of their insertion, unless one has been removed.
    #[inline(always)]
    pub(super) fn entries(&self) -> &[(PeerId, T)] {
        &self.entries
    }

    pub(super) fn in_slot_order(&self) -> impl Iterator<Item = &(PeerId, T)> {
        self.positions.iter().filter_map(|&at| self.entries.get(at as usize))
    }
}

/// A set of peers that take turns. One that is added again comes after all the others.
#[derive(Default)]
pub(super) struct Rotation {
    members: BTreeSet<PeerId>,
    /// The turns go round by slot, and this one is next.
    next: u32,
}

impl Rotation {
    pub(super) fn add(&mut self, id: PeerId) {
        self.members.insert(id);
    }

    /// Takes out the peer whose turn it is.
    pub(super) fn pop(&mut self) -> Option<PeerId> {
        let next = PeerId::from_bits(self.next.into());
        let id = *self.members.range(next..).next().or(self.members.first())?;
        self.next = id.slot + 1;
        self.members.take(&id)
    }

    pub(super) fn take(&mut self, most: usize) -> impl Iterator<Item = PeerId> {
        std::iter::from_fn(|| self.pop()).take(most)
    }

    pub(super) fn remove(&mut self, id: PeerId) {
        self.members.remove(&id);
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }
}

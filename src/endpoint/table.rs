//! Values by peer, and sets and queues of peers. Each finds, adds and removes in constant time.

use std::collections::VecDeque;

use super::shrink::Shrink;
use crate::id::PeerId;

const VACANT: u32 = u32::MAX;

/// At most one value for each slot, which only the id that it came with finds.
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

    #[inline(always)]
    pub(super) fn ids(&self) -> impl Iterator<Item = PeerId> {
        self.entries.iter().map(|(id, _)| *id)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, value)| value)
    }

    pub(super) fn in_slot_order(&self) -> impl Iterator<Item = (PeerId, &T)> {
        let entries = self.positions.iter().filter_map(|&at| self.entries.get(at as usize));
        entries.map(|(id, value)| (*id, value))
    }
}

/// Peers that wait for their turn, each at most once.
#[derive(Default)]
pub(super) struct PeerQueue {
    /// It may also hold peers that have been removed.
    order: VecDeque<PeerId>,
    members: PeerSet,
}

impl PeerQueue {
    pub(super) fn push(&mut self, id: PeerId) {
        if !self.members.contains(id) {
            self.members.insert(id, ());
            self.order.push_back(id);
        }
    }

    pub(super) fn pop(&mut self) -> Option<PeerId> {
        let id = std::iter::from_fn(|| self.order.pop_front())
            .find(|&id| self.members.remove(id).is_some());
        self.order.shrink_if_sparse();
        id
    }

    pub(super) fn remove(&mut self, id: PeerId) {
        if self.members.remove(id).is_some() && self.order.len() > 2 * self.members.len() {
            self.order.retain(|&id| self.members.contains(id));
            self.order.shrink_if_sparse();
        }
    }

    pub(super) fn contains(&self, id: PeerId) -> bool {
        self.members.contains(id)
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }
}

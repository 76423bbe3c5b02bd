//! The bitmap in which peers say that they have sent something, so that an endpoint with many busy
//! peers need neither poll each nor be rung.
//!
//! A peer commits, fences and sets its bit if that is clear. The endpoint clears the bit, fences and
//! polls that peer (`SYNC: sleep`). So it sees the message, or the bit is set again.
//!
//! Before a sleep, the endpoint marks itself as asleep, fences and reads the bits. A peer that has set
//! a bit fences and reads that mark (`SYNC: hint`). So the endpoint sees the bit, or the peer rings.
//!
//! Any peer can write all of this, so it is only a hint. While peers give hints, the endpoint's sleeps
//! are short, and its maintenance polls those peers whatever their bits say.

use super::table::PeerSet;
use crate::id::PeerId;
use crate::sys::Mapping;
use crate::sys::sync::{Ordering, fence};
use crate::wire::hints::{ASLEEP, BITS, Wish, word_of};

pub(super) struct Hints {
    directory: Mapping,
    /// The peers that have been asked for hints. Those whose slots are `BITS` apart share a bit.
    peers: PeerSet,
    is_asleep: bool,
}

impl Hints {
    pub(super) fn new(directory: Mapping) -> Self {
        Self { directory, peers: PeerSet::default(), is_asleep: false }
    }

    #[inline(always)]
    pub(super) fn peers(&self) -> &PeerSet {
        &self.peers
    }

    /// Returns what to ask that peer for.
    pub(super) fn add(&mut self, id: PeerId) -> Wish {
        self.peers.insert(id, ());
        Wish::Hints(id.index() % BITS)
    }

    /// Returns whether that peer had been asked for hints.
    pub(super) fn remove(&mut self, id: PeerId) -> bool {
        self.peers.remove(id).is_some()
    }

    /// The first bit of each word that has one set.
    fn marked_words(&self) -> impl Iterator<Item = usize> {
        let words = (0..self.peers.slots().min(BITS)).step_by(64);
        words.filter(|&bit| self.directory.load(word_of(bit)) != 0)
    }

    #[inline(always)]
    pub(super) fn are_set(&self) -> bool {
        !self.peers.is_empty() && self.marked_words().next().is_some()
    }

    /// Asks for a bell with each hint, until the next one is taken. Returns whether no bit is set.
    pub(super) fn arm(&mut self) -> bool {
        if !self.peers.is_empty() {
            self.is_asleep = true;
            self.directory.store(ASLEEP, 1, Ordering::Relaxed);
            fence(Ordering::SeqCst); // SYNC: hint
        }
        !self.are_set()
    }

    /// Clears the bits, and adds their peers to `hinted`.
    pub(super) fn take(&mut self, hinted: &mut Vec<PeerId>) {
        if self.is_asleep && self.are_set() {
            self.is_asleep = false;
            self.directory.store(ASLEEP, 0, Ordering::Relaxed);
        }
        for first in self.marked_words() {
            let mut bits = self.directory.swap(word_of(first), 0, Ordering::Relaxed);
            fence(Ordering::SeqCst); // SYNC: sleep
            while bits != 0 {
                let slots =
                    (first + bits.trailing_zeros() as usize..self.peers.slots()).step_by(BITS);
                hinted.extend(slots.filter_map(|slot| self.peers.id_in_slot(slot)));
                bits &= bits - 1;
            }
        }
    }
}

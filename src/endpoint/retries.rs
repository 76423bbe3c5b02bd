//! Peers whose work has failed for lack of memory or descriptors. No event tells when those are
//! available again, so the work is retried after a delay.

use super::table::Rotation;
use crate::id::PeerId;
use crate::sys::{Deadline, MODEL};
use crate::tuning::RETRIES_AT_ONCE;

#[derive(Default)]
pub(super) struct Retries {
    peers: Rotation,
    /// When the next of them are due.
    due: Option<Deadline>,
}

impl Retries {
    pub(super) fn add(&mut self, id: PeerId) {
        if self.is_empty() {
            self.due = Some(Deadline::retry());
        }
        self.peers.add(id);
    }

    pub(super) fn remove(&mut self, id: PeerId) {
        self.peers.remove(id);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.peers.len() == 0
    }

    /// Takes out the peers whose turn has come.
    pub(super) fn take_due(&mut self) -> Vec<PeerId> {
        if self.is_empty() || !MODEL && self.due.is_some_and(|due| !due.has_passed()) {
            return Vec::new();
        }
        self.due = Some(Deadline::retry());
        self.peers.take(RETRIES_AT_ONCE).collect()
    }
}

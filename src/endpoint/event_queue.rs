//! The events that wait for `progress`. Messages are not among them: they wait in their rings.

use std::collections::{BTreeSet, VecDeque};

use super::Event;
use crate::id::PeerId;
use crate::shrink::Shrink;
use crate::tuning::MOST_REFUSALS;

#[derive(Default)]
pub(super) struct EventQueue {
    /// A withdrawn `Joined` event stays here, and `pop` skips it. At most half of the events are
    /// such.
    events: VecDeque<Event<'static>>,
    /// The peers whose join is still to be reported.
    joins: BTreeSet<PeerId>,
    withdrawn: usize,
    refusals: usize,
    /// An event has been added since the last call of `take_is_fresh`.
    is_fresh: bool,
}

impl EventQueue {
    pub(super) fn push(&mut self, event: Event<'static>) {
        match event {
            Event::Joined(id) => _ = self.joins.insert(id),
            Event::Refused(_) if self.refusals == MOST_REFUSALS => return,
            Event::Refused(_) => self.refusals += 1,
            _ => {}
        }
        self.events.push_back(event);
        self.is_fresh = true;
    }

    /// Whether events are waiting, and one has been added since the last call of this.
    pub(super) fn take_is_fresh(&mut self) -> bool {
        std::mem::take(&mut self.is_fresh) && !self.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Event<'static>> {
        loop {
            match self.events.pop_front()? {
                Event::Joined(id) if !self.joins.remove(&id) => self.withdrawn -= 1,
                event => {
                    self.refusals -= usize::from(matches!(event, Event::Refused(_)));
                    self.compact();
                    return Some(event);
                }
            }
        }
    }

    /// Takes back a peer's join, unless that has been reported.
    pub(super) fn withdraw_join(&mut self, id: PeerId) {
        if self.joins.remove(&id) {
            self.withdrawn += 1;
            self.compact();
        }
    }

    fn compact(&mut self) {
        if 2 * self.withdrawn > self.events.len() {
            self.events
                .retain(|event| !matches!(event, Event::Joined(id) if !self.joins.contains(id)));
            self.withdrawn = 0;
        }
        self.events.shrink_if_sparse();
    }

    pub(super) fn len(&self) -> usize {
        self.events.len() - self.withdrawn
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }
}

//! The logs of topics, which hold a pool's buffers for subscribers that may still come to read them.
//!
//! A log gives buffers up when its pool asks. It then enters a loan in the pool's ledger for each
//! subscriber that still has one, and that subscriber's block in the log tells when the loan ends.

use std::sync::{Arc, PoisonError, Weak};

use super::{Buf, Pool, Shared, WeakPool};
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Mapping, lock};
use crate::wire::topic::{PINS, block, state};

/// Something that holds buffers which it can do without. The pool holds no lock while it calls this.
pub(crate) trait BufferHolder: Send + Sync {
    /// Gives up the buffers that nobody is going to ask for.
    fn release_unneeded(&self);

    /// Gives up the oldest buffer of a pool that is at its limit. Returns whether there was one.
    fn release_oldest(&self, pool: &WeakPool) -> bool;
}

/// The holders of one pool.
#[derive(Default)]
pub(super) struct Holders(std::sync::Mutex<Vec<Weak<dyn BufferHolder>>>);

impl Holders {
    fn list(&self) -> std::sync::MutexGuard<'_, Vec<Weak<dyn BufferHolder>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn all(&self) -> Vec<Arc<dyn BufferHolder>> {
        self.list().iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn release_unneeded(&self) {
        self.all().iter().for_each(|holder| holder.release_unneeded());
    }
}

impl Shared {
    /// Takes buffers from its holders, in turn, until the limit allows `cost` more bytes.
    pub(super) fn press_holders(&self, cost: usize) {
        let mut holders = self.holders.all();
        while !holders.is_empty() && !lock(&self.store.space).allows(cost) {
            holders.retain(|holder| holder.release_oldest(&self.this));
            lock(&self.ledgers).sweep_thoroughly();
        }
    }
}

impl Pool {
    pub(crate) fn add_holder(&self, holder: Weak<dyn BufferHolder>) {
        let mut holders = self.0.holders.list();
        holders.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&holder));
        holders.push(holder);
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.0.store.bell.is_some()
    }

    /// Has those who wait for memory look again, since a holder can now give up another buffer.
    pub(crate) fn wake_waiters(&self) {
        if self.has_limit() {
            self.0.store.change(|_| ());
        }
    }
}

impl WeakPool {
    /// Whether the buffer is this pool's.
    pub(crate) fn has(&self, buffer: &Buf) -> bool {
        buffer.own_pool().is_some_and(|pool| self.0.as_ptr() == Arc::as_ptr(&pool.0))
    }
}

/// One subscriber's words in a publisher's log. Offsets are those of [`block`].
#[derive(Clone)]
pub(crate) struct SubscriberBlock {
    log: Mapping,
    start: usize,
}

impl SubscriberBlock {
    pub(crate) fn new(log: Mapping, start: usize) -> Self {
        Self { log, start }
    }

    pub(crate) fn log(&self) -> &Mapping {
        &self.log
    }

    /// Where a word lies in the log.
    pub(crate) fn offset(&self, word: usize) -> usize {
        self.start + word
    }

    #[cfg_attr(fastbox_loom, track_caller)]
    pub(crate) fn load(&self, word: usize) -> u64 {
        self.log.load(self.start + word)
    }

    #[cfg_attr(fastbox_loom, track_caller)]
    pub(crate) fn store(&self, word: usize, value: u64, ordering: Ordering) {
        self.log.store(self.start + word, value, ordering);
    }

    /// Makes it ready for another subscriber. The last one has hung up.
    pub(crate) fn clear(&self) {
        for word in (0..block::PINS + 8 * PINS).step_by(8).filter(|&word| self.load(word) != 0) {
            // Relaxed: the next hello publishes these.
            self.store(word, 0, Ordering::Relaxed);
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.load(block::STATE) == state::OPEN
    }

    /// The subscriber's position or its next message. It is `u64::MAX` once that reads no more.
    pub(crate) fn progress(&self, word: usize) -> u64 {
        let progress = if self.is_open() { self.load(word) } else { u64::MAX };
        fence(Ordering::Acquire); // SYNC: topic-position
        progress
    }

    /// Whether the subscriber has yet to pass this message.
    pub(crate) fn wants(&self, number: u64) -> bool {
        self.progress(block::NEXT) <= number
    }

    /// The messages whose buffers it holds.
    pub(crate) fn pins(&self) -> Vec<u64> {
        let is_gone = self.load(block::STATE) == state::FREE;
        let used = if is_gone { 0 } else { self.load(block::PINS_USED).min(PINS as u64) };
        let pins = (0..used as usize).map(|index| self.load(block::PINS + 8 * index));
        let pins = pins.filter(|&number| number != 0).collect();
        fence(Ordering::Acquire); // SYNC: topic-unpin
        pins
    }

    /// A subscriber pins a buffer before it passes the message, so the two are read the other way round.
    pub(super) fn is_done_with(&self, number: u64) -> bool {
        !self.wants(number) && !self.pins().contains(&number)
    }
}

//! The owner's side: which regions there are, and who may be inside them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::action::Action;
use super::memory::Pages;
use super::{Access, Key, Memory};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Segments;
use crate::sys::process::{Creator, random};
use crate::sys::sync::{Mutex, Ordering, fence};
use crate::sys::{Mapping, SharedFile, Volatile, lock, page_size};
use crate::wire::key::{DIRECTORY_LEN, SHARED, SLOTS, entry};
use crate::wire::segment::INSIDE;

#[derive(Clone)]
pub(super) struct Listing {
    pub(super) key: Key,
    pub(super) base: Volatile,
    pub(super) pages: Option<Pages>,
}

/// An endpoint and its regions share this. The regions may outlive the endpoint.
pub(crate) struct Directory {
    file: Arc<SharedFile>,
    mapping: Mapping,
    state: Mutex<State>,
    pub(super) creator: Creator,
}

#[derive(Default)]
struct State {
    listings: Vec<Option<Listing>>,
    free: Vec<usize>,
    last_generation: u64,
    /// Each peer, by a number of its own.
    accessors: BTreeMap<u64, Segments>,
    last_accessor: u64,
    /// Those that were inside when the owner closed on them.
    dismissed: Vec<Segments>,
    /// Memory that was dropped while a peer was inside.
    deferred: Vec<Deferred>,
}

struct Deferred {
    slot: usize,
    memory: Memory,
    /// Nobody enters a region that is unlisted, so only these peers need another look.
    inside: Vec<Segments>,
}

fn mark(accessor: &Segments) -> u64 {
    let mark = accessor.peer.load(INSIDE);
    fence(Ordering::Acquire); // SYNC: leave
    mark
}

fn is_inside(accessor: &Segments, slot: usize) -> bool {
    mark(accessor) == slot as u64 + 1 && !accessor.socket.has_hung_up()
}

fn is_inside_any(accessor: &Segments) -> bool {
    mark(accessor) != 0 && !accessor.socket.has_hung_up()
}

impl State {
    fn inside(&self, slot: usize) -> impl Iterator<Item = &Segments> {
        let accessors = self.accessors.values().chain(&self.dismissed);
        accessors.filter(move |accessor| is_inside(accessor, slot))
    }

    fn sweep(&mut self) {
        self.dismissed.retain(is_inside_any);
        self.deferred.retain_mut(|Deferred { slot, inside, .. }| {
            inside.retain(|accessor| is_inside(accessor, *slot));
            self.free.extend(inside.is_empty().then_some(*slot));
            !inside.is_empty()
        });
    }
}

impl Directory {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let file = SharedFile::create(
            c"fastbox-directory",
            DIRECTORY_LEN.next_multiple_of(page_size()),
            None,
        )?;
        // The upper half of the numbers is room to count in.
        let state = State {
            last_generation: random().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1,
            ..State::default()
        };
        Ok(Arc::new(Self {
            mapping: file.map_writable()?,
            file: Arc::new(file),
            state: Mutex::new(state),
            creator: Creator::current(),
        }))
    }

    pub(crate) fn file(&self) -> &Arc<SharedFile> {
        &self.file
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub(super) fn add_accessor(&self, segments: Segments) -> u64 {
        let mut state = lock(&self.state);
        let number = state.last_accessor + 1;
        state.last_accessor = number;
        state.accessors.insert(number, segments);
        number
    }

    /// Follows the goodbye to that peer and its fence (`SYNC: revoke`), so it enters no more.
    pub(super) fn dismiss_accessor(&self, number: u64) {
        let mut state = lock(&self.state);
        let accessor = state.accessors.remove(&number);
        state.dismissed.extend(accessor.filter(is_inside_any));
        // The endpoint may be going, and would then not sweep again.
        if state.accessors.is_empty() {
            state.sweep();
        }
    }

    pub(super) fn list(&self, memory: &Memory, access: Access) -> Result<Key> {
        self.creator.check()?;
        let pages = memory.pages()?;
        let mut state = lock(&self.state);
        state.sweep();
        let slot = state.free.pop().unwrap_or(state.listings.len());
        if slot == SLOTS {
            let text = format!(
                "an endpoint exposes at most {SLOTS} regions at once; drop some, or expose larger ones"
            );
            return Err(Error::new(ErrorKind::LimitReached, text));
        }
        state.last_generation += 1;
        let flags = u64::from(access.to_bits()) | if pages.is_some() { SHARED } else { 0 };
        let words = [
            state.last_generation,
            memory.base.0.expose_provenance() as u64,
            memory.len() as u64,
            flags,
        ];
        for (index, &word) in words.iter().enumerate().skip(1) {
            self.mapping.store(entry(slot) + 8 * index, word, Ordering::Relaxed);
        }
        self.mapping.store(entry(slot), words[0], Ordering::Release); // SYNC: listing
        let key = Key::new(slot, words);
        if slot == state.listings.len() {
            state.listings.push(None);
        }
        state.listings[slot] = Some(Listing { key, base: memory.base, pages });
        Ok(key)
    }

    /// From here on, nobody enters the region.
    pub(super) fn unlist(&self, slot: usize) {
        lock(&self.state).listings[slot] = None;
        self.mapping.store(entry(slot), 0, Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: revoke
    }

    /// Frees the slot of a region that is unlisted, unless a peer is still inside.
    pub(super) fn try_free(&self, slot: usize) -> bool {
        let mut state = lock(&self.state);
        let is_empty = state.inside(slot).next().is_none();
        state.free.extend(is_empty.then_some(slot));
        is_empty
    }

    /// Frees the slot and the memory of a region that is unlisted, once no peer is inside.
    pub(super) fn free_later(&self, slot: usize, memory: Memory) {
        let mut state = lock(&self.state);
        let inside = state.inside(slot).cloned().collect();
        state.deferred.push(Deferred { slot, memory, inside });
        state.sweep();
    }

    /// Returns whether anything is still deferred.
    pub(super) fn tidy(&self) -> bool {
        let mut state = lock(&self.state);
        state.sweep();
        !state.deferred.is_empty() || !state.dismissed.is_empty()
    }

    /// Runs `work` on a region, which is not revoked meanwhile. `None` if it has been.
    pub(super) fn with<T>(
        &self,
        slot: usize,
        generation: u64,
        work: impl FnOnce(&Listing) -> T,
    ) -> Option<T> {
        let state = lock(&self.state);
        state
            .listings
            .get(slot)?
            .as_ref()
            .filter(|listing| listing.key.generation() == generation)
            .map(work)
    }

    /// Acts for a peer, which has made the same checks.
    pub(super) fn act(
        &self,
        slot: usize,
        generation: u64,
        offset: usize,
        action: Action,
    ) -> Result<Option<u64>> {
        let act = |Listing { key, base, .. }: &Listing| {
            if !action.is_allowed(offset, (base.0.addr(), key.len()), key.access()) {
                return Err(Error::corrupt("a request that its key does not allow"));
            }
            // SAFETY: just checked, and the lock keeps the region.
            Ok(unsafe { action.apply(base.at(offset)) })
        };
        self.with(slot, generation, act).transpose()
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if !self.creator.is_forked() {
            let mut state = lock(&self.state);
            state.sweep();
            // A peer is stopped inside, and may write there at any later time.
            state.deferred.drain(..).for_each(|deferred| std::mem::forget(deferred.memory));
        }
    }
}

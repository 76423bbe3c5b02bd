//! The owner's list of its regions, and of the peers that may be inside them.
//!
//! A peer is *inside* a region while it copies from or to it, and shows that by a mark in its own
//! segment. The memory of a region is freed only when it is unlisted and no peer is inside.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::memory::Pages;
use super::{Access, Action, Key, Memory};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::queue::Segments;
use crate::sys::process::{Creator, random};
use crate::sys::sync::{Mutex, Ordering, fence};
use crate::sys::{Mapping, SharedFile, Volatile, lock, page_size};
use crate::wire::hints;
use crate::wire::key::{SHARED, SLOTS, entry};
use crate::wire::request::ServiceRequest;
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
    creator: Creator,
}

#[derive(Default)]
struct State {
    listings: Vec<Option<Listing>>,
    free: Vec<usize>,
    last_generation: u64,
    peers: BTreeMap<PeerId, Segments>,
    /// Former peers that were inside a region when the owner closed the connection.
    dismissed: Vec<Segments>,
    /// Memory that was dropped while a peer was inside.
    deferred: Vec<Deferred>,
}

struct Deferred {
    slot: usize,
    memory: Memory,
    /// Nobody enters a region that is unlisted, so only these peers have to be checked again.
    inside: Vec<Segments>,
}

/// Whether a live peer is inside the region of `slot`, or with `None` inside any region.
fn is_inside(segments: &Segments, slot: Option<usize>) -> bool {
    let mark = segments.peer.load(INSIDE);
    fence(Ordering::Acquire); // SYNC: leave
    slot.map_or(mark != 0, |slot| mark == slot as u64 + 1) && !segments.socket.has_hung_up()
}

impl State {
    fn inside(&self, slot: usize) -> impl Iterator<Item = &Segments> {
        self.peers.values().chain(&self.dismissed).filter(move |it| is_inside(it, Some(slot)))
    }

    fn find(&self, slot: usize, generation: u64) -> Option<&Listing> {
        self.listings.get(slot)?.as_ref().filter(|listing| listing.key.generation() == generation)
    }

    /// Frees the memory of dropped regions that no peer is inside any more.
    fn sweep(&mut self) {
        self.dismissed.retain(|segments| is_inside(segments, None));
        self.deferred.retain_mut(|Deferred { slot, inside, .. }| {
            inside.retain(|segments| is_inside(segments, Some(*slot)));
            self.free.extend(inside.is_empty().then_some(*slot));
            !inside.is_empty()
        });
    }
}

impl Directory {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let len = (hints::START + hints::LEN).next_multiple_of(page_size());
        let file = Arc::new(SharedFile::create(c"fastbox-directory", len, None)?);
        // Generations start at a random number below 2^63, so counting up never overflows.
        let last_generation = random().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1;
        let state = Mutex::new(State { last_generation, ..State::default() });
        let mapping = file.map_writable()?;
        Ok(Arc::new(Self { file, mapping, state, creator: Creator::current() }))
    }

    pub(crate) fn file(&self) -> &Arc<SharedFile> {
        &self.file
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub(super) fn add_peer(&self, id: PeerId, segments: Segments) {
        lock(&self.state).peers.insert(id, segments);
    }

    /// The owner must have closed the connection and fenced (`SYNC: revoke`), so that the peer enters
    /// no region any more.
    pub(super) fn remove_peer(&self, id: PeerId) {
        if self.creator.is_forked() {
            return;
        }
        let mut state = lock(&self.state);
        let segments = state.peers.remove(&id);
        state.dismissed.extend(segments.filter(|segments| is_inside(segments, None)));
        // The endpoint may be being dropped, and would then not sweep again.
        if state.peers.is_empty() {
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
        let (base, len) = (memory.base(), memory.len());
        let words = [state.last_generation, base.0.expose_provenance() as u64, len as u64, flags];
        for (index, &word) in words.iter().enumerate().skip(1) {
            self.mapping.store(entry(slot) + 8 * index, word, Ordering::Relaxed);
        }
        self.mapping.store(entry(slot), words[0], Ordering::Release); // SYNC: listing
        let key = Key::new(slot, words);
        if slot == state.listings.len() {
            state.listings.push(None);
        }
        state.listings[slot] = Some(Listing { key, base, pages });
        Ok(key)
    }

    /// From here on, nobody enters the region.
    pub(super) fn unlist(&self, slot: usize) {
        lock(&self.state).listings[slot] = None;
        self.mapping.store(entry(slot), 0, Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: revoke
    }

    pub(super) fn is_vacant(&self, slot: usize) -> bool {
        lock(&self.state).inside(slot).next().is_none()
    }

    /// Frees the slot of a region that is unlisted and vacant.
    pub(super) fn free(&self, slot: usize) {
        lock(&self.state).free.push(slot);
    }

    /// Frees the slot and the memory of a region that is unlisted, once no peer is inside.
    pub(super) fn free_later(&self, slot: usize, memory: Memory) {
        let mut state = lock(&self.state);
        let inside = state.inside(slot).cloned().collect();
        state.deferred.push(Deferred { slot, memory, inside });
        state.sweep();
    }

    /// Frees the memory of dropped regions that no peer is inside any more. Returns whether there may
    /// be more to free later.
    pub(crate) fn reclaim(&self) -> bool {
        let mut state = lock(&self.state);
        state.sweep();
        !state.deferred.is_empty() || !state.dismissed.is_empty()
    }

    /// A region, unless it has been revoked.
    pub(super) fn find(&self, slot: usize, generation: u64) -> Option<Listing> {
        lock(&self.state).find(slot, generation).cloned()
    }

    /// Runs the action that a peer has requested. `None` if the region has been revoked.
    pub(super) fn serve(&self, request: ServiceRequest, action: Action) -> Result<Option<u64>> {
        let ServiceRequest { slot, generation, offset, .. } = request;
        let state = lock(&self.state);
        let Some(Listing { key, base, .. }) = state.find(slot, generation) else { return Ok(None) };
        // A correct peer has made the same check before it sent the request.
        if !action.is_allowed(offset, (base.0.addr(), key.len()), key.access()) {
            return Err(Error::corrupt("a request that its key does not allow"));
        }
        // SAFETY: the bounds have just been checked, and the lock keeps the region listed.
        Ok(Some(unsafe { action.apply(base.at(offset)) }))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if !self.creator.is_forked() {
            let mut state = lock(&self.state);
            state.sweep();
            // A peer is still inside, and may write there at any later time, so the memory is leaked.
            state.deferred.drain(..).for_each(|deferred| std::mem::forget(deferred.memory));
        }
    }
}

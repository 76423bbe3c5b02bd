//! The entries of a registration cache, and their eviction.
//!
//! The entries that can be found never overlap, so one lookup in an ordered map finds the only one
//! that can contain a range. An entry that is replaced or invalidated leaves the map at once, and
//! lives on with its holders.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::{CacheOptions, CacheStats, Registrar, Rights};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Entry<R: Registrar> {
    pub(super) range: Range<usize>,
    pub(super) rights: Rights,
    pub(super) handle: R::Handle,
}

#[derive(Clone, PartialEq)]
pub(super) struct Query {
    pub(super) range: Range<usize>,
    pub(super) rights: Rights,
    pub(super) persistent: bool,
}

struct Slot<R: Registrar> {
    entry: Arc<Entry<R>>,
    persistent: bool,
    /// The key in `Table::idle`, while the entry is neither held nor persistent.
    idle_since: Option<u64>,
}

pub(super) struct Table<R: Registrar> {
    /// By the start of their range.
    slots: BTreeMap<usize, Slot<R>>,
    /// The starts of the idle slots, the longest idle first.
    idle: BTreeMap<u64, usize>,
    /// Counts the times that an entry has become idle, which orders `idle`.
    clock: u64,
    options: CacheOptions,
    stats: CacheStats,
}

impl<R: Registrar> Table<R> {
    pub(super) fn new(options: CacheOptions) -> Self {
        let stats = CacheStats::default();
        Self { slots: BTreeMap::new(), idle: BTreeMap::new(), clock: 0, options, stats }
    }

    pub(super) fn stats(&self) -> CacheStats {
        CacheStats { idle_entries: self.idle.len(), ..self.stats }
    }

    pub(super) fn find(&mut self, request: &Query) -> Option<Arc<Entry<R>>> {
        let nearest = self.slots.range_mut(..=request.range.start).next_back();
        let Some((_, slot)) = nearest.filter(|(_, slot)| {
            slot.entry.range.end >= request.range.end && slot.entry.rights.contains(request.rights)
        }) else {
            self.stats.misses += 1;
            return None;
        };
        self.stats.hits += 1;
        slot.persistent |= request.persistent;
        if let Some(since) = slot.idle_since.take() {
            self.idle.remove(&since);
            self.stats.idle_bytes -= slot.entry.range.len();
        }
        Some(Arc::clone(&slot.entry))
    }

    /// Registers the union of the request and the entries that it overlaps, in their place.
    pub(super) fn insert(&mut self, registrar: &R, request: &Query) -> Result<Arc<Entry<R>>> {
        // The new entry has to cover the overlapping entries that are in use. It also covers the
        // idle ones, unless that would make the request fail.
        let needed = self.union(request, |slot| slot.idle_since.is_none());
        let mut wanted = self.union(request, |_| true);
        if !self.fits(self.in_use(), &wanted) {
            wanted = needed.clone();
        }
        if !self.fits(self.in_use(), &wanted) {
            return Err(self.full(&wanted));
        }
        self.remove_overlapping(registrar, &request.range, |slot| slot.idle_since.is_some());
        while !self.fits((self.stats.entries, self.stats.bytes), &wanted) {
            self.evict_oldest(registrar);
        }
        let handle = loop {
            match registrar.register(wanted.range.clone(), wanted.rights) {
                Ok(handle) => break handle,
                Err(error) if is_shortage(&error) && self.evict_oldest(registrar).is_some() => {}
                Err(_) if wanted != needed => wanted = needed.clone(),
                Err(error) => return Err(refused(&wanted, error)),
            }
        };
        let Query { range, rights, persistent } = wanted;
        self.stats.registrations += 1;
        self.stats.entries += 1;
        self.stats.bytes += range.len();
        self.invalidate(registrar, &range);
        let entry = Arc::new(Entry { range, rights, handle });
        let slot = Slot { entry: Arc::clone(&entry), persistent, idle_since: None };
        self.slots.insert(entry.range.start, slot);
        Ok(entry)
    }

    pub(super) fn release(&mut self, registrar: &R, entry: Arc<Entry<R>>) {
        let Range { start, end } = entry.range;
        let slot = self.slots.get_mut(&start).filter(|slot| Arc::ptr_eq(&slot.entry, &entry));
        let Some(slot) = slot else { return self.deregister_if_last(registrar, entry) };
        drop(entry);
        if slot.persistent || Arc::strong_count(&slot.entry) > 1 {
            return;
        }
        if self.options.keep_idle {
            self.clock += 1;
            slot.idle_since = Some(self.clock);
            self.idle.insert(self.clock, start);
            self.stats.idle_bytes += end - start;
        } else {
            self.remove(registrar, start);
        }
    }

    pub(super) fn invalidate(&mut self, registrar: &R, range: &Range<usize>) -> usize {
        self.remove_overlapping(registrar, range, |_| true)
    }

    /// Returns the bytes freed, or `None` if no entry is idle.
    pub(super) fn evict_oldest(&mut self, registrar: &R) -> Option<usize> {
        let (_, &start) = self.idle.first_key_value()?;
        let len = self.slots[&start].entry.range.len();
        self.stats.evictions += 1;
        self.remove(registrar, start);
        Some(len)
    }

    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = &Slot<R>> {
        let before_end = self.slots.range(..range.end).rev().map(|(_, slot)| slot);
        before_end.take_while(|slot| !range.is_empty() && slot.entry.range.end > range.start)
    }

    fn union(&self, request: &Query, include: impl Fn(&Slot<R>) -> bool) -> Query {
        let mut union = request.clone();
        for slot in self.overlapping(&request.range).filter(|slot| include(slot)) {
            union.range.start = union.range.start.min(slot.entry.range.start);
            union.range.end = union.range.end.max(slot.entry.range.end);
            union.rights |= slot.entry.rights;
            union.persistent |= slot.persistent;
        }
        union
    }

    /// The number and the bytes of the entries that cannot be evicted.
    fn in_use(&self) -> (usize, usize) {
        (self.stats.entries - self.idle.len(), self.stats.bytes - self.stats.idle_bytes)
    }

    fn fits(&self, (entries, bytes): (usize, usize), request: &Query) -> bool {
        entries < self.options.max_entries && request.range.len() <= self.options.max_bytes - bytes
    }

    fn remove_overlapping(
        &mut self,
        registrar: &R,
        range: &Range<usize>,
        include: impl Fn(&Slot<R>) -> bool,
    ) -> usize {
        let slots = self.overlapping(range).filter(|slot| include(slot));
        let starts: Vec<usize> = slots.map(|slot| slot.entry.range.start).collect();
        starts.iter().for_each(|&start| self.remove(registrar, start));
        starts.len()
    }

    fn remove(&mut self, registrar: &R, start: usize) {
        let Some(slot) = self.slots.remove(&start) else { return };
        if let Some(since) = slot.idle_since {
            self.idle.remove(&since);
            self.stats.idle_bytes -= slot.entry.range.len();
        }
        self.deregister_if_last(registrar, slot.entry);
    }

    fn deregister_if_last(&mut self, registrar: &R, entry: Arc<Entry<R>>) {
        if let Some(Entry { range, handle, .. }) = Arc::into_inner(entry) {
            self.stats.entries -= 1;
            self.stats.bytes -= range.len();
            registrar.deregister(range, handle);
        }
    }

    #[cold]
    fn full(&self, request: &Query) -> Error {
        let (entries, bytes) = self.in_use();
        let (name, limit) = if entries >= self.options.max_entries {
            ("max_entries", self.options.max_entries)
        } else {
            ("max_bytes", self.options.max_bytes)
        };
        let text = format_args!(
            "the registration cache has no room for {} bytes beside the {entries} entries of \
             {bytes} bytes in use; release some, or raise CacheOptions::{name} from {limit}",
            request.range.len()
        );
        Error::new(ErrorKind::LimitReached, text)
    }
}

fn is_shortage(error: &io::Error) -> bool {
    use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull, WouldBlock};
    matches!(error.kind(), OutOfMemory | QuotaExceeded | StorageFull | WouldBlock)
        || matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EMFILE | libc::ENFILE))
}

#[cold]
fn refused(request: &Query, error: io::Error) -> Error {
    let action = format!("register {} bytes at {:#x}", request.range.len(), request.range.start);
    if !is_shortage(&error) {
        return Error::os(action, error);
    }
    let cure = "release some registrations, or raise RLIMIT_MEMLOCK (ulimit -l)";
    Error::new(ErrorKind::LimitReached, format_args!("could not {action}: {error}; {cure}"))
}

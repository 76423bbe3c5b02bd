//! Random operations on a cache, held against a flat list that is searched from end to end.

use std::ops::Range;

use fastbox::{CacheOptions, ErrorKind, Registration, RegistrationCache, Rights};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::ledger::Ledger;
use crate::page;

#[derive(Clone, Debug)]
enum Step {
    Register { bytes: Range<usize>, rights: Rights, persistent: bool },
    Find { bytes: Range<usize>, rights: Rights },
    Retain(Index),
    Release(Index),
    Invalidate(Range<usize>),
    Evict(usize),
}

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    handle: u64,
    range: Range<usize>,
    rights: Rights,
    persistent: bool,
    findable: bool,
    holders: usize,
}

impl Entry {
    fn is_idle(&self) -> bool {
        self.holders == 0 && !self.persistent
    }

    fn meets(&self, range: &Range<usize>) -> bool {
        self.findable && self.range.start < range.end && range.start < self.range.end
    }

    fn joined(mut self, other: &Entry) -> Entry {
        self.range = self.range.start.min(other.range.start)..self.range.end.max(other.range.end);
        self.rights |= other.rights;
        self.persistent |= other.persistent;
        self
    }
}

#[derive(Clone, Debug)]
struct Model {
    /// In the order of their last release.
    entries: Vec<Entry>,
    keep_idle: bool,
    max_entries: usize,
    max_bytes: usize,
    /// How many entries the system takes.
    capacity: usize,
    registrations: u64,
    hits: u64,
    misses: u64,
    evictions: u64,
}

fn bytes_of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> usize {
    entries.into_iter().map(|entry| entry.range.len()).sum()
}

impl Model {
    fn find(&mut self, bytes: &Range<usize>, rights: Rights, persistent: bool) -> Option<u64> {
        let found = self.entries.iter_mut().find(|entry| {
            let covers = entry.range.start <= bytes.start && bytes.end <= entry.range.end;
            entry.findable && covers && entry.rights.contains(rights)
        });
        *if found.is_some() { &mut self.hits } else { &mut self.misses } += 1;
        let entry = found?;
        entry.holders += 1;
        entry.persistent |= persistent;
        Some(entry.handle)
    }

    fn register(&mut self, bytes: &Range<usize>, rights: Rights, persistent: bool) -> Option<u64> {
        if let found @ Some(_) = self.find(bytes, rights, persistent) {
            return found;
        }
        let range = bytes.start / page() * page()..bytes.end.next_multiple_of(page());
        let handle = self.registrations + 1;
        let asked = Entry { handle, range, rights, persistent, findable: true, holders: 1 };
        let busy: Vec<Entry> = self.entries.iter().filter(|e| !e.is_idle()).cloned().collect();
        let union = |among: &[Entry]| {
            among.iter().filter(|e| e.meets(&asked.range)).fold(asked.clone(), Entry::joined)
        };
        let new =
            [union(&self.entries), union(&busy)].into_iter().find(|new| self.fits(&busy, new))?;
        self.entries.retain(|entry| !(entry.is_idle() && entry.meets(&asked.range)));
        while !self.fits(&self.entries, &new) || self.entries.len() >= self.capacity {
            self.evict_one()?;
        }
        self.invalidate(&new.range);
        self.entries.push(new);
        self.registrations += 1;
        Some(handle)
    }

    fn fits(&self, beside: &[Entry], new: &Entry) -> bool {
        beside.len() < self.max_entries && bytes_of(beside) + new.range.len() <= self.max_bytes
    }

    fn evict_one(&mut self) -> Option<usize> {
        let oldest = self.entries.iter().position(Entry::is_idle)?;
        self.evictions += 1;
        Some(self.entries.remove(oldest).range.len())
    }

    fn invalidate(&mut self, range: &Range<usize>) -> usize {
        let met = self.entries.iter_mut().filter(|entry| entry.meets(range));
        let count = met.map(|entry| entry.findable = false).count();
        self.sweep();
        count
    }

    fn change_holders(&mut self, handle: u64, change: isize) {
        let place = self.entries.iter().position(|entry| entry.handle == handle).unwrap();
        let mut entry = self.entries.remove(place);
        entry.holders = entry.holders.strict_add_signed(change);
        self.entries.push(entry);
        self.sweep();
    }

    fn sweep(&mut self) {
        self.entries.retain(|e| e.holders > 0 || e.findable && (e.persistent || self.keep_idle));
    }

    fn assert_registered(&self, ledger: &Ledger) {
        let expected = self.entries.iter().map(|e| (e.handle, (e.range.clone(), e.rights)));
        assert_eq!(ledger.books().registered.clone(), expected.collect());
    }

    fn assert_counted(&self, cache: &RegistrationCache<Ledger>) {
        let stats = cache.stats();
        let idle = || self.entries.iter().filter(|entry| entry.is_idle());
        assert_eq!((stats.entries(), stats.bytes()), (self.entries.len(), bytes_of(&self.entries)));
        assert_eq!((stats.idle_entries(), stats.idle_bytes()), (idle().count(), bytes_of(idle())));
        assert_eq!(
            [stats.hits(), stats.misses(), stats.registrations(), stats.evictions()],
            [self.hits, self.misses, self.registrations, self.evictions]
        );
        assert!(stats.entries() <= self.max_entries && stats.bytes() <= self.max_bytes);
    }
}

fn apply(
    step: Step,
    model: &mut Model,
    cache: &RegistrationCache<Ledger>,
    held: &mut Vec<Registration<Ledger>>,
) {
    match step {
        Step::Register { bytes, rights, persistent } => {
            let result = match persistent {
                true => cache.register_persistent(bytes.start, bytes.len(), rights),
                false => cache.register(bytes.start, bytes.len(), rights),
            };
            assert_eq!(
                result.as_ref().map(|new| *new.handle()).map_err(|error| error.kind()),
                model.register(&bytes, rights, persistent).ok_or(ErrorKind::LimitReached)
            );
            held.extend(result);
        }
        Step::Find { bytes, rights } => {
            let found = cache.find(bytes.start, bytes.len(), rights);
            assert_eq!(
                found.as_ref().map(|found| *found.handle()),
                model.find(&bytes, rights, false)
            );
            held.extend(found);
        }
        Step::Retain(_) | Step::Release(_) if held.is_empty() => {}
        Step::Retain(which) => {
            let again = which.get(held).clone();
            model.change_holders(*again.handle(), 1);
            held.push(again);
        }
        Step::Release(which) => {
            model.change_holders(*held.swap_remove(which.index(held.len())).handle(), -1);
        }
        Step::Invalidate(bytes) => {
            assert_eq!(cache.invalidate(bytes.start, bytes.len()), model.invalidate(&bytes));
        }
        Step::Evict(bytes) => {
            let mut freed = 0;
            while freed < bytes
                && let Some(len) = model.evict_one()
            {
                freed += len;
            }
            assert_eq!(cache.evict(bytes), freed);
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    // Quarters of a page, so that ranges often start or end exactly at a page's edge.
    let bytes = || {
        (0..96_usize, 1..12_usize).prop_map(|(at, len)| at * page() / 4..(at + len) * page() / 4)
    };
    let rights =
        || prop_oneof![Just(0), 0..16_u32].prop_map(|bits| Rights::from_bits(bits).unwrap());
    let step = prop_oneof![
        8 => (bytes(), rights(), prop::bool::weighted(0.05))
            .prop_map(|(bytes, rights, persistent)| Step::Register { bytes, rights, persistent }),
        3 => (bytes(), rights()).prop_map(|(bytes, rights)| Step::Find { bytes, rights }),
        1 => any::<Index>().prop_map(Step::Retain),
        10 => any::<Index>().prop_map(Step::Release),
        1 => bytes().prop_map(Step::Invalidate),
        1 => (0..4 * page()).prop_map(Step::Evict),
    ];
    prop::collection::vec(step, 0..120)
}

fn empty_model() -> impl Strategy<Value = Model> {
    let limit = |most: usize| prop_oneof![Just(usize::MAX), 0..most];
    (prop::bool::weighted(0.75), limit(10), limit(30 * page()), limit(10)).prop_map(
        |(keep_idle, max_entries, max_bytes, capacity)| Model {
            entries: Vec::new(),
            keep_idle,
            max_entries,
            max_bytes,
            capacity,
            registrations: 0,
            hits: 0,
            misses: 0,
            evictions: 0,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_cache_does_what_the_model_does(mut model in empty_model(), steps in steps()) {
        let ledger = Ledger::default();
        ledger.books().capacity = Some(model.capacity);
        let options = CacheOptions::new()
            .keep_idle(model.keep_idle)
            .max_entries(model.max_entries)
            .max_bytes(model.max_bytes);
        let cache = RegistrationCache::new_with(ledger.clone(), options);
        let mut held = Vec::new();
        for step in steps {
            apply(step, &mut model, &cache, &mut held);
            model.assert_registered(&ledger);
            model.assert_counted(&cache);
        }

        drop(cache);
        model.invalidate(&(0..usize::MAX));
        for registration in held {
            model.assert_registered(&ledger);
            model.change_holders(*registration.handle(), -1);
        }
        assert_eq!(ledger.handles(), []);
    }
}

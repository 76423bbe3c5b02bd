//! What the cache promises when memory is reused, rights grow, steps fail or threads race.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ops::Range, thread};

use fastbox::{CacheOptions, ErrorKind, Registrar, RegistrationCache, Rights};

use crate::ledger::Ledger;
use crate::{in_forked_child, page};

const READ: Rights = Rights::REMOTE_READ;
const WRITE: Rights = Rights::REMOTE_WRITE;

fn keeping() -> (RegistrationCache<Ledger>, Ledger) {
    let (ledger, options) = (Ledger::default(), CacheOptions::new().keep_idle(true));
    (RegistrationCache::new_with(ledger.clone(), options), ledger)
}

#[test]
fn an_address_that_is_used_again_gets_a_new_entry() {
    let (cache, ledger) = keeping();
    let old = cache.register_persistent(page(), 100, READ).unwrap();
    assert_eq!(cache.invalidate(page(), 100), 1);
    assert!(cache.find(page(), 100, READ).is_none());
    let new = cache.register(page(), 100, READ).unwrap();
    assert_ne!(new.handle(), old.handle());
    drop(old);
    assert_eq!(ledger.handles(), [*new.handle()]);
    assert_eq!(cache.find(page(), 100, READ).unwrap().handle(), new.handle());
}

#[test]
fn overlaps_and_rights_are_united_and_earlier_holders_stay_valid() {
    let (cache, ledger) = keeping();
    let reading = cache.register(0, 2 * page(), READ).unwrap();
    let writing = cache.register(page(), 2 * page(), WRITE).unwrap();
    assert_eq!((writing.range(), writing.rights()), (0..3 * page(), READ | WRITE));
    assert_eq!(cache.find(0, 1, READ).unwrap().handle(), writing.handle());
    assert_eq!(ledger.handles(), [*reading.handle(), *writing.handle()]);
    drop(reading);
    assert_eq!(ledger.handles(), [*writing.handle()]);
}

#[test]
fn a_failed_upgrade_changes_nothing() {
    let (cache, ledger) = keeping();
    let held = cache.register(0, page(), READ).unwrap();
    drop(cache.register(9 * page(), 1, READ).unwrap());
    let before = ledger.handles();
    ledger.books().hole = Some(page());
    let error = cache.register(0, 2 * page(), WRITE).unwrap_err();
    assert!(error.to_string().contains("could not register"), "{error}");
    assert_eq!(ledger.handles(), before);
    assert_eq!(cache.find(0, 1, READ).unwrap().handle(), held.handle());
}

#[test]
fn an_idle_neighbour_that_was_unmapped_does_not_fail_a_request() {
    let (cache, ledger) = keeping();
    drop(cache.register(0, 2 * page(), READ).unwrap());
    ledger.books().hole = Some(0);
    assert_eq!(cache.register(page(), 2 * page(), READ).unwrap().range(), page()..3 * page());
}

#[test]
fn bad_ranges_and_full_caches_are_errors_that_say_why() {
    let cache =
        RegistrationCache::new_with(Ledger::default(), CacheOptions::new().max_bytes(page()));
    for (address, len) in [(page(), 0), (usize::MAX, 1), (usize::MAX - 9, 2), (1, usize::MAX)] {
        assert_eq!(cache.register(address, len, READ).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert!(cache.find(address, len, READ).is_none());
    }
    let _held = cache.register(0, 8, READ).unwrap();
    assert_eq!(cache.invalidate(4, 0), 0);
    let error = cache.register(page(), 1, READ).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitReached);
    assert!(error.to_string().contains("max_bytes"), "{error}");
}

#[test]
fn a_registrar_that_panics_leaves_the_cache_usable() {
    struct Picky;
    impl Registrar for Picky {
        type Handle = ();
        fn register(&self, range: Range<usize>, _: Rights) -> io::Result<()> {
            assert_ne!(range.start, 0);
            Ok(())
        }
        fn deregister(&self, _: Range<usize>, (): ()) {}
    }
    let cache = RegistrationCache::new(Picky);
    assert!(catch_unwind(AssertUnwindSafe(|| cache.register(0, 1, READ))).is_err());
    let _held = cache.register(page(), 1, READ).unwrap();
    assert_eq!(cache.stats().entries(), 1);
}

#[test]
fn what_a_thread_holds_stays_registered_whatever_others_do() {
    let (cache, ledger) = keeping();
    thread::scope(|scope| {
        for thread in 0..4 {
            let (cache, ledger) = (cache.clone(), &ledger);
            scope.spawn(move || {
                for round in 0..2000 {
                    let address = (round * 7 + thread) % 16 * page();
                    let held = cache.register(address, page() + 1, READ).unwrap().clone();
                    match round % 5 {
                        0 => _ = cache.invalidate(address, 1),
                        1 => _ = cache.evict(usize::MAX),
                        _ => {}
                    }
                    assert!(ledger.books().registered.contains_key(held.handle()));
                }
            });
        }
    });
    assert_eq!(cache.stats().idle_entries(), ledger.handles().len());
    drop(cache);
    assert_eq!(ledger.handles(), []);
}

#[test]
fn a_forked_child_leaves_the_parents_entries_alone() {
    let (cache, ledger) = keeping();
    let held = cache.register(0, 1, READ).unwrap();
    in_forked_child(|| {
        assert_eq!(cache.register(0, 1, READ).unwrap_err().kind(), ErrorKind::Forked);
        assert_eq!(cache.invalidate(0, 1), 0);
        drop((held, cache));
        assert_eq!(ledger.handles(), [1]);
    });
}

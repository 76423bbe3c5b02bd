//! A pool that registers its chunks.

use fastbox::{CacheOptions, Config, ErrorKind, Link, Mlock, Pool, RegistrationCache, Rights};

use crate::common::{alone, kind, memory, open_descriptors};
use crate::ledger::Ledger;

fn registered_pool() -> (Pool, RegistrationCache<Ledger>, Ledger) {
    let ledger = Ledger::default();
    let cache = RegistrationCache::new_with(ledger.clone(), CacheOptions::new().keep_idle(true));
    (Pool::new_registered(&Config::new(), &cache, Rights::REMOTE_READ).unwrap(), cache, ledger)
}

#[test]
fn each_chunk_is_registered_once_and_covers_its_buffers() {
    let (pool, cache, ledger) = registered_pool();
    let buffers: Vec<_> = (0..200).map(|index| pool.alloc(index * 2000).unwrap()).collect();
    assert!(pool.stats().chunks() > 1);
    assert_eq!(cache.stats().registrations(), pool.stats().chunks() as u64);
    for buffer in buffers {
        let handle = *buffer.registration::<Ledger>().unwrap().handle();
        let (range, rights) = ledger.books().registered[&handle].clone();
        assert!(
            range.start <= buffer.as_ptr().addr() && buffer.as_ptr_range().end.addr() <= range.end
        );
        assert_eq!(rights, Rights::REMOTE_READ);
        assert!(buffer.registration::<Mlock>().is_none());
        assert_eq!(*buffer.freeze().registration::<Ledger>().unwrap().handle(), handle);
    }
    pool.trim();
    assert_eq!(ledger.handles(), []);
    assert!(Pool::new().unwrap().alloc(1).unwrap().registration::<Ledger>().is_none());
}

#[test]
fn a_chunk_stays_registered_while_a_buffer_of_it_is_lent() {
    let (pool, cache, ledger) = registered_pool();
    let (mut lender, mut borrower) = Link::pair().unwrap();
    lender.send(&pool.alloc(100_000).unwrap().freeze()).unwrap();
    let message = borrower.recv().unwrap();
    drop(cache);
    pool.trim();
    assert_eq!(ledger.handles().len(), 1);
    drop((message, pool, lender, borrower));
    assert_eq!(ledger.handles(), []);
}

#[test]
fn a_chunk_that_cannot_be_registered_is_undone() {
    alone(|| {
        let (pool, _, ledger) = registered_pool();
        ledger.books().capacity = Some(0);
        let before = open_descriptors();
        assert_eq!(kind(pool.alloc(100)), ErrorKind::LimitReached);
        assert_eq!((pool.stats().capacity(), open_descriptors()), (0, before));
        ledger.books().capacity = None;
        pool.alloc(100).unwrap();
    });
}

#[test]
fn a_locked_pool_shrinks_its_chunks_to_the_limit() {
    alone(|| {
        crate::mlock::limit_locked_pages(1);
        let cache = RegistrationCache::new(Mlock::new());
        let pool = Pool::new_registered(&Config::new(), &cache, Rights::empty()).unwrap();
        let buffer = pool.alloc(100).unwrap();
        assert_eq!(memory("VmLck"), crate::page());
        let error = pool.alloc(crate::page()).unwrap_err();
        assert!(error.to_string().contains("RLIMIT_MEMLOCK"), "{error}");
        drop((buffer, pool));
        assert_eq!(memory("VmLck"), 0);
    });
}

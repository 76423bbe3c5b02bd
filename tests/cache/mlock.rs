//! The built-in registrar, checked against what the kernel says is locked. Locks and their limit
//! belong to a whole process, so each test has its own.

use fastbox::{CacheOptions, ErrorKind, Mlock, RegistrationCache, Rights};

use crate::common::system::become_nobody;
use crate::common::{alone, memory};
use crate::page;

const NONE: Rights = Rights::empty();

fn locked_pages() -> usize {
    memory("VmLck") / page()
}

pub fn limit_locked_pages(pages: usize) {
    let bytes = (pages * page()) as libc::rlim_t;
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: `limit` outlives the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
    // Root has no limit.
    if nix::unistd::geteuid().is_root() {
        become_nobody();
    }
}

fn map(pages: usize) -> usize {
    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: makes a new mapping.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), pages * page(), rights, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start.expose_provenance()
}

#[test]
fn a_page_stays_locked_until_its_last_entry_goes() {
    alone(|| {
        let [one, other] = [(); 2].map(|()| RegistrationCache::new(Mlock::new()));
        let start = map(5);
        let first = one.register(start, 2 * page(), NONE).unwrap();
        let union = one.register(start + page(), 2 * page(), NONE).unwrap();
        let apart = other.register(start + 2 * page(), 3 * page(), NONE).unwrap();
        drop(first);
        assert_eq!(locked_pages(), 5);
        drop(apart);
        assert_eq!(locked_pages(), 3);
        drop(union);
        assert_eq!(locked_pages(), 0);
    });
}

#[test]
fn a_range_with_a_hole_leaves_nothing_locked() {
    alone(|| {
        let start = map(3);
        // SAFETY: nothing uses that page.
        unsafe { libc::munmap((start + page()) as *mut _, page()) };
        let error =
            RegistrationCache::new(Mlock::new()).register(start, 3 * page(), NONE).unwrap_err();
        assert!(error.to_string().contains("not mapped"), "{error}");
        assert_eq!(locked_pages(), 0);
    });
}

#[test]
fn at_the_systems_limit_idle_entries_make_room() {
    alone(|| {
        limit_locked_pages(2);
        let cache = RegistrationCache::new_with(Mlock::new(), CacheOptions::new().keep_idle(true));
        let start = map(4);
        let lock = |index: usize| cache.register(start + index * page(), 1, NONE);
        drop(lock(0).unwrap());
        let _held = (lock(1).unwrap(), lock(2).unwrap());
        assert_eq!((cache.stats().evictions(), locked_pages()), (1, 2));
        let error = lock(3).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitReached);
        assert!(error.to_string().contains("RLIMIT_MEMLOCK"), "{error}");
    });
}

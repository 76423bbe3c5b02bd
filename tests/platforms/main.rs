//! Machines that this one is not: an old kernel in a container, and processors with larger pages.
#![cfg(not(fastbox_loom))]

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../engines/seccomp.rs"]
mod seccomp;

mod calls;
mod daemons;
mod pages;
mod sandboxes;

use fastbox::{
    Access, Config, Endpoint, ErrorKind, Group, Hints, Link, Listener, Memory, Mlock, Op, Pool,
    RegistrationCache, Rights,
};

use common::system::{Folder, fork};
use common::{PATIENCE, eventually, frozen, kind, pattern, unique_name};

/// Uses every part that asks something of the kernel, in forked processes.
fn use_everything(page: usize) {
    use_links(page);
    use_pools(page);
    use_regions(page);
    use_a_group(page);
}

/// On both sides of a page's edge, and more than a FIFO holds.
fn lengths(page: usize) -> [usize; 6] {
    [1, 5000, page - 1, page, 3 * page + 1, 1 << 20]
}

fn patient() -> Config {
    Config::new().timeout(PATIENCE).fifo_size(300_000)
}

fn use_links(page: usize) {
    let folder = Folder::new();
    let path = folder.path("socket");
    fork(|| std::mem::forget(Listener::bind(&path).unwrap())).succeeds();
    let listener = Listener::bind_with(&path, &patient().allow_any_user(true)).unwrap();
    let echo = fork(|| {
        let mut link = Link::connect_with(&path, &patient()).unwrap();
        while let Some(message) = Some(link.recv().unwrap()).filter(|message| !message.is_empty()) {
            link.send(&message).unwrap();
        }
        std::mem::forget(link);
    });
    let (mut link, pool) = (listener.accept_timeout(PATIENCE).unwrap(), Pool::new().unwrap());
    for bytes in lengths(page).map(|len| pattern(1, len)) {
        link.send(&bytes).unwrap();
        assert!(*link.recv().unwrap() == *bytes);
        link.send_timeout(&bytes, PATIENCE).unwrap();
        assert!(*link.recv().unwrap() == *bytes);
        link.send(&frozen(&pool, &bytes)).unwrap();
        assert!(*link.recv().unwrap() == *bytes);
    }
    eventually(|| {
        link.send("ping").unwrap();
        assert_eq!(&*link.recv().unwrap(), b"ping");
        link.stats().fifo_bytes() == 0
    });
    link.send("").unwrap();
    assert_eq!(kind(link.recv_timeout(PATIENCE)), ErrorKind::PeerDied);
    echo.succeeds();
}

fn use_pools(page: usize) {
    let (pool, (mut lender, mut borrower)) = (Pool::new().unwrap(), Link::pair().unwrap());
    let kept = lengths(page).map(|len| (frozen(&pool, &pattern(2, len)), pool.alloc(2 * page)));
    let kept = kept.map(|(buffer, _freed)| buffer);
    pool.trim();
    assert!(kept.iter().all(|buffer| **buffer == *pattern(2, buffer.len())));
    lender.send(&pool.alloc_aligned(100, page).unwrap().freeze()).unwrap();
    assert_eq!(borrower.recv().unwrap().as_ptr().addr() % page, 0);

    let small = Pool::new_with(&patient().pool_limit(1000)).unwrap();
    lender.send(&frozen(&small, &[3; 1000])).unwrap();
    assert_eq!(kind(small.alloc_timeout(1000, PATIENCE / 100_000)), ErrorKind::TimedOut);
    drop(borrower.recv().unwrap());
    assert_eq!(small.alloc_aligned(1000, 4 * page).unwrap().as_ptr().addr() % (4 * page), 0);

    let (cache, start) = (RegistrationCache::new(Mlock::new()), kept[0].as_ptr().addr());
    let locked = cache.register(start + page - 1, 1, Rights::empty()).unwrap();
    assert_eq!(locked.range(), start..start + page);
}

fn use_regions(page: usize) {
    let (name, len) = (unique_name(), 3 * page + 1);
    let mut owner = Endpoint::bind_with(&name, &patient()).unwrap();
    let regions = [Memory::shared(len).unwrap(), vec![0; len].into()]
        .map(|memory| owner.expose(memory, Access::all()).unwrap());
    let keys = regions.each_ref().map(|region| region.key());
    let user = fork(|| {
        let mut endpoint = Endpoint::new_with(&patient()).unwrap();
        let owner = endpoint.connect(&name).unwrap();
        for key in &keys {
            let mut back = vec![0; len - 8];
            endpoint.put(owner, key, 8, &pattern(4, len - 8)).unwrap();
            endpoint.get(owner, key, 8, &mut back).unwrap();
            assert!(back == pattern(4, len - 8));
            assert_eq!(endpoint.atomic(owner, key, 0, Op::Add(5)).unwrap(), 0);
        }
    });
    assert_eq!(kind(owner.recv_timeout(PATIENCE)), ErrorKind::Closed);
    user.succeeds();
    for region in regions {
        assert_eq!(region.atomic(0, Op::Add(0)).unwrap(), 5);
        region.revoke(PATIENCE).unwrap();
    }
}

fn use_a_group(page: usize) {
    let job = unique_name();
    let play = |rank: usize| {
        let mut group = Group::join_with(&job, rank, 2, &patient()).unwrap();
        let (len, other) = (2 * page + 100, 1 - rank);
        let [before, freed, after] = [(); 3].map(|()| group.alloc::<u8>(len).unwrap());
        for sym in [before, freed, after] {
            group.put(other, sym, &pattern(5, len)).unwrap();
        }
        group.free(freed).unwrap();
        let (fresh, mut seen) = (group.alloc::<u8>(len).unwrap(), vec![1; len]);
        for (sym, bytes) in
            [(before, pattern(5, len)), (fresh, vec![0; len]), (after, pattern(5, len))]
        {
            group.get(other, sym, &mut seen).unwrap();
            assert!(seen == bytes);
        }
        let aligned = group.alloc_with::<u8>(1, Hints::new().align(page)).unwrap();
        assert_eq!(group.as_ptr(other, aligned).unwrap().addr() % page, 0);
        group.barrier().unwrap();
    };
    let second = fork(|| play(1));
    play(0);
    second.succeeds();
}

//! A pool's own memory: its limit, its pages, and giving them back.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastbox::{Config, ErrorKind, HugePages, Link, Memory, Pool};

use crate::common::system::{once_asleep, thread_id};
use crate::common::{
    PATIENCE, alone, eventually, fails, frozen, kind, memory, not_tried, pattern, role,
};
use crate::echo_parent;

#[test]
fn the_memory_of_a_burst_goes_back_to_the_system_at_both_ends() {
    const BURST: usize = 32 << 20;
    let reader = role("reader", |_| {
        let mut link = Link::from_parent().unwrap();
        (0..32).for_each(|_| assert!(*link.recv().unwrap() == *vec![1; BURST / 32]));
        assert!(memory("RssShmem") >= BURST);
        link.send("read").unwrap();
        link.recv().unwrap();
        assert!(memory("RssShmem") < 1 << 20);
    });
    alone(|| {
        let ((mut link, child), pool) = (reader.link(""), Pool::new().unwrap());
        let kept = frozen(&pool, &pattern(1, 10_000));
        let burst: Vec<_> = (0..32).map(|_| frozen(&pool, &vec![1; BURST / 32])).collect();
        burst.into_iter().for_each(|buffer| link.send(&buffer).unwrap());
        link.recv().unwrap();
        assert!(memory("RssShmem") >= BURST && pool.stats().capacity() >= BURST);
        pool.trim();
        assert!(memory("RssShmem") < 1 << 20);
        assert_eq!((pool.stats().chunks(), pool.stats().buffers()), (1, 1));
        assert!(*kept == *pattern(1, 10_000));
        link.send("trimmed").unwrap();
        child.succeeds();
    });
}

#[test]
fn a_limit_refuses_what_can_never_fit_and_delays_the_rest() {
    let config = Config::new().pool_limit(1 << 20).timeout(Duration::from_millis(5));
    let pool = Pool::new_with(&config).unwrap();
    fails(pool.alloc((1 << 20) + 1), ErrorKind::TooLarge, &["pool_limit"]);
    let most = pool.alloc(1000 << 10).unwrap();
    assert_eq!(kind(pool.try_alloc(100 << 10)), ErrorKind::WouldBlock);
    fails(pool.alloc(100 << 10), ErrorKind::TimedOut, &["Config::pool_limit"]);
    let all = once_asleep(|| drop(most), || pool.alloc_timeout(1 << 20, PATIENCE)).unwrap();
    assert_eq!(pool.stats().in_use(), all.len());
}

/// The signal of the receiver's doorbell holds the sender between its commit and its ledger.
#[test]
fn a_loan_that_is_back_before_its_send_has_returned_wakes_a_waiting_alloc() {
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    static MAY_GO_ON: AtomicBool = AtomicBool::new(false);
    extern "C" fn hold(_: i32) {
        IS_HELD.store(true, Ordering::SeqCst);
        eventually(|| MAY_GO_ON.load(Ordering::SeqCst));
    }
    const F_SETOWN_EX: i32 = 15;
    const F_OWNER_TID: i32 = 0;
    alone(|| {
        let pool = Pool::new_with(&Config::new().pool_limit(2048)).unwrap();
        let (mut lender, borrower) = Link::pair().unwrap();
        let mut borrower = borrower.split().1;
        lender.send(&frozen(&pool, &[1; 1024])).unwrap();
        let _kept = borrower.recv().unwrap();
        assert!(borrower.arm());
        // SAFETY: the handler only sleeps and uses atomics, and the kernel only reads the owner.
        unsafe {
            libc::signal(libc::SIGIO, hold as *const () as usize);
            let owner = [F_OWNER_TID, thread_id()];
            assert_eq!(libc::fcntl(borrower.as_raw_fd(), F_SETOWN_EX, &owner), 0);
            assert_eq!(libc::fcntl(borrower.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC), 0);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                eventually(|| IS_HELD.load(Ordering::SeqCst));
                assert!(borrower.recv().unwrap().is_lent());
                let (start, go_on) = (Instant::now(), || MAY_GO_ON.store(true, Ordering::SeqCst));
                once_asleep(go_on, || pool.alloc_timeout(1024, PATIENCE)).unwrap();
                assert!(start.elapsed() < PATIENCE, "a wake-up was lost");
            });
            lender.send(&frozen(&pool, &[2; 1024])).unwrap();
        });
    });
}

#[test]
fn many_threads_share_a_pool_that_has_room_for_few() {
    let echoes = role("echoes", echo_parent);
    let pool = Pool::new_with(&Config::new().pool_limit(2 * 4096).timeout(PATIENCE)).unwrap();
    let mut links = [(); 5].map(|()| echoes.link(""));
    std::thread::scope(|scope| {
        for (seed, (link, _)) in (0..).zip(&mut links) {
            let (pool, bytes) = (pool.clone(), pattern(seed, 4096));
            scope.spawn(move || {
                for _ in 0..300 {
                    link.send(&frozen(&pool, &bytes)).unwrap();
                    assert!(pool.stats().in_use() <= 2 * 4096);
                    assert!(*link.recv().unwrap() == *bytes);
                }
            });
        }
    });
    eventually(|| pool.stats().buffers() == 0);
}

#[test]
fn a_buffer_that_grows_does_not_wait_for_itself() {
    let pool = Pool::new_with(&Config::new().pool_limit(1 << 20).timeout(Duration::ZERO)).unwrap();
    let (in_the_way, mut buffer) = (pool.alloc(100 << 10).unwrap(), pool.alloc(600 << 10).unwrap());
    buffer.copy_from_slice(&pattern(1, 600 << 10));
    assert_eq!(kind(buffer.resize(1 << 20)), ErrorKind::WouldBlock);
    drop(in_the_way);
    buffer.resize(1 << 20).unwrap();
    assert!(buffer[..600 << 10] == *pattern(1, 600 << 10));
    assert_eq!((pool.stats().in_use(), pool.stats().buffers()), (1 << 20, 1));
}

#[test]
fn alignments_and_lengths_are_met_or_refused() {
    let pool = Pool::new().unwrap();
    for align in (0..=24).map(|shift| 1 << shift) {
        let mut buffer = pool.alloc_aligned(100, align).unwrap();
        let _neighbour = pool.alloc(1).unwrap();
        buffer.resize(100_000).unwrap();
        assert_eq!(buffer.as_ptr().addr() % align.max(64), 0);
    }
    fails(pool.alloc_aligned(1, 48), ErrorKind::InvalidInput, &["power of two"]);
    assert_eq!(kind(pool.alloc_aligned(1, 0)), ErrorKind::InvalidInput);
    assert_eq!(kind(pool.alloc_aligned(1, 1 << 63)), ErrorKind::LimitReached);
    assert_eq!(kind(pool.alloc(1 << 62)), ErrorKind::LimitReached);
    assert_eq!(kind(pool.alloc(usize::MAX)), ErrorKind::TooLarge);
    assert_eq!(kind(pool.alloc(1).unwrap().resize(usize::MAX)), ErrorKind::TooLarge);
    assert_eq!(pool.stats().buffers(), 0);
}

/// One of the kernel's counts of huge pages.
struct PageCount(String);

impl PageCount {
    fn of(size: usize, name: &str) -> Self {
        Self(format!("/sys/kernel/mm/hugepages/hugepages-{}kB/{name}", size / 1024))
    }

    fn get(&self) -> usize {
        std::fs::read_to_string(&self.0).unwrap().trim().parse().unwrap()
    }

    /// Adds to the count for as long as the result lives, if this process may.
    fn raise(self, by: usize) -> Option<Raised> {
        let old = self.get();
        std::fs::write(&self.0, (old + by).to_string()).ok().map(|()| Raised(self, old))
    }
}

struct Raised(PageCount, usize);

impl Drop for Raised {
    fn drop(&mut self) {
        std::fs::write(&self.0.0, self.1.to_string()).unwrap();
    }
}

#[test]
fn without_free_huge_pages_a_pool_takes_normal_ones_or_says_so() {
    // No machine has this many.
    const LEN: usize = 1 << 44;
    let pool = |pages| Pool::new_with(&Config::new().huge_pages(pages));
    // The last is a size that no kernel offers.
    for size in HugePages::sizes().into_iter().chain([1 << 43]) {
        let preferring = pool(HugePages::Prefer(size)).unwrap();
        preferring.alloc(LEN).unwrap()[LEN - 1] = 1;
        assert!(preferring.stats().capacity() >= LEN);
        assert_eq!(preferring.stats().huge_page_bytes(), 0);
        let requiring = pool(HugePages::Require(size)).unwrap();
        fails(requiring.alloc(LEN), ErrorKind::Unavailable, &["nr_hugepages", "Prefer"]);
    }
    for size in [0, 1, 3 << 20] {
        fails(pool(HugePages::Require(size)), ErrorKind::InvalidInput, &["HugePages::sizes"]);
        let shared = Memory::shared_with(1, &Config::new().huge_pages(HugePages::Prefer(size)));
        fails(shared, ErrorKind::InvalidInput, &["HugePages::sizes"]);
    }
}

#[test]
fn huge_pages_are_lent_and_given_back() {
    let echoes = role("echoes", echo_parent);
    let Some(size) = HugePages::sizes().into_iter().find(|&size| size >= 2 << 20) else {
        return not_tried("this kernel has no huge pages");
    };
    // Surplus pages are taken only while they are in use.
    let _raised = PageCount::of(size, "nr_overcommit_hugepages").raise(16);
    let pool = Pool::new_with(&Config::new().huge_pages(HugePages::Require(size))).unwrap();
    if pool.alloc(size + 1).is_err() {
        return not_tried("no huge pages are free, and this process could not reserve any");
    }
    let ((mut link, _child), bytes) = (echoes.link(""), pattern(1, size + 1));
    for _ in 0..2 {
        link.send(&frozen(&pool, &bytes)).unwrap();
        assert!(*link.recv().unwrap() == *bytes);
        assert_eq!(pool.stats().huge_page_bytes(), pool.stats().capacity());
        eventually(|| pool.stats().buffers() == 0);
        pool.trim();
        assert_eq!(pool.stats().capacity(), 0);
    }
}

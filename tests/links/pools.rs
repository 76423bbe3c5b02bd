//! A pool's own memory: its limit, its pages, and giving them back.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastbox::{Buf, Config, ErrorKind, HugePages, Link, Memory, Pool};

use crate::common::facilities::Facility;
use crate::common::system::{once_asleep, start_signal_storm, thread_id};
use crate::common::{
    PATIENCE, Random, alone, eventually, fails, frozen, kind, memory, not_tried, pattern, role,
    unique_name,
};
use crate::echo_parent;

#[test]
fn the_memory_of_a_burst_goes_back_to_the_system_at_both_ends() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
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

/// The one socket in an epoll instance. Only a socket can raise a signal.
fn socket_watched_by(epoll: i32) -> i32 {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{epoll}")).unwrap();
    let is_socket = |fd: &&str| {
        fs::read_link(format!("/proc/self/fd/{fd}"))
            .unwrap()
            .to_string_lossy()
            .starts_with("socket:")
    };
    let mut watched =
        info.lines().filter_map(|line| line.strip_prefix("tfd:")?.split_whitespace().next());
    watched.find(is_socket).unwrap().parse().unwrap()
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
        let doorbell = socket_watched_by(borrower.as_raw_fd());
        // SAFETY: the handler only sleeps and uses atomics, and the kernel only reads the owner.
        unsafe {
            libc::signal(libc::SIGIO, hold as *const () as usize);
            let owner = [F_OWNER_TID, thread_id()];
            assert_eq!(libc::fcntl(doorbell, F_SETOWN_EX, &owner), 0);
            assert_eq!(libc::fcntl(doorbell, libc::F_SETFL, libc::O_ASYNC), 0);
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

#[test]
fn holes_that_fit_are_used_and_a_hundred_thousand_that_do_not_are_passed() {
    const HOLES: usize = 100_000;
    let echoes = role("echoes", echo_parent);
    let ((mut link, _child), pool) = (echoes.link(""), Pool::new().unwrap());
    let small = |number: usize| frozen(&pool, &number.to_le_bytes());
    let all: Vec<_> = (0..2 * HOLES).map(small).collect();
    let kept: Vec<_> = all.into_iter().step_by(2).collect();
    for (seed, align) in (0..).zip([64, 4096, 1 << 20].repeat(4)) {
        let (mut buffer, bytes) =
            (pool.alloc_aligned(1 << 20, align).unwrap(), pattern(seed, 1 << 20));
        assert_eq!(buffer.as_ptr().addr() % align, 0);
        buffer.copy_from_slice(&bytes);
        link.send(&buffer.freeze()).unwrap();
        assert!(*link.recv().unwrap() == *bytes);
    }
    let capacity = pool.stats().capacity();
    let _filling: Vec<_> = (0..HOLES).map(small).collect();
    assert_eq!(pool.stats().capacity(), capacity);
    assert!(kept.iter().enumerate().all(|(index, buffer)| **buffer == (2 * index).to_le_bytes()));
}

/// The memory that this process's pools take, whoever has touched it.
fn pool_memory() -> usize {
    use std::os::unix::fs::MetadataExt;
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    descriptors
        .filter(|path| {
            fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("fastbox-pool"))
        })
        .map(|path| fs::metadata(path).unwrap().blocks() as usize * 512)
        .sum()
}

#[test]
fn a_limit_bounds_the_memory_of_a_fragmented_pool() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    const LIMIT: usize = 32 << 20;
    const KEPT: usize = 6;
    let reader = role("reader", |_| {
        let (mut link, mut random, mut kept) =
            (Link::from_parent().unwrap(), Random(2), Vec::new());
        while let Ok(message) = link.recv() {
            if !message.is_empty() {
                kept.push(message);
            } else if !kept.is_empty() {
                let oldest = kept.swap_remove(random.below(kept.len()));
                assert!(*oldest == *pattern(oldest.len() as u64, oldest.len()));
            }
            link.send(&[kept.len() as u8]).unwrap();
        }
    });
    alone(|| {
        let ((mut link, child), mut random) = (reader.link(""), Random(1));
        let pool =
            Pool::new_with(&Config::new().pool_limit(LIMIT).timeout(Duration::ZERO)).unwrap();
        // SAFETY: this takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let fill = |len: usize, first_len: usize| -> fastbox::Result<Buf> {
            let mut buffer = pool.alloc(first_len)?;
            buffer.fill(1);
            buffer.resize(len)?;
            buffer.copy_from_slice(&pattern(len as u64, len));
            Ok(buffer.freeze())
        };
        let (mut held, mut most_capacity) = (0, 0);
        for _ in 0..200 {
            let longest = [1 << 16, 4 << 20, 20 << 20][random.below(3)];
            let len = 4096 + random.below(longest);
            match (held < KEPT).then(|| fill(len, len * (1 + random.below(3)) / 2)) {
                Some(Ok(buffer)) => link.send(&buffer).unwrap(),
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => panic!("{error}"),
                _ => link.send("").unwrap(),
            }
            held = link.recv().unwrap()[0].into();
            let memory = pool_memory();
            assert!(memory <= LIMIT + 2 * page * KEPT, "the pool takes {} KiB", memory >> 10);
            most_capacity = most_capacity.max(pool.stats().capacity());
        }
        assert!(most_capacity > LIMIT * 5 / 4, "the pool was never fragmented");
        drop(link);
        child.succeeds();
    });
}

#[test]
fn more_than_the_machine_has_is_refused() {
    let echoes = role("echoes", echo_parent);
    let info = nix::sys::sysinfo::sysinfo().unwrap();
    let machine = (info.ram_total() + info.swap_total()) as usize;
    let (words, pool) = (["memory and swap"], Pool::new().unwrap());
    let preferring = Config::new().huge_pages(HugePages::Prefer(2 << 20));
    for len in [machine + 1, machine + (8 << 40)] {
        fails(pool.alloc(len), ErrorKind::LimitReached, &words);
        fails(pool.alloc(1).unwrap().resize(len), ErrorKind::LimitReached, &words);
        fails(Pool::new_with(&preferring).unwrap().alloc(len), ErrorKind::LimitReached, &words);
        fails(Memory::shared(len), ErrorKind::LimitReached, &words);
    }
    // It is never touched.
    let half = pool.alloc(machine / 2 + (1 << 20)).unwrap();
    fails(pool.alloc(half.len()), ErrorKind::LimitReached, &words);
    let (mut link, _child) = echoes.link("");
    link.send(&frozen(&pool, &pattern(1, 1 << 20))).unwrap();
    assert!(*link.recv().unwrap() == *pattern(1, 1 << 20));
}

/// One of the kernel's counts of huge pages.
struct PageCount(String);

impl PageCount {
    fn of(size: usize, name: &str) -> Self {
        Self(format!("/sys/kernel/mm/hugepages/hugepages-{}kB/{name}", size / 1024))
    }

    fn get(&self) -> usize {
        fs::read_to_string(&self.0).unwrap().trim().parse().unwrap()
    }

    /// Adds to the count for as long as the result lives, if this process may. Tests take turns.
    fn raise(self, by: usize) -> Option<Raised> {
        let turn = File::open(&self.0).unwrap();
        turn.lock().unwrap();
        let old = self.get();
        fs::write(&self.0, (old + by).to_string()).ok().map(|()| Raised(self, old, turn))
    }
}

struct Raised(PageCount, usize, #[allow(dead_code, reason = "it holds the lock")] File);

impl Drop for Raised {
    fn drop(&mut self) {
        fs::write(&self.0.0, self.1.to_string()).unwrap();
    }
}

#[test]
fn without_free_huge_pages_a_pool_takes_normal_ones_or_says_so() {
    let pool = |pages| Pool::new_with(&Config::new().huge_pages(pages));
    // The last is a size that no kernel offers.
    for size in HugePages::sizes().into_iter().chain([1 << 43]) {
        // More than there are, even while another test allows some.
        let counts =
            ["nr_hugepages", "nr_overcommit_hugepages"].map(|name| PageCount::of(size, name));
        let pages = if size == 1 << 43 { 0 } else { counts.iter().map(PageCount::get).sum() };
        let len = pages * size + (1 << 30);
        let preferring = pool(HugePages::Prefer(size)).unwrap();
        preferring.alloc(len).unwrap()[len - 1] = 1;
        assert!(preferring.stats().capacity() >= len);
        assert_eq!(preferring.stats().huge_page_bytes(), 0);
        let requiring = pool(HugePages::Require(size)).unwrap();
        fails(requiring.alloc(len), ErrorKind::Unavailable, &["nr_hugepages", "Prefer"]);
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

/// A cgroup below this process's own, with a limit on huge pages of 2 MiB.
struct HugePageCgroup {
    folder: String,
    /// The parent's list of controllers, if `hugetlb` had to be added to it.
    enabled_in: Option<String>,
}

impl HugePageCgroup {
    fn new(limit: usize) -> Option<Self> {
        let (mounts, own) =
            (fs::read_to_string("/proc/mounts"), fs::read_to_string("/proc/self/cgroup"));
        let (mounts, own) = (mounts.ok()?, own.ok()?);
        let root = mounts.lines().find(|line| line.contains(" cgroup2 "))?.split(' ').nth(1)?;
        let parent = format!("{root}{}", own.lines().find_map(|line| line.strip_prefix("0::"))?);
        let mut this = Self { folder: format!("{parent}/{}", unique_name()), enabled_in: None };
        let controllers = format!("{parent}/cgroup.subtree_control");
        if !fs::read_to_string(&controllers).ok()?.contains("hugetlb") {
            fs::write(&controllers, "+hugetlb").ok()?;
            this.enabled_in = Some(controllers);
        }
        fs::create_dir(&this.folder).ok()?;
        fs::write(format!("{}/hugetlb.2MB.max", this.folder), limit.to_string()).ok()?;
        Some(this)
    }
}

impl Drop for HugePageCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
        self.enabled_in.iter().for_each(|controllers| drop(fs::write(controllers, "-hugetlb")));
    }
}

#[test]
fn a_cgroups_limit_on_huge_pages_is_an_error_and_not_a_signal() {
    const PAGE: usize = 2 << 20;
    let limited = role("limited", |cgroup| {
        let mut link = Link::from_parent().unwrap();
        fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
        start_signal_storm();
        let [require, prefer] = [HugePages::Require(PAGE), HugePages::Prefer(PAGE)]
            .map(|pages| Config::new().huge_pages(pages));
        let preferring = Pool::new_with(&prefer).unwrap();
        link.send(&frozen(&preferring, &pattern(1, 4 * PAGE))).unwrap();
        assert_eq!(preferring.stats().huge_page_bytes(), 0);
        let requiring = Pool::new_with(&require).unwrap();
        fails(requiring.alloc(4 * PAGE), ErrorKind::Unavailable, &["cgroup"]);
        fails(Memory::shared_with(4 * PAGE, &require), ErrorKind::Unavailable, &["cgroup"]);
        // The failures have kept none of the pages that the limit allows.
        link.send(&frozen(&requiring, &pattern(2, 2 * PAGE))).unwrap();
        assert_eq!(requiring.stats().huge_page_bytes(), 2 * PAGE);
    });
    if !HugePages::sizes().contains(&PAGE) {
        return not_tried("this kernel has no huge pages of 2 MiB");
    }
    let _raised = PageCount::of(PAGE, "nr_overcommit_hugepages").raise(16);
    if Memory::shared_with(8 * PAGE, &Config::new().huge_pages(HugePages::Require(PAGE))).is_err() {
        return not_tried("no huge pages are free, and this process could not reserve any");
    }
    let Some(cgroup) = HugePageCgroup::new(2 * PAGE) else {
        return not_tried("this process cannot make a cgroup with a limit on huge pages");
    };
    let (mut link, child) = limited.link(&cgroup.folder);
    child.succeeds();
    assert!(*link.recv().unwrap() == *pattern(1, 4 * PAGE));
    assert!(*link.recv().unwrap() == *pattern(2, 2 * PAGE));
}

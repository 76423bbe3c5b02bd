//! What a worker holds: descriptors, heap and shared mappings.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::{fs, io};

use serde::Serialize;

/// The heap may grow by this much without a leak, since collections keep their largest capacity.
const HEAP_SLACK: u64 = 128 << 10;
const HEAP_SLACK_PER_PEER: u64 = 16 << 10;

/// An allocator that counts live bytes. Resident memory is too coarse to show a small leak.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static HEAP: AtomicIsize = AtomicIsize::new(0);

#[inline]
fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        HEAP.fetch_add(bytes, Relaxed);
    }
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn start_counting() {
    IS_COUNTING.store(true, Relaxed);
    // Only the main arena gives all its free memory back when it is trimmed.
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Footprint {
    pub descriptors: u64,
    /// The bytes that were allocated since counting began, and have not been freed.
    pub heap_bytes: u64,
    pub shared_bytes: u64,
    /// This is shown but not checked, since it includes the allocator's and the test's own buffers.
    pub resident_bytes: u64,
}

impl Footprint {
    pub fn measure() -> io::Result<Self> {
        let heap_bytes = HEAP.load(Relaxed).max(0) as u64;
        // The allocator keeps freed memory, which would look like growth.
        #[cfg(target_env = "gnu")]
        // SAFETY: it has no preconditions.
        unsafe {
            libc::malloc_trim(0)
        };
        let shared = |line: &str| {
            let (range, rights) = line.split_once(' ')?;
            let (start, end) = range.split_once('-').filter(|_| rights.get(3..4) == Some("s"))?;
            Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
        };
        let resident =
            |line: &str| line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse().ok();
        let resident_kib = fs::read_to_string("/proc/self/status")?.lines().find_map(resident);
        Ok(Self {
            descriptors: fs::read_dir("/proc/self/fd")?.count() as u64,
            heap_bytes,
            shared_bytes: fs::read_to_string("/proc/self/maps")?.lines().filter_map(shared).sum(),
            resident_bytes: resident_kib.unwrap_or(0u64) << 10,
        })
    }

    /// Describes the first resource that has grown too much since `start`, if there is one.
    pub fn excess(&self, start: &Self, peers: usize) -> Option<String> {
        let slack = HEAP_SLACK + HEAP_SLACK_PER_PEER * peers as u64;
        let measures = [
            ("descriptors", start.descriptors, self.descriptors, 0),
            ("bytes of shared mappings", start.shared_bytes, self.shared_bytes, 0),
            ("bytes of heap", start.heap_bytes, self.heap_bytes, slack),
        ];
        let (what, then, now, _) =
            measures.into_iter().find(|(_, then, now, slack)| *now > then + slack)?;
        Some(format!("{now} {what}, and {then} at its start"))
    }

    pub fn to_words(self) -> [u64; 4] {
        [self.descriptors, self.heap_bytes, self.shared_bytes, self.resident_bytes]
    }

    pub fn from_words([descriptors, heap_bytes, shared_bytes, resident_bytes]: [u64; 4]) -> Self {
        Self { descriptors, heap_bytes, shared_bytes, resident_bytes }
    }
}

//! Cross Memory Attach between the threads that stand for processes.
//!
//! The copy is the real call on this process, so that a stale address faults as it would on Linux,
//! or reads what a process with a reused pid might hold.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use loom::sync::atomic::{AtomicBool, Ordering};

use super::world;

#[path = "../linux/cma.rs"]
mod real;

/// What memory reads as once its owner has used it for something else.
const REUSED: u8 = 0xee;

pub(super) struct Watched {
    range: Range<usize>,
    contents: Vec<u8>,
    is_written: std::cell::Cell<bool>,
    /// Read by each copy and written by a reclaim, so loom checks that the one precedes the other.
    access: loom::cell::UnsafeCell<()>,
    /// As stale as the bytes themselves may be.
    is_reused: AtomicBool,
    /// Set with `is_reused`: whether a peer may still read the memory then.
    may_be_read: OnceLock<bool>,
}

// SAFETY: loom runs one thread at a time.
unsafe impl Sync for Watched {}

/// Lets loom see the copies to and from some private memory.
pub struct Private(Arc<Watched>);

impl Private {
    /// Call this before the processes start.
    pub fn watch(bytes: &[u8]) -> Self {
        let start = bytes.as_ptr().addr();
        let watched = Arc::new(Watched {
            range: start..start + bytes.len(),
            contents: bytes.to_vec(),
            is_written: false.into(),
            access: loom::cell::UnsafeCell::new(()),
            is_reused: AtomicBool::new(false),
            may_be_read: OnceLock::new(),
        });
        world::with(|world| world.private.push(watched.clone()));
        Self(watched)
    }

    /// The owner has the memory to itself again. A copy that is not over by now is a failure.
    pub fn reclaim(self) {
        self.reuse(false);
        self.0.access.with_mut(|_| ());
    }

    /// The owner overwrites the memory, although a peer may be reading it.
    pub fn abandon(self) {
        self.reuse(true);
    }

    fn reuse(&self, may_be_read: bool) {
        self.0.is_reused.store(true, Ordering::Relaxed);
        self.0.may_be_read.get_or_init(|| may_be_read);
    }
}

/// From now on the system refuses every copy.
pub fn forbid_cma() {
    world::with(|world| world.forbids_cma = true);
}

/// Begins a copy, and returns the watch on its memory if there is one.
fn reach(address: usize) -> io::Result<Option<Arc<Watched>>> {
    world::with(|world| {
        if world.forbids_cma {
            return Err(io::Error::from_raw_os_error(libc::ENOSYS));
        }
        Ok(world.private.iter().find(|watched| watched.range.contains(&address)).cloned())
    })
}

/// # Safety
/// `into` must be writable for `len` bytes.
pub(crate) unsafe fn read(_: i32, address: usize, into: *mut u8, len: usize) -> io::Result<usize> {
    if let Some(watched) = reach(address)? {
        let is_reused = watched.is_reused.load(Ordering::Relaxed);
        watched.access.with(|_| ());
        let may_be_read = watched.may_be_read.get();
        assert_ne!(may_be_read, Some(&false), "a peer read memory that its owner had reclaimed");
        // The real bytes may be freed a moment before they are abandoned.
        if !watched.is_written.get() {
            let old = &watched.contents[address - watched.range.start..][..len];
            // SAFETY: the caller vouches for `into`.
            unsafe {
                if is_reused {
                    into.write_bytes(REUSED, len)
                } else {
                    into.copy_from(old.as_ptr(), len)
                }
            };
            return Ok(len);
        }
    }
    // SAFETY: as the caller promises.
    unsafe { real::read(std::process::id() as i32, address, into, len) }
}

/// No other thread runs between the caller's look for a hang-up and this copy, and none between a
/// kill and its hang-ups. So it never lands in memory that a killed thread has freed.
///
/// # Safety
/// `from` must be readable for `len` bytes, and the owner must have exposed `address`.
pub(crate) unsafe fn write(
    _: i32,
    address: usize,
    from: *const u8,
    len: usize,
) -> io::Result<usize> {
    world::step();
    if let Some(watched) = reach(address)? {
        assert_eq!(watched.may_be_read.get(), None, "a peer wrote to memory that is reused");
        watched.is_written.set(true);
        watched.access.with(|_| ());
    }
    // SAFETY: as the caller promises.
    unsafe { real::write(std::process::id() as i32, address, from, len) }
}

//! Cross Memory Attach between the threads that stand for processes.
//!
//! A copy makes the real system call on the test's own process. So a stale address either fails
//! with `EFAULT` or reads unrelated bytes, as it would on Linux.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use loom::sync::atomic::{AtomicBool, Ordering};

use super::execution;
use crate::sys::LocalBuffer;

#[path = "../linux/cma.rs"]
mod real;

/// What memory reads as once its owner has used it for something else.
const REUSED: u8 = 0xee;

/// Whether a peer may still read memory after its owner has reused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LateRead {
    Allowed,
    Forbidden,
}

#[derive(Default)]
struct State {
    watched: Vec<Arc<Watched>>,
    is_forbidden: bool,
}

struct Watched {
    range: Range<usize>,
    contents: Vec<u8>,
    is_written: std::cell::Cell<bool>,
    /// Read by each copy and written by a reclaim, so loom checks that the one precedes the other.
    access: loom::cell::UnsafeCell<()>,
    /// This is relaxed, so a peer may see an old value, as it may see old bytes.
    is_reused: AtomicBool,
    /// This is set together with `is_reused`, but is never stale.
    late_read: OnceLock<LateRead>,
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
            late_read: OnceLock::new(),
        });
        execution::with_state(|state: &mut State| state.watched.push(watched.clone()));
        Self(watched)
    }

    /// Gives the memory back to its owner. The model fails unless every copy has ended before this.
    pub fn reclaim(self) {
        self.reuse(LateRead::Forbidden);
        self.0.access.with_mut(|_| ());
    }

    /// The owner overwrites the memory, although a peer may be reading it.
    pub fn abandon(self) {
        self.reuse(LateRead::Allowed);
    }

    fn reuse(&self, late_read: LateRead) {
        self.0.is_reused.store(true, Ordering::Relaxed);
        self.0.late_read.get_or_init(|| late_read);
    }
}

/// From now on the system refuses every copy.
pub fn forbid_cma() {
    execution::with_state(|state: &mut State| state.is_forbidden = true);
}

/// Fails if copies are forbidden. Otherwise returns the watched memory at `address`, if any.
fn begin_copy(address: usize) -> io::Result<Option<Arc<Watched>>> {
    execution::with_state(|state: &mut State| {
        if state.is_forbidden {
            return Err(io::Error::from_raw_os_error(libc::ENOSYS));
        }
        Ok(state.watched.iter().find(|watched| watched.range.contains(&address)).cloned())
    })
}

/// A write never reaches memory that a killed thread has freed. The caller has just checked for a
/// hang-up, and loom switches threads neither after that check nor between a kill and its hang-ups.
///
/// # Safety
/// `local` must be valid for `len` bytes. For a write, the owner must have exposed `address`.
pub(crate) unsafe fn copy(
    _: i32,
    address: usize,
    local: LocalBuffer,
    len: usize,
) -> io::Result<usize> {
    if let LocalBuffer::From(_) = local {
        execution::step();
    }
    match (begin_copy(address)?, local) {
        (None, _) => {}
        (Some(watched), LocalBuffer::From(_)) => {
            assert_eq!(watched.late_read.get(), None, "a peer wrote to memory that is reused");
            watched.is_written.set(true);
            watched.access.with(|_| ());
        }
        (Some(watched), LocalBuffer::Into(into)) => {
            let is_reused = watched.is_reused.load(Ordering::Relaxed);
            watched.access.with(|_| ());
            let is_forbidden = watched.late_read.get() == Some(&LateRead::Forbidden);
            assert!(!is_forbidden, "a peer read memory that its owner had reclaimed");
            // This reads the saved contents, since the owner may free the real bytes before it
            // calls `abandon`.
            if !watched.is_written.get() {
                let saved = &watched.contents[address - watched.range.start..][..len];
                let seen = if is_reused { &vec![REUSED; len] } else { saved };
                // SAFETY: the caller vouches for `into`.
                unsafe { into.copy_from(seen.as_ptr(), len) };
                return Ok(len);
            }
        }
    }
    // SAFETY: as the caller promises.
    unsafe { real::copy(std::process::id() as i32, address, local, len) }
}

//! The built-in registrar, which keeps memory from being paged out.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Registrar, Rights};
use crate::sys::PerProcess;

/// Registers memory by locking it into RAM, within `RLIMIT_MEMLOCK`.
///
/// The kernel does not count locks, so this does, across all caches of the process: a page is
/// unlocked when the last entry that covers it goes. It does not know of locks taken by other
/// means, such as `mlockall`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Mlock;

impl Mlock {
    /// The registrar, to make a [`RegistrationCache`](super::RegistrationCache) with.
    pub const fn new() -> Self {
        Self
    }
}

/// One range for each registration, ordered by start. A forked child inherits no lock.
fn locked() -> MutexGuard<'static, Vec<Range<usize>>> {
    static LOCKED: PerProcess<Mutex<Vec<Range<usize>>>> = PerProcess::new();
    LOCKED.get().lock().unwrap_or_else(PoisonError::into_inner)
}

impl Registrar for Mlock {
    type Handle = ();

    fn register(&self, range: Range<usize>, _: Rights) -> io::Result<()> {
        let mut locked = locked();
        // SAFETY: locking changes no contents, and the kernel checks the range.
        if unsafe { libc::mlock(range.start as *const _, range.len()) } != 0 {
            let error = io::Error::last_os_error();
            // A call that fails may have locked a part.
            unlock_uncovered(&range, &locked);
            return Err(explain(error, &range));
        }
        let place = locked.partition_point(|other| other.start < range.start);
        locked.insert(place, range);
        Ok(())
    }

    fn deregister(&self, range: Range<usize>, (): ()) {
        let mut locked = locked();
        if let Some(place) = locked.iter().position(|other| *other == range) {
            locked.remove(place);
            unlock_uncovered(&range, &locked);
        }
    }
}

fn unlock_uncovered(range: &Range<usize>, locked: &[Range<usize>]) {
    let mut next = range.start;
    let overlapping = locked.iter().take_while(|other| other.start < range.end);
    for other in overlapping.cloned().chain(std::iter::once(range.end..range.end)) {
        if next < other.start {
            // SAFETY: unlocking changes no contents, and the kernel checks the range.
            unsafe { libc::munlock(next as *const _, other.start - next) };
        }
        next = next.max(other.end);
    }
}

/// `mlock` says `ENOMEM` for an unmapped page as well as for the limit, and `EPERM` for a limit of 0.
fn explain(error: io::Error, range: &Range<usize>) -> io::Error {
    // SAFETY: an asynchronous msync does nothing but check that the range is mapped. The C library's
    // wrapper is bypassed, since it would act on a `pthread_cancel`.
    if unsafe { libc::syscall(libc::SYS_msync, range.start, range.len(), libc::MS_ASYNC) } != 0 {
        let text = "part of the range is not mapped; register only memory that is allocated";
        return io::Error::new(io::ErrorKind::InvalidInput, text);
    }
    match error.raw_os_error() {
        Some(libc::EPERM) => io::Error::new(io::ErrorKind::QuotaExceeded, error),
        _ => error,
    }
}

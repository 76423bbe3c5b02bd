//! This process: whether it is a forked child, who it is, and its luck.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use super::descriptor::ForkLock;
use super::interruption::NoCancel;
use crate::error::{ErrorKind, Result};

/// Changes only in a new child, while that has one thread. Relaxed is enough.
static FORKS: AtomicU64 = AtomicU64::new(0);

pub(super) fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// Remembers which process made an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Creator(u64);

impl Creator {
    pub(crate) fn current() -> Self {
        super::descriptor::watch_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_forked(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.is_forked() { Err(ErrorKind::Forked.into()) } else { Ok(()) }
    }
}

pub(crate) fn user() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// A number that no other process or call is likely to draw.
pub(crate) fn random() -> u64 {
    let (mut bytes, _no_cancel) = ([0; 8], NoCancel::begin());
    // SAFETY: the kernel writes at most `bytes.len()` bytes there.
    unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), libc::GRND_NONBLOCK) };
    // A sandbox may refuse that call. The rest also tells a forked child from its parent.
    RandomState::new().hash_one((bytes, std::process::id(), super::clock::now()))
}

/// Runs code that opens a file by itself. Meanwhile the numbers 0 to 2 are occupied, no thread
/// forks, and this one cannot be cancelled. `open` must make and drop no `Descriptor`.
pub(crate) fn above_stdio<T>(open: impl FnOnce() -> T) -> T {
    let _lock = ForkLock::take();
    open()
}

/// Reads a file of the kernel's, in `/proc` or `/sys`. Bytes that are not UTF-8 are replaced.
pub(crate) fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    above_stdio(|| fs::read(path)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn yield_now() {
    std::thread::yield_now();
}

pub(crate) fn sleep_until(deadline: crate::sys::Deadline) {
    let _no_cancel = NoCancel::begin();
    std::thread::sleep(deadline.remaining().unwrap_or_default());
}

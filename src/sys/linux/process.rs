//! This process: whether it is a forked child, its user, and random numbers.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
pub(crate) use std::thread::yield_now;
use std::{fs, io};

use super::descriptor::ForkLock;
use super::interruption::{NoCancel, NoSignals};

/// Changes only in a new child, while that has one thread. Relaxed is enough.
static FORKS: AtomicU64 = AtomicU64::new(0);

pub(super) fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// Identifies the process that made an object, so that the object can tell when it is used in a
/// forked child. It counts forks, which is much cheaper than asking for the pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Creator(u64);

impl Creator {
    pub(crate) fn current() -> Self {
        super::descriptor::watch_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the caller is a forked child of that process, and not the process itself.
    #[inline]
    pub(crate) fn is_forked(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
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
    // A sandbox may refuse that call. The pid and the time then still make the result differ between
    // a forked child and its parent.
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

/// A variable of which each process has its own. A forked child's starts from the default.
pub(crate) struct Local<T>(crate::sys::PerProcess<Mutex<T>>);

impl<T: Default + Send> Local<T> {
    pub(crate) const fn new() -> Self {
        Self(crate::sys::PerProcess::new())
    }

    /// `change` runs under a lock, and must not reach this variable again.
    pub(crate) fn with<R>(&'static self, change: impl FnOnce(&mut T) -> R) -> R {
        change(&mut crate::sys::lock(self.0.get()))
    }
}

/// Starts a thread to which none of the program's signals is delivered.
pub(crate) fn spawn_thread(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    /// A program that locks all its memory pays for the whole stack.
    const STACK: usize = 512 << 10;
    let _no_signals = NoSignals::begin();
    std::thread::Builder::new().name(name.to_owned()).stack_size(STACK).spawn(body)
}

pub(crate) fn join_thread(thread: JoinHandle<()>) {
    let _no_cancel = NoCancel::begin();
    // A panic has been reported by the thread itself.
    let _ = thread.join();
}

//! Descriptors that a forked child does not keep.
//!
//! A child that held a copy of a socket would hide its parent's death and keep a listener's name.
//! So every descriptor is made, listed and closed under one lock, which `fork` also takes, and the
//! child's handler puts a dead descriptor in place of each. It does so once: a daemon closes all
//! that it inherits, and by its own next fork those numbers may name its own files.
//!
//! Nothing here or above waits for another thread's first call, as a `Once` would: a child that is
//! forked meanwhile would wait for ever.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::process;

/// Each descriptor, and whether it is still what was opened and not a stand-in.
type List = BTreeMap<RawFd, bool>;

static LISTED: Mutex<List> = Mutex::new(List::new());

thread_local! {
    /// The lock, from before a fork until after it. It needs no destructor, so that a thread can
    /// fork while it ends.
    static ACROSS_FORK: RefCell<Option<ManuallyDrop<ForkLock>>> = const { RefCell::new(None) };
    /// The descriptor that the child of this thread's next fork is to keep.
    static HANDED_OVER: Cell<RawFd> = const { Cell::new(-1) };
}

/// While this is held, no thread forks.
pub(super) struct ForkLock(MutexGuard<'static, List>);

impl ForkLock {
    pub(super) fn take() -> Self {
        watch_forks();
        Self(LISTED.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Lists a descriptor. It must not be dropped before this lock is.
    pub(super) fn list(&mut self, fd: OwnedFd) -> Descriptor {
        self.0.insert(fd.as_raw_fd(), true);
        Descriptor(ManuallyDrop::new(fd))
    }
}

/// An open descriptor of the library's.
#[derive(Debug)]
pub(crate) struct Descriptor(ManuallyDrop<OwnedFd>);

impl Descriptor {
    pub(super) fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        let mut lock = ForkLock::take();
        Ok(lock.list(open()?))
    }

    /// Runs `fork`, whose child keeps this descriptor.
    pub(super) fn hand_over<T>(&self, fork: impl FnOnce() -> T) -> T {
        HANDED_OVER.set(self.0.as_raw_fd());
        let result = fork();
        HANDED_OVER.set(-1);
        result
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let mut lock = ForkLock::take();
        lock.0.remove(&self.0.as_raw_fd());
        // SAFETY: the field is not used again. In a forked child this closes the dead stand-in.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// Threads that race here each install the handlers, which bear being run twice.
pub(super) fn watch_forks() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    // SYNC: handlers
    if !INSTALLED.load(Ordering::Acquire) {
        // SAFETY: the handlers are plain functions, and the child's is async-signal-safe.
        let failure =
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        assert_eq!(failure, 0, "no memory for fastbox's fork handler");
        INSTALLED.store(true, Ordering::Release); // SYNC: handlers
    }
}

extern "C" fn before() {
    let lock = || ForkLock(LISTED.lock().unwrap_or_else(PoisonError::into_inner));
    ACROSS_FORK.set(ACROSS_FORK.take().or_else(|| Some(ManuallyDrop::new(lock()))));
}

extern "C" fn in_parent() {
    drop(ACROSS_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    process::count_fork();
    let Some(mut lock) = ACROSS_FORK.take().map(ManuallyDrop::into_inner) else { return };
    let mut doomed = lock.0.iter_mut().filter_map(|(&fd, is_open)| {
        (fd != HANDED_OVER.get() && std::mem::take(is_open)).then_some(fd)
    });
    let Some(first) = doomed.next() else { return };
    // SAFETY: the child has one thread, and these are the library's own descriptors. Closing one
    // first makes room for the stand-in, even at the descriptor limit.
    unsafe {
        libc::close(first);
        let dead = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        for fd in doomed.chain([first]).filter(|&fd| fd != dead) {
            if libc::dup3(dead, fd, libc::O_CLOEXEC) < 0 {
                libc::close(fd);
            }
        }
        if dead != first {
            libc::close(dead);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn handlers_that_were_installed_twice_take_and_free_the_lock_once() {
        [super::before, super::before].iter().for_each(|handler| handler());
        assert!(super::LISTED.try_lock().is_err());
        [super::in_parent, super::in_parent].iter().for_each(|handler| handler());
        drop(super::ForkLock::take());
    }
}

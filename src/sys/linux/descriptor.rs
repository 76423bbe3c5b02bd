//! Descriptors that a forked child does not keep.
//!
//! A child that held a copy of a socket would hide its parent's death and keep a listener's name.
//! So every descriptor is made, listed and closed under one lock, which `fork` also takes, and the
//! child's handler puts a stand-in in place of each: a socket that is connected to nothing.
//!
//! A daemon closes all that it inherits, and its own files then get the same numbers. So a child
//! uses or closes an inherited number only while that still has the inode of the stand-in, and the
//! handler of a later fork leaves the number alone.
//!
//! This library does not use `Once` for its process-wide setup. If one thread forked while another
//! was inside it, the child would wait for ever for a thread that it does not have.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use nix::errno::Errno;

use super::interruption::{NoCancel, NoSignals};
use super::stdio::{self, Placeholders};
use super::{inheritance, process};
use crate::error::Error;

/// A number that no descriptor can have, so that every system call on it fails with `EBADF`.
const NEVER_OPEN: RawFd = RawFd::MAX;

struct Table {
    listed: BTreeMap<RawFd, Arc<FdState>>,
    placeholders: Placeholders,
    /// The number of threads that are starting a program. The placeholders, which occupy the free
    /// ones among descriptors 0 to 2, stay until it is 0.
    spawning: usize,
}

static TABLE: Mutex<Table> =
    Mutex::new(Table { listed: BTreeMap::new(), placeholders: Placeholders::NONE, spawning: 0 });

thread_local! {
    /// The lock, from before a fork until after it. It needs no destructor, so that a thread can
    /// fork while it ends.
    static ACROSS_FORK: RefCell<Option<ManuallyDrop<ForkLock>>> = const { RefCell::new(None) };
    /// The descriptor that the child of this thread's next fork is to keep.
    static HANDED_OVER: Cell<RawFd> = const { Cell::new(-1) };
}

/// What a descriptor's number names: `ORIGINAL`, `KEPT`, `CLOSED`, or else the stand-in with this
/// inode.
///
/// It changes only in a forked child, under the fork lock or while that has one thread. Relaxed is
/// enough.
#[derive(Debug)]
struct FdState(AtomicU64, OnceLock<Witness>);

/// For a descriptor that forked children keep: the number and the identity of a file that is opened
/// and closed with it. An eventfd has no identity of its own.
#[derive(Clone, Copy, Debug)]
struct Witness(RawFd, Option<(u64, u64)>);

impl FdState {
    const ORIGINAL: u64 = 0;
    /// The original, in a forked child that may have closed it.
    const KEPT: u64 = u64::MAX - 1;
    const CLOSED: u64 = u64::MAX;

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, state: u64) {
        self.0.store(state, Ordering::Relaxed);
    }
}

/// While this is held, no thread forks, and no new descriptor gets the number 0, 1 or 2.
///
/// Its holder takes no signal, since a handler that forked would wait for this very lock.
pub(super) struct ForkLock {
    // The fields are dropped in this order, so the lock is free before a handler can run.
    table: MutexGuard<'static, Table>,
    _no_signals: NoSignals,
    _no_cancel: NoCancel,
}

impl ForkLock {
    pub(super) fn take() -> Self {
        watch_forks();
        let mut lock = Self::without_placeholders();
        lock.table.placeholders.occupy();
        lock
    }

    /// For a holder that makes no descriptor.
    fn without_placeholders() -> Self {
        let (_no_cancel, _no_signals) = (NoCancel::begin(), NoSignals::begin());
        let table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
        Self { table, _no_signals, _no_cancel }
    }

    /// Lists a descriptor that was made under this lock. It must not be dropped before the lock is.
    pub(super) fn list(&mut self, fd: OwnedFd) -> Descriptor {
        // The descriptor is 0, 1 or 2 only if another thread has closed that number since the lock
        // was taken.
        let fd = stdio::allowed_copy(&fd).ok().flatten().unwrap_or(fd).into_raw_fd();
        let state = Arc::new(FdState(AtomicU64::new(FdState::ORIGINAL), OnceLock::new()));
        if let Some(displaced) = self.table.listed.insert(fd, state.clone()) {
            // A forked child has closed that number. The new file may have the same identity, so the
            // number can no longer be a witness.
            let is_witnessed =
                |it: &&Arc<FdState>| it.1.get().is_some_and(|witness| witness.0 == fd);
            let witnessed = self.table.listed.values().filter(is_witnessed);
            witnessed.chain([&displaced]).for_each(|state| state.set(FdState::CLOSED));
        }
        Descriptor { fd, state }
    }
}

impl Drop for ForkLock {
    fn drop(&mut self) {
        if self.table.spawning == 0 {
            self.table.placeholders.release();
        }
    }
}

/// An open descriptor of the library's.
#[derive(Debug)]
pub(crate) struct Descriptor {
    fd: RawFd,
    state: Arc<FdState>,
}

impl Descriptor {
    /// `open` makes a descriptor, or gives one of the user's, which is moved if it is 0, 1 or 2.
    pub(super) fn open<E: From<Errno>>(
        open: impl FnOnce() -> Result<OwnedFd, E>,
    ) -> Result<Self, E> {
        let mut lock = ForkLock::take();
        let fd = open()?;
        let fd = stdio::allowed_copy(&fd)?.unwrap_or(fd);
        Ok(lock.list(fd))
    }

    pub(crate) fn from_user(fd: OwnedFd) -> crate::error::Result<Self> {
        Self::open(|| Ok(fd)).map_err(|cause: Errno| Error::os("adopt a descriptor", cause))
    }

    /// Lets forked children keep this descriptor. A child uses or closes it only while it still has
    /// `witness`, so that must be kept too, and be dropped last.
    pub(crate) fn keep_across_forks(&self, witness: &Self) {
        let _no_fork = ForkLock::without_placeholders();
        let _ = self.state.1.set(Witness(witness.fd, file_identity(witness.fd)));
    }

    /// Runs a closure that forks, and lets its child keep this descriptor. Any descriptor that the
    /// closure opens gets a number above 2.
    pub(super) fn hand_over<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _no_cancel = NoCancel::begin();
        ForkLock::take().table.spawning += 1;
        HANDED_OVER.set(self.fd);
        let result = fork();
        HANDED_OVER.set(-1);
        let mut lock = ForkLock::without_placeholders();
        lock.table.spawning = lock.table.spawning.saturating_sub(1);
        result
    }

    /// For an `AsFd` whose descriptor could not be opened. Every use of the result then fails.
    pub(crate) fn borrow_or_invalid(descriptor: Option<&Self>) -> BorrowedFd<'_> {
        // SAFETY: this number can never name a file.
        descriptor.map_or(unsafe { BorrowedFd::borrow_raw(NEVER_OPEN) }, Self::as_fd)
    }

    pub(crate) fn file_id(&self) -> Option<crate::sys::FileId> {
        nix::sys::stat::fstat(self).ok().map(|status| (status.st_dev as _, status.st_ino as _))
    }

    pub(crate) fn try_clone(&self) -> crate::error::Result<Self> {
        let copy = Self::open(|| self.as_fd().try_clone_to_owned());
        copy.map_err(|cause| crate::error::Error::os("copy a descriptor", cause))
    }

    /// Gives it to the user, whose forked children then keep it. `None` in a forked child, where the
    /// number no longer names the file.
    pub(crate) fn into_owned(mut self) -> Option<OwnedFd> {
        if self.state.get() != FdState::ORIGINAL {
            return None;
        }
        ForkLock::without_placeholders().table.listed.remove(&self.fd);
        // SAFETY: the descriptor is open, and `self` no longer has its number.
        Some(unsafe { OwnedFd::from_raw_fd(mem::replace(&mut self.fd, NEVER_OPEN)) })
    }

    /// False in a forked child that has closed the number, and may have used it again.
    fn owns_its_number(&self) -> bool {
        match self.state.get() {
            FdState::ORIGINAL => true,
            FdState::KEPT => self.state.1.get().is_some_and(|it| file_identity(it.0) == it.1),
            stand_in => socket_inode(self.fd) == Some(stand_in),
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let fd = if self.owns_its_number() { self.fd } else { NEVER_OPEN };
        // SAFETY: the number stays open as long as `self` lives, or can never name a file.
        unsafe { BorrowedFd::borrow_raw(fd) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let mut lock = ForkLock::without_placeholders();
        let listed = &mut lock.table.listed;
        // In a forked child, the entry may be that of a newer descriptor with the same number.
        if listed.get(&self.fd).is_some_and(|state| Arc::ptr_eq(state, &self.state)) {
            listed.remove(&self.fd);
        }
        if self.fd != NEVER_OPEN && self.owns_its_number() {
            // SAFETY: the descriptor is the library's, and is not used again.
            unsafe { libc::close(self.fd) };
        }
    }
}

#[cold]
fn file_status(fd: RawFd) -> Option<libc::stat> {
    // SAFETY: `stat` is plain integers, and `fstat` only fills it, whatever `fd` is.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        (libc::fstat(fd, &mut status) == 0).then_some(status)
    }
}

/// The inode of `fd`, if that is an open socket.
pub(super) fn socket_inode(fd: RawFd) -> Option<u64> {
    file_status(fd)
        .filter(|it| it.st_mode & libc::S_IFMT == libc::S_IFSOCK)
        .map(|it| it.st_ino as _)
}

fn file_identity(fd: RawFd) -> Option<(u64, u64)> {
    file_status(fd).map(|status| (status.st_dev as _, status.st_ino as _))
}

/// Installs the fork handlers. Threads that race here each install them, so the handlers are
/// written to do no harm when they run twice.
pub(super) fn watch_forks() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    // SYNC: handlers
    if !INSTALLED.load(Ordering::Acquire) {
        // `pthread_atfork` holds a lock that a fork from a signal handler would wait for.
        let _no_signals = NoSignals::begin();
        // SAFETY: the handlers are plain functions, and the child's is async-signal-safe.
        let failure =
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        assert_eq!(failure, 0, "no memory for fastbox's fork handler");
        INSTALLED.store(true, Ordering::Release); // SYNC: handlers
    }
}

extern "C" fn before() {
    // A signal handler that forks must not find the cell borrowed.
    let no_signals = NoSignals::begin();
    let is_held = ACROSS_FORK.with_borrow(Option::is_some);
    drop(no_signals);
    if !is_held {
        let mut lock = ForkLock::without_placeholders();
        inheritance::before_fork(|| lock.table.placeholders.occupy());
        ACROSS_FORK.set(Some(ManuallyDrop::new(lock)));
    }
}

/// The lock that `before` took, unless another copy of the handlers has freed it already.
fn lock_across_fork() -> Option<ForkLock> {
    let _no_signals = NoSignals::begin();
    ACROSS_FORK.take().map(ManuallyDrop::into_inner)
}

extern "C" fn in_parent() {
    if let Some(_lock) = lock_across_fork() {
        inheritance::after_fork_in_parent();
    }
}

extern "C" fn in_child() {
    process::count_fork();
    let Some(mut lock) = lock_across_fork() else { return };
    lock.table.spawning = 0;
    // These sockets are not replaced by the stand-in. Their inodes are recorded all the same, so that
    // the child can tell later whether it has closed their numbers.
    inheritance::after_fork_in_child(|fd| {
        if let (Some(state), Some(inode)) = (lock.table.listed.get(&fd), socket_inode(fd)) {
            state.set(inode);
        }
    });
    let kept =
        lock.table.listed.values().filter(|it| it.1.get().is_some() && it.get() != FdState::CLOSED);
    kept.for_each(|state| state.set(FdState::KEPT));
    let mut inherited = (lock.table.listed.iter())
        .filter(|&(&fd, state)| fd != HANDED_OVER.get() && state.get() == FdState::ORIGINAL);
    let Some((&first, first_state)) = inherited.next() else { return };
    // SAFETY: the child has one thread, and these are the library's own descriptors. Closing one
    // first makes room for the stand-in, even at the descriptor limit.
    unsafe {
        libc::close(first);
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let stand_in = libc::socket(libc::AF_UNIX, kind, 0);
        let inode = socket_inode(stand_in).unwrap_or(FdState::CLOSED);
        let replace = |fd| fd == stand_in || libc::dup3(stand_in, fd, libc::O_CLOEXEC) == fd;
        first_state.set(if replace(first) { inode } else { FdState::CLOSED });
        for (&fd, state) in inherited {
            if replace(fd) {
                state.set(inode);
            } else {
                libc::close(fd);
                state.set(FdState::CLOSED);
            }
        }
        if stand_in != first {
            libc::close(stand_in);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn handlers_that_were_installed_twice_take_and_free_the_lock_once() {
        [super::before, super::before].iter().for_each(|handler| handler());
        assert!(super::TABLE.try_lock().is_err());
        [super::in_parent, super::in_parent].iter().for_each(|handler| handler());
        drop(super::ForkLock::take());
    }
}

//! Shared memory that a forked child goes on reading.
//!
//! As a rule a child inherits no mapping and no socket of the library's. An [`Inheritable`] is the
//! exception: a mapping, and the sockets whose hang-up would let its owner reuse it. While it has
//! readers, the fork handlers give both to the child. They also make a socket pair, of which the
//! child keeps one end until it has no reader left, runs another program or ends. Until that socket
//! hangs up, the parent treats what was being read at the fork as still being read.
//!
//! A handler may run inside a signal handler, so it allocates nothing and visits no reader. Forks
//! have numbers instead: the epoch is odd during one, and even between two. A reader notes the epoch
//! at its start, and at its end asks for the children that were forked since.
//!
//! A new reader counts itself and then reads the epoch, and a fork advances the epoch and then reads
//! the counts (`SYNC: inherit`). So the fork sees the reader, or the reader waits until it is over.

use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use memmap2::Advice;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::descriptor::{Descriptor, ForkLock, socket_inode};
use super::process::Creator;
use super::{Mapping, Poller, poller};
use crate::sys::{Deadline, lock};
use crate::tuning::MAX_READING_CHILDREN;

static EPOCH: AtomicU64 = AtomicU64::new(0);
/// It is locked only under the fork lock, so a handler never finds it taken.
static STATE: Mutex<State> = Mutex::new(State {
    entries: Vec::new(),
    children: Vec::new(),
    unwatched_fork: 0,
    childs_end: None,
    own_end: None,
});

struct State {
    entries: Vec<Arc<Entry>>,
    /// The epoch of each fork whose child may be reading, and this side's end of its socket pair.
    children: Vec<(u64, OwnedFd)>,
    /// The last fork for which no socket pair could be made. Its child may read for ever.
    unwatched_fork: u64,
    /// The other end of the pair, during a fork.
    childs_end: Option<OwnedFd>,
    own_end: Option<OwnEnd>,
}

/// In a child, the socket that tells its parent that it may be reading.
struct OwnEnd {
    fd: RawFd,
    inode: Option<u64>,
    fork: u64,
    /// How many of the readers that it inherited at that fork are left.
    readers: usize,
}

struct Entry {
    mapping: Mapping,
    sockets: Vec<RawFd>,
    readers: AtomicUsize,
    /// The last fork at which it had readers. The fork lock orders this, so Relaxed is enough.
    inherited_at: AtomicU64,
}

impl Entry {
    fn is_in(&self, fork: u64) -> bool {
        self.inherited_at.load(Ordering::Relaxed) == fork
    }
}

fn with_state<T>(change: impl FnOnce(&mut State) -> T) -> T {
    let _no_fork = ForkLock::take();
    change(&mut lock(&STATE))
}

/// A mapping and some sockets, which a child inherits if they have readers at the fork.
pub(crate) struct Inheritable(Arc<Entry>, Creator);

impl Inheritable {
    /// It must be dropped before the sockets are.
    pub(crate) fn new(mapping: &Mapping, sockets: &[&Descriptor]) -> Self {
        let sockets = sockets.iter().map(|socket| socket.as_fd().as_raw_fd()).collect();
        let (readers, inherited_at) = Default::default();
        let entry = Arc::new(Entry { mapping: mapping.clone(), sockets, readers, inherited_at });
        with_state(|state| {
            state.entries.push(entry.clone());
            state.children.reserve_exact(MAX_READING_CHILDREN - state.children.len());
        });
        Self(entry, Creator::current())
    }

    /// Counts a new reader, and returns the epoch for [`Forks::since`].
    pub(crate) fn acquire(&self) -> u64 {
        self.0.readers.fetch_add(1, Ordering::SeqCst); // SYNC: inherit
        let epoch = EPOCH.load(Ordering::SeqCst); // SYNC: inherit
        if epoch % 2 == 1 {
            drop(ForkLock::take());
        }
        epoch
    }

    /// Ends a reader. In a child, the last of those that it inherited tells the parent.
    pub(crate) fn release(&self) {
        // A fork that misses this only keeps the memory a little longer, so Relaxed is enough.
        self.0.readers.fetch_sub(1, Ordering::Relaxed);
        if self.1.is_forked() {
            with_state(|state| {
                let is_last = |end: &mut OwnEnd| {
                    end.readers -= usize::from(self.0.is_in(end.fork));
                    end.readers == 0
                };
                // A daemon may have closed the number, and used it again.
                let end = state.own_end.take_if(is_last);
                if let Some(end) = end.filter(|end| socket_inode(end.fd) == end.inode) {
                    // SAFETY: the number names the library's own socket, which is not used again.
                    unsafe { libc::close(end.fd) };
                }
            });
        }
    }
}

impl Drop for Inheritable {
    fn drop(&mut self) {
        with_state(|state| {
            state.entries.retain(|entry| !Arc::ptr_eq(entry, &self.0));
            state.children.retain(|(_, end)| !has_hung_up(end));
        });
    }
}

/// The forks that one reader has lived through, as a range of epochs.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Forks(std::ops::Range<u64>);

impl Forks {
    /// `None` if there has been none.
    #[inline]
    pub(crate) fn since(epoch: u64) -> Option<Self> {
        // Relaxed is enough: a fork that this load misses came too late for its child to inherit the
        // caller's handle.
        let now = EPOCH.load(Ordering::Relaxed);
        (now != epoch).then_some(Self(epoch + 1..now + 1))
    }

    /// Whether one of their children has not hung up yet.
    pub(crate) fn may_be_reading(&self) -> bool {
        with_state(|state| {
            state.children.retain(|(fork, end)| !(self.0.contains(fork) && has_hung_up(end)));
            state.unwatched_fork >= self.0.start
                || state.children.iter().any(|(fork, _)| self.0.contains(fork))
        })
    }

    /// Makes `poller` report the hang-up of each of their children.
    pub(crate) fn watch(&self, poller: &Poller) {
        with_state(|state| {
            for (_, end) in state.children.iter().filter(|(fork, _)| self.0.contains(fork)) {
                // It may be in the set already. If the set is full, a later check finds the hang-up.
                let _ = poller.add_hang_up(end);
            }
        });
    }
}

fn has_hung_up(end: &OwnedFd) -> bool {
    let mut watched = [libc::pollfd { fd: end.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 }];
    poller::poll(&mut watched, Deadline::Now).is_ok() && watched[0].revents != 0
}

/// This and the next two run under the fork lock. `occupy_stdio` keeps new descriptors above 2.
pub(super) fn before_fork(occupy_stdio: impl FnOnce()) {
    let fork = EPOCH.fetch_add(1, Ordering::SeqCst) + 1; // SYNC: inherit
    let state = &mut *lock(&STATE);
    let mut is_needed = false;
    // SYNC: inherit
    for entry in state.entries.iter().filter(|entry| entry.readers.load(Ordering::SeqCst) > 0) {
        entry.inherited_at.store(fork, Ordering::Relaxed);
        entry.mapping.advise(Advice::DoFork);
        is_needed = true;
    }
    if is_needed {
        occupy_stdio();
        state.children.retain(|(_, end)| !has_hung_up(end));
        match socketpair(AddressFamily::Unix, SockType::Stream, None, SockFlag::SOCK_CLOEXEC) {
            Ok((own, childs)) if state.children.len() < MAX_READING_CHILDREN => {
                state.children.push((fork, own));
                state.childs_end = Some(childs);
            }
            _ => state.unwatched_fork = fork,
        }
    }
}

pub(super) fn after_fork_in_parent() {
    // A reader that sees this early starts after the fork all the same, so Relaxed is enough.
    let fork = EPOCH.fetch_add(1, Ordering::Relaxed);
    let mut state = lock(&STATE);
    state.childs_end = None;
    for entry in state.entries.iter().filter(|entry| entry.is_in(fork)) {
        entry.mapping.advise(Advice::DontFork);
    }
}

/// Calls `keep` with each socket that the child inherits. Its own children inherit all of it again.
pub(super) fn after_fork_in_child(mut keep: impl FnMut(RawFd)) {
    // The child has one thread, so Relaxed is enough.
    let fork = EPOCH.fetch_add(1, Ordering::Relaxed);
    let state = &mut *lock(&STATE);
    let mut readers = 0;
    // The `Inheritable` of each entry keeps it too, so this frees no memory.
    for entry in state.entries.drain(..).filter(|entry| entry.is_in(fork)) {
        entry.sockets.iter().copied().for_each(&mut keep);
        readers += entry.readers.load(Ordering::Relaxed);
    }
    state.children.clear();
    if let Some(fd) = state.childs_end.take().filter(|_| readers > 0).map(OwnedFd::into_raw_fd) {
        state.own_end = Some(OwnEnd { fd, inode: socket_inode(fd), fork, readers });
    }
}

//! A model of the machine for loom. A thread stands for a process.
//!
//! Loom runs one thread at a time, so the kernel's state is ordinary data that loom does not see.
//! Each system call begins with one operation on a loom atomic that stands for the kernel object.
//! Loom may switch threads at that operation, and learns from it which calls conflict.
//!
//! The operation has the weakest ordering that Linux guarantees: a write to a socket synchronizes
//! with its reader, a hang-up with whoever sees it, and no other calls synchronize. Loom's mutexes
//! would order each call after the one before, and so hide a missing fence in the library.
//!
//! While a thread unwinds, after a kill or a failure, nothing here calls loom or has an effect.

mod checker;
pub(crate) mod cma;
mod descriptor;
mod event;
mod execution;
mod fault;
mod growing_file;
mod listener;
mod memory;
mod poller;
mod probe;
pub(crate) mod region;
mod socket;
mod stack;
pub(crate) mod sync;
mod thread;

pub(crate) use descriptor::{Descriptor, Forks, Inheritable, Source};
pub(crate) use event::EventFd;
pub(crate) use growing_file::{ByteLock, GrowingFile};
pub(crate) use listener::{
    ListeningSocket, NameScan, dial, live_sockets, make_folder, may_be_outdated,
};
pub(crate) use memory::{Mapping, SharedFile, page_size};
pub(crate) use poller::{
    PollList, Poller, Sealed, Timer, wait_for as wait_readable, wait_for_either,
};
pub(crate) use region::copy_opaque;
pub(crate) use socket::Socket;

/// What `fastbox::model` shows.
pub(crate) mod public {
    pub use super::checker::{Checker, advance_clock, unexplored};
    pub use super::cma::{Private, forbid_cma};
    pub use super::poller::{Epoll, Pollable, wait_readable};
    pub use super::thread::{Process, spawn, spawn_mortal};
}

/// A reading of the coarse clock, which tells a fast path whether periodic work may be due.
pub(crate) struct Tick(u64);

impl Tick {
    pub(crate) fn now() -> Self {
        Self(clock::coarse())
    }

    pub(crate) fn end(&mut self) {
        self.0 = u64::MAX;
    }

    pub(crate) fn is_current(&self) -> bool {
        execution::tick_if_due();
        self.0 == clock::coarse()
    }
}

pub(crate) fn trim_heap() {}

pub(crate) fn huge_page_sizes() -> Vec<usize> {
    Vec::new()
}

pub(crate) mod cpu {
    pub(crate) use std::convert::identity as hide;
    pub(crate) use std::ptr::copy_nonoverlapping as copy;
    pub(crate) use std::ptr::copy_nonoverlapping as copy_past_cache;

    #[derive(Clone, Copy)]
    pub(crate) struct Line;

    impl Line {
        pub(crate) fn fetch(self) {}

        pub(crate) fn fetch_for_write(self) {}
    }

    #[track_caller]
    pub(crate) fn fence_after_atomic() {
        super::sync::fence(super::sync::Ordering::SeqCst);
    }

    pub(crate) fn with_wide_vectors(a: &mut [u8], b: &[u8], body: impl FnOnce(&mut [u8], &[u8])) {
        body(a, b);
    }

    pub(crate) fn l2_size() -> usize {
        0
    }

    pub(crate) fn uncached_len() -> usize {
        usize::MAX
    }

    pub(crate) fn has_distant_l3() -> bool {
        false
    }
}

/// Time stands still until a timer fires or the model moves it.
pub(crate) mod clock {
    pub(crate) use super::execution::{now, now as coarse};
}

pub(crate) mod process {
    use super::execution;
    pub(crate) use super::thread::Local;

    /// The model has no `fork`. A killed process counts as a forked child, because a child
    /// drops its handles without telling any peer.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Creator;

    impl Creator {
        pub(crate) fn current() -> Self {
            Self
        }

        pub(crate) fn is_forked(self) -> bool {
            execution::is_unwinding()
        }
    }

    pub(crate) fn user() -> u32 {
        0
    }

    /// The sequence is the same in every execution, as loom requires.
    pub(crate) fn random() -> u64 {
        #[derive(Default)]
        struct Counter(u64);

        execution::with_state(|Counter(count)| {
            *count += 1;
            *count
        })
    }

    pub(crate) fn read_text(_: impl AsRef<std::path::Path>) -> std::io::Result<String> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    pub(crate) use loom::thread::yield_now;

    /// The library starts no thread in a model.
    pub(crate) fn spawn_thread(
        _: &str,
        _: impl FnOnce(),
    ) -> std::io::Result<std::thread::JoinHandle<()>> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(crate) use std::mem::drop as join_thread;
}

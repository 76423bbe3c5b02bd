//! A model of the machine for loom. A thread stands for a process.
//!
//! The kernel's state is plain data, since loom runs one thread at a time. Each system call begins
//! with one operation on a loom atomic that stands for the object: there loom may switch threads,
//! and from it loom learns which calls conflict. Its ordering is the least that Linux gives, so a
//! write orders what came before it for its reader, a hang-up for whoever sees it, and nothing else
//! does. Loom's mutexes would order every call after the last, and hide a missing fence.
//!
//! While a thread unwinds, after a kill or a failure, nothing here calls loom or has an effect.

mod checker;
pub(crate) mod cma;
mod coverage;
mod listener;
mod memory;
mod poller;
pub(crate) mod region;
mod socket;
mod stack;
pub(crate) mod sync;
mod thread;
mod weaken;
mod world;

pub(crate) use listener::{ListeningSocket, dial};
pub(crate) use memory::{Mapping, SharedFile};
pub(crate) use poller::Poller;
pub(crate) use region::copy_opaque;
pub(crate) use socket::{Descriptor, Socket};

/// What `fastbox::model` shows.
pub(crate) mod public {
    pub use super::checker::{Checker, advance_clock, unexplored};
    pub use super::cma::{Private, forbid_cma};
    pub use super::poller::{Epoll, Pollable, wait_readable};
    pub use super::thread::{Process, spawn, spawn_mortal};
}
pub(crate) use poller::{Sealed, Source};

/// Whether this is the model, in which nothing spins and sizes are small.
pub(crate) const MODEL: bool = true;

/// The time from one tick to the next.
pub(crate) struct Tick(u64);

impl Tick {
    pub(crate) fn now() -> Self {
        Self(clock::coarse())
    }

    pub(crate) fn end(&mut self) {
        self.0 = u64::MAX;
    }

    pub(crate) fn is_current(&self) -> bool {
        world::offer_tick();
        self.0 == clock::coarse()
    }
}

/// No descriptor stands for a timer here, so a caller that would need one does not sleep.
pub(crate) struct Alarm;

impl Alarm {
    pub(crate) fn new(_: &Poller, _: u64) -> crate::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn set(&self, _: std::time::Duration) -> bool {
        false
    }
}

pub(crate) fn page_size() -> usize {
    64
}

pub(crate) fn huge_page_sizes() -> Vec<usize> {
    Vec::new()
}

/// Takes a lock on the kernel's state. It is never held while loom may switch threads.
fn plain<T>(state: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub(crate) mod cpu {
    pub(crate) use std::convert::identity as hide;
    pub(crate) use std::ptr::copy_nonoverlapping as copy;
    pub(crate) use std::ptr::copy_nonoverlapping as copy_past_cache;

    #[derive(Clone, Copy)]
    pub(crate) struct Line;

    impl Line {
        pub(crate) fn fetch(self) {}
    }

    #[track_caller]
    pub(crate) fn fence_after_atomic() {
        super::sync::fence(super::sync::Ordering::SeqCst);
    }

    pub(crate) fn l2_size() -> usize {
        0
    }

    pub(crate) fn l3_size() -> usize {
        usize::MAX
    }
}

/// Time stands still until a timer fires or the model moves it.
pub(crate) mod clock {
    pub(crate) fn now() -> u64 {
        super::world::with(|world| world.now)
    }

    pub(crate) use now as coarse;
}

pub(crate) mod process {
    use super::world;
    use crate::sys::Deadline;

    /// Nothing forks here. But a killed process, like a forked child, drops without a goodbye.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Birth;

    impl Birth {
        pub(crate) fn now() -> Self {
            Self
        }

        pub(crate) fn is_forked(self) -> bool {
            world::is_unwinding()
        }

        pub(crate) fn check(self) -> crate::Result<()> {
            if self.is_forked() { Err(crate::ErrorKind::Forked.into()) } else { Ok(()) }
        }
    }

    pub(crate) fn user() -> u32 {
        0
    }

    /// The same in every run of a model, as loom requires.
    pub(crate) fn random() -> u64 {
        world::with(|world| {
            world.draws += 1;
            world.draws
        })
    }

    pub(crate) use loom::thread::yield_now;

    pub(crate) fn sleep_until(deadline: Deadline) {
        world::sleep("time to pass", deadline, || false);
    }
}

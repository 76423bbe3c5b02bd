//! A model of the machine for loom. A thread stands for a process.

pub(crate) mod cma;
mod memory;
mod socket;

pub(crate) use memory::{Mapping, SharedFile};
pub(crate) use socket::{Descriptor, ListeningSocket, Poller, Socket, dial};

/// Whether this is the model, in which nothing spins and no timer runs.
pub(crate) const MODEL: bool = true;

pub(crate) fn page_size() -> usize {
    64
}

pub(crate) fn huge_page_sizes() -> Vec<usize> {
    Vec::new()
}

pub(crate) mod sync {
    pub(crate) use loom::sync::atomic::{AtomicUsize, Ordering, fence};
    pub(crate) use loom::sync::{Arc, Condvar, Mutex, MutexGuard};
}

pub(crate) mod cpu {
    pub(crate) use std::ptr::copy_nonoverlapping as copy;

    pub(crate) fn l2_size() -> usize {
        0
    }
}

/// Time stands still, but for a timed sleep that nothing ends.
pub(crate) mod clock {
    use std::sync::atomic::{AtomicU64, Ordering};

    loom::lazy_static! {
        static ref NOW: AtomicU64 = AtomicU64::new(0);
    }

    pub(crate) fn now() -> u64 {
        NOW.load(Ordering::Relaxed)
    }

    pub(crate) use now as coarse;

    pub(super) fn advance_to(time: u64) {
        NOW.fetch_max(time, Ordering::Relaxed);
    }
}

pub(crate) mod process {
    use std::sync::atomic::{AtomicU64, Ordering};

    use crate::sys::Deadline;

    /// Nothing forks here.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Birth;

    impl Birth {
        pub(crate) fn now() -> Self {
            Self
        }

        pub(crate) fn is_forked(self) -> bool {
            false
        }

        pub(crate) fn check(self) -> crate::Result<()> {
            Ok(())
        }
    }

    pub(crate) fn user() -> u32 {
        0
    }

    /// The same in every run of a model, as loom requires.
    pub(crate) fn random() -> u64 {
        loom::lazy_static! {
            static ref DRAWN: AtomicU64 = AtomicU64::new(1);
        }
        DRAWN.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) use loom::thread::yield_now;

    pub(crate) fn sleep_until(deadline: Deadline) {
        yield_now();
        if let Deadline::At(time) = deadline {
            super::clock::advance_to(time);
        }
    }
}

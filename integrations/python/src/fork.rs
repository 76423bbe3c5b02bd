//! Tells a forked child from its parent, without a system call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Only a new child writes it, while that has one thread. So Relaxed is enough.
static FORKS: AtomicU64 = AtomicU64::new(0);

pub fn count_forks() -> std::io::Result<()> {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is async-signal-safe, and Python never unloads a module.
    match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(()),
        code => Err(std::io::Error::from_raw_os_error(code)),
    }
}

/// The process that made something.
#[derive(Clone, Copy)]
pub struct Creator(u64);

impl Creator {
    pub fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }

    pub fn is_forked(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

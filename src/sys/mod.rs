//! All that fastbox asks of the machine: memory, sockets, processes and time.
//!
//! `--cfg fastbox_loom` puts a model in place of Linux. The layers above read `MODEL` to
//! shrink their sizes and to turn off spinning, XPMEM and some timers.

#[cfg(not(fastbox_loom))]
mod linux;
#[cfg(not(fastbox_loom))]
pub(crate) use linux::*;

#[cfg(fastbox_loom)]
mod model;
#[cfg(fastbox_loom)]
pub(crate) use model::*;

/// Takes a lock that no panic can leave in a bad state.
pub(crate) fn lock<T>(mutex: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub(crate) use crate::tuning::MODEL;

mod per_process;
mod types;
pub(crate) use per_process::PerProcess;
pub use types::Credentials;
pub(crate) use types::{
    Audience, Deadline, Dialed, FileId, LocalBuffer, Protection, Ready, Received, Sent, Volatile,
    nanos,
};

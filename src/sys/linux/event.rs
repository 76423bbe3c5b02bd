//! An eventfd, which wakes any number of sleepers with one system call.

use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;

use super::Descriptor;
use super::interruption::NoCancel;
use crate::error::{Error, Result};

/// Watch it edge-triggered. It is never read, since a read would take the event from other watchers.
pub(crate) struct EventFd(Descriptor);

impl EventFd {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: this takes no pointer, and nothing else owns the new descriptor.
        let event = Descriptor::open(|| unsafe {
            Errno::result(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))
                .map(|fd| OwnedFd::from_raw_fd(fd))
        });
        event.map(Self).map_err(|cause| Error::os("make an eventfd", cause))
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    /// Gives each watcher a new event.
    pub(crate) fn signal(&self) {
        let _no_cancel = NoCancel::begin();
        // It fails only when its count is full, after 2^64 signals.
        let _ = nix::unistd::write(&self.0, &1u64.to_ne_bytes());
    }
}

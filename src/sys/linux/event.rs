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

    /// Anything but an eventfd is refused, since a write to it could block or raise `SIGPIPE`.
    pub(crate) fn from_peer(descriptor: Descriptor) -> Result<Self> {
        // Only the kernel's anonymous files have no type. Of those, only an eventfd takes this write.
        let is_anonymous = |status: libc::stat| status.st_mode & libc::S_IFMT == 0;
        let _no_cancel = NoCancel::begin();
        let is_event = nix::sys::stat::fstat(&descriptor).is_ok_and(is_anonymous)
            && nix::unistd::write(&descriptor, &0u64.to_ne_bytes()) == Ok(8);
        is_event
            .then_some(Self(descriptor))
            .ok_or_else(|| Error::corrupt("a bell that is no eventfd"))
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

//! A timer that can be polled, for a caller that sleeps with no timeout of its own.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::time::TimeSpec;

use super::Descriptor;
use crate::error::{Error, Result};
use crate::sys::Deadline;

/// A timerfd. Watch it edge-triggered: each expiry is a new edge, so it is never read.
pub(crate) struct Timer(Descriptor);

impl Timer {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: this takes no pointer, and nothing else owns the new descriptor.
        let timer = Descriptor::open(|| unsafe {
            Errno::result(libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC))
                .map(|fd| OwnedFd::from_raw_fd(fd))
        });
        timer.map(Self).map_err(|cause| Error::os("make a timer", cause))
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    /// Makes the descriptor readable at `deadline`, and returns whether a sleep on it is now safe.
    pub(crate) fn set(&self, deadline: Deadline) -> bool {
        let Some(delay) = deadline.remaining() else { return true };
        let time = |time| *TimeSpec::from_duration(time).as_ref();
        let setting = libc::itimerspec { it_interval: time(Duration::ZERO), it_value: time(delay) };
        let fd = self.0.as_fd().as_raw_fd();
        // SAFETY: the kernel only reads `setting`. A delay of zero would stop the timer.
        !delay.is_zero() && unsafe { libc::timerfd_settime(fd, 0, &setting, ptr::null_mut()) } == 0
    }
}

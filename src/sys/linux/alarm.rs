//! A timer in a poller, for a caller that sleeps on that with no timeout of its own.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use nix::errno::Errno;

use super::{Descriptor, Poller};
use crate::error::{Error, Result};

/// It is made ahead of time, since it is needed most when descriptors have run out.
pub(crate) struct Alarm(Descriptor);

impl Alarm {
    pub(crate) fn new(poller: &Poller, token: u64) -> Result<Self> {
        // SAFETY: this takes no pointer, and nothing else owns the new descriptor.
        let timer = Descriptor::open(|| unsafe {
            Errno::result(libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC))
                .map(|fd| OwnedFd::from_raw_fd(fd))
        });
        let timer = timer.map_err(|cause| Error::os("make a timer", cause))?;
        // Setting it anew makes its next expiry an edge, so it is never read.
        poller.add_edge(&timer, token)?;
        Ok(Self(timer))
    }

    /// Makes the poller report the token once, after `delay`. Returns whether it will.
    pub(crate) fn set(&self, delay: Duration) -> bool {
        let time = |time: Duration| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos() as _,
        };
        let setting = libc::itimerspec { it_interval: time(Duration::ZERO), it_value: time(delay) };
        let fd = self.0.as_fd().as_raw_fd();
        // SAFETY: the kernel only reads `setting`. A delay of zero would stop the timer.
        !delay.is_zero() && unsafe { libc::timerfd_settime(fd, 0, &setting, ptr::null_mut()) } == 0
    }
}

//! Keeps the library's descriptors off the numbers 0, 1 and 2.
//!
//! The kernel gives a new descriptor the lowest free number. If the program has closed its standard
//! error, that is 2, and whatever it prints would go into a socket or into shared memory. Moving
//! the descriptor afterwards is too late, since another thread can print in between. So the free
//! ones among the three numbers are occupied first.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::Mode;

use super::poller::poll;
use crate::sys::Deadline;

const FIRST_ALLOWED: RawFd = 3;

/// `O_PATH` descriptors, on which a read or a write fails with `EBADF` as on a closed number.
pub(super) struct Placeholders([Option<OwnedFd>; FIRST_ALLOWED as usize]);

impl Placeholders {
    pub(super) const NONE: Self = Self([None, None, None]);

    /// Occupies the free numbers. If there are none, this costs one system call.
    pub(super) fn occupy(&mut self) {
        let mut stdio = [0, 1, 2].map(|fd| libc::pollfd { fd, events: 0, revents: 0 });
        let is_open = |polled: &libc::pollfd| polled.revents & libc::POLLNVAL == 0;
        if poll(&mut stdio, Deadline::Now).is_ok() && stdio.iter().all(is_open) {
            return;
        }
        while let Ok(placeholder) = open(c"/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()) {
            let Some(slot) = self.0.get_mut(placeholder.as_raw_fd() as usize) else { return };
            // If the slot is taken, the program has closed that placeholder. Dropping it would close
            // the new one, which has the same number.
            std::mem::forget(slot.replace(placeholder));
        }
    }

    /// Leaves the numbers free again, but for any that the program has redirected meanwhile.
    pub(super) fn release(&mut self) {
        for placeholder in self.0.iter_mut().filter_map(Option::take) {
            let flags = fcntl(&placeholder, FcntlArg::F_GETFL).unwrap_or(0);
            if flags & libc::O_PATH == 0 {
                let _ = placeholder.into_raw_fd();
            }
        }
    }
}

/// A copy of `fd` with an allowed number, or `None` if it has one already.
pub(super) fn allowed_copy(fd: &OwnedFd) -> nix::Result<Option<OwnedFd>> {
    (fd.as_raw_fd() < FIRST_ALLOWED).then(|| duplicate(fd, FIRST_ALLOWED)).transpose()
}

/// A close-on-exec copy of `fd` whose number is at least `lowest`.
pub(super) fn duplicate(fd: impl AsFd, lowest: RawFd) -> nix::Result<OwnedFd> {
    match fcntl(fd, FcntlArg::F_DUPFD_CLOEXEC(lowest)) {
        // This is how `fcntl` reports a descriptor limit of `lowest` or less.
        Err(nix::Error::EINVAL) => Err(nix::Error::EMFILE),
        // SAFETY: nothing else owns the new descriptor.
        copy => Ok(unsafe { OwnedFd::from_raw_fd(copy?) }),
    }
}

//! Sleeping on descriptors.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags};
use nix::sys::time::TimeSpec;

use super::Descriptor;
use super::interruption::NoCancel;
use crate::error::{Error, Result};
use crate::sys::{Deadline, Ready};
use crate::tuning::EVENTS_AT_ONCE;

/// A set of descriptors, each with a token. It is readable when one of them is.
#[derive(Debug)]
pub(crate) struct Poller(Descriptor);

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        Descriptor::open(|| Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(|epoll| epoll.0))
            .map(Self)
            .map_err(|cause| Error::os("make an epoll instance", cause))
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    /// Reports `token` for as long as `descriptor` is readable.
    pub(crate) fn add(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        self.control(libc::EPOLL_CTL_ADD, descriptor, libc::EPOLLIN, token)
    }

    /// Reports `token` once each time that something arrives at `descriptor`.
    pub(crate) fn add_edge(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        let events = libc::EPOLLIN | libc::EPOLLRDHUP | libc::EPOLLET;
        self.control(libc::EPOLL_CTL_ADD, descriptor, events, token)
    }

    /// Reports once that a socket has hung up.
    pub(super) fn add_hang_up(&self, socket: impl AsFd) -> Result<()> {
        self.control(libc::EPOLL_CTL_ADD, socket, libc::EPOLLRDHUP | libc::EPOLLET, 0)
    }

    pub(crate) fn remove(&self, descriptor: &Descriptor) {
        // It fails only for a descriptor that is not in the set, and then there is nothing to do.
        let _ = self.control(libc::EPOLL_CTL_DEL, descriptor, 0, 0);
    }

    fn control(&self, op: i32, descriptor: impl AsFd, events: i32, token: u64) -> Result<()> {
        let mut event = libc::epoll_event { events: events as u32, u64: token };
        let (set, fd) = (self.0.as_fd().as_raw_fd(), descriptor.as_fd().as_raw_fd());
        // SAFETY: the kernel only reads `event`.
        Errno::result(unsafe { libc::epoll_ctl(set, op, fd, &mut event) })
            .map(drop)
            .map_err(|cause| Error::os("watch a socket with epoll", cause))
    }

    /// Sleeps until something is ready, and appends some of the ready tokens. It may wake early.
    /// Returns whether there may be more.
    pub(crate) fn collect(&self, ready: &mut Vec<Ready>, deadline: Deadline) -> Result<bool> {
        // epoll's own timeout counts whole milliseconds, so `ppoll` does the timed sleeps.
        if let Deadline::At(_) = deadline {
            wait_readable(Some(&self.0), deadline)?;
        }
        let timeout = if deadline == Deadline::Never { -1 } else { 0 };
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; EVENTS_AT_ONCE];
        let set = self.0.as_fd().as_raw_fd();
        let _no_cancel = NoCancel::begin();
        // SAFETY: `events` has room for as many as are asked for.
        let count =
            unsafe { libc::epoll_wait(set, events.as_mut_ptr(), EVENTS_AT_ONCE as _, timeout) };
        let count = match Errno::result(count) {
            Ok(count) => count as usize,
            Err(Errno::EINTR) => 0,
            Err(cause) => return Err(Error::os("wait with epoll", cause)),
        };
        ready.extend(events[..count].iter().map(|event| Ready {
            token: event.u64,
            has_hung_up: event.events & !(libc::EPOLLIN as u32) != 0,
        }));
        Ok(count == EVENTS_AT_ONCE)
    }
}

/// Sleeps until the descriptor, if there is one, is readable. It may wake early.
pub(crate) fn wait_readable(descriptor: Option<&Descriptor>, deadline: Deadline) -> Result<()> {
    // The kernel skips a negative number.
    let fd = descriptor.map_or(-1, |descriptor| descriptor.as_fd().as_raw_fd());
    match deadline {
        Deadline::Now => Ok(()),
        _ => poll(&mut [libc::pollfd { fd, events: libc::POLLIN, revents: 0 }], deadline),
    }
}

/// Descriptors for one call of `poll`. Unlike a [`Poller`], this needs no descriptor of its own.
#[derive(Default)]
pub(crate) struct PollList(Vec<libc::pollfd>);

impl PollList {
    /// `None` takes a place, and is never readable.
    pub(crate) fn push(&mut self, descriptor: Option<&Descriptor>) {
        match descriptor {
            Some(descriptor) => self.push_borrowed(descriptor.as_fd()),
            None => self.0.push(libc::pollfd { fd: -1, events: 0, revents: 0 }),
        }
    }

    pub(crate) fn push_borrowed(&mut self, fd: BorrowedFd<'_>) {
        self.0.push(libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    }

    /// Sleeps until one of them is readable. It may wake early.
    pub(crate) fn wait(&mut self, deadline: Deadline) -> Result<()> {
        poll(&mut self.0, deadline)
    }

    /// What the last wait found. A hang-up or an error counts too, since a read would not block.
    pub(crate) fn is_readable(&self, index: usize) -> bool {
        self.0[index].revents != 0
    }
}

/// Returns early on a signal, so that callers check their deadline again.
pub(super) fn poll(watched: &mut [libc::pollfd], deadline: Deadline) -> Result<()> {
    let timeout = deadline.remaining().map(TimeSpec::from);
    let timeout = timeout.as_ref().map_or(ptr::null(), |time| ptr::from_ref(time.as_ref()));
    let _no_cancel = NoCancel::begin();
    // SAFETY: `watched` has the stated length, and `timeout` is null or outlives the call.
    let ready =
        unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as _, timeout, ptr::null()) };
    match Errno::result(ready) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(cause) => Err(Error::os("wait for the peer", cause)),
    }
}

/// Sleeps until one of the two is readable. It may wake early. Returns whether only the second is.
pub(crate) fn wait_for_either(
    first: &Descriptor,
    second: &Descriptor,
    deadline: Deadline,
) -> Result<bool> {
    let watch = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut watched = [first, second].map(|descriptor| watch(descriptor.as_fd().as_raw_fd()));
    poll(&mut watched, deadline)?;
    Ok(watched[0].revents == 0 && watched[1].revents != 0)
}

//! The types that Linux and its model share.

use std::time::Duration;

use super::process::Creator;
use super::{Descriptor, Socket, clock};
use crate::error::{Error, ErrorKind};
use crate::tuning::RETRY_PERIOD;

crate::getters::getters! {
    /// Who a peer is, as the kernel reported it when the peers met.
    ///
    /// Older releases of gVisor report no true `SO_PEERCRED`, and give this process's own
    /// credentials for every peer. There, any user in the sandbox passes for this one.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Credentials {
        /// The process id, or `None` if the peer is in a pid namespace that this process cannot
        /// see.
        pub(crate) pid: Option<u32>,
        /// The effective user id.
        pub(crate) uid: u32,
        /// The effective group id.
        pub(crate) gid: u32,
    }
}

impl Creator {
    /// Fails with `Forked` in a forked child.
    #[inline]
    pub(crate) fn check(self) -> Result<(), Error> {
        if self.is_forked() { Err(ErrorKind::Forked.into()) } else { Ok(()) }
    }
}

/// How a write to a socket went. It is never partial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sent {
    Done,
    /// The socket is full, or the user has too many descriptors in flight.
    Later,
    HungUp,
}

/// How a read from a socket went.
pub(crate) enum Received {
    Bytes(usize, Vec<Descriptor>),
    Nothing,
    HungUp,
}

/// How an attempt to connect went.
pub(crate) enum Dialed {
    Connected(Socket),
    /// The backlog is full. No event tells when it has room again.
    #[cfg_attr(fastbox_loom, expect(dead_code, reason = "a backlog of the model never fills"))]
    Busy,
    Nobody,
}

/// Whose processes may connect to a socket at a path. The handshake then checks each user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    OwnUser,
    AllUsers,
}

/// What a process may do with a mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protection {
    ReadOnly,
    ReadWrite,
}

/// A descriptor that a poller reports.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ready {
    pub(crate) token: u64,
    pub(crate) has_hung_up: bool,
}

/// When a wait ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    /// The call does not block.
    Now,
    At(u64),
    Never,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        if timeout.is_zero() {
            return Self::Now;
        }
        match clock::now().saturating_add(nanos(timeout)) {
            u64::MAX => Self::Never,
            at => Self::At(at),
        }
    }

    pub(crate) fn within(timeout: Option<Duration>) -> Self {
        timeout.map_or(Self::Never, Self::after)
    }

    /// The time left, or `None` if there is no end.
    pub(crate) fn remaining(self) -> Option<Duration> {
        match self {
            Self::Now => Some(Duration::ZERO),
            Self::At(at) => Some(Duration::from_nanos(at.saturating_sub(clock::now()))),
            Self::Never => None,
        }
    }

    pub(crate) fn has_passed(self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }

    /// Fails once the deadline has passed: with `WouldBlock` if it allowed no wait at all.
    #[inline]
    pub(crate) fn check(self) -> Result<(), Error> {
        match self {
            Self::Now => Err(ErrorKind::WouldBlock.into()),
            Self::At(_) if self.has_passed() => Err(ErrorKind::TimedOut.into()),
            _ => Ok(()),
        }
    }

    /// When to look again at a condition that has no event to wait for.
    pub(crate) fn retry() -> Self {
        Self::after(RETRY_PERIOD)
    }

    /// The sooner of the two. `other` is not called if this one allows no wait.
    pub(crate) fn or_sooner(self, other: impl FnOnce() -> Self) -> Self {
        if self == Self::Now { self } else { self.min(other()) }
    }

    /// The timeout for a wait that ends at this deadline. Only `Now` gives zero, so that a deadline
    /// that has passed is reported as `TimedOut`.
    pub(crate) fn timeout(self) -> Duration {
        let least = Duration::from_nanos((self != Self::Now).into());
        self.remaining().map_or(Duration::MAX, |left| left.max(least))
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Memory that another process may write at any time, so that no reference may cover it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Volatile(pub(crate) *mut u8);

// SAFETY: it is an address, and every use of it is unsafe.
unsafe impl Send for Volatile {}
// SAFETY: as for `Send`.
unsafe impl Sync for Volatile {}

impl Volatile {
    #[inline(always)]
    pub(crate) fn at(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

/// This process's side of a copy to or from another process, which also gives its direction.
#[derive(Clone, Copy)]
pub(crate) enum LocalBuffer {
    /// Read the peer's memory into this.
    Into(*mut u8),
    /// Write this to the peer's memory.
    From(*const u8),
}

impl LocalBuffer {
    pub(crate) fn skip(self, bytes: usize) -> Self {
        match self {
            Self::Into(start) => Self::Into(start.wrapping_add(bytes)),
            Self::From(start) => Self::From(start.wrapping_add(bytes)),
        }
    }
}

/// A file's device and inode, which all its descriptors share.
pub(crate) type FileId = (u64, u64);

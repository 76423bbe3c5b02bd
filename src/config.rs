//! Options.

use std::fmt;

/// A way to move bytes between the private memories of two processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// One copy, through the XPMEM driver's mapping of the peer.
    Xpmem,
    /// One copy, by the kernel's cross-memory attach.
    Cma,
    /// Two copies at once, through shared memory. It always works.
    Plain,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Xpmem => "xpmem",
            Self::Cma => "cma",
            Self::Plain => "plain",
        })
    }
}

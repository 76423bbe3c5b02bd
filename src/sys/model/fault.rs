//! What can go wrong in an execution. Each execution has at most one fault.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FaultKind {
    /// A process is killed.
    Kill,
    /// A timed sleep runs out although another process could still go on.
    Timeout,
    /// A second passes just before a process checks whether the clock has ticked.
    Tick,
}

/// A fault at one of the points where `thread` can suffer this kind. Points are counted from 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fault {
    pub(super) thread: usize,
    pub(super) kind: FaultKind,
    pub(super) point: usize,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { thread, kind, point } = self;
        match kind {
            FaultKind::Kill => write!(f, "process {thread} is killed after {point} steps"),
            FaultKind::Timeout => write!(f, "timeout {point} of process {thread} comes early"),
            FaultKind::Tick => write!(f, "clock check {point} of process {thread} sees a tick"),
        }
    }
}

/// Whether the checker also tries killing a process.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mortality {
    Mortal,
    #[default]
    Immortal,
}

/// The ways in which time passes by itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    /// Whether timed sleeps run out.
    pub(super) has_timers: bool,
    /// Whether the checker tries [`FaultKind::Tick`].
    pub(super) has_ticks: bool,
}

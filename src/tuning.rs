//! The numbers that trade one cost against another, each with its reason.

use crate::sys::MODEL;

/// An endpoint's calls between two looks at its poll set, if no tick of the clock comes first. This
/// bounds how many messages of busy peers go before the first of a quiet one.
///
/// Under loom it is large enough that most calls take the fast path, as they do on Linux, and small
/// enough that a model can also count it down.
pub(crate) const CALLS_PER_LOOK: u32 = if MODEL { 8 } else { 256 };
/// The same while every peer is polled anyway, and only callers and requests wait for a look.
pub(crate) const CALLS_PER_IDLE_LOOK: u32 = if MODEL { 16 } else { 4096 };

//! The numbers that trade one cost against another, each with its reason.

use crate::sys::MODEL;

/// A pool tries this many free runs that are long enough but for their alignment. Then it asks for
/// one that is long enough wherever it starts, which wastes a little room but bounds the search.
pub(crate) const MISALIGNED_RUNS: usize = 16;
/// A free list keeps this many removed nodes, so that a steady stream of buffers needs no `malloc`.
pub(crate) const SPARE_NODES: usize = 16;

/// An endpoint's calls between two looks at its poll set, if no tick of the clock comes first. This
/// bounds how many messages of busy peers go before the first of a quiet one.
///
/// Under loom it is large enough that most calls take the fast path, as they do on Linux, and small
/// enough that a model can also count it down.
pub(crate) const CALLS_PER_LOOK: u32 = if MODEL { 8 } else { 256 };
/// The same while every peer is polled anyway, and only callers and requests wait for a look.
pub(crate) const CALLS_PER_IDLE_LOOK: u32 = if MODEL { 16 } else { 4096 };

/// The most shared memory that a sender keeps, besides its FIFO, for copies of long messages. Fresh
/// pages cost several times as much as the copy into them, so this has room for three messages of
/// 4 MiB: one that is written, one on its way and one that is read.
pub(crate) const SPILL_RESERVE: usize = 12 << 20;

/// The most peers that an endpoint retries in one look after they met a limit of the system. Each
/// retry is a system call, so this bounds what any number of them costs the other peers.
pub(crate) const RETRIES_AT_ONCE: usize = 16;
/// An endpoint checks one connection for memory to give back in this many nanoseconds. A stalled
/// peer is checked again and again, so this bounds what any number of them costs.
pub(crate) const NANOS_PER_TIDY: u64 = 150_000;
/// The bytes that an endpoint's empty queue or table may keep, so that steady traffic allocates
/// nothing.
pub(crate) const COLLECTION_RESERVE: usize = 16 << 10;
/// How many departures an endpoint remembers with their text. Of earlier ones it keeps only the
/// kind, so that peers that have left cost next to no memory.
pub(crate) const RECENT_ENDS: usize = 256;
/// An endpoint trims the heap only after its peers have become fewer by this many. A trim walks the
/// whole heap of the process, and fewer peers leave too little behind to be worth that.
pub(crate) const DEPARTURES_PER_TRIM: usize = 256;

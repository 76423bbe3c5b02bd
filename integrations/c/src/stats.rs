//! Counters and limits. They are asked for by number, so that more can be added.

use fastbox::{Limits, Stats};

use crate::arguments::unknown;
use crate::status::Outcome;

/// One counter of a link or an endpoint.
pub type fastbox_stat = u32;
/// Messages sent.
pub const FASTBOX_STAT_MESSAGES_SENT: fastbox_stat = 1;
/// Bytes of messages sent.
pub const FASTBOX_STAT_BYTES_SENT: fastbox_stat = 2;
/// Messages received.
pub const FASTBOX_STAT_MESSAGES_RECEIVED: fastbox_stat = 3;
/// Bytes of messages received.
pub const FASTBOX_STAT_BYTES_RECEIVED: fastbox_stat = 4;
/// Messages sent as a loan.
pub const FASTBOX_STAT_LOANS_SENT: fastbox_stat = 5;
/// Loans received and read in place.
pub const FASTBOX_STAT_LOANS_RECEIVED: fastbox_stat = 6;
/// Messages that the receiver pulled through XPMEM or CMA.
pub const FASTBOX_STAT_SINGLE_COPIES_SENT: fastbox_stat = 7;
/// Messages pulled, and puts and gets made, through XPMEM or CMA.
pub const FASTBOX_STAT_SINGLE_COPIES_MADE: fastbox_stat = 8;
/// Puts, gets and atomics completed.
pub const FASTBOX_STAT_ONE_SIDED_OPERATIONS: fastbox_stat = 9;
/// Times that this side rang a peer's doorbell.
pub const FASTBOX_STAT_WAKEUPS_SENT: fastbox_stat = 10;
/// Times that this side went to sleep.
pub const FASTBOX_STAT_SLEEPS: fastbox_stat = 11;
/// Bytes of this side's FIFOs that may be resident now.
pub const FASTBOX_STAT_FIFO_BYTES: fastbox_stat = 12;
/// Bytes of an endpoint's budget that its peers hold now.
pub const FASTBOX_STAT_FIFO_BYTES_GRANTED: fastbox_stat = 13;

pub(crate) fn pick_stat(stats: Stats, stat: fastbox_stat) -> Outcome<u64> {
    Ok(match stat {
        FASTBOX_STAT_MESSAGES_SENT => stats.messages_sent(),
        FASTBOX_STAT_BYTES_SENT => stats.bytes_sent(),
        FASTBOX_STAT_MESSAGES_RECEIVED => stats.messages_received(),
        FASTBOX_STAT_BYTES_RECEIVED => stats.bytes_received(),
        FASTBOX_STAT_LOANS_SENT => stats.loans_sent(),
        FASTBOX_STAT_LOANS_RECEIVED => stats.loans_received(),
        FASTBOX_STAT_SINGLE_COPIES_SENT => stats.single_copies_sent(),
        FASTBOX_STAT_SINGLE_COPIES_MADE => stats.single_copies_made(),
        FASTBOX_STAT_ONE_SIDED_OPERATIONS => stats.one_sided_operations(),
        FASTBOX_STAT_WAKEUPS_SENT => stats.wakeups_sent(),
        FASTBOX_STAT_SLEEPS => stats.sleeps(),
        FASTBOX_STAT_FIFO_BYTES => stats.fifo_bytes(),
        FASTBOX_STAT_FIFO_BYTES_GRANTED => stats.fifo_bytes_granted(),
        _ => return Err(unknown("stat", stat)),
    })
}

/// A path, for the length of the longest message that takes it.
pub type fastbox_limit = u32;
/// Shares one cache line with its record's header.
pub const FASTBOX_LIMIT_INLINE: fastbox_limit = 1;
/// Stays in the fastbox, on a quiet connection.
pub const FASTBOX_LIMIT_FASTBOX: fastbox_limit = 2;
/// Is one record, which the receiver can read in place.
pub const FASTBOX_LIMIT_IN_PLACE: fastbox_limit = 3;
/// Fits an empty FIFO, so that its send need not wait for the receiver.
pub const FASTBOX_LIMIT_FIFO: fastbox_limit = 4;
/// Is accepted at all.
pub const FASTBOX_LIMIT_MESSAGE: fastbox_limit = 5;

pub(crate) fn pick_limit(limits: Limits, limit: fastbox_limit) -> Outcome<usize> {
    Ok(match limit {
        FASTBOX_LIMIT_INLINE => limits.inline(),
        FASTBOX_LIMIT_FASTBOX => limits.fastbox(),
        FASTBOX_LIMIT_IN_PLACE => limits.in_place(),
        FASTBOX_LIMIT_FIFO => limits.fifo(),
        FASTBOX_LIMIT_MESSAGE => limits.message(),
        _ => return Err(unknown("limit", limit)),
    })
}

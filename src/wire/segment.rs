//! A segment: all that one side of a connection writes. The other side only reads it.
//!
//! ```text
//! | words of the message lane | words of the service lane | other words | returned loans |
//! | message fastbox | service fastbox | service FIFO | message FIFO |
//! ```
//!
//! A lane is one queue: its control words and its two rings. The message lane carries the user's
//! messages, and the service lane an endpoint's requests for one-sided operations.
//!
//! Words that are written at different times lie `SPACING` apart, since processors fetch lines in
//! pairs.

use std::ops::Range;

use crate::config::{MAX_HELD_LOANS, RING_SIZES};
use crate::error::{Error, Result};
use crate::sys::MODEL;

const SPACING: usize = if MODEL { 40 } else { 128 };

/// Offsets within the words of one lane.
pub(crate) mod word {
    use super::SPACING;

    /// A count that this side raises before each sleep for a record, or [`CLOSED`](super::CLOSED).
    pub(crate) const CONSUMER_SLEEP: usize = 0;
    /// The same for sleeps that wait for space, or [`CLOSED`](super::CLOSED).
    pub(crate) const PRODUCER_SLEEP: usize = SPACING;
    /// A count that is odd while this side asks for its FIFO or uses it. Each odd value is a lease.
    pub(crate) const LEASE: usize = SPACING + 8;
    /// How far this side has read the peer's fastbox, and the peer's FIFO.
    pub(crate) const TAILS: [usize; 2] = [2 * SPACING, 2 * SPACING + 8];
    /// The peer's lease that this side has granted, or [`ALWAYS`](super::ALWAYS).
    pub(crate) const GRANT: usize = 2 * SPACING + 16;
    /// How many of the peer's loans this side has received.
    pub(crate) const LOANS_RECEIVED: usize = 2 * SPACING + 24;
    /// Four times the number of rendezvous answered, plus the last answer.
    pub(crate) const ANSWER: usize = 2 * SPACING + 32;
}

const LANE_WORDS: usize = 3 * SPACING;
/// What this side knows about the engines that read the peer's memory.
pub(crate) const ENGINE_STATES: usize = 2 * LANE_WORDS;
/// Not zero while a pool of this side's waits for the peer to return a loan.
pub(crate) const POOL_WAITERS: usize = ENGINE_STATES + 8;
/// While this side accesses one of the peer's regions, that region's slot plus one. Otherwise zero.
pub(crate) const INSIDE: usize = ENGINE_STATES + SPACING;

/// Loans that are sent and not yet received.
pub(crate) const MAX_UNRECEIVED_LOANS: usize = MAX_HELD_LOANS;
pub(crate) const LOAN_SLOTS: usize = MAX_HELD_LOANS + MAX_UNRECEIVED_LOANS;
/// Copies that one side holds in the peer's memory, besides its loans. They take loan slots too.
pub(crate) const MAX_HELD_COPIES: usize = MAX_UNRECEIVED_LOANS / 8;
/// Chunks of the peer's pools that one side keeps mapped.
pub(crate) const CHUNK_SLOTS: usize = 64;
/// For each loan slot, the serial number of the last loan in it that this side has returned.
const RETURNED: usize = if MODEL { INSIDE + 8 } else { 4096 };
const RINGS: usize = (RETURNED + LOAN_SLOTS * 8).next_multiple_of(super::LINE);
const SERVICE_RINGS: [usize; 2] = if MODEL { [512; 2] } else { [4 << 10, 256 << 10] };

const _: () = assert!(INSIDE + 8 <= RETURNED && word::ANSWER + 8 <= LANE_WORDS);

/// In a sleep word: this side has closed.
pub(crate) const CLOSED: u64 = u64::MAX;
/// In the grant word: every lease is granted.
pub(crate) const ALWAYS: u64 = u64::MAX;
/// Positions in a ring count bytes from here, so that every connection soon sees them wrap.
pub(crate) const FIRST_POSITION: u64 = 0u64.wrapping_sub(256);

pub(crate) const fn returned(slot: usize) -> usize {
    RETURNED + slot * 8
}

/// Where one lane lies in a segment.
#[derive(Clone, Debug)]
pub(crate) struct LaneLayout {
    pub(crate) words: usize,
    /// The fastbox and the FIFO.
    pub(crate) rings: [Range<usize>; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) messages: LaneLayout,
    pub(crate) service: LaneLayout,
    pub(crate) len: usize,
}

impl Layout {
    pub(crate) fn new(fastbox_size: usize, fifo_size: usize) -> Result<Self> {
        let is_ring = |size: usize| RING_SIZES.contains(&size) && size.is_multiple_of(super::LINE);
        if !is_ring(fastbox_size) || !is_ring(fifo_size) {
            return Err(Error::corrupt("an impossible ring size"));
        }
        let mut len = RINGS;
        let [fastbox, small, large, fifo] =
            [fastbox_size, SERVICE_RINGS[0], SERVICE_RINGS[1], fifo_size].map(|size| {
                len += size;
                len - size..len
            });
        let messages = LaneLayout { words: 0, rings: [fastbox, fifo] };
        Ok(Self { messages, service: LaneLayout { words: LANE_WORDS, rings: [small, large] }, len })
    }
}

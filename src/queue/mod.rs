//! A queue of records from one process to another: a fastbox and a FIFO.
//!
//! Each side of a connection has a segment: shared memory that only it writes. The fastbox is a
//! small ring in the producer's segment, and the FIFO a large one, for bursts and long records. The
//! consumer writes only words of its own segment, so a side that dies at any instruction leaves
//! nothing half done.
//!
//! **Commit.** The producer writes a payload, makes sure that the header after it is zero, and then
//! stores the record's header (`SYNC: commit`). So the consumer, which polls one header, sees zero
//! or a whole record, and never old payload. For speed, the producer zeroes the header where it
//! expects the next record to end, and remembers the place so as not to zero it again. It forgets
//! the place when it wraps or changes rings, and when a reservation covers it, since that may be
//! written and then abandoned. Any other write there is committed, and takes the cursor past it.
//!
//! **Order.** The consumer polls only one header at a time, so records stay in order across both
//! rings. A `WRAP` record sends the consumer to the start of the ring and a `MOVE` record to the
//! other ring. Each ring keeps room for them, so a full fastbox can always say that the FIFO is next.
//!
//! **Space.** The consumer publishes how far it has read (`SYNC: tail`) once per batch. The
//! producer reads that only when it runs out of the room that it knows of. No record is longer than
//! a quarter of its ring and no batch than an eighth, so a drained ring always has room.
//!
//! **Grants.** An endpoint bounds the FIFO memory that its peers use towards it. A producer makes
//! its lease, a counter in its segment, odd to ask for its FIFO, and may use it once the consumer's
//! grant has that value. It makes the lease even again when it has given the pages back. An
//! endpoint bounds its own FIFOs too, and asks only while its own budget has room. Without a FIFO,
//! all goes through the fastbox.
//!
//! **Sleep** and **closing** are explained in [`sleep`].

mod backlog;
mod consumer;
mod grant;
mod producer;
mod sleep;

use std::sync::Arc;

pub(crate) use backlog::backlog;
pub(crate) use consumer::{Consumer, Record};
pub(crate) use grant::Budget;
pub(crate) use producer::{Fit, Producer};
pub(crate) use sleep::ring_doorbell;

use crate::sys::sync::Ordering;
use crate::sys::{Mapping, Socket};
use crate::tuning::MAX_READ_BATCH;
use crate::wire::hello::Role;
use crate::wire::record::STEP;
use crate::wire::segment::{ALWAYS, FIRST_POSITION, LaneLayout, Layout, word};

/// What one side has of a connection: the segment that it writes, the peer's segment, and the
/// socket on which each wakes the other.
#[derive(Clone)]
pub(crate) struct Segments {
    pub(crate) own: Mapping,
    pub(crate) peer: Mapping,
    pub(crate) socket: Arc<Socket>,
}

const FASTBOX: usize = 0;
const FIFO: usize = 1;

/// What a ring keeps free after a record: a `MOVE`, and the header after that.
const HEADROOM: usize = 2 * STEP;

/// How many bytes the consumer reads before it publishes its position.
fn batch(ring_size: usize) -> usize {
    (ring_size / 8).min(MAX_READ_BATCH)
}

/// Sets the control words of a new segment, before it goes to the peer.
pub(crate) fn prepare_segment(own: &Mapping, layout: &Layout, role: Role) {
    // Relaxed: sending the segment to the peer publishes these.
    let set =
        |lane: &LaneLayout, word, value| own.store(lane.words + word, value, Ordering::Relaxed);
    for tail in word::TAILS {
        set(&layout.messages, tail, FIRST_POSITION);
        set(&layout.service, tail, FIRST_POSITION);
    }
    // Only the FIFOs for messages to an endpoint count against a budget.
    set(&layout.service, word::GRANT, ALWAYS);
    if role == Role::Link {
        set(&layout.messages, word::GRANT, ALWAYS);
    }
}

/// A place in one ring.
#[derive(Clone, Copy)]
struct Cursor {
    /// The offset of the next header in the segment.
    at: usize,
    start: usize,
    end: usize,
    /// The position of `start` in this lap. Unlike an offset, a position counts on from lap to lap.
    lap: u64,
    /// `FASTBOX` or `FIFO`.
    index: usize,
}

impl Cursor {
    fn new(lane: &LaneLayout, index: usize) -> Self {
        let ring = &lane.rings[index];
        Self { at: ring.start, start: ring.start, end: ring.end, lap: FIRST_POSITION, index }
    }

    fn size(&self) -> usize {
        self.end - self.start
    }

    fn position(&self) -> u64 {
        self.lap.wrapping_add((self.at - self.start) as u64)
    }

    fn wrap(&mut self) {
        self.lap = self.lap.wrapping_add(self.size() as u64);
        self.at = self.start;
    }

    /// Steps over a `MOVE`, to where the ring goes on when it is next used.
    fn pass_move(&mut self) {
        self.at += STEP;
        if self.at + HEADROOM > self.end {
            self.wrap();
        }
    }
}

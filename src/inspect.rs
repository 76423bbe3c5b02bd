//! Reads the counters of topics, channels and connections from outside, for monitors such as
//! `fastbox list`.
//!
//! The monitor finds memory files in `/proc/PID/maps`, and reads their bytes in whatever way its
//! rights allow. This module says what the bytes mean, and does no I/O. The members take no part, so
//! they may be stopped.
//!
//! ```
//! use fastbox::inspect::{Kind, Source};
//!
//! // The maps have a line with this inode, which ends in "/memfd:fastbox-topic:news (deleted)".
//! let source = Source::new("fastbox-topic:news", 4711).unwrap();
//! assert_eq!((source.kind(), source.name()), (Kind::Topic, "news"));
//! ```

use std::cell::RefCell;
use std::io;
use std::ops::RangeInclusive;

use crate::queue;
pub use crate::wire::label::Kind;
use crate::wire::label::{Accepted, Label};
use crate::wire::mpmc::{self, Position, header, lane, member};
use crate::wire::topic::{self, Seat, block, word};
use crate::wire::{record, rpc, segment};

/// Shared memory that has counters: a publisher's log, an mpmc channel, or a connection that was
/// accepted under a name.
#[derive(Clone, Debug)]
pub struct Source {
    label: Label,
    inode: u64,
}

/// The counters of a [`Source`]. They are read one by one while the members run, so they need not be
/// of one instant. One that the memory does not hold is `None`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Counters {
    /// The messages that have been sent, or the requests that an rpc server has taken.
    pub messages: Option<u64>,
    /// The bytes that have passed through the rings, with headers and padding. For an mpmc channel,
    /// those of long messages too.
    pub bytes: u64,
    /// The least and the most messages that can be waiting in an mpmc channel, or in both directions
    /// of a connection. The two differ because a connection's readers report in batches.
    pub backlog: Option<RangeInclusive<u64>>,
    /// The bytes of the buffers that a publisher's log holds, outside its own file.
    pub lent_bytes: u64,
    /// Those who are entered in the memory. One that has died stays until another notices.
    pub members: Vec<Member>,
}

/// One who reads a publisher's log, or has a half of an mpmc channel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Member {
    /// A topic's subscriber, as it last reported.
    #[non_exhaustive]
    Subscriber {
        /// The end of the name of its listening socket, such as `every3`.
        seat: String,
        /// The messages that it has neither read nor counted as missed.
        backlog: u64,
        /// The messages that it has skipped.
        missed: u64,
    },
    /// A sender, with its process id in its own pid namespace.
    Sender(u32),
    /// A receiver, with its process id in its own pid namespace.
    Receiver(u32),
}

impl Source {
    /// From the name and the inode of a memfd. `None` if that file has no counters.
    pub fn new(memfd_name: &str, inode: u64) -> Option<Self> {
        Some(Self { label: Label::decode(memfd_name)?, inode })
    }

    /// What it belongs to.
    pub fn kind(&self) -> Kind {
        self.label.kind
    }

    /// The name as its creator spelt it. That of an mpmc channel may be empty.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// The inodes of its memfds: the one given to [`new`](Self::new), and for a connection a second.
    pub fn inodes(&self) -> impl Iterator<Item = u64> {
        [self.inode].into_iter().chain(self.label.segment.map(|it| it.caller))
    }

    /// Reads the counters. `read` is given an inode and an offset, and returns the eight bytes there
    /// in the machine's byte order.
    ///
    /// # Errors
    /// Those of `read`, and `InvalidData` if the memory is not yet set up or makes no sense.
    pub fn counters(
        &self,
        mut read: impl FnMut(u64, usize) -> io::Result<u64>,
    ) -> io::Result<Counters> {
        match (self.label.segment, self.kind()) {
            (Some(accepted), _) => self.read_connection(accepted, read),
            (None, Kind::Topic) => read_log(|offset| read(self.inode, offset)),
            (None, _) => read_channel(|offset| read(self.inode, offset)),
        }
    }

    fn read_connection(
        &self,
        Accepted { rings, caller }: Accepted,
        read: impl FnMut(u64, usize) -> io::Result<u64>,
    ) -> io::Result<Counters> {
        let layout = |fastbox, fifo| segment::Layout::new(fastbox, fifo).map_err(|_| invalid());
        let (own, theirs) = (layout(rings[0], rings[1])?, layout(rings[2], rings[3])?);
        let (read, is_rpc) = (RefCell::new(read), self.kind() == Kind::Rpc);
        let read = |inode, offset| read.borrow_mut()(inode, offset);
        let (mut bytes, mut backlog) = (0_u64, Some(0..=0));
        for (layout, from, to) in [(&own, self.inode, caller), (&theirs, caller, self.inode)] {
            for lane in [&layout.messages, &layout.service] {
                for tail in segment::word::TAILS {
                    let position = read(to, lane.words + tail)?;
                    bytes = bytes.wrapping_add(position.wrapping_sub(segment::FIRST_POSITION));
                }
            }
            let is_users = |header: record::Header| !is_rpc || header.tag() != rpc::CONTROL_TAG;
            let (producer, consumer) = (|at| read(from, at), |at| read(to, at));
            // The other counters are worth having even if a ring cannot be read.
            let more = queue::backlog(&layout.messages, producer, consumer, is_users);
            let both = backlog.zip(more.ok().flatten());
            backlog = both.map(|(sum, it)| sum.start() + it.start()..=sum.end() + it.end());
        }
        let taken = is_rpc.then(|| read(self.inode, rpc::Words::new(&own).progress));
        Ok(Counters { messages: taken.transpose()?, bytes, backlog, ..Counters::default() })
    }
}

fn invalid() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the memory is not yet set up, or makes no sense")
}

fn read_log(mut read: impl FnMut(usize) -> io::Result<u64>) -> io::Result<Counters> {
    if read(word::MAGIC)? != topic::MAGIC {
        return Err(invalid());
    }
    let layout = topic::Layout::new(read(word::RING_SIZE)? as usize).map_err(|_| invalid())?;
    let (sent, mut members) = (read(word::SENT)?, Vec::new());
    for index in 0..topic::BLOCKS.min(read(word::BLOCKS_USED)? as usize) {
        let mut read = |offset| read(layout.block(index) + offset);
        if read(block::STATE)? == topic::state::OPEN
            && let Some(seat) = Seat::decode(read(block::SEAT)?)
        {
            let backlog = sent.saturating_sub(read(block::NEXT)?.saturating_sub(1));
            let (seat, missed) = (seat.to_string(), read(block::MISSED)?);
            members.push(Member::Subscriber { seat, backlog, missed });
        }
    }
    let (bytes, lent_bytes) = (read(word::NEWEST)?, read(word::LENT_BYTES)?);
    Ok(Counters { messages: Some(sent), bytes, backlog: None, lent_bytes, members })
}

fn read_channel(mut read: impl FnMut(usize) -> io::Result<u64>) -> io::Result<Counters> {
    if read(header::MAGIC)? != mpmc::MAGIC {
        return Err(invalid());
    }
    let (mut messages, mut bytes, mut backlog, mut members) = (0_u64, 0_u64, 0, Vec::new());
    for index in 0..mpmc::MAX_LANES.min(read(header::LANES_USED)? as usize) {
        let mut read = |offset| read(mpmc::lane_entry(index) + offset);
        if read(lane::SEGMENT)? == 0 {
            continue;
        }
        let (head, received) = (Position(read(lane::HEAD)?), read(lane::RECEIVED)?);
        let (tail, sent) = (Position(read(lane::TAIL)?), read(lane::SENT)? & u64::MAX >> 1);
        messages = messages.wrapping_add(sent);
        bytes = bytes.wrapping_add_signed(tail.since(Position::FIRST) as i64);
        bytes = bytes.wrapping_add(read(lane::LONG_BYTES_SENT)?);
        // The count of those received may lag, but each message takes at least one step of the lane.
        let steps = tail.since(head).max(0) as usize / mpmc::STEP;
        let unreceived = mpmc::Header::new(mpmc::Kind::Plain, 0, 0, sent.wrapping_sub(received));
        backlog += unreceived.sequence().min(steps as u64);
    }
    for index in 0..mpmc::MAX_MEMBERS.min(read(header::MEMBERS_USED)? as usize) {
        let mut read = |offset| read(mpmc::member_entry(index) + offset);
        if read(member::STATE)? != 0 && read(member::SIDE)? != member::KEEPER {
            let side = if read(member::SIDE)? == 0 { Member::Sender } else { Member::Receiver };
            members.push(side(read(member::PID)? as u32));
        }
    }
    let mut least = backlog;
    if read(header::IS_ORDERED)? != 0 && read(header::LANES_USED)? > 1 {
        // The lanes share one count, so each lane's figures are only upper bounds.
        (messages, least) = (read(header::SEQUENCE)?, backlog.min(1));
    }
    let (messages, backlog) = (Some(messages), Some(least..=backlog));
    Ok(Counters { messages, bytes, backlog, lent_bytes: 0, members })
}

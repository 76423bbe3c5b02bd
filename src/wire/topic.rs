//! A publisher's log: one memory file, which all its subscribers map.
//!
//! ```text
//! | words | ring of records | a block for each subscriber | the shape of the publisher's type |
//!
//! header of a record    63      44 43   36 35              8 7     0
//!                      |  length  |  tag  | stamp           | kind  |
//! ```
//!
//! Messages are numbered from 1, and a stamp is the low bits of that number. A record's payload lies
//! where a link's would. A position counts the bytes of the ring since the log was made.

use super::alignment::Alignment;
use super::hello::Hello;
use super::{LINE, split_words};
use crate::config::{MAX_HELD_LOANS, RING_SIZES};
use crate::error::{Error, Result};
use crate::sys::MODEL;

/// Words that are written at different times lie this far apart, since processors fetch lines in pairs.
const SPACING: usize = if MODEL { 64 } else { 128 };

/// Offsets in the log.
pub(crate) mod word {
    use super::SPACING;

    /// The first six words are for programs that inspect a log. This one holds [`MAGIC`](super::MAGIC).
    pub(crate) const MAGIC: usize = 0;
    pub(crate) const PUBLISHER: usize = 8;
    pub(crate) const RING_SIZE: usize = 16;
    pub(crate) const HISTORY: usize = 24;
    /// No block from this index on has ever been used.
    pub(crate) const BLOCKS_USED: usize = 32;
    /// The bytes of the buffers that the log holds.
    pub(crate) const LENT_BYTES: usize = 40;
    /// The position of the oldest record that has not been given up for overwriting.
    pub(crate) const OLDEST: usize = SPACING;
    /// The buffers of messages with lower numbers can no longer be pinned.
    pub(crate) const LOAN_FLOOR: usize = SPACING + 8;
    /// Not zero once the publisher has closed.
    pub(crate) const CLOSED: usize = SPACING + 16;
    /// A bit for each group of blocks in which a subscriber may be asleep.
    pub(crate) const SLEEPERS: usize = 2 * SPACING;
    /// The number of the newest message, and the position of its record.
    pub(crate) const SENT: usize = 3 * SPACING;
    pub(crate) const NEWEST: usize = 3 * SPACING + 8;
}

/// Offsets in a subscriber's block.
pub(crate) mod block {
    use super::SPACING;

    /// How far the subscriber has read, and the number of the next message that it wants.
    pub(crate) const POSITION: usize = 0;
    pub(crate) const NEXT: usize = 8;
    /// One of [`state`](super::state).
    pub(crate) const STATE: usize = 16;
    /// No pin from this index on has ever been used.
    pub(crate) const PINS_USED: usize = 24;
    /// How many chunk notices the subscriber has read.
    pub(crate) const CHUNKS_RECEIVED: usize = 32;
    /// How many of this publisher's messages it has missed.
    pub(crate) const MISSED: usize = 40;
    /// The publisher writes the next four. This is the epoch in which it last slept for this subscriber.
    pub(crate) const PUBLISHER_SLEEP: usize = SPACING;
    /// Not zero while a pool waits for this subscriber to give up a buffer.
    pub(crate) const POOL_WAITERS: usize = SPACING + 8;
    /// The subscriber's process id as the publisher sees it, or zero.
    pub(crate) const PID: usize = SPACING + 16;
    /// The [`Seat`](super::Seat) of the subscriber.
    pub(crate) const SEAT: usize = SPACING + 24;
    /// Each pin is zero, or the number of a message whose buffer the subscriber holds. A subscriber
    /// that refuses the publisher's type leaves the shape of its own here.
    pub(crate) const PINS: usize = 2 * SPACING;
}

pub(crate) mod state {
    /// No process has the block.
    pub(crate) const FREE: u64 = 0;
    pub(crate) const OPEN: u64 = 1;
    /// The subscriber reads no more, but may still hold pins.
    pub(crate) const CLOSED: u64 = 2;
    /// The subscriber expects another type.
    pub(crate) const REFUSED: u64 = 3;
}

pub(crate) mod kind {
    /// A whole message.
    pub(crate) const DATA: u8 = 1;
    /// Go on at the start of the ring.
    pub(crate) const WRAP: u8 = 2;
    /// A [`Frame`](super::Frame), the message's header, and its body.
    pub(crate) const FRAMED: u8 = 3;
    /// A [`Frame`](super::Frame), a [`Place`](super::Place), and the header unless that is in the chunk.
    pub(crate) const LOAN: u8 = 4;
    /// Like `LOAN`, of a copy that the publisher has made. The header lies before the body.
    pub(crate) const COPY: u8 = 5;
}

pub(crate) const MAGIC: u64 = u64::from_ne_bytes(*b"fbtopic1");
/// Where the ring starts.
pub(crate) const RING: usize = 4 * SPACING;
/// One more than may be held, for a buffer that is being copied.
pub(crate) const PINS: usize = MAX_HELD_LOANS + 1;
pub(crate) const BLOCK_LEN: usize = (block::PINS + 8 * PINS).next_multiple_of(SPACING);
/// Subscribers of this many blocks share an eventfd. Linux allows a file only 50 paths through
/// epoll instances that are nested four deep, and 100 through three.
pub(crate) const GROUP: usize = if MODEL { 2 } else { 48 };
/// More than there are subscribers' names, since one that has closed keeps its block with its pins.
pub(crate) const BLOCKS: usize = if MODEL { 8 } else { 64 * GROUP };
/// A publisher's descriptors run out long before it has this many chunks.
const CHUNK_SLOTS: usize = 1 << 16;

/// Where the parts of a log lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    ring_size: usize,
}

impl Layout {
    pub(crate) fn new(ring_size: usize) -> Result<Self> {
        let is_sane = RING_SIZES.contains(&ring_size) && ring_size.is_multiple_of(LINE);
        is_sane
            .then_some(Self { ring_size })
            .ok_or_else(|| Error::corrupt("an impossible log size"))
    }

    pub(crate) fn ring_size(self) -> usize {
        self.ring_size
    }

    pub(crate) fn ring_end(self) -> usize {
        RING + self.ring_size
    }

    pub(crate) fn block(self, index: usize) -> usize {
        self.ring_end().next_multiple_of(SPACING) + index * BLOCK_LEN
    }

    /// A word with the length of the shape, which follows it. That is zero if there is no type.
    pub(crate) fn shape(self) -> usize {
        self.block(BLOCKS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header(pub(crate) u64);

impl Header {
    const STAMP_BITS: u32 = 28;
    /// Stamps lag their numbers by this much, so that every log soon sees them wrap.
    const LAG: u64 = 4;

    #[inline(always)]
    fn stamp(number: u64) -> u64 {
        number.wrapping_sub(Self::LAG) & ((1 << Self::STAMP_BITS) - 1)
    }

    #[inline(always)]
    pub(crate) fn new(kind: u8, tag: u8, len: usize, number: u64) -> Self {
        Self((len as u64) << 44 | u64::from(tag) << 36 | Self::stamp(number) << 8 | u64::from(kind))
    }

    /// Whether this is the `DATA` record of the message with this number.
    #[inline(always)]
    pub(crate) fn is_data(self, number: u64) -> bool {
        (self.0 ^ (number.wrapping_sub(Self::LAG) << 8 | u64::from(kind::DATA))) << 28 == 0
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub(crate) fn tag(self) -> u8 {
        (self.0 >> 36) as u8
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        (self.0 >> 44) as usize
    }

    /// The message's number, given that of another in the same ring. The largest ring holds a quarter
    /// as many records as there are stamps.
    pub(crate) fn number(self, near: u64) -> u64 {
        let unused = 64 - Self::STAMP_BITS;
        let distance = ((self.0 >> 8).wrapping_sub(Self::stamp(near)) << unused) as i64 >> unused;
        near.wrapping_add_signed(distance)
    }
}

/// What a message has besides its tag and its body. One word: the length × 2^8 + the exponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) header_len: usize,
    pub(crate) alignment: Alignment,
}

impl Frame {
    pub(crate) const LEN: usize = 8;

    pub(crate) fn encode(self) -> u64 {
        (self.header_len as u64) << 8 | u64::from(self.alignment.exponent())
    }

    pub(crate) fn decode(word: u64) -> Result<Self> {
        Ok(Self { header_len: (word >> 8) as usize, alignment: Alignment::decode(word & 0xff)? })
    }
}

/// A memory file of one of the publisher's pools, and the slot in which subscribers keep it. It is
/// also the notice that brings the file, and perhaps the pool's doorbell, over the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChunkName {
    pub(crate) serial: u64,
    pub(crate) slot: usize,
}

impl ChunkName {
    pub(crate) const LEN: usize = 16;

    pub(crate) fn encode(self) -> [u8; Self::LEN] {
        bytemuck::cast([self.serial, self.slot as u64])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        match split_words(bytes) {
            Some(([serial, slot], _)) if slot < CHUNK_SLOTS as u64 => {
                Ok(Self { serial, slot: slot as usize })
            }
            _ => Err(Error::corrupt("a chunk that makes no sense")),
        }
    }
}

/// Where the body of a message lies. Decoding cannot check that against the chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) chunk: ChunkName,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Place {
    pub(crate) const LEN: usize = 32;

    pub(crate) fn encode(self) -> [u64; 4] {
        [self.chunk.serial, self.chunk.slot as u64, self.offset as u64, self.len as u64]
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        match split_words(bytes) {
            Some(([_, _, offset, len], _)) if offset % 8 == 0 => {
                let (offset, len) = (offset as usize, len as usize);
                Ok(Self { chunk: ChunkName::decode(bytes)?, offset, len })
            }
            _ => Err(Error::corrupt("a loan that makes no sense")),
        }
    }
}

/// What a member does, as far as others must know before it has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Publisher = 0,
    Lossless = 1,
    Lossy = 2,
}

impl Part {
    pub(crate) const ALL: [Self; 3] = [Self::Publisher, Self::Lossless, Self::Lossy];

    /// How many members of this part a topic has room for.
    pub(crate) fn seats(self) -> usize {
        match self {
            _ if MODEL => 3,
            Self::Publisher => 128,
            Self::Lossless | Self::Lossy => 1024,
        }
    }

    /// What the names of its seats start with.
    pub(crate) fn prefix(self) -> &'static str {
        ["pub", "every", "lossy"][self as usize]
    }
}

/// One of a topic's numbered names. One word: the part × 2^32 + the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seat {
    pub(crate) part: Part,
    pub(crate) number: usize,
}

impl Seat {
    pub(crate) fn encode(self) -> u64 {
        (self.part as u64) << 32 | self.number as u64
    }

    pub(crate) fn decode(word: u64) -> Option<Self> {
        let (part, number) = (*Part::ALL.get((word >> 32) as usize)?, word as u32 as usize);
        (number < part.seats()).then_some(Self { part, number })
    }

    /// The seat of a socket with this name in a topic's folder.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let seat = Part::ALL.into_iter().find_map(|part| {
            Some(Self { part, number: name.strip_prefix(part.prefix())?.parse().ok()? })
        })?;
        (seat.number < seat.part.seats() && seat.to_string() == name).then_some(seat)
    }

    /// A subscriber's hello has its seat in word 11, and comes with no descriptor.
    pub(crate) fn introduce(self, hello: &Hello) -> Hello {
        Hello { address: [0, self.encode()], ..*hello }
    }

    pub(crate) fn of_subscriber(hello: &Hello) -> Result<Self> {
        let seat = Self::decode(hello.address[1]).filter(|seat| seat.part != Part::Publisher);
        seat.ok_or_else(|| Error::corrupt("a hello that is not a subscriber's"))
    }
}

impl std::fmt::Display for Seat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.part.prefix(), self.number)
    }
}

/// A publisher's hello, in words 4, 5, 6 and 10. It comes with the log and an eventfd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    /// The index of the subscriber's block, which says where it is to start.
    pub(crate) block: usize,
    pub(crate) layout: Layout,
    /// How many chunk notices follow at once, for the history.
    pub(crate) chunks: usize,
    pub(crate) publisher: u64,
}

impl Offer {
    pub(crate) fn encode(self, hello: &Hello) -> Hello {
        Hello {
            fastbox_size: self.block,
            fifo_size: self.layout.ring_size,
            max_message: self.chunks,
            address: [self.publisher, 0],
            ..*hello
        }
    }

    pub(crate) fn decode(hello: &Hello) -> Result<Self> {
        if hello.fastbox_size >= BLOCKS || hello.address[1] != 0 {
            return Err(Error::corrupt("a hello that is not a publisher's"));
        }
        Ok(Self {
            block: hello.fastbox_size,
            layout: Layout::new(hello.fifo_size)?,
            chunks: hello.max_message,
            publisher: hello.address[0],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_gives_its_number_from_any_other_in_the_largest_ring() {
        let records = (RING_SIZES.end() / super::super::record::STEP) as u64;
        for number in [1, 3, 4, 5, 1 << 28, (1 << 28) + 4, (1 << 40) + 3] {
            let header = Header::new(kind::DATA, 255, 64 << 10, number);
            assert_eq!((header.kind(), header.tag(), header.len()), (kind::DATA, 255, 64 << 10));
            assert!(header.is_data(number) && !header.is_data(number + 1));
            for near in [number.saturating_sub(records), number, number + records] {
                assert_eq!(header.number(near), number);
            }
        }
    }
}

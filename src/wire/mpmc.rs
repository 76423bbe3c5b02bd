//! The file of an mpmc channel: a control block, and after it the extents that hold cells.
//!
//! The control block has a header, a table of classes, one of members and one of lanes. A *cell* is
//! a piece of the file with a state word. It holds a long message, a job, or a *segment*, which is a
//! run of a lane's records. All cells of one *class* have the same size.

use super::LINE;
use super::alignment::Alignment;
use crate::error::{Error, Result};
use crate::tuning::MODEL;

pub(crate) const MAGIC: u64 = u64::from_ne_bytes(*b"fbxmpmc1");
pub(crate) const MAX_LANES: usize = if MODEL { 4 } else { 4096 };
pub(crate) const MAX_MEMBERS: usize = if MODEL { 8 } else { 8192 };
/// The longest message that travels in a record. A longer one has a cell.
pub(crate) const MAX_SHORT: usize = if MODEL { 64 } else { 8 << 10 };

/// The offsets of the header's words.
pub(crate) mod header {
    // The creator writes these, and they never change.
    pub(crate) const MAGIC: usize = 0;
    pub(crate) const CAPACITY: usize = 8;
    pub(crate) const MAX_MESSAGE: usize = 16;
    /// The bytes after the control block that hold the shapes of a typed channel, or 0.
    pub(crate) const SHAPES_LEN: usize = 24;
    /// The inodes of the senders' and the receivers' ends of the socket pair.
    pub(crate) const SOCKETS: [usize; 2] = [32, 40];
    /// 1 if records take their sequence numbers from [`SEQUENCE`], and not from their lane.
    pub(crate) const IS_ORDERED: usize = 48;

    // Every call reads this line, and only sleeps and departures write it.
    pub(crate) const WANTS_MESSAGE: usize = 128;
    pub(crate) const WANTS_ROOM: usize = 136;
    pub(crate) const WANTS_END: usize = 144;
    /// Odd while some job may be on offer.
    pub(crate) const OFFERS: usize = 152;
    pub(crate) const DEPARTURES: usize = 160;
    pub(crate) const LANES_USED: usize = 168;

    pub(crate) const FILE_END: usize = 256;
    pub(crate) const LAST_MEMBER: usize = 264;
    pub(crate) const MEMBERS_USED: usize = 272;
    pub(crate) const LAST_CHECK: usize = 280;
    pub(crate) const NEXT_TO_CHECK: usize = 288;
    pub(crate) const LAST_AGING: usize = 296;

    /// The count of an ordered channel's messages. Every send writes it, so it has its own line.
    pub(crate) const SEQUENCE: usize = 384;
}

/// The offsets of a member's words, within its entry.
pub(crate) mod member {
    /// Its id in the upper half and the number of jobs that it holds in the lower. 0 if free.
    pub(crate) const STATE: usize = 0;
    /// Its process id, as its own pid namespace has it. This and the next are only for inspection.
    pub(crate) const PID: usize = 8;
    /// 0 for a sender, 1 for a receiver, and [`KEEPER`].
    pub(crate) const SIDE: usize = 16;
    /// The side of a member that only pins cells.
    pub(crate) const KEEPER: u64 = 2;
}

/// The offsets of a lane's words, within its entry.
pub(crate) mod lane {
    // Receivers write these.
    /// The [`Position`](super::Position) of the next record, and the cell of an unconfirmed claim.
    pub(crate) const HEAD: usize = 0;
    /// The position at which the head's segment starts, and its cell. 0 before the first use.
    pub(crate) const SEGMENT: usize = 8;
    /// The count of messages, modulo 2^38. It is only for inspection, and may lag.
    pub(crate) const RECEIVED: usize = 16;
    pub(crate) const LONG_BYTES_RECEIVED: usize = 24;

    // The lane's owner writes these.
    pub(crate) const OWNER: usize = 128;
    pub(crate) const TAIL: usize = 136;
    pub(crate) const TAIL_SEGMENT: usize = 144;
    pub(crate) const SENT: usize = 152;
    pub(crate) const LONG_BYTES_SENT: usize = 160;
}

/// The offsets of a cell's words, within the line that describes it.
pub(crate) mod cell {
    pub(crate) const STATE: usize = 0;
    /// The position at which a segment starts.
    pub(crate) const START: usize = 8;
    /// The two words of a message's [`Contents`](super::Contents).
    pub(crate) const CONTENTS: [usize; 2] = [16, 24];
    /// How often the message has been taken as a job.
    pub(crate) const ATTEMPTS: usize = 32;
    /// The ids of up to two members that pin a long message's cell, one in each half of the word.
    pub(crate) const PINS: usize = 40;
}

const CLASSES: usize = 512;
const ENTRY: usize = 256;
const MEMBERS: usize = CLASSES + Class::COUNT * ENTRY;
const LANES: usize = MEMBERS + MAX_MEMBERS * LINE;
pub(crate) const CONTROL_LEN: usize = LANES + MAX_LANES * ENTRY;

pub(crate) fn member_entry(index: usize) -> usize {
    MEMBERS + index * LINE
}

#[inline(always)]
pub(crate) fn lane_entry(index: usize) -> usize {
    LANES + index * ENTRY
}

/// A size of cell. The classes of jobs and of segments come first, and those of long messages
/// double in size after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(u32);

impl Class {
    const SMALL_JOB: Self = Self(0);
    const LARGE_JOB: Self = Self(1);
    pub(crate) const SMALL_SEGMENT: Self = Self(2);
    pub(crate) const LARGE_SEGMENT: Self = Self(3);
    const FIRST_LONG: u32 = 4;
    pub(crate) const COUNT: usize = if MODEL { 14 } else { 36 };
    /// Each extent of a class has twice the cells of the one before.
    pub(crate) const EXTENTS: usize = if MODEL { 6 } else { 24 };

    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT as u32).map(Self)
    }

    /// The smallest class for a message that takes this many bytes.
    pub(crate) fn for_message(len: usize) -> Option<Self> {
        let long = (Self::FIRST_LONG..Self::COUNT as u32).map(Self);
        [Self::SMALL_JOB, Self::LARGE_JOB].into_iter().chain(long).find(|it| len <= it.size())
    }

    #[inline(always)]
    fn size_exponent(self) -> u32 {
        let fixed = &const { if MODEL { [6, 6, 7, 8] } else { [8, 13, 14, 18] } };
        let long = || MAX_SHORT.ilog2() + 1 + self.0 - Self::FIRST_LONG;
        fixed.get(self.0 as usize).copied().unwrap_or_else(long)
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        1 << self.size_exponent()
    }

    /// The first extent has 2 to this power cells: about 1 MiB of them, and from 1 to 64.
    #[inline(always)]
    fn first_extent_exponent(self) -> u32 {
        if MODEL { 1 } else { 20_u32.saturating_sub(self.size_exponent()).min(6) }
    }

    #[inline(always)]
    pub(crate) fn cells_in(self, extent: usize) -> usize {
        1 << self.first_extent_exponent() << extent
    }

    pub(crate) fn max_cells(self) -> usize {
        let nameable = if self.is_long() { 1 << 24 } else { (1 << 18) - 1 };
        nameable.min(self.cells_in(Self::EXTENTS) - self.cells_in(0))
    }

    #[inline(always)]
    pub(crate) fn is_segment(self) -> bool {
        self == Self::SMALL_SEGMENT || self == Self::LARGE_SEGMENT
    }

    pub(crate) fn is_long(self) -> bool {
        self.0 >= Self::FIRST_LONG
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    /// The word that counts the cells that have ever been used.
    pub(crate) fn count_word(self) -> usize {
        CLASSES + self.index() * ENTRY
    }

    /// The word that says where the search for a free cell goes on.
    pub(crate) fn cursor_word(self) -> usize {
        self.count_word() + 8
    }

    /// The word with an extent's offset in the file, or 0.
    pub(crate) fn extent_word(self, extent: usize) -> usize {
        self.count_word() + LINE + 8 * extent
    }
}

/// Names a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CellId {
    pub(crate) class: Class,
    pub(crate) index: usize,
}

impl CellId {
    /// Its extent, and its place among that extent's cells.
    #[inline(always)]
    pub(crate) fn place(self) -> (usize, usize) {
        let extent = ((self.index >> self.class.first_extent_exponent()) + 1).ilog2() as usize;
        (extent, self.index + self.class.cells_in(0) - self.class.cells_in(extent))
    }

    /// The word by which a record names the cell of a long message in one generation.
    pub(crate) fn encode(self, generation: u32) -> u64 {
        u64::from(generation) << 32 | (self.index as u64) << 6 | u64::from(self.class.0)
    }

    pub(crate) fn decode(word: u64) -> Result<(Self, u32)> {
        let (class, index) = (Class(word as u32 & 63), (word as u32 >> 6) as usize);
        if class.index() >= Class::COUNT || !class.is_long() || index >= class.max_cells() {
            return Err(Error::corrupt("a long message in a cell that cannot exist"));
        }
        Ok((Self { class, index }, (word >> 32) as u32))
    }
}

/// How many bytes of records a lane has had, in 44 bits that count steps and wrap round. The 20 bits
/// below them may name a cell of a job or of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position(pub(crate) u64);

/// Records start at multiples of this.
pub(crate) const STEP: usize = 16;

impl Position {
    const CELL: u64 = (1 << 20) - 1;
    /// A receiver may read a head as 0 just before its lane is set up. Lanes start two steps later,
    /// so that this is neither a place in a segment nor a jump to one.
    pub(crate) const FIRST: Self = Self(2 << 20);

    /// `bytes` further on, which is a multiple of [`STEP`]. The result names no cell.
    #[inline(always)]
    pub(crate) fn after(self, bytes: usize) -> Self {
        Self((self.0 & !Self::CELL).wrapping_add((bytes as u64) << 16))
    }

    /// The bytes from `earlier` to this one, which are negative if it is in fact later.
    #[inline(always)]
    pub(crate) fn since(self, earlier: Self) -> isize {
        self.after(0).0.wrapping_sub(earlier.after(0).0) as isize >> 16
    }

    pub(crate) fn with_cell(self, cell: CellId) -> Self {
        Self(self.after(0).0 | (((cell.index as u64) << 2 | u64::from(cell.class.0)) + 1))
    }

    #[inline(always)]
    pub(crate) fn cell(self) -> Option<CellId> {
        let bits = (self.0 & Self::CELL).checked_sub(1)?;
        Some(CellId { class: Class(bits as u32 & 3), index: bits as usize >> 2 })
    }
}

/// What a cell is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// Free, and without pages.
    Free,
    /// Free, and it keeps its pages.
    Warm,
    /// Warm, and unused since the last aging.
    Aged,
    /// A member writes it or reads it. It is freed if that member dies.
    Owned,
    /// A long message that nobody has received.
    Queued,
    /// A job that a member holds. It is offered if that member dies.
    Job,
    /// A job that any receiver may take.
    Offered,
    /// A segment. The owner is a lane.
    Segment,
}

/// A cell's state word: 32 bits of owner, 29 of generation and 3 of [`Use`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State(pub(crate) u64);

impl State {
    fn new(used_as: Use, owner: u32, generation: u32) -> Self {
        Self(u64::from(owner) << 32 | u64::from(generation << 3) | used_as as u64)
    }

    pub(crate) fn used_as(self) -> Use {
        use Use::*;
        [Free, Warm, Aged, Owned, Queued, Job, Offered, Segment][self.0 as usize & 7]
    }

    pub(crate) fn owner(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn generation(self) -> u32 {
        self.0 as u32 >> 3
    }

    /// The same generation and owner, in another use.
    pub(crate) fn turned(self, used_as: Use) -> Self {
        Self::new(used_as, self.owner(), self.generation())
    }

    /// The next generation, for a new owner.
    pub(crate) fn taken(self, used_as: Use, owner: u32) -> Self {
        Self::new(used_as, owner, self.generation() + 1)
    }
}

/// What a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The lane goes on in another segment, one step later.
    Jump,
    /// The bytes of a message.
    Plain,
    /// The first word of a [`Contents`], a header and a body.
    Framed,
    /// A cell and its generation, and the lane's long bytes so far.
    Long,
}

/// A record's first word: 38 bits of sequence number or a jump's cell, 16 of length, 8 of tag and 2
/// of [`Kind`]. It is 0 until the record is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header(pub(crate) u64);

impl Header {
    pub(crate) const LEN: usize = 8;
    /// The length of a [`Kind::Long`].
    pub(crate) const LONG_LEN: usize = 16;

    #[inline(always)]
    pub(crate) fn new(kind: Kind, tag: u8, len: usize, sequence: u64) -> Self {
        Self(sequence << 26 | (len as u64) << 10 | u64::from(tag) << 2 | kind as u64)
    }

    pub(crate) fn jump(to: CellId) -> Self {
        Self::new(Kind::Jump, 0, 0, Position(0).with_cell(to).0)
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> Kind {
        match self.0 & 3 {
            0 => Kind::Jump,
            1 => Kind::Plain,
            2 => Kind::Framed,
            _ => Kind::Long,
        }
    }

    #[inline(always)]
    pub(crate) fn tag(self) -> u8 {
        (self.0 >> 2) as u8
    }

    /// The bytes after the header.
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        usize::from((self.0 >> 10) as u16)
    }

    /// Whether this has the lower sequence number. Those wrap round.
    pub(crate) fn is_before(self, other: Self) -> bool {
        ((self.sequence().wrapping_sub(other.sequence()) << 26) as i64) < 0
    }

    /// How many messages the lane or the ordered channel has had, with this one.
    #[inline(always)]
    pub(crate) fn sequence(self) -> u64 {
        self.0 >> 26
    }

    pub(crate) fn jump_target(self) -> Option<CellId> {
        Position(self.sequence()).cell().filter(|cell| cell.class.is_segment())
    }
}

/// The bytes that a record takes, if it has `len` after its header.
#[inline(always)]
pub(crate) fn record_size(len: usize) -> usize {
    (Header::LEN + len + STEP - 1) & !(STEP - 1)
}

/// All that describes a message's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    pub(crate) tag: u8,
    pub(crate) alignment: Alignment,
    pub(crate) header_len: usize,
    pub(crate) body_len: usize,
    /// The bytes are the buffer that the sender's user sent, and not a copy.
    pub(crate) is_lent: bool,
}

impl Contents {
    const LENT: u64 = 1 << 15;

    /// A copy with no header.
    pub(crate) fn plain(tag: u8, body_len: usize) -> Self {
        Self { tag, alignment: Alignment::WORD, header_len: 0, body_len, is_lent: false }
    }

    /// The most bytes of a header or a body that the two words can describe.
    pub(crate) const MAX_LEN: usize = (1 << 48) - 1;

    pub(crate) fn len(self) -> usize {
        self.header_len + self.body_len
    }

    /// Where the body starts in a cell. That of a long message is read there, so it is aligned.
    pub(crate) fn body_offset(self) -> usize {
        let align = if self.len() > MAX_SHORT { self.alignment.bytes() } else { 1 };
        self.header_len.next_multiple_of(align)
    }

    /// The bytes that it takes of a cell.
    pub(crate) fn size(self) -> usize {
        self.body_offset() + self.body_len
    }

    pub(crate) fn encode(self) -> [u64; 2] {
        let Self { tag, alignment, header_len, body_len, is_lent } = self;
        let first = (header_len as u64) << 16 | u64::from(alignment.exponent()) << 8;
        [first | u64::from(tag) | if is_lent { Self::LENT } else { 0 }, body_len as u64]
    }

    /// The result takes at most `room` bytes.
    pub(crate) fn decode([first, body_len]: [u64; 2], room: usize) -> Result<Self> {
        let (header_len, body_len) = ((first >> 16) as usize, body_len as usize);
        let alignment = Alignment::decode(first >> 8 & 0x7f)?;
        let is_lent = first & Self::LENT != 0;
        let contents = Self { tag: first as u8, alignment, header_len, body_len, is_lent };
        if body_len > room || contents.size() > room {
            return Err(Error::corrupt("a message that is longer than its place"));
        }
        Ok(contents)
    }
}

#[cfg(all(test, not(fastbox_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_that_of_the_manual() {
        assert_eq!((member_entry(0), lane_entry(0), CONTROL_LEN), (9728, 534_016, 1_582_592));
        let sizes: Vec<_> = Class::all().map(Class::size).collect();
        assert_eq!(sizes[..6], [256, 8 << 10, 16 << 10, 256 << 10, 16 << 10, 32 << 10]);
        assert_eq!(Header::new(Kind::Plain, 7, 5, 3).0, 3 << 26 | 5 << 10 | 7 << 2 | 1);
        assert_eq!(State(0).taken(Use::Job, 9).0, 9 << 32 | 1 << 3 | 5);
    }

    #[test]
    fn every_cell_has_a_place_of_its_own_and_a_name_that_reads_back() {
        for class in Class::all() {
            let place = |index| CellId { class, index }.place();
            for index in (0..300).chain([class.max_cells() - 2]) {
                let (extent, at) = place(index);
                let is_last = at + 1 == class.cells_in(extent);
                assert_eq!(
                    place(index + 1),
                    if is_last { (extent + 1, 0) } else { (extent, at + 1) }
                );
            }
            let last = CellId { class, index: class.max_cells() - 1 };
            assert!(last.place().0 < Class::EXTENTS);
            if class.is_long() {
                assert_eq!(CellId::decode(last.encode(5)).unwrap(), (last, 5));
            } else {
                let named = Position::FIRST.with_cell(last);
                assert_eq!((named.cell(), named.since(Position::FIRST)), (Some(last), 0));
            }
        }
    }
}

//! The receivers' end of a lane.
//!
//! **Claims.** A receiver reads the head, copies the record there, and then moves the head past it
//! by a compare-and-swap. A segment is freed only after the head has left it. So if the swap
//! succeeds, the copy is whole and nobody else has it. If the head has moved meanwhile, all that was
//! read may be garbage, and is thrown away. Whatever else is concluded from a record, even that there
//! is none, is trusted only once the head has been read again and found unchanged.
//!
//! **Jobs.** To take a short message as a job, a receiver first copies it to a cell of its own. Its
//! swap then also names that cell in the head. Whoever finds a name there *confirms* the claim before
//! anything else: it turns the cell into a job, and removes the name. So at every instant the
//! message is in the lane, or in a cell that the head names, or in a job.
//!
//! **Long messages.** The record names a cell and its generation. The claim is a swap on that cell's
//! state, and anyone who finds a later generation there moves the head on.
//!
//! **Jumps.** The first swap changes the lane's segment, and the second moves the head to its start.
//! Anyone who finds the head one step before its segment makes the second.

use super::cell::Cell;
use super::member::{Member, Want};
use super::words::Words;
use crate::channel::Message;
use crate::error::{Error, Result};
use crate::memory::PrivateCopy;
use crate::wire::alignment::Alignment;
use crate::wire::mpmc::{
    CellId, Contents, Header, Kind, MAX_LANES, MAX_SHORT, Position, STEP, State, Use, cell, header,
    lane, lane_entry, record_size,
};
use crate::wire::record::INLINE;

#[derive(Clone, Copy)]
pub(super) struct Lane<'a> {
    member: &'a Member,
    entry: usize,
}

/// What was at a lane's head. It may be garbage, but it lies within its segment.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    lane: Lane<'a>,
    head: Position,
    segment: Cell<'a>,
    /// The offset of what follows the header, in the segment's mapping.
    payload: usize,
    pub(super) header: Header,
}

/// A message that no receiver had claimed.
pub(super) enum Found<'a> {
    Short(Record<'a>),
    Long { record: Record<'a>, cell: Cell<'a>, state: State, long_bytes: u64 },
}

impl Member {
    #[inline(always)]
    pub(super) fn lanes_used(&self) -> usize {
        (self.control.read(header::LANES_USED) as usize).min(MAX_LANES)
    }

    #[inline(always)]
    pub(super) fn lane(&self, index: usize) -> Lane<'_> {
        Lane { member: self, entry: lane_entry(index) }
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        (0..self.lanes_used()).map(|index| self.lane(index))
    }

    /// Frees a segment if its lane's head has left it.
    pub(super) fn retire_segment(&self, segment: Cell<'_>) {
        let state = segment.state();
        if state.used_as() == Use::Segment && (state.owner() as usize) < MAX_LANES {
            let lane = self.lane(state.owner() as usize);
            let present = lane.position(lane::SEGMENT);
            if present.cell().is_some()
                && present.since(Position(segment.read(cell::START))) > 0
                && lane.position(lane::HEAD).since(present) >= 0
            {
                self.reclaim(segment, state);
            }
        }
    }
}

impl<'a> Lane<'a> {
    #[inline(always)]
    pub(super) fn read(self, word: usize) -> u64 {
        self.member.control.read(self.entry + word)
    }

    #[inline(always)]
    pub(super) fn position(self, word: usize) -> Position {
        Position(self.read(word))
    }

    #[inline(always)]
    pub(super) fn replace(self, word: usize, old: u64, new: u64) -> bool {
        self.member.control.replace(self.entry + word, old, new)
    }

    /// The bytes that have been sent and not received.
    pub(super) fn backlog(self) -> usize {
        let (tail, long_bytes) = (self.position(lane::TAIL), self.read(lane::LONG_BYTES_SENT));
        let long_bytes = long_bytes.saturating_sub(self.read(lane::LONG_BYTES_RECEIVED));
        let records = tail.since(self.position(lane::HEAD)).max(0);
        (long_bytes as usize).saturating_add(records as usize)
    }

    /// What is at the head, unless the lane needs attention or the head has moved far.
    #[inline(always)]
    pub(super) fn look(self) -> Option<Record<'a>> {
        let head = self.position(lane::HEAD);
        self.record_at(head, self.position(lane::SEGMENT))
    }

    #[inline(always)]
    fn record_at(self, head: Position, segment: Position) -> Option<Record<'a>> {
        let id = segment.cell().filter(|_| head.cell().is_none())?;
        let (offset, (segment, size)) =
            (head.since(segment) as usize, self.member.mapped_segment(id)?);
        let room = size.checked_sub(offset).filter(|&room| room > 0)?;
        let header = Header(segment.mapping.read(segment.data + offset));
        let payload = segment.data + offset + Header::LEN;
        let record = Record { lane: self, head, segment, payload, header };
        (record_size(header.len()) <= room).then_some(record)
    }

    /// Whether [`peek`](Self::peek) would certainly find nothing.
    #[inline]
    pub(super) fn is_empty(self) -> bool {
        match self.look() {
            Some(record) => record.header.0 == 0 && record.is_current(),
            None => self.read(lane::SEGMENT) == 0,
        }
    }

    /// The next message. On the way this finishes what others have begun.
    pub(super) fn peek(self) -> Result<Option<Found<'a>>> {
        loop {
            let (head, segment) = (self.position(lane::HEAD), self.position(lane::SEGMENT));
            let Some(id) = segment.cell() else {
                let nonsense = || Error::corrupt("a lane without a segment");
                return if segment.0 == 0 { Ok(None) } else { Err(nonsense()) };
            };
            self.member.cell(id)?;
            if head.cell().is_some() {
                self.confirm_claim()?;
            } else if segment.since(head) == STEP as isize {
                self.finish_jump(head);
            } else {
                let Some(record) = self.record_at(head, segment) else {
                    self.fail_if_at(head, "a record outside its segment")?;
                    continue;
                };
                match record.header.kind() {
                    Kind::Plain | Kind::Framed => return Ok(Some(Found::Short(record))),
                    Kind::Long => match record.find_cell()? {
                        None => {}
                        found => return Ok(found),
                    },
                    Kind::Jump if !record.is_current() => {}
                    Kind::Jump if record.header.0 == 0 => return Ok(None),
                    Kind::Jump => self.jump(record, segment)?,
                }
            }
        }
    }

    /// What makes no sense is an error, unless it was read after the head had moved on.
    fn fail_if_at(self, head: Position, what: &str) -> Result<()> {
        if self.position(lane::HEAD) == head { Err(Error::corrupt(what)) } else { Ok(()) }
    }

    /// If the head names a cell, turns that into a job.
    pub(super) fn confirm_claim(self) -> Result<()> {
        let head = self.position(lane::HEAD);
        head.cell().map_or(Ok(()), |id| self.member.cell(id).map(|cell| self.confirm(head, cell)))
    }

    fn confirm(self, head: Position, cell: Cell<'_>) {
        let state = cell.state();
        // While the head names the cell, its owner has had no chance to use it for anything else.
        if state.used_as() == Use::Owned && self.position(lane::HEAD) == head {
            cell.replace(state, state.turned(Use::Job));
        }
        self.replace(lane::HEAD, head.0, head.after(0).0);
    }

    fn jump(self, record: Record<'_>, segment: Position) -> Result<()> {
        let start = record.head.after(STEP);
        let next = record.header.jump_target().map(|id| self.member.cell(id)).transpose()?;
        let Some(next) = next.filter(|next| next.read(cell::START) == start.0) else {
            return self.fail_if_at(record.head, "a jump to no segment");
        };
        if self.replace(lane::SEGMENT, segment.0, start.with_cell(next.id).0) {
            self.finish_jump(record.head);
            self.member.retire_segment(record.segment);
        }
        Ok(())
    }

    fn finish_jump(self, head: Position) {
        self.replace(lane::HEAD, head.0, head.after(STEP).0);
        self.member.wake(Want::Room);
    }
}

impl<'a> Record<'a> {
    /// Whether the head is still here, so that all that has been read of the record is true.
    #[inline(always)]
    pub(super) fn is_current(self) -> bool {
        self.lane.position(lane::HEAD) == self.head
    }

    /// The words of a plain message that needs no allocation.
    #[inline(always)]
    pub(super) fn inline_words(self) -> Option<[u64; INLINE / 8]> {
        let len = self.header.len();
        (self.header.kind() == Kind::Plain && len <= INLINE).then(|| {
            let load = |index: usize| match index * 8 {
                at if at < len => self.segment.mapping.load(self.payload + at),
                _ => 0,
            };
            if len <= 8 { [load(0), 0, 0, 0, 0, 0, 0] } else { std::array::from_fn(load) }
        })
    }

    /// A copy of a longer plain message. `None` if it is none, or there is no memory.
    #[inline(always)]
    pub(super) fn copy_plain(self) -> Option<PrivateCopy> {
        let len = Some(self.header.len()).filter(|&len| len <= MAX_SHORT)?;
        let is_plain = self.header.kind() == Kind::Plain;
        let mut copy = is_plain.then(|| PrivateCopy::new(0, len, Alignment::WORD))?.ok()?;
        self.segment.mapping.read_racy(self.payload, copy.unfilled());
        // SAFETY: the load writes all the bytes that it is given.
        unsafe { copy.assume_written(len) };
        Some(copy)
    }

    /// A copy of a short message. `None` if it is certainly garbage.
    pub(super) fn copy(self) -> Result<Option<Message>> {
        if let Some(words) = self.inline_words() {
            return Ok(Some(Message::inline(self.header.tag(), self.header.len(), words)));
        }
        let (mapping, (start, contents)) = match self.contents() {
            Some(contents) => (self.segment.mapping, contents),
            None => return self.lane.fail_if_at(self.head, "a record too long").map(|()| None),
        };
        let Contents { tag, alignment, header_len, body_len, .. } = contents;
        let mut copy = PrivateCopy::new(header_len, body_len, alignment)?;
        let mut header = Vec::with_capacity(header_len);
        mapping.read_racy(start, &mut header.spare_capacity_mut()[..header_len]);
        // SAFETY: each of the two loads writes all the bytes that it is given.
        unsafe {
            header.set_len(header_len);
            copy.push(&header);
            mapping.read_racy(start + header_len, copy.unfilled());
            copy.assume_written(body_len);
        }
        Ok(Some(Message::private(tag, copy)))
    }

    /// Where the bytes of a short message start, and what they are.
    fn contents(self) -> Option<(usize, Contents)> {
        let (tag, len) = (self.header.tag(), self.header.len());
        if self.header.kind() == Kind::Plain {
            return (len <= MAX_SHORT).then_some((self.payload, Contents::plain(tag, len)));
        }
        let len = len.checked_sub(8).filter(|&len| len <= MAX_SHORT)?;
        let framed = Contents::decode([self.segment.mapping.load(self.payload), 0], len).ok()?;
        Some((self.payload + 8, Contents { body_len: len - framed.header_len, ..framed }))
    }

    /// The cell of a long message. If that has been claimed, this moves the head on.
    fn find_cell(self) -> Result<Option<Found<'a>>> {
        if self.header.len() != Header::LONG_LEN {
            return self.lane.fail_if_at(self.head, "half a record").map(|()| None);
        }
        let [name, long_bytes] = [0, 8].map(|at| self.segment.mapping.read(self.payload + at));
        if !self.is_current() {
            return Ok(None);
        }
        let (id, generation) = CellId::decode(name)?;
        let cell = self.lane.member.cell(id)?;
        let state = cell.state();
        if state.generation() == generation && matches!(state.used_as(), Use::Owned | Use::Queued) {
            return Ok(Some(Found::Long { record: self, cell, state, long_bytes }));
        }
        self.pass_long(long_bytes);
        Ok(None)
    }

    /// Moves the head past a long message whose cell has been claimed.
    pub(super) fn pass_long(self, long_bytes: u64) {
        let Lane { member, entry } = self.lane;
        member.control.change(entry + lane::LONG_BYTES_RECEIVED, |bytes| bytes.max(long_bytes));
        self.claim();
    }

    /// Moves the head past this record, and returns whether it was still there.
    #[inline(always)]
    pub(super) fn claim(self) -> bool {
        self.move_head(self.end())
    }

    /// The same, for a job whose copy is in a cell that this member owns.
    pub(super) fn claim_as_job(self, copy: Cell<'_>) -> bool {
        let named = self.end().with_cell(copy.id);
        let is_claimed = self.move_head(named);
        if is_claimed {
            self.lane.confirm(named, copy);
        }
        is_claimed
    }

    #[inline(always)]
    fn end(self) -> Position {
        self.head.after(record_size(self.header.len()))
    }

    #[inline(always)]
    fn move_head(self, to: Position) -> bool {
        let Lane { member, entry } = self.lane;
        let is_moved = self.lane.replace(lane::HEAD, self.head.0, to.0);
        if is_moved {
            member.wake_after_swap(Want::Room);
            member.control.publish(entry + lane::RECEIVED, self.header.sequence());
        }
        is_moved
    }
}

//! The owner's end of a lane.
//!
//! **Commit.** The owner writes a record's payload, makes sure that the header after it is zero, and
//! then publishes the record's header. So a receiver finds zero or a whole record at the head, and
//! never old payload. Each segment keeps room for a jump after its last record.
//!
//! **Succession.** After each commit the owner publishes the lane's tail. So when it is killed, at
//! most one record lies beyond the published tail, and the next owner steps over that. It appends to
//! the records that are still unread, so a sender that has left takes up no lane.

use super::held::{Held, contents_of};
use super::member::Member;
use super::words::Words;
use crate::channel::Parts;
use crate::error::{Error, Result};
use crate::sys::sync::{Ordering, fence};
use crate::sys::{MODEL, Mapping, clock};
use crate::tuning::{
    CELLS_IN_ROTATION, MAX_WRITE_PREFETCH, QUICK_SEGMENT, WRITE_PREFETCH_DISTANCE,
};
use crate::wire::LINE;
use crate::wire::mpmc::{
    Class, Header, Kind, MAX_LANES, Position, STEP, Use, cell, header, lane, lane_entry,
    record_size,
};

pub(super) struct Writer {
    index: usize,
    /// The start of the last segment, and its cell.
    segment: Position,
    mapping: Mapping,
    /// The offsets in `mapping` of the next header and of the segment's end.
    at: usize,
    end: usize,
    /// The offset of a later header that is zero already.
    cleared: usize,
    tail: Position,
    sent: u64,
    long_bytes: u64,
    /// When the last segment was begun.
    began: u64,
}

/// Takes a cell for the segment of a lane that starts at `start`, and returns that with its cell.
fn new_segment(
    member: &Member,
    lane: usize,
    start: Position,
    (class, preferred): (Class, usize),
) -> Result<Position> {
    let segment = member.allocate(class, preferred)?;
    // A receiver that still reads the cell's last use and sees a new byte then sees its head move.
    fence(Ordering::Release); // SYNC: mpmc-word
    segment.mapping.store(segment.data, 0, Ordering::Relaxed);
    segment.publish(cell::START, start.0);
    segment.publish(cell::STATE, segment.state().taken(Use::Segment, lane as u32).0);
    Ok(start.with_cell(segment.id))
}

impl Writer {
    /// Takes the first lane that has no owner.
    pub(super) fn open(member: &Member) -> Result<Self> {
        let index = member.find_place(MAX_LANES, "senders", |index| {
            member.control.change(header::LANES_USED, |used| used.max(index as u64 + 1));
            member.lane(index).replace(lane::OWNER, 0, member.id.into()).then_some(index)
        })?;
        Self::resume(member, index).inspect_err(|_| release(member, index))
    }

    fn resume(member: &Member, index: usize) -> Result<Self> {
        let lane = member.lane(index);
        if lane.read(lane::SEGMENT) == 0 {
            let first = new_segment(member, index, Position::FIRST, (Class::SMALL_SEGMENT, 0))?;
            let (start, entry) = (Position::FIRST.0, lane_entry(index));
            member.control.publish(entry + lane::HEAD, start);
            member.control.publish(entry + lane::TAIL, start);
            member.control.publish(entry + lane::TAIL_SEGMENT, first.0);
            member.control.publish(entry + lane::SEGMENT, first.0);
        }
        let (segment, tail) = (lane.position(lane::TAIL_SEGMENT), lane.position(lane::TAIL));
        // The segment is published before the tail, so it may be one jump ahead.
        let tail = if segment.since(tail) > 0 { segment.after(0) } else { tail };
        let mut this = Self::at(member, index, segment, tail)?;
        let last = Header(this.mapping.read(this.at));
        let long_bytes = (last.kind() == Kind::Long && this.at + 2 * STEP <= this.end)
            .then(|| this.mapping.read(this.at + STEP));
        let head = lane.position(lane::HEAD);
        if head.since(tail) > 0 {
            // Receivers have passed the last record, so what was just read may be garbage.
            this = Self::at(member, index, lane.position(lane::SEGMENT), head.after(0))?;
            this.sent += 1;
        } else if let (Kind::Jump, Some(next)) = (last.kind(), last.jump_target()) {
            this = Self::at(member, index, tail.after(STEP).with_cell(next), tail.after(STEP))?;
        } else if last.0 != 0 {
            this = Self::at(member, index, segment, tail.after(record_size(last.len())))?;
            this.sent += 1;
            this.long_bytes = long_bytes.unwrap_or(this.long_bytes);
        }
        this.publish_segment(member);
        Ok(this)
    }

    fn at(member: &Member, index: usize, segment: Position, tail: Position) -> Result<Self> {
        let offset = tail.since(segment) as usize;
        let id = segment.cell().filter(|id| id.class.is_segment() && offset < id.class.size());
        let id = id.ok_or_else(|| Error::corrupt("a lane that ends outside its segment"))?;
        let (cell, lane) = (member.cell(id)?, member.lane(index));
        Ok(Self {
            index,
            segment,
            mapping: cell.mapping.clone(),
            at: cell.data + offset,
            end: cell.data + id.class.size(),
            cleared: 0,
            tail,
            sent: lane.read(lane::SENT) & u64::MAX >> 1,
            long_bytes: lane.read(lane::LONG_BYTES_SENT).max(lane.read(lane::LONG_BYTES_RECEIVED)),
            began: clock::now(),
        })
    }

    fn publish_segment(&self, member: &Member) {
        let entry = lane_entry(self.index);
        member.control.publish(entry + lane::TAIL_SEGMENT, self.segment.0);
        member.control.publish(entry + lane::TAIL, self.tail.0);
    }

    /// Gives the lane up for the next sender.
    pub(super) fn close(self, member: &Member) {
        release(member, self.index);
    }

    /// Moves an empty lane that has no owner out of a large segment, which is then freed.
    ///
    /// This takes the lane as a sender does, so a death at any step is that of a sender.
    pub(super) fn shrink_unused(member: &Member, index: usize) -> Result<()> {
        let lane = member.lane(index);
        let is_large =
            |segment: Position| segment.cell().is_some_and(|id| id.class == Class::LARGE_SEGMENT);
        if !is_large(lane.position(lane::SEGMENT))
            || lane.read(lane::OWNER) != 0
            || lane.backlog() > 0
            || !lane.replace(lane::OWNER, 0, member.id.into())
        {
            return Ok(());
        }
        let shrink = || {
            if lane.peek()?.is_none() && is_large(lane.position(lane::SEGMENT)) {
                Self::resume(member, index)?.jump_to(member, (Class::SMALL_SEGMENT, 0))?;
                // No receiver is woken for the jump, so this follows it.
                lane.peek()?;
            }
            Ok(())
        };
        let result = shrink();
        release(member, index);
        result
    }

    /// Appends a short message that has neither a header nor an alignment.
    #[inline(always)]
    pub(super) fn append_bytes(&mut self, member: &Member, tag: u8, bytes: &[u8]) -> Result<()> {
        let payload = self.make_room(member, bytes.len())?;
        // SAFETY: only the lane's owner writes past its tail.
        unsafe { self.mapping.write_racy(payload, bytes) };
        self.mapping.finish_racy_writes(payload, bytes.len());
        self.commit(member, Kind::Plain, tag, bytes.len());
        Ok(())
    }

    /// Appends any short message.
    pub(super) fn append(&mut self, member: &Member, parts: &Parts<'_>) -> Result<()> {
        let (kind, len) = short_record(parts);
        let mut payload = self.make_room(member, len)?;
        if kind == Kind::Framed {
            self.mapping.store(payload, contents_of(parts).encode()[0], Ordering::Relaxed);
            payload += 8;
        }
        // SAFETY: only the lane's owner writes past its tail.
        let write = |at, run: &[u8]| unsafe { self.mapping.write_racy(payload + at, run) };
        parts.gather(write);
        self.mapping.finish_racy_writes(payload, parts.len());
        self.commit(member, kind, parts.tag, len);
        Ok(())
    }

    /// Makes sure that the next [`append_long`](Self::append_long) succeeds.
    pub(super) fn make_room_for_long(&mut self, member: &Member) -> Result<()> {
        self.make_room(member, Header::LONG_LEN).map(drop)
    }

    /// Appends a long message of `len` bytes, which is in its cell.
    ///
    /// The cell stays this member's until after the commit. So if this is killed before, the cell is
    /// freed. If it is killed just after, receivers take the message or find it gone, and either is
    /// right for a send that has not returned.
    pub(super) fn append_long(&mut self, member: &Member, held: Held, len: usize) -> Result<()> {
        let payload = self.make_room(member, Header::LONG_LEN)?;
        let (cell, state) = (held.cell(), held.cell().state());
        self.long_bytes = self.long_bytes.saturating_add(len as u64);
        self.mapping.store(payload, cell.id.encode(state.generation()), Ordering::Relaxed);
        self.mapping.store(payload + 8, self.long_bytes, Ordering::Relaxed);
        self.commit(member, Kind::Long, 0, Header::LONG_LEN);
        member.control.publish(lane_entry(self.index) + lane::LONG_BYTES_SENT, self.long_bytes);
        // This fails if a receiver has taken the cell already.
        cell.replace(state, state.turned(Use::Queued));
        held.pass_on();
        Ok(())
    }

    /// Returns where the `len` bytes after the next header go.
    #[inline(always)]
    fn make_room(&mut self, member: &Member, len: usize) -> Result<usize> {
        if self.at + record_size(len) >= self.end {
            self.jump(member, record_size(len))?;
        }
        Ok(self.at + Header::LEN)
    }

    #[inline(always)]
    fn commit(&mut self, member: &Member, kind: Kind, tag: u8, len: usize) {
        let (size, entry) = (record_size(len), lane_entry(self.index));
        let next = self.at + size;
        if next != self.cleared {
            self.mapping.store(next, 0, Ordering::Relaxed);
        }
        self.sent = if member.is_ordered { member.draw_sequence() } else { self.sent + 1 };
        self.mapping.publish(self.at, Header::new(kind, tag, len, self.sent).0);
        (self.at, self.tail) = (next, self.tail.after(size));
        member.control.publish(entry + lane::TAIL, self.tail.0);
        member.control.publish(entry + lane::SENT, self.sent);
    }

    /// Gets ready for another record like one of `len` bytes, while no receiver waits for that.
    #[inline(always)]
    pub(super) fn prepare(&mut self, len: usize) {
        let later_header = self.at + record_size(len);
        // Receivers poll the line of the next header, and a write would take it from them.
        if !MODEL && later_header < self.end && later_header / LINE != self.at / LINE {
            self.mapping.store(later_header, 0, Ordering::Relaxed);
            self.cleared = later_header;
            let start = later_header + WRITE_PREFETCH_DISTANCE;
            let ahead = start..start + record_size(len).min(MAX_WRITE_PREFETCH);
            ahead.step_by(LINE).for_each(|line| self.mapping.line(line).fetch_for_write());
        }
    }

    /// Goes on in a new segment, which has room for a record of `size` bytes.
    ///
    /// A quiet lane has small segments, and so touches few pages. A busy one takes large ones in
    /// rotation, so that receivers no longer have a line in their cache when it is written again.
    #[cold]
    fn jump(&mut self, member: &Member, size: usize) -> Result<()> {
        let is_quick = !MODEL && clock::now() - self.began < QUICK_SEGMENT;
        let choice = if is_quick || size >= Class::SMALL_SEGMENT.size() / 2 {
            let next = self.segment.cell().map_or(0, |id| id.index + 1);
            (Class::LARGE_SEGMENT, next % CELLS_IN_ROTATION)
        } else {
            (Class::SMALL_SEGMENT, 0)
        };
        self.jump_to(member, choice)
    }

    fn jump_to(&mut self, member: &Member, choice: (Class, usize)) -> Result<()> {
        let start = self.tail.after(STEP);
        let segment = new_segment(member, self.index, start, choice)?;
        let next = Self::at(member, self.index, segment, start)?;
        self.mapping.publish(self.at, Header::jump(segment.cell().expect("it was just named")).0);
        *self = Self { sent: self.sent, long_bytes: self.long_bytes, ..next };
        self.publish_segment(member);
        Ok(())
    }
}

/// The kind of record for a short message, and the bytes after its header.
pub(super) fn short_record(parts: &Parts<'_>) -> (Kind, usize) {
    if parts.header.is_empty() && parts.body_alignment().bytes() == 8 {
        (Kind::Plain, parts.len())
    } else {
        (Kind::Framed, parts.len() + 8)
    }
}

fn release(member: &Member, index: usize) {
    member.control.publish(lane_entry(index) + lane::OWNER, 0);
}

//! A cell with a message in it, while this process holds it.

use std::sync::Arc;

use super::cell::Cell;
use super::member::Member;
use super::pin::Pin;
use crate::channel::{Message, Parts, PinnedBytes};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buf, PrivateCopy};
use crate::sys::{SharedFile, sync};
use crate::tuning::CELLS_IN_ROTATION;
use crate::wire::alignment::Alignment;
use crate::wire::mpmc::{CellId, Class, Contents, MAX_SHORT, Use, cell};

/// A cell whose state names this member. Dropping it offers a job again, and frees anything else.
pub(super) struct Held {
    /// `None` once the cell has been passed on.
    member: Option<Arc<Member>>,
    pub(super) id: CellId,
}

pub(super) fn contents_of(parts: &Parts<'_>) -> Contents {
    let (tag, alignment, header_len) = (parts.tag, parts.body_alignment(), parts.header.len());
    Contents { tag, alignment, header_len, body_len: parts.len() - header_len, is_lent: false }
}

impl Held {
    /// For a cell that `member` has just taken.
    pub(super) fn new(member: &Arc<Member>, cell: Cell<'_>) -> Self {
        Self { member: Some(member.clone()), id: cell.id }
    }

    /// A cell with room for a message, whose bytes are not written yet.
    pub(super) fn allocate(member: &Arc<Member>, contents: Contents) -> Result<Self> {
        let is_long = contents.len() > MAX_SHORT;
        // A cell is aligned to its size, up to a page.
        let size = contents.size().max(if is_long { contents.alignment.bytes() } else { 0 });
        SharedFile::check_backing(size)?;
        let class = Class::for_message(size).ok_or_else(|| {
            let text = format_args!("no channel can hold a message of {size} bytes; split it");
            Error::new(ErrorKind::TooLarge, text)
        })?;
        // Receivers that all tried the same cell first would pass its line back and forth.
        let preferred = if is_long { 0 } else { member.id as usize % CELLS_IN_ROTATION };
        Ok(Self::new(member, member.allocate(class, preferred)?))
    }

    /// A cell with a copy of a message.
    pub(super) fn copy_of(member: &Arc<Member>, parts: &Parts<'_>) -> Result<Self> {
        let contents = contents_of(parts);
        let held = Self::allocate(member, contents)?;
        let (cell, padding) = (held.cell(), contents.body_offset() - contents.header_len);
        parts.gather(|at, run| {
            let at = if at < contents.header_len { at } else { at + padding };
            // SAFETY: this member has just taken the cell, and has told nobody of it.
            unsafe { cell.mapping.write(cell.data + at, run) }
        });
        held.describe(contents);
        Ok(held)
    }

    pub(super) fn member(&self) -> &Arc<Member> {
        self.member.as_ref().expect("it has not been passed on")
    }

    pub(super) fn cell(&self) -> Cell<'_> {
        self.member().mapped_cell(self.id).expect("it was mapped when it was taken")
    }

    /// Records what a new message is.
    pub(super) fn describe(&self, contents: Contents) {
        let (cell, words) = (self.cell(), contents.encode());
        cell.publish(cell::CONTENTS[0], words[0]);
        cell.publish(cell::CONTENTS[1], words[1]);
        cell.publish(cell::ATTEMPTS, 0);
    }

    /// Gives up a cell that receivers may now take.
    pub(super) fn pass_on(mut self) {
        self.member = None;
    }

    /// Moves the cell to the result. This must not be used again.
    pub(super) fn take(&mut self) -> Self {
        Self { member: self.member.take(), id: self.id }
    }

    /// Counts that the job has been taken once more, and returns how often that is.
    pub(super) fn count_attempt(&self) -> u32 {
        let attempt = (self.cell().read(cell::ATTEMPTS) as u32).saturating_add(1);
        self.cell().publish(cell::ATTEMPTS, attempt.into());
        attempt
    }

    /// Makes sure that a job is never offered again. Its bytes stay until this is dropped.
    pub(super) fn finish_job(&self) {
        if !self.member().creator.is_forked() {
            self.end_job(Use::Owned);
        }
    }

    fn end_job(&self, next: Use) -> bool {
        let (cell, member) = (self.cell(), self.member());
        let state = cell.state();
        let is_job = state.used_as() == Use::Job;
        if is_job {
            // In the same generation, a receiver that is late to confirm the claim would revive the job.
            cell.publish(cell::STATE, state.taken(next, member.id).0);
            if next == Use::Offered {
                member.announce_offer();
            }
            member.end_job();
        }
        is_job
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let is_held = self.member.as_ref().is_some_and(|member| !member.creator.is_forked());
        if is_held && !self.end_job(Use::Offered) {
            match self.member().half_is_gone.get() {
                Some(()) => self.cell().free_with_pages(),
                None => self.cell().free(),
            }
        }
    }
}

/// A message that is read in its cell.
struct InPlace {
    held: sync::Arc<Held>,
    contents: Contents,
}

impl InPlace {
    fn slice(&self, offset: usize, len: usize) -> &[u8] {
        let cell = self.held.cell();
        // SAFETY: only a cell's owner writes or frees it. That is this member for as long as `held`
        // lives, which also keeps the lock that shows that the member is alive.
        unsafe { cell.mapping.slice(cell.data + offset, len) }
    }
}

// Its bytes never change, so a panic cannot leave them half written.
impl std::panic::UnwindSafe for InPlace {}
impl std::panic::RefUnwindSafe for InPlace {}

impl PinnedBytes for InPlace {
    fn bytes(&self) -> &[u8] {
        self.slice(self.contents.body_offset(), self.contents.body_len)
    }

    fn alignment(&self) -> Alignment {
        self.contents.alignment
    }

    fn is_copy(&self) -> bool {
        !self.contents.is_lent
    }

    fn is_inherited(&self) -> bool {
        self.held.member().creator.is_forked()
    }

    fn into_buf(mut self: Box<Self>) -> Result<Buf> {
        let (contents, cell) = (self.contents, self.held.cell());
        let start = cell.data + contents.body_offset();
        // A job that is not done must stay as it is for its next holder.
        let is_job = cell.state().used_as() == Use::Job;
        match sync::Arc::get_mut(&mut self.held).filter(|_| !is_job).and_then(Pin::new) {
            Some(pin) => Ok(Buf::in_channel(
                pin,
                start..start + contents.body_len,
                contents.alignment.bytes(),
            )),
            None => PrivateCopy::of_body(self.bytes(), contents.alignment).map(Buf::private),
        }
    }
}

/// The message in a cell. A long one stays there, and keeps the cell until it is dropped.
pub(super) fn message_in(held: &sync::Arc<Held>) -> Result<Message> {
    let words = cell::CONTENTS.map(|word| held.cell().read(word));
    // A job that cannot be read must not come back for ever.
    let contents =
        Contents::decode(words, held.id.class.size()).inspect_err(|_| held.finish_job())?;
    let in_place = InPlace { held: held.clone(), contents };
    let header = in_place.slice(0, contents.header_len);
    if !held.id.class.is_long() {
        let copy = PrivateCopy::of(header, in_place.bytes(), contents.alignment)?;
        return Ok(Message::private(contents.tag, copy));
    }
    let header = (!header.is_empty()).then(|| PrivateCopy::of(header, &[], Alignment::WORD));
    Ok(Message::pinned(contents.tag, Box::new(in_place), header.transpose()?))
}

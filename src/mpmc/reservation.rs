//! A message that is written in the channel's memory.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Sender;
use super::held::Held;
use super::member::Member;
use crate::channel::Parts;
use crate::error::Result;
use crate::wire::mpmc::{Contents, MAX_SHORT};

/// Room for one message, from [`Sender::reserve`]. It derefs to the bytes, which are not cleared.
///
/// Dropping it sends nothing. A forked child does not inherit the bytes, and must not touch them.
#[must_use = "nothing is sent without `commit`"]
pub struct Reservation<'a> {
    sender: &'a Sender,
    held: Held,
    contents: Contents,
}

impl<'a> Reservation<'a> {
    pub(super) fn new(sender: &'a Sender, member: &Arc<Member>, len: usize) -> Result<Self> {
        let contents = Contents::plain(0, len);
        Ok(Self { sender, held: Held::allocate(member, contents)?, contents })
    }

    /// Sets the tag, which is 0 otherwise.
    pub fn set_tag(&mut self, tag: u8) {
        self.contents.tag = tag;
    }

    /// Keeps only the first `len` bytes, if there are more.
    pub fn truncate(&mut self, len: usize) {
        self.contents.body_len = self.contents.body_len.min(len);
    }

    /// Sends the message. This never waits.
    ///
    /// # Errors
    /// `Closed` if every receiver is known to be gone.
    pub fn commit(self) -> Result<()> {
        self.held.member().creator.check()?;
        if self.len() <= MAX_SHORT {
            return self.sender.send_admitted(&Parts::of(&(self.contents.tag, &self[..])));
        }
        self.held.describe(self.contents);
        self.sender.send_cell(self.held, self.contents.body_len)
    }
}

impl Deref for Reservation<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let cell = self.held.cell();
        // SAFETY: this member owns the cell, and reaches it only through this reservation.
        unsafe { cell.mapping.slice(cell.data, self.contents.body_len) }
    }
}

impl DerefMut for Reservation<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        let cell = self.held.cell();
        // SAFETY: as for `deref`, and the borrow of the reservation is exclusive.
        unsafe { cell.mapping.slice_mut(cell.data, self.contents.body_len) }
    }
}

impl fmt::Debug for Reservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("tag", &self.contents.tag)
            .field("len", &self.contents.body_len)
            .finish_non_exhaustive()
    }
}

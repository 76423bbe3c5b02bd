//! What is received.

use std::fmt;
use std::ops::Deref;

use super::borrowing::Loan;
use super::private_copy::PrivateCopy;
use super::{Body, Parts};
use crate::wire::alignment::Alignment;
use crate::wire::record::INLINE;

/// A received message, which derefs to its bytes. They are aligned to 8. Those of a
/// [`Buf`](crate::Buf) keep its alignment, up to the page size, whether it was lent or copied,
/// and when the message is sent on.
///
/// Any number of messages can be kept, for any time, without holding up the sender. Dropping one
/// that was lent returns the buffer to its pool. To share one, put it in an `Arc`.
///
/// It compares with bytes and text, as in `message == "hello"`. The tag and the header do not count.
///
/// A forked child does not inherit the memory of a message that [is lent](Self::is_lent). Nor does
/// it inherit a copy that the sender made in shared memory: that of a reservation, or of a send that
/// may give up, which was too long for the ring. It may drop either, and sending one fails with
/// [`Forked`](crate::ErrorKind::Forked). It must not touch the bytes: that faults, or reaches
/// whatever the child has mapped there since. With [`max_held_loans`](crate::Config::max_held_loans)
/// at 0, a child inherits every message.
pub struct Message {
    /// The tag, and above it the length of an inline message.
    head: u64,
    storage: Storage,
}

/// Every field is made of whole words, so that the compiler can return a message in registers. A
/// move through memory would read narrow stores with wide loads, which stalls the processor.
#[repr(u64)]
enum Storage {
    Inline([u64; INLINE / 8]),
    Private(PrivateCopy),
    Lent { loan: Loan, header: Option<Box<PrivateCopy>> },
}

impl Message {
    /// `words` hold the `len` bytes, of which there are at most `INLINE`.
    #[inline(always)]
    pub(super) fn inline(tag: u8, len: usize, words: [u64; INLINE / 8]) -> Self {
        Self { head: (len as u64) << 8 | u64::from(tag), storage: Storage::Inline(words) }
    }

    /// Returns the same message, field by field. Without this, a slow path would write its result
    /// straight to the caller's stack, and so force the fast path's result into memory too.
    #[inline(always)]
    pub(crate) fn rejoin(self) -> Self {
        let Self { head, storage } = self;
        Self { head, storage }
    }

    pub(super) fn private(tag: u8, copy: PrivateCopy) -> Self {
        Self { head: tag.into(), storage: Storage::Private(copy) }
    }

    pub(super) fn lent(tag: u8, loan: Loan, header: Option<PrivateCopy>) -> Self {
        Self { head: tag.into(), storage: Storage::Lent { loan, header: header.map(Box::new) } }
    }

    /// A message in this process's own memory.
    pub(crate) fn copy_of(
        tag: u8,
        header: &[u8],
        body: &[u8],
        alignment: Alignment,
    ) -> crate::Result<Self> {
        PrivateCopy::of(header, body, alignment).map(|copy| Self::private(tag, copy))
    }

    pub(crate) fn with_tag(mut self, tag: u8) -> Self {
        self.head = self.head & !0xff | u64::from(tag);
        self
    }

    /// The tag that it was sent with, or 0.
    #[inline]
    pub fn tag(&self) -> u8 {
        self.head as u8
    }

    /// The header that was sent with a [`Buf`](crate::Buf). Empty for other messages.
    #[inline]
    pub fn header(&self) -> &[u8] {
        self.as_message_ref().header
    }

    /// Whether the bytes are the sender's own buffer, and not a copy.
    pub fn is_lent(&self) -> bool {
        matches!(&self.storage, Storage::Lent { loan, .. } if !loan.is_copy())
    }

    #[inline]
    pub(crate) fn as_message_ref(&self) -> MessageRef<'_> {
        let (header, body, alignment) = match &self.storage {
            Storage::Inline(_) => (&[][..], &**self, Alignment::WORD),
            Storage::Private(copy) => copy.parts(),
            Storage::Lent { loan, header } => {
                (header.as_ref().map_or(&[][..], |it| it.parts().0), loan.bytes(), loan.alignment())
            }
        };
        MessageRef { tag: self.tag(), alignment, header, body }
    }

    #[inline]
    fn is_inherited(&self) -> bool {
        matches!(&self.storage, Storage::Lent { loan, .. } if loan.is_inherited())
    }

    #[inline]
    pub(crate) fn parts(&self) -> Parts<'_> {
        if self.is_inherited() {
            return Parts::plain(Body::Inherited);
        }
        self.as_message_ref().into_parts()
    }
}

impl Deref for Message {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.storage {
            Storage::Inline(words) => &bytemuck::bytes_of(words)[..(self.head >> 8) as usize],
            Storage::Private(copy) => copy.parts().1,
            Storage::Lent { loan, .. } => loan.bytes(),
        }
    }
}

/// A message that is read where it arrived. It derefs to its bytes, which are aligned as
/// those of a [`Message`].
///
/// A child that is forked inside the closure that is given one does not inherit that memory. It must
/// neither touch the bytes nor return from the closure.
#[derive(Clone, Copy)]
pub struct MessageRef<'a> {
    tag: u8,
    alignment: Alignment,
    header: &'a [u8],
    body: &'a [u8],
}

impl<'a> MessageRef<'a> {
    #[inline(always)]
    pub(super) fn new(tag: u8, body: &'a [u8]) -> Self {
        Self { tag, alignment: Alignment::WORD, header: &[], body }
    }

    /// The tag that it was sent with, or 0.
    #[inline]
    pub fn tag(&self) -> u8 {
        self.tag
    }

    /// The header that was sent with a [`Buf`](crate::Buf). Empty for other messages.
    #[inline]
    pub fn header(&self) -> &'a [u8] {
        self.header
    }

    #[inline(always)]
    pub(crate) fn into_parts(self) -> Parts<'a> {
        let Self { tag, alignment, header, body } = self;
        Parts { tag, alignment, header, body: Body::Bytes(body) }
    }
}

impl Deref for MessageRef<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.body
    }
}

impl From<Message> for Vec<u8> {
    fn from(message: Message) -> Self {
        message.to_vec()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_inherited() {
            return f.write_str("Message(lent to the parent process)");
        }
        self.as_message_ref().fmt(f)
    }
}

impl fmt::Debug for MessageRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let start = self.body[..self.body.len().min(SHOWN)].escape_ascii();
        let more = if self.body.len() > SHOWN { "..." } else { "" };
        f.debug_struct("Message")
            .field("tag", &self.tag())
            .field("len", &self.body.len())
            .field("bytes", &format_args!("b\"{start}\"{more}"))
            .finish()
    }
}

/// The tag and the length of the next message, which has not been received yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preview {
    pub(super) tag: u8,
    pub(super) len: usize,
}

impl Preview {
    /// The tag that it was sent with, or 0.
    pub fn tag(&self) -> u8 {
        self.tag
    }

    /// Its bytes, with those of its header if it has one: what `recv_into` needs.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

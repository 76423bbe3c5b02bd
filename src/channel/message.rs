//! What is received.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::{Body, Parts};
use crate::error::{ErrorKind, Result};
use crate::memory::{Buf, Loan, PrivateCopy};
use crate::sys::Descriptor;
use crate::sys::process::Creator;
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
/// at 0, a child inherits every message. It also inherits the result of [`into_buf`](Self::into_buf).
pub struct Message {
    /// The tag, and above it the length of an inline message.
    head: u64,
    storage: Stored,
}

/// Storage whose drop is a single comparison for an inline message.
struct Stored(ManuallyDrop<Storage>);

impl Stored {
    #[inline(always)]
    fn new(storage: Storage) -> Self {
        Self(ManuallyDrop::new(storage))
    }

    #[inline(always)]
    fn take(&mut self) -> Storage {
        std::mem::replace(&mut self.0, Storage::Inline(Default::default()))
    }

    #[inline(never)]
    fn release(&mut self) {
        self.take();
    }
}

impl Drop for Stored {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.0, Storage::Inline(_)) {
            self.release();
        }
    }
}

/// Every field is made of whole words, so that the compiler can return a message in registers. A
/// move through memory would read narrow stores with wide loads, which stalls the processor.
#[repr(u64)]
enum Storage {
    Inline([u64; INLINE / 8]),
    Private(PrivateCopy),
    Lent { loan: Loan, header: Option<Box<PrivateCopy>> },
    Pinned { bytes: Box<dyn PinnedBytes>, header: Option<Box<PrivateCopy>> },
    Parcel(Box<Unpacked>),
}

/// A message with attachments. Its methods are not inlined, so that plain messages do not pay for them.
struct Unpacked {
    message: Message,
    /// Each becomes a `Buf` without a copy.
    buffers: Vec<Message>,
    descriptors: Vec<Descriptor>,
    creator: Creator,
}

impl Unpacked {
    #[inline(never)]
    fn as_message_ref(&self) -> MessageRef<'_> {
        self.message.as_message_ref()
    }

    #[inline(never)]
    fn is_inherited(&self) -> bool {
        self.message.is_inherited()
    }
}

/// Bytes in the shared memory of a topic or an mpmc channel, which do not change until this is dropped.
pub(crate) trait PinnedBytes: Send + Sync + UnwindSafe + RefUnwindSafe {
    fn bytes(&self) -> &[u8];
    fn alignment(&self) -> Alignment;
    /// Whether the sender has copied them from what its user sent.
    fn is_copy(&self) -> bool;
    /// Whether this is a forked child, in which they are not mapped.
    fn is_inherited(&self) -> bool;
    /// The bytes as a buffer, which a forked child inherits.
    fn into_buf(self: Box<Self>) -> Result<Buf> {
        PrivateCopy::of(&[], self.bytes(), self.alignment()).map(Buf::private)
    }
}

impl Message {
    /// `words` hold the `len` bytes, of which there are at most `INLINE`.
    #[inline(always)]
    pub(crate) fn inline(tag: u8, len: usize, words: [u64; INLINE / 8]) -> Self {
        Self {
            head: (len as u64) << 8 | u64::from(tag),
            storage: Stored::new(Storage::Inline(words)),
        }
    }

    /// Returns the same message, field by field. Without this, a slow path would write its result
    /// straight to the caller's stack, and so force the fast path's result into memory too.
    #[inline(always)]
    pub(crate) fn rejoin(self) -> Self {
        let Self { head, storage } = self;
        Self { head, storage }
    }

    #[inline(always)]
    pub(crate) fn private(tag: u8, copy: PrivateCopy) -> Self {
        Self { head: tag.into(), storage: Stored::new(Storage::Private(copy)) }
    }

    #[inline]
    pub(super) fn lent(tag: u8, loan: Loan, header: Option<PrivateCopy>) -> Self {
        Self {
            head: tag.into(),
            storage: Stored::new(Storage::Lent { loan, header: header.map(Box::new) }),
        }
    }

    /// A message in this process's own memory.
    pub(crate) fn copy_of(
        tag: u8,
        header: &[u8],
        body: &[u8],
        alignment: Alignment,
    ) -> Result<Self> {
        PrivateCopy::of(header, body, alignment).map(|copy| Self::private(tag, copy))
    }

    pub(crate) fn is_parcel(&self) -> bool {
        matches!(*self.storage.0, Storage::Parcel(_))
    }

    pub(crate) fn with_tag(mut self, tag: u8) -> Self {
        self.head = self.head & !0xff | u64::from(tag);
        self
    }

    pub(super) fn with_attachments(self, buffers: Vec<Self>, descriptors: Vec<Descriptor>) -> Self {
        let (head, creator) = (self.tag().into(), Creator::current());
        let parcel = Unpacked { message: self, buffers, descriptors, creator };
        Self { head, storage: Stored::new(Storage::Parcel(Box::new(parcel))) }
    }

    /// Makes the copy now that [`into_buf`](Self::into_buf) would have to make.
    pub(super) fn prepare_for_buf(&mut self) -> Result<()> {
        if let Storage::Lent { loan, .. } = &*self.storage.0
            && !loan.has_keeper()
        {
            *self.storage.0 =
                Storage::Private(PrivateCopy::of(&[], loan.bytes(), loan.alignment())?);
        }
        Ok(())
    }

    /// How many of the sender's own buffers it holds.
    #[inline]
    pub(super) fn loans(&self) -> u64 {
        match &*self.storage.0 {
            Storage::Lent { loan, .. } => (!loan.is_copy()).into(),
            Storage::Parcel(parcel) => {
                parcel.buffers.iter().chain([&parcel.message]).map(Self::loans).sum()
            }
            _ => self.is_lent().into(),
        }
    }

    /// Turns the bytes into a buffer that can be sliced, cloned and sent on. The tag, the header and
    /// the attachments that have not been taken are dropped.
    ///
    /// If the message [is lent](Self::is_lent), there is no copy, and sending the buffer lends it
    /// onward. The next peer can then see the whole pool that it came from. The buffer stays whole
    /// whichever stages before it are killed, and goes back to its pool after its last holder. Each
    /// stage passes that return on while it sends, receives or waits in this library.
    ///
    /// Nor is a message of more than 8 KiB from an [mpmc channel](crate::mpmc) copied, unless it is a
    /// job that is not done. That buffer can be made writable, once its sender has let go of it.
    ///
    /// Any other message becomes a buffer in this process's own memory, which is sent as a copy. A
    /// buffer is also copied from and to a topic or a peer of release 0.1, and once it has been lent
    /// onward 8 times. Either way, a forked child can go on reading it.
    ///
    /// If a stage dies, its buffers stay out of their pool until the later stages have dropped theirs
    /// and have gone on to receive. That includes the pool's own process, if buffers come back to it.
    /// It must then use [`alloc_timeout`](crate::Pool::alloc_timeout) and receive between attempts,
    /// since `alloc` at the pool's limit could wait for ever.
    ///
    /// ```
    /// use fastbox::{Link, Pool};
    ///
    /// let ((mut camera, mut input), (mut output, mut viewer)) = (Link::pair()?, Link::pair()?);
    /// camera.send(&Pool::new()?.alloc(1 << 20)?.freeze())?;
    /// output.send(&input.recv()?.into_buf()?)?;
    /// assert!(viewer.recv()?.is_lent());
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    ///
    /// # Errors
    /// `LimitReached` if there is no memory for a copy, and `Forked` in a child that has not
    /// inherited the bytes.
    pub fn into_buf(mut self) -> Result<Buf> {
        match self.storage.take() {
            Storage::Inline(words) => {
                let bytes = &bytemuck::bytes_of(&words)[..(self.head >> 8) as usize];
                PrivateCopy::of(&[], bytes, Alignment::WORD).map(Buf::private)
            }
            Storage::Private(copy) => Ok(Buf::private(copy)),
            Storage::Lent { loan, .. } => loan.into_buf(),
            Storage::Parcel(parcel) => parcel.message.into_buf(),
            Storage::Pinned { bytes, .. } if bytes.is_inherited() => Err(ErrorKind::Forked.into()),
            Storage::Pinned { bytes, .. } => bytes.into_buf(),
        }
    }

    /// Takes the buffers and handovers that were attached to a [`Parcel`](crate::Parcel), in their
    /// order. Each is like the result of [`into_buf`](Self::into_buf).
    ///
    /// There are none at a second call, and none in a forked child.
    pub fn take_bufs(&mut self) -> Vec<Buf> {
        let Storage::Parcel(parcel) = &mut *self.storage.0 else { return Vec::new() };
        let buffers = std::mem::take(&mut parcel.buffers).into_iter().map(Self::into_buf);
        buffers.filter(|_| !parcel.creator.is_forked()).flatten().collect()
    }

    /// Takes the descriptors that were attached to a [`Parcel`](crate::Parcel), in their order. They
    /// are close-on-exec.
    ///
    /// There are none at a second call, and none in a forked child.
    pub fn take_fds(&mut self) -> Vec<OwnedFd> {
        self.take_descriptors().into_iter().filter_map(Descriptor::into_owned).collect()
    }

    /// Like [`take_fds`](Self::take_fds), for descriptors that a forked child is not to keep.
    pub(crate) fn take_descriptors(&mut self) -> Vec<Descriptor> {
        let Storage::Parcel(parcel) = &mut *self.storage.0 else { return Vec::new() };
        std::mem::take(&mut parcel.descriptors)
    }

    pub(crate) fn pinned(
        tag: u8,
        bytes: Box<dyn PinnedBytes>,
        header: Option<PrivateCopy>,
    ) -> Self {
        Self {
            head: tag.into(),
            storage: Stored::new(Storage::Pinned { bytes, header: header.map(Box::new) }),
        }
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
        match &*self.storage.0 {
            Storage::Lent { loan, .. } => !loan.is_copy(),
            Storage::Parcel(parcel) => parcel.message.is_lent(),
            Storage::Pinned { bytes, .. } => !bytes.is_copy(),
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn as_message_ref(&self) -> MessageRef<'_> {
        let (header, body, alignment) = match &*self.storage.0 {
            Storage::Inline(_) => (&[][..], &**self, Alignment::WORD),
            Storage::Private(copy) => copy.parts(),
            Storage::Parcel(parcel) => return parcel.as_message_ref(),
            Storage::Lent { loan, header } => {
                (header.as_ref().map_or(&[][..], |it| it.parts().0), loan.bytes(), loan.alignment())
            }
            Storage::Pinned { bytes, header } => (
                header.as_ref().map_or(&[][..], |it| it.parts().0),
                bytes.bytes(),
                bytes.alignment(),
            ),
        };
        MessageRef { tag: self.tag(), alignment, header, body }
    }

    #[inline]
    fn is_inherited(&self) -> bool {
        match &*self.storage.0 {
            Storage::Lent { loan, .. } => loan.is_inherited(),
            Storage::Parcel(parcel) => parcel.is_inherited(),
            Storage::Pinned { bytes, .. } => bytes.is_inherited(),
            _ => false,
        }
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
        match &*self.storage.0 {
            Storage::Inline(words) => &bytemuck::bytes_of(words)[..(self.head >> 8) as usize],
            Storage::Private(copy) => copy.parts().1,
            Storage::Lent { loan, .. } => loan.bytes(),
            Storage::Parcel(parcel) => parcel.as_message_ref().body,
            Storage::Pinned { bytes, .. } => bytes.bytes(),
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
    pub(crate) fn new(tag: u8, body: &'a [u8]) -> Self {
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

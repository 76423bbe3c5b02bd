//! What a started send owns.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use crate::channel::{AnyParcel, Attachment, Body, Message, Parts};
use crate::memory::{Buf, Handover};
use crate::sys::Volatile;

/// Something that [`start_send`](super::Endpoint::start_send) can own until it is sent: a
/// `Vec<u8>`, a [`Buf`], a header with one as `(Vec<u8>, Buf)`, or a [`Message`] to pass on. Each
/// can be given a tag, as `(u8, payload)`.
///
/// It can also own an [`OwnedParcel`], or a [`Handover`] with or without a header. To take a handover
/// back after a send that failed, send it as an `Arc<Handover>` and keep a clone.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be owned by a started send",
    label = "expected a `Vec<u8>`, a `Buf` or a `Message`, by value",
    note = "a `Handover` goes by value too, and a parcel as an `OwnedParcel`",
    note = "`Vec::from` takes text and slices; a tag is a `u8`",
    note = "a pair is `(tag, payload)` with a `u8`, or `(header, buf)` with a `Vec<u8>` and a `Buf`"
)]
pub trait OwnedPayload: sealed::Sealed {}

#[diagnostic::do_not_recommend]
impl<T: sealed::Sealed> OwnedPayload for T {}

pub struct Owned {
    tag: Option<u8>,
    content: Content,
}

enum Content {
    Bytes(Vec<u8>),
    Lent(Vec<u8>, Buf),
    Handover(Vec<u8>, Arc<Handover>),
    Parcel(Box<OwnedParcel>),
    /// Boxed, so that its bytes keep their address.
    Message(Box<Message>),
    /// The caller of `start_send_raw` keeps them.
    Raw(Volatile, usize),
}

impl Owned {
    /// # Safety
    /// The bytes stay readable and unchanged for as long as this is used.
    pub(super) unsafe fn raw(tag: u8, bytes: *const u8, len: usize) -> Self {
        let content = if len == 0 {
            Content::Bytes(Vec::new())
        } else {
            Content::Raw(Volatile(bytes.cast_mut()), len)
        };
        Self { tag: Some(tag), content }
    }

    pub(crate) fn parts(&self) -> Parts<'_> {
        let parts = match &self.content {
            Content::Bytes(bytes) => Parts::plain(Body::Bytes(bytes)),
            Content::Lent(header, buffer) => Parts::lent(header, buffer),
            Content::Handover(header, handover) => Parts::handover(header, handover),
            Content::Parcel(parcel) => Parts::parcel(&**parcel),
            Content::Message(message) => message.parts(),
            Content::Raw(bytes, len) => {
                // SAFETY: the contract of `raw`.
                Parts::plain(Body::Bytes(unsafe { std::slice::from_raw_parts(bytes.0, *len) }))
            }
        };
        Parts { tag: self.tag.unwrap_or(parts.tag), ..parts }
    }

    pub(super) fn into_vec(self) -> Option<Vec<u8>> {
        match self.content {
            Content::Bytes(bytes) => Some(bytes),
            Content::Parcel(parcel) => parcel.payload.into_vec(),
            Content::Lent(header, _) | Content::Handover(header, _) => {
                Some(header).filter(|header| header.capacity() > 0)
            }
            Content::Message(_) | Content::Raw(..) => None,
        }
    }
}

pub(crate) mod sealed {
    pub trait Sealed {
        fn into_owned(self) -> super::Owned;
    }
}

macro_rules! owned_payloads {
    ($($type:ty, |$this:ident| $content:expr;)*) => {$(
        impl sealed::Sealed for $type {
            fn into_owned(self) -> Owned {
                let $this = self;
                Owned { tag: None, content: $content }
            }
        }

        impl sealed::Sealed for (u8, $type) {
            fn into_owned(self) -> Owned {
                Owned { tag: Some(self.0), ..self.1.into_owned() }
            }
        }
    )*};
}

owned_payloads! {
    Vec<u8>, |bytes| Content::Bytes(bytes);
    Buf, |buffer| Content::Lent(Vec::new(), buffer);
    (Vec<u8>, Buf), |both| Content::Lent(both.0, both.1);
    Handover, |handover| Content::Handover(Vec::new(), handover.into());
    Arc<Handover>, |handover| Content::Handover(Vec::new(), handover);
    (Vec<u8>, Handover), |both| Content::Handover(both.0, both.1.into());
    (Vec<u8>, Arc<Handover>), |both| Content::Handover(both.0, both.1);
    OwnedParcel, |parcel| Content::Parcel(Box::new(parcel));
    Message, |message| Content::Message(Box::new(message));
}

/// A [`Parcel`](crate::Parcel) that owns all that it carries, as an [`OwnedPayload`].
///
/// ```
/// use fastbox::{Endpoint, OwnedParcel, Pool};
///
/// let mut endpoint = Endpoint::new()?;
/// let me = endpoint.connect_address(&endpoint.address())?;
/// let plane = Pool::new()?.alloc(4096)?.freeze();
/// endpoint.start_send(me, OwnedParcel::new(b"frame 1".to_vec(), vec![plane.into()]))?;
/// assert_eq!(endpoint.recv()?.1.take_bufs()[0].len(), 4096);
/// # Ok::<(), fastbox::Error>(())
/// ```
pub struct OwnedParcel {
    payload: Owned,
    attachments: Vec<OwnedAttachment>,
}

impl OwnedParcel {
    /// The payload keeps its tag and its header.
    pub fn new(payload: impl OwnedPayload, attachments: Vec<OwnedAttachment>) -> Self {
        Self { payload: payload.into_owned(), attachments }
    }
}

impl AnyParcel for OwnedParcel {
    fn payload(&self) -> Parts<'_> {
        self.payload.parts()
    }

    fn attach<'a>(&'a self, all: &mut Vec<Attachment<'a>>) {
        all.extend(self.attachments.iter().map(|attachment| match &attachment.0 {
            Attached::Buf(buffer) => Attachment::from(buffer),
            Attached::Handover(handover) => Attachment::from(&**handover),
            Attached::Fd(fd) => Attachment::from(fd.as_fd()),
        }));
    }
}

impl fmt::Debug for OwnedParcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedParcel")
            .field("attachments", &self.attachments)
            .finish_non_exhaustive()
    }
}

/// What an [`OwnedParcel`] carries besides its payload. It is made with `into()` from a [`Buf`], a
/// [`Handover`], an `Arc<Handover>` or an `OwnedFd`.
#[derive(Debug)]
pub struct OwnedAttachment(Attached);

#[derive(Debug)]
enum Attached {
    Buf(Buf),
    Handover(Arc<Handover>),
    Fd(OwnedFd),
}

macro_rules! owned_attachments {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for OwnedAttachment {
            fn from(attached: $type) -> Self {
                Self(Attached::$variant(attached.into()))
            }
        }
    )*};
}

owned_attachments!(Buf => Buf, Handover => Handover, Arc<Handover> => Handover, OwnedFd => Fd);

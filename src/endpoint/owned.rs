//! What a started send owns.

use crate::channel::{Body, Message, Parts};
use crate::memory::Buf;
use crate::sys::Volatile;

/// Something that [`start_send`](super::Endpoint::start_send) can own until it is sent: a
/// `Vec<u8>`, a [`Buf`], a header with one as `(Vec<u8>, Buf)`, or a [`Message`] to pass on. Each
/// can be given a tag, as `(u8, payload)`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be owned by a started send",
    label = "expected a `Vec<u8>`, a `Buf` or a `Message`, by value",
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
            Content::Lent(header, _) => Some(header).filter(|header| header.capacity() > 0),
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
    Message, |message| Content::Message(Box::new(message));
}

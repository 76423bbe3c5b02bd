//! What can be sent.

use std::io::IoSlice;

use super::{AnyParcel, Message, MessageRef};
use crate::error::{ErrorKind, Result};
use crate::memory::{Buf, Handover};
use crate::wire::alignment::Alignment;

/// Something that can be sent. It is borrowed, so it is still there if the send fails.
///
/// | payload | what the receiver gets |
/// |---|---|
/// | `&[u8]`, `&[u8; N]`, `&Vec<u8>`, `&str`, `&String` | a copy |
/// | `&[IoSlice]`, `&[IoSlice; N]` | a copy of all the pieces, as one message |
/// | [`&Message`](Message), [`MessageRef`] | a copy, with its tag, its header and its alignment |
/// | [`&Buf`](Buf) | the buffer itself, on loan |
/// | `(header, &Buf)`, with a header from the first row | the buffer, and a copy of the header as [`Message::header`] |
/// | [`&Handover`](Handover), alone or after a header | the buffer itself, to write |
/// | [`Parcel`](crate::Parcel) | its payload, with buffers and descriptors attached |
/// | `(u8, payload)` | the payload, with this [`Message::tag`] in place of 0 |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as a fastbox payload",
    label = "expected a shared reference to bytes, to text or to a `Buf`",
    note = "send `&vec`, `&string`, `&bytes[..]` or `&number.to_le_bytes()`; a tag is a `u8`",
    note = "to lend a `BufMut` without a copy, send `&buffer.freeze()`, or `&buffer.into_handover()`",
    note = "a pair is `(tag, payload)` with a `u8`, or `(&header, &buf)` with bytes or text and a `Buf`",
    note = "for other types, use `bytemuck::cast_slice`, or `fastbox::typed` with the feature `serde`"
)]
pub trait Payload: Copy + sealed::Sealed {}

// Otherwise the compiler blames `Copy` or the private trait, and leaves the notes above out.
#[diagnostic::do_not_recommend]
impl<T: Copy + sealed::Sealed> Payload for T {}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Bytes(&'a [u8]),
    Pieces(&'a [IoSlice<'a>]),
    Lent(&'a Buf),
    /// Its bytes may be read only once it has been claimed.
    Handover(&'a Handover),
    /// Its length counts as `usize::MAX`, so that no fast path takes it. See [`Parts::contents`].
    Parcel(&'a dyn AnyParcel),
    /// A message that was lent to the parent of this forked child. Its length counts as
    /// `usize::MAX`, so that no fast path takes it.
    Inherited,
}

#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub(crate) tag: u8,
    /// What a message that is sent on had when it arrived. A `Buf` knows its own.
    pub(crate) alignment: Alignment,
    pub(crate) header: &'a [u8],
    pub(crate) body: Body<'a>,
}

impl<'a> Parts<'a> {
    #[inline(always)]
    pub(crate) fn of(payload: &'a impl Payload) -> Self {
        payload.parts()
    }

    #[inline(always)]
    pub(crate) fn plain(body: Body<'a>) -> Self {
        Self { tag: 0, alignment: Alignment::WORD, header: &[], body }
    }

    #[inline(always)]
    pub(crate) fn lent(header: &'a [u8], buffer: &'a Buf) -> Self {
        Self { header, ..Self::plain(Body::Lent(buffer)) }
    }

    #[inline(always)]
    pub(crate) fn handover(header: &'a [u8], handover: &'a Handover) -> Self {
        Self { header, ..Self::plain(Body::Handover(handover)) }
    }

    /// The length of header and body together.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        let body = match self.body {
            Body::Bytes(bytes) => bytes.len(),
            Body::Pieces(pieces) => {
                pieces.iter().fold(0, |sum: usize, piece| sum.saturating_add(piece.len()))
            }
            Body::Lent(buffer) => buffer.size(),
            Body::Handover(handover) => handover.buffer().size(),
            Body::Parcel(_) | Body::Inherited => usize::MAX,
        };
        body.saturating_add(self.header.len())
    }

    /// The alignment that a copy of the body is to keep.
    #[inline(always)]
    pub(crate) fn body_alignment(&self) -> Alignment {
        match self.body {
            Body::Lent(buffer) => buffer.alignment(),
            Body::Handover(handover) => handover.buffer().alignment(),
            _ => self.alignment,
        }
    }

    #[inline]
    pub(crate) fn check_owner(&self) -> Result<()> {
        match self.body {
            Body::Bytes(_) | Body::Pieces(_) | Body::Parcel(_) => Ok(()),
            Body::Handover(handover) => handover.buffer().check_owner(),
            Body::Lent(buffer) => buffer.check_owner(),
            Body::Inherited => Err(ErrorKind::Forked.into()),
        }
    }

    /// Passes the bytes of header and body to `write`, each run with its offset among them.
    pub(crate) fn gather(&self, write: impl FnMut(usize, &[u8])) {
        Gather::default().next(self, self.len(), write);
    }

    #[inline]
    fn piece(&self, index: usize) -> &'a [u8] {
        match (index, self.body) {
            (0, _) => self.header,
            (_, Body::Bytes(bytes)) => bytes,
            (_, Body::Pieces(pieces)) => &pieces[index - 1],
            (_, Body::Lent(buffer)) => buffer,
            (_, Body::Handover(handover)) => handover.buffer(),
            (_, Body::Parcel(_) | Body::Inherited) => unreachable!("it is too long to be copied"),
        }
    }
}

/// A position in the bytes of a payload's header and body.
#[derive(Clone, Copy, Default)]
pub(super) struct Gather {
    piece: usize,
    offset: usize,
}

impl Gather {
    /// Passes the next `len` bytes to `write`, each run with its offset among them.
    #[inline]
    pub(super) fn next(
        &mut self,
        parts: &Parts<'_>,
        len: usize,
        mut write: impl FnMut(usize, &[u8]),
    ) {
        let mut done = 0;
        while done < len {
            let rest = &parts.piece(self.piece)[self.offset..];
            if rest.is_empty() {
                *self = Self { piece: self.piece + 1, offset: 0 };
                continue;
            }
            let run = &rest[..rest.len().min(len - done)];
            write(done, run);
            self.offset += run.len();
            done += run.len();
        }
    }
}

pub(super) mod sealed {
    use super::Parts;

    pub trait Sealed: Sync {
        fn parts(&self) -> Parts<'_>;
    }

    /// A payload that can be given a tag.
    pub trait Untagged: Sealed {}
}

impl sealed::Sealed for Parts<'_> {
    #[inline(always)]
    fn parts(&self) -> Parts<'_> {
        *self
    }
}

impl<T: sealed::Untagged> sealed::Sealed for (u8, T) {
    #[inline(always)]
    fn parts(&self) -> Parts<'_> {
        Parts { tag: self.0, ..self.1.parts() }
    }
}

macro_rules! payloads {
    ($([$($generics:tt)*] $type:ty, |$this:ident| $parts:expr;)*) => {$(
        impl<$($generics)*> sealed::Untagged for $type {}

        impl<$($generics)*> sealed::Sealed for $type {
            #[inline(always)]
            fn parts(&self) -> Parts<'_> {
                let $this = *self;
                $parts
            }
        }
    )*};
}

payloads! {
    [] &[u8], |bytes| Parts::plain(Body::Bytes(bytes));
    [const N: usize] &[u8; N], |bytes| Parts::plain(Body::Bytes(bytes));
    [] &Vec<u8>, |bytes| Parts::plain(Body::Bytes(bytes));
    [] &str, |text| Parts::plain(Body::Bytes(text.as_bytes()));
    [] &String, |text| Parts::plain(Body::Bytes(text.as_bytes()));
    [] &[IoSlice<'_>], |pieces| Parts::plain(Body::Pieces(pieces));
    [const N: usize] &[IoSlice<'_>; N], |pieces| Parts::plain(Body::Pieces(pieces));
    [] &Vec<IoSlice<'_>>, |pieces| Parts::plain(Body::Pieces(pieces));
    [] &Buf, |buffer| Parts::plain(Body::Lent(buffer));
    [] (&[u8], &Buf), |both| Parts::lent(both.0, both.1);
    [const N: usize] (&[u8; N], &Buf), |both| Parts::lent(both.0, both.1);
    [] (&Vec<u8>, &Buf), |both| Parts::lent(both.0, both.1);
    [] (&str, &Buf), |both| Parts::lent(both.0.as_bytes(), both.1);
    [] (&String, &Buf), |both| Parts::lent(both.0.as_bytes(), both.1);
    [] &Handover, |handover| Parts::handover(&[], handover);
    [] (&[u8], &Handover), |both| Parts::handover(both.0, both.1);
    [const N: usize] (&[u8; N], &Handover), |both| Parts::handover(both.0, both.1);
    [] (&Vec<u8>, &Handover), |both| Parts::handover(both.0, both.1);
    [] (&str, &Handover), |both| Parts::handover(both.0.as_bytes(), both.1);
    [] (&String, &Handover), |both| Parts::handover(both.0.as_bytes(), both.1);
    [] &Message, |message| Message::parts(message);
    [] MessageRef<'_>, |message| message.into_parts();
}

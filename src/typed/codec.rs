//! Values as the bytes of messages.

use std::any::type_name;
use std::os::fd::AsFd;
use std::time::Duration;

use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachments::{Attachments, Mode, in_scope};
use crate::channel::{AnyParcel, Attachment, Body, Message, MessageRef, Parts};
use crate::error::{Error, ErrorKind, Result};
use crate::link::Receiver;
use crate::tuning::MAX_INLINE_VALUE;

/// An encoded value. A short one takes no allocation.
pub(crate) struct Encoded {
    inline: [u8; MAX_INLINE_VALUE],
    len: usize,
    /// All the bytes, once they no longer fit inline.
    heap: Vec<u8>,
    attachments: Option<Box<Attachments>>,
}

impl Encoded {
    /// For a channel that carries no parcels. A field that would be an attachment is an error.
    #[inline]
    pub(crate) fn new<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Self::encode(value, Mode::Refusing)
    }

    /// For a channel that carries parcels. Send its [`payload`](Self::payload).
    #[inline]
    pub(crate) fn with_attachments<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Self::encode(value, Mode::Carrying)
    }

    #[inline]
    fn encode<T: Serialize + ?Sized>(value: &T, mode: Mode) -> Result<Self> {
        let mut encoded =
            Self { inline: [0; MAX_INLINE_VALUE], len: 0, heap: Vec::new(), attachments: None };
        let (outcome, attachments) =
            in_scope(mode, None, || postcard::serialize_with_flavor(value, &mut encoded));
        match outcome {
            Ok(()) => encoded.attachments = attachments,
            Err(cause) => {
                return Err(failure(attachments).unwrap_or_else(|| does_not_encode::<T>(cause)));
            }
        }
        Ok(encoded)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.heap)
    }

    #[inline]
    pub(crate) fn payload(&self) -> Parts<'_> {
        if self.attachments.is_some() { Parts::parcel(self) } else { AnyParcel::payload(self) }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn into_owned(self) -> crate::endpoint::OwnedParcel {
        let bytes = self.bytes().to_vec();
        let Attachments { bufs, fds, .. } = *self.attachments.unwrap_or_default();
        let bufs = bufs.into_iter().flatten().map(Into::into);
        let fds = fds.into_iter().flatten().map(Into::into);
        crate::endpoint::OwnedParcel::new(bytes, bufs.chain(fds).collect())
    }
}

impl AnyParcel for Encoded {
    #[inline]
    fn payload(&self) -> Parts<'_> {
        Parts::plain(Body::Bytes(self.bytes()))
    }

    fn attach<'a>(&'a self, all: &mut Vec<Attachment<'a>>) {
        if let Some(attachments) = &self.attachments {
            all.extend(attachments.bufs.iter().flatten().map(Attachment::from));
            all.extend(attachments.fds.iter().flatten().map(|fd| Attachment::from(fd.as_fd())));
        }
    }
}

impl Flavor for &mut Encoded {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        let range = self.len..self.len + bytes.len();
        self.len = range.end;
        if let Some(inline) = self.inline.get_mut(range.clone()) {
            inline.copy_from_slice(bytes);
            return Ok(());
        }
        if self.heap.is_empty() {
            self.heap.extend_from_slice(&self.inline[..range.start]);
        }
        self.heap.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// The error of a field that is an attachment, if that is what has failed.
#[inline]
fn failure(attachments: Option<Box<Attachments>>) -> Option<Error> {
    attachments?.failure
}

#[cold]
fn does_not_encode<T: ?Sized>(cause: postcard::Error) -> Error {
    Error::invalid(format_args!(
        "a value of {} does not encode ({cause}); its Serialize must succeed, and know the length \
         of each sequence and map, which rules out #[serde(flatten)]",
        type_name::<T>()
    ))
}

/// Receives a value, and decodes it where it arrived.
#[inline]
pub(crate) fn receive<T: DeserializeOwned>(half: &mut Receiver, timeout: Duration) -> Result<T> {
    let in_place = |(), message: MessageRef<'_>| decode_in(Mode::Carrying, &message, None);
    half.recv_in_place_or_owned(timeout, (), in_place, |(), message| decode_message(message))?
}

/// Decodes a message and its attachments.
pub(crate) fn decode_message<T: DeserializeOwned>(mut message: Message) -> Result<T> {
    let attachments = Attachments::take_from(&mut message);
    decode_in(Mode::Carrying, &message, attachments)
}

/// Decodes the reply to a call, which the server has therefore seen.
pub(crate) fn decode_reply<A: DeserializeOwned>(reply: Message) -> Result<A> {
    decode_message(reply).map_err(Error::after_sending)
}

/// Decodes a message of a channel that carries no parcels.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode_in(Mode::Refusing, bytes, None)
}

#[inline]
fn decode_in<T: DeserializeOwned>(
    mode: Mode,
    bytes: &[u8],
    attachments: Option<Box<Attachments>>,
) -> Result<T> {
    let (outcome, attachments) = in_scope(mode, attachments, || postcard::take_from_bytes(bytes));
    let cause = match (outcome, failure(attachments)) {
        (Ok((value, [])), _) => return Ok(value),
        (Ok((_, rest)), _) => format!("{} bytes are left over", rest.len()),
        (Err(_), Some(error)) if error.kind() != ErrorKind::Corrupt => return Err(error),
        (Err(_), Some(error)) => error.to_string(),
        (Err(cause), None) => cause.to_string(),
    };
    Err(Error::new(
        ErrorKind::Corrupt,
        format_args!(
            "a message of {} bytes is not a {} ({cause}); it has been dropped and the channel goes \
             on, but make sure that both sides use the same type",
            bytes.len(),
            type_name::<T>()
        ),
    ))
}

//! Values as the bytes of messages.

use std::any::type_name;
use std::time::Duration;

use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::{Message, Payload};
use crate::error::{Error, ErrorKind, Result};
use crate::link::Receiver;
use crate::tuning::MAX_INLINE_VALUE;

/// An encoded value. A short one takes no allocation.
pub(crate) struct Encoded {
    inline: [u8; MAX_INLINE_VALUE],
    len: usize,
    /// All the bytes, once they no longer fit inline.
    heap: Vec<u8>,
}

impl Encoded {
    #[inline]
    pub(crate) fn new<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let mut encoded = Self { inline: [0; MAX_INLINE_VALUE], len: 0, heap: Vec::new() };
        postcard::serialize_with_flavor(value, &mut encoded).map_err(does_not_encode::<T>)?;
        Ok(encoded)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.heap)
    }

    #[inline]
    pub(crate) fn payload(&self) -> impl Payload + Send {
        self.bytes()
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
    half.recv_with_timeout(timeout, |message| decode(&message))?
}

pub(crate) fn decode_message<T: DeserializeOwned>(message: Message) -> Result<T> {
    decode(&message)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let cause = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok((_, rest)) => format!("{} bytes are left over", rest.len()),
        Err(cause) => cause.to_string(),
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

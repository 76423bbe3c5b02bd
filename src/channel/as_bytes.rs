//! Messages and buffers are `AsRef<[u8]>`, and compare with bytes and text. A tag and a header do not count.

use super::{Message, MessageRef};
use crate::memory::{Buf, BufMut};

macro_rules! as_bytes {
    ($($type:ty),*) => {$(
        impl AsRef<[u8]> for $type {
            fn as_ref(&self) -> &[u8] {
                self
            }
        }

        as_bytes!($type: [] [u8], [] &[u8], [] Vec<u8>, [] str, [] &str, [] String);
        as_bytes!($type: [const N: usize] [u8; N], [const N: usize] &[u8; N]);
    )*};
    ($type:ty: $([$($generics:tt)*] $bytes:ty),*) => {$(
        impl<$($generics)*> PartialEq<$bytes> for $type {
            #[inline]
            fn eq(&self, bytes: &$bytes) -> bool {
                **self == *AsRef::<[u8]>::as_ref(bytes)
            }
        }
    )*};
}

as_bytes!(Message, MessageRef<'_>, Buf, BufMut);

/// Takes the message's bytes without a copy. They keep its attachments until they are dropped.
#[cfg(feature = "bytes")]
impl From<Message> for bytes::Bytes {
    fn from(message: Message) -> Self {
        Self::from_owner(message)
    }
}

/// Takes the buffer without a copy. It goes back to its pool after the last clone of the result.
#[cfg(feature = "bytes")]
impl From<Buf> for bytes::Bytes {
    fn from(buffer: Buf) -> Self {
        Self::from_owner(buffer)
    }
}

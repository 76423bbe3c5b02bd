//! Channels of any serde type, between threads or processes. This needs the feature `serde`.
//!
//! Each value is one message in the [postcard](https://docs.rs/postcard) format, which does not
//! describe itself: both sides must use the same type. A message that does not decode is an error
//! of kind [`Corrupt`](crate::ErrorKind::Corrupt), and the channel goes on with the next. A value that
//! does not encode is `InvalidInput`. All other errors are those of the plain call of the same name.
//!
//! ```
//! let (sender, receiver) = fastbox::typed::channel()?;
//! std::thread::spawn(move || sender.send(&("answer".to_owned(), 42)));
//! for pair in receiver {
//!     assert_eq!(pair?, ("answer".to_owned(), 42));
//! }
//! # Ok::<(), fastbox::Error>(())
//! ```
//!
//! # The check of types
//!
//! Bytes of one type can happen to decode as another: an `i64` of 21 is a `u64` of 42. So two sides
//! compare the shapes of their types when they meet, and if those differ, both get
//! [`TypeMismatch`](crate::ErrorKind::TypeMismatch) with the place of the first difference. A [`Link`]
//! or a [`Listener`] does so if its constructor has `checked` in its name, and every other typed form
//! always does.
//!
//! A shape is what a type's `Deserialize` asks for. It is traced by calling that with made-up values,
//! so the type that is sent needs one too, which agrees with its `Serialize`. Names of types do not
//! count, nor does the grouping of fields into structs, tuples and newtypes. Fields and variants may
//! be renamed, but not reordered. A part that cannot be traced passes, and so does a peer that does
//! not check.
//!
//! # Buffers and descriptors as fields
//!
//! On a link or in a call, a value may hold any number of [`Buf`](crate::Buf)s and up to 128 [`Fd`]s.
//! They travel as the attachments of a [`Parcel`](crate::Parcel), so a buffer is lent and not copied,
//! and the receiver can lend it onward. Where they cannot travel, as in JSON, encoding fails and says
//! so. Towards a peer of release 0.1 the send fails with `Unavailable`.
#![allow(clippy::missing_errors_doc, reason = "they are those of the plain calls")]

pub(crate) mod attachments;
pub(crate) mod codec;
mod fd;
mod link;
mod listener;
pub mod mpmc;
mod receiver;
pub mod rpc;
mod sender;
pub(crate) mod shape;
pub mod topic;

pub use fd::Fd;
pub use link::Link;
pub use listener::Listener;
pub use receiver::Receiver;
pub use sender::Sender;

use crate::error::Result;

/// Both ends of a one-way channel, for threads. Between processes, split a [`Link`].
pub fn channel<T>() -> Result<(Sender<T>, Receiver<T>)> {
    let (one, other) = Link::<T>::pair()?;
    Ok((one.split().0, other.split().1))
}

/// Gives a typed form the descriptor of the plain one, which is its field `$field`.
macro_rules! pollable_as {
    ({$($generics:tt)*} $type:ty, $field:ident) => {
        impl<$($generics)*> std::os::fd::AsFd for $type {
            /// For `poll` or `epoll`: wait until it is readable, but only after `arm` said so.
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.$field.as_fd()
            }
        }

        impl<$($generics)*> std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.$field.as_raw_fd()
            }
        }
    };
}
use pollable_as;

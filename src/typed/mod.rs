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
#![allow(clippy::missing_errors_doc, reason = "they are those of the plain calls")]

mod link;
mod receiver;
mod sender;

pub use link::{Link, Listener};
pub use receiver::Receiver;
pub use sender::Sender;

use crate::error::Result;

/// Both ends of a one-way channel, for threads. Between processes, split a [`Link`].
pub fn channel<T>() -> Result<(Sender<T>, Receiver<T>)> {
    let (one, other) = Link::<T>::pair()?;
    Ok((one.split().0, other.split().1))
}

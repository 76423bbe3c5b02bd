//! Channels of any serde type, for tokio: the async form of [`crate::typed`]. This needs the
//! features `tokio` and `serde`.
//!
//! Either form can be the other's peer. Every constructor here
//! [checks the peer's types](crate::typed#the-check-of-types). To do without that, make a plain link
//! or listener, and convert it with [`From`].
//!
//! ```
//! use fastbox::tokio::typed::{Link, Listener};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fastbox::Result<()> {
//! let name = format!("async-typed-{}", std::process::id());
//! let listener = Listener::<(), (String, u32)>::bind(&name)?;
//! let connecting = Link::<(String, u32), ()>::connect(&name);
//! let (mut client, mut server) = tokio::try_join!(connecting, listener.accept())?;
//! client.send(&("answer".to_owned(), 42)).await?;
//! assert_eq!(server.recv().await?.1, 42);
//! # Ok(()) }
//! ```

mod link;
mod listener;
pub mod mpmc;
mod receiver;
pub mod rpc;
mod sender;
pub mod topic;

pub use link::Link;
pub use listener::Listener;
pub use receiver::Receiver;
pub use sender::Sender;

use crate::error::Result;

/// Both ends of a one-way channel, for tasks. Between processes, split a [`Link`].
pub fn channel<T>() -> Result<(Sender<T>, Receiver<T>)> {
    let (one, other) = Link::<T>::pair()?;
    Ok((one.split().0, other.split().1))
}

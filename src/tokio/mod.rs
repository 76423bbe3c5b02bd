//! Links, listeners, endpoints, byte streams and pools for tokio. This needs the feature `tokio`.
//!
//! The types and calls have the names and the errors of the blocking ones, and either kind can be
//! the other's peer. They start no thread. They need a runtime with I/O and time enabled, as
//! `#[tokio::main]` makes it, and like tokio's own sockets they panic when they are made outside one,
//! or in one that lacks either.
//!
//! Sends, receives and accepts are cancel-safe: a dropped send has sent nothing, and a dropped receive
//! or accept has taken nothing. So they can be used in `select!`. A dropped connect, put or atomic may
//! still take effect, as each of them says.
//!
//! Timeouts follow tokio's clock. While a test has paused that, they pass as soon as the runtime is
//! idle, as tokio's own do.
//!
//! ```
//! use fastbox::tokio::{Link, Listener};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fastbox::Result<()> {
//! let name = format!("async-greeter-{}", std::process::id());
//! let listener = Listener::bind(&name)?;
//! let (mut client, mut server) = tokio::try_join!(Link::connect(&name), listener.accept())?;
//! client.send("hello").await?;
//! assert_eq!(&*server.recv().await?, b"hello");
//! # Ok(()) }
//! ```
#![allow(clippy::missing_errors_doc, reason = "they are those of the blocking calls")]

mod byte_stream;
mod endpoint;
mod link;
mod listener;
pub mod mpmc;
mod pool;
mod receiver;
pub mod rpc;
mod sender;
pub mod topic;
#[cfg(feature = "tower")]
mod tower;
#[cfg(feature = "serde")]
pub mod typed;

pub use byte_stream::{ByteReader, ByteStream, ByteWriter};
pub use endpoint::Endpoint;
pub use link::Link;
pub use listener::Listener;
pub use pool::Pool;
pub use receiver::Receiver;
pub use sender::Sender;

/// Gives a type the methods of `$source`, which is the type of its field `$field`.
macro_rules! forward {
    ($type:ty => $source:path, $field:tt;
     shared { $($look:ident($($a:ident: $at:ty),*) -> $seen:ty;)* }
     unique { $($name:ident$(<$generic:ident>)?($($b:ident: $bt:ty),*) -> $result:ty;)* }
     waiting { $($wait:ident$(<$other:ident>)?($($c:ident: $ct:ty),*) -> $awaited:ty;)* }) => {
        impl $type {
            $(
                #[doc = concat!("See [`", stringify!($source), "::", stringify!($look), "`].")]
                pub fn $look(&self, $($a: $at),*) -> $seen {
                    self.$field.$look($($a),*)
                }
            )*
            $(
                #[doc = concat!("See [`", stringify!($source), "::", stringify!($name), "`].")]
                #[inline]
                pub fn $name$(<$generic>)?(&mut self, $($b: $bt),*) -> $result {
                    self.$field.$name($($b),*)
                }
            )*
            $(
                #[doc = concat!("See [`", stringify!($source), "::", stringify!($wait), "`].")]
                pub async fn $wait$(<$other>)?(&mut self, $($c: $ct),*) -> $awaited {
                    self.$field.$wait($($c),*).await
                }
            )*
        }
    };
}
use forward;

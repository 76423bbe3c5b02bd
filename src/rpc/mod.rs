//! Requests and their replies: a [`Server`] under a name, and any number of [`Client`]s.
//!
//! ```
//! use fastbox::rpc::{Client, Server};
//!
//! let name = format!("upper-case-{}", std::process::id());
//! let mut server = Server::bind(&name)?;
//! std::thread::spawn(move || {
//!     while let Ok(request) = server.recv() {
//!         let reply = request.to_ascii_uppercase();
//!         // This fails only if that client has gone, which need not stop the server.
//!         let _ = request.reply(&reply);
//!     }
//! });
//! let client = Client::connect(&name)?;
//! assert_eq!(client.call("hello")?, "HELLO");
//! # Ok::<(), fastbox::Error>(())
//! ```
//!
//! One client serves any number of threads. A server may reply from any thread and in any order, with
//! one message or with several parts. Neither side starts a thread.
//!
//! # How a call fails
//!
//! | error | meaning |
//! |---|---|
//! | `NoReply` | The server dropped the request, perhaps because its handler panicked. |
//! | `PeerDied`, `Closed` | The server ended first. The next call connects again. |
//! | `NotFound` | The server had ended, and nobody has taken its name since. |
//! | `TimedOut` | The deadline passed. The server sees the call as cancelled. |
//! | `TooLarge` | The request is over the server's [`max_message`](crate::Config::max_message). |
//!
//! The library never repeats a call that a server may have seen.
//! [`Error::may_have_reached_server`](crate::Error::may_have_reached_server) tells whether it is safe
//! to repeat one that must not run twice.

// The protocol
//
// A client and its server are joined as the two ends of a link are. Requests are numbered from 1 in
// the order in which they are sent, and a plain message from the server answers the call after the one
// that it answered last. So the usual call is one plain message each way. Anything else, such as a
// deadline or a reply out of order, is said by a control message just before, its *envelope*. A send
// can fail after its envelope has gone. The next message then gets an envelope too, which replaces it.
//
// Every request that the server takes gets exactly one last answer, even if it was cancelled. That
// answer must never wait, so the server takes a request only after it has reserved ring space for one
// control message. If the reply itself finds no room, it is copied to an *overflow file*, the control
// message says where, and the server takes no more of that client's requests until it has been read.
//
// The server publishes how many requests it has taken before it hands one to its user. The client
// reads that after the server has closed or hung up, and so knows exactly which calls were never
// seen.

mod calls;
mod client;
mod clients;
mod envelopes;
mod overflow;
mod remote_client;
mod remote_server;
mod replies;
mod request;
mod server;
mod shared_words;
mod sleepers;
mod waiter;

pub use client::{Client, Pending};
pub use request::{Request, Responder};
pub use server::Server;
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) use {client::deadline_after, waiter::Dispatcher, waiter::Waiter};

use crate::config::Config;
use crate::connection::Local;
use crate::error::Result;
use crate::tuning::SMALLEST_CALL_FIFO;
use crate::wire::hello::Pattern;

/// The settings with which a client or a server makes its handshakes.
pub(crate) fn local(config: &Config) -> Result<Local> {
    let mut options = config.resolve()?;
    options.fifo_size = options.fifo_size.max(SMALLEST_CALL_FIFO);
    Ok(Local::for_pattern(Pattern::Rpc, options))
}

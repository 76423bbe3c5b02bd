//! Calls whose requests and replies are values: the typed form of [`crate::rpc`].
//!
//! Both sides name the type of the request first, and then that of the reply. They
//! [check their types](super#the-check-of-types) whenever they meet, after a server's restart too. A
//! client whose types differ gets `TypeMismatch`, and the server goes on with the others.
//!
//! ```
//! use fastbox::typed::rpc::{Client, Server};
//!
//! let name = format!("adder-{}", std::process::id());
//! let mut server = Server::<(i32, i32), i32>::bind(&name)?;
//! std::thread::spawn(move || {
//!     while let Ok(request) = server.recv() {
//!         let (left, right) = *request;
//!         // This fails only if that client has gone, which need not stop the server.
//!         let _ = request.reply(&(left + right));
//!     }
//! });
//! let client = Client::<(i32, i32), i32>::connect(&name)?;
//! assert_eq!(client.call(&(40, 2))?, 42);
//! # Ok::<(), fastbox::Error>(())
//! ```

mod client;
mod server;

#[cfg(feature = "tokio")]
pub(crate) use client::client_types;
pub use client::{Client, Pending};
#[cfg(feature = "tokio")]
pub(crate) use server::server_types;
pub use server::{Request, Responder, Server};

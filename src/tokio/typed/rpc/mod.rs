//! Calls whose requests and replies are values, for tokio: the async form of [`crate::typed::rpc`].
//!
//! Either kind of client can call either kind of server. Dropping the future of a call cancels it.
//!
//! ```
//! use fastbox::tokio::typed::rpc::{Client, Server};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fastbox::Result<()> {
//! let name = format!("async-adder-{}", std::process::id());
//! let mut server = Server::<(i32, i32), i32>::bind(&name)?;
//! tokio::spawn(async move {
//!     while let Ok(request) = server.recv().await {
//!         let (left, right) = *request;
//!         let _ = request.reply(&(left + right));
//!     }
//! });
//! let client = Client::<(i32, i32), i32>::connect(&name).await?;
//! assert_eq!(tokio::try_join!(client.call(&(1, 2)), client.call(&(40, 2)))?, (3, 42));
//! # Ok(()) }
//! ```

mod client;
mod server;

pub use client::{Client, Pending};
pub use server::{Request, Responder, Server};

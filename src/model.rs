//! Model checking for code that uses fastbox. This exists only under `--cfg fastbox_loom`.
//!
//! [`check`] runs a closure under [loom](https://docs.rs/loom), again and again, in every order of
//! events within its bounds. Links, endpoints and pools are the code that ships, but processes,
//! sockets, shared memory and the clock are models.
//!
//! ```
//! use fastbox::{ErrorKind, Link, model};
//!
//! model::check(|| {
//!     let (mut server, mut client) = Link::pair().unwrap();
//!     let client = model::spawn_mortal(move || client.send("hello").unwrap());
//!     match server.recv() {
//!         Ok(message) => assert_eq!(&*message, b"hello"),
//!         Err(error) => assert_eq!(error.kind(), ErrorKind::PeerDied),
//!     }
//!     client.join();
//! });
//! ```

pub use crate::sys::public::{
    Checker, Epoll, Pollable, Process, advance_clock, spawn, spawn_mortal, unexplored,
    wait_readable,
};
/// For fastbox's own models.
#[doc(hidden)]
pub use crate::sys::public::{Private, forbid_cma};

/// Checks `model` within the default bounds. See [`Checker::check`].
pub fn check(model: impl Fn() + Send + Sync + 'static) -> u64 {
    Checker::new().check(model)
}

/// Lets the other processes run. A loop that polls and never sleeps must call this in each turn.
pub fn yield_now() {
    crate::sys::process::yield_now();
}

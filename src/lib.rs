//! Messages and memory between processes on one Linux machine: zero-copy, with no daemon.

#[cfg(not(target_os = "linux"))]
compile_error!("fastbox runs only on Linux, because it is built on memfd, epoll and Unix sockets.");

mod error;
mod id;

pub use error::{Error, ErrorKind, Result};
pub use id::PeerId;

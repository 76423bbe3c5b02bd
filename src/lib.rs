//! Messages and memory between processes on one Linux machine: zero-copy, with no daemon.

#[cfg(not(target_os = "linux"))]
compile_error!("fastbox runs only on Linux, because it is built on memfd, epoll and Unix sockets.");

mod config;
#[allow(dead_code, unused_imports)]
mod copy;
mod error;
mod id;
#[allow(dead_code)]
mod memory;

pub use config::Engine;
pub use copy::EngineChoice;
pub use error::{Error, ErrorKind, Result};
pub use id::PeerId;
pub use memory::{
    CacheOptions, CacheStats, Mlock, Registrar, Registration, RegistrationCache, Rights,
};

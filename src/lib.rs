//! Messages and memory between processes on one Linux machine: zero-copy, with no daemon.
// On another system the crate is empty, and the build script says why.
#![cfg(target_os = "linux")]

mod byte_stream;
mod channel;
mod config;
mod copy;
mod endpoint;
mod error;
mod flags;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod id;
mod link;
mod memory;
#[cfg(fastbox_loom)]
pub mod model;
mod queue;
mod sys;
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub mod tokio;
mod trace;
#[cfg(all(feature = "serde", not(fastbox_loom)))]
pub mod typed;
mod wire;

pub use byte_stream::{ByteReader, ByteStream, ByteWriter};
pub use channel::{Limits, Message, MessageRef, Payload, Preview, Stats};
pub use config::{Config, Engine, HugePages, Setting};
pub use copy::EngineChoice;
pub use endpoint::{
    Access, Address, Completion, Context, Endpoint, Event, Key, Memory, Op, OperationId,
    OwnedPayload, Region, Waker,
};
pub use error::{Error, ErrorKind, Result};
pub use group::{Group, Hints, Sym};
pub use id::PeerId;
pub use link::{Link, Listener, Receiver, Reservation, Sender};
pub use memory::{Buf, BufMut, Pool, PoolStats};
pub use memory::{
    CacheOptions, CacheStats, Mlock, Registrar, Registration, RegistrationCache, Rights,
};
pub use sys::Credentials;

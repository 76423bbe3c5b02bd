//! Messages and memory between processes on one Linux machine: zero-copy, with no daemon.
//!
//! A whole program, which starts a copy of itself and greets it:
//!
//! ```
//! use fastbox::Link;
//! use std::{env, error::Error, process::Command};
//!
//! fn main() -> Result<(), Box<dyn Error>> {
//!     if env::args().any(|argument| argument == "child") {
//!         let mut parent = Link::from_parent()?;
//!         let name = parent.recv()?;
//!         return Ok(parent.send(&format!("hello, {}", str::from_utf8(&name)?))?);
//!     }
//!     let mut command = Command::new(env::current_exe()?);
//!     command.arg("child");
//!     let (mut link, mut child) = Link::spawn(command)?;
//!     link.send("world")?;
//!     assert_eq!(link.recv()?, "hello, world");
//!     child.wait()?;
//!     Ok(())
//! }
//! ```
//!
//! # A tour
//!
//! | to | use |
//! |---|---|
//! | talk to one process | [`Link`], which splits into a [`Sender`] and a [`Receiver`] |
//! | accept links under a name | [`Listener`] |
//! | wait for several things at once | [`select()`] |
//! | send requests, and get their replies | The module [`rpc`] |
//! | publish to many processes, which come and go | The module [`topic`] |
//! | read and write a link like a socket | [`ByteStream`] |
//! | send a buffer without a copy | [`Pool`], [`BufMut`], [`Buf`] |
//! | pass a buffer on, let a peer write it, or attach buffers and descriptors | [`Message::into_buf`], [`Handover`], [`Parcel`] |
//! | talk to many processes from one thread, or embed a transport | [`Endpoint`] |
//! | share work among processes, and lose none when one dies | [`mpmc`] |
//! | read and write a peer's memory | [`Endpoint::expose`], [`Region`], [`Key`] |
//! | run a fixed set of ranks, with collectives and a symmetric heap | [`Group`], [`Reduce`], [`Sym`] |
//! | read other processes' counters, as `fastbox list` does | The module [`inspect`] |
//! | register memory once, as for a network card | [`RegistrationCache`] |
//!
//! Any [`Payload`] can be sent, and arrives as a [`Message`]. Each send, receive and accept has
//! three forms: `recv` waits, `recv_timeout` waits for a time, and `try_recv` does not wait. A
//! timeout of zero is the `try_` form, and one of `Duration::MAX` never passes. Constructors whose
//! names end in `_with` take a [`Config`]. The manual is in the folder `docs` of the sources.
//!
//! # Promises
//!
//! - **Nothing is lost or reordered.** Messages from one sender to one receiver arrive once, whole
//!   and in order. A send that returned `Ok` is delivered even if the sender is killed the next
//!   instant, and one that returned `Err` delivers nothing.
//! - **Any size**, from 0 bytes to the receiver's limit, which is 16 GiB by default.
//! - **Bounded memory.** A slow receiver pushes back on its own sender, and on nobody else.
//! - **Every wait sleeps** after a short spin. Sending, receiving and accepting can also be driven
//!   from epoll.
//! - **Death is noticed by the kernel**, never by a timeout. A peer that is killed gives
//!   [`PeerDied`](ErrorKind::PeerDied) after its last message. One that is stopped is only slow.
//! - **Nothing outlives the processes**, after `kill -9` too. The exception is a socket at a path
//!   that you chose, which the next `bind` takes over.
//! - **No output, and no background thread** but one for topics and named work queues. There is
//!   a signal handler only once XPMEM is in use. A forked child cannot disturb its parent's links,
//!   and must make its own.
//! - **A faulty peer is an error, not a crash.** By default only the same user may connect. A peer
//!   is trusted not to rewrite a message that is being read or written in place, and one that is
//!   lent a buffer can see that buffer's whole pool.
//! - **Safe Rust is enough** for everything but raw pointers.
//!
//! # Errors
//!
//! There is one [`Error`], whose text names the cause and the cure. Match on its [`ErrorKind`].
//! Each call lists the kinds that are its own. Besides those, any call can give
//! [`Forked`](ErrorKind::Forked), [`LimitReached`](ErrorKind::LimitReached) or
//! [`System`](ErrorKind::System), and one that involves a peer [`Corrupt`](ErrorKind::Corrupt).
//!
//! # Features
//!
//! None is on by default.
//!
//! | feature | adds |
//! |---|---|
//! | `tokio` | The module `tokio`: the async form of everything but groups |
//! | `tower` | `tower::Service` for the async client of [`rpc`], and a server that runs one |
//! | `serde` | The module `typed`: channels of any serde type |
//! | `bytes` | `From<Message>` and `From<Buf>` for `bytes::Bytes`, without a copy |
//! | `half` | Reductions of `f16` and `bf16`, the types of the crate `half` |
//! | `tracing` | Events for connections, engines, fallbacks and deaths |
//!
//! Under `--cfg fastbox_loom`, the module `model` checks your own protocol with loom.
// A model has sizes of 1, for which a remainder looks like a mistake.
#![cfg_attr(fastbox_loom, allow(clippy::modulo_one))]
#![warn(clippy::missing_errors_doc)]
// On another system the crate is empty, and the build script says why.
#![cfg(target_os = "linux")]

mod byte_stream;
mod channel;
mod completion;
mod config;
mod connection;
mod copy;
mod endpoint;
mod error;
mod flags;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod getters;
mod group;
mod id;
pub mod inspect;
mod link;
mod memory;
#[cfg(fastbox_loom)]
pub mod model;
pub mod mpmc;
mod queue;
mod rma;
pub mod rpc;
mod shrink;
mod sys;
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub mod tokio;
pub mod topic;
mod trace;
mod tuning;
#[cfg(all(feature = "serde", not(fastbox_loom)))]
pub mod typed;
mod wait;
mod wire;

pub use byte_stream::{ByteReader, ByteStream, ByteWriter};
pub use channel::{Attachment, Limits, Message, MessageRef, Parcel, Payload, Preview, Stats};
pub use completion::{Completion, OperationId};
pub use config::{Config, Engine, HugePages, Setting};
pub use copy::EngineChoice;
pub use endpoint::{
    Address, Context, Endpoint, Event, OwnedAttachment, OwnedParcel, OwnedPayload, Waker,
};
pub use error::{Error, ErrorKind, Result};
pub use group::{Group, Hints, Number, Reduce, Sym};
pub use id::PeerId;
pub use link::{Link, Listener, Receiver, Reservation, Sender};
pub use memory::{Buf, BufMut, Handover, Pool, PoolStats};
pub use memory::{
    CacheOptions, CacheStats, Mlock, Registrar, Registration, RegistrationCache, Rights,
};
pub use rma::{Access, Key, Memory, Op, Region};
pub use sys::Credentials;
pub use wait::{Selectable, interruptible, select, select_timeout, try_select};

/// Makes the samples of each page a doctest. `tests/manual.rs` fails if a page is missing.
#[cfg(doctest)]
macro_rules! manual {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}

#[cfg(all(doctest, not(fastbox_loom)))]
manual! {
    readme_page: "README.md",
    index_page: "docs/README.md",
    architecture_page: "docs/internals/architecture.md",
    async_page: "docs/guides/async.md",
    c_page: "docs/guides/c.md",
    calls_page: "docs/guides/calls.md",
    choosing_page: "docs/guides/choosing.md",
    containers_page: "docs/guides/containers.md",
    endpoints_page: "docs/guides/endpoints.md",
    engines_page: "docs/reference/engines.md",
    errors_page: "docs/reference/errors.md",
    event_loop_page: "docs/guides/event-loop.md",
    groups_page: "docs/guides/groups.md",
    links_page: "docs/guides/links.md",
    one_sided_page: "docs/guides/one-sided.md",
    open_mpi_page: "docs/guides/open-mpi.md",
    openshmem_page: "docs/guides/openshmem.md",
    options_page: "docs/reference/options.md",
    performance_page: "docs/reference/performance.md",
    pipelines_page: "docs/guides/pipelines.md",
    program_page: "docs/reference/program.md",
    plug_ins_page: "docs/guides/plug-ins.md",
    python_page: "docs/guides/python.md",
    python_patterns_page: "docs/guides/python-patterns.md",
    python_pytorch_page: "docs/guides/python-pytorch.md",
    registration_page: "docs/guides/registration.md",
    resources_page: "docs/reference/resources.md",
    topics_page: "docs/guides/topics.md",
    tracing_page: "docs/reference/tracing.md",
    typed_channels_page: "docs/guides/typed-channels.md",
    verification_page: "docs/internals/verification.md",
    work_queues_page: "docs/guides/work-queues.md",
    wire_format_page: "docs/internals/wire-format.md",
    zero_copy_page: "docs/guides/zero-copy.md",
}

#[cfg(all(doctest, fastbox_loom))]
manual! {
    model_checking_page: "docs/guides/model-checking.md",
}

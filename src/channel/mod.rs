//! Messages in one direction, over a queue. Nothing here blocks; links and endpoints do the waiting.
//!
//! | message | travels as |
//! |---|---|
//! | up to one fragment | one `DATA` record |
//! | the same, with an alignment to keep | one `ALIGNED` record |
//! | longer | `START` and `FRAGMENT`s, which both sides copy at once |
//! | a pool's buffer, or a borrowed one | a `LOAN` |
//! | a buffer that the receiver may write | a `HANDOVER` |
//! | with attachments | one `PARCEL` |
//! | longer than the FIFO, from a call that must not wait | a `COPY` in a pool, or a `FILE` of its own |
//! | for a single-copy engine | a `RENDEZVOUS`, and fragments after all if the receiver declines |
//!
//! A peer of the first release gets `DATA` in place of `ALIGNED`, and a `LOAN` for a `COPY` or `FILE`.
//!
//! All of them go through the one queue, and a sender finishes one before it starts the next. That
//! is the order. No send is cancelled halfway: one that may fail first makes sure that all
//! of its message fits.
//!
//! **The rendezvous.** The sender offers an address, and keeps the bytes until the receiver reports
//! an answer. The receiver pulls them, fences, and only then checks that the sender has neither
//! closed nor hung up. A sender that gives up closes and fences before it lets go of the bytes
//! (`SYNC: pull`). So bytes that were freed or reused, or that belong to another process with the
//! same pid, are never delivered. After a decline the sender streams them instead.

mod as_bytes;
mod borrowing;
mod inbox;
mod lending;
mod message;
mod open;
mod outbox;
mod parcel;
mod payload;
mod spill;
mod stats;
mod unpacking;

pub(crate) use inbox::{Arrival, Direct, Inbox};
pub(crate) use message::PinnedBytes;
pub use message::{Message, MessageRef, Preview};
pub(crate) use open::open;
pub use outbox::Limits;
pub(crate) use outbox::{Outbox, Reserved, Stall, Style, Transfer};
pub(crate) use parcel::AnyParcel;
pub use parcel::{Attachment, Parcel};
pub use payload::Payload;
pub(crate) use payload::{Body, Parts};
pub(crate) use spill::SpillBuffer;
pub use stats::Stats;

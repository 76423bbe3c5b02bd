//! Publish and subscribe: any number of [`Publisher`]s and [`Subscriber`]s on one name, which come
//! and go in any order.
//!
//! ```
//! use fastbox::topic::{Delivery, Publisher, Subscriber};
//!
//! let name = format!("temperatures-{}", std::process::id());
//! let mut recorder = Subscriber::open(&name, Delivery::Every)?;
//! let mut display = Subscriber::open(&name, Delivery::Latest)?;
//! let mut sensor = Publisher::open(&name)?;
//! sensor.send("20.5")?;
//! sensor.send("21.0")?;
//! assert_eq!(recorder.recv()?, "20.5");
//! assert_eq!(display.recv()?, "21.0");
//! assert_eq!(display.missed(), 1);
//! # Ok::<(), fastbox::Error>(())
//! ```
//!
//! A topic has room for 128 publishers, 1,024 lossless subscribers and 1,024 lossy ones. While a
//! process has a member, one thread of it answers newcomers, unless
//! [`Config::background_thread`](crate::Config::background_thread) says otherwise.

// # The protocol
//
// Each publisher has one log, a ring of records that all its subscribers map. Each subscriber has a
// block in that log, where it says how far it has read and which buffers it holds. No process ever
// holds a lock there, so one that is killed leaves nothing half done, and its socket hangs up.
//
// **Commit.** The publisher writes a payload, makes sure that the header after it is zero, and then
// stores the record's header (`SYNC: topic-commit`). A subscriber that polls one header sees zero or
// a whole record.
//
// **Room.** A lossless subscriber publishes its position once per batch (`SYNC: topic-position`).
// The publisher reads those positions only when it is about to overwrite records that it does not
// know to have been read. It waits for one subscriber at a time: it stores an epoch in that one's
// block, fences and looks again, and the subscriber publishes, fences and rings once for each epoch
// (`SYNC: topic-room`).
//
// **Overwriting.** The publisher never waits for a lossy subscriber. It advances the position of the
// oldest record, fences, and only then overwrites. The subscriber copies a record, fences, and
// checks that the oldest position has not passed it (`SYNC: topic-overwrite`). So it uses no copy
// that may be torn, and never has a reference into the ring. If it has been lapped, it jumps to the
// oldest or the newest record (`SYNC: topic-jump`), whose number tells how many it has missed.
//
// **Pins.** To hold a lent buffer, a subscriber names its message in a pin of its block. A lossless
// one does so before it publishes that it has passed the message. A lossy one fences, and checks
// that the log's floor of loans has not passed the message. The publisher raises that floor, fences,
// and reads all pins (`SYNC: topic-pin`). So either the subscriber sees that it is too late, or the
// publisher sees the pin, and leaves the buffer to its pool's ledger until the pin is cleared
// (`SYNC: topic-unpin`) or the subscriber hangs up.
//
// **Sleep.** A subscriber sets its group's bit in one shared word, fences and looks again. The
// publisher commits, fences and reads that word (`SYNC: topic-sleep`). If it is not zero, the
// publisher clears it and signals the eventfd of each group. Nobody ever reads an eventfd, which
// would take the event from the others: each sleeper watches it edge-triggered.
//
// **The end.** A publisher that closes says so in its log (`SYNC: topic-close`). A hang-up without
// that is a death. Either way, subscribers read the rest of the log first.

mod audience;
mod feed;
mod feeds;
mod loans;
mod meeting;
mod member;
mod pins;
mod publisher;
mod publishers;
mod reader;
mod reservation;
mod subscriber;
mod subscription;
mod writer;

use std::fmt;

pub use publisher::Publisher;
pub use reservation::Reservation;
pub use subscriber::Subscriber;

use crate::channel::Message;
use crate::sys::Credentials;

/// What happens when a subscriber is slower than a publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Delivery {
    /// It loses nothing. The publisher waits when this subscriber is a whole log behind.
    Every,
    /// It never holds the publisher up, and loses the oldest messages.
    Recent,
    /// It never holds the publisher up, and each receive gives a publisher's newest message.
    Latest,
}

/// Names one publisher. It is the same in every process, and a publisher that is opened again has
/// another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublisherId(u64);

impl fmt::Display for PublisherId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What [`Subscriber::recv_event`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T = Message> {
    /// A message, and whose it is.
    Message(PublisherId, T),
    /// A publisher has come. This is before its first message.
    Joined(PublisherId, Credentials),
    /// A publisher has been dropped. This is after its last message.
    Left(PublisherId),
    /// A publisher's process has ended without dropping it, or it was faulty. This is after its last
    /// message.
    Died(PublisherId),
}

//! Channels with many senders and many receivers, in any number of processes and threads.
//!
//! Each message goes to one receiver. A receiver that [takes](Receiver::take) it as a [`Job`] must
//! finish it: if it dies first, another receiver gets the job.
//!
//! ```
//! use fastbox::mpmc;
//!
//! let (sender, receiver) = mpmc::channel()?;
//! let workers: Vec<_> = (0..3)
//!     .map(|_| {
//!         let receiver = receiver.clone();
//!         std::thread::spawn(move || receiver.iter().count())
//!     })
//!     .collect();
//! for number in 0..100_u32 {
//!     sender.send(&number.to_le_bytes())?;
//! }
//! drop(sender);
//! assert_eq!(workers.into_iter().map(|worker| worker.join().unwrap()).sum::<usize>(), 100);
//! # Ok::<(), fastbox::Error>(())
//! ```
//!
//! | to give a half to | use |
//! |---|---|
//! | another thread | `clone`, or a shared reference |
//! | any process, by name | [`Receiver::bind`] and [`Sender::connect`], or the other way round |
//! | a peer, in a message | [`Sender::attachments`] and [`Sender::from_fds`] |
//! | a program that you start | [`Sender::to_fds`] and [`Sender::from_fds`] |
//! | a forked child | [`Sender::reopen`] |
//!
//! A channel behaves as a pipe does. Its messages stay while any process holds a half.
//! [`Closed`](crate::ErrorKind::Closed) comes when the last half of the other kind has been dropped
//! or has died, unless a name is still bound or a job is still out. What a sender and its clones send
//! is received in that order.
//!
//! A process that is killed or stopped at any instruction holds up no other. All members write to
//! the same memory, so they must trust each other not to rewrite a message.

// No member ever holds a lock in shared memory. Each protocol is argued in its own file:
//
// | file | job |
// |---|---|
// | `member` | who lives, and how waiters are woken |
// | `cell`, `held` | the memory of segments, long messages and jobs |
// | `pin` | cells as the memory of buffers, in this process and its forked children |
// | `writer`, `lane` | how a lane's records are committed, and how they are claimed |
// | `order` | the order between lanes, for a channel that keeps one |
// | `recovery` | what becomes of what a dead member held |
// | `half`, `waiter` | how the end is noticed, and how calls wait |

mod cell;
mod half;
mod held;
mod job;
mod lane;
mod member;
#[cfg(not(fastbox_loom))]
mod name;
mod order;
mod pin;
mod receiver;
mod recovery;
mod reservation;
mod sender;
mod waiter;
mod words;
mod writer;

pub use job::{Claim, Job};
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) use name::Connecting;
pub use receiver::Receiver;
pub use reservation::Reservation;
pub use sender::Sender;
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) use waiter::Waiter;

use crate::config::Config;
use crate::error::Result;
use half::Channel;
use member::Side;

/// A new channel without a name.
///
/// # Errors
/// `Unavailable` if `/proc` is not mounted.
pub fn channel() -> Result<(Sender, Receiver)> {
    channel_with(&Config::new())
}

/// [`channel`] with options. [`channel_capacity`](Config::channel_capacity) and
/// [`max_message`](Config::max_message) then hold for all its halves.
///
/// # Errors
/// As for [`channel`], and `InvalidInput` for a bad option.
pub fn channel_with(config: &Config) -> Result<(Sender, Receiver)> {
    let options = config.resolve()?;
    let channel = Channel::create("", &options)?;
    let [sender, receiver] = [Side::Sender, Side::Receiver].map(|it| channel.join(it, &options));
    Ok((Sender::new(sender?), Receiver::new(receiver?)))
}

//! A message that is offered again unless it is finished.

use std::fmt;
use std::ops::Deref;

use super::held::{Held, message_in};
use crate::channel::Message;
use crate::error::Result;
use crate::sys::sync::Arc;

/// A message from [`Receiver::take`](super::Receiver::take), to which it derefs.
///
/// Until [`done`](Self::done) is called the channel keeps it. If the job is dropped, as in a panic,
/// or its process dies, it is offered to all receivers again, ahead of new messages. So the work on
/// a job can be repeated, but two that live never hold it at once. A stopped process keeps its jobs.
#[derive(Debug)]
#[must_use = "a job that is dropped is offered again; call `done` when it is finished"]
pub struct Job {
    message: Message,
    claim: Claim,
}

/// The duty to finish a [`Job`], without its message.
///
/// A message of more than 8 KiB is read in the channel's memory. So if its claim is dropped, the job
/// is offered again only once the message has been dropped too.
#[must_use = "a claim that is dropped offers its job again; call `done` when that is finished"]
pub struct Claim {
    held: Arc<Held>,
    attempt: u32,
}

impl Job {
    /// The job in a cell. The message is read from there, unless the caller has it already.
    pub(super) fn new(held: Held, message: Option<Message>) -> Result<Self> {
        let held = Arc::new(held);
        let message = message.map_or_else(|| message_in(&held), Ok)?;
        Ok(Self { message, claim: Claim { attempt: held.count_attempt(), held } })
    }

    /// Finishes the job, so that no receiver gets it again.
    pub fn done(self) {
        self.claim.done();
    }

    /// How often the job has been taken, with this time. The first attempt is 1.
    ///
    /// A job that kills whoever takes it comes back for ever, unless a receiver sets it aside.
    pub fn attempt(&self) -> u32 {
        self.claim.attempt
    }

    /// The message, to keep for longer than the job, and the claim on the job.
    pub fn into_parts(self) -> (Message, Claim) {
        (self.message, self.claim)
    }
}

impl Deref for Job {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Claim {
    /// See [`Job::done`].
    pub fn done(self) {
        self.held.finish_job();
    }

    /// See [`Job::attempt`].
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}

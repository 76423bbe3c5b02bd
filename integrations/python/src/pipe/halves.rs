//! The two halves of a channel, each with its ledger.

use std::sync::Mutex;
use std::time::Duration;

use fastbox::{ErrorKind, mpmc};

use super::ledger::Ledger;
use crate::error::{Result, unless_timed_out};
use crate::fork::Creator;
use crate::pickle::{Outbox, Outgoing, with_payload};
use crate::slot::lock;

pub struct Reader {
    pub receiver: mpmc::Receiver,
    pub ledger: Ledger,
    pub creator: Creator,
    /// Clones to wait with. `select` needs one for each thread.
    #[expect(clippy::vec_box, reason = "`select` knows a source by its address")]
    idle_clones: Mutex<Vec<Box<mpmc::Receiver>>>,
}

impl Reader {
    pub fn new(receiver: mpmc::Receiver, ledger: Ledger) -> Self {
        Self { receiver, ledger, creator: Creator::current(), idle_clones: Mutex::default() }
    }

    #[inline]
    pub fn try_recv(&self) -> Result<Option<fastbox::Message>> {
        unless_timed_out(self.ledger.receive(|| self.receiver.try_recv()))
    }

    /// Waits for a message or the end, and takes nothing.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let idle = lock(&self.idle_clones).pop();
        let mut clone = idle.unwrap_or_else(|| Box::new(self.receiver.clone()));
        let waited = fastbox::select_timeout(&mut [&mut *clone], timeout);
        lock(&self.idle_clones).push(clone);
        Ok(waited.map(drop)?)
    }

    /// Writes off the messages of processes that were killed in a send or a receive.
    pub fn audit(&self) {
        self.ledger.audit(|| self.wait(Duration::ZERO).is_err_and(|failure| failure.is_timeout()));
    }
}

pub struct Writer {
    pub sender: mpmc::Sender,
    pub ledger: Ledger,
    pub outbox: Outbox,
    pub creator: Creator,
}

impl Writer {
    pub fn new(sender: mpmc::Sender, ledger: Ledger) -> Self {
        Self {
            outbox: Outbox::of_channel(sender.pool()),
            sender,
            ledger,
            creator: Creator::current(),
        }
    }

    /// Waits until the ledger has room for a message. It may time out early.
    pub fn wait_for_room(&self, timeout: Duration) -> Result<()> {
        if self.ledger.wait_for_room(timeout) { Ok(()) } else { Err(ErrorKind::TimedOut.into()) }
    }

    /// It may time out early. No wait is made under the ledger's mark.
    #[inline]
    pub fn send_timeout(&self, outgoing: &Outgoing, timeout: Duration) -> Result<()> {
        let send = || with_payload!(outgoing, |payload| self.sender.try_send(payload));
        loop {
            match self.ledger.send(send) {
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock && !timeout.is_zero() => {
                    drop(self.sender.reserve_timeout(outgoing.len, timeout)?);
                    return Ok(self.ledger.send(send).ok_or(ErrorKind::TimedOut)??);
                }
                Some(sent) => return Ok(sent?),
                None if timeout.is_zero() => return Err(ErrorKind::WouldBlock.into()),
                None => self.wait_for_room(timeout)?,
            }
        }
    }
}

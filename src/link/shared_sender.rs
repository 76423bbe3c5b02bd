//! One sender that several threads use in turn.
//!
//! A send that finds room is made under the lock. One that must wait takes the sender out and
//! releases the lock first, so that the other threads can still give up at their own deadlines.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Sender;
use crate::channel::Parts;
use crate::error::Result;
use crate::sys::Deadline;
use crate::sys::process::Creator;
use crate::tuning::MAX_TRIED_MESSAGE;

pub(crate) struct SharedSender {
    /// Empty while a thread waits in a send.
    sender: Mutex<Option<Box<Sender>>>,
    is_back: Condvar,
    creator: Creator,
}

impl SharedSender {
    pub(crate) fn new(sender: Sender) -> Self {
        let sender = Mutex::new(Some(Box::new(sender)));
        Self { sender, is_back: Condvar::new(), creator: Creator::current() }
    }

    pub(crate) fn send(&self, parts: Parts<'_>, timeout: Duration) -> Result<()> {
        // In a forked child, a thread of the parent may have held the lock.
        self.creator.check()?;
        let (mut slot, mut deadline) = (self.lock(), None);
        let (mut sender, deadline) = loop {
            if let Some(sender) = &mut *slot
                && (timeout.is_zero() || parts.contents().parts.len() <= MAX_TRIED_MESSAGE)
            {
                // An error can be ignored here: if it is permanent, the blocking send below reports
                // it.
                let sent = sender.send_within(parts, Duration::ZERO);
                if sent.is_ok() || timeout.is_zero() {
                    return sent;
                }
            }
            let deadline = *deadline.get_or_insert_with(|| Deadline::after(timeout));
            if let Some(sender) = slot.take() {
                break (sender, deadline);
            }
            deadline.check()?;
            let left = deadline.remaining().unwrap_or(Duration::MAX);
            slot = self.is_back.wait_timeout(slot, left).unwrap_or_else(PoisonError::into_inner).0;
        };
        drop(slot);
        // With a timeout of zero, the error would be `WouldBlock`.
        let left = deadline.remaining().unwrap_or(Duration::MAX).max(Duration::from_nanos(1));
        let sent = sender.send_within(parts, left);
        *self.lock() = Some(sender);
        self.is_back.notify_all();
        sent
    }

    fn lock(&self) -> MutexGuard<'_, Option<Box<Sender>>> {
        self.sender.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

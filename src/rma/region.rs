//! A region, as its owner holds it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Access, Action, Directory, Key, Memory, Op};
use crate::error::Result;
use crate::sys::process::Creator;
use crate::sys::{Deadline, Volatile};
use crate::tuning::SPIN;
use crate::wait::{self, Backoff, Waitable};

/// Memory that peers with its [`Key`] can reach, from [`Endpoint::expose`](crate::Endpoint::expose).
///
/// Peers may write it at any time, so it does not deref: the owner, too, copies and uses atomics.
/// Dropping it revokes the key at once and never waits. The memory is freed when no peer is *inside*,
/// that is, in the middle of an access.
pub struct Region {
    key: Key,
    base: Volatile,
    /// `None` only once it has been given back.
    memory: Option<Memory>,
    directory: Arc<Directory>,
    creator: Creator,
}

impl Region {
    pub(crate) fn new(directory: &Arc<Directory>, memory: Memory, access: Access) -> Result<Self> {
        let key = directory.list(&memory, access)?;
        let (base, directory) = (memory.base(), directory.clone());
        Ok(Self { key, base, memory: Some(memory), directory, creator: Creator::current() })
    }

    /// What a peer needs to reach this region.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.key.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.key.is_empty()
    }

    /// Its first byte. Make no reference to bytes that a peer may write.
    pub fn as_ptr(&self) -> *mut u8 {
        self.base.0
    }

    #[inline(always)]
    fn act(&self, offset: usize, action: Action) -> Result<u64> {
        self.creator.check()?;
        action.check(offset, (self.base.0.addr(), self.len()), Access::all())?;
        // SAFETY: just checked, and `self` keeps the memory.
        Ok(unsafe { action.apply(self.base.at(offset)) })
    }

    /// Copies bytes out, from `offset` on. The owner has every right.
    ///
    /// # Errors
    /// `OutOfBounds`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.act(offset, Action::get(into)).map(drop)
    }

    /// Copies bytes in, from `offset` on.
    ///
    /// # Errors
    /// `OutOfBounds`.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        self.act(offset, Action::put(from)).map(drop)
    }

    /// Runs an atomic on the aligned 64-bit word at `offset`.
    ///
    /// # Errors
    /// `OutOfBounds`, and `InvalidInput` if the word is misaligned.
    #[inline]
    pub fn atomic(&self, offset: usize, op: Op) -> Result<u64> {
        self.act(offset, Action::atomic(op))
    }

    /// Runs an atomic on the aligned 32-bit word at `offset`.
    ///
    /// # Errors
    /// As for [`atomic`](Self::atomic).
    #[inline]
    pub fn atomic32(&self, offset: usize, op: Op<u32>) -> Result<u32> {
        self.act(offset, Action::atomic(op)).map(|old| old as u32)
    }

    /// Zeroes a range that no peer uses.
    pub(crate) fn clear(&self, range: std::ops::Range<usize>) {
        self.memory.iter().for_each(|memory| memory.clear(range.clone()));
    }

    /// Revokes the key, waits until no peer is inside, and gives the memory back.
    ///
    /// A peer can be stopped in the middle of a put. If `timeout` passes, the region comes back in
    /// place of the memory, with its key revoked all the same. A range from
    /// [`expose_raw`](crate::Endpoint::expose_raw) stays its caller's, and empty memory comes back.
    ///
    /// # Errors
    /// The region itself, if a peer is still inside after `timeout`.
    #[allow(clippy::result_large_err, reason = "the caller needs the region back, and it is rare")]
    pub fn revoke(mut self, timeout: Duration) -> Result<Memory, Self> {
        if self.creator.is_forked() {
            return Err(self);
        }
        let (directory, slot) = (&*self.directory, self.key.slot());
        directory.unlist(slot);
        let mut revocation = Revocation { directory, slot, backoff: Backoff::new(SPIN) };
        let vacated = wait::block(&mut revocation, timeout, |it| Ok(it.has_events().then_some(())));
        let freed = vacated.map(|()| directory.free(slot));
        self.memory.take_if(|_| freed.is_ok()).map(Memory::returned).ok_or(self)
    }
}

/// The wait for the last peer to leave a region.
struct Revocation<'a> {
    directory: &'a Directory,
    slot: usize,
    backoff: Backoff,
}

impl Waitable for Revocation<'_> {
    fn arm(&mut self) -> Deadline {
        // A peer sends no wake-up when it leaves, since that would cost every put a second fence. So
        // this polls.
        Deadline::retry()
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }

    fn has_events(&mut self) -> bool {
        self.directory.is_vacant(self.slot)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take().filter(|_| !self.creator.is_forked()) {
            self.directory.unlist(self.key.slot());
            self.directory.free_later(self.key.slot(), memory);
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("key", &self.key).finish_non_exhaustive()
    }
}

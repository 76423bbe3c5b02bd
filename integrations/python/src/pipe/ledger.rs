//! Counts a channel's messages, for `maxsize`, `qsize` and `join`.
//!
//! A message is counted as sent just before its send, and as received just after its receive. A process
//! that is killed in between leaves a message counted that is not in the channel. An *audit* writes
//! those off, so that a bounded queue gets its room back and `join` returns.
//!
//! A thread holds a *mark* during those two steps. That is one of many robust mutexes, and nobody ever
//! waits for one. An audit reads the counts, and sees in this order that no living thread has a mark,
//! that the channel is empty, that still none has a mark, and that no more have been received. By then
//! each message that it counted as sent is either counted as received, or lost. Counts only grow, and
//! every access is sequentially consistent (`SYNC: ledger`).

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use memmap2::MmapRaw;

use super::doorbell::Doorbell;
use super::sync::{Event, Locked, RobustMutex};
use crate::error::{Failure, Result};
use crate::shared_file;

/// If all are taken by threads that are stopped, the next thread goes without.
const MARKS: usize = 61;

#[repr(C, align(128))]
struct Count(AtomicU64);

impl Count {
    #[inline]
    fn get(&self) -> u64 {
        self.0.load(SeqCst) // SYNC: ledger
    }

    #[inline]
    fn add_one(&self) {
        self.0.fetch_add(1, SeqCst); // SYNC: ledger
    }

    #[inline]
    fn add_one_if(&self, is_allowed: impl Fn(u64) -> bool) -> bool {
        let next = |count: u64| is_allowed(count).then(|| count + 1);
        self.0.fetch_update(SeqCst, SeqCst, next).is_ok() // SYNC: ledger
    }
}

#[repr(C)]
struct Shared {
    sent: Count,
    received: Count,
    /// The calls of `task_done`.
    finished: Count,
    lost: Count,
    /// The most messages in the channel. It never changes.
    limit: Count,
    room: Event,
    all_finished: Event,
    doorbell: Doorbell,
    marks: [RobustMutex; MARKS],
}

/// One process's access to the counts of one direction of a pipe.
pub struct Ledger {
    mapping: Arc<MmapRaw>,
    pub direction: usize,
    /// Processes start at different marks, so that each keeps its cache line.
    first_mark: usize,
    /// At most the messages that are gone. It spares senders the receivers' cache line, and any old
    /// value is right, so Relaxed is enough.
    known_gone: AtomicU64,
}

impl Ledger {
    /// A file with the ledgers of both directions.
    pub fn create_file(limit: u64) -> Result<File> {
        let file = shared_file::create("fastbox-ledger", 2 * size_of::<Shared>())?;
        let mapping = Self::map(&file)?;
        for ledger in [0, 1].map(|direction| Self::new(&mapping, direction)) {
            let shared = ledger.shared();
            shared.limit.0.store(limit, SeqCst); // SYNC: ledger
            for mutex in shared.marks.iter().chain([&shared.doorbell.mutex]) {
                // SAFETY: the file is new.
                unsafe { mutex.initialize()? };
            }
        }
        Ok(file)
    }

    pub fn map(file: &File) -> Result<Arc<MmapRaw>> {
        let mapping = shared_file::map(file)?;
        if mapping.len() != 2 * size_of::<Shared>() {
            return Err(Failure::invalid("a pipe was made by another version of fastbox; use one"));
        }
        Ok(Arc::new(mapping))
    }

    /// `mapping` is from [`map`](Self::map).
    pub fn new(mapping: &Arc<MmapRaw>, direction: usize) -> Self {
        let first_mark = std::process::id() as usize % MARKS;
        Self {
            mapping: mapping.clone(),
            direction: direction % 2,
            first_mark,
            known_gone: 0.into(),
        }
    }

    pub fn reopen(&self) -> Self {
        Self::new(&self.mapping, self.direction)
    }

    #[inline]
    fn shared(&self) -> &Shared {
        // SAFETY: the mapping has two of them, and all their fields are made for sharing.
        unsafe { &*self.mapping.as_ptr().cast::<Shared>().add(self.direction) }
    }

    #[inline]
    pub fn doorbell(&self) -> &Doorbell {
        &self.shared().doorbell
    }

    #[inline]
    fn mark(&self) -> Option<Locked<'_>> {
        let (earlier, later) = self.shared().marks.split_at(self.first_mark);
        later.iter().chain(earlier).find_map(RobustMutex::try_lock)
    }

    fn gone(&self) -> u64 {
        self.shared().received.get() + self.shared().lost.get()
    }

    pub fn len(&self) -> u64 {
        let gone = self.gone();
        self.shared().sent.get().saturating_sub(gone).min(self.shared().limit.get())
    }

    #[inline]
    fn has_room_after(&self, sent: u64) -> bool {
        let fits = |gone| sent.saturating_sub(gone) < self.shared().limit.get();
        fits(self.known_gone.load(Relaxed)) || {
            let gone = self.gone();
            self.known_gone.store(gone, Relaxed);
            fits(gone)
        }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.has_room_after(self.shared().sent.get())
    }

    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        self.shared().room.wait(timeout, || self.has_room())
    }

    /// Counts a send that does not wait. `None` if the channel has its most messages.
    #[inline]
    pub fn send(&self, send: impl FnOnce() -> fastbox::Result<()>) -> Option<fastbox::Result<()>> {
        let (shared, _mark) = (self.shared(), self.mark());
        shared.sent.add_one_if(|sent| self.has_room_after(sent)).then(|| {
            send().inspect_err(|_| {
                shared.received.add_one();
                shared.finished.add_one();
            })
        })
    }

    /// Counts a receive that does not wait.
    #[inline]
    pub fn receive<T>(&self, receive: impl FnOnce() -> fastbox::Result<T>) -> fastbox::Result<T> {
        let (shared, _mark) = (self.shared(), self.mark());
        receive().inspect(|_| {
            shared.received.add_one();
            shared.room.notify();
        })
    }

    pub fn audit(&self, is_empty: impl FnOnce() -> bool) {
        let shared = self.shared();
        let (received, sent) = (shared.received.get(), shared.sent.get());
        let missing = sent.saturating_sub(received);
        let is_quiet = || shared.marks.iter().all(|mark| mark.try_lock().is_some());
        if missing > shared.lost.get()
            && is_quiet()
            && is_empty()
            && is_quiet()
            && shared.received.get() == received
        {
            shared.lost.0.fetch_max(missing, SeqCst); // SYNC: ledger
        }
    }

    /// Counts a `task_done`, unless all tasks are done.
    pub fn finish_task(&self) -> bool {
        let shared = self.shared();
        let is_counted =
            shared.finished.add_one_if(|done| done + shared.lost.get() < shared.sent.get());
        if self.is_finished() {
            shared.all_finished.notify();
        }
        is_counted
    }

    pub fn is_finished(&self) -> bool {
        self.shared().finished.get() + self.shared().lost.get() >= self.shared().sent.get()
    }

    pub fn wait_until_finished(&self, timeout: Duration) -> bool {
        self.shared().all_finished.wait(timeout, || self.is_finished())
    }
}

//! The memory behind a buffer, which all its clones, slices and loans share.

use std::any::Any;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Store;
use super::loan::Borrowed;
use super::space::{Extent, Space};
use crate::error::Result;
use crate::memory::PrivateCopy;
use crate::sys::{FileId, Mapping};

pub(super) struct Block {
    pub(super) memory: Memory,
    /// Another process may read it, so it cannot become writable. This is read only through the
    /// last handle, which the `Arc` orders, so Relaxed is enough.
    is_shared: AtomicBool,
}

pub(super) enum Memory {
    /// In a pool of this process.
    Pooled(Allocation),
    /// In a pool of another process.
    Borrowed(Borrowed),
    /// Where no other process reaches it. It is sent as a copy.
    Private(PrivateCopy),
    /// In the file of an mpmc channel. It is sent anywhere else as a copy.
    Channel(Box<dyn ChannelMemory>),
}

/// A piece of an mpmc channel's file, which nobody else writes until this is dropped or sent.
pub(crate) trait ChannelMemory: Any + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// A writable mapping that has the piece in it.
    fn mapping(&self) -> &Mapping;

    /// Fails in a forked child if another process may be writing the bytes.
    fn check_owner(&self) -> Result<()>;

    /// Returns whether no other process can read the bytes, so that they may be written.
    fn make_writable(&mut self) -> bool;
}

impl Block {
    pub(super) fn new(memory: Memory) -> Self {
        Self { memory, is_shared: false.into() }
    }

    #[inline]
    pub(super) fn mark_shared(&self) {
        self.is_shared.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Relaxed)
    }

    /// Keeps a pool's memory from ever being used again, since a borrower may read it for ever.
    pub(super) fn abandon(&self) {
        if let Memory::Pooled(allocation) = &self.memory {
            allocation.is_abandoned.store(true, Ordering::Relaxed);
            allocation.extent.chunk.abandon();
        }
    }

    /// Whether it holds this range of this file, with fewer than `hops` earlier borrowers.
    pub(super) fn holds(&self, file: FileId, range: &Range<usize>, hops: usize) -> bool {
        let own = match &self.memory {
            Memory::Pooled(Allocation { extent, .. }) => {
                extent.chunk.export.is_of(file).then(|| extent.range.clone())
            }
            Memory::Borrowed(borrowed) => borrowed.range_in(file, hops),
            Memory::Private(_) | Memory::Channel(_) => None,
        };
        own.is_some_and(|own| own.start <= range.start && range.end <= own.end)
    }
}

/// An extent of a pool, which is free again when this is dropped.
pub(super) struct Allocation {
    pub(super) extent: Extent,
    pub(super) store: Arc<Store>,
    /// Read only by `drop`, which the `Arc` orders, so Relaxed is enough.
    is_abandoned: AtomicBool,
}

impl Allocation {
    pub(super) fn new(extent: Extent, store: Arc<Store>) -> Self {
        Self { extent, store, is_abandoned: false.into() }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.store.creator.is_forked() {
            let end = if *self.is_abandoned.get_mut() { Space::abandon } else { Space::free };
            self.store.change(|space| end(space, &mut self.extent));
        }
    }
}

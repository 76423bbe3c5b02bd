//! A pool's buffers: one that is being written, and one that is frozen.

use std::fmt;
use std::ops::{Bound, Deref, DerefMut, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use super::{Block, Borrower, Chunk, Pool, Ticket};
use crate::error::Result;
use crate::sys::{Descriptor, sync};
use crate::tuning::BUFFER_PREFETCH;
use crate::wire::LINE;
use crate::wire::alignment::Alignment;

/// A buffer of a [`Pool`] that only this handle can reach. [`freeze`](Self::freeze) it to send it.
///
/// A forked child may drop one that it inherits, but must not touch its bytes: see [`Buf`].
pub struct BufMut {
    block: Block,
    pool: Pool,
    len: usize,
    align: usize,
}

impl BufMut {
    pub(super) fn new(block: Block, pool: Pool, len: usize, align: usize) -> Self {
        Self { block, pool, len, align }
    }

    /// Ends the writing, so that the buffer can be lent.
    pub fn freeze(self) -> Buf {
        let start = self.block.extent.range.start;
        let (range, align) = (start..start + self.len, self.align);
        Buf { block: sync::Arc::new(self.block), pool: self.pool, range, align }
    }

    /// Changes the length, and keeps the contents and the alignment. New bytes are not cleared.
    ///
    /// A buffer that cannot grow where it lies moves, which may wait like [`Pool::alloc`]. Only
    /// the growth counts against the pool's limit.
    ///
    /// # Errors
    /// As for [`Pool::alloc`]. The buffer is then as it was.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        self.resize_within(len, self.pool.timeout())
    }

    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    pub(crate) fn is_from(&self, pool: &Pool) -> bool {
        Arc::ptr_eq(&self.pool.0, &pool.0)
    }

    pub(crate) fn resize_within(&mut self, len: usize, timeout: Duration) -> Result<()> {
        let size = self.pool.size_for(len)?;
        let Block { extent, store, .. } = &mut self.block;
        match size.checked_sub(extent.range.len()) {
            Some(0) => {}
            None => store.change(|space| space.shrink(extent, extent.range.start + size)),
            Some(more) if store.change(|space| space.extend(extent, more)) => {}
            Some(more) => {
                let mut larger = self.pool.alloc_within(len, self.align, size - more, timeout)?;
                larger[..self.len].copy_from_slice(self);
                *self = larger;
            }
        }
        self.len = len;
        Ok(())
    }

    pub(crate) fn chunk(&self) -> &Arc<Chunk> {
        &self.block.extent.chunk
    }
}

impl Deref for BufMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: only this handle writes the block.
        unsafe { self.chunk().mapping.slice(self.block.extent.range.start, self.len) }
    }
}

impl DerefMut for BufMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: only this handle reaches the block, and every earlier loan of it has ended.
        unsafe { self.chunk().mapping.slice_mut(self.block.extent.range.start, self.len) }
    }
}

/// A frozen buffer of a [`Pool`], or a part of one. Sending it lends it, to any number of peers.
///
/// Clones and slices share the memory, which goes back to the pool after the last of them and the
/// last loan.
///
/// A forked child does not inherit the memory. It may drop an inherited buffer, and sending one
/// fails with [`Forked`](crate::ErrorKind::Forked). It must not touch the bytes: that faults, or
/// reaches whatever the child has mapped there since.
#[derive(Clone)]
pub struct Buf {
    block: sync::Arc<Block>,
    pool: Pool,
    /// Within the chunk.
    range: Range<usize>,
    /// What the whole buffer was allocated with.
    align: usize,
}

impl Buf {
    /// A part of this buffer, without a copy. One that does not start at a multiple of 8 is copied
    /// when it is sent.
    ///
    /// # Panics
    /// If the range is out of bounds, as a slice would.
    #[must_use]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let bounds: (Bound<usize>, Bound<usize>) =
            (range.start_bound().cloned(), range.end_bound().cloned());
        let part = &self[..][bounds];
        let start = self.range.start + (part.as_ptr().addr() - self.as_ptr().addr());
        Self { range: start..start + part.len(), ..self.clone() }
    }

    #[inline]
    pub(crate) fn chunk(&self) -> &Arc<Chunk> {
        &self.block.extent.chunk
    }

    pub(crate) fn offset(&self) -> usize {
        self.range.start
    }

    /// The alignment that a copy is to keep. What the offset has beyond it by chance does not
    /// count, since each copy would pay for that with padding.
    #[inline]
    pub(crate) fn alignment(&self) -> Alignment {
        Alignment::of_offset(self.range.start | self.align)
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.range.len()
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline]
    pub(crate) fn check_owner(&self) -> Result<()> {
        self.block.store.creator.check()
    }

    /// What a borrower needs: the chunk, and the doorbell of a pool that may wait for a return.
    pub(crate) fn descriptors(&self) -> Vec<&Descriptor> {
        let bell = self.block.store.bell.as_ref().map(|(_, bell)| bell.descriptor());
        [self.chunk().file.descriptor()].into_iter().chain(bell).collect()
    }

    /// Prefetches the memory after this buffer for writing, since the next one is likely to lie
    /// there.
    pub(crate) fn prepare_next(&self) {
        let Range { start, end } = self.block.extent.range;
        for line in (end..end + (end - start).min(BUFFER_PREFETCH)).step_by(LINE) {
            self.chunk().mapping.line(line).fetch_for_write();
        }
    }

    /// Keeps the memory until the loan ends.
    pub(crate) fn record_loan(&self, borrower: &Arc<Borrower>, ticket: Ticket) {
        self.pool.record_loan(borrower, ticket, self.block.clone());
    }
}

impl Deref for Buf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: a frozen block is not written until its last handle is gone.
        unsafe { self.chunk().mapping.slice(self.range.start, self.range.len()) }
    }
}

impl From<BufMut> for Buf {
    fn from(buffer: BufMut) -> Self {
        buffer.freeze()
    }
}

impl AsMut<[u8]> for BufMut {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Buf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buf").field("len", &self.range.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for BufMut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufMut").field("len", &self.len).finish_non_exhaustive()
    }
}

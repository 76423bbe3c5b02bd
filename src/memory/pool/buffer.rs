//! Buffers: one that is being written, and one that is frozen.

use std::fmt;
use std::ops::{Bound, Deref, DerefMut, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use super::block::{Allocation, Block, ChannelMemory, Memory};
use super::export::{Owner, SentChunk};
use super::space::Extent;
use super::{Borrower, Chunk, Handover, Pool, Ticket};
use crate::error::Result;
use crate::memory::PrivateCopy;
use crate::sys::{Descriptor, sync};
use crate::tuning::BUFFER_PREFETCH;
use crate::wire::LINE;
use crate::wire::alignment::Alignment;
use crate::wire::loan::Origin;

/// A buffer of a [`Pool`] that only this handle can reach. [`freeze`](Self::freeze) it to send it.
///
/// A forked child may drop one that it inherits, but must not touch its bytes: see [`Buf`].
pub struct BufMut(Buf);

impl BufMut {
    /// Nothing else, in any process, reaches the bytes of `buffer`.
    pub(super) fn new(buffer: Buf) -> Self {
        Self(buffer)
    }

    /// Ends the writing, so that the buffer can be lent.
    pub fn freeze(self) -> Buf {
        self.0
    }

    /// Gives up the buffer, so that one peer can go on writing it.
    pub fn into_handover(self) -> Handover {
        Handover::new(self.0)
    }

    /// Changes the length, and keeps the contents and the alignment. New bytes are not cleared.
    ///
    /// A buffer that cannot grow where it lies moves, which may wait like [`Pool::alloc`]. Only
    /// the growth counts against the pool's limit. One that was received moves to this process's own
    /// memory when it grows, and is sent as a copy from then on.
    ///
    /// # Errors
    /// As for [`Pool::alloc`]. The buffer is then as it was.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        self.resize_within(len, self.0.pool.as_ref().map_or(Duration::MAX, Pool::timeout))
    }

    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    pub(crate) fn is_from(&self, pool: &Pool) -> bool {
        self.0.pool.as_ref().is_some_and(|own| Arc::ptr_eq(&own.0, &pool.0))
    }

    pub(crate) fn resize_within(&mut self, len: usize, timeout: Duration) -> Result<()> {
        let Buf { block, pool, range, align } = &mut self.0;
        let (Memory::Pooled(Allocation { extent, .. }), Some(pool)) = (&block.memory, pool) else {
            return self.resize_by_copy(len);
        };
        // What lies before the buffer in its extent was sliced off.
        let (old_size, skipped) = (extent.range.len(), range.start - extent.range.start);
        let size = pool.size_for(len.saturating_add(skipped))?;
        let is_resized = size == old_size
            || match sync::Arc::get_mut(block).map(|block| &mut block.memory) {
                Some(Memory::Pooled(Allocation { extent, store, .. })) => store.change(|space| {
                    if size < old_size {
                        space.shrink(extent, extent.range.start + size);
                    }
                    size < old_size || space.extend(extent, size - old_size)
                }),
                // A ledger still has the block, after a handover that failed.
                _ => size < old_size,
            };
        if is_resized {
            range.end = range.start + len;
        } else {
            let mut larger = pool.alloc_within(len, *align, old_size, timeout)?;
            larger[..self.len()].copy_from_slice(self);
            *self = larger;
        }
        Ok(())
    }

    /// For a buffer that cannot grow where it lies.
    fn resize_by_copy(&mut self, len: usize) -> Result<()> {
        if len <= self.0.size() {
            self.0.range.end = self.0.range.start + len;
        } else if let (Memory::Channel(_), Some(pool)) = (&self.0.block.memory, &self.0.pool) {
            let mut larger = pool.alloc_aligned(len, self.0.align)?;
            larger[..self.len()].copy_from_slice(self);
            *self = larger;
        } else {
            let copy = PrivateCopy::padded(self, len.min(isize::MAX as usize), self.0.alignment())?;
            self.0 = Buf::private(copy);
        }
        Ok(())
    }

    /// Cloning the result would let the bytes be read while they are written.
    pub(crate) fn as_buf(&self) -> &Buf {
        &self.0
    }

    /// The chunk of a buffer that a pool has just given out.
    pub(crate) fn chunk(&self) -> &Arc<Chunk> {
        self.0.chunk().expect("the buffer is from a pool of this process")
    }
}

impl Deref for BufMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0.block.memory {
            // SAFETY: only this handle writes the block.
            Memory::Borrowed(borrowed) => unsafe {
                borrowed.writable().slice(self.0.range.start, self.0.size())
            },
            _ => &self.0,
        }
    }
}

impl DerefMut for BufMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Buf { block, range, .. } = &mut self.0;
        if let Memory::Private(_) = block.memory {
            return match sync::Arc::get_mut(block).map(|block| &mut block.memory) {
                Some(Memory::Private(copy)) => &mut copy.body_mut()[range.clone()],
                _ => unreachable!("private memory is never lent, so it has no other handle"),
            };
        }
        let mapping = match &block.memory {
            Memory::Pooled(allocation) => &allocation.extent.chunk.mapping,
            Memory::Borrowed(borrowed) => borrowed.writable(),
            Memory::Channel(memory) => memory.mapping(),
            Memory::Private(_) => unreachable!("it is handled above"),
        };
        // SAFETY: only this handle reaches the block, and every earlier reader of it has finished.
        unsafe { mapping.slice_mut(range.start, range.len()) }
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
///
/// A buffer from [`Message::into_buf`](crate::Message::into_buf) or
/// [`take_bufs`](crate::Message::take_bufs) is the exception: a child can go on reading it, and
/// sends it as a copy. If it has been [made writable](Self::try_into_mut), or is from a
/// [channel's pool](crate::mpmc::Sender::pool), the child shares its memory with whoever writes it.
/// That memory stays mapped and is not reused, but only raw pointers may reach it.
#[derive(Clone)]
pub struct Buf {
    block: sync::Arc<Block>,
    /// The pool of this process that the memory belongs to.
    pool: Option<Pool>,
    /// Within the chunk, or the private copy.
    range: Range<usize>,
    /// What the whole buffer was allocated with.
    align: usize,
}

impl Buf {
    pub(super) fn new(block: Block, pool: Option<Pool>, range: Range<usize>, align: usize) -> Self {
        Self { block: sync::Arc::new(block), pool, range, align }
    }

    /// The body of a copy, as a buffer.
    pub(crate) fn private(copy: PrivateCopy) -> Self {
        let (_, body, alignment) = copy.parts();
        let range = 0..body.len();
        Self::new(Block::new(Memory::Private(copy)), None, range, alignment.bytes())
    }

    /// This range of the mapping of `memory`, as a buffer.
    pub(crate) fn in_channel(
        memory: impl ChannelMemory,
        range: Range<usize>,
        align: usize,
    ) -> Self {
        Self::new(Block::new(Memory::Channel(Box::new(memory))), None, range, align)
    }

    pub(super) fn with_pool(self, pool: &Pool) -> Self {
        Self { pool: Some(pool.clone()), ..self }
    }

    pub(crate) fn channel_memory(&self) -> Option<&dyn ChannelMemory> {
        if let Memory::Channel(memory) = &self.block.memory { Some(&**memory) } else { None }
    }

    /// Makes the buffer writable, if nobody else can read it. That is so for one that was
    /// [handed over](crate::Handover), arrived as a copy, or has never been sent.
    ///
    /// # Errors
    /// The buffer itself, if it has a clone, is or was on loan, or a forked child that inherited it
    /// may still read it. That includes a child that any thread has forked, until it calls `exec`.
    /// Also if there is no address space left to map it for writing.
    pub fn try_into_mut(mut self) -> Result<BufMut, Self> {
        let is_writable = sync::Arc::get_mut(&mut self.block).is_some_and(|block| {
            !block.is_shared()
                && match &mut block.memory {
                    Memory::Pooled(allocation) => !allocation.store.creator.is_forked(),
                    Memory::Borrowed(borrowed) => borrowed.make_writable(),
                    Memory::Private(_) => true,
                    Memory::Channel(memory) => memory.make_writable(),
                }
        });
        if is_writable { Ok(BufMut(self)) } else { Err(self) }
    }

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

    /// The block that is lent when this is sent. After a circle, that is an earlier one.
    #[inline]
    fn lent_block(&self) -> &sync::Arc<Block> {
        match &self.block.memory {
            Memory::Borrowed(borrowed) => borrowed.earlier().unwrap_or(&self.block),
            _ => &self.block,
        }
    }

    /// Its chunk, if that is of a pool of this process.
    #[inline]
    pub(crate) fn chunk(&self) -> Option<&Arc<Chunk>> {
        match &self.lent_block().memory {
            Memory::Pooled(allocation) => Some(&allocation.extent.chunk),
            _ => None,
        }
    }

    /// Its pool, if that is of this process and the buffer has not come back from a peer.
    pub(crate) fn own_pool(&self) -> Option<&Pool> {
        self.pool.as_ref().filter(|_| matches!(self.block.memory, Memory::Pooled(_)))
    }

    /// The name of the file that it is lent from, or `None` if it has to be copied.
    #[inline]
    pub(crate) fn chunk_serial(&self) -> Option<u64> {
        match &self.lent_block().memory {
            _ if !self.range.start.is_multiple_of(8) => None,
            Memory::Pooled(Allocation { extent, store, .. }) => {
                (!store.creator.is_forked()).then(|| extent.chunk.export.serial())
            }
            Memory::Borrowed(borrowed) => borrowed.view().onward_serial(),
            Memory::Private(_) | Memory::Channel(_) => None,
        }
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

    /// Fails in a forked child that cannot read the bytes.
    #[inline]
    pub(crate) fn check_owner(&self) -> Result<()> {
        match &self.block.memory {
            Memory::Pooled(allocation) => allocation.store.creator.check(),
            Memory::Borrowed(borrowed) => borrowed.check_owner(),
            Memory::Private(_) => Ok(()),
            Memory::Channel(memory) => memory.check_owner(),
        }
    }

    /// What a borrower needs: the chunk, then a doorbell if anybody may wait for a return, and then
    /// the keepers of earlier borrowers.
    pub(crate) fn descriptors(&self) -> Result<Vec<&Descriptor>> {
        match &self.lent_block().memory {
            Memory::Pooled(Allocation { extent, store, .. }) => {
                let bell = store.bell.as_ref().map(|(_, bell)| bell.descriptor());
                Ok([extent.chunk.descriptor()].into_iter().chain(bell).collect())
            }
            Memory::Borrowed(borrowed) => borrowed.view().descriptors(),
            _ => unreachable!("it has no chunk"),
        }
    }

    /// Notes that a peer has been sent the [descriptors](Self::descriptors).
    pub(crate) fn note_sent(&self, to: &Arc<Borrower>) -> SentChunk {
        match (&self.lent_block().memory, &self.pool) {
            (Memory::Pooled(Allocation { extent: Extent { chunk, .. }, .. }), Some(pool)) => {
                chunk.export.note_sent(chunk.descriptor(), Owner::Pool(pool.downgrade()))
            }
            (Memory::Borrowed(borrowed), _) => borrowed.view().note_sent(to),
            _ => unreachable!("it has no chunk"),
        }
    }

    /// Prefetches the memory after this buffer for writing, since the next one is likely to lie there.
    pub(crate) fn prepare_next(&self) {
        if let Memory::Pooled(Allocation { extent, .. }) = &self.block.memory {
            let Range { start, end } = extent.range;
            for line in (end..end + (end - start).min(BUFFER_PREFETCH)).step_by(LINE) {
                extent.chunk.mapping.line(line).fetch_for_write();
            }
        }
    }

    /// Keeps the memory until the loan ends. The borrower has been sent the descriptors.
    pub(crate) fn record_loan(&self, to: &Arc<Borrower>, ticket: Ticket, origin: Origin) {
        if origin != Origin::Handover {
            self.block.mark_shared();
        }
        let block = self.lent_block();
        match (&block.memory, &self.pool) {
            (Memory::Borrowed(borrowed), _) => {
                let relay = borrowed.view().relay().expect("its bell was among the descriptors");
                relay.record_loan(to, ticket, block.clone());
            }
            (_, Some(pool)) => pool.record_loan(to, ticket, block.clone()),
            _ => unreachable!("it has no chunk"),
        }
    }
}

impl Deref for Buf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let mapping = match &self.block.memory {
            Memory::Pooled(allocation) => &allocation.extent.chunk.mapping,
            Memory::Borrowed(borrowed) => borrowed.view().mapping(),
            Memory::Channel(memory) => memory.mapping(),
            Memory::Private(copy) => return &copy.parts().1[self.range.clone()],
        };
        // SAFETY: a frozen block is not written until its last handle is gone.
        unsafe { mapping.slice(self.range.start, self.range.len()) }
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
        f.debug_struct("BufMut").field("len", &self.0.size()).finish_non_exhaustive()
    }
}

//! Shared memory for messages that must be taken whole and do not fit the FIFO.
//!
//! A pool makes repeated messages quick, since its pages stay. But only a call on this side could
//! give them back, so no more than [`SPILL_RESERVE`] bytes of it are ever touched. Any other
//! message gets a file of its own. This side closes that after the send, and so the kernel frees it
//! when the receiver drops the message.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use crate::error::Result;
use crate::memory::{BufMut, Chunk, Pool};
use crate::sys::{Descriptor, Mapping, SharedFile, page_size};
use crate::tuning::SPILL_RESERVE;
use crate::wire::alignment::Alignment;
use crate::wire::capabilities::Capabilities;

/// The memory of one message.
pub(crate) struct MessageFile {
    file: SharedFile,
    mapping: Mapping,
    len: usize,
}

impl MessageFile {
    pub(super) fn descriptor(&self) -> &Descriptor {
        self.file.descriptor()
    }
}

/// The memory for one copy. It derefs to as many bytes as were asked for.
pub(crate) enum SpillBuffer {
    Pooled(BufMut),
    /// This is the only handle through which the bytes are reached.
    File(Arc<MessageFile>),
}

impl Deref for SpillBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Pooled(buffer) => buffer,
            // SAFETY: only this handle writes the file.
            Self::File(file) => unsafe { file.mapping.slice(0, file.len) },
        }
    }
}

impl DerefMut for SpillBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pooled(buffer) => buffer,
            // SAFETY: only this handle reaches the bytes, and it is dropped once they are sent.
            Self::File(file) => unsafe { file.mapping.slice_mut(0, file.len) },
        }
    }
}

pub(super) struct Spill {
    /// Only this peer sees it.
    pool: Option<Pool>,
    /// The pool's chunks, and how far into each a buffer has reached.
    touched: Vec<(Weak<Chunk>, usize)>,
    reserve: usize,
    last_file: Weak<MessageFile>,
    /// It was used since the last call of `take_busy`.
    is_busy: bool,
}

impl Spill {
    pub(super) fn new(peer: Capabilities) -> Self {
        // An older peer keeps every file mapped, so a file for each message would be worse.
        let reserve = if peer.contains(Capabilities::COPIES) { SPILL_RESERVE } else { usize::MAX };
        Self { pool: None, touched: Vec::new(), reserve, last_file: Weak::new(), is_busy: false }
    }

    pub(super) fn alloc(&mut self, len: usize, alignment: Alignment) -> Result<SpillBuffer> {
        self.is_busy = true;
        if let Some(buffer) = self.alloc_in_reserve(len, alignment)? {
            return Ok(SpillBuffer::Pooled(buffer));
        }
        let size = len.max(1).next_multiple_of(page_size());
        let file = SharedFile::create(c"fastbox-message", size, None)?;
        let file = Arc::new(MessageFile { mapping: file.map_writable()?, file, len });
        self.last_file = Arc::downgrade(&file);
        Ok(SpillBuffer::File(file))
    }

    fn alloc_in_reserve(&mut self, len: usize, alignment: Alignment) -> Result<Option<BufMut>> {
        if len > self.reserve {
            return Ok(None);
        }
        let pool = self.pool.take().map_or_else(Pool::plain, Ok)?;
        let buffer = self.pool.insert(pool).alloc_aligned(len, alignment.bytes())?;
        if self.admits(&buffer) {
            return Ok(Some(buffer));
        }
        drop(buffer);
        // Messages of other sizes have spread over the reserve, so the next one starts afresh.
        self.release_if_unused();
        Ok(None)
    }

    /// Counts a new buffer's pages as touched, if they all lie within the reserve.
    fn admits(&mut self, buffer: &BufMut) -> bool {
        self.touched.retain(|(chunk, _)| chunk.strong_count() > 0);
        let chunk = buffer.chunk();
        let index = self.position(chunk).unwrap_or_else(|| {
            self.touched.push((Arc::downgrade(chunk), 0));
            self.touched.len() - 1
        });
        let end = chunk.offset_of(buffer.as_ptr_range().end);
        let growth = end.saturating_sub(self.touched[index].1);
        let total: usize = self.touched.iter().map(|(_, reach)| reach).sum();
        let fits = total + growth <= self.reserve;
        if fits {
            self.touched[index].1 += growth;
        }
        fits
    }

    fn position(&self, chunk: &Arc<Chunk>) -> Option<usize> {
        self.touched.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(chunk))
    }

    /// Whether a buffer in this chunk is a copy, and not the user's own.
    #[inline]
    pub(super) fn owns(&self, chunk: &Arc<Chunk>) -> bool {
        self.position(chunk).is_some()
    }

    /// The file of a reservation, if the bytes are its start.
    pub(super) fn file_at(&self, bytes: &[u8]) -> Option<Arc<MessageFile>> {
        self.last_file
            .upgrade()
            .filter(|file| file.mapping.at(0, 0).addr() == bytes.as_ptr().addr())
    }

    pub(super) fn has_pool(&self) -> bool {
        self.pool.is_some()
    }

    /// Returns whether it was used since the last such call.
    pub(super) fn take_busy(&mut self) -> bool {
        std::mem::take(&mut self.is_busy)
    }

    pub(super) fn release_if_unused(&mut self) {
        if self.pool.as_ref().is_some_and(|pool| pool.stats().buffers() == 0) {
            self.release();
        }
    }

    pub(super) fn release(&mut self) {
        (self.pool, self.touched) = (None, Vec::new());
    }
}

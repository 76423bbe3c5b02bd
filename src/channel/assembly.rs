//! Messages in the receiver's own memory.

use std::mem::MaybeUninit;

use crate::error::{Error, ErrorKind, Result};
use crate::sys::cpu;
use crate::wire::alignment::Alignment;

/// A whole message: a gap that aligns the body, the header, padding to a multiple of 8, and the body.
pub(super) struct Heap {
    /// Empty as a `Vec`. The bytes lie in its spare capacity, which is never cleared.
    words: Vec<u64>,
    gap: u32,
    pub(super) alignment: Alignment,
    header_len: usize,
    body_len: usize,
}

impl Heap {
    pub(super) fn copy_of(header: &[u8], body: &[u8], alignment: Alignment) -> Result<Self> {
        let mut assembly = Assembly::new(header.len(), body.len(), alignment)?;
        assembly.push(header);
        assembly.push(body);
        Ok(assembly.finish())
    }

    fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        let offset = self.gap as usize + offset;
        // SAFETY: `Assembly::finish` hands out only a heap whose header and body are written.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast::<u8>().add(offset), len) }
    }

    #[inline]
    pub(super) fn header(&self) -> &[u8] {
        self.bytes(0, self.header_len)
    }

    #[inline]
    pub(super) fn body(&self) -> &[u8] {
        self.bytes(self.header_len.next_multiple_of(8), self.body_len)
    }
}

/// A message that arrives in pieces. Until it is whole, the padding comes first.
pub(super) struct Assembly {
    heap: Heap,
    filled: usize,
}

impl Assembly {
    /// The two lengths add up to at most `isize::MAX`.
    pub(super) fn new(header_len: usize, body_len: usize, alignment: Alignment) -> Result<Self> {
        let (mut words, mask) = (Vec::<u64>::new(), alignment.bytes() - 1);
        words.try_reserve_exact(mask / 8 + header_len.div_ceil(8) + body_len.div_ceil(8)).map_err(|_| {
            Error::new(
                ErrorKind::LimitReached,
                format_args!(
                    "no memory for a message of {body_len} bytes; it stays, so free some memory or \
                     raise RLIMIT_AS (ulimit -v) or, after mlockall, RLIMIT_MEMLOCK (ulimit -l), \
                     and receive again"
                ),
            )
        })?;
        let gap = (words.as_ptr().addr() + header_len.next_multiple_of(8)).wrapping_neg() & mask;
        Ok(Self {
            heap: Heap { words, gap: gap as u32, alignment, header_len, body_len },
            filled: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.heap.header_len + self.heap.body_len
    }

    pub(super) fn missing(&self) -> usize {
        self.len() - self.filled
    }

    fn padding(&self) -> usize {
        self.heap.header_len.next_multiple_of(8) - self.heap.header_len
    }

    pub(super) fn unfilled(&mut self) -> &mut [MaybeUninit<u8>] {
        let (start, len) = (self.heap.gap as usize + self.padding() + self.filled, self.missing());
        // SAFETY: the capacity covers gap, padding, header and body.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.heap.words.as_mut_ptr().cast::<MaybeUninit<u8>>().add(start),
                len,
            )
        }
    }

    /// # Safety
    /// All of [`unfilled`](Self::unfilled) has been written.
    pub(super) unsafe fn assume_filled(&mut self) {
        self.filled = self.len();
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let room = &mut self.unfilled()[..bytes.len()];
        // SAFETY: both have that length, and `room` is exclusive.
        unsafe { cpu::copy(bytes.as_ptr(), room.as_mut_ptr().cast(), bytes.len()) };
        self.filled += bytes.len();
    }

    pub(super) fn finish(mut self) -> Heap {
        assert_eq!(self.missing(), 0);
        if self.padding() > 0 {
            let start =
                self.heap.words.as_mut_ptr().cast::<u8>().wrapping_add(self.heap.gap as usize);
            // SAFETY: the header lies after the padding, within the capacity.
            unsafe { start.add(self.padding()).copy_to(start, self.heap.header_len) };
        }
        self.heap
    }
}

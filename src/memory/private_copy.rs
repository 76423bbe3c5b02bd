//! A message in the receiver's own memory.

use std::mem::MaybeUninit;

use crate::error::{Error, ErrorKind, Result};
use crate::sys::cpu;
use crate::wire::alignment::Alignment;

/// A message that is filled piece by piece, its header first.
pub(crate) struct PrivateCopy {
    /// A gap that aligns the body, the header, padding to a multiple of 8, and the body.
    bytes: Vec<u8>,
    // Every field is a whole word, so that a message that holds this is moved in registers.
    gap: usize,
    alignment_bytes: usize,
    header_len: usize,
    missing: usize,
}

impl PrivateCopy {
    /// An empty one. The two lengths add up to at most `isize::MAX`.
    #[inline(always)]
    pub(crate) fn new(header_len: usize, body_len: usize, alignment: Alignment) -> Result<Self> {
        let (mut bytes, mask) = (Vec::<u8>::new(), alignment.bytes() - 1);
        let padded = header_len.next_multiple_of(8);
        bytes.try_reserve_exact(mask + padded + body_len).map_err(|_| no_memory(body_len))?;
        let gap = (bytes.as_ptr().addr() + padded).wrapping_neg() & mask;
        bytes.resize(gap, 0);
        let missing = header_len + body_len;
        Ok(Self { bytes, gap, alignment_bytes: mask + 1, header_len, missing })
    }

    pub(crate) fn of(header: &[u8], body: &[u8], alignment: Alignment) -> Result<Self> {
        let mut copy = Self::new(header.len(), body.len(), alignment)?;
        copy.push(header);
        copy.push(body);
        Ok(copy)
    }

    /// The same without a header, for a hot path.
    #[inline(always)]
    pub(crate) fn of_body(body: &[u8], alignment: Alignment) -> Result<Self> {
        let mut copy = Self::new(0, body.len(), alignment)?;
        copy.push_body(body);
        Ok(copy)
    }

    /// How many bytes have not been written yet.
    pub(crate) fn missing(&self) -> usize {
        self.missing
    }

    /// Appends at most the bytes that are missing.
    #[inline]
    pub(crate) fn push(&mut self, mut bytes: &[u8]) {
        let (gap, header_end) = (self.gap, self.gap + self.header_len);
        if self.bytes.len() < header_end {
            let header;
            (header, bytes) = bytes.split_at(bytes.len().min(header_end - self.bytes.len()));
            self.bytes.extend_from_slice(header);
            self.missing -= header.len();
            if self.bytes.len() == header_end {
                self.bytes.resize(gap + self.header_len.next_multiple_of(8), 0);
            }
        }
        self.push_body(bytes);
    }

    #[inline(always)]
    fn push_body(&mut self, bytes: &[u8]) {
        let to = self.unfilled()[..bytes.len()].as_mut_ptr();
        // SAFETY: the destination is exclusive and has that length, and the copy writes all of it.
        unsafe {
            cpu::copy(bytes.as_ptr(), to.cast(), bytes.len());
            self.assume_written(bytes.len());
        }
    }

    /// Where the rest goes, once the header is whole.
    #[inline]
    pub(crate) fn unfilled(&mut self) -> &mut [MaybeUninit<u8>] {
        &mut self.bytes.spare_capacity_mut()[..self.missing]
    }

    /// # Safety
    /// The first `len` bytes of [`unfilled`](Self::unfilled) have been written.
    #[inline]
    pub(crate) unsafe fn assume_written(&mut self, len: usize) {
        self.missing -= len;
        // SAFETY: the caller's contract.
        unsafe { self.bytes.set_len(self.bytes.len() + len) };
    }

    /// The header, the body and its alignment, once nothing is missing.
    #[inline]
    pub(crate) fn parts(&self) -> (&[u8], &[u8], Alignment) {
        let (header, body) = self.bytes[self.gap..].split_at(self.header_len.next_multiple_of(8));
        (&header[..self.header_len], body, Alignment::of_offset(self.alignment_bytes))
    }

    pub(super) fn body_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.gap + self.header_len.next_multiple_of(8)..]
    }

    /// A copy of `body` that is lengthened to `len` with zeros.
    pub(super) fn padded(body: &[u8], len: usize, alignment: Alignment) -> Result<Self> {
        let mut copy = Self::new(0, len, alignment)?;
        copy.push(body);
        copy.bytes.resize(copy.bytes.len() + std::mem::take(&mut copy.missing), 0);
        Ok(copy)
    }
}

#[cold]
fn no_memory(len: usize) -> Error {
    let text = format_args!(
        "no memory for a message of {len} bytes; it stays, so free some memory or raise RLIMIT_AS \
         (ulimit -v) or, after mlockall, RLIMIT_MEMLOCK (ulimit -l), and receive again"
    );
    Error::new(ErrorKind::LimitReached, text)
}

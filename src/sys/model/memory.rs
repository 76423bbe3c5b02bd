//! Shared memory in the model.
//!
//! Each word is a loom atomic for loads and stores, and a loom cell for payloads, so that loom sees
//! a slot that is released before it is read. A payload also overwrites the atomic, so that old
//! payload can pass for a header here too.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::sync::Arc;

use loom::sync::atomic::{AtomicU64, Ordering};

use super::Descriptor;
use crate::error::{Error, Result};

struct Word {
    atomic: UnsafeCell<AtomicU64>,
    cell: loom::cell::UnsafeCell<()>,
}

#[repr(align(64))]
struct Line(#[allow(dead_code)] UnsafeCell<[u8; 64]>);

pub(crate) struct Memory {
    words: Vec<Word>,
    bytes: Vec<Line>,
}

// SAFETY: loom runs one thread at a time, and reports accesses that would race.
unsafe impl Sync for Memory {}
// SAFETY: as for `Sync`.
unsafe impl Send for Memory {}

pub(crate) struct SharedFile(Descriptor);

impl SharedFile {
    pub(crate) fn create(_: &CStr, len: usize, huge_page: Option<usize>) -> Result<Self> {
        if huge_page.is_some() || len > 1 << 16 {
            return Err(Error::invalid("the model has only small memories; use smaller sizes"));
        }
        let word =
            |_| Word { atomic: AtomicU64::new(0).into(), cell: loom::cell::UnsafeCell::new(()) };
        let bytes = (0..len / 64).map(|_| Line([0; 64].into())).collect();
        Ok(Self(Descriptor::Memory(Arc::new(Memory {
            words: (0..len / 8).map(word).collect(),
            bytes,
        }))))
    }

    pub(crate) fn map_from_peer(descriptor: &Descriptor, _is_writable: bool) -> Result<Mapping> {
        match descriptor {
            Descriptor::Memory(memory) => Ok(Mapping(memory.clone())),
            _ => Err(Error::corrupt("memory that is empty or not sealed")),
        }
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    pub(crate) fn map_writable(&self) -> Result<Mapping> {
        Self::map_from_peer(&self.0, true)
    }
}

#[derive(Clone)]
pub(crate) struct Mapping(Arc<Memory>);

impl Mapping {
    pub(crate) fn len(&self) -> usize {
        self.0.words.len() * 8
    }

    pub(crate) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.len());
        self.0.bytes.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
    }

    fn words(&self, offset: usize, len: usize) -> &[Word] {
        if len == 0 { &[] } else { &self.0.words[offset / 8..(offset + len).div_ceil(8)] }
    }

    fn atomic(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the only exclusive borrow, in `overwrite`, ends before loom switches threads.
        unsafe { &*self.0.words[offset / 8].atomic.get() }
    }

    pub(crate) fn load(&self, offset: usize) -> u64 {
        self.atomic(offset).load(Ordering::Relaxed)
    }

    pub(crate) fn store(&self, offset: usize, value: u64, ordering: Ordering) {
        self.0.words[offset / 8].cell.with_mut(|_| ());
        self.atomic(offset).store(value, ordering);
    }

    /// Marks a range as written, by what reads as `value` where it is taken for a header.
    fn overwrite(&self, offset: usize, len: usize, value: u64) {
        for word in self.words(offset, len) {
            word.cell.with_mut(|_| ());
            // SAFETY: loom switches threads only inside its own calls, and this one does not.
            unsafe { (*word.atomic.get()).with_mut(|word| *word = value) };
        }
    }

    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the caller's contract.
        unsafe { self.slice_mut(offset, bytes.len()) }.copy_from_slice(bytes);
    }

    pub(crate) unsafe fn slice(&self, offset: usize, len: usize) -> &[u8] {
        self.words(offset, len).iter().for_each(|word| word.cell.with(|_| ()));
        // SAFETY: the caller's contract, which the cells check.
        unsafe { std::slice::from_raw_parts(self.at(offset, len), len) }
    }

    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn slice_mut(&self, offset: usize, len: usize) -> &mut [u8] {
        self.overwrite(offset, len, u64::MAX);
        // SAFETY: the caller's contract, which the cells check.
        unsafe { std::slice::from_raw_parts_mut(self.at(offset, len), len) }
    }

    pub(crate) fn prefetch_for_write(&self, _offset: usize) {}

    pub(crate) unsafe fn discard(&self, offset: usize, len: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.slice_mut(offset, len) }.fill(0);
        self.overwrite(offset, len, 0);
    }
}

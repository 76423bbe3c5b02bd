//! Shared memory in the model.
//!
//! Each word that is touched has a loom atomic. A payload reads and writes it without
//! synchronisation, so loom reports every race that involves one, and old payload can pass for a
//! header here too. The payload's own bytes lie beside the atomics.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use loom::sync::atomic::{AtomicU64, Ordering};

use super::Descriptor;
use super::weaken::weakened;
use super::world;
use crate::error::{Error, Result};

const LARGEST: usize = 1 << 20;

#[repr(align(64))]
struct Line(#[allow(dead_code, reason = "reached by pointer")] UnsafeCell<[u8; 64]>);

pub(crate) struct Memory {
    words: Vec<OnceLock<UnsafeCell<AtomicU64>>>,
    bytes: Vec<Line>,
}

// SAFETY: loom runs one thread at a time, and reports accesses that would race.
unsafe impl Sync for Memory {}

pub(crate) struct SharedFile(Descriptor);

impl SharedFile {
    pub(crate) fn create(name: &CStr, len: usize, huge_page: Option<usize>) -> Result<Self> {
        if huge_page.is_some() || len > LARGEST {
            return Err(Error::invalid(
                "the model has no huge pages and no memory over 1 MiB; use smaller sizes",
            ));
        }
        let words = (0..len / 8).map(|_| OnceLock::new()).collect();
        let bytes = (0..len / 64).map(|_| Line([0; 64].into())).collect();
        let file = Self(Descriptor::Memory(Arc::new(Memory { words, bytes })));
        if name == c"fastbox-region" {
            let region = file.map_writable()?;
            world::with(|world| world.regions.push(region));
        }
        Ok(file)
    }

    pub(crate) fn map_from_peer(descriptor: &Descriptor, is_writable: bool) -> Result<Mapping> {
        match descriptor {
            Descriptor::Memory(memory) => Ok(Mapping { memory: memory.clone(), is_writable }),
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
pub(crate) struct Mapping {
    memory: Arc<Memory>,
    is_writable: bool,
}

fn words_of(offset: usize, len: usize) -> Range<usize> {
    if len == 0 { 0..0 } else { offset / 8..(offset + len).div_ceil(8) }
}

/// Loom dates an unsynchronised access like the operation before it. So without this, a slot that
/// is released before it is read would pass.
fn tick() {
    world::with(|world| world.tick.clone()).with(|_| ());
}

impl Mapping {
    pub(crate) fn len(&self) -> usize {
        self.memory.words.len() * 8
    }

    pub(crate) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.len());
        self.memory.bytes.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
    }

    fn word(&self, index: usize) -> *mut AtomicU64 {
        self.memory.words[index].get_or_init(|| world::spare_word().into()).get()
    }

    pub(super) fn atomic(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the one exclusive borrow, in `overwrite`, ends before loom switches threads.
        unsafe { &*self.word(offset / 8) }
    }

    /// Returns whether the write is to be made.
    fn begin_write(&self) -> bool {
        assert!(self.is_writable, "a write to a read-only mapping");
        !world::is_unwinding() && {
            world::step();
            true
        }
    }

    #[track_caller]
    pub(crate) fn load(&self, offset: usize) -> u64 {
        super::coverage::record("load");
        if world::is_unwinding() { 0 } else { self.atomic(offset).load(Ordering::Relaxed) }
    }

    #[track_caller]
    pub(crate) fn store(&self, offset: usize, value: u64, ordering: Ordering) {
        if self.begin_write() {
            super::coverage::record("store");
            self.atomic(offset).store(value, weakened(ordering));
            // SAFETY: the word is aligned and in bounds, and no other thread runs.
            unsafe { self.at(offset, 8).cast::<u64>().write(value) };
        }
    }

    /// An atomic read, change and write. Returns the old value.
    pub(super) fn update(
        &self,
        offset: usize,
        ordering: Ordering,
        change: impl Fn(u64) -> u64,
    ) -> u64 {
        let word = self.at(offset, 8).cast::<u64>();
        // SAFETY: the word is aligned and in bounds, and no other thread runs.
        let mut old = unsafe { word.read() };
        if self.begin_write() {
            // Starting from the latest value spares loom the stale ones, which would only fail.
            let atomic = self.atomic(offset);
            while let Err(found) =
                atomic.compare_exchange(old, change(old), ordering, Ordering::Relaxed)
            {
                old = found;
            }
            // SAFETY: as above.
            unsafe { word.write(change(old)) };
        }
        old
    }

    /// Marks words as written, by what reads as `value` where it is taken for a header.
    #[track_caller]
    fn overwrite(&self, words: impl Iterator<Item = usize>, value: u64) {
        tick();
        for index in words {
            // SAFETY: loom switches threads only inside its own calls, and this one does not.
            unsafe { (*self.word(index)).with_mut(|word| *word = value) };
        }
    }

    #[track_caller]
    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the caller's contract.
        unsafe { self.slice_mut(offset, bytes.len()) }.copy_from_slice(bytes);
    }

    #[track_caller]
    pub(crate) unsafe fn slice(&self, offset: usize, len: usize) -> &[u8] {
        if !world::is_unwinding() {
            tick();
            for index in words_of(offset, len) {
                // SAFETY: loom checks that no write races with this.
                unsafe { self.atomic(index * 8).unsync_load() };
            }
        }
        // SAFETY: the caller's contract, which loom checks.
        unsafe { std::slice::from_raw_parts(self.at(offset, len), len) }
    }

    #[allow(clippy::mut_from_ref)]
    #[track_caller]
    pub(crate) unsafe fn slice_mut(&self, offset: usize, len: usize) -> &mut [u8] {
        if len > 0 && self.begin_write() {
            self.overwrite(words_of(offset, len), u64::MAX);
        }
        // SAFETY: the caller's contract, which loom checks.
        unsafe { std::slice::from_raw_parts_mut(self.at(offset, len), len) }
    }

    pub(crate) fn prefetch_for_read(&self, _offset: usize) {}

    pub(crate) fn line(&self, _offset: usize) -> super::cpu::Line {
        super::cpu::Line
    }

    pub(crate) fn prefetch_for_write(&self, _offset: usize) {}

    pub(crate) unsafe fn try_discard(&self, _offset: usize, _len: usize) -> bool {
        false
    }

    #[track_caller]
    pub(crate) unsafe fn discard(&self, offset: usize, len: usize) {
        let page = super::page_size();
        let (start, end) = (offset.next_multiple_of(page), (offset + len) / page * page);
        if start < end && self.begin_write() {
            let is_touched = |&index: &usize| self.memory.words[index].get().is_some();
            self.overwrite(words_of(start, end - start).filter(is_touched), 0);
            // SAFETY: the caller's contract, which loom has just checked.
            unsafe { self.at(start, end - start).write_bytes(0, end - start) };
        }
    }
}

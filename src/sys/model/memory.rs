//! Shared memory in the model.
//!
//! Each word that is touched has a loom atomic, and the bytes of payloads are stored beside those.
//! Reading or writing a payload counts as a non-atomic access to the atomics of its words. So loom
//! reports every race that involves a payload, and a reader that mistakes an old payload for a
//! header sees a nonzero word, as it would on Linux.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use loom::sync::atomic::{AtomicU64, Ordering};

use super::descriptor::{Descriptor, File};
use super::execution;
use super::probe::observe;
use crate::error::{Error, Result};
use crate::sys::Protection;

const MAX_LEN: usize = 1 << 20;

pub(crate) fn page_size() -> usize {
    64
}

#[repr(align(64))]
struct Line(#[allow(dead_code, reason = "reached by pointer")] UnsafeCell<[u8; 64]>);

struct Memory {
    words: Vec<OnceLock<UnsafeCell<AtomicU64>>>,
    bytes: Vec<Line>,
}

// SAFETY: loom runs one thread at a time, and reports accesses that would race.
unsafe impl Sync for Memory {}

impl File for Memory {}

/// The shared memory of all regions, which the library reaches by address.
#[derive(Default)]
struct Regions(Vec<Mapping>);

/// The shared region that holds `address`, and the offset in it.
pub(super) fn find_region(address: *const u8) -> Option<(Mapping, usize)> {
    if execution::is_unwinding() {
        return None;
    }
    execution::with_state(|Regions(regions)| {
        regions.iter().find_map(|region| {
            let offset = address.addr().wrapping_sub(region.at(0, 0).addr());
            (offset < region.len()).then(|| (region.clone(), offset))
        })
    })
}

pub(crate) struct SharedFile(Descriptor);

impl SharedFile {
    pub(crate) fn create(name: &CStr, len: usize, huge_page: Option<usize>) -> Result<Self> {
        if huge_page.is_some() || len > MAX_LEN {
            return Err(Error::invalid(
                "the model has no huge pages and no memory over 1 MiB; use smaller sizes",
            ));
        }
        let words = (0..len / 8).map(|_| OnceLock::new()).collect();
        let bytes = (0..len / 64).map(|_| Line([0; 64].into())).collect();
        let file = Self(Descriptor::new(Arc::new(Memory { words, bytes })));
        if name == c"fastbox-region" {
            let region = file.map_writable()?;
            execution::with_state(|Regions(regions)| regions.push(region));
        }
        Ok(file)
    }

    pub(crate) fn map_from_peer(
        descriptor: &Descriptor,
        protection: Protection,
    ) -> Result<Mapping> {
        match descriptor.shared_file() {
            Some(memory) => Ok(Mapping { memory, protection }),
            None => Err(Error::corrupt("memory that is empty or not sealed")),
        }
    }

    pub(crate) fn check_backing(_len: usize) -> Result<()> {
        Ok(())
    }

    pub(crate) fn commit(&self, _page: usize) -> Result<()> {
        Ok(())
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    pub(crate) fn map_writable(&self) -> Result<Mapping> {
        Self::map_from_peer(&self.0, Protection::ReadWrite)
    }
}

#[derive(Clone)]
pub(crate) struct Mapping {
    memory: Arc<Memory>,
    protection: Protection,
}

fn words_of(offset: usize, len: usize) -> Range<usize> {
    if len == 0 { 0..0 } else { offset / 8..(offset + len).div_ceil(8) }
}

/// Call this before a non-atomic access. Loom gives such an access the same timestamp as the
/// operation before it, so it would miss a read that comes just after the release of its slot.
fn begin_plain_access() {
    execution::globals().version_cell.with(|_| ());
}

impl Mapping {
    pub(crate) fn len(&self) -> usize {
        self.memory.words.len() * 8
    }

    pub(crate) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.len());
        self.memory.bytes.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
    }

    pub(crate) fn writable_from(&self, _offset: usize) -> Option<Self> {
        Some(Self { protection: Protection::ReadWrite, ..self.clone() })
    }

    fn word(&self, index: usize) -> *mut AtomicU64 {
        self.memory.words[index].get_or_init(|| execution::spare_atomic().into()).get()
    }

    pub(super) fn atomic(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the one exclusive borrow, in `overwrite`, ends before loom switches threads.
        unsafe { &*self.word(offset / 8) }
    }

    /// Returns whether to make the write, which a killed thread must not. A kill can happen here.
    fn begin_write(&self) -> bool {
        assert!(self.protection == Protection::ReadWrite, "a write to a read-only mapping");
        !execution::is_unwinding() && {
            execution::step();
            true
        }
    }

    #[track_caller]
    pub(crate) fn load(&self, offset: usize) -> u64 {
        let ordering = observe("load", Ordering::Relaxed);
        if execution::is_unwinding() { 0 } else { self.atomic(offset).load(ordering) }
    }

    #[track_caller]
    pub(crate) fn store(&self, offset: usize, value: u64, ordering: Ordering) {
        if self.begin_write() {
            self.atomic(offset).store(value, observe("store", ordering));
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
            // A first load could return stale values, and loom would explore a failed exchange for
            // each. So this starts from the latest value.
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

    #[track_caller]
    pub(crate) fn compare_exchange(
        &self,
        offset: usize,
        old: u64,
        new: u64,
        ordering: Ordering,
    ) -> bool {
        let ordering = observe("compare_exchange", ordering);
        // A killed thread is told that it has succeeded, so that its retry loops end.
        !self.begin_write() || {
            let result =
                self.atomic(offset).compare_exchange(old, new, ordering, Ordering::Relaxed);
            // SAFETY: the word is aligned and in bounds, and no other thread runs.
            result.map(|_| unsafe { self.at(offset, 8).cast::<u64>().write(new) }).is_ok()
        }
    }

    #[track_caller]
    pub(crate) fn swap(&self, offset: usize, value: u64, ordering: Ordering) -> u64 {
        self.update(offset, observe("swap", ordering), |_| value)
    }

    #[track_caller]
    pub(crate) fn fetch_or(&self, offset: usize, bits: u64, ordering: Ordering) {
        self.update(offset, observe("fetch_or", ordering), |old| old | bits);
    }

    /// A relaxed load of each word, so that loom explores torn and stale copies.
    pub(crate) fn read_racy(&self, offset: usize, to: &mut [std::mem::MaybeUninit<u8>]) {
        let words = words_of(offset, to.len()).flat_map(|word| self.load(8 * word).to_ne_bytes());
        to.iter_mut().zip(words.skip(offset % 8)).for_each(|(to, byte)| _ = to.write(byte));
    }

    pub(crate) unsafe fn write_racy(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the caller's contract.
        unsafe { self.slice_mut_racy(offset, bytes.len()) }.copy_from_slice(bytes);
    }

    /// Loom learns of what is written here from [`finish_racy_writes`](Self::finish_racy_writes).
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn slice_mut_racy(&self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: the caller's contract, which loom checks afterwards.
        unsafe { std::slice::from_raw_parts_mut(self.at(offset, len), len) }
    }

    /// A relaxed store of each word. It races with a plain read, and not with a racy one.
    pub(crate) fn finish_racy_writes(&self, offset: usize, len: usize) {
        if len > 0 && self.begin_write() {
            for word in words_of(offset, len) {
                // SAFETY: the word is aligned and in bounds, and no other thread runs.
                let value = unsafe { self.at(8 * word, 8).cast::<u64>().read() };
                self.atomic(8 * word).store(value, Ordering::Relaxed);
            }
        }
    }

    /// Tells loom of a non-atomic write to these words. An atomic load of one then gives `value`.
    #[track_caller]
    fn overwrite(&self, words: impl Iterator<Item = usize>, value: u64) {
        begin_plain_access();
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
        if !execution::is_unwinding() {
            begin_plain_access();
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

    pub(crate) fn line(&self, _offset: usize) -> super::cpu::Line {
        super::cpu::Line
    }

    pub(crate) unsafe fn try_discard(&self, _offset: usize, _len: usize) -> bool {
        false
    }

    #[track_caller]
    pub(crate) unsafe fn discard(&self, offset: usize, len: usize) {
        let page = page_size();
        let (start, end) = (offset.next_multiple_of(page), (offset + len) / page * page);
        if start < end && self.begin_write() {
            let is_touched = |&index: &usize| self.memory.words[index].get().is_some();
            self.overwrite(words_of(start, end - start).filter(is_touched), 0);
            // SAFETY: the caller's contract, which loom has just checked.
            unsafe { self.at(start, end - start).write_bytes(0, end - start) };
        }
    }
}

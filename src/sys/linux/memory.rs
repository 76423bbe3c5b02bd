//! Sealed memory files, and their mappings.

use std::ffi::CStr;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{ProtFlags, mprotect};
use nix::sys::resource::{Resource, getrlimit};

use super::cpu;
use super::descriptor::{Descriptor, ForkLock};
use super::interruption::NoCancel;
use super::process::Creator;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::Protection;
use crate::tuning::UNCHECKED_FILE_SIZE;

pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` takes no pointer, and always knows the page size.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Gives the free pages of the process's heap back to the system. glibc keeps those that lie below
/// a live allocation until it is asked.
pub(crate) fn trim_heap() {
    // SAFETY: this takes no pointer, and changes no memory that is allocated.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The sizes of huge page that the kernel offers, smallest first.
pub(crate) fn huge_page_sizes() -> Vec<usize> {
    let _lock = ForkLock::take();
    let folders = std::fs::read_dir("/sys/kernel/mm/hugepages").into_iter().flatten().flatten();
    let size = |folder: std::fs::DirEntry| {
        let name = folder.file_name();
        let kibibytes = name.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?;
        kibibytes.parse::<usize>().ok()?.checked_mul(1024)
    };
    let mut sizes: Vec<usize> = folders.filter_map(size).collect();
    sizes.sort_unstable();
    sizes
}

/// The machine's memory and swap, in bytes.
fn machine_memory() -> Option<u64> {
    let info = nix::sys::sysinfo::sysinfo().ok()?;
    Some(info.ram_total().saturating_add(info.swap_total()))
}

/// A nameless file in memory that nobody can shrink, so that no access to it can fault.
#[derive(Debug)]
pub(crate) struct SharedFile {
    descriptor: Descriptor,
    len: usize,
}

impl SharedFile {
    /// `len` is a multiple of the page size: that of `huge_page`, if given.
    pub(crate) fn create(name: &CStr, len: usize, huge_page: Option<usize>) -> Result<Self> {
        let failed = |cause| Error::os(format_args!("make {len} bytes of shared memory"), cause);
        // Past this limit `ftruncate` would kill the process.
        if getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| limit < len as libc::rlim_t) {
            return Err(failed(Errno::EFBIG));
        }
        Self::check_backing(len)?;
        let huge =
            huge_page.map_or(0, |size| libc::MFD_HUGETLB | size.ilog2() << libc::MFD_HUGE_SHIFT);
        let flags =
            MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING | MFdFlags::from_bits_retain(huge);
        let descriptor = Descriptor::open(|| memfd_create(name, flags)).map_err(failed)?;
        let size = libc::off_t::try_from(len).map_err(|_| failed(Errno::ENOMEM))?;
        nix::unistd::ftruncate(&descriptor, size).map_err(failed)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&descriptor, FcntlArg::F_ADD_SEALS(seals)).map_err(failed)?;
        Ok(Self { descriptor, len })
    }

    /// Refuses more than the machine can ever hold. The kernel has this rule for private memory,
    /// but gives a memory file any size, and kills a process when the pages run out.
    pub(crate) fn check_backing(len: usize) -> Result<()> {
        let total = (len > UNCHECKED_FILE_SIZE).then(machine_memory).flatten();
        let Some(total) = total.filter(|&total| len as u64 > total) else { return Ok(()) };
        let text = format_args!(
            "{len} bytes of shared memory are more than this machine's {total} bytes of memory \
             and swap; ask for less"
        );
        Err(Error::new(ErrorKind::LimitReached, text))
    }

    /// Allocates all its pages of `page` bytes now, so that no touch can fail for want of one.
    pub(crate) fn commit(&self, page: usize) -> Result<()> {
        let failed = |cause| Error::os(format_args!("allocate a page of {page} bytes"), cause);
        // One call for the whole file would start again at each signal, and might never end.
        let (mut offset, _no_cancel) = (0, NoCancel::begin());
        while offset < self.len {
            match fallocate(&self.descriptor, FallocateFlags::empty(), offset as _, page as _) {
                Ok(()) => offset += page,
                Err(Errno::EINTR) => {}
                Err(cause) => return Err(failed(cause)),
            }
        }
        Ok(())
    }

    /// Maps a file that a peer sent. The descriptor is not needed afterwards.
    ///
    /// The error is `Corrupt` only if the file itself is at fault.
    pub(crate) fn map_from_peer(
        descriptor: &Descriptor,
        protection: Protection,
    ) -> Result<Mapping> {
        let failed = |cause| Error::os("examine the peer's shared memory", cause);
        // The seal comes first: only then is the size final.
        let seals = match fcntl(descriptor, FcntlArg::F_GET_SEALS) {
            // It is a kind of file that has no seals, or only a path.
            Err(Errno::EINVAL | Errno::EBADF) => 0,
            seals => seals.map_err(failed)?,
        };
        let len = nix::sys::stat::fstat(descriptor).map_err(failed)?.st_size;
        let len = match usize::try_from(len) {
            Ok(len @ 8..) if seals & libc::F_SEAL_SHRINK != 0 => len,
            _ => return Err(Error::corrupt("memory that is empty or not sealed")),
        };
        Self::map(descriptor, len, protection).map_err(|error| {
            // A local security policy refuses with the same error codes as a file that lacks a right.
            let mode = fcntl(descriptor, FcntlArg::F_GETFL).map(|flags| flags & libc::O_ACCMODE);
            let is_write_sealed = seals & (libc::F_SEAL_WRITE | libc::F_SEAL_FUTURE_WRITE) != 0;
            let is_read_only = is_write_sealed || mode == Ok(libc::O_RDONLY);
            if mode == Ok(libc::O_WRONLY) || protection == Protection::ReadWrite && is_read_only {
                Error::corrupt("memory without the right to map it")
            } else {
                error
            }
        })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// Maps a file that this thread has just made.
    pub(crate) fn map_writable(&self) -> Result<Mapping> {
        Self::map(&self.descriptor, self.len, Protection::ReadWrite)
            .inspect(super::numa::place_near_this_thread)
    }

    fn map(descriptor: &Descriptor, len: usize, protection: Protection) -> Result<Mapping> {
        Self::map_piece(descriptor, 0, len, protection)
    }

    pub(super) fn map_piece(
        descriptor: &Descriptor,
        offset: usize,
        len: usize,
        protection: Protection,
    ) -> Result<Mapping> {
        let failed = |cause| Error::os(format_args!("map {len} bytes of shared memory"), cause);
        let creator = Creator::current();
        // A child that was forked before the advice below would keep the memory alive.
        let _no_fork = ForkLock::take();
        let mut options = MmapOptions::new();
        options.offset(offset as u64).len(len);
        let map = match protection {
            Protection::ReadOnly => options.map_raw_read_only(&descriptor.as_fd()),
            Protection::ReadWrite => options.map_raw(&descriptor.as_fd()),
        };
        let is_eagain = |cause: &io::Error| cause.kind() == io::ErrorKind::WouldBlock;
        let map = map.map_err(|e| if is_eagain(&e) { over_lock_limit(len) } else { failed(e) })?;
        // A core dump reads every page. That would write out what peers have put there, and commit
        // untouched pages of a file that they keep.
        let advised = map.advise(Advice::DontFork).and_then(|()| map.advise(Advice::DontDump));
        // Here `EAGAIN` means that the kernel had no memory to note the advice.
        advised.map_err(|e| failed(if is_eagain(&e) { Errno::ENOMEM.into() } else { e }))?;
        let base = NonNull::new(map.as_mut_ptr()).expect("the kernel never picks address 0");
        let owner = Arc::new(OwnedMap { map: ManuallyDrop::new(map), creator });
        Ok(Mapping { base, len, words: len / 8, owner })
    }
}

/// After `mlockall(MCL_FUTURE)`, every new mapping counts as locked memory.
fn over_lock_limit(len: usize) -> Error {
    let text = format_args!(
        "could not map {len} bytes of shared memory: this process locks all its memory, and \
         may lock no more; raise RLIMIT_MEMLOCK (ulimit -l), or do without mlockall's MCL_FUTURE"
    );
    Error::new(ErrorKind::LimitReached, text)
}

/// A mapping that is unmapped only in the process that made it. A forked child does not have it,
/// and may have put another at its address.
struct OwnedMap {
    map: ManuallyDrop<MmapRaw>,
    creator: Creator,
}

impl Drop for OwnedMap {
    fn drop(&mut self) {
        if !self.creator.is_forked() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.map) };
        }
    }
}

/// A handle on mapped memory, reached by offset. An offset out of bounds is a bug, and panics.
#[derive(Clone)]
pub(crate) struct Mapping {
    // These three repeat what `owner` knows, so that an access need not follow its pointer.
    base: NonNull<u8>,
    len: usize,
    words: usize,
    owner: Arc<OwnedMap>,
}

// SAFETY: a mapping belongs to no thread. Its safe methods are atomic.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The address of the `len` bytes at `offset`.
    #[inline(always)]
    pub(crate) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: just checked.
        unsafe { self.base.as_ptr().add(offset) }
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // The rotation makes an offset that is not aligned too large, so one comparison checks
        // both.
        assert!(offset.rotate_right(3) < self.words);
        // SAFETY: the word is aligned and in bounds, and lives as long as this handle.
        unsafe { AtomicU64::from_ptr(self.base.as_ptr().add(offset).cast()) }
    }

    /// A relaxed load, the only kind that Rust allows on a read-only mapping.
    #[inline(always)]
    pub(crate) fn load(&self, offset: usize) -> u64 {
        self.word(offset).load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn store(&self, offset: usize, value: u64, ordering: Ordering) {
        self.word(offset).store(value, ordering);
    }

    /// Returns whether the word was `old`. A failure is a relaxed load.
    #[inline(always)]
    pub(crate) fn compare_exchange(
        &self,
        offset: usize,
        old: u64,
        new: u64,
        ordering: Ordering,
    ) -> bool {
        self.word(offset).compare_exchange(old, new, ordering, Ordering::Relaxed).is_ok()
    }

    pub(crate) fn swap(&self, offset: usize, value: u64, ordering: Ordering) -> u64 {
        self.word(offset).swap(value, ordering)
    }

    pub(crate) fn fetch_or(&self, offset: usize, bits: u64, ordering: Ordering) {
        self.word(offset).fetch_or(bits, ordering);
    }

    /// Copies bytes that another process may be overwriting, so the copy may be torn.
    pub(crate) fn read_racy(&self, offset: usize, to: &mut [std::mem::MaybeUninit<u8>]) {
        // SAFETY: both ranges are in bounds, and the compiler assumes nothing about this copy.
        unsafe { super::copy_opaque(self.at(offset, to.len()), to.as_mut_ptr().cast(), to.len()) };
    }

    /// Like [`write`](Self::write), but others may use [`read_racy`](Self::read_racy) meanwhile.
    ///
    /// # Safety
    /// As for `write`, except that others may read the range with `read_racy`.
    #[inline(always)]
    pub(crate) unsafe fn write_racy(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the caller's contract.
        unsafe { self.write(offset, bytes) };
    }

    /// Like [`slice_mut`](Self::slice_mut), but others may use `read_racy` meanwhile.
    ///
    /// # Safety
    /// As for `slice_mut`, except that others may read the range with `read_racy`.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn slice_mut_racy(&self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: the caller's contract.
        unsafe { self.slice_mut(offset, len) }
    }

    /// Call this after racy writes to a range. Only the loom model has something to do here.
    #[inline(always)]
    pub(crate) fn finish_racy_writes(&self, _offset: usize, _len: usize) {}

    /// # Safety
    /// The mapping is writable, and nobody else reads or writes the range meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the range is in bounds and, by the contract, exclusive, so it is not `bytes`.
        unsafe { super::copy::copy_out(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) };
    }

    /// # Safety
    /// Nobody writes the range while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn slice(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: the range is in bounds, and by the contract it does not change.
        unsafe { std::slice::from_raw_parts(self.at(offset, len), len) }
    }

    /// # Safety
    /// The mapping is writable, and nobody else reads or writes the range while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn slice_mut(&self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: the range is in bounds and exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.at(offset, len), len) }
    }

    /// The cache line at `offset`, for a prefetch. It may lie outside the mapping.
    #[inline(always)]
    pub(crate) fn line(&self, offset: usize) -> cpu::Line {
        cpu::Line(self.base.addr().get() + offset)
    }

    /// A handle that may write from `offset` on, which starts a page. `None` if the kernel refuses.
    pub(crate) fn writable_from(&self, offset: usize) -> Option<Self> {
        let (len, rights) = (self.len - offset, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
        let start = NonNull::new(self.at(offset, len).cast())?;
        // SAFETY: the range is within this mapping, and only gains a right.
        unsafe { mprotect(start, len, rights) }.ok().map(|()| self.clone())
    }

    /// Tells the kernel whether a forked child inherits this mapping. Advice for a whole mapping
    /// needs no kernel memory, and so cannot fail.
    pub(super) fn advise(&self, advice: Advice) {
        let _ = self.owner.map.advise(advice);
    }

    /// Gives the whole pages within the range back to the system. Their contents may be lost.
    ///
    /// # Safety
    /// As for [`write`](Self::write). Huge pages must not be touched again: that can fault.
    pub(crate) unsafe fn discard(&self, offset: usize, len: usize) {
        let page = page_size();
        let (start, end) = (offset.next_multiple_of(page), (offset + len) / page * page);
        if start < end && !self.owner.creator.is_forked() {
            // SAFETY: the caller's contract. Locked pages cannot be removed, and just stay.
            unsafe { self.remove_pages(start, end - start) };
        }
    }

    /// Like [`discard`](Self::discard), for at least one whole page. Returns whether all now read
    /// as zero.
    ///
    /// # Safety
    /// As for `discard`.
    pub(crate) unsafe fn try_discard(&self, offset: usize, len: usize) -> bool {
        // SAFETY: the caller's contract.
        let remove = |len| unsafe { self.remove_pages(offset, len) };
        // qemu-user reports success and does nothing, so one page is tried first.
        self.store(offset, 1, Ordering::Relaxed);
        remove(page_size()) && self.load(offset) == 0 && remove(len)
    }

    unsafe fn remove_pages(&self, offset: usize, len: usize) -> bool {
        assert!(offset + len <= self.len);
        // SAFETY: the range is within this mapping, and by the caller's contract nobody uses it.
        unsafe { self.owner.map.unchecked_advise_range(UncheckedAdvice::Remove, offset, len) }
            .is_ok()
    }
}

//! One memory file of a pool.

use std::any::Any;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::export::Export;
use crate::config::HugePages;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Descriptor, Mapping, SharedFile, huge_page_sizes, page_size};

/// Registers a new chunk, given its address and length. Dropping the result deregisters it.
pub(crate) type ChunkHook =
    Arc<dyn Fn(*mut u8, usize) -> Result<Box<dyn Any + Send + Sync>> + Send + Sync>;

pub(crate) struct Chunk {
    pub(super) export: Arc<Export>,
    pub(super) registration: Option<Box<dyn Any + Send + Sync>>,
    pub(super) file: SharedFile,
    pub(super) mapping: Mapping,
    pub(super) is_huge: bool,
    /// A borrower may still read it when the pool is gone. Read only by `drop`, which the `Arc`
    /// orders, so Relaxed is enough.
    is_abandoned: AtomicBool,
}

// A registration's handle is only kept, and lent out to be read.
impl UnwindSafe for Chunk {}
impl RefUnwindSafe for Chunk {}

pub(crate) fn check_huge_pages(pages: HugePages) -> Result<()> {
    match pages {
        HugePages::Prefer(size) | HugePages::Require(size)
            if !size.is_power_of_two() || size <= page_size() =>
        {
            Err(Error::invalid(format_args!(
                "no huge page has {size} bytes; use one of HugePages::sizes(): {:?}",
                huge_page_sizes()
            )))
        }
        _ => Ok(()),
    }
}

/// Makes and maps a file of at least `len` bytes. Also returns whether its pages are huge.
pub(crate) fn map_new_file(
    name: &std::ffi::CStr,
    len: usize,
    pages: HugePages,
) -> Result<(SharedFile, Mapping, bool)> {
    check_huge_pages(pages)?;
    let map = |huge: Option<usize>| {
        let len = len.max(1).checked_next_multiple_of(huge.unwrap_or_else(page_size));
        let file = SharedFile::create(name, len.unwrap_or(usize::MAX), huge)?;
        let mapping = file.map_writable()?;
        if let Some(page) = huge {
            // Mapping reserves the pages, but a cgroup refuses them only at the first touch, with
            // SIGBUS.
            file.commit(page)?;
        }
        Ok((file, mapping, huge.is_some()))
    };
    match pages {
        HugePages::Never => map(None),
        HugePages::Prefer(size) => map(Some(size)).or_else(|cause: Error| {
            crate::trace::trace!(
                WARN,
                "no huge pages, falling back",
                size = size,
                cause = cause.to_string()
            );
            map(None)
        }),
        HugePages::Require(size) => map(Some(size)).map_err(|cause| {
            Error::new(
                ErrorKind::Unavailable,
                format_args!(
                    "no huge pages of {size} bytes are free for {len} bytes; reserve some in \
                     /sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages, raise the \
                     cgroup's hugetlb limit, or use \
                     HugePages::Prefer (this kernel offers {:?}; {cause})",
                    size / 1024,
                    huge_page_sizes()
                ),
            )
        }),
    }
}

impl Chunk {
    pub(super) fn new(len: usize, pages: HugePages, registrar: Option<&ChunkHook>) -> Result<Self> {
        let (file, mapping, is_huge) = map_new_file(c"fastbox-pool", len, pages)?;
        let register = |registrar: &ChunkHook| registrar(mapping.at(0, 0), mapping.len());
        Ok(Self {
            export: Export::of_chunk(),
            registration: registrar.map(register).transpose()?,
            file,
            mapping,
            is_huge,
            is_abandoned: AtomicBool::new(false),
        })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        self.file.descriptor()
    }

    /// The offset of an address within it.
    pub(crate) fn offset_of(&self, address: *const u8) -> usize {
        address.addr() - self.mapping.at(0, 0).addr()
    }

    /// What the pool's registrar has returned for it.
    pub(crate) fn registration(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.registration.as_deref()
    }

    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    /// Whether single pages can be given back. A huge one might not come again, and a registered
    /// one would come again as another page.
    pub(super) fn can_discard(&self) -> bool {
        !self.is_huge && self.registration.is_none()
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.registration = None;
        // Former borrowers still map the file, and would keep its pages.
        if !self.is_abandoned.load(Ordering::Relaxed) {
            // SAFETY: no buffer and no loan is left, so nobody touches the chunk again.
            unsafe { self.mapping.discard(0, self.mapping.len()) };
        }
    }
}

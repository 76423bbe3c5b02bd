//! Memory that can be exposed.

use std::fmt;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::config::{Config, HugePages};
use crate::error::Result;
use crate::memory::map_new_file;
use crate::sys::process::Creator;
use crate::sys::{Mapping, SharedFile, Volatile, copy_opaque, page_size};

/// Memory to [`expose`](crate::Endpoint::expose): fresh shared memory, or a `Vec<u8>`.
pub struct Memory {
    base: Volatile,
    len: usize,
    owner: Owner,
}

/// What keeps the memory alive. `Typed` is a vector of other elements than bytes, and `Foreign` is
/// the caller of `expose_raw`.
enum Owner {
    Vector(Vec<u8>),
    Typed { _vector: Box<dyn Send + Sync> },
    Shared(Shared),
    Foreign,
}

// The trait object in `Owner::Typed` is a vector of plain data, which a panic cannot leave
// inconsistent.
impl UnwindSafe for Memory {}
impl RefUnwindSafe for Memory {}

#[derive(Clone)]
pub(super) struct Pages {
    pub(super) file: Arc<SharedFile>,
    pub(super) mapping: Mapping,
}

struct Shared {
    pages: Pages,
    is_huge: bool,
    /// Peers use their mappings without marking themselves as inside, so the pages must stay until
    /// the last mapping has gone.
    lingers: bool,
    creator: Creator,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.lingers {
            // SAFETY: memory is dropped only when no peer is inside it. Their mappings may stay,
            // and would keep the pages.
            unsafe { self.pages.mapping.discard(0, self.pages.mapping.len()) };
        }
    }
}

impl Memory {
    /// `len` zeroed bytes that start on a page and that peers map: the fastest kind. Puts, gets and
    /// atomics on it need nothing of the owner after a key's first use.
    ///
    /// # Errors
    /// `LimitReached` if the system has no room for it, as for more than its memory and swap.
    pub fn shared(len: usize) -> Result<Self> {
        Self::shared_with(len, &Config::new())
    }

    /// [`shared`](Self::shared), following [`Config::huge_pages`].
    ///
    /// # Errors
    /// As for [`shared`](Self::shared), `InvalidInput` for a bad option, and `Unavailable` if
    /// required huge pages are not free.
    pub fn shared_with(len: usize, config: &Config) -> Result<Self> {
        Self::shared_in(len, config.resolve()?.huge_pages)
    }

    pub(crate) fn shared_in(len: usize, pages: HugePages) -> Result<Self> {
        let (file, mapping, is_huge) = map_new_file(c"fastbox-region", len, pages)?;
        let base = Volatile(mapping.at(0, len));
        let pages = Pages { file: Arc::new(file), mapping };
        let shared = Shared { pages, is_huge, lingers: false, creator: Creator::current() };
        Ok(Self { base, len, owner: Owner::Shared(shared) })
    }

    /// Keeps the contents of shared memory for peers that have mapped it, after it is dropped.
    pub(crate) fn lingering(mut self) -> Self {
        if let Owner::Shared(shared) = &mut self.owner {
            shared.lingers = true;
        }
        self
    }

    /// Its mapping, if it is shared.
    pub(crate) fn mapping(&self) -> Option<&Mapping> {
        if let Owner::Shared(shared) = &self.owner { Some(&shared.pages.mapping) } else { None }
    }

    pub(crate) fn typed<T: bytemuck::Pod + Send + Sync>(mut vector: Vec<T>) -> Self {
        let (len, base) = (size_of_val(&*vector), Volatile(vector.as_mut_ptr().cast()));
        Self { base, len, owner: Owner::Typed { _vector: Box::new(vector) } }
    }

    /// Zeroes a range, and gives its whole pages back where that is possible.
    pub(super) fn clear(&self, range: Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.len);
        let page = page_size();
        let mut pages = range.start.next_multiple_of(page)..range.end / page * page;
        let is_discarded = match &self.owner {
            // SAFETY: the pages are normal ones, and no reference covers exposed memory.
            Owner::Shared(shared) if !shared.is_huge && !pages.is_empty() => unsafe {
                shared.pages.mapping.try_discard(pages.start, pages.len())
            },
            _ => false,
        };
        if !is_discarded {
            pages = range.end..range.end;
        }
        static ZEROS: [u8; 4096] = [0; 4096];
        for edge in [range.start..pages.start, pages.end..range.end] {
            for at in edge.clone().step_by(ZEROS.len()) {
                let len = ZEROS.len().min(edge.end - at);
                // SAFETY: it lies within this memory, which no reference covers.
                unsafe { copy_opaque(ZEROS.as_ptr(), self.base.at(at), len) };
            }
        }
    }

    pub(crate) fn foreign(base: *mut u8, len: usize) -> Self {
        Self { base: Volatile(base), len, owner: Owner::Foreign }
    }

    /// What the user gets back from `revoke`. A range from `expose_raw` is replaced by empty memory:
    /// its caller's promise has ended, so safe code must not be able to expose it again.
    pub(super) fn returned(self) -> Self {
        if matches!(self.owner, Owner::Foreign) { Vec::new().into() } else { self }
    }

    #[inline]
    pub(super) fn base(&self) -> Volatile {
        self.base
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it is in huge pages.
    pub fn is_huge(&self) -> bool {
        matches!(&self.owner, Owner::Shared(shared) if shared.is_huge)
    }

    /// The vector that it was made from, or a copy of shared memory. In a forked child that copy is
    /// empty.
    pub fn into_vec(self) -> Vec<u8> {
        match self.owner {
            Owner::Vector(bytes) => bytes,
            Owner::Shared(shared) if !shared.creator.is_forked() => {
                let mut bytes = vec![0; self.len];
                // SAFETY: both have that length, and `shared` keeps the mapping.
                unsafe { copy_opaque(self.base.0, bytes.as_mut_ptr(), self.len) };
                bytes
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn pages(&self) -> Result<Option<Pages>> {
        match &self.owner {
            Owner::Shared(shared) => shared.creator.check().map(|()| Some(shared.pages.clone())),
            _ => Ok(None),
        }
    }
}

impl From<Vec<u8>> for Memory {
    fn from(mut bytes: Vec<u8>) -> Self {
        Self { base: Volatile(bytes.as_mut_ptr()), len: bytes.len(), owner: Owner::Vector(bytes) }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_shared = matches!(self.owner, Owner::Shared(_));
        f.debug_struct("Memory").field("len", &self.len).field("is_shared", &is_shared).finish()
    }
}

//! Memory that can be exposed.

use std::fmt;
use std::sync::Arc;

use crate::config::Config;
use crate::error::Result;
use crate::memory::map_new_file;
use crate::sys::process::Birth;
use crate::sys::{Mapping, SharedFile, Volatile, copy_opaque};

/// Memory to [`expose`](crate::Endpoint::expose): fresh shared memory, or a `Vec<u8>`.
pub struct Memory {
    pub(super) base: Volatile,
    len: usize,
    owner: Owner,
}

enum Owner {
    Vector(Vec<u8>),
    Shared(Shared),
    /// The caller of `expose_raw`.
    Foreign,
}

#[derive(Clone)]
pub(super) struct Pages {
    pub(super) file: Arc<SharedFile>,
    pub(super) mapping: Mapping,
}

struct Shared {
    pages: Pages,
    is_huge: bool,
    birth: Birth,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: memory is dropped only when no peer is inside it. Their mappings may stay, and
        // would keep the pages.
        unsafe { self.pages.mapping.discard(0, self.pages.mapping.len()) };
    }
}

impl Memory {
    /// `len` zeroed bytes that start on a page and that peers map: the fastest kind. Puts, gets and
    /// atomics on it need nothing of the owner after a key's first use.
    pub fn shared(len: usize) -> Result<Self> {
        Self::shared_with(len, &Config::new())
    }

    /// [`shared`](Self::shared), following [`Config::huge_pages`].
    pub fn shared_with(len: usize, config: &Config) -> Result<Self> {
        let (file, mapping, is_huge) =
            map_new_file(c"fastbox-region", len, config.resolve()?.huge_pages)?;
        let base = Volatile(mapping.at(0, len));
        let pages = Pages { file: Arc::new(file), mapping };
        Ok(Self { base, len, owner: Owner::Shared(Shared { pages, is_huge, birth: Birth::now() }) })
    }

    pub(super) fn foreign(base: *mut u8, len: usize) -> Self {
        Self { base: Volatile(base), len, owner: Owner::Foreign }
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

    /// The vector that it was made from, or a copy of shared memory. What came from
    /// [`expose_raw`](crate::Endpoint::expose_raw), and shared memory in a forked child, give an empty one.
    pub fn into_vec(self) -> Vec<u8> {
        match self.owner {
            Owner::Vector(bytes) => bytes,
            Owner::Shared(shared) if !shared.birth.is_forked() => {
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
            Owner::Shared(shared) => shared.birth.check().map(|()| Some(shared.pages.clone())),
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

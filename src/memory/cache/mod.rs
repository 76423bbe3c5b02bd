//! The registration cache: its public interface, and the locking.
//!
//! The table holds one `Arc` of each entry that can be found, and each [`Registration`] another.
//! These `Arc`s are dropped only under the lock, so under the lock a count of one means that the
//! entry is idle.

mod mlock;
mod options;
mod table;

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io, mem};

pub use mlock::Mlock;
pub use options::{CacheOptions, CacheStats};
use table::{Entry, Query, Table};

use crate::error::{Error, ErrorKind, Result};
use crate::sys::page_size;
use crate::sys::process::Creator;

crate::flags::flags! {
    /// What a registration allows besides local reads, which it always does. Join rights with `|`.
    Rights {
        /// The local device may write to the memory.
        LOCAL_WRITE = 1,
        /// Peers may read it.
        REMOTE_READ = 2,
        /// Peers may write to it.
        REMOTE_WRITE = 4,
        /// Peers may use atomics on it.
        REMOTE_ATOMIC = 8,
    }
}

/// The costly operation that a [`RegistrationCache`] saves, such as pinning memory for a network
/// card. Both methods run under the cache's lock, so they must not use the cache, nor drop one of
/// its registrations.
pub trait Registrar: Send + Sync + 'static {
    /// What registering yields: a memory key, a mapping, or `()`.
    type Handle: Send + Sync + 'static;

    /// Registers a page-aligned range of addresses. It may overlap one that is still registered.
    /// Safe code can ask for any range, so it need not be mapped.
    ///
    /// # Errors
    /// Report a lack of resources as `ENOMEM`, `EAGAIN`, `ENOSPC`, `ENOBUFS`, `EMFILE` or `ENFILE`,
    /// or as [`io::ErrorKind::OutOfMemory`]: the cache then evicts an idle entry and tries again.
    fn register(&self, range: Range<usize>, rights: Rights) -> io::Result<Self::Handle>;

    /// Undoes one `register`. It is called once, when nobody holds the entry any more.
    fn deregister(&self, range: Range<usize>, handle: Self::Handle);
}

/// Remembers registered ranges of memory, so that each is registered once.
///
/// Entries are page-aligned and found by containment. A request that overlaps entries, or needs
/// more rights, replaces them by one entry with the union of ranges and rights; those who hold the
/// old ones keep them. Nothing watches `free` or `munmap`: call [`invalidate`](Self::invalidate)
/// before memory goes away.
///
/// Clones share one cache, across threads too. When the last is dropped, every entry is
/// deregistered as soon as nobody holds it. In a forked child the cache is empty and refuses to
/// register, and drops do nothing.
///
/// ```
/// use fastbox::{CacheOptions, Mlock, RegistrationCache, Rights};
///
/// let cache = RegistrationCache::new_with(Mlock::new(), CacheOptions::new().keep_idle(true));
/// let buffer = vec![0_u8; 1000];
/// let address = buffer.as_ptr().addr();
/// for _ in 0..3 {
///     let locked = cache.register(address, buffer.len(), Rights::LOCAL_WRITE)?;
///     assert!(locked.range().contains(&address));
/// }
/// assert_eq!((cache.stats().registrations(), cache.stats().hits()), (1, 2));
/// cache.invalidate(address, buffer.len());
/// # Ok::<(), fastbox::Error>(())
/// ```
pub struct RegistrationCache<R: Registrar>(Arc<ClearOnDrop<R>>);

/// Empties the table when the last clone of the cache goes. Registrations outlive it.
struct ClearOnDrop<R: Registrar>(Arc<Shared<R>>);

struct Shared<R: Registrar> {
    registrar: R,
    table: Mutex<Table<R>>,
    creator: Creator,
}

impl<R: Registrar> Shared<R> {
    /// `None` in a forked child, where a thread that no longer exists may hold the lock.
    fn table(&self) -> Option<MutexGuard<'_, Table<R>>> {
        // The table is consistent whenever it calls the registrar, so a panic there does no harm.
        (!self.creator.is_forked())
            .then(|| self.table.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<R: Registrar> RegistrationCache<R> {
    /// A cache without limits, in which an entry lasts for as long as somebody holds it.
    pub fn new(registrar: R) -> Self {
        Self::new_with(registrar, CacheOptions::new())
    }

    /// A cache with limits, or one that keeps idle entries.
    pub fn new_with(registrar: R, options: CacheOptions) -> Self {
        let table = Mutex::new(Table::new(options));
        Self(Arc::new(ClearOnDrop(Arc::new(Shared {
            registrar,
            table,
            creator: Creator::current(),
        }))))
    }

    /// Holds an entry that covers `len` bytes at `address` with `rights`, and registers one if
    /// there is none.
    ///
    /// # Errors
    /// `LimitReached` if the cache's limits or the system leave no room even without the idle
    /// entries, and `InvalidInput` for an empty range. No entry in use is affected by a failure.
    pub fn register(&self, address: usize, len: usize, rights: Rights) -> Result<Registration<R>> {
        self.acquire(Query { range: pages(address, len)?, rights, persistent: false })
    }

    /// Like [`register`](Self::register), but the entry is never evicted. It stays, or one that
    /// replaces it, until it is invalidated or the cache is dropped.
    ///
    /// # Errors
    /// As for [`register`](Self::register).
    pub fn register_persistent(
        &self,
        address: usize,
        len: usize,
        rights: Rights,
    ) -> Result<Registration<R>> {
        self.acquire(Query { range: pages(address, len)?, rights, persistent: true })
    }

    /// Holds the entry that covers `len` bytes at `address` with `rights`, if there is one.
    pub fn find(&self, address: usize, len: usize, rights: Rights) -> Option<Registration<R>> {
        let request = Query { range: pages(address, len).ok()?, rights, persistent: false };
        let entry = self.shared().table()?.find(&request)?;
        Some(self.hold(entry))
    }

    /// Forgets every entry that overlaps `len` bytes at `address`, persistent ones too, and returns
    /// their number. Each is deregistered as soon as nobody holds it.
    pub fn invalidate(&self, address: usize, len: usize) -> usize {
        let range = address..address.saturating_add(len);
        self.shared().table().map_or(0, |mut table| table.invalidate(self.registrar(), &range))
    }

    /// Deregisters idle entries, the longest idle first, until at least `bytes` are freed or none
    /// is left. Returns the bytes freed.
    pub fn evict(&self, bytes: usize) -> usize {
        let Some(mut table) = self.shared().table() else { return 0 };
        let mut freed = 0_usize;
        while freed < bytes
            && let Some(len) = table.evict_oldest(self.registrar())
        {
            freed = freed.saturating_add(len);
        }
        freed
    }

    /// What the cache holds, and what it has done so far.
    pub fn stats(&self) -> CacheStats {
        self.shared().table().map(|table| table.stats()).unwrap_or_default()
    }

    /// The registrar that the cache was made with.
    pub fn registrar(&self) -> &R {
        &self.shared().registrar
    }

    fn shared(&self) -> &Arc<Shared<R>> {
        &self.0.0
    }

    fn acquire(&self, request: Query) -> Result<Registration<R>> {
        let mut table = self.shared().table().ok_or(ErrorKind::Forked)?;
        let entry = match table.find(&request) {
            Some(entry) => entry,
            None => table.insert(self.registrar(), &request)?,
        };
        Ok(self.hold(entry))
    }

    fn hold(&self, entry: Arc<Entry<R>>) -> Registration<R> {
        Registration { entry: ManuallyDrop::new(entry), shared: Arc::clone(self.shared()) }
    }
}

/// The whole pages that `len` bytes at `address` lie in.
fn pages(address: usize, len: usize) -> Result<Range<usize>> {
    let page = page_size();
    match address.checked_add(len).and_then(|end| end.checked_next_multiple_of(page)) {
        Some(end) if len > 0 => Ok(address & !(page - 1)..end),
        _ => Err(Error::invalid(format_args!(
            "cannot register {len} bytes at {address:#x}; \
             give at least one byte, within the address space"
        ))),
    }
}

impl<R: Registrar> Clone for RegistrationCache<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R: Registrar> fmt::Debug for RegistrationCache<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RegistrationCache").field(&self.stats()).finish()
    }
}

impl<R: Registrar> Drop for ClearOnDrop<R> {
    fn drop(&mut self) {
        match self.0.table() {
            Some(mut table) => _ = table.invalidate(&self.0.registrar, &(0..usize::MAX)),
            // The registrar and the handles are the parent's, so their destructors must not run.
            None => mem::forget(Arc::clone(&self.0)),
        }
    }
}

/// A hold on one entry of a [`RegistrationCache`], which stays registered meanwhile. Cloning
/// retains the entry once more, and dropping releases it.
pub struct Registration<R: Registrar> {
    entry: ManuallyDrop<Arc<Entry<R>>>,
    shared: Arc<Shared<R>>,
}

impl<R: Registrar> Registration<R> {
    /// What the registrar returned for [`range`](Self::range).
    pub fn handle(&self) -> &R::Handle {
        &self.entry.handle
    }

    /// The registered addresses, which may reach beyond those asked for.
    pub fn range(&self) -> Range<usize> {
        self.entry.range.clone()
    }

    /// The registered rights, which may be more than those asked for.
    pub fn rights(&self) -> Rights {
        self.entry.rights
    }
}

impl<R: Registrar> Clone for Registration<R> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), shared: Arc::clone(&self.shared) }
    }
}

impl<R: Registrar> fmt::Debug for Registration<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registration({:#x?}, {:?})", self.range(), self.rights())
    }
}

impl<R: Registrar> Drop for Registration<R> {
    fn drop(&mut self) {
        let Some(mut table) = self.shared.table() else {
            // In a forked child the registrar and the handles are the parent's, so their destructors
            // must not run.
            return mem::forget(Arc::clone(&self.shared));
        };
        // SAFETY: the field is not used again.
        table.release(&self.shared.registrar, unsafe { ManuallyDrop::take(&mut self.entry) });
    }
}

//! Buffers in shared memory, which peers read where they were written.

mod block;
mod buffer;
mod chunk;
mod export;
pub(super) mod free_list;
mod handover;
pub(super) mod holders;
mod ledger;
mod loan;
mod relay;
mod residency;
mod space;
pub(super) mod waiting;
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(super) mod watcher;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use block::ChannelMemory;
pub use buffer::{Buf, BufMut};
pub(crate) use chunk::{Chunk, ChunkHook, map_new_file};
pub(crate) use export::SentChunk;
pub use handover::Handover;
pub(crate) use handover::HandoverClaim;
pub(crate) use ledger::{Borrower, Ticket};
pub(crate) use loan::{Lender, Loan, View};

use crate::config::{Config, HugePages, Options};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::ring_doorbell;
use crate::sys::process::Creator;
use crate::sys::sync::{Condvar, Mutex};
use crate::sys::{SharedFile, Socket, lock, page_size};
use crate::wire::LINE;
use block::{Allocation, Block, Memory};
use ledger::Ledgers;
use space::{Extent, Requirement, Space};
use waiting::Waiters;

/// A source of buffers that can be sent without a copy.
///
/// It grows as needed. A buffer comes back when its last holder, in any process, drops it or dies.
/// A clone is another handle on the same pool, for any thread.
///
/// A peer that is lent one buffer can see the whole pool: keep a pool for each level of trust.
///
/// ```
/// use fastbox::{Link, Pool};
///
/// let (mut camera, mut viewer) = Link::pair()?;
/// let pool = Pool::new()?;
/// let mut frame = pool.alloc(1 << 20)?;
/// frame.fill(7);
/// camera.send(&frame.freeze())?;
/// assert_eq!(viewer.recv()?[12345], 7);
/// # Ok::<(), fastbox::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

/// Locks are taken in this order: `waiters`, `ledgers`, the store's `space`.
struct Shared {
    ledgers: Mutex<Ledgers>,
    holders: holders::Holders,
    this: WeakPool,
    store: Arc<Store>,
    waiters: Mutex<Waiters>,
    leader_woke: Condvar,
    limit: usize,
    timeout: Duration,
    pages: HugePages,
    registrar: Option<ChunkHook>,
    /// For the pool of an mpmc channel, which has no chunks.
    channel: Option<ChannelAllocator>,
}

/// Makes a buffer of a length and an alignment, which no other handle reaches.
type ChannelAllocator = Box<dyn Fn(usize, usize) -> Result<Buf> + Send + Sync>;

/// The part of a pool that its blocks refer to. It refers to no block, so there is no cycle.
struct Store {
    space: Mutex<Space>,
    /// The end that a waiter listens on, and the end that is rung. Only a pool with a limit waits.
    bell: Option<(Socket, Socket)>,
    creator: Creator,
}

impl Store {
    /// Changes the space, and wakes whoever waits for some.
    fn change<T>(&self, change: impl FnOnce(&mut Space) -> T) -> T {
        let mut space = lock(&self.space);
        let result = change(&mut space);
        space.wake(|| self.bell.as_ref().is_none_or(|(_, bell)| ring_doorbell(bell)));
        result
    }

    /// Makes those who wait for memory look again, although none has been freed.
    fn wake_waiters(&self) {
        self.change(|_| ());
    }
}

impl Pool {
    /// A pool of normal pages with no limit. It takes no memory until it is used.
    ///
    /// # Errors
    /// `InvalidInput` for a bad `FASTBOX_*` variable.
    pub fn new() -> Result<Self> {
        Self::new_with(&Config::new())
    }

    /// A pool that follows [`Config::pool_limit`], [`Config::huge_pages`] and [`Config::timeout`].
    ///
    /// # Errors
    /// As for [`new`](Self::new), and `InvalidInput` for a bad option.
    pub fn new_with(config: &Config) -> Result<Self> {
        Self::following(&config.resolve()?, None)
    }

    /// A pool for the library's own copies, which no option or variable changes.
    pub(crate) fn plain() -> Result<Self> {
        Self::following(&Config::new().resolve_from(&|_| None)?.0, None)
    }

    pub(super) fn following(options: &Options, registrar: Option<ChunkHook>) -> Result<Self> {
        chunk::check_huge_pages(options.huge_pages)?;
        let limit = options
            .pool_limit
            .map_or(usize::MAX, |limit| limit.min(isize::MAX as usize).next_multiple_of(LINE));
        let bell = options.pool_limit.map(|_| Socket::pair()).transpose()?;
        let store =
            Store { space: Mutex::new(Space::new(limit)), bell, creator: Creator::current() };
        Ok(Self(Arc::new_cyclic(|this| Shared {
            limit,
            timeout: options.timeout.unwrap_or(Duration::MAX),
            pages: options.huge_pages,
            registrar,
            ..Shared::new(this, store)
        })))
    }

    /// A pool whose buffers all come from `allocator`.
    pub(crate) fn of_channel(allocator: ChannelAllocator) -> Self {
        let (space, channel) = (Mutex::new(Space::new(usize::MAX)), Some(allocator));
        let store = Store { space, bell: None, creator: Creator::current() };
        Self(Arc::new_cyclic(|this| Shared { channel, ..Shared::new(this, store) }))
    }

    /// A buffer of `len` bytes, aligned to 64. It is not cleared: it may hold this pool's old data.
    ///
    /// At the pool's limit, this waits until buffers come back. That holds up the thread, so a task
    /// uses `fastbox::tokio::Pool`.
    ///
    /// # Errors
    /// `TooLarge` for more than the pool's whole limit, `TimedOut` after [`Config::timeout`],
    /// `LimitReached` if the pool's buffers would be more than the machine's memory and swap, and
    /// `Unavailable` if required huge pages are not free.
    pub fn alloc(&self, len: usize) -> Result<BufMut> {
        self.alloc_aligned(len, LINE)
    }

    /// Like [`alloc`](Self::alloc), but at the limit it fails with `WouldBlock`.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), and `WouldBlock`.
    pub fn try_alloc(&self, len: usize) -> Result<BufMut> {
        self.alloc_timeout(len, Duration::ZERO)
    }

    /// Like [`alloc`](Self::alloc), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub fn alloc_timeout(&self, len: usize, timeout: Duration) -> Result<BufMut> {
        self.alloc_within(len, LINE, 0, timeout)
    }

    /// Like [`alloc`](Self::alloc), at a multiple of `align`, a power of two. For a borrower, the
    /// alignment holds up to the page size.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), and `InvalidInput` for any other alignment.
    pub fn alloc_aligned(&self, len: usize, align: usize) -> Result<BufMut> {
        self.alloc_aligned_within(len, align, self.timeout())
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// What a buffer of `len` bytes counts against the limit.
    pub(crate) fn size_for(&self, len: usize) -> Result<usize> {
        self.0.store.creator.check()?;
        let most = self.0.limit.min(isize::MAX as usize);
        len.max(1).checked_next_multiple_of(LINE).filter(|&size| size <= most).ok_or_else(|| {
            let text = format_args!(
                "a buffer of {len} bytes is over the pool's limit of {most}; \
                 ask for less, or raise Config::pool_limit"
            );
            Error::new(ErrorKind::TooLarge, text)
        })
    }

    pub(crate) fn alloc_aligned_within(
        &self,
        len: usize,
        align: usize,
        timeout: Duration,
    ) -> Result<BufMut> {
        if !align.is_power_of_two() {
            let text = format_args!("the alignment is {align}; use a power of two");
            return Err(Error::invalid(text));
        }
        self.alloc_within(len, align.max(LINE), 0, timeout)
    }

    /// The `replaced` bytes of a buffer that moves do not count twice: it would wait for itself.
    fn alloc_within(
        &self,
        len: usize,
        align: usize,
        replaced: usize,
        timeout: Duration,
    ) -> Result<BufMut> {
        let size = self.size_for(len)?;
        if let Some(allocate) = &self.0.channel {
            return Ok(BufMut::new(allocate(len, align)?.with_pool(self)));
        }
        let request = Requirement { size, align, cost: size.saturating_sub(replaced) };
        let extent = match self.0.find(request)? {
            Some(extent) => extent,
            None => self.0.wait_for(request, timeout)?,
        };
        let range = extent.range.start..extent.range.start + len;
        let memory = Memory::Pooled(Allocation::new(extent, self.0.store.clone()));
        Ok(BufMut::new(Buf::new(Block::new(memory), Some(self.clone()), range, align)))
    }

    /// Gives all memory that no buffer uses back to the system.
    pub fn trim(&self) {
        if !self.0.store.creator.is_forked() {
            self.0.holders.release_unneeded();
            lock(&self.0.ledgers).sweep_thoroughly();
            lock(&self.0.store.space).trim();
        }
    }

    /// What the pool holds now, after taking back what borrowers have finished with.
    pub fn stats(&self) -> PoolStats {
        if self.0.store.creator.is_forked() {
            return PoolStats::default();
        }
        self.0.holders.release_unneeded();
        let loans = lock(&self.0.ledgers).sweep_thoroughly();
        PoolStats { loans, ..lock(&self.0.store.space).stats() }
    }

    pub(crate) fn downgrade(&self) -> WeakPool {
        WeakPool(Arc::downgrade(&self.0))
    }
}

/// A handle that does not keep its pool.
#[derive(Clone)]
pub(crate) struct WeakPool(std::sync::Weak<Shared>);

// A registrar that panics leaves the pool without the chunk that it was asked about.
impl std::panic::RefUnwindSafe for Shared {}

impl Shared {
    /// It has normal pages, and no limit.
    fn new(this: &std::sync::Weak<Self>, store: Store) -> Self {
        Self {
            holders: holders::Holders::default(),
            this: WeakPool(this.clone()),
            ledgers: Mutex::new(Ledgers::default()),
            store: Arc::new(store),
            waiters: Mutex::new(Waiters::default()),
            leader_woke: Condvar::new(),
            limit: usize::MAX,
            timeout: Duration::MAX,
            pages: HugePages::Never,
            registrar: None,
            channel: None,
        }
    }

    /// Tries free memory first, then loans that have ended, and then a new chunk. `None` at the limit.
    fn find(&self, request: Requirement) -> Result<Option<Extent>> {
        let space = || lock(&self.store.space);
        if let found @ Some(_) = space().cut(request) {
            return Ok(found);
        }
        self.holders.release_unneeded();
        lock(&self.ledgers).sweep();
        if let found @ Some(_) = space().start_lap().cut(request) {
            return Ok(found);
        }
        lock(&self.ledgers).sweep_thoroughly();
        self.press_holders(request.cost);
        let mut space = space();
        let found = space.start_lap().cut(request);
        if found.is_some() || !space.allows(request.cost) {
            return Ok(found);
        }
        // Required huge pages are allocated at once, and their error says how to get more.
        if !matches!(self.pages, HugePages::Require(_)) {
            SharedFile::check_backing(space.in_use().saturating_add(request.cost))?;
        }
        // The unused chunks are too small, and a pool that met every size once must not keep them all.
        space.drop_unused_chunks();
        let needed = request.size.saturating_add(request.align.saturating_sub(page_size()));
        let grow = |len| Chunk::new(len, self.pages, self.registrar.as_ref());
        let len = space.next_chunk_len(needed);
        space.add(grow(len).or_else(|error| if len > needed { grow(needed) } else { Err(error) })?);
        Ok(space.cut(request))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

/// What a [`Pool`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolStats {
    capacity: usize,
    huge: usize,
    chunks: usize,
    in_use: usize,
    buffers: usize,
    loans: usize,
}

impl PoolStats {
    /// Bytes mapped. Only those that were touched since the last trim are resident. Fragmentation
    /// can take this past [`Config::pool_limit`], and the pool then gives free pages back.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Bytes of the capacity that are in huge pages.
    pub fn huge_page_bytes(&self) -> usize {
        self.huge
    }

    /// Memory files, each of which takes one descriptor.
    pub fn chunks(&self) -> usize {
        self.chunks
    }

    /// Bytes in buffers that some process holds, each rounded up to 64.
    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// Buffers that some process holds.
    pub fn buffers(&self) -> usize {
        self.buffers
    }

    /// Loans that peers have not returned.
    pub fn loans(&self) -> usize {
        self.loans
    }
}

//! A pool whose limit holds up a task, and not its thread.
//!
//! The reactor keeps one waker, so only one task waits on the pool's descriptor: the one that asks
//! for the least. While it has no room, no other has. When it leaves, it wakes the next.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{BufMut, PoolStats, PoolWatcher, stayed_at_limit};
use crate::sys::lock;
use crate::wait::{Registration, unless_would_block};

/// A source of buffers that can be sent without a copy: the async form of [`crate::Pool`].
///
/// A clone is another handle on the same pool. Any number of tasks can wait at once, and threads
/// too, through [`as_blocking`](Self::as_blocking). The smallest request is served first.
///
/// ```
/// use fastbox::{Config, tokio::Pool};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fastbox::Result<()> {
/// let pool = Pool::new_with(&Config::new().pool_limit(1 << 20))?;
/// let first = pool.alloc(1 << 20).await?;
/// tokio::spawn(async move { drop(first) });
/// let second = pool.alloc(1 << 20).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Pool {
    pool: crate::Pool,
    /// `None` for a pool with no limit, which never waits.
    queue: Option<Arc<Mutex<Queue>>>,
}

struct Queue {
    // The registration comes first, so that it is dropped first.
    registration: Registration,
    watcher: PoolWatcher,
    /// By the bytes that each needs, and then in the order of arrival.
    tasks: BTreeMap<(usize, u64), Waker>,
    arrivals: u64,
}

impl Pool {
    /// See [`crate::Pool::new`].
    pub fn new() -> Result<Self> {
        Self::new_with(&Config::new())
    }

    /// See [`crate::Pool::new_with`].
    pub fn new_with(config: &Config) -> Result<Self> {
        crate::Pool::new_with(config)?.try_into()
    }

    /// See [`crate::Pool::alloc`].
    pub async fn alloc(&self, len: usize) -> Result<BufMut> {
        self.alloc_aligned(len, 1).await
    }

    /// See [`crate::Pool::try_alloc`].
    pub fn try_alloc(&self, len: usize) -> Result<BufMut> {
        self.pool.try_alloc(len)
    }

    /// See [`crate::Pool::alloc_timeout`].
    pub async fn alloc_timeout(&self, len: usize, timeout: Duration) -> Result<BufMut> {
        self.wait(self.pool.size_for(len)?, timeout, || self.try_alloc(len)).await
    }

    /// See [`crate::Pool::alloc_aligned`].
    pub async fn alloc_aligned(&self, len: usize, align: usize) -> Result<BufMut> {
        let attempt = || self.pool.alloc_aligned_within(len, align, Duration::ZERO);
        self.wait(self.pool.size_for(len)?, self.pool.timeout(), attempt).await
    }

    /// The async form of [`BufMut::resize`]. It fails with `InvalidInput` for another pool's buffer.
    pub async fn resize(&self, buffer: &mut BufMut, len: usize) -> Result<()> {
        if !buffer.is_from(&self.pool) {
            return Err(Error::invalid("the buffer is another pool's; resize it through that one"));
        }
        let growth = self.pool.size_for(len)?.saturating_sub(self.pool.size_for(buffer.len())?);
        let attempt = || buffer.resize_within(len, Duration::ZERO);
        self.wait(growth, self.pool.timeout(), attempt).await
    }

    /// See [`crate::Pool::trim`].
    pub fn trim(&self) {
        self.pool.trim();
    }

    /// See [`crate::Pool::stats`].
    pub fn stats(&self) -> PoolStats {
        self.pool.stats()
    }

    /// The same pool, for threads that may block.
    pub fn as_blocking(&self) -> &crate::Pool {
        &self.pool
    }

    /// Repeats `attempt`, which needs room for `cost` bytes, for as long as it says `WouldBlock`.
    async fn wait<T>(
        &self,
        cost: usize,
        timeout: Duration,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        tokio::task::coop::consume_budget().await;
        let may_wait = !timeout.is_zero();
        let queue = match (attempt(), &self.queue) {
            (Err(error), Some(queue)) if error.kind() == ErrorKind::WouldBlock && may_wait => queue,
            (done, _) => return done,
        };
        let place = QueueEntry::new(queue, cost);
        let waiting = poll_fn(|context| place.poll(context, &mut attempt));
        if timeout == Duration::MAX {
            return waiting.await;
        }
        tokio::time::timeout(timeout, waiting).await.unwrap_or_else(|_| Err(stayed_at_limit()))
    }
}

/// A task's place in the queue, which it leaves when this is dropped.
struct QueueEntry<'a> {
    queue: &'a Mutex<Queue>,
    key: (usize, u64),
}

impl<'a> QueueEntry<'a> {
    fn new(queue: &'a Mutex<Queue>, cost: usize) -> Self {
        let mut locked = lock(queue);
        locked.arrivals += 1;
        Self { queue, key: (cost, locked.arrivals) }
    }

    fn poll<T>(
        &self,
        context: &mut Context<'_>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Poll<Result<T>> {
        let mut queue = lock(self.queue);
        queue.tasks.insert(self.key, context.waker().clone());
        if queue.tasks.keys().next() != Some(&self.key) {
            return Poll::Pending;
        }
        let Queue { registration, watcher, .. } = &mut *queue;
        watcher.set_cost(self.key.0);
        registration.poll(context, watcher, |_| unless_would_block(attempt()))
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        let mut queue = lock(self.queue);
        queue.tasks.remove(&self.key);
        match queue.tasks.first_key_value() {
            None => queue.watcher.disarm(),
            Some((first, next)) if *first > self.key => {
                let next = next.clone();
                drop(queue);
                next.wake();
            }
            Some(_) => {}
        }
    }
}

impl TryFrom<crate::Pool> for Pool {
    type Error = Error;

    /// Hands a pool to the present runtime. Its other handles go on working.
    fn try_from(pool: crate::Pool) -> Result<Self> {
        let Some(watcher) = PoolWatcher::new(&pool)? else { return Ok(Self { pool, queue: None }) };
        let registration = Registration::of(&watcher)?;
        let queue = Queue { registration, watcher, tasks: BTreeMap::new(), arrivals: 0 };
        Ok(Self { pool, queue: Some(Arc::new(Mutex::new(queue))) })
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.fmt(f)
    }
}

//! What the threads of one process share. Unlike loom's own types, these can be dropped by a killed
//! thread, can time out, and can have their orderings weakened for a mutation test.

use std::ops::{Deref, DerefMut};
use std::sync::{self, LockResult};
use std::time::Duration;

use loom::sync::atomic as modelled;
pub(crate) use loom::sync::atomic::Ordering;

use super::execution::{self, lock_untracked};
use super::probe::observe;
use crate::sys::Deadline;

#[track_caller]
pub(crate) fn fence(ordering: Ordering) {
    let ordering = observe("fence", ordering);
    if ordering == Ordering::Relaxed || execution::is_unwinding() {
        return;
    }
    // Loom does not switch threads at a fence, and so never tries two `SeqCst` fences in the other
    // order. A write to one shared atomic makes it try both orders.
    if ordering == Ordering::SeqCst {
        execution::globals().fence_order.fetch_add(0, Ordering::Relaxed);
    }
    modelled::fence(ordering);
}

/// An atomic that synchronizes only through its own acquire operations.
///
/// With loom's type, an acquire fence also synchronizes with stores that only other threads have
/// loaded, which would hide a missing acquire. So here each release writes a separate loom atomic,
/// and only an acquire that returns the released value reads that.
pub(crate) struct AtomicUsize {
    /// An index into `history`.
    latest: modelled::AtomicUsize,
    /// Every value that it has had, each with the releases that a reader of it can acquire.
    history: sync::Mutex<Vec<(usize, Releases)>>,
}

type Releases = Vec<sync::Arc<modelled::AtomicU64>>;

impl AtomicUsize {
    pub(crate) fn new(value: usize) -> Self {
        Self { latest: modelled::AtomicUsize::new(0), history: vec![(value, Vec::new())].into() }
    }

    fn read(&self, index: usize, ordering: Ordering) -> usize {
        let (value, releases) = lock_untracked(&self.history)[index].clone();
        if !matches!(ordering, Ordering::Relaxed | Ordering::Release) {
            releases.iter().for_each(|release| execution::acquire_latest(release));
        }
        value
    }

    #[track_caller]
    pub(crate) fn load(&self, ordering: Ordering) -> usize {
        if execution::is_unwinding() {
            return 0;
        }
        self.read(self.latest.load(Ordering::Relaxed), observe("load", ordering))
    }

    fn update(&self, ordering: Ordering, change: impl FnOnce(usize) -> usize) -> usize {
        if execution::is_unwinding() {
            return 0;
        }
        let release = (!matches!(ordering, Ordering::Relaxed | Ordering::Acquire))
            .then(|| sync::Arc::new(execution::spare_atomic()))
            .inspect(|release| release.store(1, Ordering::Release));
        let index = self.latest.fetch_add(1, Ordering::Relaxed);
        let (old, mut releases) = lock_untracked(&self.history)[index].clone();
        releases.extend(release);
        lock_untracked(&self.history).push((change(old), releases));
        self.read(index, ordering)
    }

    #[track_caller]
    pub(crate) fn swap(&self, value: usize, ordering: Ordering) -> usize {
        self.update(observe("swap", ordering), |_| value)
    }

    #[track_caller]
    pub(crate) fn fetch_add(&self, value: usize, ordering: Ordering) -> usize {
        self.update(observe("fetch_add", ordering), |old| old.wrapping_add(value))
    }

    #[track_caller]
    pub(crate) fn fetch_sub(&self, value: usize, ordering: Ordering) -> usize {
        self.update(observe("fetch_sub", ordering), |old| old.wrapping_sub(value))
    }
}

/// An `Arc` whose last drop is ordered after the others, as far as loom can tell.
pub(crate) struct Arc<T>(sync::Arc<(T, modelled::AtomicU64)>);

impl<T> Arc<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::Arc::new((value, modelled::AtomicU64::new(0))))
    }
}

impl<T> Arc<T> {
    pub(crate) fn get_mut(this: &mut Self) -> Option<&mut T> {
        let (value, order) = sync::Arc::get_mut(&mut this.0)?;
        if !execution::is_unwinding() {
            order.fetch_add(0, Ordering::Acquire);
        }
        Some(value)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        if !execution::is_unwinding() {
            self.0.1.fetch_add(0, Ordering::Release);
            if sync::Arc::strong_count(&self.0) == 1 {
                self.0.1.fetch_add(0, Ordering::Acquire);
            }
        }
    }
}

pub(crate) struct Mutex<T> {
    order: loom::sync::Mutex<()>,
    value: sync::Mutex<T>,
}

pub(crate) struct MutexGuard<'a, T> {
    value: sync::MutexGuard<'a, T>,
    _order: Option<loom::sync::MutexGuard<'a, ()>>,
    mutex: &'a Mutex<T>,
}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { order: loom::sync::Mutex::new(()), value: sync::Mutex::new(value) }
    }

    pub(crate) fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        let order = if execution::is_unwinding() { None } else { self.order.lock().ok() };
        Ok(MutexGuard { value: lock_untracked(&self.value), _order: order, mutex: self })
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

#[derive(Default)]
pub(crate) struct Condvar {
    order: modelled::AtomicU64,
    notifications: sync::Arc<sync::Mutex<u64>>,
}

impl Condvar {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn notify_all(&self) {
        self.order.fetch_add(0, Ordering::Relaxed);
        *lock_untracked(&self.notifications) += 1;
        execution::wake_ready_sleepers();
    }

    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        Ok(self.wait_until(guard, Deadline::Never))
    }

    pub(crate) fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, ())> {
        Ok((self.wait_until(guard, Deadline::after(timeout)), ()))
    }

    fn wait_until<'a, T>(&self, guard: MutexGuard<'a, T>, deadline: Deadline) -> MutexGuard<'a, T> {
        self.order.fetch_add(0, Ordering::Relaxed);
        let (mutex, notifications, seen) =
            (guard.mutex, self.notifications.clone(), *lock_untracked(&self.notifications));
        drop(guard);
        execution::sleep("another thread", deadline, move || {
            *lock_untracked(&notifications) != seen
        });
        mutex.lock().unwrap_or_else(sync::PoisonError::into_inner)
    }
}

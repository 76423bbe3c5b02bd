//! Process-wide state that a forked child makes anew.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::sys::process::Creator;

/// A lazy static that starts afresh after a fork. It takes no lock, since a lock that another
/// thread held during the fork would stay locked in the child. Values are never freed.
pub(crate) struct PerProcess<T>(AtomicPtr<Slot<T>>);

struct Slot<T> {
    creator: Creator,
    value: T,
    /// Keeps the parent's slot reachable, so that a leak checker in the child does not report it.
    _inherited: *mut Slot<T>,
}

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        loop {
            // SYNC: per-process
            let current = self.0.load(Acquire);
            // SAFETY: a value that was published is never freed or moved.
            if let Some(Slot { creator, value, .. }) = unsafe { current.as_ref() }
                && !creator.is_forked()
            {
                return value;
            }
            let slot =
                Slot { creator: Creator::current(), value: T::default(), _inherited: current };
            let fresh = Box::into_raw(Box::new(slot));
            // SYNC: per-process
            if self.0.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread came first, so nobody has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

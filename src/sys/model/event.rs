//! An eventfd in the model.

use std::sync::Arc;
use std::sync::atomic::AtomicU64 as Untracked;

use loom::sync::atomic::{AtomicU64, Ordering};

use super::descriptor::{Descriptor, File, Readiness, Source};
use super::execution;
use crate::error::Result;

struct Counter {
    /// Every system call on it begins with an operation on this.
    order: AtomicU64,
    signals: Untracked,
}

impl File for Counter {
    fn source(self: Arc<Self>) -> Source {
        Source::new(self)
    }
}

impl Readiness for Counter {
    fn is_ready(&self) -> bool {
        self.event_count() > 0
    }

    fn event_count(&self) -> u64 {
        self.signals.load(Ordering::Relaxed)
    }

    fn synchronize(&self) {
        self.order.fetch_add(0, Ordering::Acquire);
    }
}

pub(crate) struct EventFd(Descriptor);

impl EventFd {
    pub(crate) fn new() -> Result<Self> {
        let counter = Counter { order: execution::spare_atomic(), signals: Untracked::new(0) };
        Ok(Self(Descriptor::new(Arc::new(counter))))
    }

    pub(crate) fn from_peer(descriptor: Descriptor) -> Result<Self> {
        Ok(Self(descriptor))
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    pub(crate) fn signal(&self) {
        if let Some(counter) = self.0.file::<Counter>().filter(|_| !execution::is_unwinding()) {
            execution::step();
            counter.order.fetch_add(0, Ordering::Release);
            counter.signals.fetch_add(1, Ordering::Relaxed);
            execution::wake_ready_sleepers();
        }
    }
}

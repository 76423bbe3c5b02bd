//! File descriptors in the model, and the state that `poll` reports for them.

use std::any::Any;
use std::sync::Arc;

/// The kernel object behind a descriptor. It is dropped when its last descriptor closes.
pub(super) trait File: Any + Send + Sync {
    fn source(self: Arc<Self>) -> Source {
        unreachable!("nothing polls this kind of file")
    }
}

#[derive(Clone)]
pub(crate) struct Descriptor(Arc<dyn File>);

impl Descriptor {
    pub(super) fn new(file: Arc<impl File>) -> Self {
        Self(file)
    }

    /// The file, if it is of this kind.
    pub(super) fn file<T: File>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// A new reference to the file, if it is of this kind.
    pub(super) fn shared_file<T: File>(&self) -> Option<Arc<T>> {
        (self.0.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// The model does not tell which descriptors name the same file.
    pub(crate) fn file_id(&self) -> Option<crate::sys::FileId> {
        None
    }

    /// No descriptor of the model is one of the real system's.
    pub(crate) fn into_owned(self) -> Option<std::os::fd::OwnedFd> {
        None
    }

    pub(crate) fn try_clone(&self) -> crate::Result<Self> {
        Ok(self.clone())
    }

    /// The model has no `fork`.
    pub(crate) fn keep_across_forks(&self, _witness: &Self) {}

    pub(crate) fn source(&self) -> Source {
        self.0.clone().source()
    }
}

/// The state of a file that `poll` and `epoll` report. Only `synchronize` may call loom.
pub(super) trait Readiness: Send + Sync {
    fn is_ready(&self) -> bool;

    /// Grows with each event that would wake an edge-triggered watcher.
    fn event_count(&self) -> u64;

    /// Begins a system call that reads this state. Other threads may run here.
    fn synchronize(&self);

    fn has_hung_up(&self) -> bool {
        false
    }
}

/// Something to wait for. As in epoll, waiting for a socket does not keep it open.
#[derive(Clone)]
pub struct Source(Arc<dyn Readiness>);

impl Source {
    pub(super) fn new(readiness: Arc<impl Readiness + 'static>) -> Self {
        Self(readiness)
    }

    pub(super) fn state(&self) -> &dyn Readiness {
        &*self.0
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The model has no `fork`, so nothing is inherited.
pub(crate) struct Inheritable;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Forks {}

impl Inheritable {
    pub(crate) fn new(_: &super::Mapping, _keepers: &[&Descriptor]) -> Self {
        Self
    }

    pub(crate) fn acquire(&self) -> u64 {
        0
    }

    pub(crate) fn release(&self) {}
}

impl Forks {
    pub(crate) fn since(_epoch: u64) -> Option<Self> {
        None
    }

    pub(crate) fn may_be_reading(&self) -> bool {
        match *self {}
    }

    pub(crate) fn watch(&self, _: &super::Poller) {}
}

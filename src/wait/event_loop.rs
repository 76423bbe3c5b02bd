//! Sleeping in the user's own `poll` or `epoll`.
//!
//! The user never gets a connection's socket. Safe code could shut that down, and a peer that has
//! lent buffers takes a hang-up to mean that they are free. It would then overwrite bytes that are
//! still being read. The user gets an epoll instance that watches the socket. It also watches a
//! timer, for the waits that no event ends.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::background::{self, Sleeper};
use super::{Waitable, prepare_sleep};
use crate::error::Result;
use crate::sys::{Deadline, Descriptor, Poller, Timer};
use crate::tuning::MAX_WATCHING_SOURCES;

/// The descriptor that stands for a source in an event loop. It is opened at its first use.
#[derive(Default)]
pub(crate) struct EventLoopSource(OnceLock<(Poller, Timer)>, Mutex<Option<Sleeper>>);

impl EventLoopSource {
    fn open(&self, watched: Option<&Descriptor>) -> Result<&(Poller, Timer)> {
        if let Some(opened) = self.0.get() {
            return Ok(opened);
        }
        // The timer is made now, since it is needed most when descriptors have run out.
        let (poller, timer) = (Poller::new()?, Timer::new()?);
        for descriptor in watched.into_iter().chain([timer.descriptor()]) {
            poller.add_edge(descriptor, 0)?;
        }
        Ok(self.0.get_or_init(|| (poller, timer)))
    }

    /// Does the background work of the process, and adds its descriptor to `poller`. Returns until
    /// when that work lets the user sleep.
    fn watch_background(&self, poller: &Poller) -> Deadline {
        let Some(work) = background::current() else { return Deadline::Never };
        let mut sleeper = self.1.lock().unwrap_or_else(PoisonError::into_inner);
        if sleeper.as_ref().and_then(Sleeper::work).is_none_or(|known| !Arc::ptr_eq(&known, &work))
        {
            let is_added = Arc::weak_count(&work) <= MAX_WATCHING_SOURCES
                && poller.add_edge(work.descriptor(), 0).is_ok();
            *sleeper = is_added.then(|| Sleeper::new(&work));
        }
        work.handle_events()
            .min(sleeper.as_ref().map_or_else(background::next_look, |_| Deadline::Never))
    }

    /// What the user sleeps on for `source`. `None` if no descriptor can be opened now.
    pub(crate) fn descriptor(&self, source: &impl Waitable) -> Option<&Descriptor> {
        self.open(source.descriptor()).ok().map(|(poller, _)| poller.descriptor())
    }
}

/// Arms `source`, and returns whether it is safe to sleep on the descriptor with no timeout.
pub(crate) fn arm_event_loop<S: Waitable>(
    source: &mut S,
    event_loop: fn(&S) -> &EventLoopSource,
) -> bool {
    // The old events are discarded first, so that every later one makes the descriptor readable
    // again.
    if let Some((poller, _)) = event_loop(source).0.get() {
        let _ = poller.collect(&mut Vec::new(), Deadline::Now);
    }
    match prepare_sleep(source) {
        Deadline::Now => false,
        until => {
            let event_loop = event_loop(source);
            let opened = event_loop.open(source.descriptor());
            opened.is_ok_and(|(poller, timer)| {
                timer.set(until.min(event_loop.watch_background(poller)))
            })
        }
    }
}

/// Implements `AsFd` and `AsRawFd` by way of an expression that gives an `Option<&Descriptor>`.
macro_rules! pollable {
    ($type:ty, |$this:ident| $descriptor:expr) => {
        #[cfg(not(fastbox_loom))]
        impl std::os::fd::AsFd for $type {
            /// For `poll` or `epoll`: wait until it is readable, but only after `arm` said so.
            /// Never read it.
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                $crate::sys::Descriptor::borrow_or_invalid(self.event_loop_descriptor())
            }
        }

        #[cfg(not(fastbox_loom))]
        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsFd::as_fd(self).as_raw_fd()
            }
        }

        #[cfg(fastbox_loom)]
        impl $crate::sys::Sealed for $type {
            fn source(&self) -> $crate::sys::Source {
                self.event_loop_descriptor().expect("the model has no limits").source()
            }
        }

        impl $type {
            pub(crate) fn event_loop_descriptor(&self) -> Option<&$crate::sys::Descriptor> {
                let $this = self;
                $descriptor
            }
        }
    };
}
pub(crate) use pollable;

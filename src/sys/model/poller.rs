//! `epoll` in the model.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::descriptor::{Descriptor, File, Readiness, Source};
use super::execution::{self, lock_untracked};
use crate::error::Result;
use crate::sys::{Deadline, Ready};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Level,
    Edge,
}

/// One entry of an epoll instance's interest list.
#[derive(Clone)]
struct Interest {
    source: Source,
    token: u64,
    trigger: Trigger,
    /// The source's event count when it was last reported.
    reported: Option<u64>,
}

impl Interest {
    fn is_ready(&self) -> bool {
        let state = self.source.state();
        state.is_ready()
            && (self.trigger == Trigger::Level || self.reported != Some(state.event_count()))
    }
}

#[derive(Default)]
struct InterestList {
    interests: Vec<Interest>,
    /// This is added to the sources' event counts, so that the sum does not jump when a source is
    /// added or removed.
    event_offset: u64,
}

/// An epoll instance, which can itself be polled.
#[derive(Default)]
struct PollSet(Mutex<InterestList>);

impl File for PollSet {
    fn source(self: Arc<Self>) -> Source {
        Source::new(self)
    }
}

impl Readiness for PollSet {
    fn is_ready(&self) -> bool {
        lock_untracked(&self.0).interests.iter().any(Interest::is_ready)
    }

    fn event_count(&self) -> u64 {
        let list = lock_untracked(&self.0);
        let counts = list.interests.iter().map(|interest| interest.source.state().event_count());
        counts.fold(list.event_offset, u64::wrapping_add)
    }

    fn synchronize(&self) {
        let interests = lock_untracked(&self.0).interests.clone();
        interests.iter().for_each(|interest| interest.source.state().synchronize());
    }
}

/// Sleeps until the source is ready, or until the deadline.
fn poll(source: Source, deadline: Deadline) {
    if !execution::is_unwinding() {
        source.state().synchronize();
        execution::sleep("a peer", deadline, move || source.state().is_ready());
    }
}

pub(crate) fn wait_for(descriptor: Option<&Descriptor>, deadline: Deadline) -> Result<()> {
    match descriptor {
        _ if deadline == Deadline::Now => {}
        Some(descriptor) => poll(descriptor.source(), deadline),
        None => execution::sleep("time to pass", deadline, || false),
    }
    Ok(())
}

/// Sleeps until one of the two is readable. Returns whether only the second is.
pub(crate) fn wait_for_either(
    first: &Descriptor,
    second: &Descriptor,
    deadline: Deadline,
) -> Result<bool> {
    let both = Poller::new()?;
    both.add(first, 0)?;
    both.add(second, 0)?;
    wait_for(Some(both.descriptor()), deadline)?;
    Ok(!first.source().state().is_ready() && second.source().state().is_ready())
}

pub(crate) struct Poller {
    set: Arc<PollSet>,
    descriptor: Descriptor,
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        let set = Arc::<PollSet>::default();
        Ok(Self { descriptor: Descriptor::new(set.clone()), set })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn register(&self, source: Source, token: u64, trigger: Trigger) {
        let mut list = lock_untracked(&self.set.0);
        // Adding a source that is ready counts as one event.
        let offset =
            u64::from(source.state().is_ready()).wrapping_sub(source.state().event_count());
        list.event_offset = list.event_offset.wrapping_add(offset);
        list.interests.push(Interest { source, token, trigger, reported: None });
        drop(list);
        execution::wake_ready_sleepers();
    }

    pub(crate) fn add(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        self.register(descriptor.source(), token, Trigger::Level);
        Ok(())
    }

    pub(crate) fn add_edge(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        self.register(descriptor.source(), token, Trigger::Edge);
        Ok(())
    }

    pub(crate) fn remove(&self, descriptor: &Descriptor) {
        let (mut list, source) = (lock_untracked(&self.set.0), descriptor.source());
        if let Some(index) = list.interests.iter().position(|it| it.source.is_same_as(&source)) {
            list.interests.remove(index);
            list.event_offset = list.event_offset.wrapping_add(source.state().event_count());
        }
    }

    pub(crate) fn collect(&self, ready: &mut Vec<Ready>, deadline: Deadline) -> Result<bool> {
        if execution::is_unwinding() {
            return Ok(false);
        }
        wait_for(Some(&self.descriptor), deadline)?;
        // Other threads may run between two sources, so this repeats until no event came meanwhile.
        let mut event_count = None;
        while event_count != Some(self.set.event_count()) {
            event_count = Some(self.set.event_count());
            self.set.synchronize();
        }
        for interest in lock_untracked(&self.set.0).interests.iter_mut().filter(|it| it.is_ready())
        {
            let state = interest.source.state();
            interest.reported = Some(state.event_count());
            ready.push(Ready { token: interest.token, has_hung_up: state.has_hung_up() });
        }
        Ok(false)
    }
}

/// Stands for the argument of `poll`.
#[derive(Default)]
pub(crate) struct PollList {
    descriptors: Vec<Option<Descriptor>>,
    ready: Vec<Ready>,
}

impl PollList {
    pub(crate) fn push(&mut self, descriptor: Option<&Descriptor>) {
        self.descriptors.push(descriptor.cloned());
    }

    pub(crate) fn wait(&mut self, deadline: Deadline) -> Result<()> {
        let poller = Poller::new()?;
        for (token, descriptor) in (0..).zip(self.descriptors.drain(..)) {
            descriptor.map(|descriptor| poller.add(&descriptor, token)).transpose()?;
        }
        poller.collect(&mut self.ready, deadline).map(drop)
    }

    pub(crate) fn is_readable(&self, index: usize) -> bool {
        self.ready.iter().any(|ready| ready.token == index as u64)
    }
}

/// Stands for a timerfd that never fires, so a caller that needs one does not sleep.
pub(crate) struct Timer(Poller);

impl Timer {
    pub(crate) fn new() -> Result<Self> {
        Poller::new().map(Self)
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        self.0.descriptor()
    }

    pub(crate) fn set(&self, deadline: Deadline) -> bool {
        deadline == Deadline::Never
    }
}

pub trait Sealed {
    fn source(&self) -> Source;
}

/// A type that has `AsFd` on Linux: a sender, a receiver, a listener or an endpoint.
pub trait Pollable: Sealed {}

impl<T: Sealed> Pollable for T {}

/// Stands for `poll`: sleeps until the descriptor is readable. Call `arm` first.
pub fn wait_readable(descriptor: &impl Pollable) {
    poll(descriptor.source(), Deadline::Never);
}

/// Stands for an epoll instance.
pub struct Epoll(Poller);

impl Epoll {
    /// Makes an instance that watches nothing yet.
    pub fn new() -> Self {
        Self(Poller::new().expect("the model never runs out of descriptors"))
    }

    /// Reports `token` for as long as the descriptor is readable.
    pub fn add(&self, descriptor: &impl Pollable, token: u64) {
        self.0.register(descriptor.source(), token, Trigger::Level);
    }

    /// Reports `token` once after something has arrived, like `EPOLLET` and tokio's `AsyncFd`.
    pub fn add_edge(&self, descriptor: &impl Pollable, token: u64) {
        self.0.register(descriptor.source(), token, Trigger::Edge);
    }

    /// Returns the tokens that are ready now, without sleeping.
    pub fn try_wait(&self) -> Vec<u64> {
        let mut ready = Vec::new();
        self.0.collect(&mut ready, Deadline::Now).expect("the model's epoll never fails");
        ready.iter().map(|ready| ready.token).collect()
    }

    /// Sleeps until there are tokens to report, and returns them.
    pub fn wait(&self) -> Vec<u64> {
        loop {
            poll(self.0.descriptor.source(), Deadline::Never);
            let tokens = self.try_wait();
            if !tokens.is_empty() || execution::is_unwinding() {
                return tokens;
            }
        }
    }
}

impl Default for Epoll {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Epoll {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoll").finish_non_exhaustive()
    }
}

//! `poll` and `epoll` in the model.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::socket::Side;
use super::{Descriptor, plain, world};
use crate::error::Result;
use crate::sys::{Deadline, Ready};

/// Something to wait for. Like epoll, it keeps no socket open.
#[derive(Clone)]
pub enum Source {
    Socket(Side),
    HangUp(Side),
    Poller(Arc<Set>),
}

impl Source {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Socket(one), Self::Socket(other)) => one.is(other),
            (Self::Poller(one), Self::Poller(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    fn is_ready(&self) -> bool {
        match self {
            Self::Socket(side) => side.is_readable(),
            Self::HangUp(side) => side.has_hung_up(),
            Self::Poller(set) => plain(&set.0).watches.iter().any(Watch::is_ready),
        }
    }

    /// Grows with each event that would wake an edge-triggered watcher.
    fn news(&self) -> u64 {
        match self {
            Self::Socket(side) => side.news(),
            Self::HangUp(side) => side.has_hung_up().into(),
            Self::Poller(set) => {
                let set = plain(&set.0);
                let sum = |sum: u64, watch: &Watch| sum.wrapping_add(watch.source.news());
                set.watches.iter().fold(set.other_news, sum)
            }
        }
    }

    fn look_once(&self) {
        match self {
            Self::Socket(side) => side.look(),
            Self::HangUp(side) => side.glance(),
            Self::Poller(set) => {
                let watches = plain(&set.0).watches.clone();
                watches.iter().for_each(|watch| watch.source.look_once());
            }
        }
    }

    /// Begins a call. Others may run between the looks at two sockets, so it ends on a quiet round.
    fn look(&self) {
        loop {
            let before = self.news();
            self.look_once();
            if !matches!(self, Self::Poller(_)) || self.news() == before {
                return;
            }
        }
    }
}

pub(super) fn sleep_on(sources: Vec<Source>, deadline: Deadline) {
    if !world::is_unwinding() {
        sources.iter().for_each(Source::look_once);
        world::sleep("a peer", deadline, move || sources.iter().any(Source::is_ready));
    }
}

#[derive(Clone)]
struct Watch {
    source: Source,
    token: u64,
    is_edge: bool,
    /// The source's news when it was last reported.
    reported: Option<u64>,
}

impl Watch {
    fn is_ready(&self) -> bool {
        self.source.is_ready() && !(self.is_edge && self.reported == Some(self.source.news()))
    }
}

#[derive(Default)]
struct Watches {
    watches: Vec<Watch>,
    /// Keeps the sum of the news steady when a watch comes or goes.
    other_news: u64,
}

#[derive(Default)]
pub struct Set(Mutex<Watches>);

pub(crate) struct Poller {
    set: Arc<Set>,
    descriptor: Descriptor,
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        let set = Arc::<Set>::default();
        Ok(Self { descriptor: Descriptor::Poller(set.clone()), set })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn watch(&self, source: Source, token: u64, is_edge: bool) {
        let mut set = plain(&self.set.0);
        let news = u64::from(source.is_ready()).wrapping_sub(source.news());
        set.other_news = set.other_news.wrapping_add(news);
        set.watches.push(Watch { source, token, is_edge, reported: None });
        drop(set);
        world::changed();
    }

    pub(crate) fn add(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        self.watch(descriptor.source(), token, false);
        Ok(())
    }

    pub(crate) fn add_edge(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        self.watch(descriptor.source(), token, true);
        Ok(())
    }

    pub(crate) fn remove(&self, descriptor: &Descriptor) {
        let (mut set, source) = (plain(&self.set.0), descriptor.source());
        if let Some(index) = set.watches.iter().position(|watch| watch.source.is(&source)) {
            set.watches.remove(index);
            set.other_news = set.other_news.wrapping_add(source.news());
        }
    }

    pub(crate) fn wait(&self, deadline: Deadline) -> Result<()> {
        sleep_on(vec![self.descriptor.source()], deadline);
        Ok(())
    }

    pub(crate) fn collect(&self, ready: &mut Vec<Ready>, deadline: Deadline) -> Result<bool> {
        if world::is_unwinding() {
            return Ok(false);
        }
        if deadline != Deadline::Now {
            self.wait(deadline)?;
        }
        self.descriptor.source().look();
        for watch in plain(&self.set.0).watches.iter_mut().filter(|watch| watch.is_ready()) {
            watch.reported = Some(watch.source.news());
            let has_hung_up = matches!(&watch.source, Source::Socket(side) if side.has_hung_up());
            ready.push(Ready { token: watch.token, has_hung_up });
        }
        Ok(false)
    }
}

pub trait Sealed {
    fn source(&self) -> Source;
}

/// What has `AsFd` on Linux: a sender, a receiver, a listener or an endpoint.
pub trait Pollable: Sealed {}

impl<T: Sealed> Pollable for T {}

/// Stands for `poll`: sleeps until the descriptor is readable. Call `arm` first.
pub fn wait_readable(descriptor: &impl Pollable) {
    sleep_on(vec![descriptor.source()], Deadline::Never);
}

/// Stands for an epoll instance.
pub struct Epoll(Poller);

impl Epoll {
    /// One that watches nothing.
    pub fn new() -> Self {
        Self(Poller::new().expect("the model never runs out of descriptors"))
    }

    /// Reports `token` for as long as the descriptor is readable.
    pub fn add(&self, descriptor: &impl Pollable, token: u64) {
        self.0.watch(descriptor.source(), token, false);
    }

    /// Reports `token` once after something has arrived, like `EPOLLET` and tokio's `AsyncFd`.
    pub fn add_edge(&self, descriptor: &impl Pollable, token: u64) {
        self.0.watch(descriptor.source(), token, true);
    }

    /// The tokens that there are to report now.
    pub fn try_wait(&self) -> Vec<u64> {
        let mut ready = Vec::new();
        self.0.collect(&mut ready, Deadline::Now).expect("the model's epoll never fails");
        ready.iter().map(|ready| ready.token).collect()
    }

    /// Sleeps until there are tokens to report, and returns them.
    pub fn wait(&self) -> Vec<u64> {
        loop {
            sleep_on(vec![self.0.descriptor.source()], Deadline::Never);
            let tokens = self.try_wait();
            if !tokens.is_empty() || world::is_unwinding() {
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

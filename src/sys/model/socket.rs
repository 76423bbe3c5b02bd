//! Unix stream sockets in the model.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use loom::sync::atomic::{AtomicU64, Ordering};

use super::memory::Memory;
use super::poller::{Set, Source, sleep_on};
use super::{plain, world};
use crate::error::{Error, Result};
use crate::sys::{Credentials, Deadline, Received, Sent};

const OPEN: u64 = 0;
const HUNG_UP: u64 = 1;

/// What has come to one side of a connection.
#[derive(Default)]
struct Inbound {
    writes: VecDeque<(Vec<u8>, Vec<Descriptor>)>,
    /// How many writes and hang-ups have come in all.
    news: u64,
    is_closed: bool,
}

struct Connection {
    /// `OPEN` or `HUNG_UP`. Every call on either side begins here.
    order: AtomicU64,
    sides: [Mutex<Inbound>; 2],
    is_a_pair: bool,
}

/// Names one side of a connection, without keeping it open.
#[derive(Clone)]
pub struct Side(Arc<Connection>, usize);

impl Side {
    fn own(&self) -> std::sync::MutexGuard<'_, Inbound> {
        plain(&self.0.sides[self.1])
    }

    pub(super) fn peer(&self) -> Self {
        Self(self.0.clone(), 1 - self.1)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) && self.1 == other.1
    }

    pub(super) fn is_closed(&self) -> bool {
        self.own().is_closed
    }

    pub(super) fn has_hung_up(&self) -> bool {
        plain(&self.0.sides[1 - self.1]).is_closed
    }

    pub(super) fn is_readable(&self) -> bool {
        !self.is_closed() && (self.has_hung_up() || !self.own().writes.is_empty())
    }

    pub(super) fn news(&self) -> u64 {
        self.own().news
    }

    /// Begins a call that learns of writes and of a hang-up.
    pub(super) fn look(&self) {
        self.0.order.fetch_add(0, Ordering::Acquire);
    }

    /// Begins a call that learns only of a hang-up.
    pub(super) fn glance(&self) {
        let _ =
            self.0.order.compare_exchange(HUNG_UP, HUNG_UP, Ordering::Acquire, Ordering::Relaxed);
    }

    pub(super) fn write(&self, bytes: &[u8], descriptors: &[&Descriptor]) -> Sent {
        if world::is_unwinding() {
            return Sent::HungUp;
        }
        world::step();
        if self.0.order.compare_exchange(OPEN, OPEN, Ordering::Release, Ordering::Acquire).is_err()
        {
            return Sent::HungUp;
        }
        let write = (bytes.to_vec(), descriptors.iter().copied().cloned().collect());
        self.tell_peer(|inbound| inbound.writes.push_back(write));
        Sent::Done
    }

    fn tell_peer(&self, change: impl FnOnce(&mut Inbound)) {
        let mut inbound = plain(&self.0.sides[1 - self.1]);
        change(&mut inbound);
        inbound.news += 1;
        drop(inbound);
        world::changed();
    }
}

/// An open side. Dropping it hangs up.
pub(crate) struct End(Side);

impl Drop for End {
    fn drop(&mut self) {
        let side = &self.0;
        if world::is_unwinding() {
            return world::with(|world| world.orphans.push(Self(side.clone())));
        }
        side.0.order.swap(HUNG_UP, Ordering::Release);
        side.own().is_closed = true;
        side.tell_peer(|_| ());
        // Descriptors in flight close in turn, which must come after their making.
        let unread = mem::take(&mut side.own().writes);
        if unread.iter().any(|(_, descriptors)| !descriptors.is_empty()) {
            side.look();
        }
    }
}

#[derive(Clone)]
pub(crate) enum Descriptor {
    Memory(Arc<Memory>),
    Socket(Arc<End>),
    Poller(Arc<Set>),
}

impl Descriptor {
    pub(crate) fn source(&self) -> Source {
        match self {
            Self::Socket(end) => Source::Socket(end.0.clone()),
            Self::Poller(set) => Source::Poller(set.clone()),
            Self::Memory(_) => unreachable!("nothing polls memory"),
        }
    }
}

pub(crate) struct Socket(Descriptor);

impl Socket {
    pub(super) fn connected(is_a_pair: bool) -> (Self, Self) {
        let (order, sides) = (AtomicU64::new(OPEN), Default::default());
        let side = Side(Arc::new(Connection { order, sides, is_a_pair }), 0);
        let open = |side| Self(Descriptor::Socket(Arc::new(End(side))));
        (open(side.clone()), open(side.peer()))
    }

    pub(super) fn side(&self) -> &Side {
        let Descriptor::Socket(end) = &self.0 else { unreachable!("a socket holds an end") };
        &end.0
    }

    pub(crate) fn pair() -> Result<(Self, Self)> {
        Ok(Self::connected(true))
    }

    pub(crate) fn from_peer(descriptor: Descriptor) -> Result<Self> {
        match descriptor {
            Descriptor::Socket(_) => Ok(Self(descriptor)),
            _ => Err(Error::corrupt("a doorbell that is not a Unix stream socket")),
        }
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    /// Objects move between threads, so all have one pid.
    pub(crate) fn credentials(&self) -> Result<Credentials> {
        Ok(Credentials { pid: Some(1), uid: 0, gid: 0 })
    }

    pub(crate) fn is_one_of_a_pair(&self) -> bool {
        self.side().0.is_a_pair
    }

    pub(crate) fn send(&self, bytes: &[u8], descriptors: &[&Descriptor]) -> Result<Sent> {
        Ok(self.side().write(bytes, descriptors))
    }

    pub(crate) fn receive(&self, bytes: &mut [u8]) -> Result<Received> {
        if world::is_unwinding() {
            return Ok(Received::HungUp);
        }
        self.side().look();
        let mut inbound = self.side().own();
        let (mut len, mut descriptors) = (0, Vec::new());
        while descriptors.is_empty()
            && let Some(write) =
                inbound.writes.pop_front_if(|write| len + write.0.len() <= bytes.len())
        {
            bytes[len..][..write.0.len()].copy_from_slice(&write.0);
            (len, descriptors) = (len + write.0.len(), write.1);
        }
        Ok(match len {
            0 if self.side().has_hung_up() => Received::HungUp,
            0 => Received::Nothing,
            _ => Received::Bytes(len, descriptors),
        })
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        world::is_unwinding() || {
            self.side().glance();
            self.side().has_hung_up()
        }
    }

    pub(crate) fn wait(&self, others: &[&Self], deadline: Deadline) -> Result<()> {
        let hang_ups = others.iter().map(|other| Source::HangUp(other.side().clone()));
        sleep_on(hang_ups.chain([self.0.source()]).collect(), deadline);
        Ok(())
    }
}

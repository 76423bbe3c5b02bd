//! Unix stream sockets in the model.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use loom::sync::atomic::{AtomicU64, Ordering};

use super::descriptor::{Descriptor, File, Readiness, Source};
use super::execution::{self, lock_untracked};
use crate::error::{Error, Result};
use crate::sys::{Credentials, Deadline, Received, Sent};

const OPEN: u64 = 0;
const HUNG_UP: u64 = 1;

/// What has come to one side of a connection.
#[derive(Default)]
struct Inbound {
    writes: VecDeque<(Vec<u8>, Vec<Descriptor>)>,
    /// How many writes and hang-ups have come in all.
    event_count: u64,
    is_closed: bool,
}

struct Connection {
    /// `OPEN` or `HUNG_UP`. Every system call on either side begins with an operation on this.
    order: AtomicU64,
    sides: [Mutex<Inbound>; 2],
    origin: Origin,
}

/// The system call that made a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    SocketPair,
    Connect,
}

/// Names one side of a connection, without keeping it open.
#[derive(Clone)]
pub(super) struct Side(Arc<Connection>, usize);

impl Side {
    fn own(&self) -> std::sync::MutexGuard<'_, Inbound> {
        lock_untracked(&self.0.sides[self.1])
    }

    fn peer(&self) -> Self {
        Self(self.0.clone(), 1 - self.1)
    }

    fn is_closed(&self) -> bool {
        self.own().is_closed
    }

    /// Begins a system call that synchronizes with a hang-up, but not with writes.
    pub(super) fn synchronize_hang_up(&self) {
        let _ =
            self.0.order.compare_exchange(HUNG_UP, HUNG_UP, Ordering::Acquire, Ordering::Relaxed);
    }

    pub(super) fn write(&self, bytes: &[u8], descriptors: &[&Descriptor]) -> Sent {
        if execution::is_unwinding() {
            return Sent::HungUp;
        }
        execution::step();
        if self.0.order.compare_exchange(OPEN, OPEN, Ordering::Release, Ordering::Acquire).is_err()
        {
            return Sent::HungUp;
        }
        let write = (bytes.to_vec(), descriptors.iter().copied().cloned().collect());
        self.notify_peer(|inbound| inbound.writes.push_back(write));
        Sent::Done
    }

    fn notify_peer(&self, change: impl FnOnce(&mut Inbound)) {
        let mut inbound = lock_untracked(&self.0.sides[1 - self.1]);
        change(&mut inbound);
        inbound.event_count += 1;
        drop(inbound);
        execution::wake_ready_sleepers();
    }
}

impl Readiness for Side {
    fn is_ready(&self) -> bool {
        !self.is_closed() && (self.has_hung_up() || !self.own().writes.is_empty())
    }

    fn event_count(&self) -> u64 {
        self.own().event_count
    }

    fn synchronize(&self) {
        self.0.order.fetch_add(0, Ordering::Acquire);
    }

    fn has_hung_up(&self) -> bool {
        lock_untracked(&self.0.sides[1 - self.1]).is_closed
    }
}

/// An open side. Dropping it hangs up.
struct OpenSide(Arc<Side>);

impl Drop for OpenSide {
    fn drop(&mut self) {
        let side = &self.0;
        if execution::is_unwinding() {
            return execution::with_state(|Orphans(sides)| sides.push(Self(side.clone())));
        }
        side.0.order.swap(HUNG_UP, Ordering::Release);
        side.own().is_closed = true;
        side.notify_peer(|_| ());
        // Descriptors that are still in flight close now. That must be ordered after their creation,
        // so this synchronizes with the writes that carried them.
        let unread = mem::take(&mut side.own().writes);
        if unread.iter().any(|(_, descriptors)| !descriptors.is_empty()) {
            side.synchronize();
        }
    }
}

impl File for OpenSide {
    fn source(self: Arc<Self>) -> Source {
        Source::new(self.0.clone())
    }
}

/// The sockets that a killed thread has dropped. Hanging up calls loom, so it has to wait until the
/// thread has unwound.
#[derive(Default)]
struct Orphans(Vec<OpenSide>);

/// Hangs up the sockets of a killed thread.
pub(super) fn close_orphans() {
    drop(execution::with_state(mem::take::<Orphans>));
}

pub(crate) struct Socket(Descriptor);

impl Socket {
    pub(super) fn connected(origin: Origin) -> (Self, Self) {
        let (order, sides) = (AtomicU64::new(OPEN), Default::default());
        let side = Side(Arc::new(Connection { order, sides, origin }), 0);
        let open = |side| Self(Descriptor::new(Arc::new(OpenSide(Arc::new(side)))));
        (open(side.clone()), open(side.peer()))
    }

    pub(super) fn side(&self) -> &Side {
        &self.0.file::<OpenSide>().expect("every constructor checks the kind of file").0
    }

    pub(crate) fn pair() -> Result<(Self, Self)> {
        Ok(Self::connected(Origin::SocketPair))
    }

    pub(crate) fn from_peer(descriptor: Descriptor) -> Result<Self> {
        match descriptor.file::<OpenSide>() {
            Some(_) => Ok(Self(descriptor)),
            None => Err(Error::corrupt("a doorbell that is not a Unix stream socket")),
        }
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    pub(crate) fn identity(&self) -> u64 {
        self.side().1 as u64
    }

    /// A model moves sockets between its processes, so it gives them all the same pid.
    pub(crate) fn credentials(&self) -> Result<Credentials> {
        Ok(Credentials { pid: Some(1), uid: 0, gid: 0 })
    }

    pub(crate) fn reports_own_credentials() -> bool {
        false
    }

    pub(crate) fn is_one_of_a_pair(&self) -> bool {
        self.side().0.origin == Origin::SocketPair
    }

    pub(crate) fn send(&self, bytes: &[u8], descriptors: &[&Descriptor]) -> Result<Sent> {
        Ok(self.side().write(bytes, descriptors))
    }

    pub(crate) fn send_with(
        &self,
        bytes: &[u8],
        descriptors: &[&Descriptor],
        users: &[std::os::fd::BorrowedFd<'_>],
    ) -> Result<Sent> {
        if !users.is_empty() {
            return Err(Error::invalid(
                "the model cannot pass real descriptors; attach only buffers",
            ));
        }
        self.send(bytes, descriptors)
    }

    pub(crate) fn receive(&self, bytes: &mut [u8]) -> Result<Received> {
        if execution::is_unwinding() {
            return Ok(Received::HungUp);
        }
        self.side().synchronize();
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
        execution::is_unwinding() || {
            self.side().synchronize_hang_up();
            self.side().has_hung_up()
        }
    }

    pub(crate) fn wait(&self, others: &[&Self], deadline: Deadline) -> Result<()> {
        if !execution::is_unwinding() {
            let side = self.side().clone();
            let others: Vec<_> = others.iter().map(|other| other.side().clone()).collect();
            others.iter().for_each(Side::synchronize_hang_up);
            side.synchronize();
            let is_over = move || side.is_ready() || others.iter().any(Side::has_hung_up);
            execution::sleep("a peer", deadline, is_over);
        }
        Ok(())
    }
}

//! Sockets, names and pollers in the model: a mutex around each queue, and a condvar for each sleep.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use loom::sync::{Condvar, Mutex};

use super::memory::Memory;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Credentials, Deadline, Dialed, Ready, Received, Sent, lock};

/// What is on its way to one socket, listener or poller.
#[derive(Default)]
struct Queue {
    writes: VecDeque<(Vec<u8>, Vec<Descriptor>)>,
    /// Of a poller: the tokens of the descriptors that had news.
    tokens: Vec<u64>,
    has_hung_up: bool,
    watchers: Vec<(Weak<Port>, u64)>,
}

impl Queue {
    fn is_readable(&self) -> bool {
        self.has_hung_up || !self.writes.is_empty() || !self.tokens.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Port {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Port {
    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.queue);
        change(&mut queue);
        let watchers = queue.watchers.clone();
        drop(queue);
        self.changed.notify_all();
        for (watcher, token) in watchers {
            watcher.upgrade().inspect(|watcher| watcher.report(token));
        }
    }

    fn report(&self, token: u64) {
        self.change(|queue| {
            if !queue.tokens.contains(&token) {
                queue.tokens.push(token);
            }
        });
    }

    fn sleep(&self, deadline: Deadline) {
        let mut queue = lock(&self.queue);
        if deadline == Deadline::Never {
            while !queue.is_readable() {
                queue = self.changed.wait(queue).expect("no model goes on after a panic");
            }
        } else if !queue.is_readable() && deadline != Deadline::Now {
            drop(queue);
            super::process::sleep_until(deadline);
        }
    }
}

/// One end of a connection. The last copy hangs up.
pub(crate) struct End {
    own: Arc<Port>,
    peer: Weak<Port>,
    is_one_of_a_pair: bool,
}

impl Drop for End {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.peer.upgrade().inspect(|peer| peer.change(|queue| queue.has_hung_up = true));
        }
    }
}

#[derive(Clone)]
pub(crate) enum Descriptor {
    Memory(Arc<Memory>),
    Socket(Arc<End>),
    Port(Arc<Port>),
}

impl Descriptor {
    fn port(&self) -> &Arc<Port> {
        match self {
            Self::Socket(end) => &end.own,
            Self::Port(port) => port,
            Self::Memory(_) => unreachable!("nothing polls memory"),
        }
    }
}

pub(crate) struct Socket(Descriptor);

impl Socket {
    fn connected(is_one_of_a_pair: bool) -> (Self, Self) {
        let (one, other) = (Arc::default(), Arc::default());
        let end = |own: &Arc<Port>, peer| {
            Self(Descriptor::Socket(Arc::new(End {
                own: own.clone(),
                peer: Arc::downgrade(peer),
                is_one_of_a_pair,
            })))
        };
        (end(&one, &other), end(&other, &one))
    }

    fn end(&self) -> &End {
        let Descriptor::Socket(end) = &self.0 else { unreachable!("a socket holds an end") };
        end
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

    pub(crate) fn credentials(&self) -> Result<Credentials> {
        Ok(Credentials { pid: Some(std::process::id()), uid: 0, gid: 0 })
    }

    pub(crate) fn is_one_of_a_pair(&self) -> bool {
        self.end().is_one_of_a_pair
    }

    pub(crate) fn send(&self, bytes: &[u8], descriptors: &[&Descriptor]) -> Result<Sent> {
        let Some(peer) = self.end().peer.upgrade() else { return Ok(Sent::HungUp) };
        let write = (bytes.to_vec(), descriptors.iter().copied().cloned().collect());
        peer.change(|queue| queue.writes.push_back(write));
        Ok(Sent::Done)
    }

    pub(crate) fn receive(&self, bytes: &mut [u8]) -> Result<Received> {
        let mut queue = lock(&self.end().own.queue);
        let (mut len, mut descriptors) = (0, Vec::new());
        while descriptors.is_empty()
            && let Some(write) =
                queue.writes.pop_front_if(|write| len + write.0.len() <= bytes.len())
        {
            bytes[len..][..write.0.len()].copy_from_slice(&write.0);
            (len, descriptors) = (len + write.0.len(), write.1);
        }
        Ok(match len {
            0 if queue.has_hung_up => Received::HungUp,
            0 => Received::Nothing,
            _ => Received::Bytes(len, descriptors),
        })
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        lock(&self.end().own.queue).has_hung_up
    }

    pub(crate) fn wait(&self, others: &[&Self], deadline: Deadline) -> Result<()> {
        if others.is_empty() {
            self.end().own.sleep(deadline);
            return Ok(());
        }
        let poller = Poller::new()?;
        poller.add(&self.0, 0)?;
        for other in others {
            if poller.watch(&other.0, 0, false, |queue| queue.has_hung_up) {
                return Ok(());
            }
        }
        poller.wait(deadline)
    }
}

pub(crate) struct Poller {
    descriptor: Descriptor,
    /// Each port with its token, and whether it is reported only on news.
    watched: std::sync::Mutex<Vec<(Arc<Port>, u64, bool)>>,
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { descriptor: Descriptor::Port(Arc::default()), watched: Default::default() })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn watched(&self) -> std::sync::MutexGuard<'_, Vec<(Arc<Port>, u64, bool)>> {
        self.watched.lock().expect("no model goes on after a panic")
    }

    fn watch(
        &self,
        descriptor: &Descriptor,
        token: u64,
        is_edge: bool,
        is_ready: fn(&Queue) -> bool,
    ) -> bool {
        self.watched().push((descriptor.port().clone(), token, is_edge));
        let mut queue = lock(&descriptor.port().queue);
        queue.watchers.push((Arc::downgrade(self.descriptor.port()), token));
        let is_ready = is_ready(&queue);
        drop(queue);
        if is_ready {
            self.descriptor.port().report(token);
        }
        is_ready
    }

    pub(crate) fn add(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        self.watch(descriptor, token, false, Queue::is_readable);
        Ok(())
    }

    pub(crate) fn add_edge(&self, descriptor: &Descriptor, token: u64) -> Result<()> {
        self.watch(descriptor, token, true, Queue::is_readable);
        Ok(())
    }

    pub(crate) fn remove(&self, descriptor: &Descriptor) {
        self.watched().retain(|(port, ..)| !Arc::ptr_eq(port, descriptor.port()));
        let own = Arc::downgrade(self.descriptor.port());
        lock(&descriptor.port().queue).watchers.retain(|(watcher, _)| !watcher.ptr_eq(&own));
    }

    pub(crate) fn wait(&self, deadline: Deadline) -> Result<()> {
        self.descriptor.port().sleep(deadline);
        Ok(())
    }

    pub(crate) fn collect(&self, ready: &mut Vec<Ready>, deadline: Deadline) -> Result<bool> {
        let own = self.descriptor.port();
        if deadline != Deadline::Now {
            own.sleep(deadline);
        }
        let tokens = std::mem::take(&mut lock(&own.queue).tokens);
        let watched = self.watched().clone();
        for (port, token, is_edge) in
            watched.into_iter().filter(|(_, token, _)| tokens.contains(token))
        {
            let queue = lock(&port.queue);
            let (is_readable, has_hung_up) = (queue.is_readable(), queue.has_hung_up);
            drop(queue);
            if is_readable {
                ready.push(Ready { token, has_hung_up });
                if !is_edge {
                    own.report(token);
                }
            }
        }
        Ok(false)
    }
}

loom::lazy_static! {
    static ref NAMES: Mutex<HashMap<String, Weak<Port>>> = Mutex::new(HashMap::new());
}

pub(crate) fn dial(name: &str) -> Result<Dialed> {
    let Some(door) = lock(&NAMES).get(name).and_then(Weak::upgrade) else {
        return Ok(Dialed::Nobody);
    };
    let (ours, theirs) = Socket::connected(false);
    door.change(|queue| queue.writes.push_back((Vec::new(), vec![theirs.0])));
    Ok(Dialed::Connected(ours))
}

pub(crate) struct ListeningSocket(Descriptor);

impl ListeningSocket {
    pub(crate) fn bind(name: &str, _for_others: bool) -> Result<Self> {
        let (mut names, door) = (lock(&NAMES), Arc::default());
        if names.get(name).is_some_and(|door| door.strong_count() > 0) {
            return Err(Error::new(
                ErrorKind::NameInUse,
                format_args!("{name:?} is taken; choose another name"),
            ));
        }
        names.insert(name.to_owned(), Arc::downgrade(&door));
        Ok(Self(Descriptor::Port(door)))
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    pub(crate) fn accept(&self) -> Result<Option<Socket>> {
        let caller = lock(&self.0.port().queue).writes.pop_front();
        Ok(caller.and_then(|(_, mut descriptors)| descriptors.pop()).map(Socket))
    }
}

//! The one thread of a process that answers for its members of topics, and for the names of its
//! mpmc channels.
//!
//! It starts with the first member and ends with the last. It takes no signal, and sleeps in one
//! epoll instance that watches the poll sets of all members.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::error::{Error, Result};
use crate::sys::PerProcess;
use crate::sys::{Deadline, Descriptor, EventFd, Poller, process};

/// A member, as the thread sees it.
pub(crate) trait Served: Send + Sync {
    /// Handles all that has arrived in its poll sets.
    fn serve(&self);
}

/// The token of the request to stop. Members have higher ones.
const STOP: u64 = 0;

struct Watched {
    poller: Poller,
    stop: EventFd,
    /// The thread holds this lock while it serves, so a member that has left is no longer in use.
    members: Mutex<BTreeMap<u64, Arc<dyn Served>>>,
}

#[derive(Default)]
struct Thread {
    running: Option<(Arc<Watched>, JoinHandle<()>)>,
    last_token: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn thread() -> MutexGuard<'static, Thread> {
    static THREAD: PerProcess<Mutex<Thread>> = PerProcess::new();
    lock(THREAD.get())
}

fn start() -> Result<(Arc<Watched>, JoinHandle<()>)> {
    let (poller, stop) = (Poller::new()?, EventFd::new()?);
    poller.add(stop.descriptor(), STOP)?;
    let watched = Arc::new(Watched { poller, stop, members: Mutex::default() });
    let shared = watched.clone();
    let handle = process::spawn_thread("fastbox", move || run(&shared)).map_err(|cause| {
        let cause = Error::os("start the thread that answers for topics and channels", cause);
        let cure = "allow this process one more thread, or open topics with Config::background_thread(false)";
        Error::new(cause.kind(), format_args!("{cause}; {cure}"))
    })?;
    Ok((watched, handle))
}

fn run(watched: &Watched) {
    let mut ready = Vec::new();
    // If epoll fails, as when a program has closed every descriptor, calls still answer.
    while watched.poller.collect(&mut ready, Deadline::Never).is_ok() {
        for event in ready.drain(..) {
            if event.token == STOP {
                return;
            }
            if let Some(member) = lock(&watched.members).get(&event.token) {
                member.serve();
            }
        }
    }
}

/// The thread serves a member for as long as this lives. It must not be dropped in a forked child.
pub(crate) struct Service(u64);

impl Service {
    pub(crate) fn start(member: Arc<dyn Served>, poll_sets: &[&Descriptor]) -> Result<Self> {
        let mut thread = thread();
        let running = thread.running.take().map_or_else(start, Ok)?;
        let watched = thread.running.insert(running).0.clone();
        thread.last_token += 1;
        let service = Self(thread.last_token);
        lock(&watched.members).insert(service.0, member);
        drop(thread);
        poll_sets.iter().try_for_each(|set| watched.poller.add_edge(set, service.0))?;
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let mut thread = thread();
        let is_last = |(watched, _): &mut (Arc<Watched>, _)| {
            let mut members = lock(&watched.members);
            members.remove(&self.0);
            members.is_empty()
        };
        if let Some((watched, handle)) = thread.running.take_if(is_last) {
            watched.stop.signal();
            process::join_thread(handle);
        }
    }
}

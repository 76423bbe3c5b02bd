//! How the callers of a client wait.
//!
//! Whoever is awake reads the answers of all, and wakes their owners. That goes for a caller that
//! waits to send too: a server takes no request from a client whose replies pile up. Of the callers
//! that sleep, only one, the *reader*, sleeps on the sockets.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;

use super::calls::{CallId, Calls, Obstacle};
use super::remote_server::Answer;
use super::sleepers::{Goal, Sleeper};
use crate::channel::{Message, Parts};
use crate::connection::{Connection, Local};
use crate::error::{Error, Result};
use crate::sys::process::Creator;
use crate::sys::sync::{Condvar, Mutex, MutexGuard};
use crate::sys::{Deadline, Descriptor, Mapping, Poller, lock};
use crate::wait::{Backoff, EventLoopSource, Waitable};

/// What the clones of a client have in common.
pub(super) struct Shared {
    calls: Mutex<Calls>,
    /// All the client's sockets. The reader sleeps on this without the lock.
    poller: Arc<Poller>,
    event_loop: EventLoopSource,
    creator: Creator,
}

impl Shared {
    pub(super) fn new(name: &str, local: Local, connection: Connection) -> Result<Self> {
        let poller = Arc::new(Poller::new()?);
        let calls = Mutex::new(Calls::new(name, local, connection, poller.clone())?);
        Ok(Self {
            calls,
            poller,
            event_loop: EventLoopSource::default(),
            creator: Creator::current(),
        })
    }

    /// A thread of the parent may have held the lock, so a forked child must not take it.
    #[inline(always)]
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, Calls>> {
        self.creator.check().map(|()| lock(&self.calls))
    }

    pub(super) fn event_loop(&self) -> &EventLoopSource {
        &self.event_loop
    }

    fn read_sockets(&self) -> Result<()> {
        let mut events = Vec::new();
        self.poller.collect(&mut events, Deadline::Now)?;
        self.lock().map(|mut calls| calls.handle_events(&mut events))
    }
}

/// The user's own event loop, as the reader.
impl Waitable for &Shared {
    fn arm(&mut self) -> Deadline {
        self.lock().map_or(Deadline::Now, |mut calls| calls.arm_for_event_loop())
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.poller.descriptor())
    }

    fn wait_for_events(&mut self, _: Deadline) -> Result<()> {
        self.read_sockets()
    }
}

/// One caller during one wait.
pub(crate) struct Waiter<'a> {
    shared: &'a Shared,
    goal: Goal,
    obstacle: Option<Obstacle>,
    /// Whether the call is cancelled when this is dropped.
    owns_call: bool,
    backoff: Backoff,
    /// A server's number and its segment, and the offset of the header to spin on.
    watched: Option<(u64, Mapping, Cell<usize>)>,
    /// A task's waker. A thread has none.
    waker: Option<Waker>,
    /// Whether the server was known to be alive at some time after the request was sent.
    has_seen_server: bool,
}

impl<'a> Waiter<'a> {
    /// For a caller that has its request still to send, or that waits for `call`.
    pub(super) fn new(shared: &'a Shared, calls: &mut Calls, call: Option<CallId>) -> Self {
        Self {
            shared,
            goal: call.map_or_else(|| calls.sleepers().new_sender(), Goal::Answer),
            obstacle: None,
            owns_call: false,
            backoff: calls.backoff().clone(),
            watched: None,
            waker: None,
            has_seen_server: false,
        }
    }

    fn call(&self) -> Option<CallId> {
        if let Goal::Answer(id) = self.goal { Some(id) } else { None }
    }

    /// An attempt to send a request.
    pub(crate) fn poll_send(
        &mut self,
        parts: Parts<'_>,
        deadline: Deadline,
    ) -> Result<Option<CallId>> {
        let mut calls = lock(&self.shared.calls);
        self.send(&mut calls, parts, deadline)
    }

    fn send(
        &mut self,
        calls: &mut Calls,
        parts: Parts<'_>,
        deadline: Deadline,
    ) -> Result<Option<CallId>> {
        calls.sleepers().remove(self.goal);
        let sent = calls.try_send(parts, deadline)?;
        self.obstacle = sent.err();
        if sent.is_err() {
            calls.read_answers(None)?;
            self.watch(calls);
        }
        Ok(sent.ok())
    }

    /// An attempt to get the call's next answer.
    pub(crate) fn poll_answer(&mut self) -> Result<Option<Answer>> {
        let mut calls = lock(&self.shared.calls);
        self.answer(&mut calls)
    }

    fn answer(&mut self, calls: &mut Calls) -> Result<Option<Answer>> {
        let Some(id) = self.call() else { return Ok(None) };
        calls.sleepers().remove(self.goal);
        let read = calls.read_answers(Some(id));
        let answer = calls.take_answer(id);
        if answer.is_none() {
            read.map_err(Error::after_sending)?;
            self.watch(calls);
        }
        Ok(answer)
    }

    /// An attempt at a whole call: it sends the request if that is still to do, and takes the reply.
    pub(crate) fn poll_call(
        &mut self,
        parts: Parts<'_>,
        deadline: Deadline,
    ) -> Result<Option<Message>> {
        let mut calls = lock(&self.shared.calls);
        self.owns_call = true;
        loop {
            if self.call().is_none() {
                let Some(id) = self.send(&mut calls, parts, deadline)? else { return Ok(None) };
                self.goal = Goal::Answer(id);
            }
            match self.answer(&mut calls)? {
                // The server had gone before this call began, so the request is sent again, to
                // whoever has the name now.
                Some(Answer::Last(Err(end)))
                    if !end.may_have_reached_server()
                        && !self.has_seen_server
                        && parts.is_reusable() =>
                {
                    (self.goal, self.has_seen_server) = (calls.sleepers().new_sender(), true);
                }
                answer => return answer.map(Answer::into_only_reply).transpose(),
            }
        }
    }

    fn watch(&mut self, calls: &Calls) {
        match (calls.next_header(), &self.watched) {
            (Some((server, _, at)), Some((known, _, offset))) if server == *known => offset.set(at),
            (next, _) => {
                self.watched =
                    next.map(|(server, segment, at)| (server, segment.clone(), at.into()))
            }
        }
    }

    fn is_settled(&self, calls: &mut Calls) -> bool {
        match (self.goal, self.obstacle) {
            (Goal::Answer(id), _) => calls.has_answer(id),
            (Goal::Sending(_), obstacle) => {
                obstacle.is_none_or(|obstacle| calls.may_send(obstacle))
            }
        }
    }

    /// Reads the answers that have come, and returns whether an attempt is worth making.
    fn look(&self) -> bool {
        let mut calls = lock(&self.shared.calls);
        if calls.read_answers(self.call()).is_err() || self.is_settled(&mut calls) {
            return true;
        }
        match (calls.next_header(), &self.watched) {
            (Some((server, _, at)), Some((known, _, offset))) if server == *known => {
                offset.set(at);
                false
            }
            (next, watched) => next.is_some() || watched.is_some(),
        }
    }

    /// Asks to be woken for this caller's own goal.
    fn arm_goal(&self, calls: &mut Calls) -> Deadline {
        match (self.is_settled(calls), self.goal, self.obstacle) {
            (false, Goal::Answer(_), _) => Deadline::Never,
            (false, Goal::Sending(_), Some(obstacle)) => calls.arm_for_sending(obstacle),
            _ => Deadline::Now,
        }
    }

    fn sleep_as_reader(&self, mut calls: MutexGuard<'_, Calls>, until: Deadline) -> Result<()> {
        let until = until.or_sooner(|| calls.arm_for_answers());
        if until == Deadline::Now {
            return Ok(());
        }
        calls.sleepers().insert(self.goal, Sleeper::Reader);
        let mut events = calls.sleepers().begin_reading();
        drop(calls);
        let slept = self.shared.poller.collect(&mut events, until);
        let mut calls = lock(&self.shared.calls);
        calls.sleepers().remove(self.goal);
        calls.handle_events(&mut events);
        calls.sleepers().end_reading(events);
        slept.map(drop)
    }
}

impl Waitable for Waiter<'_> {
    #[inline]
    fn is_ready(&self) -> bool {
        // The header stays set after another caller has read its record, so none is missed.
        self.watched.as_ref().is_some_and(|(_, segment, at)| segment.load(at.get()) != 0)
            && self.look()
    }

    fn arm(&mut self) -> Deadline {
        let mut calls = lock(&self.shared.calls);
        if self.call().is_some() && self.owns_call && !self.has_seen_server {
            if calls.look_for_hang_ups() {
                return Deadline::Now;
            }
            self.has_seen_server = !self.is_settled(&mut calls);
        }
        // A thread arms when it goes to sleep, under the same lock.
        let Some(waker) = &self.waker else { return Deadline::Never };
        let until = self.arm_goal(&mut calls).or_sooner(|| calls.arm_for_answers());
        calls.sleepers().insert(self.goal, Sleeper::Task(waker.clone()));
        until
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        if self.waker.is_some() {
            return Ok(());
        }
        let mut calls = lock(&self.shared.calls);
        let until = until.min(self.arm_goal(&mut calls));
        if !calls.sleepers().has_reader() {
            return self.sleep_as_reader(calls, until);
        }
        let condition = Arc::new(Condvar::new());
        calls.sleepers().insert(self.goal, Sleeper::Thread(condition.clone()));
        match until.remaining() {
            None => drop(condition.wait(calls)),
            Some(left) => drop(condition.wait_timeout(calls, left)),
        }
        Ok(())
    }

    fn set_waker(&mut self, waker: &Waker) {
        self.waker = Some(waker.clone());
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }

    fn has_events(&mut self) -> bool {
        self.obstacle.is_some() && self.look()
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        if self.owns_call && self.call().is_some() { timeout.after_sending() } else { timeout }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Ok(mut calls) = self.shared.lock() else { return };
        calls.sleepers().remove(self.goal);
        calls.sleepers().hand_on();
        calls.backoff().learn_from(&self.backoff);
        if let Some(id) = self.call().filter(|_| self.owns_call) {
            calls.cancel(id);
        }
    }
}

/// The reader of a client under tokio. If its runtime drops it, all calls fail.
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) struct Dispatcher(Arc<Shared>);

#[cfg(all(feature = "tokio", not(fastbox_loom)))]
impl Dispatcher {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self> {
        shared.lock()?.sleepers().begin_reading();
        Ok(Self(shared))
    }

    /// Reads the answers that sleeping callers wait for. It is never done.
    pub(crate) fn poll(&mut self) -> Result<Option<()>> {
        let mut calls = self.0.lock()?;
        if !calls.sleepers().is_empty() && calls.read_answers(None).is_err() {
            // Each caller meets the error itself.
            calls.sleepers().wake_all();
        }
        Ok(None)
    }
}

#[cfg(all(feature = "tokio", not(fastbox_loom)))]
impl Waitable for Dispatcher {
    fn arm(&mut self) -> Deadline {
        let mut calls = lock(&self.0.calls);
        // A caller that goes to sleep later arms for itself.
        if calls.sleepers().is_empty() { Deadline::Never } else { calls.arm_for_answers() }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.0.poller.descriptor())
    }

    fn wait_for_events(&mut self, _: Deadline) -> Result<()> {
        self.0.read_sockets()
    }
}

#[cfg(all(feature = "tokio", not(fastbox_loom)))]
impl Drop for Dispatcher {
    fn drop(&mut self) {
        let text = "the runtime in which this client was made has shut down; connect again";
        if let Ok(mut calls) = self.0.lock() {
            calls.shut_down(&Error::new(crate::ErrorKind::Closed, text));
        }
    }
}

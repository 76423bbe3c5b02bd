//! The client, and its calls that are under way.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::calls::CallId;
use super::remote_server::Answer;
use super::waiter::{Shared, Waiter};
use crate::channel::{Message, Parts, Payload};
use crate::config::Config;
use crate::connection::{Connection, Dialer, IfAbsent, Local};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Credentials, Deadline};
use crate::wait;

/// Makes calls to the [`Server`](super::Server) of one name.
///
/// Clones share one connection, and any number of threads can call at once. If the server has gone,
/// the next call connects to whoever has its name then, or fails with `NotFound`.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
}

impl Client {
    /// Connects to the server of this name, and returns once that has accepted, which it does in any
    /// call that receives.
    ///
    /// # Errors
    /// As for [`Link::connect`](crate::Link::connect), and `InvalidInput` if the name is not that of
    /// an rpc server.
    pub fn connect(name: &str) -> Result<Self> {
        Self::connect_with(name, &Config::new())
    }

    /// Like [`connect`](Self::connect), but it also waits for the name to appear, and no longer than
    /// `timeout` in all.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), but `TimedOut` if nobody has come to listen.
    pub fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
        Self::connect_with(name, &Config::new().timeout(timeout))
    }

    /// [`connect`](Self::connect) with options. [`Config::timeout`] limits only this call.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), and `InvalidInput` for a bad option.
    pub fn connect_with(name: &str, config: &Config) -> Result<Self> {
        Self::dial(name, super::local(config)?)
    }

    pub(crate) fn dial(name: &str, local: Local) -> Result<Self> {
        let mut dialer = Dialer::new(name, IfAbsent::given(local.options().timeout));
        let connection = wait::block(&mut dialer, local.timeout(), |dialer| dialer.poll(&local))?;
        Self::new(name, local, connection)
    }

    pub(crate) fn new(name: &str, local: Local, connection: Connection) -> Result<Self> {
        Shared::new(name, local, connection).map(|shared| Self { shared: Arc::new(shared) })
    }

    /// Sends a request, and waits for its reply.
    ///
    /// # Errors
    /// See [how a call fails](super#how-a-call-fails). `InvalidInput` if the reply comes in parts.
    #[inline(always)]
    pub fn call(&self, payload: impl Payload) -> Result<Message> {
        self.call_timeout(payload, Duration::MAX)
    }

    /// Like [`call`](Self::call), but it gives up after `timeout`. The server learns the deadline.
    ///
    /// # Errors
    /// As for [`call`](Self::call), and `TimedOut`. With a timeout of zero, nothing is sent.
    #[inline(always)]
    pub fn call_timeout(&self, payload: impl Payload, timeout: Duration) -> Result<Message> {
        if timeout.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        let (parts, deadline) = (Parts::of(&payload), deadline_after(timeout));
        let mut calls = self.shared.lock()?;
        let mut call = None;
        // With no other call under way, the caller keeps the lock while it spins for a quick reply.
        // Errors are ignored here, because the slow path meets them again.
        if let Some((server, backoff)) = calls.alone()
            && server.try_send(parts, deadline).is_ok_and(|is_sent| is_sent)
        {
            if let Some(record) = server.spin_for_reply(backoff)
                && let Ok(reply) = server.take_reply(record)
            {
                return Ok(reply);
            }
            call = Some(calls.register_last(deadline));
        }
        let waiter = Waiter::new(&self.shared, &mut calls, call);
        drop(calls);
        Ok(call_slowly(waiter, &{ parts }, deadline)?.rejoin())
    }

    /// Sends a request, and returns without waiting for its reply. It waits only for room.
    ///
    /// Use it to have many calls under way at once, or for a reply in parts.
    ///
    /// # Errors
    /// `NotFound` if the server has gone, and `TooLarge` over its limit. Nothing has been sent then.
    pub fn start(&self, payload: impl Payload) -> Result<Pending> {
        self.start_timeout(payload, Duration::MAX)
    }

    /// Like [`start`](Self::start), but it fails with `WouldBlock` if there is no room.
    ///
    /// # Errors
    /// As for [`start`](Self::start), and `WouldBlock`.
    pub fn try_start(&self, payload: impl Payload) -> Result<Pending> {
        self.start_timeout(payload, Duration::ZERO)
    }

    /// Like [`start`](Self::start), for a call that gives up after `timeout`, counted from now. The
    /// server learns the deadline, and waits on the [`Pending`] end with `TimedOut` when it passes.
    /// A timeout of zero makes this [`try_start`](Self::try_start), whose call has no deadline.
    ///
    /// # Errors
    /// As for [`start`](Self::start), and `TimedOut`.
    pub fn start_timeout(&self, payload: impl Payload, timeout: Duration) -> Result<Pending> {
        let deadline = deadline_after(timeout);
        let send = |waiter: &mut Waiter<'_>| waiter.poll_send(Parts::of(&payload), deadline);
        let call = wait::block(&mut self.starter()?, timeout, send)?;
        Ok(self.pending(call, deadline))
    }

    /// For a wait that makes a whole call.
    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    pub(crate) fn caller(&self) -> Result<Waiter<'_>> {
        Ok(Waiter::new(&self.shared, &mut *self.shared.lock()?, None))
    }

    /// A waiter that only sends. Its request cannot be sent again to a restarted server, so this
    /// first makes sure that the server is still there.
    pub(crate) fn starter(&self) -> Result<Waiter<'_>> {
        let mut calls = self.shared.lock()?;
        calls.look_for_restart();
        Ok(Waiter::new(&self.shared, &mut calls, None))
    }

    pub(crate) fn pending(&self, call: CallId, deadline: Deadline) -> Pending {
        let deadline = if deadline == Deadline::Now { Deadline::Never } else { deadline };
        Pending { shared: self.shared.clone(), call: Some(call), failure: None, deadline }
    }

    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    pub(crate) fn dispatcher(&self) -> Result<super::Dispatcher> {
        super::Dispatcher::new(self.shared.clone())
    }

    /// Who the server is, or the last one was.
    ///
    /// # Errors
    /// Only `Forked`.
    pub fn credentials(&self) -> Result<Credentials> {
        self.shared.lock().map(|calls| calls.credentials())
    }

    /// Asks the server to make the descriptor readable with its next answer, or when there is room
    /// after a `WouldBlock`. Returns whether it is now safe to sleep on it. If not, try each
    /// [`Pending`] again first. No thread may wait on this client meanwhile.
    pub fn arm(&self) -> bool {
        self.shared.lock().is_ok() && wait::arm_event_loop(&mut &*self.shared, |it| it.event_loop())
    }
}

#[inline(always)]
pub(crate) fn deadline_after(timeout: Duration) -> Deadline {
    if timeout == Duration::MAX { Deadline::Never } else { Deadline::after(timeout) }
}

#[inline(never)]
fn call_slowly(mut waiter: Waiter<'_>, parts: &Parts<'_>, deadline: Deadline) -> Result<Message> {
    let reply = wait::block(&mut waiter, deadline.timeout(), |it| it.poll_call(*parts, deadline));
    // An interruption, like a timeout, may come after the request has gone out.
    reply.map_err(|error| match error.kind() {
        crate::ErrorKind::Woken => wait::Waitable::explain_timeout(&waiter, error),
        _ => error,
    })
}

wait::pollable!(Client, |client| client.shared.event_loop().descriptor(&&*client.shared));

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// A call whose request has been sent. Dropping it cancels the call.
///
/// Take a single reply with [`wait`](Self::wait), and a reply in parts with
/// [`next_part`](Self::next_part) or by iterating. Its errors are those of [`Client::call`].
#[must_use = "dropping it cancels the call"]
pub struct Pending {
    shared: Arc<Shared>,
    /// `None` once the call is over.
    call: Option<CallId>,
    /// What ended the call. Later waits repeat it, so that half a reply never looks whole.
    failure: Option<Error>,
    deadline: Deadline,
}

#[allow(clippy::missing_errors_doc, reason = "the type's own page gives them")]
impl Pending {
    /// Waits for the reply.
    pub fn wait(mut self) -> Result<Message> {
        self.wait_timeout(Duration::MAX)
    }

    /// The reply, or `WouldBlock` if it has not come.
    pub fn try_wait(&mut self) -> Result<Message> {
        self.wait_timeout(Duration::ZERO)
    }

    /// Waits for the reply, but no longer than `timeout`. The call goes on after that.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Message> {
        let next = self.next_part_timeout(timeout);
        self.only_reply(next)
    }

    /// Waits for the next part of the reply. `None` after the last. A single reply is one part.
    pub fn next_part(&mut self) -> Result<Option<Message>> {
        self.next_part_timeout(Duration::MAX)
    }

    /// Like [`next_part`](Self::next_part), but it fails with `WouldBlock` if none has come.
    pub fn try_next_part(&mut self) -> Result<Option<Message>> {
        self.next_part_timeout(Duration::ZERO)
    }

    /// Like [`next_part`](Self::next_part), but it waits no longer than `timeout`. The call goes on
    /// after that.
    pub fn next_part_timeout(&mut self, timeout: Duration) -> Result<Option<Message>> {
        let Some((mut waiter, timeout)) = self.waiter(timeout)? else { return Ok(None) };
        let answer = wait::block(&mut waiter, timeout, Waiter::poll_answer);
        drop(waiter);
        self.conclude(answer)
    }

    /// Whether the whole reply has been taken, or the call has failed. After a `TimedOut`, this tells
    /// the call's own deadline from the end of one wait. Every wait on a failed call repeats its error.
    pub fn is_over(&self) -> bool {
        self.call.is_none()
    }

    /// What waits for the next answer, and for how long. `None` if the call is over.
    pub(crate) fn waiter(&self, timeout: Duration) -> Result<Option<(Waiter<'_>, Duration)>> {
        let Some(call) = self.call else { return self.failure.clone().map_or(Ok(None), Err) };
        let waiter = Waiter::new(&self.shared, &mut *self.shared.lock()?, Some(call));
        Ok(Some((waiter, timeout.min(self.deadline.timeout()))))
    }

    /// Turns the outcome of a wait for an answer into the next part, and ends the call if it is over.
    pub(crate) fn conclude(&mut self, answer: Result<Answer>) -> Result<Option<Message>> {
        match answer {
            Ok(Answer::Part(part)) => Ok(Some(part)),
            Ok(Answer::Last(last)) => {
                self.call = None;
                last.map_err(|error| self.fail(error))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock && !self.deadline.has_passed() => {
                Err(error)
            }
            Err(error)
                if error.kind() == ErrorKind::LimitReached || !self.deadline.has_passed() =>
            {
                Err(error.after_sending())
            }
            Err(_) => Err(self.fail(Error::from(ErrorKind::TimedOut).after_sending())),
        }
    }

    /// Takes the first part, for a caller that expects no other.
    pub(crate) fn only_reply(&mut self, next: Result<Option<Message>>) -> Result<Message> {
        match next? {
            Some(part) if self.call.is_some() => {
                Answer::Part(part).into_only_reply().map_err(|error| self.fail(error))
            }
            last => Answer::Last(Ok(last)).into_only_reply(),
        }
    }

    fn fail(&mut self, error: Error) -> Error {
        self.cancel();
        self.failure.insert(error).clone()
    }

    fn cancel(&mut self) {
        if let Some(call) = self.call.take()
            && let Ok(mut calls) = self.shared.lock()
        {
            calls.cancel(call);
        }
    }
}

impl Iterator for Pending {
    type Item = Result<Message>;

    /// The next part. An error is the last item, and ends the call.
    fn next(&mut self) -> Option<Result<Message>> {
        self.call?;
        self.next_part().map_err(|error| self.fail(error)).transpose()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("is_over", &self.is_over()).finish_non_exhaustive()
    }
}

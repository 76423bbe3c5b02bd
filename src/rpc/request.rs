//! A request as its server holds it, and the ways to answer it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::replies::Replies;
use crate::channel::{Message, Parts, Payload, Stall};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Credentials, Deadline, Descriptor, Poller};
use crate::tuning::SHARED_SOCKET_RECHECK;
use crate::wait::{self, Waitable};
use crate::wire::rpc::Control;

/// A call that waits for its reply. It derefs to the caller's [`Message`].
///
/// It can be kept, and sent to another thread. Dropping it unanswered gives the caller the error
/// [`NoReply`](crate::ErrorKind::NoReply), and so does a panic that unwinds past it.
pub struct Request {
    message: Message,
    responder: Responder,
}

impl Request {
    #[inline(always)]
    pub(super) fn new(message: Message, responder: Responder) -> Self {
        Self { message, responder }
    }

    /// See [`Responder::reply`].
    ///
    /// # Errors
    /// As there.
    #[inline(always)]
    pub fn reply(self, payload: impl Payload) -> Result<()> {
        self.responder.reply(payload)
    }

    /// See [`Responder::is_cancelled`].
    pub fn is_cancelled(&self) -> bool {
        self.responder.is_cancelled()
    }

    /// See [`Responder::deadline`].
    pub fn deadline(&self) -> Option<Instant> {
        self.responder.deadline()
    }

    /// Who the caller is.
    pub fn credentials(&self) -> Credentials {
        self.responder.credentials()
    }

    /// Splits the request into its message and its responder. Use it to keep the message, to reply
    /// with it, or to reply in several parts.
    #[inline]
    pub fn into_parts(self) -> (Message, Responder) {
        (self.message, self.responder)
    }
}

impl Deref for Request {
    type Target = Message;

    #[inline(always)]
    fn deref(&self) -> &Message {
        &self.message
    }
}

impl DerefMut for Request {
    fn deref_mut(&mut self) -> &mut Message {
        &mut self.message
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.message).field(&self.responder).finish()
    }
}

/// Answers one call. Dropping it before [`reply`](Self::reply) or [`finish`](Self::finish) gives the
/// caller the error [`NoReply`](crate::ErrorKind::NoReply), after the parts that were sent.
///
/// It keeps working after its [`Server`](super::Server) is dropped.
pub struct Responder {
    replies: Arc<Replies>,
    /// The call's number, or 0 once it has been answered.
    call: u64,
    /// In nanoseconds of the monotonic clock.
    deadline: Option<u64>,
}

impl Responder {
    #[inline(always)]
    pub(super) fn new(replies: Arc<Replies>, call: u64, deadline: Option<u64>) -> Self {
        Self { replies, call, deadline }
    }

    /// Sends the reply, or the last part of one. This never waits, even for a client that has
    /// stalled. After `Ok` the reply reaches the caller even if this process is killed.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` if the client has gone, which is no reason for a server to stop.
    /// `TooLarge` over the client's limit, and `LimitReached` if there is no memory or descriptor for
    /// the reply: the caller then gets `NoReply`.
    #[inline(always)]
    pub fn reply(mut self, payload: impl Payload) -> Result<()> {
        self.replies.reply(std::mem::take(&mut self.call), Parts::of(&payload))
    }

    /// Sends one part of a reply, and waits if the caller is behind with the earlier ones.
    ///
    /// # Errors
    /// As for [`reply`](Self::reply), and `Closed` if the call has been cancelled. The call stays
    /// open after an error.
    pub fn send_part(&mut self, payload: impl Payload) -> Result<()> {
        self.send_part_timeout(payload, Duration::MAX)
    }

    /// Like [`send_part`](Self::send_part), but it does not wait.
    ///
    /// # Errors
    /// As for [`send_part`](Self::send_part), and `WouldBlock`.
    pub fn try_send_part(&mut self, payload: impl Payload) -> Result<()> {
        self.send_part_timeout(payload, Duration::ZERO)
    }

    /// Like [`send_part`](Self::send_part), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`send_part`](Self::send_part), and `TimedOut`.
    pub fn send_part_timeout(&mut self, payload: impl Payload, timeout: Duration) -> Result<()> {
        wait::block(&mut self.part_sender(), timeout, |sender| {
            sender.try_send(&Parts::of(&payload))
        })
    }

    pub(crate) fn part_sender(&self) -> PartSender<'_> {
        PartSender { responder: self, stall: None, poller: None }
    }

    /// Ends a reply in parts, with no further message. This never waits.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` if the client has gone.
    pub fn finish(mut self) -> Result<()> {
        let call = std::mem::take(&mut self.call);
        self.replies.end(call, Control::End { call })
    }

    /// Whether nobody waits for the reply any more: the caller has given up or died, or its deadline
    /// has passed. This takes a system call.
    pub fn is_cancelled(&self) -> bool {
        self.is_overdue() || self.replies.is_cancelled(self.call)
    }

    fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|at| Deadline::At(at).has_passed())
    }

    /// When the caller will give up, if it has set a timeout.
    pub fn deadline(&self) -> Option<Instant> {
        let (now, at) = (sys::clock::now(), self.deadline?);
        let distance = Duration::from_nanos(at.abs_diff(now));
        if at > now {
            Instant::now().checked_add(distance)
        } else {
            Instant::now().checked_sub(distance)
        }
    }

    /// Who the caller is.
    pub fn credentials(&self) -> Credentials {
        self.replies.credentials()
    }
}

impl Drop for Responder {
    #[inline]
    fn drop(&mut self) {
        if self.call != 0 {
            // If the client has gone, nobody is left to tell.
            let _ = self.replies.end(self.call, Control::Dropped { call: self.call });
        }
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").field("caller", &self.credentials()).finish_non_exhaustive()
    }
}

/// One wait to send a part.
///
/// The server and all the responders of a client share one socket, and whoever reads a wake-up there
/// takes it from the others. So each sleeps only briefly, and then checks again.
pub(crate) struct PartSender<'a> {
    responder: &'a Responder,
    stall: Option<Stall>,
    /// Watches the shared socket, which a reactor could register only once.
    poller: Option<Poller>,
}

impl PartSender<'_> {
    pub(crate) fn try_send(&mut self, parts: &Parts<'_>) -> Result<Option<()>> {
        let Responder { replies, call, .. } = self.responder;
        if self.responder.is_overdue() || replies.was_given_up(*call) {
            let text =
                "the caller has cancelled this call, or its deadline has passed; stop replying";
            return Err(Error::new(ErrorKind::Closed, text));
        }
        self.stall = replies.try_send_part(*call, parts)?.err();
        if self.stall.is_some() && self.poller.is_none() {
            // Without a descriptor to spare, the timer alone has to do.
            let watch = |poller: &Poller| poller.add_edge(replies.descriptor(), 0).is_ok();
            self.poller = Poller::new().ok().filter(watch);
        }
        Ok(self.stall.is_none().then_some(()))
    }
}

impl Waitable for PartSender<'_> {
    fn arm(&mut self) -> Deadline {
        let until =
            self.stall.map_or(Deadline::Now, |it| self.responder.replies.request_wakeup(it));
        until.or_sooner(|| Deadline::after(SHARED_SOCKET_RECHECK))
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.poller.as_ref().map(Poller::descriptor)
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        sys::wait_readable(self.descriptor(), until)?;
        if let Some(poller) = &self.poller {
            poller.collect(&mut Vec::new(), Deadline::Now)?;
        }
        self.responder.replies.handle_event();
        Ok(())
    }
}

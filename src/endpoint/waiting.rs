//! How an endpoint waits, and its *service*: the work that every wait does for others. The service
//! accepts *callers*, which are processes that connect. It also handles wake-ups, continues started
//! sends, and serves peers' one-sided requests.
//!
//! For each peer there is an inbox, a *route* with the started sends to it, and a *session* with the
//! one-sided operations. Each is *hot* while it is polled in memory. Before a sleep, those that the
//! wait depends on are made *cold*: they ask the peer to write a *bell*, a wake-up, to its socket.
//! The sockets are in an epoll instance, the *poll set*, and a *look* is one reading of that.

use std::time::Duration;

use super::polling::{CALLERS, WAKE_UP};
use super::{Endpoint, Which};
use crate::error::{ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::{Deadline, Descriptor, MODEL, Ready};
use crate::tuning::{CALLS_PER_LOOK, MOST_HOT, NANOS_PER_RECLAIM, RECLAIM_PERIOD};
use crate::wait::{self, Backoff, Waitable};

/// What a call of an endpoint waits for.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    /// A message or a departure, from any peer.
    AnyMessage,
    MessageFrom(PeerId),
    /// Room for a message to this peer.
    Send(PeerId),
    /// No particular message. The caller has its own condition, and needs the service to run
    /// meanwhile.
    Progress,
    /// The answer to this endpoint's own attempt to connect. Callers from that server may be held
    /// back meanwhile, and are admitted when the wait ends.
    Connection,
    /// The outcome of a put, get or atomic. When the wait ends, that operation is abandoned.
    Operation,
}

/// An endpoint during one wait.
pub(crate) struct Waiting<'a> {
    endpoint: &'a mut Endpoint,
    interest: Interest,
}

impl Waiting<'_> {
    pub(crate) fn endpoint(&mut self) -> &mut Endpoint {
        self.endpoint
    }

    /// Looks at the poll set and does the service, so that the next attempt misses nothing.
    pub(crate) fn refresh(&mut self) -> Result<&mut Endpoint> {
        self.endpoint.creator.check()?;
        self.endpoint.polling.look_within(0);
        self.endpoint.serve()?;
        Ok(self.endpoint)
    }
}

impl Drop for Waiting<'_> {
    #[inline]
    fn drop(&mut self) {
        let this = &mut *self.endpoint;
        match self.interest {
            Interest::Connection if !this.creator.is_forked() => this.await_server(None),
            Interest::Operation => this.operations.stop_awaiting(&mut this.peers),
            _ => {}
        }
    }
}

impl Waitable for Waiting<'_> {
    #[inline]
    fn is_ready(&self) -> bool {
        self.endpoint.is_ready_for(self.interest)
    }

    fn arm(&mut self) -> Deadline {
        self.endpoint.arm_for_sleep(self.interest)
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.endpoint.descriptor()
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.endpoint.wait_for_events(until)
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(self.endpoint.backoff())
    }

    fn queues(&self) -> usize {
        self.endpoint.queues()
    }

    fn has_events(&mut self) -> bool {
        // An error is ignored here, because the sleep that follows meets it again.
        self.wait_for_events(Deadline::Now).is_ok() && self.endpoint.polling.has_events()
    }
}

/// On its own, an endpoint waits for a message from any peer.
impl Waitable for Endpoint {
    #[inline]
    fn is_ready(&self) -> bool {
        self.is_ready_for(Interest::AnyMessage)
    }

    fn arm(&mut self) -> Deadline {
        self.arm_for_sleep(Interest::AnyMessage)
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.event_loop_descriptor()
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.polling.collect(until, self.peers.len())
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }

    fn queues(&self) -> usize {
        self.peers.hot_count()
    }
}

impl Endpoint {
    /// Counts a call, and returns whether there is no service for it to do.
    #[inline(always)]
    pub(super) fn may_skip_service(&mut self) -> bool {
        self.polling.count_call()
            && self.routes.hot().is_empty()
            && self.operations.hot().is_empty()
            && self.is_up_to_date()
    }

    /// Whether this is no forked child, and the endpoint has looked at its poll set since the clock
    /// last ticked.
    #[inline(always)]
    pub(crate) fn is_up_to_date(&self) -> bool {
        !self.creator.is_forked() && self.polling.is_current()
    }

    #[inline]
    fn is_ready_for(&self, interest: Interest) -> bool {
        let Self { peers, routes, operations, polling, .. } = self;
        let is_ready = match interest {
            Interest::AnyMessage => peers.any_has_news() || polling.is_woken(),
            Interest::MessageFrom(id) => peers.has_news(id) || polling.is_woken(),
            Interest::Send(id) => routes.may_go_on(id),
            Interest::Progress | Interest::Connection | Interest::Operation => false,
        };
        is_ready || routes.hot().ids().any(|id| routes.may_go_on(id)) || operations.is_ready()
    }

    fn arm_for_sleep(&mut self, interest: Interest) -> Deadline {
        if self.polling.has_events() {
            return Deadline::Now;
        }
        self.arm_for(interest).or_sooner(|| {
            // Whatever ends the sleep shows in the poll set, so the next call has to look there.
            self.polling.look_within(0);
            let can_reclaim = self.routes.can_reclaim() || self.operations.can_reclaim();
            Deadline::within((can_reclaim && !MODEL).then_some(RECLAIM_PERIOD))
        })
    }

    pub(crate) fn waiting(&mut self, interest: Interest) -> Waiting<'_> {
        Waiting { endpoint: self, interest }
    }

    /// Repeats `attempt` until it gives a value, and does the service before each. The wait also
    /// spins on a further `condition`, which is `()` if there is none.
    pub(crate) fn block_on<C: Waitable, T>(
        &mut self,
        timeout: Duration,
        interest: Interest,
        condition: C,
        mut attempt: impl FnMut(&mut Self, &mut C) -> Result<Option<T>>,
    ) -> Result<T> {
        self.creator.check()?;
        let mut source = (self.waiting(interest), condition);
        let mut may_have_missed = false;
        let waited = wait::block(&mut source, timeout, |(waiting, condition)| {
            may_have_missed = false;
            waiting.endpoint.polling.count_call();
            let has_looked = waiting.endpoint.serve()?;
            let found = attempt(waiting.endpoint(), condition)?;
            may_have_missed = found.is_none() && !has_looked;
            Ok(found)
        });
        match (waited, &mut source) {
            // A cold peer's message shows only in the poll set, so a call reads that once before it
            // times out.
            (Err(timeout), (waiting, condition)) if may_have_missed && timeout.is_timeout() => {
                attempt(waiting.refresh()?, condition)?.ok_or(timeout)
            }
            (waited, _) => waited,
        }
    }

    /// Does the service that is due. Returns whether that included a look at the poll set. The caller
    /// has checked that this is no forked child.
    pub(crate) fn serve(&mut self) -> Result<bool> {
        let looks = self.polling.is_due();
        if looks {
            self.look()?;
        }
        for id in self.routes.flush_hot(&mut self.retries) {
            self.remove(id, &ErrorKind::Closed.into());
        }
        for position in 0..self.operations.hot().len() {
            if let Some(id) = self.operations.hot().id_at(position) {
                self.advance_session(id);
            }
        }
        // Routes and sessions may become cold only after the loops above have acted on the bells from
        // this look. The poll set does not report those bells again.
        if looks && self.maintenance.is_due() {
            self.maintain();
        }
        if self.routes.hot().len() + self.operations.hot().len() > MOST_HOT {
            self.arm_service(Which::All);
        }
        Ok(looks)
    }

    /// Stops polling the peers, routes and sessions that have been quiet, and frees unused memory.
    fn maintain(&mut self) {
        let now = self.maintenance.restart();
        self.peers.maintain(now);
        self.arm_service(Which::Quiet);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.maintained_at, now));
        let most = usize::try_from(elapsed / NANOS_PER_RECLAIM).unwrap_or(usize::MAX).max(MOST_HOT);
        self.routes.reclaim(now, most);
        self.operations.reclaim(now, most);
    }

    /// Acts on the events of the poll set, and on the retries that are due.
    fn look(&mut self) -> Result<()> {
        self.polling.look(self.peers.len())?;
        for id in self.retries.take_due() {
            self.peers.resume(id);
            self.handle_bell(id);
        }
        let mut has_callers = self.connector.has_more();
        while let Some(event) = self.polling.next_event() {
            match event.token {
                CALLERS => has_callers = true,
                WAKE_UP => {}
                _ => self.read_socket(event),
            }
        }
        self.peers.limit_hot();
        if has_callers {
            self.admit_callers();
        }
        if self.peers.are_all_watched() {
            self.polling.look_rarely();
        }
        Ok(())
    }

    fn read_socket(&mut self, Ready { token, has_hung_up }: Ready) {
        let id = PeerId::from_bits(token);
        let Some(inbox) = self.peers.inbox_mut(id) else { return };
        // Any other error has ended the inbox, which reports it.
        if inbox.drain().is_err_and(|error| error.kind() == ErrorKind::LimitReached) {
            self.polling.add_unreadable(id);
        }
        if has_hung_up && let Ok(outbox) = self.routes.outbox(id) {
            inbox.socket_mut().handle_hang_up();
            outbox.hang_up();
        }
        self.handle_bell(id);
    }

    /// Handles the bells that were read from a peer's socket outside a look, for instance to fetch a
    /// descriptor. The poll set will not report them.
    pub(super) fn handle_read_bells(&mut self, id: PeerId) {
        if self.peers.inbox(id).is_some_and(|inbox| inbox.socket().has_news() || inbox.has_ended())
        {
            self.handle_bell(id);
        }
    }

    /// Makes a peer hot, and also its route and session if they have work, since a bell does not say
    /// what it is for.
    pub(super) fn handle_bell(&mut self, id: PeerId) {
        self.routes.handle_bell(id);
        if let Some(end) = self.peers.handle_bell(id) {
            if let Some(session) = self.operations.session(id) {
                session.regions().unmap_all();
            }
            self.log_departure(id, end);
        }
        if let Some(inbox) = self.peers.inbox_mut(id) {
            self.operations.handle_bell(id, inbox);
        }
    }

    /// Makes routes and sessions cold. Returns whether none is left hot.
    fn arm_service(&mut self, which: Which) -> bool {
        self.polling.look_within(CALLS_PER_LOOK);
        self.routes.make_cold(which, &mut self.retries);
        self.operations.make_cold(which, &mut self.peers, &mut self.retries);
        self.routes.hot().is_empty() && self.operations.hot().is_empty()
    }

    /// Asks the peers for wake-ups after an attempt that has failed. Returns until when a sleep is
    /// safe.
    fn arm_for(&mut self, interest: Interest) -> Deadline {
        // Peers may become cold here, and only a look finds their bells.
        self.polling.look_within(CALLS_PER_LOOK);
        let send_must_retry = matches!(interest, Interest::Send(id) if self.routes.must_retry(id));
        let is_safe = match interest {
            Interest::AnyMessage => self.peers.arm() && !self.polling.is_woken(),
            Interest::MessageFrom(id) => {
                self.peers.stop_hints(id);
                self.peers.inbox_mut(id).is_some_and(|it| it.arm()) && !self.polling.is_woken()
            }
            Interest::Send(id) => self.routes.outbox(id).is_ok_and(|outbox| outbox.arm()),
            Interest::Progress | Interest::Connection | Interest::Operation => true,
        };
        if !is_safe || !self.arm_service(Which::All) {
            return Deadline::Now;
        }
        // No event announces that any of these can go on, so the sleep must be short.
        let must_retry = send_must_retry || !self.retries.is_empty();
        let has_backlog = self.connector.has_more() || self.polling.has_unreadable();
        if must_retry || has_backlog {
            return Deadline::retry();
        }
        Deadline::within((self.peers.rely_on_hints() && !MODEL).then_some(RECLAIM_PERIOD))
    }

    /// Arms for a user who is about to sleep on the descriptor, and returns whether that is safe.
    ///
    /// A user who sends as well as receives arms several times before one sleep. An event that a later
    /// call takes from the poll set may be what an earlier one armed for, so it forbids the sleep.
    pub(super) fn arm_event_loop(&mut self, interest: Interest) -> bool {
        let armed = self.waiting(interest).refresh().map(|this| this.arm_for(interest));
        // Whatever ends the sleep shows in the poll set, so the next call has to look there.
        self.polling.look_within(0);
        !(self.has_armed_send && self.polling.has_found_news())
            && armed.is_ok_and(|until| self.polling.wake_at(until))
    }
}

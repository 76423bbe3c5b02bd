//! How an endpoint waits, and the chores that every wait does: handshakes, bells, started sends
//! and peers' requests.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::Endpoint;
use super::peers::MOST_HOT;
use super::region::Reach;
use super::shrink::Shrink;
use crate::error::{ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::{Deadline, Descriptor, MODEL, Ready, Tick};
use crate::tuning::{CALLS_PER_IDLE_LOOK, CALLS_PER_LOOK, NANOS_PER_RECLAIM, RETRIES_AT_ONCE};
use crate::wait::{self, Backoff, Waitable};

/// The poller's tokens that are not peers. No peer has such a slot.
pub(super) const ACCEPTOR: u64 = u64::MAX;
pub(super) const DIALER: u64 = u64::MAX - 1;
pub(super) const WAKER: u64 = u64::MAX - 2;
pub(super) const TIMER: u64 = u64::MAX - 3;

/// How often an idle endpoint wakes while it has memory to give back.
const TIDY_PERIOD: Duration = Duration::from_millis(150);

/// What a call of an endpoint waits for.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    /// A message or a departure, from any peer.
    AnyMessage,
    MessageFrom(PeerId),
    /// Room for a message to this peer.
    Room(PeerId),
    /// Something that the endpoint's background work brings about.
    Progress,
    /// The answer to a hello. When the wait ends, the callers that it has held back are admitted.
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
    /// Does all the work that is there, and makes one attempt.
    pub(crate) fn poll<T>(
        &mut self,
        attempt: impl FnOnce(&mut Endpoint) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.creator.check()?;
        self.calls_left = 0;
        self.serve()?;
        attempt(self)
    }
}

impl Deref for Waiting<'_> {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        self.endpoint
    }
}

impl DerefMut for Waiting<'_> {
    fn deref_mut(&mut self) -> &mut Endpoint {
        self.endpoint
    }
}

impl Drop for Waiting<'_> {
    #[inline]
    fn drop(&mut self) {
        match self.interest {
            Interest::Connection => self.end_dialing(),
            Interest::Operation => self.stop_awaiting(),
            _ => {}
        }
    }
}

impl Waitable for Waiting<'_> {
    #[inline]
    fn is_ready(&self) -> bool {
        let is_ready = match self.interest {
            Interest::AnyMessage => self.peers.any_has_news() || self.is_woken(),
            Interest::MessageFrom(id) => {
                self.peers.table.get(id).is_none_or(|peer| peer.has_news()) || self.is_woken()
            }
            Interest::Room(id) => self.routes.may_go_on(id),
            Interest::Progress | Interest::Connection | Interest::Operation => false,
        };
        is_ready || self.chores_are_ready()
    }

    fn arm(&mut self) -> Deadline {
        if !self.ready.is_empty() {
            return Deadline::Now;
        }
        self.endpoint.arm_until(self.interest).or_sooner(|| {
            // Whatever ends the sleep is in the poll set.
            self.calls_left = 0;
            self.next_tidy()
        })
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.poller.descriptor())
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        let endpoint = &mut *self.endpoint;
        endpoint.may_have_more = endpoint.poller.collect(&mut endpoint.ready, until)?;
        if !endpoint.ready.is_empty() {
            endpoint.calls_left = 0;
        }
        Ok(())
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }

    fn queues(&self) -> usize {
        self.peers.hot_count()
    }

    fn has_events(&mut self) -> bool {
        // An error comes up again in the sleep.
        self.wait_for_events(Deadline::Now).is_ok() && !self.ready.is_empty()
    }
}

impl Endpoint {
    /// Counts a call, and returns whether it can skip the chores.
    #[inline(always)]
    pub(super) fn is_at_ease(&mut self) -> bool {
        self.calls_left = self.calls_left.saturating_sub(1);
        self.calls_left > 0
            && self.routes.hot.is_empty()
            && self.peers.served.is_empty()
            && self.is_up_to_date()
    }

    /// Whether this is the right process, and it has looked at the poller since the last tick.
    #[inline(always)]
    pub(crate) fn is_up_to_date(&self) -> bool {
        !self.creator.is_forked() && self.looked_at.is_current()
    }

    pub(crate) fn waiting(&mut self, interest: Interest) -> Waiting<'_> {
        Waiting { endpoint: self, interest }
    }

    /// Repeats `attempt` until it gives a value, and does the background work before each.
    pub(crate) fn block_on<T>(
        &mut self,
        timeout: Duration,
        interest: Interest,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.block_with(timeout, interest, (), |this, ()| attempt(this))
    }

    /// The same, for a wait that a further condition can end.
    pub(crate) fn block_with<C: Waitable, T>(
        &mut self,
        timeout: Duration,
        interest: Interest,
        condition: C,
        mut attempt: impl FnMut(&mut Self, &mut C) -> Result<Option<T>>,
    ) -> Result<T> {
        self.creator.check()?;
        let mut source = (self.waiting(interest), condition);
        let mut may_have_missed = false;
        let waited = wait::block(&mut source, timeout, |(this, condition)| {
            may_have_missed = false;
            this.calls_left = this.calls_left.saturating_sub(1);
            let has_looked = this.serve()?;
            let found = attempt(this, condition)?;
            may_have_missed = found.is_none() && !has_looked;
            Ok(found)
        });
        match (waited, &mut source) {
            // Only the poll set tells of quiet peers, so no call gives up without a look at it.
            (Err(timeout), (waiting, condition)) if may_have_missed => {
                waiting.poll(|this| attempt(this, condition))?.ok_or(timeout)
            }
            (waited, _) => waited,
        }
    }

    /// Does the chores that are due. Returns whether that included a look at the poller.
    pub(crate) fn serve(&mut self) -> Result<bool> {
        let looks = self.calls_left == 0 || !self.is_up_to_date();
        if looks {
            self.look()?;
        }
        self.pump_routes();
        for position in 0..self.peers.served.len() {
            if let Some(id) = self.peers.served.id_at(position) {
                self.pump_lane(id);
            }
        }
        // Routes and lanes become cold only after they have acted on the bells that were read.
        if looks && self.maintenance.is_due() {
            self.maintain();
        }
        if self.routes.hot.len() + self.peers.served.len() > MOST_HOT {
            self.cool_chores();
        }
        Ok(looks)
    }

    fn pump_routes(&mut self) {
        let mut position = 0;
        while let Some(id) = self.routes.hot.id_at(position) {
            if self.routes.may_go_on(id) || self.routes.must_retry(id) {
                self.routes.pump_one(id);
            }
            match self.routes.table.get(id) {
                Some(route) if !route.is_idle() && route.outbox.must_retry() => {
                    self.retries.add(id);
                    self.routes.hot.remove(id);
                }
                Some(route) if !route.is_idle() => position += 1,
                Some(route) if route.is_closing => self.remove(id, &ErrorKind::Closed.into()),
                _ => _ = self.routes.hot.remove(id),
            }
        }
    }

    /// Makes what has been quiet cold, and gives back memory.
    fn maintain(&mut self) {
        let now = self.maintenance.restart();
        self.peers.sweep();
        self.routes.sweep(&mut self.retries);
        self.peers.cool_lanes(&mut self.retries, Reach::has_been_quiet);
        self.calls_left = self.calls_left.min(CALLS_PER_LOOK);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.tidied_at, now));
        let most = usize::try_from(elapsed / NANOS_PER_RECLAIM).unwrap_or(usize::MAX).max(MOST_HOT);
        self.routes.tidy(now, most);
        self.tidy_regions(now, most);
    }

    fn look(&mut self) -> Result<()> {
        (self.calls_left, self.looked_at) = (CALLS_PER_LOOK, Tick::now());
        if self.ready.is_empty() || self.may_have_more {
            // Each descriptor is reported once per event, so this ends unless events never do.
            for _ in 0..=self.addresses.len() / 32 {
                if !self.poller.collect(&mut self.ready, Deadline::Now)? {
                    break;
                }
            }
        }
        (self.may_have_more, self.has_heard) = (false, !self.ready.is_empty());
        for _ in 0..self.clogged.len().min(RETRIES_AT_ONCE) {
            let Some(id) = self.clogged.pop() else { break };
            self.answer_bell(id, false);
            self.has_heard |= !self.clogged.contains(id);
        }
        for id in self.retries.take_due() {
            self.peers.resume(id);
            self.heed(id);
        }
        let mut ready = std::mem::take(&mut self.ready);
        for Ready { token, has_hung_up } in ready.drain(..) {
            match token {
                ACCEPTOR => self.acceptor_is_ready = true,
                DIALER | TIMER => {}
                WAKER => self.drain_waker(),
                bits => self.answer_bell(PeerId::from_bits(bits), has_hung_up),
            }
        }
        ready.shrink_if_sparse();
        self.ready = ready;
        self.peers.thin_out();
        if self.acceptor_is_ready {
            self.admit_callers();
        }
        if self.peers.hot_count() >= self.addresses.len() && self.calls_left == CALLS_PER_LOOK {
            self.calls_left = CALLS_PER_IDLE_LOOK;
        }
        Ok(())
    }

    fn answer_bell(&mut self, id: PeerId, has_hung_up: bool) {
        let Some(peer) = self.peers.table.get_mut(id) else { return };
        // Any other error has ended the inbox, which reports it.
        if peer.inbox.drain().is_err_and(|error| error.kind() == ErrorKind::LimitReached) {
            self.clogged.push(id);
        }
        if has_hung_up {
            peer.inbox.socket.handle_hang_up();
        }
        if let Some(route) = self.routes.table.get_mut(id).filter(|_| has_hung_up) {
            route.outbox.hang_up();
        }
        if let Some(echo) = self.own_echo.as_mut().filter(|_| self.own_id == Some(id)) {
            // This endpoint sends it nothing but bells.
            let _ = echo.drain();
        }
        self.heed(id);
    }

    /// Acts on bells that were read on the way to a descriptor. The poller will not report those.
    pub(super) fn handle_read_bells(&mut self, id: PeerId) {
        if self.peers.table.get(id).is_some_and(|peer| peer.inbox.socket.has_news()) {
            self.heed(id);
        }
    }

    fn heed(&mut self, id: PeerId) {
        self.routes.heat(id);
        self.peers.heat(id);
        let Some(peer) = self.peers.table.get_mut(id) else { return };
        peer.reach.discard_unwanted(&mut peer.inbox);
        if peer.is_leaving {
            self.note_departure(id, None);
        }
    }

    #[inline]
    fn chores_are_ready(&self) -> bool {
        let lane_is_ready = |id| self.peers.table.get(id).is_some_and(|peer| peer.reach.is_ready());
        self.routes.hot.ids().any(|id| self.routes.may_go_on(id))
            || self.peers.served.ids().any(lane_is_ready)
    }

    /// Makes the routes and the service lanes cold. Returns whether none is left hot.
    fn cool_chores(&mut self) -> bool {
        self.calls_left = self.calls_left.min(CALLS_PER_LOOK);
        self.routes.cool(&mut self.retries) & self.peers.cool_lanes(&mut self.retries, |_| true)
    }

    /// Returns whether it is safe to sleep, and notes whether only for a moment.
    fn arm_chores(&mut self) -> bool {
        let is_safe = self.cool_chores();
        self.must_retry |=
            self.acceptor_is_ready || !self.clogged.is_empty() || !self.retries.is_empty();
        is_safe
    }

    /// Arms after an attempt that has failed, and returns how long it is safe to sleep.
    fn arm_until(&mut self, interest: Interest) -> Deadline {
        // Peers may become cold here.
        self.calls_left = self.calls_left.min(CALLS_PER_LOOK);
        let is_safe = match interest {
            Interest::AnyMessage => self.peers.cool(|_| true) && !self.is_woken(),
            Interest::MessageFrom(id) => {
                self.peers.table.get_mut(id).is_some_and(|peer| peer.inbox.arm())
                    && !self.is_woken()
            }
            Interest::Room(id) => {
                self.must_retry |= self.routes.must_retry(id);
                self.routes.arm(id)
            }
            Interest::Progress | Interest::Connection | Interest::Operation => true,
        };
        match (is_safe && self.arm_chores(), std::mem::take(&mut self.must_retry)) {
            (false, _) => Deadline::Now,
            (true, true) => Deadline::retry(),
            (true, false) => Deadline::Never,
        }
    }

    /// When an idle endpoint should wake to give memory back.
    fn next_tidy(&self) -> Deadline {
        let is_tidy = self.routes.untidy.is_empty()
            && self.untidy_lanes.is_empty()
            && !self.regions_are_untidy;
        Deadline::within((!is_tidy && !MODEL).then_some(TIDY_PERIOD))
    }

    /// Arms for a user who is about to sleep on the descriptor, and returns whether that is safe.
    ///
    /// A user who sends as well as receives arms several times before one sleep. An event that a later
    /// call takes from the poll set may be what an earlier one armed for, so it forbids the sleep.
    pub(super) fn arm_event_loop(&mut self, interest: Interest) -> bool {
        let armed = self.waiting(interest).poll(|this| Ok(Some(this.arm_until(interest))));
        // Whatever ends the sleep is in the poll set.
        self.calls_left = 0;
        !(self.has_heard && self.arms_for_room)
            && matches!(armed, Ok(Some(until)) if self.timer.set(until))
    }
}

//! How an endpoint waits, and the chores that every wait does: handshakes, bells, started sends
//! and peers' requests.

use std::time::Duration;

use super::Endpoint;
use super::peers::MOST_HOT;
use super::region::Reach;
use super::shrink::Shrink;
use crate::error::{ErrorKind, Result};
use crate::id::PeerId;
use crate::queue::{Spinner, poll_weight};
use crate::sys::{Deadline, MODEL, Ready, Tick};
use crate::tuning::{CALLS_PER_IDLE_LOOK, CALLS_PER_LOOK, NANOS_PER_TIDY, RETRIES_AT_ONCE};

/// The poller's tokens that are not peers. No peer has such a slot.
pub(super) const LOBBY: u64 = u64::MAX;
pub(super) const CALL: u64 = u64::MAX - 1;
pub(super) const WAKER: u64 = u64::MAX - 2;
pub(super) const ALARM: u64 = u64::MAX - 3;

/// Polls of a spinning wait between two looks at the poller.
const POLLS_PER_LOOK: usize = 32;
/// The same where each poll follows a yield to another thread.
const YIELDS_PER_LOOK: usize = 4;
/// How often an idle endpoint wakes while it has memory to give back.
const TIDY_PERIOD: Duration = Duration::from_millis(150);

/// What a wait is for, besides the chores.
pub(crate) trait Goal {
    /// Whether another attempt is worth making. This is polled, and only reads.
    fn is_near(&self, endpoint: &Endpoint) -> bool;
    /// Asks to be rung when the goal is near, and looks again. Returns whether it is safe to sleep.
    fn arm(&mut self, endpoint: &mut Endpoint) -> bool;
}

/// A goal that the chores bring about.
pub(crate) struct Chores;

impl Goal for Chores {
    fn is_near(&self, _: &Endpoint) -> bool {
        false
    }

    fn arm(&mut self, _: &mut Endpoint) -> bool {
        true
    }
}

/// An endpoint, and how its calls of several steps wait. See [`manner`](crate::link::manner).
pub(crate) trait Driver {
    fn endpoint(&mut self) -> &mut Endpoint;

    /// Does what [`Endpoint::block_on`] does, for a goal that the chores bring about.
    async fn drive<T>(
        &mut self,
        timeout: Duration,
        attempt: impl FnMut(&mut Endpoint) -> Result<Option<T>>,
    ) -> Result<T>;
}

impl Driver for Endpoint {
    fn endpoint(&mut self) -> &mut Endpoint {
        self
    }

    async fn drive<T>(
        &mut self,
        timeout: Duration,
        attempt: impl FnMut(&mut Endpoint) -> Result<Option<T>>,
    ) -> Result<T> {
        self.block_on(timeout, Chores, attempt)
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
        !self.birth.is_forked() && self.looked_at.is_current()
    }

    /// Makes attempts until one gives a value, with chores and waits between them.
    pub(crate) fn block_on<T>(
        &mut self,
        timeout: Duration,
        mut goal: impl Goal,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.birth.check()?;
        let mut deadline = None;
        loop {
            self.calls_left = self.calls_left.saturating_sub(1);
            let has_looked = self.serve()?;
            if let Some(found) = attempt(self)? {
                return Ok(found);
            }
            let deadline = *deadline.get_or_insert_with(|| Deadline::after(timeout));
            match deadline.check() {
                Ok(()) => self.idle(deadline, &mut goal)?,
                Err(error) if has_looked => return Err(error),
                Err(_) => self.calls_left = 0,
            }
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
        if looks && self.watch.is_due() {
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
        let now = self.watch.restart();
        self.peers.sweep();
        self.routes.sweep(&mut self.retries);
        self.peers.cool_lanes(&mut self.retries, Reach::has_been_quiet);
        self.calls_left = self.calls_left.min(CALLS_PER_LOOK);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.tidied_at, now));
        let most = usize::try_from(elapsed / NANOS_PER_TIDY).unwrap_or(usize::MAX).max(MOST_HOT);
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
                LOBBY => self.lobby_has_news = true,
                CALL | ALARM => {}
                WAKER => self.drain_waker(),
                bits => self.answer_bell(PeerId::from_bits(bits), has_hung_up),
            }
        }
        ready.shrink_if_sparse();
        self.ready = ready;
        self.peers.thin_out();
        if self.lobby_has_news {
            self.admit_visitors();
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
        peer.inbox.mailbox.has_hung_up |= has_hung_up;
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
    pub(super) fn follow_mailbox(&mut self, id: PeerId) {
        if self.peers.table.get(id).is_some_and(|peer| peer.inbox.mailbox.has_news) {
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
            self.lobby_has_news || !self.clogged.is_empty() || !self.retries.is_empty();
        is_safe
    }

    /// Arms after an attempt that has failed, and returns how long it is safe to sleep.
    pub(crate) fn arm_until(&mut self, goal: &mut impl Goal) -> Deadline {
        // Peers may become cold here.
        self.calls_left = self.calls_left.min(CALLS_PER_LOOK);
        let is_safe = goal.arm(self) && self.arm_chores();
        match (is_safe, std::mem::take(&mut self.must_retry)) {
            (false, _) => Deadline::Now,
            (true, true) => Deadline::Never.or_retry(),
            (true, false) => Deadline::Never,
        }
    }

    /// When an idle endpoint should wake to give memory back.
    pub(crate) fn next_tidy(&self) -> Deadline {
        let is_tidy = self.routes.untidy.is_empty()
            && self.untidy_lanes.is_empty()
            && !self.regions_are_untidy;
        Deadline::within((!is_tidy && !MODEL).then_some(TIDY_PERIOD))
    }

    /// Like [`arm_until`](Self::arm_until), at any time, for a caller that sleeps on the descriptor.
    pub(crate) fn arm_for(&mut self, mut goal: impl Goal) -> Deadline {
        if self.birth.is_forked() {
            return Deadline::Now;
        }
        self.calls_left = 0;
        let until = self.serve().map_or(Deadline::Now, |_| self.arm_until(&mut goal));
        // Whatever ends that sleep is in the poller.
        self.calls_left = 0;
        until
    }

    /// Arms for one of the things that the user is about to sleep for. A bell that this has taken
    /// may have been for another of them, so then it is not safe.
    pub(super) fn may_sleep_for(&mut self, goal: impl Goal) -> bool {
        let until = self.arm_for(goal);
        !(self.has_heard && self.arms_for_room)
            && until.remaining().is_none_or(|delay| self.alarm.set(delay))
    }

    /// Returns when another attempt is worth making, which includes that the deadline has come.
    fn idle(&mut self, deadline: Deadline, goal: &mut impl Goal) -> Result<()> {
        let mut spinner = std::mem::replace(&mut self.spinner, Spinner::new(Duration::ZERO));
        let idled = self.spin_or_sleep(&mut spinner, deadline, goal);
        self.spinner = spinner;
        idled
    }

    fn spin_or_sleep(
        &mut self,
        spinner: &mut Spinner,
        deadline: Deadline,
        goal: &mut impl Goal,
    ) -> Result<()> {
        let hot = self.peers.hot_count();
        if spinner.eagerly_among(hot, || goal.is_near(self) || self.chores_are_ready()) {
            return Ok(());
        }
        let stride = if spinner.is_crowded() {
            YIELDS_PER_LOOK
        } else {
            POLLS_PER_LOOK.div_ceil(poll_weight(hot))
        };
        let mut polls = 0;
        let is_ready = spinner.patiently(deadline, || {
            polls += 1;
            // An error comes up again in the sleep.
            goal.is_near(self)
                || self.chores_are_ready()
                || polls % stride == 0 && self.collect(Deadline::Now).unwrap_or(false)
        });
        let until = if is_ready { Deadline::Now } else { self.arm_until(goal) };
        if until == Deadline::Now {
            return Ok(());
        }
        let until = until.min(deadline).min(self.next_tidy());
        self.sleeps += 1;
        self.collect(until)?;
        self.calls_left = 0;
        spinner.woke();
        Ok(())
    }

    /// Takes the poller's news for the next chores. Returns whether there is any.
    fn collect(&mut self, deadline: Deadline) -> Result<bool> {
        self.may_have_more = self.poller.collect(&mut self.ready, deadline)?;
        if !self.ready.is_empty() {
            self.calls_left = 0;
        }
        Ok(!self.ready.is_empty())
    }
}

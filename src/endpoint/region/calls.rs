//! An endpoint's one-sided calls.

use super::action::Action;
use super::job::Job;
use super::{Access, Key, Memory, Op, Region};
use crate::endpoint::{Endpoint, Interest, OperationId};
use crate::error::{ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::{Mapping, Volatile};

impl Endpoint {
    /// Lets peers reach `memory` with these rights, through the key of the region that comes back.
    ///
    /// ```
    /// use fastbox::{Access, Endpoint, Memory, Op};
    ///
    /// let mut endpoint = Endpoint::new()?;
    /// let region = endpoint.expose(Memory::shared(4096)?, Access::all())?;
    /// // A peer would get the key in a message. Here the endpoint is its own peer.
    /// let (owner, key) = (endpoint.connect_address(&endpoint.address())?, region.key());
    /// endpoint.put(owner, &key, 0, &40u64.to_ne_bytes())?;
    /// endpoint.atomic(owner, &key, 0, Op::Add(2))?;
    /// assert_eq!(region.atomic(0, Op::Load)?, 42);
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    ///
    /// # Errors
    /// `LimitReached` if the endpoint has 65,536 regions already.
    pub fn expose(&mut self, memory: impl Into<Memory>, access: Access) -> Result<Region> {
        Region::new(&self.directory, memory.into(), access)
    }

    /// Like [`expose`](Self::expose), for any range of this process's memory, aligned or not.
    ///
    /// # Errors
    /// As for [`expose`](Self::expose).
    ///
    /// # Safety
    /// The range stays readable until [`Region::revoke`] has returned `Ok`, or else for as long as
    /// a peer may be stopped inside it. If `access` or this side's calls on the region write, it is
    /// also writable, and no reference covers the bytes that are written.
    pub unsafe fn expose_raw(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region> {
        Region::new(&self.directory, Memory::foreign(start, len), access)
    }

    /// Writes `from` at `offset` of a peer's region. It is there when this returns `Ok`. A put that
    /// a timeout, a revocation or a death cuts short may take effect, in part too.
    ///
    /// This waits for the owner, up to [`Config::timeout`](crate::Config::timeout), in two cases:
    /// the first use of a shared region's key, and private memory that neither XPMEM nor CMA reaches.
    ///
    /// # Errors
    /// `OutOfBounds`, `PermissionDenied` if the key lacks the right, `Revoked`, `TimedOut`, and
    /// `Unavailable` if a forced engine does not work. `Closed` or `PeerDied` for a peer that has
    /// left, and `NotFound` for an id that names none.
    #[inline(always)]
    pub fn put(&mut self, peer: PeerId, key: &Key, offset: usize, from: &[u8]) -> Result<()> {
        self.act(peer, key, offset, Action::put(from)).map(drop)
    }

    /// Fills `into` from `offset` of a peer's region. It waits as [`put`](Self::put) does.
    ///
    /// # Errors
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub fn get(&mut self, peer: PeerId, key: &Key, offset: usize, into: &mut [u8]) -> Result<()> {
        self.act(peer, key, offset, Action::get(into)).map(drop)
    }

    /// Runs an atomic on the aligned 64-bit word at `offset` of a peer's region. On private memory
    /// the owner runs it, so this waits for the owner.
    ///
    /// # Errors
    /// As for [`put`](Self::put), and `InvalidInput` if the word is misaligned.
    #[inline(always)]
    pub fn atomic(&mut self, peer: PeerId, key: &Key, offset: usize, op: Op) -> Result<u64> {
        self.act(peer, key, offset, Action::atomic(op))
    }

    /// Like [`atomic`](Self::atomic), on a 32-bit word.
    ///
    /// # Errors
    /// As for [`atomic`](Self::atomic).
    #[inline(always)]
    pub fn atomic32(&mut self, peer: PeerId, key: &Key, offset: usize, op: Op<u32>) -> Result<u32> {
        self.act(peer, key, offset, Action::atomic(op)).map(|old| old as u32)
    }

    /// Starts a [`put`](Self::put) that never waits for the owner. It ends in an
    /// [`Event::Done`](crate::Event::Done), which carries any error and gives `from` back.
    ///
    /// Started puts, gets and atomics to one peer take effect in order.
    ///
    /// # Errors
    /// None that is about this operation: those come in its [`Completion`](crate::Completion).
    pub fn start_put(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        from: Vec<u8>,
    ) -> Result<OperationId> {
        self.start(peer, key, offset, Action::put(&from), Some(from))
    }

    /// Starts a [`get`](Self::get) that fills `into`, as [`start_put`](Self::start_put) does a put.
    ///
    /// # Errors
    /// As for [`start_put`](Self::start_put).
    pub fn start_get(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        mut into: Vec<u8>,
    ) -> Result<OperationId> {
        self.start(peer, key, offset, Action::get(&mut into), Some(into))
    }

    /// Like [`start_put`](Self::start_put), from bytes that the caller keeps.
    ///
    /// # Errors
    /// As for [`start_put`](Self::start_put).
    ///
    /// # Safety
    /// They stay readable and unchanged until the operation's event, or the endpoint is dropped.
    pub unsafe fn start_put_raw(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        from: *const u8,
        len: usize,
    ) -> Result<OperationId> {
        self.start(peer, key, offset, Action::Put { from: Volatile(from.cast_mut()), len }, None)
    }

    /// Like [`start_get`](Self::start_get), into bytes that the caller keeps.
    ///
    /// # Errors
    /// As for [`start_put`](Self::start_put).
    ///
    /// # Safety
    /// They stay writable, and nothing else uses them, until the operation's event, or the endpoint
    /// is dropped.
    pub unsafe fn start_get_raw(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        into: *mut u8,
        len: usize,
    ) -> Result<OperationId> {
        self.start(peer, key, offset, Action::Get { into: Volatile(into), len }, None)
    }

    /// Starts an [`atomic`](Self::atomic), as [`start_put`](Self::start_put) does a put. The old
    /// value is the [`Completion::value`](crate::Completion::value).
    ///
    /// # Errors
    /// As for [`start_put`](Self::start_put).
    pub fn start_atomic(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        op: Op,
    ) -> Result<OperationId> {
        self.start(peer, key, offset, Action::atomic(op), None)
    }

    /// Like [`start_atomic`](Self::start_atomic), on a 32-bit word.
    ///
    /// # Errors
    /// As for [`start_put`](Self::start_put).
    pub fn start_atomic32(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        op: Op<u32>,
    ) -> Result<OperationId> {
        self.start(peer, key, offset, Action::atomic(op), None)
    }

    fn start(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        action: Action,
        buffer: Option<Vec<u8>>,
    ) -> Result<OperationId> {
        self.creator.check()?;
        if !self.is_up_to_date() {
            self.serve()?;
        }
        let id = self.routes.next_operation();
        match self.peer(peer) {
            Ok(_) => self.enqueue(peer, Job::new(id, key, offset, action).started(buffer)),
            Err(error) => self.routes.complete(id, peer, Err(error), buffer),
        }
        Ok(id)
    }

    fn enqueue(&mut self, id: PeerId, job: Job) {
        if let Some(peer) = self.peers.table.get_mut(id) {
            peer.reach.jobs.push_back(job);
        }
        self.pump_lane(id);
        if self.peers.table.get(id).is_some_and(|peer| peer.reach.is_busy()) {
            self.peers.serve(id);
        }
    }

    #[inline(always)]
    pub(crate) fn act(
        &mut self,
        id: PeerId,
        key: &Key,
        offset: usize,
        action: Action,
    ) -> Result<u64> {
        match self.act_at_once(id, key, offset, action) {
            Some(value) => Ok(value),
            None => self.act_slowly(id, key, offset, action),
        }
    }

    /// Acts on a region that is mapped.
    #[inline(always)]
    pub(crate) fn act_at_once(
        &mut self,
        id: PeerId,
        key: &Key,
        offset: usize,
        action: Action,
    ) -> Option<u64> {
        if !self.is_up_to_date() {
            return None;
        }
        let peer = self.peers.table.get_mut(id)?;
        let value = peer.reach.gate.act(key, offset, action)?;
        peer.reach.stats.one_sided_operations += 1;
        Some(value)
    }

    #[inline(never)]
    fn act_slowly(&mut self, id: PeerId, key: &Key, offset: usize, action: Action) -> Result<u64> {
        self.begin_operation(id, key, offset, action)?;
        self.block_on(self.local.timeout(), Interest::Operation, Self::take_outcome)
            .map_err(|error| error.about(id))
    }

    /// Begins an operation. The caller must wait for it at once, with [`Interest::Operation`].
    pub(crate) fn begin_operation(
        &mut self,
        peer: PeerId,
        key: &Key,
        offset: usize,
        action: Action,
    ) -> Result<()> {
        self.creator.check()?;
        // A future that was forgotten has left its job behind.
        self.stop_awaiting();
        self.serve()?;
        self.peer(peer)?;
        let id = self.routes.next_operation();
        self.awaited = Some((peer, id));
        self.enqueue(peer, Job::new(id, key, offset, action));
        Ok(())
    }

    pub(crate) fn take_outcome(&mut self) -> Result<Option<u64>> {
        self.outcome.take().transpose()
    }

    pub(in crate::endpoint) fn stop_awaiting(&mut self) {
        if let Some((id, operation)) = self.awaited.take()
            && let Some(peer) = self.peers.table.get_mut(id)
        {
            peer.reach.abandon(operation, &mut peer.inbox);
            // No bell announces that the next job may begin.
            if peer.reach.is_busy() {
                self.peers.serve(id);
            }
        }
        self.outcome = None;
    }

    /// Fetches a peer's shared region with all rights, for a caller that keeps the mapping itself.
    /// With `needs_every_rank`, any rank's departure ends the wait, with `WouldBlock`.
    pub(crate) fn take_mapping(
        &mut self,
        peer: PeerId,
        key: &Key,
        needs_every_rank: bool,
    ) -> Result<Mapping> {
        let attempt = |this: &mut Self| match this.take_outcome()? {
            None if needs_every_rank && !this.departures().is_empty() => {
                Err(ErrorKind::WouldBlock.into())
            }
            outcome => Ok(outcome),
        };
        loop {
            self.begin_operation(peer, key, 0, Action::put(&[]))?;
            self.block_on(self.local.timeout(), Interest::Operation, attempt)
                .map_err(|error| error.about(peer))?;
            // It is gone again only if the peer is, which the next put reports.
            if let Some(mapping) = self.peer_mut(peer)?.reach.gate.take(key)? {
                return Ok(mapping);
            }
        }
    }

    pub(in crate::endpoint) fn pump_lane(&mut self, id: PeerId) {
        let Some(peer) = self.peers.table.get_mut(id) else { return };
        peer.reach.pump(&mut peer.inbox, self.local.options().engine, |job| match job.outcome {
            Some(outcome) if job.is_started => {
                self.routes.complete(job.id, id, outcome, job.buffer)
            }
            outcome => self.outcome = outcome,
        });
        if peer.reach.lane.is_untidy() {
            self.untidy_lanes.push(id);
        }
        if peer.inbox.has_ended() {
            self.routes.heat(id);
            self.peers.heat(id);
        }
        self.handle_read_bells(id);
    }

    /// Frees the regions that peers have left, and lets at most `most` lanes give memory back.
    pub(in crate::endpoint) fn tidy_regions(&mut self, now: u64, most: usize) {
        self.regions_are_untidy = self.directory.tidy();
        for _ in 0..self.untidy_lanes.len().min(most) {
            let Some(id) = self.untidy_lanes.pop() else { break };
            if self.peers.table.get_mut(id).is_some_and(|peer| peer.reach.lane.tidy(now)) {
                self.untidy_lanes.push(id);
            }
        }
    }
}

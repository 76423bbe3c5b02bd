//! An endpoint's one-sided calls.

use super::{Completion, Endpoint, Interest, OperationId};
use crate::error::Result;
use crate::id::PeerId;
use crate::rma::{Access, Action, Key, Memory, Op, Operation, Region};
use crate::sys::{Mapping, Volatile};

/// Where a put, get or atomic goes: a peer, the key of its region, and an offset in that.
pub(crate) type Target<'a> = (PeerId, &'a Key, usize);
/// Fails if a wait for a peer is to be given up.
pub(crate) type Check = fn(&Endpoint) -> Result<()>;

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
        Region::new(self.operations.directory(), memory.into(), access)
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
        Region::new(self.operations.directory(), Memory::foreign(start, len), access)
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
        self.act((peer, key, offset), Action::put(from)).map(drop)
    }

    /// Fills `into` from `offset` of a peer's region. It waits as [`put`](Self::put) does.
    ///
    /// # Errors
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub fn get(&mut self, peer: PeerId, key: &Key, offset: usize, into: &mut [u8]) -> Result<()> {
        self.act((peer, key, offset), Action::get(into)).map(drop)
    }

    /// Runs an atomic on the aligned 64-bit word at `offset` of a peer's region. On private memory
    /// the owner runs it, so this waits for the owner.
    ///
    /// # Errors
    /// As for [`put`](Self::put), and `InvalidInput` if the word is misaligned.
    #[inline(always)]
    pub fn atomic(&mut self, peer: PeerId, key: &Key, offset: usize, op: Op) -> Result<u64> {
        self.act((peer, key, offset), Action::atomic(op))
    }

    /// Like [`atomic`](Self::atomic), on a 32-bit word.
    ///
    /// # Errors
    /// As for [`atomic`](Self::atomic).
    #[inline(always)]
    pub fn atomic32(&mut self, peer: PeerId, key: &Key, offset: usize, op: Op<u32>) -> Result<u32> {
        self.act((peer, key, offset), Action::atomic(op)).map(|old| old as u32)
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
        self.start((peer, key, offset), Action::put(&from), Some(from))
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
        self.start((peer, key, offset), Action::get(&mut into), Some(into))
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
        self.start((peer, key, offset), Action::Put { from: Volatile(from.cast_mut()), len }, None)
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
        self.start((peer, key, offset), Action::Get { into: Volatile(into), len }, None)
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
        self.start((peer, key, offset), Action::atomic(op), None)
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
        self.start((peer, key, offset), Action::atomic(op), None)
    }

    fn start(
        &mut self,
        at: Target,
        action: Action,
        buffer: Option<Vec<u8>>,
    ) -> Result<OperationId> {
        self.creator.check()?;
        if !self.is_up_to_date() {
            self.serve()?;
        }
        let id = self.routes.next_operation();
        match self.routes.open(at.0) {
            Ok(_) => self.enqueue(id, at, action, buffer),
            Err(error) => {
                self.routes.complete(Completion { id, peer: at.0, result: Err(error), buffer })
            }
        }
        Ok(id)
    }

    fn enqueue(&mut self, id: OperationId, at: Target, action: Action, buffer: Option<Vec<u8>>) {
        let (peer, &key, offset) = at;
        if let Some(session) = self.operations.session(peer) {
            session.push(Operation { id, key, offset, action }, buffer);
        }
        self.advance_session(peer);
    }

    #[inline(always)]
    pub(crate) fn act(&mut self, at: Target, action: Action) -> Result<u64> {
        match self.act_at_once(at, action) {
            Some(value) => Ok(value),
            None => self.act_slowly(at.0, at.1, at.2, action),
        }
    }

    /// Acts on a region that is mapped. `None` if the operation has to be begun and waited for.
    #[inline(always)]
    pub(crate) fn act_at_once(&mut self, (id, key, offset): Target, action: Action) -> Option<u64> {
        if self.is_up_to_date() {
            self.operations.session(id)?.act(key, offset, action)
        } else {
            None
        }
    }

    // The target is passed as three arguments, so that the fast path need not build a tuple on the
    // stack.
    #[inline(never)]
    fn act_slowly(&mut self, id: PeerId, key: &Key, offset: usize, action: Action) -> Result<u64> {
        self.act_and_wait((id, key, offset), action, |_| Ok(()))
    }

    /// While the peer has not answered, an error of `check` ends the wait.
    fn act_and_wait(&mut self, at: Target, action: Action, check: Check) -> Result<u64> {
        self.begin_operation(at, action)?;
        let attempt = |this: &mut Self, _: &mut ()| match this.take_outcome()? {
            None => check(this).map(|()| None),
            outcome => Ok(outcome),
        };
        self.block_on(self.timeout(), Interest::Operation, (), attempt).map_err(|it| it.about(at.0))
    }

    /// Begins an operation. The caller must wait for it at once, with [`Interest::Operation`].
    pub(crate) fn begin_operation(&mut self, at: Target, action: Action) -> Result<()> {
        self.creator.check()?;
        // A future that was leaked with `mem::forget` may have left its operation behind.
        self.operations.stop_awaiting(&mut self.peers);
        self.serve()?;
        self.routes.open(at.0)?;
        let id = self.routes.next_operation();
        self.operations.start_awaiting(at.0, id);
        self.enqueue(id, at, action, None);
        Ok(())
    }

    /// One attempt of the wait for an operation that has been begun.
    pub(crate) fn take_outcome(&mut self) -> Result<Option<u64>> {
        self.operations.take_outcome()
    }

    /// Fetches a peer's shared region with all rights, for a caller that keeps the mapping itself.
    /// While the peer has not answered, an error of `check` ends the wait.
    pub(crate) fn take_mapping(&mut self, id: PeerId, key: &Key, check: Check) -> Result<Mapping> {
        loop {
            // An empty put causes the region to be mapped, and changes nothing.
            self.act_and_wait((id, key, 0), Action::put(&[]), check)?;
            // The mapping can be missing only if the peer has left since, which the next put reports.
            if let Some(session) = self.operations.session(id)
                && let Some(mapping) = session.regions().take(key)?
            {
                return Ok(mapping);
            }
        }
    }

    /// Serves a peer's requests, and goes on with the operations on its regions.
    pub(super) fn advance_session(&mut self, id: PeerId) {
        let Some(inbox) = self.peers.inbox_mut(id) else { return };
        self.operations.advance(id, inbox, &mut self.routes);
        self.handle_read_bells(id);
    }
}

//! All that is one-sided between this side and one peer: this side's puts, gets and atomics on the
//! peer's regions, and the peer's requests for this side's.
//!
//! Operations wait in a queue, and only the first is under way, so they take effect in order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::remote::{RemoteRegions, revoked};
use super::service::ServiceLane;
use super::{Access, Action, Directory, Key};
use crate::channel::{Inbox, Stats};
use crate::completion::{Completion, OperationId};
use crate::config::Engine;
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::queue::Budget;
use crate::shrink::Shrink;
use crate::sys::{Protection, SharedFile, Volatile, copy_opaque};
use crate::wire::notice::Notice;
use crate::wire::request::{Command, PIECE, ServiceRequest};

/// A put, get or atomic at `offset` of the region of `key`. Later operations have higher ids.
#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(crate) id: OperationId,
    pub(crate) key: Key,
    pub(crate) offset: usize,
    pub(crate) action: Action,
}

impl Operation {
    /// The request for the part that follows the first `done` bytes.
    fn request(&self, done: usize, command: Command) -> ServiceRequest {
        let (slot, generation) = (self.key.slot(), self.key.generation());
        ServiceRequest { id: self.id.0, slot, generation, offset: self.offset + done, command }
    }
}

/// How far the first operation has come. `Opening` waits for the descriptor of a shared region. In
/// `Requesting` the owner does the work, `piece` bytes for each request, and the counts are bytes.
enum Stage {
    Fresh,
    Opening,
    Opened,
    Requesting { piece: usize, sent: usize, answered: usize },
    Done(Result<u64>),
}

impl Stage {
    /// Takes in the reply to a request for `action`. It has no value if the region is revoked.
    fn handle_reply(&mut self, action: Action, value: Option<u64>, bytes: &[u8]) -> Result<()> {
        match (&mut *self, value) {
            (Self::Done(_), _) => {}
            (_, None) => *self = Self::Done(Err(revoked())),
            (Self::Opening, _) => *self = Self::Opened,
            (Self::Requesting { piece, sent, answered }, Some(value)) if *answered < *sent => {
                let len = (*sent - *answered).min(*piece);
                if let Action::Get { into, .. } = action {
                    if bytes.len() != len {
                        return Err(Error::corrupt("a reply of the wrong length"));
                    }
                    // SAFETY: whoever made the action keeps its buffer valid, and this lies within it.
                    unsafe { copy_opaque(bytes.as_ptr(), into.at(*answered), len) };
                }
                *answered += len;
                if *answered == action.len() {
                    let is_atomic = matches!(action, Action::Atomic { .. });
                    *self = Self::Done(Ok(if is_atomic { value } else { 0 }));
                }
            }
            _ => return Err(Error::corrupt("a reply that nobody asked for")),
        }
        Ok(())
    }
}

/// Drop it only after the peer's inbox has closed, which keeps the peer out of this side's regions.
pub(crate) struct Session {
    regions: RemoteRegions,
    lane: ServiceLane,
    /// The operations, each with the vector that it reads or fills. There is none if the caller keeps
    /// that memory.
    queue: VecDeque<(Operation, Option<Vec<u8>>)>,
    stage: Stage,
    directory: Arc<Directory>,
    peer: PeerId,
    forced: Option<Engine>,
    /// The peer has gone, so the lane is not read any more.
    is_over: bool,
    stats: Stats,
}

impl Session {
    pub(crate) fn new(
        peer: PeerId,
        connection: &Connection,
        directory: &Arc<Directory>,
        budget: &Arc<Budget>,
        forced: Option<Engine>,
    ) -> Result<Self> {
        let regions = RemoteRegions::new(connection)?;
        directory.add_peer(peer, connection.incoming.clone());
        let (lane, directory) = (ServiceLane::new(connection, budget), directory.clone());
        let (queue, stage, stats) = (VecDeque::new(), Stage::Fresh, Stats::default());
        Ok(Self { regions, lane, queue, stage, directory, peer, forced, is_over: false, stats })
    }

    /// Runs an action at once, if its region is mapped and allows it. After `None`, queue it with
    /// [`push`](Self::push).
    #[inline(always)]
    pub(crate) fn act(&mut self, key: &Key, offset: usize, action: Action) -> Option<u64> {
        let value = self.regions.act(key, offset, action)?;
        self.stats.one_sided_operations += 1;
        Some(value)
    }

    pub(crate) fn push(&mut self, operation: Operation, buffer: Option<Vec<u8>>) {
        self.queue.push_back((operation, buffer));
    }

    /// Ends the first operation with `result`.
    pub(crate) fn complete(&mut self, result: Result<u64>) -> Option<Completion> {
        let (Operation { id, .. }, buffer) = self.queue.pop_front()?;
        self.stage = Stage::Fresh;
        self.queue.shrink_if_sparse();
        Some(Completion { id, peer: self.peer, result, buffer })
    }

    /// Forgets an operation whose caller has stopped waiting. Replies to it will be ignored.
    pub(crate) fn abandon(&mut self, id: OperationId) {
        match self.queue.binary_search_by_key(&id, |(operation, _)| operation.id) {
            Ok(0) => _ = self.complete(Ok(0)),
            position => _ = position.map(|position| self.queue.remove(position)),
        }
    }

    /// The id of the operation that is under way.
    pub(crate) fn current(&self) -> Option<u64> {
        self.queue.front().map(|(operation, _)| operation.id.0)
    }

    /// Serves the peer's requests, and takes this side's operations as far as they can go. Each one
    /// that ends is passed to `finish`.
    pub(crate) fn advance(&mut self, inbox: &mut Inbox, mut finish: impl FnMut(Completion)) {
        // Whether the peer has gone is checked before its replies are read, so none that it sent
        // before it left is missed.
        let mut end = self.end(inbox);
        if let Err(error) = self.receive(inbox) {
            end = Some(inbox.finish(error));
        }
        if end.is_some() {
            self.is_over = true;
            self.lane.drop_replies();
        }
        while let Some(&(operation, _)) = self.queue.front() {
            let outcome = match (&self.stage, &end) {
                (Stage::Done(outcome), _) => Some(outcome.clone()),
                (_, Some(end)) => Some(Err(end.clone())),
                _ => self.step(&operation, inbox).transpose(),
            };
            let Some(mut outcome) = outcome else { break };
            match &mut outcome {
                Ok(_) => self.stats.one_sided_operations += 1,
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    end = Some(inbox.finish(error.clone()));
                }
                // An owner that has just closed makes an access fail as revoked or dead, so the true
                // cause replaces that error.
                Err(error) => *error = self.end(inbox).unwrap_or_else(|| error.clone()),
            }
            self.complete(outcome).map(&mut finish);
            inbox.socket_mut().discard_regions(self.current());
        }
    }

    fn receive(&mut self, inbox: &Inbox) -> Result<()> {
        if self.is_over || !self.uses_lane(inbox) {
            return Ok(());
        }
        self.lane.receive(&self.directory, |reply, bytes| match self.queue.front() {
            Some((first, _)) if first.id.0 == reply.id => {
                self.stage.handle_reply(first.action, reply.value, bytes)
            }
            // The operation of this reply has been abandoned.
            _ => Ok(()),
        })
    }

    /// Takes the first operation as far as it can go. Returns its value if it is done.
    fn step(&mut self, operation: &Operation, inbox: &mut Inbox) -> Result<Option<u64>> {
        let &Operation { ref key, offset, action, .. } = operation;
        match self.stage {
            Stage::Fresh => {}
            Stage::Opened => self.map(operation, inbox)?,
            _ => return self.send_requests(operation).map(|()| None),
        }
        self.regions.verify(key)?;
        action.check(offset, (key.alignment_base(), key.len()), key.access())?;
        if self.regions.is_own() && self.regions.find(key).is_none() {
            // Peers hold a descriptor of the shared directory, so only the private list is trusted.
            let listing = self.directory.find(key.slot(), key.generation());
            let listing = listing.filter(|listing| listing.key == *key).ok_or_else(revoked)?;
            self.regions.insert(key, listing.base, listing.pages.map(|pages| pages.mapping));
        }
        if self.regions.find(key).is_some() {
            return self.regions.act(key, offset, action).map(Some).ok_or_else(revoked);
        } else if key.is_shared() {
            if self.lane.send(operation.request(0, Command::Open), &[])? {
                self.stage = Stage::Opening;
            }
            return Ok(None);
        } else if action.len() == 0 || self.copy_directly(operation, inbox)? {
            return Ok(Some(0));
        }
        let is_put = matches!(action, Action::Put { .. });
        let piece = if is_put { self.lane.piece_for_put(action.len()) } else { PIECE };
        self.stage = Stage::Requesting { piece, sent: 0, answered: 0 };
        self.send_requests(operation).map(|()| None)
    }

    /// Maps the shared region whose descriptor the owner has sent.
    fn map(&mut self, Operation { id, key, .. }: &Operation, inbox: &mut Inbox) -> Result<()> {
        let is_read_only = Access::READ.contains(key.access());
        let protection = if is_read_only { Protection::ReadOnly } else { Protection::ReadWrite };
        let descriptor =
            inbox.socket_mut().open(Notice::Region(id.0), |sent| Ok(sent.remove(0)))?;
        let mapping = SharedFile::map_from_peer(&descriptor, protection)?;
        if mapping.len() < key.len() {
            return Err(Error::corrupt("a region that is shorter than its key says"));
        }
        self.regions.insert(key, Volatile(mapping.at(0, 0)), Some(mapping));
        Ok(())
    }

    /// Tries XPMEM and CMA. Returns whether one of them did the work.
    fn copy_directly(&mut self, operation: &Operation, inbox: &mut Inbox) -> Result<bool> {
        let (&Operation { ref key, offset, action, .. }, forced) = (operation, self.forced);
        if forced == Some(Engine::Plain) || matches!(action, Action::Atomic { .. }) {
            return Ok(false);
        }
        let (remote, socket) = inbox.remote_and_socket();
        let is_alive = || !socket.ask_for_hang_up();
        let address = key.address().wrapping_add(offset as u64);
        // SAFETY: whoever made the action keeps its buffer valid, and exclusive for a get.
        let copy = || unsafe {
            match action {
                Action::Put { from, len } => {
                    remote.write(address, std::slice::from_raw_parts(from.0, len), &is_alive)
                }
                // If the owner has died, its pid may name another process, so the bytes count only if
                // the owner is still alive afterwards.
                Action::Get { into, len } => {
                    remote.read(address, into.0, len, None).filter(|_| is_alive())
                }
                Action::Atomic { .. } => None,
            }
        };
        match (self.regions.inside(key, copy).ok_or_else(revoked)?, forced) {
            (Some(_), _) => self.stats.single_copies_made += 1,
            (None, _) if !is_alive() => return Err(ErrorKind::PeerDied.into()),
            // A dying process loses its memory before its sockets. For one that is exiting, a request
            // is sent after all, and waits for the hang-up.
            (None, Some(forced)) if !remote.engine_states().owner_is_exiting(forced) => {
                return Err(remote.engine_states().unavailable(forced));
            }
            (None, _) => return Ok(false),
        }
        Ok(true)
    }

    /// Sends as many of the first operation's remaining requests as there is room for.
    fn send_requests(&mut self, operation: &Operation) -> Result<()> {
        let Stage::Requesting { piece, sent, .. } = &mut self.stage else { return Ok(()) };
        while *sent < operation.action.len() {
            let len = (operation.action.len() - *sent).min(*piece);
            let (command, bytes): (_, &[u8]) = match operation.action {
                // SAFETY: whoever made the action keeps its buffer valid, and this lies within it.
                Action::Put { from, .. } => unsafe {
                    (Command::Put, std::slice::from_raw_parts(from.at(*sent), len))
                },
                Action::Get { .. } => (Command::Get { len }, &[]),
                Action::Atomic { operation, width } => (Command::Atomic { operation, width }, &[]),
            };
            if !self.lane.send(operation.request(*sent, command), bytes)? {
                break;
            }
            *sent += len;
        }
        Ok(())
    }

    /// Why the peer's regions cannot be reached any more, if that is so.
    fn end(&self, inbox: &mut Inbox) -> Option<Error> {
        if inbox.has_ended() {
            return Some(inbox.finish(ErrorKind::Closed.into()));
        }
        if self.regions.owner_has_closed() {
            return Some(ErrorKind::Closed.into());
        }
        inbox.socket().has_hung_up().then(|| ErrorKind::PeerDied.into())
    }

    pub(crate) fn regions(&mut self) -> &mut RemoteRegions {
        &mut self.regions
    }

    pub(crate) fn lane(&mut self) -> &mut ServiceLane {
        &mut self.lane
    }

    /// Whether either side has begun to send requests.
    pub(crate) fn uses_lane(&self, inbox: &Inbox) -> bool {
        self.lane.is_announced() || inbox.socket().uses_service_lane()
    }

    /// Whether [`advance`](Self::advance) would get further now.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        !self.is_over && self.lane.is_ready()
    }

    /// Whether operations or replies are waiting.
    pub(crate) fn is_busy(&self) -> bool {
        !self.queue.is_empty() || self.lane.owes_replies()
    }

    /// Asks the peer to ring for requests, replies and room. Returns whether it is safe to sleep.
    pub(crate) fn arm(&mut self, inbox: &mut Inbox) -> bool {
        // The wake-up for the peer's departure may have been consumed already. So this checks for a
        // departure itself, which must fail the queued operations.
        (self.is_over || self.lane.arm()) && (self.queue.is_empty() || self.end(inbox).is_none())
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats { fifo_bytes: self.lane.producer().fifo_in_use() as u64, ..self.stats }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.directory.remove_peer(self.peer);
    }
}

//! A put, get or atomic that takes more than a load or a store, and its steps.

use super::action::Action;
use super::gate::{Gate, revoked};
use super::lane::{Lane, Reply};
use super::{Access, Directory, Key};
use crate::channel::Inbox;
use crate::config::Engine;
use crate::endpoint::OperationId;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Protection, SharedFile, Volatile, copy_opaque};
use crate::wire::key::{PIECE, ask};
use crate::wire::notice::Notice;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Fresh,
    /// The owner has been asked for a shared region's memory.
    Opening,
    Opened,
    /// The owner does the work, piece by piece.
    Asking {
        asked: usize,
        answered: usize,
    },
}

pub(super) struct Job {
    pub(super) id: OperationId,
    key: Key,
    offset: usize,
    action: Action,
    /// What the action points into, unless the job's maker keeps that until the job is over.
    pub(super) buffer: Option<Vec<u8>>,
    /// It ends in an event. Otherwise a blocking call waits for it.
    pub(super) is_started: bool,
    stage: Stage,
    /// The most bytes in one request or reply.
    piece: usize,
    pub(super) outcome: Option<Result<u64>>,
}

/// What a job works with.
pub(super) struct Tools<'a> {
    pub(super) gate: &'a mut Gate,
    pub(super) lane: &'a mut Lane,
    pub(super) inbox: &'a mut Inbox,
    /// This endpoint's directory, if the peer is this endpoint.
    pub(super) own: Option<&'a Directory>,
    pub(super) forced: Option<Engine>,
    pub(super) single_copies: &'a mut u64,
}

impl Job {
    pub(super) fn new(id: OperationId, key: &Key, offset: usize, action: Action) -> Self {
        let (key, stage) = (*key, Stage::Fresh);
        Self {
            id,
            key,
            offset,
            action,
            buffer: None,
            is_started: false,
            stage,
            piece: PIECE,
            outcome: None,
        }
    }

    pub(super) fn started(self, buffer: Option<Vec<u8>>) -> Self {
        Self { buffer, is_started: true, ..self }
    }

    /// Takes the job as far as it can go now. Returns its value once it is done.
    pub(super) fn advance(&mut self, tools: &mut Tools<'_>) -> Result<Option<u64>> {
        match self.stage {
            Stage::Fresh => self.begin(tools),
            Stage::Opening => Ok(None),
            Stage::Opened => {
                self.map(tools)?;
                self.begin(tools)
            }
            Stage::Asking { .. } => self.ask(tools.lane).map(|()| None),
        }
    }

    fn begin(&mut self, tools: &mut Tools<'_>) -> Result<Option<u64>> {
        let (key, gate) = (&self.key, &mut *tools.gate);
        gate.verify(key)?;
        self.action.check(self.offset, (key.alignment_base(), key.len()), key.access())?;
        if let Some(own) = tools.own.filter(|_| gate.find(key).is_none()) {
            // Peers hold a descriptor of the directory, so only the private listing is believed.
            let listing = own.with(key.slot(), key.generation(), Clone::clone);
            let listing = listing.filter(|listing| listing.key == *key).ok_or_else(revoked)?;
            gate.keep(key, listing.base, listing.pages.map(|pages| pages.mapping));
        }
        if gate.find(key).is_some() {
            return gate.act(key, self.offset, self.action).map(Some).ok_or_else(revoked);
        }
        if key.is_shared() {
            if tools.lane.ask(ask::OPEN, self.words(0, [0; 3]), &[])? {
                self.stage = Stage::Opening;
            }
            return Ok(None);
        }
        if self.action.len() == 0 || self.copy_directly(tools)? {
            return Ok(Some(0));
        }
        if let Action::Put { len, .. } = self.action {
            self.piece = tools.lane.piece_for_put(len);
        }
        self.stage = Stage::Asking { asked: 0, answered: 0 };
        self.ask(tools.lane).map(|()| None)
    }

    fn map(&self, tools: &mut Tools<'_>) -> Result<()> {
        let is_read_only = Access::READ.contains(self.key.access());
        let protection = if is_read_only { Protection::ReadOnly } else { Protection::ReadWrite };
        let descriptor = tools
            .inbox
            .socket
            .open(Notice::Region(self.id.0), |descriptors| Ok(descriptors.remove(0)))?;
        let mapping = SharedFile::map_from_peer(&descriptor, protection)?;
        if mapping.len() < self.key.len() {
            return Err(Error::corrupt("a region that is shorter than its key says"));
        }
        tools.gate.keep(&self.key, Volatile(mapping.at(0, 0)), Some(mapping));
        Ok(())
    }

    /// Tries XPMEM and CMA. Returns whether one did the work.
    fn copy_directly(&self, tools: &mut Tools<'_>) -> Result<bool> {
        if tools.forced == Some(Engine::Plain) || matches!(self.action, Action::Atomic { .. }) {
            return Ok(false);
        }
        let Inbox { remote, socket, .. } = &mut *tools.inbox;
        let is_alive = || !socket.ask_for_hang_up();
        let address = self.key.address().wrapping_add(self.offset as u64);
        // SAFETY: the job's maker keeps the local side valid, and exclusive for a get.
        let copy = || unsafe {
            match self.action {
                Action::Put { from, len } => {
                    remote.write(address, std::slice::from_raw_parts(from.0, len), &is_alive)
                }
                // Another process may have got a dead owner's pid.
                Action::Get { into, len } => {
                    remote.read(address, into.0, len, None).filter(|_| is_alive())
                }
                Action::Atomic { .. } => None,
            }
        };
        match (tools.gate.inside(&self.key, copy).ok_or_else(revoked)?, tools.forced) {
            (Some(_), _) => *tools.single_copies += 1,
            (None, _) if !is_alive() => return Err(ErrorKind::PeerDied.into()),
            // A dying process loses its memory before its sockets. Asking it waits for the hang-up.
            (None, Some(forced)) if remote.engine_states().owner_is_exiting(forced) => {
                return Ok(false);
            }
            (None, Some(forced)) => return Err(remote.engine_states().unavailable(forced)),
            (None, None) => return Ok(false),
        }
        Ok(true)
    }

    fn words(&self, done: usize, [code, first, second]: [u64; 3]) -> [u64; 7] {
        [
            self.id.0,
            self.key.slot() as u64,
            self.key.generation(),
            (self.offset + done) as u64,
            code,
            first,
            second,
        ]
    }

    fn ask(&mut self, lane: &mut Lane) -> Result<()> {
        while let Stage::Asking { asked, answered } = self.stage
            && asked < self.action.len()
        {
            let len = self.piece.min(self.action.len() - asked);
            let is_out = match self.action {
                Action::Put { from, .. } => {
                    // SAFETY: the job's maker keeps the local side valid, and this is a part of it.
                    let bytes = unsafe { std::slice::from_raw_parts(from.at(asked), len) };
                    lane.ask(ask::PUT, self.words(asked, [0; 3]), bytes)?
                }
                Action::Get { .. } => {
                    lane.ask(ask::GET, self.words(asked, [len as u64, 0, 0]), &[])?
                }
                Action::Atomic { operation, width } => lane.ask(
                    if width == 4 { ask::ATOMIC_32 } else { ask::ATOMIC_64 },
                    self.words(0, operation),
                    &[],
                )?,
            };
            if !is_out {
                break;
            }
            self.stage = Stage::Asking { asked: asked + len, answered };
        }
        Ok(())
    }

    /// Takes a reply to one of this job's requests.
    pub(super) fn hear(&mut self, reply: &Reply<'_>) -> Result<()> {
        match self.stage {
            _ if self.outcome.is_some() => {}
            _ if reply.is_revoked => self.outcome = Some(Err(revoked())),
            Stage::Opening => self.stage = Stage::Opened,
            Stage::Asking { asked, answered } if answered < asked => {
                let len = self.piece.min(asked - answered);
                if let Action::Get { into, .. } = self.action {
                    if reply.bytes.len() != len {
                        return Err(Error::corrupt("a reply of the wrong length"));
                    }
                    // SAFETY: the job's maker keeps the local side valid, and this is a part of it.
                    unsafe { copy_opaque(reply.bytes.as_ptr(), into.at(answered), len) };
                }
                self.stage = Stage::Asking { asked, answered: answered + len };
                if answered + len == self.action.len() {
                    let is_atomic = matches!(self.action, Action::Atomic { .. });
                    self.outcome = Some(Ok(if is_atomic { reply.value } else { 0 }));
                }
            }
            _ => return Err(Error::corrupt("a reply that nobody asked for")),
        }
        Ok(())
    }
}

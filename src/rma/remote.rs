//! One peer's regions, as this side reaches them.
//!
//! The owner may revoke a region at any time. So each access first marks this side as inside the
//! region, and then checks the owner's directory. The owner keeps the memory while the mark stands.

use super::{Access, Action, Key};
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Segments;
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Mapping, Volatile};
use crate::wire::key::{DIRECTORY_LEN, ENTRY_WORDS, entry};
use crate::wire::segment::{CLOSED, INSIDE, word};

/// A region that this process can address, as the directory described it.
#[derive(Clone)]
pub(super) struct Mapped {
    generation: u64,
    base: Volatile,
    len: usize,
    access: Access,
    /// `None` for private memory of this very endpoint.
    mapping: Option<Mapping>,
}

pub(crate) struct RemoteRegions {
    segments: Segments,
    directory: Mapping,
    /// By slot.
    mapped: Vec<Option<Mapped>>,
    /// How many more regions may be mapped before the next sweep for revoked ones.
    until_sweep: usize,
}

impl RemoteRegions {
    pub(super) fn new(connection: &Connection) -> Result<Self> {
        let directory = connection.directory.clone().filter(|it| it.len() >= DIRECTORY_LEN);
        let directory = directory.ok_or_else(|| Error::corrupt("a directory that is too small"))?;
        let segments = connection.incoming.clone();
        Ok(Self { segments, directory, mapped: Vec::new(), until_sweep: 0 })
    }

    /// Whether the peer is this very endpoint, whose connection to itself has only one segment.
    pub(super) fn is_own(&self) -> bool {
        self.segments.own.at(0, 0) == self.segments.peer.at(0, 0)
    }

    /// Runs `work` while the owner cannot take the region back. `None` if it has, or has closed.
    pub(super) fn inside<T>(&self, key: &Key, work: impl FnOnce() -> T) -> Option<T> {
        let result = self.enter(key).then(work);
        self.leave();
        result
    }

    /// Returns whether the region is still there. Either way, `leave` follows.
    #[inline(always)]
    fn enter(&self, key: &Key) -> bool {
        self.segments.own.store(INSIDE, key.slot() as u64 + 1, Ordering::Relaxed);
        fence(Ordering::SeqCst); // SYNC: revoke
        self.directory.load(entry(key.slot())) == key.generation() && !self.owner_has_closed()
    }

    #[inline(always)]
    fn leave(&self) {
        self.segments.own.store(INSIDE, 0, Ordering::Release); // SYNC: leave
    }

    #[inline(always)]
    pub(super) fn owner_has_closed(&self) -> bool {
        self.segments.peer.load(word::CONSUMER_SLEEP) == CLOSED
    }

    #[inline(always)]
    pub(super) fn find(&self, key: &Key) -> Option<&Mapped> {
        self.mapped.get(key.slot())?.as_ref().filter(|mapped| mapped.generation == key.generation())
    }

    /// Acts on a region. `None` if it is not mapped, does not allow the action, or has been revoked.
    #[inline(always)]
    pub(super) fn act(&self, key: &Key, offset: usize, action: Action) -> Option<u64> {
        let Mapped { base, len, access, .. } = *self.find(key)?;
        if !action.is_allowed(offset, (base.0.addr(), len), access) {
            return None;
        }
        // This does not call `inside`, because the compiler would not inline the closure.
        let mut value = None;
        if self.enter(key) {
            // SAFETY: the bounds have just been checked. `self` keeps a shared region mapped, and
            // the owner keeps private memory while this side is inside.
            value = Some(unsafe { action.apply(base.at(offset)) });
        }
        self.leave();
        value
    }

    /// Forgets a mapped region, and hands its mapping over. It may have been mapped through another
    /// key, so its length and rights are checked again.
    pub(crate) fn take(&mut self, key: &Key) -> Result<Option<Mapping>> {
        match self.find(key) {
            None => Ok(None),
            Some(mapped) if mapped.len == key.len() && mapped.access == Access::all() => {
                Ok(self.mapped[key.slot()].take().and_then(|mapped| mapped.mapping))
            }
            Some(_) => Err(Error::corrupt("a key that does not fit its region")),
        }
    }

    pub(crate) fn directory(&self) -> &Mapping {
        &self.directory
    }

    /// Checks a key against the owner's directory, since a key may be forged or out of date.
    pub(super) fn verify(&mut self, key: &Key) -> Result<()> {
        let at = entry(key.slot());
        let generation = self.directory.load(at);
        fence(Ordering::Acquire); // SYNC: listing
        let listed: [u64; ENTRY_WORDS] =
            std::array::from_fn(|index| self.directory.load(at + 8 * index));
        if generation == key.generation() && listed == key.entry() {
            return Ok(());
        }
        if generation != key.generation() && self.find(key).is_some() {
            self.mapped[key.slot()] = None;
        }
        Err(revoked())
    }

    /// Remembers where a region is, whose key has been verified. Now and then this also unmaps the
    /// regions that have been revoked.
    pub(super) fn insert(&mut self, key: &Key, base: Volatile, mapping: Option<Mapping>) {
        if self.until_sweep == 0 {
            for (slot, mapped) in self.mapped.iter_mut().enumerate() {
                mapped.take_if(|mapped| self.directory.load(entry(slot)) != mapped.generation);
            }
            // So sweeping takes constant time for each region that is mapped.
            self.until_sweep = self.mapped.iter().flatten().count() + 1;
        }
        self.until_sweep -= 1;
        self.mapped.resize(self.mapped.len().max(key.slot() + 1), None);
        let (generation, len, access) = (key.generation(), key.len(), key.access());
        self.mapped[key.slot()] = Some(Mapped { generation, base, len, access, mapping });
    }

    pub(crate) fn unmap_all(&mut self) {
        self.mapped = Vec::new();
    }
}

pub(super) fn revoked() -> Error {
    let text = "the key names no region of this peer: it has been revoked, or it is another \
                peer's; ask the owner for a new one";
    Error::new(ErrorKind::Revoked, text)
}

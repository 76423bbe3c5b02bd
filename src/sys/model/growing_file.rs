//! A memory file that is mapped in pieces, in the model. Each piece is a memory of its own.
//!
//! A lock is one side of a socket pair, whose hang-up shows that its holder has gone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::descriptor::{Descriptor, File};
use super::execution::lock_untracked;
use super::{Mapping, SharedFile, Socket};
use crate::error::{Error, Result};

#[derive(Default)]
struct Contents {
    /// By their offsets.
    pieces: Mutex<HashMap<usize, Mapping>>,
    /// The other side of each lock that was ever taken, by its byte.
    locks: Mutex<Vec<(u32, Arc<Socket>)>>,
}

impl File for Contents {}

pub(crate) struct GrowingFile(Descriptor);

pub(crate) struct ByteLock(#[expect(dead_code, reason = "it only stays open")] Socket);

impl ByteLock {
    pub(crate) fn share_with_children(&self) {}
}

impl GrowingFile {
    pub(crate) fn create(_name: &str) -> Result<Self> {
        Ok(Self(Descriptor::new(Arc::<Contents>::default())))
    }

    pub(crate) fn from_peer(descriptor: Descriptor) -> Result<Self> {
        match descriptor.file::<Contents>() {
            Some(_) => Ok(Self(descriptor)),
            None => Err(Error::corrupt("memory that lacks the seals of a channel")),
        }
    }

    fn contents(&self) -> &Contents {
        self.0.file().expect("every constructor checks the kind of file")
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    pub(crate) fn grow(&self, _len: usize) -> Result<()> {
        Ok(())
    }

    pub(crate) fn map(&self, offset: usize, len: usize) -> Result<Mapping> {
        let mut pieces = lock_untracked(&self.contents().pieces);
        if let Some(piece) = pieces.get(&offset) {
            return Ok(piece.clone());
        }
        let piece = SharedFile::create(c"piece", len, None)?.map_writable()?;
        Ok(pieces.entry(offset).or_insert(piece).clone())
    }

    pub(crate) fn lock(&self, byte: u32) -> Result<Option<ByteLock>> {
        if self.is_locked(byte) {
            return Ok(None);
        }
        let (own, watched) = Socket::pair()?;
        lock_untracked(&self.contents().locks).push((byte, Arc::new(watched)));
        Ok(Some(ByteLock(own)))
    }

    pub(crate) fn is_locked(&self, byte: u32) -> bool {
        let locks = lock_untracked(&self.contents().locks);
        let watched = locks.iter().rfind(|(locked, _)| *locked == byte).map(|(_, it)| it.clone());
        drop(locks);
        watched.is_some_and(|it| !it.has_hung_up())
    }
}

//! The memory files that this process lends from, its own and those that it has borrowed.
//!
//! They are listed by inode, so that a buffer that comes back round a circle is recognized.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use super::{Borrower, WeakPool};
use crate::sys::process::Local;
use crate::sys::{Descriptor, FileId};

/// Whose ledgers hold the loans from a file.
#[derive(Clone)]
pub(super) enum Owner {
    Pool(WeakPool),
    /// The file is borrowed, and lent onward.
    Relay,
}

/// The files that have been sent to a peer, by inode and serial.
static SENT: Local<BTreeMap<(FileId, u64), Owner>> = Local::new();

/// Who lends from this file already, if anybody in this process does.
pub(super) fn owner_of(file: FileId) -> Option<Owner> {
    SENT.with(|sent| sent.range((file, 0)..=(file, u64::MAX)).next().map(|(_, it)| it.clone()))
}

/// The name under which one mapped file is lent.
pub(super) struct Export {
    serial: u64,
    /// Set when the file is first sent.
    file: OnceLock<Option<FileId>>,
}

impl Export {
    pub(super) fn of_chunk() -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        Self::next(&SERIALS)
    }

    /// Its serial is above those of all chunks, and below those of `FILE` records.
    pub(super) fn of_view() -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(1 << 62);
        Self::next(&SERIALS)
    }

    fn next(serials: &AtomicU64) -> Arc<Self> {
        // It only has to be unique, so Relaxed is enough.
        Arc::new(Self { serial: serials.fetch_add(1, Ordering::Relaxed), file: OnceLock::new() })
    }

    /// No other export of this process has it, and a later chunk has a higher one.
    #[inline]
    pub(super) fn serial(&self) -> u64 {
        self.serial
    }

    pub(super) fn is_of(&self, file: FileId) -> bool {
        self.file.get() == Some(&Some(file))
    }

    pub(super) fn note_sent(self: &Arc<Self>, file: &Descriptor, owner: Owner) -> SentChunk {
        self.file.get_or_init(|| {
            let list =
                |&file: &FileId| _ = SENT.with(|it| it.insert((file, self.serial), owner.clone()));
            file.file_id().inspect(list)
        });
        SentChunk { serial: self.serial, export: Arc::downgrade(self), owner }
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Some(&Some(file)) = self.file.get() {
            SENT.with(|sent| sent.remove(&(file, self.serial)));
        }
    }
}

/// A chunk that a peer has been sent. This does not keep it.
pub(crate) struct SentChunk {
    serial: u64,
    export: Weak<Export>,
    owner: Owner,
}

impl SentChunk {
    #[inline]
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether nothing will be lent from it again.
    pub(crate) fn is_gone(&self) -> bool {
        self.export.strong_count() == 0
    }

    /// Lets the chunk's pool drop the borrower's socket and segments, if it holds none of its loans.
    pub(crate) fn sweep(&self, borrower: &Borrower) {
        match &self.owner {
            Owner::Pool(pool) => pool.sweep(borrower),
            Owner::Relay => crate::wait::background::poll(),
        }
    }
}

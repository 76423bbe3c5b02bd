//! A subscriber's side of loans: the chunks of one publisher, and the pins that hold buffers in them.

use std::sync::Arc;

use crate::channel::PinnedBytes;
use crate::error::{Error, Result};
use crate::memory::SubscriberBlock;
use crate::memory::foreign::ForeignMapping;
use crate::queue::ring_doorbell;
use crate::sys::process::Creator;
use crate::sys::sync::{self, AtomicUsize, Mutex, Ordering, fence};
use crate::sys::{Descriptor, Protection, Received, SharedFile, Socket, lock};
use crate::wire::alignment::Alignment;
use crate::wire::topic::{ChunkName, PINS, Place, block};

/// One of the publisher's chunks.
pub(super) struct View {
    serial: u64,
    mapping: ForeignMapping,
    /// The doorbell of a pool that has a limit.
    bell: Option<Socket>,
}

impl View {
    /// Whether a body, and so many bytes before it, lie within the chunk.
    pub(super) fn contains(&self, place: Place, before: usize) -> bool {
        (before..=self.mapping.len()).contains(&place.offset)
            && place.len <= self.mapping.len() - place.offset
    }
}

#[derive(Default)]
struct Views {
    slots: Vec<Option<Arc<View>>>,
    /// A notice whose chunk could not be mapped yet.
    unmapped: Option<(ChunkName, Vec<Descriptor>)>,
    received: u64,
}

/// The connection to one publisher. Its socket tells the publisher that pins may still be in use,
/// so each of them keeps this.
pub(super) struct Lender {
    block: SubscriberBlock,
    socket: Arc<Socket>,
    views: Mutex<Views>,
    /// The bytes that are pinned. It only steers a limit, so Relaxed is enough.
    held_bytes: AtomicUsize,
    creator: Creator,
}

impl Lender {
    pub(super) fn new(block: SubscriberBlock, socket: Arc<Socket>) -> sync::Arc<Self> {
        let (views, held_bytes) = (Mutex::new(Views::default()), AtomicUsize::new(0));
        sync::Arc::new(Self { block, socket, views, held_bytes, creator: Creator::current() })
    }

    pub(super) fn block(&self) -> &SubscriberBlock {
        &self.block
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(super) fn is_forked(&self) -> bool {
        self.creator.is_forked()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn chunks_received(&self) -> u64 {
        lock(&self.views).received
    }

    /// Maps the chunks that wait on the socket, and returns how many have come in all.
    pub(super) fn read_notices(&self) -> Result<u64> {
        let mut views = lock(&self.views);
        loop {
            if let Some((chunk, descriptors)) = &mut views.unmapped {
                let mapping = SharedFile::map_from_peer(&descriptors[0], Protection::ReadOnly)?;
                let bell = descriptors.drain(1..).next().map(Socket::from_peer).transpose()?;
                let (ChunkName { serial, slot }, mapping) = (*chunk, ForeignMapping::new(mapping));
                let slots = views.slots.len().max(slot + 1);
                views.slots.resize(slots, None);
                views.slots[slot] = Some(Arc::new(View { serial, mapping, bell }));
                views.received += 1;
                self.block.store(block::CHUNKS_RECEIVED, views.received, Ordering::Relaxed);
                views.unmapped = None;
            }
            let mut bytes = [0; ChunkName::LEN];
            match self.socket.receive(&mut bytes)? {
                Received::Bytes(len, descriptors) if !descriptors.is_empty() => {
                    views.unmapped = Some((ChunkName::decode(&bytes[..len])?, descriptors));
                }
                Received::Bytes(..) => return Err(Error::corrupt("a chunk without its file")),
                Received::Nothing | Received::HungUp => return Ok(views.received),
            }
        }
    }

    /// A chunk, if the publisher has sent it.
    pub(super) fn view(&self, chunk: ChunkName) -> Result<Option<Arc<View>>> {
        let find = || {
            let view = lock(&self.views).slots.get(chunk.slot).cloned().flatten();
            view.filter(|view| view.serial == chunk.serial)
        };
        if let found @ Some(_) = find() {
            return Ok(found);
        }
        let read = self.read_notices();
        find().map_or(read.map(|_| None), |view| Ok(Some(view)))
    }

    /// Follows a store by which a loan may have ended, and a fence. It wakes the pools that wait.
    pub(super) fn wake_pools(&self) {
        if self.block.load(block::POOL_WAITERS) != 0 {
            // A doorbell that cannot be received now is made up for by the hang-up.
            let _ = self.read_notices();
            let views = lock(&self.views);
            let bells = views.slots.iter().flatten().filter_map(|view| view.bell.as_ref());
            bells.for_each(|bell| _ = ring_doorbell(bell));
        }
    }

    /// Lets go of the chunks that no pin needs.
    pub(super) fn forget_views(&self) {
        lock(&self.views).slots.clear();
    }
}

/// A buffer of the publisher's, which it does not reuse until this is dropped.
pub(super) struct Pin {
    lender: sync::Arc<Lender>,
    view: Arc<View>,
    index: usize,
    place: Place,
    alignment: Alignment,
    is_copy: bool,
}

// Its bytes never change, and its drop leaves nothing half done.
impl std::panic::UnwindSafe for Pin {}
impl std::panic::RefUnwindSafe for Pin {}

/// What a record says of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) place: Place,
    pub(super) alignment: Alignment,
    pub(super) is_copy: bool,
}

impl Pin {
    /// Names a message in the first free pin. A lossy subscriber must then check that the publisher
    /// has not given its buffer up, before it reads that.
    pub(super) fn new(
        lender: &sync::Arc<Lender>,
        view: Arc<View>,
        number: u64,
        terms: Terms,
    ) -> Result<Self> {
        let (block, Terms { place, alignment, is_copy }) = (&lender.block, terms);
        let index = (0..PINS).find(|index| block.load(block::PINS + 8 * index) == 0);
        let index =
            index.ok_or_else(|| Error::corrupt("a log in which pins have been overwritten"))?;
        if block.load(block::PINS_USED) <= index as u64 {
            block.store(block::PINS_USED, index as u64 + 1, Ordering::Relaxed);
        }
        // Another thread may have freed this pin. Unlike a store, this keeps that release in force for
        // a publisher that reads the new number.
        block.log().fetch_or(block.offset(block::PINS + 8 * index), number, Ordering::Relaxed);
        lender.held_bytes.fetch_add(place.len, Ordering::Relaxed);
        Ok(Self { lender: lender.clone(), view, index, place, alignment, is_copy })
    }

    /// All pins before this one are in use.
    pub(super) fn index(&self) -> usize {
        self.index
    }

    /// The `len` bytes before the body, which the view must contain.
    pub(super) fn before(&self, len: usize) -> &[u8] {
        // SAFETY: they are part of the same buffer, which is frozen while it is pinned.
        unsafe { self.view.mapping.slice(self.place.offset - len, len) }
    }
}

impl PinnedBytes for Pin {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the log or the pool's ledger keeps the buffer frozen while it is pinned.
        unsafe { self.view.mapping.slice(self.place.offset, self.place.len) }
    }

    fn alignment(&self) -> Alignment {
        self.alignment
    }

    fn is_copy(&self) -> bool {
        self.is_copy
    }

    fn is_inherited(&self) -> bool {
        self.lender.is_forked()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.lender.is_forked() {
            return;
        }
        let block = &self.lender.block;
        block.store(block::PINS + 8 * self.index, 0, Ordering::Release); // SYNC: topic-unpin
        self.lender.held_bytes.fetch_sub(self.place.len, Ordering::Relaxed);
        if let Some(bell) = &self.view.bell {
            fence(Ordering::SeqCst); // SYNC: pool
            if block.load(block::POOL_WAITERS) != 0 {
                ring_doorbell(bell);
            }
        }
    }
}

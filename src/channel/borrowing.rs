//! The receiver's side of loans.
//!
//! A loan is a range of a memory file of the sender's, which is mapped here. It is returned by
//! storing its serial in its slot of this side's segment, from any thread. If the lender's pool
//! waits for memory, the return also rings that pool's doorbell.

use std::sync::Arc;

use super::Message;
use super::foreign::ForeignMapping;
use super::private_copy::PrivateCopy;
use crate::config::Options;
use crate::connection::PeerSocket;
use crate::error::{Error, Result};
use crate::queue::{Segments, ring_doorbell};
use crate::sys::process::Creator;
use crate::sys::sync::{self, AtomicUsize, Ordering, fence};
use crate::sys::{MODEL, Protection, SharedFile, Socket};
use crate::tuning::LOAN_PREFETCH;
use crate::wire::LINE;
use crate::wire::alignment::Alignment;
use crate::wire::loan::{LOAN_LEN, Origin, Terms};
use crate::wire::notice::Notice;
use crate::wire::segment::{self, CHUNK_SLOTS, MAX_HELD_COPIES};

/// What a connection's loans share. It keeps the socket open, since a hang-up would end them all.
struct Lender {
    segments: Segments,
    /// Loans held, and their bytes.
    count: AtomicUsize,
    bytes: AtomicUsize,
    /// Copies held, which count against no limit on loans.
    copies: AtomicUsize,
    creator: Creator,
}

/// One memory file of the peer's pools, as it is mapped here.
struct View {
    serial: u64,
    mapping: ForeignMapping,
    bell: Option<Socket>,
    lender: Arc<Lender>,
}

/// Bytes of the peer's, which do not change until this is dropped.
pub(super) struct Loan {
    view: sync::Arc<View>,
    offset: usize,
    len: usize,
    slot: usize,
    serial: u64,
    origin: Origin,
    alignment: Alignment,
}

impl Loan {
    pub(super) fn alignment(&self) -> Alignment {
        self.alignment
    }

    pub(super) fn is_copy(&self) -> bool {
        self.origin != Origin::Buffer
    }

    /// Whether this is a forked child, in which the bytes are not mapped.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.view.lender.creator.is_forked()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the lender's ledger keeps the buffer frozen until the loan is returned.
        unsafe { self.view.mapping.slice(self.offset, self.len) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Lender { segments, count, bytes, copies, creator } = &*self.view.lender;
        if creator.is_forked() {
            return;
        }
        if self.origin != Origin::File {
            segments.own.store(segment::returned(self.slot), self.serial, Ordering::Release); // SYNC: return
        }
        let count = if self.is_copy() {
            copies
        } else {
            bytes.fetch_sub(self.len, Ordering::Relaxed);
            count
        };
        // A loan that is no longer counted has a free slot, so the lender never runs out of them.
        count.fetch_sub(1, Ordering::Release); // SYNC: held
        if let Some(bell) = &self.view.bell {
            fence(Ordering::SeqCst); // SYNC: pool
            if segments.peer.load(segment::POOL_WAITERS) != 0 {
                ring_doorbell(bell);
            }
        }
    }
}

pub(super) struct Borrowing {
    lender: Arc<Lender>,
    /// The chunk in each slot. After them comes that of a `FILE`, until its record is received.
    views: Vec<Option<sync::Arc<View>>>,
    /// How many loans have been received, which is the serial of the last.
    received: u64,
    max_loans: usize,
    max_bytes: usize,
    max_copies: usize,
}

impl Borrowing {
    pub(super) fn new(segments: Segments, options: &Options) -> Self {
        let [count, bytes, copies] = [0; 3].map(AtomicUsize::new);
        Self {
            lender: Arc::new(Lender {
                segments,
                count,
                bytes,
                copies,
                creator: Creator::current(),
            }),
            views: Vec::new(),
            received: 0,
            max_loans: options.max_held_loans,
            max_bytes: options.max_held_bytes,
            // A receiver that holds no loans wants all messages in its own memory.
            max_copies: if options.max_held_loans == 0 { 0 } else { MAX_HELD_COPIES },
        }
    }

    /// Whether the bytes may stay where they are. If not, this side copies them.
    fn may_hold(&self, terms: &Terms) -> bool {
        let Lender { count, bytes, copies, .. } = &*self.lender;
        let count = if terms.origin == Origin::Buffer { count } else { copies };
        let count = count.load(Ordering::Acquire); // SYNC: held
        if terms.origin != Origin::Buffer {
            return count < self.max_copies;
        }
        let bytes = bytes.load(Ordering::Relaxed).saturating_add(terms.len);
        count < self.max_loans && (count == 0 || bytes <= self.max_bytes)
    }

    /// The chunk of a loan, which is mapped at its first use.
    fn view(&mut self, terms: &Terms, socket: &mut PeerSocket) -> Result<&sync::Arc<View>> {
        let slot = if terms.origin == Origin::File { CHUNK_SLOTS } else { terms.chunk_slot };
        self.views.resize(self.views.len().max(slot + 1), None);
        let view = match self.views[slot].take().filter(|view| view.serial == terms.chunk_serial) {
            Some(view) => view,
            None => socket.open(Notice::Chunk(terms.chunk_serial), |descriptors| {
                let mapping = SharedFile::map_from_peer(&descriptors[0], Protection::ReadOnly)?;
                let (mapping, lender) = (ForeignMapping::new(mapping), self.lender.clone());
                let bell = descriptors.drain(1..).next().map(Socket::from_peer).transpose()?;
                Ok(sync::Arc::new(View { serial: terms.chunk_serial, mapping, bell, lender }))
            })?,
        };
        Ok(self.views[slot].insert(view))
    }

    /// Receives the message of a loan record. Past the limits on what is held, it is copied and the
    /// loan is returned at once. After an error the record can be received again.
    pub(super) fn receive(
        &mut self,
        terms: &Terms,
        (tag, record): (u8, &[u8]),
        socket: &mut PeerSocket,
    ) -> Result<Message> {
        let Terms { origin, alignment, offset, len, slot, header_len, .. } = *terms;
        let view = self.view(terms, socket)?.clone();
        let mapping = &view.mapping;
        if offset > mapping.len() || len > mapping.len() - offset {
            return Err(Error::corrupt("a loan outside its chunk"));
        }
        for line in (offset..offset + len.min(LOAN_PREFETCH)).step_by(LINE) {
            mapping.line(line).fetch();
        }
        // SAFETY: the lender keeps the header and the body frozen until the loan is returned.
        let slice = |offset, len| unsafe { mapping.slice(offset, len) };
        let header = match &record[LOAN_LEN..] {
            header if header.len() > header_len => header,
            _ => slice(offset - header_len.next_multiple_of(8), header_len),
        };
        let may_hold = self.may_hold(terms);
        let copy = match header {
            _ if !may_hold => Some(PrivateCopy::of(header, slice(offset, len), alignment)?),
            [] => None,
            _ => Some(PrivateCopy::of(header, &[], Alignment::WORD)?),
        };
        self.received += 1;
        if origin == Origin::Buffer {
            self.lender.count.fetch_add(1, Ordering::Relaxed);
            self.lender.bytes.fetch_add(len, Ordering::Relaxed);
        } else {
            self.lender.copies.fetch_add(1, Ordering::Relaxed);
        }
        self.views.truncate(CHUNK_SLOTS);
        let loan = Loan { view, offset, len, slot, serial: self.received, origin, alignment };
        Ok(match copy {
            Some(copy) if !may_hold => Message::private(tag, copy),
            header => Message::lent(tag, loan, header),
        })
    }

    pub(super) fn received(&self) -> u64 {
        self.received
    }

    /// Call this after the queue is closed, and a fence. Closing ends the loans that were never
    /// received, so this wakes the pools that may wait for them.
    pub(super) fn close(&mut self, socket: &mut PeerSocket) {
        let views = std::mem::take(&mut self.views);
        // A message that is held keeps the socket open, and with it every file that waits there.
        let is_held = || {
            let Lender { count, copies, .. } = &*self.lender;
            !MODEL && count.load(Ordering::Relaxed) + copies.load(Ordering::Relaxed) > 0
        };
        if self.lender.segments.peer.load(segment::POOL_WAITERS) != 0 || is_held() {
            // A bell that cannot be received now is made up for by the hang-up.
            let _ = socket.drain();
            let unused: Vec<_> = socket.take_bells().flat_map(Socket::from_peer).collect();
            for bell in views.iter().flatten().filter_map(|view| view.bell.as_ref()).chain(&unused)
            {
                ring_doorbell(bell);
            }
        }
    }
}

//! The receiver's side of loans. The protocol is argued with the pool's ledger.

use std::sync::Arc;

use super::foreign::ForeignMapping;
use crate::config::Options;
use crate::connection::PeerSocket;
use crate::error::{Error, Result};
use crate::queue::{Segments, ring_doorbell};
use crate::sys::process::Creator;
use crate::sys::sync::{self, AtomicUsize, Ordering, fence};
use crate::sys::{MODEL, Protection, SharedFile, Socket, page_size};
use crate::wire::alignment::Alignment;
use crate::wire::notice::Notice;
use crate::wire::record::kind;
use crate::wire::segment::{self, CHUNK_SLOTS, LOAN_SLOTS, MAX_HELD_COPIES};
use crate::wire::{LINE, split_words};

pub(super) const LOAN_WORDS: usize = 5;
const FETCHED_EARLY: usize = 1024;

/// What the bytes in the peer's memory are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The buffer that the peer's user sent.
    Buffer,
    /// A copy, whose room the peer wants back.
    Copy,
    /// A copy in a file of its own, which is freed when this side unmaps it.
    File,
}

/// A `LOAN`, `COPY` or `FILE` record, of which nothing is checked yet but the slots.
pub(super) struct Terms {
    pub(super) origin: Origin,
    pub(super) alignment: Alignment,
    chunk_serial: u64,
    chunk_slot: usize,
    slot: usize,
    offset: usize,
    pub(super) len: usize,
    header_in_chunk: usize,
    header_in_record: usize,
}

impl Terms {
    pub(super) fn decode(kind: u8, payload: &[u8]) -> Result<Self> {
        let nonsense = || Error::corrupt("a loan that makes no sense");
        let (words, header) = split_words::<LOAN_WORDS>(payload).ok_or_else(nonsense)?;
        let [_, slots, offset, len, header_in_chunk] = words.map(|word| word as usize);
        let (chunk_slot, slot) = (slots >> 32 & 0xff_ffff, slots as u32 as usize);
        let is_sane = chunk_slot < CHUNK_SLOTS
            && slot < LOAN_SLOTS
            && offset % 8 == 0
            && header_in_chunk <= offset;
        // The first release does not say what was asked for, so all that the address has is kept.
        let alignment = match slots >> 56 {
            0 => Alignment::of_offset(offset | page_size()),
            exponent => Alignment::decode(exponent as u64)?,
        };
        let (chunk_serial, header_in_record) = (words[0], header.len());
        let origin = match kind {
            kind::FILE => Origin::File,
            kind::COPY => Origin::Copy,
            _ => Origin::Buffer,
        };
        let terms = Self {
            origin,
            alignment,
            chunk_serial,
            chunk_slot,
            slot,
            offset,
            len,
            header_in_chunk,
            header_in_record,
        };
        is_sane.then_some(terms).ok_or_else(nonsense)
    }

    pub(super) fn header_len(&self) -> usize {
        self.header_in_record.max(self.header_in_chunk)
    }
}

/// What a connection's loans share. Its socket tells the lender that they may still be read.
struct Lender {
    segments: Segments,
    /// Loans held, and their bytes.
    count: AtomicUsize,
    bytes: AtomicUsize,
    /// Copies held, which count against no limit on loans.
    copies: AtomicUsize,
    creator: Creator,
}

/// One of the peer's chunks.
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
    pub(super) alignment: Alignment,
}

impl Loan {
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
    views: Vec<Option<sync::Arc<View>>>,
    /// The view of a `FILE`, between the look at it and its taking.
    file: Option<sync::Arc<View>>,
    /// How many loans have been received, which is the serial of the last.
    pub(super) received: u64,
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
            file: None,
            views: Vec::new(),
            received: 0,
            max_loans: options.max_held_loans,
            max_bytes: options.max_held_bytes,
            // A receiver that holds no loans wants all messages in its own memory.
            max_copies: if options.max_held_loans == 0 { 0 } else { MAX_HELD_COPIES },
        }
    }

    /// Whether the bytes may stay where they are. If not, this side copies them.
    pub(super) fn may_hold(&self, terms: &Terms) -> bool {
        let Lender { count, bytes, copies, .. } = &*self.lender;
        let count = if terms.origin == Origin::Buffer { count } else { copies };
        let count = count.load(Ordering::Acquire); // SYNC: held
        if terms.origin != Origin::Buffer {
            return count < self.max_copies;
        }
        let bytes = bytes.load(Ordering::Relaxed).saturating_add(terms.len);
        count < self.max_loans && (count == 0 || bytes <= self.max_bytes)
    }

    fn view(&mut self, terms: &Terms, socket: &mut PeerSocket) -> Result<&sync::Arc<View>> {
        self.views.resize(self.views.len().max(terms.chunk_slot + 1), None);
        let slot = match terms.origin {
            Origin::File => &mut self.file,
            _ => &mut self.views[terms.chunk_slot],
        };
        let view = match slot.take().filter(|view| view.serial == terms.chunk_serial) {
            Some(view) => view,
            None => socket.open(Notice::Chunk(terms.chunk_serial), |descriptors| {
                let mapping = SharedFile::map_from_peer(&descriptors[0], Protection::ReadOnly)?;
                let bell = descriptors.drain(1..).next().map(Socket::from_peer).transpose()?;
                Ok(sync::Arc::new(View {
                    serial: terms.chunk_serial,
                    mapping: ForeignMapping::new(mapping),
                    bell,
                    lender: self.lender.clone(),
                }))
            })?,
        };
        Ok(slot.insert(view))
    }

    /// The header and the body of a loan that has not been taken yet.
    pub(super) fn look<'a>(
        &'a mut self,
        terms: &Terms,
        record: &'a [u8],
        socket: &mut PeerSocket,
    ) -> Result<(&'a [u8], &'a [u8])> {
        let Terms { offset, len, header_in_chunk, .. } = *terms;
        let header = &record[LOAN_WORDS * 8..];
        let mapping = &self.view(terms, socket)?.mapping;
        if offset > mapping.len() || len > mapping.len() - offset {
            return Err(Error::corrupt("a loan outside its chunk"));
        }
        // The bytes travel while the books are kept.
        (offset..offset + len.min(FETCHED_EARLY))
            .step_by(LINE)
            .for_each(|line| mapping.prefetch_for_read(line));
        // SAFETY: the lender keeps both frozen until the loan is taken and returned.
        unsafe {
            let in_chunk =
                mapping.slice(offset - header_in_chunk.next_multiple_of(8), header_in_chunk);
            Ok((
                if header.len() > in_chunk.len() { header } else { in_chunk },
                mapping.slice(offset, len),
            ))
        }
    }

    /// Takes a loan that has been [looked at](Self::look).
    pub(super) fn take(&mut self, terms: &Terms) -> Loan {
        let Terms { origin, alignment, offset, len, slot, .. } = *terms;
        let view = match origin {
            Origin::File => self.file.take(),
            _ => self.views[terms.chunk_slot].clone(),
        };
        self.received += 1;
        if origin == Origin::Buffer {
            self.lender.count.fetch_add(1, Ordering::Relaxed);
            self.lender.bytes.fetch_add(len, Ordering::Relaxed);
        } else {
            self.lender.copies.fetch_add(1, Ordering::Relaxed);
        }
        let view = view.expect("the loan was looked at");
        Loan { view, offset, len, slot, serial: self.received, origin, alignment }
    }

    /// Follows the goodbye and its fence. That ends the loans that were never received, and a pool
    /// may wait for them.
    pub(super) fn close(&mut self, socket: &mut PeerSocket) {
        let views = std::mem::take(&mut self.views);
        self.file = None;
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

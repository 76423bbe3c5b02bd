//! The receiver's side of loans. The protocol is argued with the pool's ledger.

use std::sync::Arc;

use super::Mailbox;
use crate::config::Options;
use crate::error::{Error, Result};
use crate::queue::{Wires, ring};
use crate::sys::process::Birth;
use crate::sys::sync::{self, AtomicUsize, Ordering, fence};
use crate::sys::{Mapping, Protection, SharedFile, Socket};
use crate::wire::notice::Notice;
use crate::wire::segment::{self, CHUNK_SLOTS, LOAN_SLOTS};
use crate::wire::{LINE, split_words};

pub(super) const LOAN_WORDS: usize = 5;
const FETCHED_EARLY: usize = 1024;

/// A `LOAN` record, of which nothing is checked yet but the slots.
pub(super) struct Terms {
    chunk_serial: u64,
    chunk_slot: usize,
    slot: usize,
    offset: usize,
    pub(super) len: usize,
    header_in_chunk: usize,
    header_in_record: usize,
}

impl Terms {
    pub(super) fn decode(payload: &[u8]) -> Result<Self> {
        let nonsense = || Error::corrupt("a loan that makes no sense");
        let (words, header) = split_words::<LOAN_WORDS>(payload).ok_or_else(nonsense)?;
        let [_, slots, offset, len, header_in_chunk] = words.map(|word| word as usize);
        let (chunk_slot, slot) = (slots >> 32, slots as u32 as usize);
        let is_sane = chunk_slot < CHUNK_SLOTS
            && slot < LOAN_SLOTS
            && offset % 8 == 0
            && header_in_chunk <= offset;
        let (chunk_serial, header_in_record) = (words[0], header.len());
        let terms =
            Self { chunk_serial, chunk_slot, slot, offset, len, header_in_chunk, header_in_record };
        is_sane.then_some(terms).ok_or_else(nonsense)
    }

    pub(super) fn header_len(&self) -> usize {
        self.header_in_record.max(self.header_in_chunk)
    }
}

/// What a connection's loans share. Its socket tells the lender that they may still be read.
struct Lender {
    wires: Wires,
    /// Loans held, and their bytes.
    count: AtomicUsize,
    bytes: AtomicUsize,
    birth: Birth,
}

/// One of the peer's chunks.
struct View {
    serial: u64,
    mapping: Mapping,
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
}

impl Loan {
    /// Whether this is a forked child, in which the bytes are not mapped.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.view.lender.birth.is_forked()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the lender's ledger keeps the buffer frozen until the loan is returned.
        unsafe { self.view.mapping.slice(self.offset, self.len) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Lender { wires, count, bytes, birth } = &*self.view.lender;
        if birth.is_forked() {
            return;
        }
        wires.own.store(segment::returned(self.slot), self.serial, Ordering::Release); // SYNC: return
        bytes.fetch_sub(self.len, Ordering::Relaxed);
        // A loan that is no longer counted has a free slot, so the lender never runs out of them.
        count.fetch_sub(1, Ordering::Release); // SYNC: held
        if let Some(bell) = &self.view.bell {
            fence(Ordering::SeqCst); // SYNC: pool
            if wires.peer.load(segment::POOL_WAITERS) != 0 {
                ring(bell);
            }
        }
    }
}

pub(super) struct Borrowing {
    lender: Arc<Lender>,
    views: Vec<Option<sync::Arc<View>>>,
    /// How many loans have been received, which is the serial of the last.
    pub(super) received: u64,
    max_loans: usize,
    max_bytes: usize,
}

impl Borrowing {
    pub(super) fn new(wires: Wires, options: &Options) -> Self {
        let (count, bytes) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self {
            lender: Arc::new(Lender { wires, count, bytes, birth: Birth::now() }),
            views: Vec::new(),
            received: 0,
            max_loans: options.max_held_loans,
            max_bytes: options.max_held_bytes,
        }
    }

    pub(super) fn may_hold(&self, len: usize) -> bool {
        let count = self.lender.count.load(Ordering::Acquire); // SYNC: held
        let bytes = self.lender.bytes.load(Ordering::Relaxed).saturating_add(len);
        count < self.max_loans && (count == 0 || bytes <= self.max_bytes)
    }

    fn view(&mut self, terms: &Terms, mailbox: &mut Mailbox) -> Result<&sync::Arc<View>> {
        self.views.resize(self.views.len().max(terms.chunk_slot + 1), None);
        let slot = &mut self.views[terms.chunk_slot];
        let view = match slot.take().filter(|view| view.serial == terms.chunk_serial) {
            Some(view) => view,
            None => mailbox.open(Notice::Chunk(terms.chunk_serial), |descriptors| {
                let mapping = SharedFile::map_from_peer(&descriptors[0], Protection::ReadOnly)?;
                let bell = descriptors.drain(1..).next().map(Socket::from_peer).transpose()?;
                Ok(sync::Arc::new(View {
                    serial: terms.chunk_serial,
                    mapping,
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
        mailbox: &mut Mailbox,
    ) -> Result<(&'a [u8], &'a [u8])> {
        let Terms { offset, len, header_in_chunk, .. } = *terms;
        let header = &record[LOAN_WORDS * 8..];
        let mapping = &self.view(terms, mailbox)?.mapping;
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
        let view = self.views[terms.chunk_slot].clone().expect("the loan was looked at");
        self.received += 1;
        self.lender.count.fetch_add(1, Ordering::Relaxed);
        self.lender.bytes.fetch_add(terms.len, Ordering::Relaxed);
        Loan { view, offset: terms.offset, len: terms.len, slot: terms.slot, serial: self.received }
    }

    /// Follows the goodbye and its fence. That ends the loans that were never received, and a pool
    /// may wait for them.
    pub(super) fn close(&mut self, mailbox: &mut Mailbox) {
        let views = std::mem::take(&mut self.views);
        if self.lender.wires.peer.load(segment::POOL_WAITERS) != 0 {
            // A bell that cannot be received now is made up for by the hang-up.
            let _ = mailbox.drain();
            let unused: Vec<_> = mailbox.take_bells().flat_map(Socket::from_peer).collect();
            for bell in views.iter().flatten().filter_map(|view| view.bell.as_ref()).chain(&unused)
            {
                ring(bell);
            }
        }
    }
}

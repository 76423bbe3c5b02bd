//! The receiver's side of loans: which of the sender's chunks are mapped, and whether a loan is held
//! or copied.

use std::sync::Arc;

use super::Message;
use crate::config::Options;
use crate::connection::PeerSocket;
use crate::error::{Error, Result};
use crate::memory::{Lender, Loan, PrivateCopy, View};
use crate::queue::{Segments, ring_doorbell};
use crate::sys::{Descriptor, MODEL, Socket, sync};
use crate::tuning::LOAN_PREFETCH;
use crate::wait::background;
use crate::wire::LINE;
use crate::wire::alignment::Alignment;
use crate::wire::loan::{LOAN_LEN, Origin, Terms};
use crate::wire::notice::Notice;
use crate::wire::segment::CHUNK_SLOTS;

pub(super) struct Borrowing {
    lender: Arc<Lender>,
    /// The chunk in each slot. After them comes that of a `FILE`, until its record is received.
    views: Vec<Option<sync::Arc<View>>>,
    /// How many loans have been received, which is the serial of the last.
    received: u64,
}

fn slot_of(terms: &Terms) -> usize {
    if terms.origin == Origin::File { CHUNK_SLOTS } else { terms.chunk_slot }
}

impl Borrowing {
    pub(super) fn new(segments: Segments, socket: &PeerSocket, options: &Options) -> Self {
        let lender = Lender::new(segments, socket.keeper().clone(), options);
        Self { lender, views: Vec::new(), received: 0 }
    }

    #[inline]
    fn find(&self, terms: &Terms) -> Option<&sync::Arc<View>> {
        self.views.get(slot_of(terms))?.as_ref().filter(|view| view.serial() == terms.chunk_serial)
    }

    /// Maps the chunk of a loan from the first `count` descriptors, unless it is mapped already.
    pub(super) fn map(
        &mut self,
        terms: &Terms,
        from: &mut Vec<Descriptor>,
        count: usize,
    ) -> Result<()> {
        if self.find(terms).is_none() {
            let slot = slot_of(terms);
            self.views.resize(self.views.len().max(slot + 1), None);
            // The old chunk goes first, since its address space may be needed.
            self.views[slot] = None;
            self.views[slot] = Some(View::open(&self.lender, terms, from, count)?);
        }
        Ok(())
    }

    /// Receives the message of a loan record. After an error the record can be received again.
    pub(super) fn receive(
        &mut self,
        terms: &Terms,
        (tag, record): (u8, &[u8]),
        socket: &mut PeerSocket,
    ) -> Result<Message> {
        if self.find(terms).is_none() {
            socket
                .open(Notice::Chunk(terms.chunk_serial), |all| self.map(terms, all, all.len()))?;
            self.forget(socket);
        }
        self.take(terms, tag, &record[LOAN_LEN..])
    }

    /// The mapped chunk of a loan, which lies within it. The loan's first bytes are prefetched.
    #[inline(always)]
    fn view(&self, terms: &Terms) -> Result<sync::Arc<View>> {
        let Terms { offset, len, .. } = *terms;
        let is_within = |view: &&sync::Arc<View>| {
            view.mapping().len().checked_sub(offset).is_some_and(|rest| len <= rest)
        };
        let view = self.find(terms).filter(is_within);
        let view = view.ok_or_else(|| Error::corrupt("a loan outside its chunk"))?;
        for line in (offset..offset + len.min(LOAN_PREFETCH)).step_by(LINE) {
            view.mapping().line(line).fetch();
        }
        self.lender.prepare_return(terms.slot);
        Ok(view.clone())
    }

    /// Takes a loan, if its chunk is mapped and it may be held.
    #[inline(always)]
    pub(super) fn take_at_once(&mut self, terms: &Terms) -> Option<Loan> {
        let view = self.find(terms).and_then(|_| self.view(terms).ok())?;
        self.lender.may_hold(terms).then(|| self.loan(view, terms))
    }

    /// Takes a loan whose chunk is mapped. Past the limits on what is held, it is copied and returned.
    pub(super) fn take(&mut self, terms: &Terms, tag: u8, header: &[u8]) -> Result<Message> {
        let Terms { alignment, offset, len, header_len, .. } = *terms;
        let view = self.view(terms)?;
        // SAFETY: the lender keeps the header and the body frozen until the loan is returned.
        let slice = |offset, len| unsafe { view.mapping().slice(offset, len) };
        let header = match header.len() > header_len {
            true => header,
            false => slice(offset - header_len.next_multiple_of(8), header_len),
        };
        // Loans that were lent onward may be over, without having been returned yet.
        let may_hold = self.lender.may_hold(terms) || {
            background::poll();
            self.lender.may_hold(terms)
        };
        let copy = match header {
            _ if !may_hold => Some(PrivateCopy::of(header, slice(offset, len), alignment)?),
            [] => None,
            _ => Some(PrivateCopy::of(header, &[], Alignment::WORD)?),
        };
        let loan = self.loan(view, terms);
        Ok(match copy {
            Some(copy) if !may_hold => Message::private(tag, copy),
            header => Message::lent(tag, loan, header),
        })
    }

    /// Takes a loan whatever the limits say, for a caller that drops it before it reports it.
    pub(super) fn take_briefly(&mut self, terms: &Terms) -> Result<Loan> {
        Ok(self.loan(self.view(terms)?, terms))
    }

    #[inline(always)]
    fn loan(&mut self, view: sync::Arc<View>, terms: &Terms) -> Loan {
        self.views.truncate(CHUNK_SLOTS);
        Loan::new(view, terms, self.count_record())
    }

    /// Counts a record that the sender counts as a loan on its way. Returns how many there have been.
    pub(super) fn count_record(&mut self) -> u64 {
        self.received += 1;
        self.received
    }

    pub(super) fn received(&self) -> u64 {
        self.received
    }

    /// Lets go of the chunks that the sender has said it will lend no more of.
    pub(super) fn forget(&mut self, socket: &mut PeerSocket) {
        while let Some(serial) = socket.take_forgotten() {
            self.views.iter_mut().for_each(|slot| _ = slot.take_if(|view| view.serial() == serial));
        }
    }

    /// Call this after the queue is closed, and a fence. Closing ends the loans that were never
    /// received, so this wakes the pools that may wait for them.
    pub(super) fn close(&mut self, socket: &mut PeerSocket) {
        let views = std::mem::take(&mut self.views);
        let is_waiting = self.lender.is_waiting();
        // A message that is held keeps the socket open, and with it every file that waits there.
        if is_waiting || !MODEL && self.lender.is_owed() {
            // A bell that cannot be received now is made up for by the hang-up.
            let _ = socket.drain();
            let unused: Vec<_> = socket.take_bells().flat_map(Socket::from_peer).collect();
            for bell in views.iter().flatten().filter_map(|view| view.bell()).chain(&unused) {
                ring_doorbell(bell);
            }
        }
        // Descriptors that no record will use may be keepers, which hold up a pool far upstream.
        socket.take_bells().for_each(drop);
    }
}

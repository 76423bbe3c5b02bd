//! Memory that this process has borrowed from a peer.
//!
//! A loan is returned by storing its serial in its slot of this side's segment, from any thread. If
//! the lender waits for memory, the return also rings its doorbell.
//!
//! **Keepers.** Loans also end when their borrower dies. But a borrower may have lent one onward, and
//! a later borrower may still be reading it. So a lender gives each borrower a *keeper*, one end of a
//! socket pair, and takes only the hang-up of that for a death. A chunk that is lent onward goes with
//! a copy of the keeper of every earlier borrower. The receiver holds those while it maps the chunk:
//! until it holds no loan from it, and either the channel has ended and is drained, or the sender has
//! said that it has let go of the chunk itself. On the way, the socket holds them. So whichever stages
//! are killed, the owner sees no hang-up while anybody can read.
//!
//! **Circles.** A buffer may come back to a process that still holds it for an earlier borrower. That
//! process shares its older claim, and returns the new loan at once. So the chain of loans unwinds,
//! and never grows longer than the circle.
//!
//! The owner in a circle is a later borrower too, so it holds keepers of its own pool's borrowers. It
//! needs them, since a loan that it has yet to receive may be of a buffer that a dead borrower had.
//! So it gets a dead borrower's buffers back only once it has drained the channel that they return on.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use super::block::{Block, Memory};
use super::export::{self, Export, Owner, SentChunk};
use super::relay::Relay;
use super::{Borrower, Buf, Pool};
use crate::config::Options;
use crate::error::{Error, Result};
use crate::memory::PrivateCopy;
use crate::memory::foreign::ForeignMapping;
use crate::queue::{Segments, ring_doorbell};
use crate::sys::process::Creator;
use crate::sys::sync::{self, AtomicUsize, Ordering, fence};
use crate::sys::{
    Descriptor, FileId, Forks, Inheritable, MODEL, Mapping, Protection, SharedFile, Socket,
};
use crate::wait::background::Shared;
use crate::wire::alignment::Alignment;
use crate::wire::loan::{Origin, Terms};
use crate::wire::notice::MAX_HOPS;
use crate::wire::segment::{self, MAX_HELD_COPIES};

/// More loans than one connection can have.
const COUNTS: usize = 1024;
const _: () = assert!(segment::LOAN_SLOTS < COUNTS);

/// A loan's share of a word that has both their count and their bytes, and so takes one atomic step.
#[inline]
fn held_word(len: usize) -> usize {
    len.wrapping_mul(COUNTS) + 1
}

/// What a connection's loans share. It keeps the socket and the keeper open.
pub(crate) struct Lender {
    segments: Segments,
    keeper: Arc<OnceLock<Descriptor>>,
    relay: OnceLock<Arc<Shared<Relay>>>,
    /// The sum of [`held_word`] over the loans that are held.
    loans: AtomicUsize,
    /// The same for copies, which count against no limit on loans.
    copies: AtomicUsize,
    max_loans: usize,
    max_bytes: usize,
    creator: Creator,
}

impl Lender {
    pub(crate) fn new(
        segments: Segments,
        keeper: Arc<OnceLock<Descriptor>>,
        options: &Options,
    ) -> Arc<Self> {
        let [loans, copies] = [0; 2].map(AtomicUsize::new);
        let (max_loans, max_bytes) = (options.max_held_loans, options.max_held_bytes);
        let (relay, creator) = (OnceLock::new(), Creator::current());
        Arc::new(Self { segments, keeper, relay, loans, copies, max_loans, max_bytes, creator })
    }

    /// Whether the bytes may stay where they are. If not, this side copies them.
    #[inline]
    pub(crate) fn may_hold(&self, terms: &Terms) -> bool {
        let held = self.counter(terms.origin).load(Ordering::Acquire); // SYNC: held
        let (count, bytes) = (held % COUNTS, (held / COUNTS).saturating_add(terms.len));
        if terms.origin.is_copy() {
            // A receiver that holds no loans wants all messages in its own memory.
            return count < if self.max_loans == 0 { 0 } else { MAX_HELD_COPIES };
        }
        count < self.max_loans && (count == 0 || bytes <= self.max_bytes)
    }

    #[inline]
    fn counter(&self, origin: Origin) -> &AtomicUsize {
        if origin.is_copy() { &self.copies } else { &self.loans }
    }

    /// Prefetches the word that will return the loan in this slot, which the lender has been reading.
    /// That saves up to 6% of a round trip.
    #[inline]
    pub(crate) fn prepare_return(&self, slot: usize) {
        self.segments.own.line(segment::returned(slot)).fetch_for_write();
    }

    pub(crate) fn is_owed(&self) -> bool {
        self.loans.load(Ordering::Relaxed) | self.copies.load(Ordering::Relaxed) != 0
    }

    /// Whether the lender has asked to be woken by returns.
    pub(crate) fn is_waiting(&self) -> bool {
        self.segments.peer.load(segment::POOL_WAITERS) != 0
    }

    fn relay(&self) -> Result<&Arc<Shared<Relay>>> {
        match self.relay.get() {
            Some(relay) => Ok(relay),
            None => Relay::of_this_process().map(|relay| self.relay.get_or_init(|| relay)),
        }
    }
}

/// One memory file of a peer's, as it is mapped here.
pub(crate) struct View {
    /// It comes first, since it must be dropped before the mapping and the keepers.
    inheritable: OnceLock<Inheritable>,
    /// The peer's name for the file.
    serial: u64,
    mapping: ForeignMapping,
    /// A second mapping, for handovers. A forked child inherits it too.
    writable: OnceLock<(Inheritable, ForeignMapping)>,
    bell: Option<Socket>,
    /// The file, unless its loans cannot be lent onward.
    file: Option<Descriptor>,
    /// The keepers of the borrowers before this one.
    upstream: Vec<Descriptor>,
    /// Who in this process lent from the same file, before it came back.
    earlier: Option<(FileId, Owner)>,
    export: Arc<Export>,
    /// The peers that have been sent the file and its keepers.
    recipients: Mutex<Vec<Weak<Borrower>>>,
    lender: Arc<Lender>,
}

impl View {
    /// Maps a chunk, and takes its `count` descriptors from the front of the list. They stay there
    /// if it cannot be mapped.
    pub(crate) fn open(
        lender: &Arc<Lender>,
        terms: &Terms,
        descriptors: &mut Vec<Descriptor>,
        count: usize,
    ) -> Result<sync::Arc<Self>> {
        if !(1..=descriptors.len()).contains(&count) {
            return Err(Error::corrupt("a record without its descriptor"));
        }
        let mapping = SharedFile::map_from_peer(&descriptors[0], Protection::ReadOnly)?;
        let mut descriptors = descriptors.drain(..count);
        let (file, bell) = (descriptors.next(), descriptors.next());
        let upstream: Vec<_> = descriptors.collect();
        let id = file.as_ref().filter(|_| !upstream.is_empty()).and_then(Descriptor::file_id);
        // The relay is made now, so that a thread that goes on to sleep watches it while another
        // one lends this loan onward. In the model each thread is a process of its own.
        let can_lend = !terms.origin.is_copy()
            && lender.keeper.get().is_some()
            && (MODEL || lender.relay().is_ok());
        Ok(sync::Arc::new(Self {
            inheritable: OnceLock::new(),
            serial: terms.chunk_serial,
            mapping: ForeignMapping::new(mapping),
            writable: OnceLock::new(),
            bell: bell.map(Socket::from_peer).transpose()?,
            file: file.filter(|_| can_lend),
            upstream,
            earlier: id.and_then(|id| Some((id, export::owner_of(id)?))),
            export: Export::of_view(),
            recipients: Mutex::default(),
            lender: lender.clone(),
        }))
    }

    #[inline]
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    #[inline]
    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub(crate) fn bell(&self) -> Option<&Socket> {
        self.bell.as_ref()
    }

    fn keepers(&self) -> impl Iterator<Item = &Descriptor> {
        self.upstream.iter().chain(self.lender.keeper.get())
    }

    fn inheritable(&self) -> &Inheritable {
        self.inheritable
            .get_or_init(|| Inheritable::new(&self.mapping, &self.keepers().collect::<Vec<_>>()))
    }

    /// The name under which it is lent onward, unless it has passed too many borrowers.
    #[inline]
    pub(super) fn onward_serial(&self) -> Option<u64> {
        let can_lend = self.upstream.len() < MAX_HOPS && !self.lender.creator.is_forked();
        can_lend.then(|| self.export.serial())
    }

    pub(super) fn relay(&self) -> Result<&Arc<Shared<Relay>>> {
        self.lender.relay()
    }

    /// What the next borrower needs: the file, the doorbell of this process, and the keepers.
    pub(super) fn descriptors(&self) -> Result<Vec<&Descriptor>> {
        Ok(self.file.iter().chain([self.relay()?.bell()?]).chain(self.keepers()).collect())
    }

    pub(super) fn note_sent(&self, to: &Arc<Borrower>) -> SentChunk {
        let mut recipients = self.recipients.lock().unwrap_or_else(PoisonError::into_inner);
        recipients.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(to));
        recipients.push(Arc::downgrade(to));
        let file = self.file.as_ref().expect("only a view with a file is lent onward");
        self.export.note_sent(file, Owner::Relay)
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // If this process outlives an earlier borrower, later ones must let go of that one's keeper.
        if let (Some(relay), Ok(recipients)) = (self.lender.relay.get(), self.recipients.get_mut())
            && !self.lender.creator.is_forked()
        {
            recipients.drain(..).for_each(|to| Relay::send_forget(relay, to, self.export.serial()));
        }
    }
}

/// Bytes of a peer's, which do not change until this is dropped.
pub(crate) struct Loan {
    view: sync::Arc<View>,
    offset: usize,
    len: usize,
    /// The slot times 256, plus the exponent of the alignment. Every field is a whole word, so that a
    /// message that holds this is moved in registers.
    slot_and_alignment: usize,
    serial: u64,
    origin: Origin,
}

impl Loan {
    /// The terms lie within the view. This is the connection's loan with the number `serial`.
    #[inline]
    pub(crate) fn new(view: sync::Arc<View>, terms: &Terms, serial: u64) -> Self {
        let Terms { origin, alignment, offset, len, slot, .. } = *terms;
        view.lender.counter(origin).fetch_add(held_word(len), Ordering::Relaxed);
        let slot_and_alignment = slot << 8 | usize::from(alignment.exponent());
        Self { view, offset, len, slot_and_alignment, serial, origin }
    }

    #[inline]
    pub(crate) fn alignment(&self) -> Alignment {
        Alignment::of_offset(1 << self.slot_and_alignment as u8)
    }

    pub(crate) fn is_copy(&self) -> bool {
        self.origin.is_copy()
    }

    /// Whether this is a forked child, in which the bytes are not mapped.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.view.lender.creator.is_forked()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the lender's ledger keeps the buffer frozen until the loan is returned.
        unsafe { self.view.mapping.slice(self.offset, self.len) }
    }

    /// Whether [`into_buf`](Self::into_buf) needs no copy, and so cannot fail.
    pub(crate) fn has_keeper(&self) -> bool {
        self.view.file.is_some()
    }

    pub(crate) fn into_buf(self) -> Result<Buf> {
        self.view.lender.creator.check()?;
        if !self.has_keeper() {
            return PrivateCopy::of(&[], self.bytes(), self.alignment()).map(Buf::private);
        }
        let (view, range) = (self.view.clone(), self.offset..self.offset + self.len);
        let (origin, align) = (self.origin, self.alignment().bytes());
        let (claim, pool) = match self.find_earlier(&range) {
            Some((block, pool)) => (Claim::Earlier(block), pool),
            None => (Claim::Loan(self), None),
        };
        let since = view.inheritable().acquire();
        let borrowed = Borrowed { view, since, claim: Some(claim), was_writable: false };
        let block = Block::new(Memory::Borrowed(borrowed));
        if origin != Origin::Handover {
            block.mark_shared();
        }
        Ok(Buf::new(block, pool, range, align))
    }

    /// The block through which this process has lent the same bytes, and its pool if it has one.
    fn find_earlier(&self, range: &Range<usize>) -> Option<(sync::Arc<Block>, Option<Pool>)> {
        let (file, owner) = self.view.earlier.as_ref()?;
        let holds = |block: &Block| block.holds(*file, range, self.view.upstream.len());
        match owner {
            Owner::Pool(pool) => pool.find_lent(holds).map(|(block, pool)| (block, Some(pool))),
            Owner::Relay => Some((self.view.relay().ok()?.find_lent(holds)?, None)),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let lender = &*self.view.lender;
        if lender.creator.is_forked() {
            return;
        }
        if self.origin != Origin::File {
            let word = segment::returned(self.slot_and_alignment >> 8);
            lender.segments.own.store(word, self.serial, Ordering::Release); // SYNC: return
        }
        // A loan that is no longer counted has a free slot, so the lender never runs out of them.
        lender.counter(self.origin).fetch_sub(held_word(self.len), Ordering::Release); // SYNC: held
        if let Some(bell) = &self.view.bell {
            fence(Ordering::SeqCst); // SYNC: pool
            if lender.is_waiting() {
                ring_doorbell(bell);
            }
        }
    }
}

/// What keeps borrowed bytes from being reused.
pub(super) enum Claim {
    Loan(Loan),
    /// A block of this process that holds the same bytes, and is not itself of this kind.
    Earlier(sync::Arc<Block>),
}

/// A loan as the memory of a buffer. A forked child inherits it.
pub(super) struct Borrowed {
    view: sync::Arc<View>,
    /// The epoch of forks in which it was made.
    since: u64,
    /// It is taken only by `drop`.
    claim: Option<Claim>,
    /// Once this is set, a fork no longer keeps the parent or a later holder from writing the bytes.
    was_writable: bool,
}

impl Borrowed {
    #[inline]
    pub(super) fn view(&self) -> &View {
        &self.view
    }

    #[inline]
    pub(super) fn earlier(&self) -> Option<&sync::Arc<Block>> {
        if let Some(Claim::Earlier(block)) = &self.claim { Some(block) } else { None }
    }

    /// The range of its loan, if that is of this file and has fewer than `hops` earlier borrowers.
    pub(super) fn range_in(&self, file: FileId, hops: usize) -> Option<Range<usize>> {
        let Some(Claim::Loan(loan)) = &self.claim else { return None };
        let is_shorter = self.view.export.is_of(file) && self.view.upstream.len() < hops;
        is_shorter.then_some(loan.offset..loan.offset + loan.len)
    }

    /// Maps it for writing, unless this is a forked child or one may be reading it.
    pub(super) fn make_writable(&mut self) -> bool {
        let View { writable, file, lender, .. } = &*self.view;
        if lender.creator.is_forked() || self.reading_children().is_some() {
            return false;
        }
        let map = |file| SharedFile::map_from_peer(file, Protection::ReadWrite).ok();
        let is_mapped = writable.get().is_some()
            || file.as_ref().and_then(map).is_some_and(|mapping| {
                let inheritable = Inheritable::new(&mapping, &[]);
                writable.get_or_init(|| (inheritable, ForeignMapping::new(mapping)));
                true
            });
        if let Some((inheritable, _)) = writable.get().filter(|_| !self.was_writable) {
            inheritable.acquire();
            self.was_writable = true;
        }
        is_mapped
    }

    /// Fails in a forked child if another process may be writing the bytes.
    pub(super) fn check_owner(&self) -> Result<()> {
        if self.was_writable { self.view.lender.creator.check() } else { Ok(()) }
    }

    #[inline]
    pub(super) fn writable(&self) -> &Mapping {
        &self.view.writable.get().expect("a writable buffer has been mapped for writing").1
    }

    fn reading_children(&self) -> Option<Forks> {
        Forks::since(self.since).filter(Forks::may_be_reading)
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        self.view.inheritable().release();
        if let Some((inheritable, _)) = self.view.writable.get().filter(|_| self.was_writable) {
            inheritable.release();
        }
        if !self.view.lender.creator.is_forked()
            && let Some(forks) = self.reading_children()
            && let (Some(relay), Some(claim)) = (self.view.lender.relay.get(), self.claim.take())
        {
            relay.keep_for_children(forks, claim, self.view.clone());
        }
    }
}

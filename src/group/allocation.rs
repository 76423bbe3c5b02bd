//! The collectives of the symmetric heap.
//!
//! Each rank prepares its part. In one round of the barrier it then shows a *note*, with its
//! arguments and whether it has failed. All see the same notes, so all go on or all undo. A new
//! segment takes a second round, before which the ranks fetch each other's memory.
//!
//! A rank that stops halfway, at a departure or a timeout, keeps its segment until it leaves. The
//! others may go on to fetch it, and would take its revocation for the cause.

use bytemuck::Pod;

use super::barrier::Standing;
use super::heap::{Location, Replica, Segment};
use super::{Group, Hints, Sym};
use crate::endpoint::Endpoint;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::rma::{Access, Key, Memory};
use crate::sys::{copy_opaque, page_size};
use crate::wire::board::{Collective, Note};

/// Where an allocation is to go: into a free location, or into a new segment.
#[allow(clippy::large_enum_variant, reason = "there is one at a time, on the stack")]
enum Plan {
    Location(Location),
    /// The segment has no replicas yet. The number is how much of it the allocation takes.
    Segment(Segment, usize),
}

impl Group {
    /// Allocates `len` zeroed elements on every rank. This is a collective.
    ///
    /// # Errors
    /// As for [`barrier`](Self::barrier). `InvalidInput` if the ranks disagree, and `TooLarge` or
    /// `LimitReached` if one has no room. After `TimedOut`, this rank's collectives fail.
    pub fn alloc<T: Pod>(&mut self, len: usize) -> Result<Sym<T>> {
        self.alloc_with(len, Hints::new())
    }

    /// [`alloc`](Self::alloc), in the kind of memory and at the alignment that `hints` ask for.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), `InvalidInput` for bad hints, and `Unavailable` if required
    /// huge pages are not free.
    pub fn alloc_with<T: Pod>(&mut self, len: usize, hints: Hints) -> Result<Sym<T>> {
        self.check_standing()?;
        let plan = self.plan::<T>(len, hints);
        let location =
            self.settle(Collective::Alloc, note_for::<T>(len, hints.digest(), 0), plan)?;
        Ok(self.heap.insert(location, len, Some(hints)))
    }

    /// Moves a whole allocation to one of `len` elements, and frees it. The elements that fit are
    /// kept, and new ones are zero. This is a collective. If it is refused, `sym` stays good.
    ///
    /// # Errors
    /// As for [`alloc_with`](Self::alloc_with) and [`free`](Self::free), and `InvalidInput` for
    /// exposed memory.
    pub fn resize<T: Pod>(&mut self, sym: Sym<T>, len: usize) -> Result<Sym<T>> {
        self.check_standing()?;
        let exposed =
            || Error::invalid("exposed memory cannot be resized; free it, and expose more");
        let hints = self.whole(sym).and_then(|hints| hints.ok_or_else(exposed));
        let plan = hints.clone().and_then(|hints| self.plan::<T>(len, hints));
        let location = self.settle(Collective::Resize, note_for::<T>(len, 0, sym.serial), plan)?;
        let resized = self.heap.insert(location, len, Some(hints?));
        let (from, to) = (self.heap.own_base(sym.slot), self.heap.own_base(resized.slot));
        // SAFETY: both are this rank's copies of whole allocations, of at least that length.
        unsafe { copy_opaque(from, to, sym.bytes().min(resized.bytes())) };
        // No rank puts to the new one until every rank has made its copy.
        self.pass(Collective::Resize)?;
        self.heap.remove(sym.slot);
        Ok(resized)
    }

    /// Frees a whole allocation, or ends the exposure of memory. This is a collective.
    ///
    /// If it is refused, `sym` stays good. If it stops halfway, as at a timeout, `sym` does not.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), `InvalidInput` for a slice of an allocation, and `Revoked` if
    /// the handle is freed or another group's.
    pub fn free<T: Pod>(&mut self, sym: Sym<T>) -> Result<()> {
        let is_whole = self.whole(sym);
        self.check_standing()?;
        let note = Note { arguments: [0, 0, 0, sym.serial], ..Note::default() };
        let agreed = self.agree(Collective::Free, note, is_whole.clone().err());
        if agreed.is_ok() {
            self.heap.remove(sym.slot);
        } else if is_whole.is_ok() && self.standing == Standing::OutOfStep {
            // Late ranks may yet pass the round, and then take their memory back with no handshake.
            self.heap.retire(sym.slot);
        }
        agreed.map(drop)
    }

    /// Makes a vector of the same length on every rank symmetric, in place. This is a collective.
    ///
    /// It is private memory, so it is slower than an allocation: see [`Endpoint::put`](crate::Endpoint::put)
    /// for when an access waits for its owner. Freeing the handle drops the vector.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub fn expose<T: Pod + Send + Sync>(&mut self, memory: Vec<T>) -> Result<Sym<T>> {
        let len = memory.len();
        self.expose_memory(Memory::typed(memory), len)
    }

    /// Like [`expose`](Self::expose), for memory that lasts for good, such as static data.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub fn expose_static<T: Pod>(&mut self, memory: &'static mut [T]) -> Result<Sym<T>> {
        // SAFETY: it lasts for good, and the only reference has been given up.
        unsafe { self.expose_raw(memory.as_mut_ptr(), memory.len()) }
    }

    /// Like [`expose`](Self::expose), for any `len` elements of this process's memory.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    ///
    /// # Safety
    /// They stay readable and writable, and no reference covers those that are being written, until
    /// [`free`](Self::free) has returned `Ok`, or else for as long as another rank runs.
    pub unsafe fn expose_raw<T: Pod>(&mut self, start: *mut T, len: usize) -> Result<Sym<T>> {
        self.expose_memory(Memory::foreign(start.cast(), len.saturating_mul(size_of::<T>())), len)
    }

    fn expose_memory<T>(&mut self, memory: Memory, len: usize) -> Result<Sym<T>> {
        let plan = byte_len::<T>(len).and_then(|len| {
            let region = self.endpoint.expose(memory, Access::all())?;
            Ok(Plan::Segment(Segment::new(region, 0, len, None), len))
        });
        let location = self.settle(Collective::Expose, note_for::<T>(len, 0, 0), plan)?;
        Ok(self.heap.insert(location, len, None))
    }

    /// Checks that a handle is for a whole allocation, and returns how that was made.
    fn whole<T>(&self, sym: Sym<T>) -> Result<Option<Hints>> {
        let block = self.heap.block(sym)?;
        if (sym.offset, sym.bytes()) != (0, block.len) {
            return Err(Error::invalid(
                "the handle is a slice of an allocation; pass the one that the allocation returned",
            ));
        }
        Ok(block.hints)
    }

    fn plan<T>(&mut self, len: usize, hints: Hints) -> Result<Plan> {
        let asked = hints.align.unwrap_or(1);
        if !asked.is_power_of_two() {
            return Err(Error::invalid(format_args!(
                "an alignment of {asked} bytes is not possible; use a power of two"
            )));
        }
        let align = asked.max(align_of::<T>()).max(hints.grain());
        let used = byte_len::<T>(len)?.max(1).next_multiple_of(hints.grain());
        // A mapping is aligned only to a page, so more than that takes padding, which differs
        // between ranks.
        let padding = align.saturating_sub(page_size());
        if let (0, Some(location)) = (padding, self.heap.find_room(hints.kind, used, align)) {
            return Ok(Plan::Location(location));
        }
        let is_for_one = padding > 0 || used > hints.least_segment();
        let len = if is_for_one { used } else { hints.least_segment() };
        let memory = Memory::shared_in(len.saturating_add(padding), hints.kind.pages)?.lingering();
        let region = self.endpoint.expose(memory, Access::all())?;
        let start = region.as_ptr().addr().wrapping_neg() % align;
        let kind = Some(hints.kind).filter(|_| !is_for_one);
        Ok(Plan::Segment(Segment::new(region, start, len, kind), used))
    }

    /// Carries a plan out on every rank, or on none.
    fn settle(&mut self, call: Collective, bare: Note, plan: Result<Plan>) -> Result<Location> {
        let (mut note, last_round) = (bare, self.round);
        if let Ok(Plan::Segment(Segment { region, start, .. }, _)) = &plan {
            note.key = bytemuck::pod_read_unaligned(region.key().as_bytes());
            note.start = *start;
        }
        let notes = self.agree(call, note, plan.as_ref().err().cloned());
        let (mut segment, used) = match plan {
            Ok(Plan::Segment(segment, used)) => (segment, used),
            Ok(Plan::Location(location)) => return notes.map(|_| location),
            Err(error) => return notes.and(Err(error)),
        };
        let notes = match notes {
            Err(error) if self.round > last_round && self.standing == Standing::OutOfStep => {
                self.heap.strand(segment.region);
                return Err(error);
            }
            notes => notes?,
        };
        for (rank, note) in notes.iter().enumerate() {
            let replica = replica(note, segment.len).map_err(|it| it.about(PeerId::rank(rank)))?;
            segment.replicas.push(replica);
        }
        let segment = self.heap.add_segment(segment);

        let (own, size) = (self.rank, if self.maps_on_first_use { 0 } else { self.size() });
        let mapped = (1..size)
            .try_for_each(|step| self.map(segment, (own + step) % size, stop_at_departure));
        // If a departure has ended a fetch, this round is not entered, and reports the departure.
        if let Err(error) = self.agree(call, bare, mapped.err()) {
            let region = self.heap.remove_segment(segment).region;
            if self.standing == Standing::OutOfStep || !self.endpoint.departures().is_empty() {
                self.heap.strand(region);
            }
            return Err(error);
        }
        Ok(Location { segment, range: 0..used })
    }

    /// Fails on every rank unless all have the same arguments and none has failed.
    pub(super) fn agree(
        &mut self,
        call: Collective,
        note: Note,
        failure: Option<Error>,
    ) -> Result<Vec<Note>> {
        let notes =
            self.exchange(call, Note { failure: failure.as_ref().map(Error::kind), ..note })?;
        let objection = |(rank, theirs): (usize, &Note)| {
            Some(objection(call, &note, theirs)?.about(PeerId::rank(rank)))
        };
        failure.or_else(|| notes.iter().enumerate().find_map(objection)).map_or(Ok(notes), Err)
    }
}

/// Ends the wait for another rank's memory once any rank has gone.
pub(super) fn stop_at_departure(endpoint: &Endpoint) -> Result<()> {
    if endpoint.departures().is_empty() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
}

/// The note of a call about `len` elements, before it has a key or a failure.
fn note_for<T>(len: usize, hints: u64, serial: u64) -> Note {
    let arguments = [len as u64, size_of::<T>() as u64, hints ^ align_of::<T>() as u64, serial];
    Note { arguments, ..Note::default() }
}

fn byte_len<T>(len: usize) -> Result<usize> {
    let size = size_of::<T>();
    len.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(|| {
        let text = format!("{len} elements of {size} bytes fit no address space; ask for fewer");
        Error::new(ErrorKind::TooLarge, text)
    })
}

/// Why another rank's note forbids going on, if it does.
fn objection(call: Collective, own: &Note, theirs: &Note) -> Option<Error> {
    if let Some(kind) = theirs.failure {
        let text = format!("its part of this collective ({call:?}) failed; see its error for why");
        return Some(Error::new(kind, text));
    }
    let ([len, size, ..], [own_len, own_size, ..]) = (theirs.arguments, own.arguments);
    let difference = match theirs.arguments.iter().zip(&own.arguments).position(|(a, b)| a != b)? {
        0 | 1 => format!("{len} elements of {size} bytes, and this rank {own_len} of {own_size}"),
        2 => "other hints, or another alignment, than this rank".to_owned(),
        _ => "another handle than this rank".to_owned(),
    };
    Some(Error::invalid(format_args!(
        "it gave this collective ({call:?}) {difference}; pass the same arguments on every rank"
    )))
}

/// A rank's copy of a segment of `len` bytes, from its note.
fn replica(&Note { key, start, .. }: &Note, len: usize) -> Result<Replica> {
    let holds_it = |key: &Key| {
        start <= key.len() && len <= key.len() - start && start.is_multiple_of(page_size())
    };
    match Key::from_bytes(bytemuck::cast_slice(&key)).ok().filter(holds_it) {
        Some(key) => Ok(Replica { key, start, mapping: None }),
        None => Err(Error::corrupt("a key that does not fit its segment")),
    }
}

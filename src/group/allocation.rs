//! The collectives of the symmetric heap.
//!
//! Each rank prepares its part, and shows its arguments and how that went in one round of the
//! barrier. All see the same notes, so all go on or all undo. A new segment takes a second round,
//! during which the ranks fetch each other's memory.
//!
//! A rank that stops halfway, at a departure or a timeout, keeps its segment until it leaves. The
//! others may go on to fetch it, and would take its revocation for the cause.

use bytemuck::Pod;

use super::barrier::{Call, Standing};
use super::heap::{Place, Replica, Segment};
use super::hints::Kind;
use super::{Group, Hints, Sym};
use crate::endpoint::{Access, Key, Memory, Region};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::memory::FreeList;
use crate::sys::{copy_opaque, page_size};
use crate::wire::board::{ARGUMENT_WORDS, NOTE_WORDS};

/// The number of elements, their size, the hints and the allocation that a call is about.
type Arguments = [u64; ARGUMENT_WORDS];
type Note = [u64; NOTE_WORDS];

const FAILURE: usize = ARGUMENT_WORDS;
const KEY: std::ops::Range<usize> = FAILURE + 1..NOTE_WORDS - 1;
const START: usize = NOTE_WORDS - 1;
/// The kinds of error that a note tells apart. Any other passes for the last.
const KINDS: [ErrorKind; 7] = [
    ErrorKind::InvalidInput,
    ErrorKind::TooLarge,
    ErrorKind::LimitReached,
    ErrorKind::Unavailable,
    ErrorKind::Revoked,
    ErrorKind::TimedOut,
    ErrorKind::System,
];

enum Plan {
    Room(Place),
    Segment(Draft),
}

/// This rank's part of a segment that is to be added.
struct Draft {
    region: Region,
    start: usize,
    len: usize,
    kind: Option<Kind>,
    /// How much of it the allocation takes.
    used: usize,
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
        let place = self.settle(Call::Alloc, arguments::<T>(len, hints.digest(), 0), plan)?;
        Ok(self.heap.insert(place, len, Some(hints)))
    }

    /// Moves a whole allocation to one of `len` elements, and frees it. The elements that fit are
    /// kept, and new ones are zero. This is a collective. If it is refused, `sym` stays good.
    ///
    /// # Errors
    /// As for [`alloc_with`](Self::alloc_with) and [`free`](Self::free), and `InvalidInput` for
    /// exposed memory.
    pub fn resize<T: Pod>(&mut self, sym: Sym<T>, len: usize) -> Result<Sym<T>> {
        self.check_standing()?;
        let hints = self.whole(sym).and_then(|hints| {
            hints.ok_or_else(|| {
                Error::invalid("exposed memory cannot be resized; free it, and expose more")
            })
        });
        let plan = hints.clone().and_then(|hints| self.plan::<T>(len, hints));
        let place = self.settle(Call::Resize, arguments::<T>(len, 0, sym.serial), plan)?;
        let resized = self.heap.insert(place, len, Some(hints?));
        let (from, to) = (self.own_base(sym.slot), self.own_base(resized.slot));
        // SAFETY: both are this rank's copies of whole allocations, of at least that length.
        unsafe { copy_opaque(from, to, sym.bytes().min(resized.bytes())) };
        // No rank puts to the new one until every rank has made its copy.
        self.pass(Call::Resize)?;
        self.heap.remove(sym.slot, self.rank);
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
        let agreed = self.agree(Call::Free, [0, 0, 0, sym.serial], None, is_whole.clone().err());
        if agreed.is_ok() {
            self.heap.remove(sym.slot, self.rank);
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
            Ok(Plan::Segment(Draft { region, start: 0, len, kind: None, used: len }))
        });
        let place = self.settle(Call::Expose, arguments::<T>(len, 0, 0), plan)?;
        Ok(self.heap.insert(place, len, None))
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
        if let Some(place) = self.heap.find_room(hints.kind, used, align).filter(|_| padding == 0) {
            return Ok(Plan::Room(place));
        }
        let is_for_one = padding > 0 || used > hints.least_segment();
        let len = if is_for_one { used } else { hints.least_segment() };
        let memory = Memory::shared_in(len.saturating_add(padding), hints.kind.pages)?.lingering();
        let region = self.endpoint.expose(memory, Access::all())?;
        let start = region.as_ptr().addr().wrapping_neg() % align;
        let kind = Some(hints.kind).filter(|_| !is_for_one);
        Ok(Plan::Segment(Draft { region, start, len, kind, used }))
    }

    /// Carries a plan out on every rank, or on none.
    fn settle(&mut self, call: Call, arguments: Arguments, plan: Result<Plan>) -> Result<Place> {
        let draft = if let Ok(Plan::Segment(draft)) = &plan { Some(draft) } else { None };
        let last_round = self.round;
        let notes = self.agree(call, arguments, draft, plan.as_ref().err().cloned());
        let Draft { region, len, kind, used, .. } = match plan {
            Ok(Plan::Segment(draft)) => draft,
            Ok(Plan::Room(place)) => return notes.map(|_| place),
            Err(error) => return notes.and(Err(error)),
        };
        let notes = match notes {
            Err(error) if self.round > last_round && self.standing == Standing::OutOfStep => {
                self.heap.strand(region);
                return Err(error);
            }
            notes => notes?,
        };
        let replicas = notes.iter().enumerate().map(|(rank, note)| {
            replica(note, len).map_err(|error| error.about(PeerId::rank(rank)))
        });
        let replicas = replicas.collect::<Result<_>>()?;
        let mut free = FreeList::default();
        free.give(0..len);
        let segment = self.heap.add_segment(Segment { region, replicas, len, kind, free });

        let (own, size) = (self.rank, if self.maps_on_first_use { 0 } else { self.size() });
        let mapped =
            (1..size).try_for_each(|step| self.map(segment, (own + step) % size, true).map(drop));
        // A fetch that a departure has ended is not shown as a failure: this reports the departure.
        if let Err(error) = self.agree(call, arguments, None, mapped.err()) {
            let region = self.heap.remove_segment(segment).region;
            if self.standing == Standing::OutOfStep || !self.endpoint.departures().is_empty() {
                self.heap.strand(region);
            }
            return Err(error);
        }
        Ok(Place { segment, range: 0..used })
    }

    /// Fails on every rank unless all have the same arguments and none has failed.
    fn agree(
        &mut self,
        call: Call,
        arguments: Arguments,
        draft: Option<&Draft>,
        failure: Option<Error>,
    ) -> Result<Vec<Note>> {
        let mut note = [0; NOTE_WORDS];
        note[..ARGUMENT_WORDS].copy_from_slice(&arguments);
        note[FAILURE] = failure.as_ref().map_or(0, |error| {
            KINDS.iter().position(|&kind| kind == error.kind()).map_or(KINDS.len(), |at| at + 1)
                as u64
        });
        if let Some(Draft { region, start, .. }) = draft {
            bytemuck::cast_slice_mut(&mut note[KEY]).copy_from_slice(region.key().as_bytes());
            note[START] = *start as u64;
        }
        let notes = self.exchange(call, note)?;
        let objection = |(rank, theirs): (usize, &Note)| {
            Some(objection(call, &note, theirs)?.about(PeerId::rank(rank)))
        };
        failure.or_else(|| notes.iter().enumerate().find_map(objection)).map_or(Ok(notes), Err)
    }
}

fn arguments<T>(len: usize, hints: u64, serial: u64) -> Arguments {
    [len as u64, size_of::<T>() as u64, hints ^ align_of::<T>() as u64, serial]
}

fn byte_len<T>(len: usize) -> Result<usize> {
    let size = size_of::<T>();
    len.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(|| {
        let text = format!("{len} elements of {size} bytes fit no address space; ask for fewer");
        Error::new(ErrorKind::TooLarge, text)
    })
}

/// What another rank's note has against going on.
fn objection(call: Call, own: &Note, theirs: &Note) -> Option<Error> {
    if theirs[FAILURE] != 0 {
        let kind = KINDS[(theirs[FAILURE] as usize).min(KINDS.len()) - 1];
        let text = format!("its part of this collective ({call:?}) failed; see its error for why");
        return Some(Error::new(kind, text));
    }
    let difference = match (0..ARGUMENT_WORDS).find(|&word| theirs[word] != own[word])? {
        0 | 1 => format!(
            "{} elements of {} bytes, and this rank {} of {}",
            theirs[0], theirs[1], own[0], own[1]
        ),
        2 => "other hints, or another alignment, than this rank".to_owned(),
        _ => "another handle than this rank".to_owned(),
    };
    Some(Error::invalid(format_args!(
        "it gave this collective ({call:?}) {difference}; pass the same arguments on every rank"
    )))
}

/// A rank's copy of a segment of `len` bytes, from its note.
fn replica(note: &Note, len: usize) -> Result<Replica> {
    let start = note[START] as usize;
    let holds_it = |key: &Key| {
        start <= key.len() && len <= key.len() - start && start.is_multiple_of(page_size())
    };
    match Key::from_bytes(bytemuck::cast_slice(&note[KEY])).ok().filter(holds_it) {
        Some(key) => Ok(Replica { key, start, mapping: None }),
        None => Err(Error::corrupt("a key that does not fit its segment")),
    }
}

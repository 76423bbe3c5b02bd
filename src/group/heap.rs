//! What is allocated where in the symmetric heap. Each rank keeps this record for itself, and it is
//! the same on all, because it changes only after the ranks have agreed.
//!
//! The heap consists of *segments*. Every rank has a *replica* of each, in a region of its own.
//!
//! A rank's mappings of the other ranks' segments last until all have freed them together, and
//! their pages stay even if their owner leaves. So an access needs no handshake with the owner.

use std::ops::Range;
use std::ptr;

use super::Hints;
use super::hints::Kind;
use super::sym::Sym;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::FreeList;
use crate::rma::{Key, Region};
use crate::sys::{Mapping, Volatile};

/// One rank's copy of a segment.
pub(super) struct Replica {
    pub(super) key: Key,
    /// Where the segment starts in the rank's region.
    pub(super) start: usize,
    pub(super) mapping: Option<Mapping>,
}

pub(super) struct Segment {
    pub(super) region: Region,
    /// Where the segment starts in this rank's region.
    pub(super) start: usize,
    pub(super) replicas: Vec<Replica>,
    pub(super) len: usize,
    /// `None` for a segment that is made for one allocation, and goes with it.
    kind: Option<Kind>,
    free: FreeList,
}

impl Segment {
    pub(super) fn new(region: Region, start: usize, len: usize, kind: Option<Kind>) -> Self {
        Self { region, start, replicas: Vec::new(), len, kind, free: FreeList::default() }
    }
}

/// An allocation.
pub(super) struct Block {
    serial: u64,
    pub(super) len: usize,
    /// Where each rank's copy is in this process. Null where the slow path has to decide.
    pub(super) bases: Box<[Volatile]>,
    pub(super) location: Location,
    /// `None` for memory that was exposed.
    pub(super) hints: Option<Hints>,
}

/// Where an allocation lies.
#[derive(Clone)]
pub(super) struct Location {
    pub(super) segment: usize,
    pub(super) range: Range<usize>,
}

pub(super) struct Heap {
    blocks: Slots<Block>,
    segments: Slots<Segment>,
    stranded: Option<Region>,
    last_serial: u64,
    own_rank: usize,
}

struct Slots<T> {
    values: Vec<Option<T>>,
    free: Vec<usize>,
}

impl<T> Slots<T> {
    fn new() -> Self {
        Self { values: Vec::new(), free: Vec::new() }
    }

    fn insert(&mut self, value: T) -> usize {
        let slot = self.free.pop().unwrap_or(self.values.len());
        self.values.resize_with(self.values.len().max(slot + 1), || None);
        self.values[slot] = Some(value);
        slot
    }

    fn get_mut(&mut self, slot: usize) -> &mut T {
        self.values[slot].as_mut().expect("a slot in use")
    }

    fn remove(&mut self, slot: usize) -> T {
        self.free.push(slot);
        self.values[slot].take().expect("a slot in use")
    }
}

impl Heap {
    /// `job` is a random number that all ranks share.
    pub(super) fn new(job: u64, own_rank: usize) -> Self {
        // Serials start below 2^63, so counting up never overflows.
        let last_serial = job.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1;
        Self { blocks: Slots::new(), segments: Slots::new(), stranded: None, last_serial, own_rank }
    }

    #[inline(always)]
    pub(super) fn find<T>(&self, sym: Sym<T>) -> Option<&Block> {
        self.blocks.values.get(sym.slot)?.as_ref().filter(|block| block.serial == sym.serial)
    }

    pub(super) fn block<T>(&self, sym: Sym<T>) -> Result<&Block> {
        let text = "the handle has been freed or resized, or is another group's; use one that this \
                    group has allocated";
        self.find(sym).ok_or_else(|| Error::new(ErrorKind::Revoked, text))
    }

    /// Where a rank's copy of an allocation is in this process, unless that is not mapped. The
    /// allocation remembers it for the fast path.
    pub(super) fn base(&mut self, slot: usize, rank: usize) -> Option<*mut u8> {
        let Block { location, bases, .. } = self.blocks.get_mut(slot);
        let Segment { region, replicas, len, .. } = self.segments.get_mut(location.segment);
        let Replica { start, mapping, .. } = &replicas[rank];
        let own = (rank == self.own_rank).then(|| region.as_ptr().wrapping_add(*start));
        let segment = own.or_else(|| Some(mapping.as_ref()?.at(*start, *len)))?;
        bases[rank] = Volatile(segment.wrapping_add(location.range.start));
        Some(bases[rank].0)
    }

    pub(super) fn own_base(&mut self, slot: usize) -> *mut u8 {
        self.base(slot, self.own_rank).expect("a rank has its own copy")
    }

    /// The key of the region that holds a rank's copy of an allocation.
    pub(super) fn key<T>(&mut self, sym: Sym<T>, rank: usize) -> Result<Key> {
        Ok(self.segment(self.block(sym)?.location.segment).replicas[rank].key)
    }

    pub(super) fn segment(&mut self, index: usize) -> &mut Segment {
        self.segments.get_mut(index)
    }

    /// Adds a segment, all of which is free.
    pub(super) fn add_segment(&mut self, mut segment: Segment) -> usize {
        segment.free.give(0..segment.len);
        self.segments.insert(segment)
    }

    pub(super) fn remove_segment(&mut self, index: usize) -> Segment {
        self.segments.remove(index)
    }

    /// Keeps the memory of a collective that stopped halfway, since other ranks may still fetch it.
    /// No collective follows such a one, so there is at most one such region.
    pub(super) fn strand(&mut self, region: Region) {
        self.stranded = Some(region);
    }

    /// The first free location in a segment of this kind that is long enough. It is not taken yet.
    pub(super) fn find_room(&self, kind: Kind, len: usize, align: usize) -> Option<Location> {
        let fit = |free: Range<usize>| {
            let start = free.start.next_multiple_of(align);
            (start <= free.end && len <= free.end - start).then(|| start..start + len)
        };
        self.segments.values.iter().enumerate().find_map(|(index, segment)| {
            let segment = segment.as_ref().filter(|segment| segment.kind == Some(kind))?;
            Some(Location { segment: index, range: segment.free.at_least(len, 0).find_map(fit)? })
        })
    }

    /// Records an allocation of `len` elements at a location that is free.
    pub(super) fn insert<T>(&mut self, at: Location, len: usize, hints: Option<Hints>) -> Sym<T> {
        let segment = self.segments.get_mut(at.segment);
        segment.free.take(at.range.clone());
        self.last_serial += 1;
        let bases = vec![Volatile(ptr::null_mut()); segment.replicas.len()].into();
        let (serial, bytes) = (self.last_serial, len * size_of::<T>());
        let slot = self.blocks.insert(Block { serial, len: bytes, bases, location: at, hints });
        Sym::new(serial, slot, 0, len)
    }

    /// Ends an allocation that no rank uses any more. Free memory is always zero.
    pub(super) fn remove(&mut self, slot: usize) {
        let Location { segment: index, range } = self.blocks.remove(slot).location;
        let segment = self.segments.get_mut(index);
        if segment.kind.is_none() {
            self.remove_segment(index);
            return;
        }
        segment.region.clear(segment.start + range.start..segment.start + range.end);
        segment.free.give(range);
        // One empty segment of each kind stays, so that allocating and freeing in turn is cheap.
        let kind = segment.kind;
        let of_kind = self.segments.values.iter().flatten().filter(|segment| segment.kind == kind);
        if of_kind.filter(|segment| segment.free.bytes() == segment.len).count() > 1 {
            self.remove_segment(index);
        }
    }

    /// Ends this rank's access to an allocation, and leaves its memory to the ranks that may use it.
    pub(super) fn retire(&mut self, slot: usize) {
        self.blocks.remove(slot);
    }

    /// Sends every access to a rank down the slow path. Raw pointers stay good.
    pub(super) fn forget_bases(&mut self, rank: usize) {
        for block in self.blocks.values.iter_mut().flatten() {
            block.bases.get_mut(rank).into_iter().for_each(|base| base.0 = ptr::null_mut());
        }
    }
}

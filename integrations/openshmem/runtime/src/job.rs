//! Joining the job, and mapping the memory of all its PEs.
//!
//! A PE has three pieces of memory that the others reach. Its symmetric heap and its control block
//! are allocations of the group. Its global variables lie in a file that the C code has made, and
//! whose descriptor it sends to the others.

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use fastbox::{Config, Endpoint, ErrorKind, Group, Hints, Parcel, PeerId, Reduce};
use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::variables::Variables;
use crate::{Result, allocator, limits};

/// The most that `shmem_align` can give. A heap's file is longer than the heap by its alignment.
const MOST_ALIGNMENT: usize = 64 << 20;

/// `struct request` of `runtime.h`, which describes the fields.
#[repr(C)]
pub struct Request {
    globals: usize,
    globals_len: usize,
    globals_file: RawFd,
    thread_level: c_int,
    control_len: usize,
    control_len_per_pe: usize,
}

/// `struct pe` of `runtime.h`.
#[repr(C)]
pub struct Pe {
    heap: usize,
    globals: usize,
    control: usize,
}

/// `struct layout` of `runtime.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Layout {
    pes: usize,
    pub heap_len: usize,
    heap_alignment: usize,
    me: c_int,
    n_pes: c_int,
    highest_thread_level: c_int,
    is_crowded: bool,
    is_debugging: bool,
}

/// Owns all that its layout points to.
pub struct Job {
    group: Group,
    layout: Layout,
    _pes: Vec<Pe>,
    _globals: Vec<Option<MmapRaw>>,
}

impl Job {
    /// # Safety
    /// The request's descriptor is open.
    pub unsafe fn join(request: &Request) -> Result<Self> {
        let variables = Variables::read()?;
        let mut group = join_group()?;
        let (me, n_pes) = (group.rank(), group.size());

        let wish = variables.symmetric_size.unwrap_or_else(|| limits::default_heap_len(n_pes));
        let mut highest = [wish, request.thread_level as usize];
        group.all_reduce(&mut highest, Reduce::Max)?;
        let mut cores = limits::allowed_cores();
        group.all_reduce(&mut cores, Reduce::Or)?;

        let (heap_len, heap_alignment, heaps) = allocate_heap(&mut group, highest[0])?;
        let control_len = request.control_len + n_pes * request.control_len_per_pe;
        let controls = allocate(&mut group, control_len, limits::page_size())?;
        // SAFETY: the caller's contract.
        let file = unsafe { BorrowedFd::borrow_raw(request.globals_file) };
        let globals = exchange_globals(&mut group, file, request.globals_len)?;
        let pe = |pe: usize| Pe {
            heap: heaps[pe],
            globals: globals[pe].as_ref().map_or(request.globals, |it| address(it.as_mut_ptr())),
            control: controls[pe],
        };
        let pes: Vec<Pe> = (0..n_pes).map(pe).collect();

        if me == 0 {
            // A closed output is no reason to end the job.
            let _ = variables.announce(heap_len);
        }
        group.barrier()?;
        let layout = Layout {
            pes: pes.as_ptr().expose_provenance(),
            heap_len,
            heap_alignment,
            me: me as c_int,
            n_pes: n_pes as c_int,
            highest_thread_level: highest[1] as c_int,
            is_crowded: n_pes > cores.iter().map(|word| word.count_ones() as usize).sum(),
            is_debugging: variables.is_debugging,
        };
        Ok(Self { group, layout, _pes: pes, _globals: globals })
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn endpoint(&mut self) -> &mut Endpoint {
        self.group.endpoint()
    }
}

fn address(pointer: *mut u8) -> usize {
    pointer.expose_provenance()
}

/// A program that no launcher has started is a job of one PE.
fn join_group() -> fastbox::Result<Group> {
    // A PE may work for any time before it starts the library.
    match Group::from_env_with(&Config::new().timeout(Duration::MAX)) {
        Err(error) if error.kind() == ErrorKind::NotFound && error.peer().is_none() => {
            let unique = RandomState::new().hash_one(std::process::id());
            Group::join(&format!("shmem-{unique:016x}"), 0, 1)
        }
        joined => joined,
    }
}

/// Returns the length and the alignment of the heap, and where each PE's is.
fn allocate_heap(group: &mut Group, wish: usize) -> Result<(usize, usize, Vec<usize>)> {
    let len = allocator::with_gaps(wish).clamp(1, isize::MAX as usize);
    let len = len.next_multiple_of(limits::page_size());
    let alignment = len.min(MOST_ALIGNMENT).next_power_of_two();
    let heaps = allocate(group, len, alignment).map_err(|cause| {
        format!("no heap of {wish} bytes, as set by SHMEM_SYMMETRIC_SIZE, can be made: {cause}")
    })?;
    Ok((len, alignment, heaps))
}

/// Allocates a segment of its own on every PE, and returns where each is in this process.
fn allocate(group: &mut Group, len: usize, alignment: usize) -> fastbox::Result<Vec<usize>> {
    let sym = group.alloc_with::<u8>(len, Hints::new().align(alignment).segment_size(1))?;
    (0..group.size()).map(|pe| group.as_ptr(pe, sym).map(address)).collect()
}

/// Maps the global variables of every other PE.
fn exchange_globals(
    group: &mut Group,
    own: BorrowedFd<'_>,
    len: usize,
) -> Result<Vec<Option<MmapRaw>>> {
    let (me, n_pes) = (group.rank(), group.size());
    let mut mappings: Vec<_> = (0..n_pes).map(|_| None).collect();
    // A user may have only so many descriptors in flight, so each send is followed by a receive.
    for step in 1..n_pes {
        let (to, from) = ((me + step) % n_pes, (me + n_pes - step) % n_pes);
        group.endpoint().send(PeerId::rank(to), Parcel::new("", &[own.into()]))?;
        let file = group.endpoint().recv_from(PeerId::rank(from))?.take_fds().pop();
        let file = file.ok_or_else(|| format!("PE {from} does not run this OpenSHMEM library"))?;
        let mapping = MmapOptions::new().map_raw(&std::fs::File::from(file)).map_err(|cause| {
            format!("could not map the {len} bytes of PE {from}'s global variables: {cause}")
        })?;
        if mapping.len() != len {
            let text = "has other global variables than this one; run one program on all PEs";
            return Err(format!("PE {from} {text}").into());
        }
        mapping.advise(Advice::DontFork).and_then(|()| mapping.advise(Advice::DontDump))?;
        mappings[from] = Some(mapping);
    }
    Ok(mappings)
}

//! A fixed set of ranks, with a symmetric heap.

use std::ffi::{c_char, c_void};

use fastbox::{Group, Hints, HugePages, Sym};

use crate::arguments::{
    answer, array, create, duration, given, null, slice, slice_mut, text, unknown,
};
use crate::cancel::wait;
use crate::config::{fastbox_config, or_default};
use crate::endpoint::{Home, fastbox_endpoint, home};
use crate::region::fastbox_op;
use crate::status::{Outcome, call, fastbox_status, invalid};

/// One rank's handle on a fixed set of processes. A collective is a call that every rank makes, in
/// the same order: a barrier, a split, and those that exchange or reduce data, or change the heap.
pub struct fastbox_group(fastbox_endpoint);

/// Names the same bytes on every rank. It is a value, and owns nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct fastbox_sym {
    /// Opaque.
    pub bits: [u64; 4],
}

/// How an allocation is placed. Zero is the default of each field.
#[repr(C)]
pub struct fastbox_hints {
    /// A power of two.
    pub align: usize,
    /// The least size of the segment that is added if none of this kind has room.
    pub segment_size: usize,
    /// The size of the huge pages to use.
    pub huge_pages: usize,
    /// Whether to fail, and not use normal pages, if none are free.
    pub require_huge_pages: bool,
    /// For atomics and signals: the allocation shares no cache line with another.
    pub own_line: bool,
}

/// How fastbox_group_wait_until compares a word with a value, as unsigned numbers.
pub type fastbox_comparison = u32;
/// The word is the value.
pub const FASTBOX_COMPARISON_EQ: fastbox_comparison = 1;
/// The word is not the value.
pub const FASTBOX_COMPARISON_NE: fastbox_comparison = 2;
/// The word is less.
pub const FASTBOX_COMPARISON_LT: fastbox_comparison = 3;
/// The word is less or equal.
pub const FASTBOX_COMPARISON_LE: fastbox_comparison = 4;
/// The word is greater.
pub const FASTBOX_COMPARISON_GT: fastbox_comparison = 5;
/// The word is greater or equal.
pub const FASTBOX_COMPARISON_GE: fastbox_comparison = 6;

impl From<Group> for fastbox_group {
    fn from(group: Group) -> Self {
        Self(Home::InGroup(group).into())
    }
}

impl From<Sym<u8>> for fastbox_sym {
    fn from(sym: Sym<u8>) -> Self {
        Self { bits: sym.to_bits() }
    }
}

impl fastbox_sym {
    fn at(self, offset: usize) -> Sym<u8> {
        let whole = Sym::from_bits(self.bits);
        if offset == 0 { whole } else { whole.slice(offset..) }
    }
}

impl fastbox_hints {
    fn convert(&self) -> Hints {
        let mut hints = Hints::new().own_line(self.own_line);
        if self.align != 0 {
            hints = hints.align(self.align);
        }
        if self.segment_size != 0 {
            hints = hints.segment_size(self.segment_size);
        }
        hints.huge_pages(match self.huge_pages {
            0 => HugePages::Never,
            size if self.require_huge_pages => HugePages::Require(size),
            size => HugePages::Prefer(size),
        })
    }
}

/// # Safety
/// `group` is null or valid.
unsafe fn endpoint_of(group: *mut fastbox_group) -> Outcome<*mut fastbox_endpoint> {
    // SAFETY: the caller's contract.
    if group.is_null() { Err(null("group")) } else { Ok(unsafe { &raw mut (*group).0 }) }
}

/// The group, unless a handler of its endpoint runs.
///
/// # Safety
/// `group` is null or valid, and the result is dropped before the next call with it.
#[inline(always)]
pub(crate) unsafe fn enter<'a>(group: *mut fastbox_group) -> Outcome<&'a mut Group> {
    // SAFETY: the caller's contract.
    match unsafe { home(endpoint_of(group)?) }? {
        Home::InGroup(group) => Ok(group),
        Home::Alone(_) => Err(invalid("this handle is an endpoint; pass a group")),
    }
}

/// Joins as one rank of 0 to size - 1, and returns once all have, in any order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_join(
    name: *const c_char,
    rank: usize,
    size: usize,
    config: Option<&fastbox_config>,
    group: Option<&mut *mut fastbox_group>,
) -> fastbox_status {
    create(given!(group), || {
        // SAFETY: the header's contract.
        Ok(Group::join_with(unsafe { text(name) }?, rank, size, &or_default(config))?.into())
    })
}

/// Joins this job's processes on this machine, as started by fastbox run, mpirun, srun or torchrun.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_group_from_env(
    config: Option<&fastbox_config>,
    group: Option<&mut *mut fastbox_group>,
) -> fastbox_status {
    create(given!(group), || Ok(Group::from_env_with(&or_default(config))?.into()))
}

/// This process's rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_rank(
    group: *mut fastbox_group,
    rank: Option<&mut usize>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(rank), || Ok(unsafe { enter(group) }?.rank()))
}

/// How many ranks there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_size(
    group: *mut fastbox_group,
    size: Option<&mut usize>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(size), || Ok(unsafe { enter(group) }?.size()))
}

/// The endpoint for messages, which is connected to every rank. It is a part of the group: it goes
/// with it, and using it counts as using the group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_endpoint(
    group: *mut fastbox_group,
    endpoint: Option<&mut *mut fastbox_endpoint>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(endpoint), || unsafe { endpoint_of(group) })
}

/// Waits until every rank has called this. If one has died or left, the error names it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_barrier(group: *mut fastbox_group) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| Ok(unsafe { enter(group) }?.barrier()?))
}

/// Allocates zeroed bytes on every rank. Null hints stand for the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_alloc(
    group: *mut fastbox_group,
    len: usize,
    hints: Option<&fastbox_hints>,
    sym: Option<&mut fastbox_sym>,
) -> fastbox_status {
    answer(given!(sym), || {
        let hints = hints.map_or_else(Hints::new, fastbox_hints::convert);
        // SAFETY: the header's contract.
        Ok(unsafe { enter(group) }?.alloc_with(len, hints)?.into())
    })
}

/// Makes memory of the same length on every rank symmetric, in place. It must stay valid until
/// fastbox_group_free_sym has succeeded, or else for as long as another rank runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_expose_raw(
    group: *mut fastbox_group,
    start: *mut c_void,
    len: usize,
    sym: Option<&mut fastbox_sym>,
) -> fastbox_status {
    // SAFETY: the header's contract, and this function's.
    answer(given!(sym), || unsafe {
        Ok(enter(group)?.expose_raw(array(start.cast::<u8>(), len)?, len)?.into())
    })
}

/// Moves an allocation to one of another length. The bytes that fit are kept, and new ones are zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_resize(
    group: *mut fastbox_group,
    sym: fastbox_sym,
    len: usize,
    resized: Option<&mut fastbox_sym>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(resized), || Ok(unsafe { enter(group) }?.resize(sym.at(0), len)?.into()))
}

/// Frees an allocation, or ends the exposure of memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_free_sym(
    group: *mut fastbox_group,
    sym: fastbox_sym,
) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| Ok(unsafe { enter(group) }?.free(sym.at(0))?))
}

/// Where a rank's copy of an allocation is in this process, until that is freed or resized.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_as_ptr(
    group: *mut fastbox_group,
    rank: usize,
    sym: fastbox_sym,
    start: Option<&mut *mut c_void>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(start), || Ok(unsafe { enter(group) }?.as_ptr(rank, sym.at(0))?.cast()))
}

/// Writes to a rank's copy. It is there when this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_put(
    group: *mut fastbox_group,
    rank: usize,
    to: fastbox_sym,
    offset: usize,
    from: *const c_void,
    len: usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| unsafe { Ok(enter(group)?.put(rank, to.at(offset), slice(from, len)?)?) })
}

/// Reads from a rank's copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_get(
    group: *mut fastbox_group,
    rank: usize,
    from: fastbox_sym,
    offset: usize,
    into: *mut c_void,
    len: usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| unsafe { Ok(enter(group)?.get(rank, from.at(offset), slice_mut(into, len)?)?) })
}

/// Runs an atomic on an aligned 64-bit word of a rank's copy, and wakes that rank's wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_atomic(
    group: *mut fastbox_group,
    rank: usize,
    at: fastbox_sym,
    offset: usize,
    op: fastbox_op,
    old: Option<&mut u64>,
) -> fastbox_status {
    answer(given!(old), || {
        // SAFETY: the header's contract.
        Ok(unsafe { enter(group) }?.atomic(rank, at.at(offset).cast(), op.wide()?)?)
    })
}

/// Runs an atomic on an aligned 32-bit word.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_atomic32(
    group: *mut fastbox_group,
    rank: usize,
    at: fastbox_sym,
    offset: usize,
    op: fastbox_op,
    old: Option<&mut u32>,
) -> fastbox_status {
    answer(given!(old), || {
        // SAFETY: the header's contract.
        Ok(unsafe { enter(group) }?.atomic32(rank, at.at(offset).cast(), op.narrow()?)?)
    })
}

/// A put, and then an atomic on a word of the same rank. Whoever sees the signal also sees the data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_put_signal(
    group: *mut fastbox_group,
    rank: usize,
    to: fastbox_sym,
    offset: usize,
    from: *const c_void,
    len: usize,
    signal: fastbox_sym,
    signal_offset: usize,
    op: fastbox_op,
) -> fastbox_status {
    call(|| {
        let (to, signal) = (to.at(offset), signal.at(signal_offset).cast());
        // SAFETY: the header's contract.
        Ok(unsafe { enter(group)?.put_signal(rank, to, slice(from, len)?, signal, op.wide()?) }?)
    })
}

/// Sleeps until a signal or an atomic has made this rank's word compare as asked, and gives the word.
/// It fails if a rank has died.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_wait_until(
    group: *mut fastbox_group,
    at: fastbox_sym,
    offset: usize,
    comparison: fastbox_comparison,
    value: u64,
    timeout: u64,
    mut found: Option<&mut u64>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let found = given!(found.as_deref_mut())?;
        let holds = match comparison {
            FASTBOX_COMPARISON_EQ => u64::eq,
            FASTBOX_COMPARISON_NE => u64::ne,
            FASTBOX_COMPARISON_LT => u64::lt,
            FASTBOX_COMPARISON_LE => u64::le,
            FASTBOX_COMPARISON_GT => u64::gt,
            FASTBOX_COMPARISON_GE => u64::ge,
            _ => return Err(unknown("comparison", comparison)),
        };
        // SAFETY: the header's contract.
        let group = unsafe { enter(group) }?;
        let is_met = |word| holds(&word, &value);
        *found = group.wait_until_timeout(at.at(offset).cast(), duration(timeout), is_met)?;
        Ok(())
    })
}

/// Leaves the group, which ends all access to this rank's memory. So let a barrier come first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_free(group: *mut fastbox_group) -> fastbox_status {
    call(|| {
        if !group.is_null() {
            // SAFETY: the header's contract. No handler runs, so nothing else refers to it.
            unsafe {
                enter(group)?;
                drop(Box::from_raw(group));
            }
        }
        Ok(())
    })
}

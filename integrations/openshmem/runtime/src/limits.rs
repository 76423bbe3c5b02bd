//! What this machine and this process allow.

use std::mem;

use nix::sys::resource::{Resource, getrlimit};

/// A program may fill its heap on a few PEs only, so by default each gets at least this much.
const LEAST_DEFAULT_HEAP: usize = 1 << 30;

/// A set of processors, a bit for each.
pub type Cores = [u64; size_of::<libc::cpu_set_t>() / 8];

pub fn page_size() -> usize {
    // SAFETY: this takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A PE's share of the machine's memory. It costs only address space until it is touched.
pub fn default_heap_len(pes: usize) -> usize {
    // SAFETY: this takes no pointer.
    let memory = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize * page_size();
    let limit = |resource| getrlimit(resource).map_or(usize::MAX, |(soft, _)| soft as usize);
    // Every PE maps every heap, and each heap is a file with up to as much again for alignment.
    let allowed = (limit(Resource::RLIMIT_AS) / pes / 2).min(limit(Resource::RLIMIT_FSIZE)) / 3;
    (memory / pes).max(LEAST_DEFAULT_HEAP).min(memory / 10 * 9).min(allowed)
}

/// The processors that this thread may use. If the set cannot hold the machine's, it is full.
pub fn allowed_cores() -> Cores {
    let mut cores: Cores = [u64::MAX; _];
    // SAFETY: the array has the size and the alignment of the set, and outlives the call.
    unsafe { libc::sched_getaffinity(0, mem::size_of_val(&cores), cores.as_mut_ptr().cast()) };
    cores
}

//! Which node of a NUMA machine holds a memory file's pages.
//!
//! Linux puts a page on the node that first touches it. For shared memory that may be a peer's, by a
//! poll or a put. So a thread that can run on only one node has its files placed there, whoever
//! touches them. Other threads keep the default, under which the kernel can move pages after them. A
//! policy that the user has set, as with `numactl`, is left alone.

use std::ffi::{c_int, c_uint, c_ulong};
use std::ptr;
use std::sync::atomic::AtomicUsize;

use super::Mapping;
use super::cpu::remember;
use super::process::read_text;

const NODES: &str = "/sys/devices/system/node";
/// The most nodes that Linux supports.
const MAX_NODES: usize = 1024;

/// Call this for a new file, before it is touched. It is only advice, so a refusal is no error.
pub(super) fn place_near_this_thread(mapping: &Mapping) {
    if let Some(node) = has_many_nodes().then(only_node).flatten()
        && has_default_policy()
    {
        let mut nodes = [0 as c_ulong; MAX_NODES / 64];
        nodes[node / 64] = 1 << (node % 64);
        let (start, len, mode) = (mapping.at(0, 0), mapping.len(), libc::MPOL_PREFERRED as c_ulong);
        // SAFETY: the range is mapped, and the kernel reads one bit less than it is told.
        unsafe { libc::syscall(libc::SYS_mbind, start, len, mode, &nodes, MAX_NODES + 1, 0_usize) };
    }
}

fn has_many_nodes() -> bool {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let at_least = || read_text(format!("{NODES}/online")).map(|it| it.split([',', '-']).count());
    remember(&COUNT, || at_least().unwrap_or(1)) > 1
}

/// The node of this thread, if it may run on no other and has no seccomp filter.
fn only_node() -> Option<usize> {
    let status = read_text("/proc/thread-self/status").ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    // A filter may kill the process for these calls.
    if field("Seccomp:").is_some_and(|mode| mode.trim() != "0") {
        return None;
    }
    let (mut node, none): (c_uint, *mut c_uint) = (c_uint::MAX, ptr::null_mut());
    // SAFETY: the kernel writes one number to `node`, and skips the null pointers.
    unsafe { libc::syscall(libc::SYS_getcpu, none, &mut node, none) };
    let node = Some(node as usize).filter(|&node| node < MAX_NODES)?;
    is_within(field("Cpus_allowed:")?, &read_text(format!("{NODES}/node{node}/cpumap")).ok()?)
        .then_some(node)
}

/// For two sets of processors, as the kernel prints them in hexadecimal.
fn is_within(some: &str, all: &str) -> bool {
    let digits =
        |mask: &str| -> Vec<_> { mask.chars().rev().filter_map(|it| it.to_digit(16)).collect() };
    let all = digits(all).into_iter().chain(std::iter::repeat(0));
    digits(some).into_iter().zip(all).all(|(some, all)| some & !all == 0)
}

fn has_default_policy() -> bool {
    let mut mode: c_int = -1;
    // SAFETY: the kernel writes one number to `mode`, and is given no other address.
    unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &mut mode, 0_usize, 0_usize, 0_usize, 0_usize)
    };
    mode == libc::MPOL_DEFAULT
}

#[cfg(test)]
mod tests {
    #[test]
    fn masks_of_different_widths_are_compared_from_their_ends() {
        assert!(super::is_within("\t00000000,00000030", "f0\n"));
        assert!(!super::is_within("\t00000001,00000030", "f0\n"));
        assert!(!super::is_within("3", "00000000,00000002"));
    }
}

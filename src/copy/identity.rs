//! What a process tells its peers so that they can reach its private memory.
//!
//! A peer tests an engine, XPMEM or CMA, by reading a random secret at the address given. That shows
//! both that it has the right, and that the pid or segment it uses really is this process.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::time::Instant;

use super::xpmem;
use crate::config::Engine;
use crate::sys::PerProcess;

struct Own {
    secret: u64,
    segment: OnceLock<u64>,
}

impl Default for Own {
    fn default() -> Self {
        // A forked child inherits the hasher's keys; the pid and the time set it apart.
        let secret = RandomState::new().hash_one((std::process::id(), Instant::now())) | 1;
        Self { secret, segment: OnceLock::new() }
    }
}

static OWN: PerProcess<Own> = PerProcess::new();

/// Lets every process of this user trace this one despite Yama, so that CMA works.
pub(crate) fn allow_ptrace() {
    // SAFETY: this prctl takes no pointer. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
}

/// The address of this process's secret, the secret, and its XPMEM segment or 0.
pub(crate) fn own_identity(forced: Option<Engine>) -> [u64; 3] {
    let own = OWN.get();
    // SAFETY: this prctl takes no pointer.
    let is_dumpable = || unsafe { libc::prctl(libc::PR_GET_DUMPABLE) == 1 };
    let offer = || xpmem::offer_address_space().unwrap_or(0);
    let segment = match forced {
        Some(Engine::Xpmem) => *own.segment.get_or_init(offer),
        // A process that is not dumpable wants no other to read its memory. The driver ignores that
        // flag, so no segment is offered then.
        None if own.segment.get() != Some(&0) && is_dumpable() => *own.segment.get_or_init(offer),
        _ => 0,
    };
    [(&raw const own.secret).expose_provenance() as u64, own.secret, segment]
}

//! What the supervisor and its workers share, beside the library: plain counters in one mapping.

use std::io::Error;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use anyhow::{Result, ensure};

use super::burst::Path;

pub const MOST_WORKERS: usize = 256;
pub const TALLIES: usize = 1 << 16;

/// The steps of a round. The supervisor begins the next when every worker has finished this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Workers talk, and are killed and stopped.
    Storm,
    /// They finish what they began. No kill frees a waiter now, so a hang shows.
    Drain,
    /// They close their connections.
    Part,
    /// They check that they hold no more than at their start.
    Audit,
}

/// A count of phases since the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step(pub u64);

impl Step {
    const PHASES: [Phase; 4] = [Phase::Storm, Phase::Drain, Phase::Part, Phase::Audit];

    pub fn phase(self) -> Phase {
        Self::PHASES[self.0 as usize % Self::PHASES.len()]
    }

    pub fn round(self) -> u64 {
        self.0 / Self::PHASES.len() as u64
    }
}

#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire) // SYNC: board
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Release); // SYNC: board
    }

    /// Returns the old value.
    pub fn add(&self, count: u64) -> u64 {
        self.0.fetch_add(count, Relaxed)
    }
}

/// What a thread is doing, for the report of a hang.
pub struct Activity(AtomicPtr<&'static str>);

impl Activity {
    pub fn set(&self, what: &'static &'static str) {
        self.0.store(std::ptr::from_ref(what).cast_mut(), Relaxed);
    }

    pub fn get(&self) -> &'static str {
        // SAFETY: workers are forks of this process, so a constant has the same address in all.
        unsafe { self.0.load(Relaxed).as_ref() }.map_or("starting", |what| what)
    }
}

/// A sender's account of one direction of one connection, which outlives the sender.
#[repr(align(128))]
pub struct Tally {
    /// Messages that may arrive.
    pub begun: Word,
    /// Messages that must arrive.
    pub confirmed: Word,
    pub is_closed: Word,
}

/// The place of one worker, and of those that replace it.
#[repr(align(128))]
pub struct Slot {
    /// Raised just before each kill.
    pub life: Word,
    /// The last step that its calling thread, and its endpoint's, have finished.
    pub finished: [Word; 2],
    /// Of those two, and of the thread that accepts links.
    pub activities: [Activity; 3],
    pub messages: Word,
    pub bytes: Word,
    pub connections: Word,
    /// By [`Path`], what it has sent or done.
    pub paths: [Word; Path::ALL.len()],
    /// Its footprint at the last audit: descriptors, heap, shared mappings, resident.
    pub footprint: [Word; 4],
}

pub struct Board {
    pub step: Word,
    pub slots: [Slot; MOST_WORKERS],
    /// How many of the tallies this round has used.
    pub tallies_used: Word,
    pub tallies: [Tally; TALLIES],
}

impl Board {
    pub fn new() -> Result<&'static Self> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel picks the address.
        let base = unsafe {
            libc::mmap(std::ptr::null_mut(), size_of::<Self>(), protection, flags, -1, 0)
        };
        ensure!(base != libc::MAP_FAILED, "could not map memory: {}", Error::last_os_error());
        // SAFETY: a board is all atomics, for which zero is a value, and it is never unmapped.
        Ok(unsafe { &*base.cast() })
    }

    #[inline]
    pub fn step(&self) -> Step {
        Step(self.step.get())
    }
}

//! What all threads of one worker process share.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use fastbox::{Config, Pool, Result};
use fastrand::Rng;

use super::bug::Bug;
use super::catalog::{Path, Thread};
use super::setup::Setup;
use super::shared::{Activity, Phase, Shared, WorkerCounters};

/// The sleep between two checks of a condition that nothing signals.
pub const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Worker {
    shared: &'static Shared,
    counters: &'static WorkerCounters,
    index: usize,
    generation: u64,
    config: Config,
    pool: Pool,
    bug: Option<Bug>,
    /// The workers below this index inject a bug.
    first_sound: usize,
    /// The other workers with the same engine, which are the only ones that this one talks to.
    partners: Vec<usize>,
    survivor: usize,
    has_peer: bool,
    name_prefix: String,
}

impl Worker {
    pub fn new(
        setup: &Setup,
        shared: &'static Shared,
        index: usize,
        generation: u64,
    ) -> Result<Self> {
        let (counters, engine) = (&shared.workers()[index], setup.engine_of(index));
        let config = engine.config();
        Ok(Self {
            shared,
            counters,
            index,
            generation,
            pool: Pool::new_with(&config)?,
            config,
            // A kill in the middle of an injected bug could make it look like another bug.
            bug: setup.bug.filter(|_| index < setup.first_killable()),
            first_sound: setup.bug.map_or(0, |_| setup.first_killable()),
            partners: setup.workers_with(engine).filter(|&other| other != index).collect(),
            survivor: index % setup.first_killable(),
            has_peer: setup.peer.is_some(),
            name_prefix: setup.name_prefix.clone(),
        })
    }

    pub fn shared(&self) -> &'static Shared {
        self.shared
    }

    pub fn counters(&self) -> &'static WorkerCounters {
        self.counters
    }

    pub fn index(&self) -> usize {
        self.index
    }

    /// How many processes with this index were killed before this one started.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The bug that this worker is to inject.
    pub fn bug(&self) -> Option<Bug> {
        self.bug
    }

    /// Whether the worker with this index injects a bug.
    pub fn injects_bug(&self, index: usize) -> bool {
        index < self.first_sound
    }

    #[inline]
    pub fn is_in_fault_phase(&self) -> bool {
        self.shared.step().phase() == Phase::Faults
    }

    /// Records that `path` was taken `times` more times.
    pub fn count(&self, path: Path, times: u64) {
        self.counters.paths[path as usize].add(times);
    }

    pub fn activity(&self, thread: Thread) -> &'static Activity {
        &self.counters.activities[thread as usize]
    }

    /// The worker with the same engine that is never killed. It may be this one.
    pub fn survivor(&self) -> usize {
        self.survivor
    }

    pub fn partners(&self) -> &[usize] {
        &self.partners
    }

    pub fn pick_partner(&self, rng: &mut Rng) -> usize {
        self.partners[rng.usize(..self.partners.len())]
    }

    pub fn has_peer(&self) -> bool {
        self.has_peer
    }

    pub fn name_prefix(&self) -> &str {
        &self.name_prefix
    }

    /// The name that the worker with the index `owner` binds for `pattern`, such as "link".
    pub fn socket_name(&self, pattern: &str, owner: usize) -> String {
        format!("{}-{pattern}-{owner}", self.name_prefix)
    }
}

pub fn poll_until(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        thread::sleep(POLL_INTERVAL);
    }
}

/// Sleeps until `descriptor` is readable, as an event loop would.
pub fn await_readable(descriptor: BorrowedFd<'_>) {
    let mut wanted = libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: it is given one entry, which outlives the call.
    unsafe { libc::poll(&mut wanted, 1, -1) };
}

//! The counters that the supervisor and all workers share.
//!
//! They lie in one anonymous mapping that every worker inherits. So they do not depend on the
//! library under test, and they can still be read after the worker that wrote them has been killed.

use std::io::Error;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use crossbeam_utils::CachePadded;

use super::catalog::{Path, Thread};
use super::counter::Counter;
use super::roster::{Member, Roster};

pub const MAX_WORKERS: usize = 256;
/// How many flows can be opened in one round. A flow is one direction of one connection.
const MAX_FLOWS: usize = 1 << 16;

/// The phases of a round, in order. The supervisor ends the first by the clock, and each of the
/// others when every worker has finished it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The workers exchange data, while the supervisor kills and stops them.
    Faults,
    /// The workers finish the exchanges that they have begun. Until now a kill could end a wait
    /// that was stuck, so this is where a hang shows.
    Drain,
    /// The workers close their connections.
    Disconnect,
    /// The workers check that they hold no more resources than at their start.
    LeakCheck,
}

/// One phase of one round, counted from the start of the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step(u64);

impl Step {
    const PHASES: [Phase; 4] = [Phase::Faults, Phase::Drain, Phase::Disconnect, Phase::LeakCheck];

    pub fn phase(self) -> Phase {
        Self::PHASES[self.0 as usize % Self::PHASES.len()]
    }

    pub fn round(self) -> u64 {
        self.0 / Self::PHASES.len() as u64
    }
}

/// The last step that a worker or one of its threads has finished.
#[derive(Default)]
pub struct LastStep(Counter);

impl LastStep {
    pub fn set(&self, step: Step) {
        self.0.set(step.0);
    }

    pub fn is(&self, step: Step) -> bool {
        self.0.get() == step.0
    }
}

/// What a thread is doing, for the report of a hang.
pub struct Activity(AtomicPtr<&'static str>);

impl Activity {
    /// It takes a reference to the `&str`, because only a thin pointer fits in an atomic.
    pub fn set(&self, what: &'static &'static str) {
        self.0.store(std::ptr::from_ref(what).cast_mut(), Relaxed);
    }

    pub fn get(&self) -> &'static str {
        // SAFETY: workers are forks of this process, so a constant has the same address in all.
        unsafe { self.0.load(Relaxed).as_ref() }.map_or("starting", |what| what)
    }
}

/// What the sender of a flow has sent. The receiver compares it with what has arrived.
pub struct FlowCounters {
    /// The messages whose send has begun. No others may arrive.
    pub begun: Counter,
    /// The messages whose send has succeeded. All of them must arrive.
    pub confirmed: Counter,
    /// It is 1 once the sender is about to close the connection.
    pub is_closed: Counter,
}

/// The counters of one worker. The process that replaces a killed worker carries them on.
pub struct WorkerCounters {
    /// The supervisor raises it just before each kill, so that peers can tell a real death.
    pub generation: Counter,
    /// The same for the worker's peer.
    pub peer_generation: Counter,
    pub finished: LastStep,
    /// Indexed by [`Thread`].
    pub activities: [Activity; Thread::ALL.len()],
    /// The messages that the worker has received and checked.
    pub messages: Counter,
    pub bytes: Counter,
    pub connections: Counter,
    /// How often the worker has taken each [`Path`].
    pub paths: [Counter; Path::ALL.len()],
    /// What it held at the last leak check: descriptors, and heap, shared and resident bytes.
    pub footprint: [Counter; 4],
    /// The latest group that the worker has formed.
    pub roster: Roster,
    /// The id of the last group that it has left.
    pub group_left: Counter,
}

pub struct Shared {
    step: Counter,
    workers: [CachePadded<WorkerCounters>; MAX_WORKERS],
    flows_opened: Counter,
    flows: [CachePadded<FlowCounters>; MAX_FLOWS],
}

impl Shared {
    pub fn new() -> Result<&'static Self> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel picks the address.
        let base = unsafe {
            libc::mmap(std::ptr::null_mut(), size_of::<Self>(), protection, flags, -1, 0)
        };
        ensure!(base != libc::MAP_FAILED, "could not map memory: {}", Error::last_os_error());
        // SAFETY: all fields are atomics, for which zero is a value, and it is never unmapped.
        Ok(unsafe { &*base.cast() })
    }

    #[inline]
    pub fn step(&self) -> Step {
        Step(self.step.get())
    }

    /// Begins the next step, and returns it. Only the supervisor calls this.
    pub fn advance(&self) -> Step {
        self.step.set(self.step.get() + 1);
        self.step()
    }

    pub fn was_killed(&self, member: Member) -> bool {
        self.workers()[member.index].generation.get() != member.generation
    }

    pub fn workers(&self) -> &[CachePadded<WorkerCounters>] {
        &self.workers
    }

    /// Zeroes the counters of a new flow, and returns its index.
    pub fn open_flow(&self) -> u64 {
        let index = self.flows_opened.add(1);
        let FlowCounters { begun, confirmed, is_closed } = self.flow(index);
        [begun, confirmed, is_closed].into_iter().for_each(|counter| counter.set(0));
        index
    }

    pub fn flow(&self, index: u64) -> &FlowCounters {
        &self.flows[index as usize % MAX_FLOWS]
    }

    /// Whether the round may go on. Half of the flows are left for the workers to finish it with.
    pub fn has_flows_to_spare(&self) -> bool {
        self.flows_opened.get() < MAX_FLOWS as u64 / 2
    }

    /// Makes the counters of all flows free for reuse. No connection may be open.
    pub fn reset_flows(&self) {
        self.flows_opened.set(0);
    }
}

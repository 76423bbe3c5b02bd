//! Leads the workers through the rounds, kills and stops them, and notices when they hang.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;
use fastrand::Rng;

use super::catalog::Thread;
use super::children::Children;
use super::failure::{Failure, Kind};
use super::setup::{Goal, Setup};
use super::shared::{Phase, Shared, Step, WorkerCounters};
use super::summary::{Progress, Summary};

/// How long workers are killed and stopped in each round.
const FAULT_PHASE: Duration = Duration::from_secs(2);
/// Kills are paced by messages, so that a fast machine gets as many for each message as a slow one.
const MESSAGES_PER_KILL: u64 = 100_000;
/// A kill comes after this long, even if too few messages have been checked since the last.
const MAX_KILL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_STOP_MICROS: u64 = 20_000;
/// A path that has not been taken this many rounds after the goal was reached is a failure.
const MAX_EXTRA_ROUNDS: u64 = 60;

pub struct Supervisor<'a> {
    setup: &'a Setup,
    goal: &'a Goal,
    shared: &'static Shared,
    children: Children<'a>,
    rng: Rng,
    progress: Progress,
    summary: Summary,
}

impl<'a> Supervisor<'a> {
    pub fn run(setup: &'a Setup, goal: &'a Goal) -> Result<Summary> {
        let shared = Shared::new()?;
        let mut this = Self {
            setup,
            goal,
            shared,
            children: Children::new(setup, shared)?,
            rng: Rng::with_seed(setup.seed),
            progress: Progress::new(),
            summary: Summary::new(setup),
        };
        let mut extra_rounds = 0;
        while !this.summary.has_failed() {
            this.round()?;
            if !this.summary.has_reached(goal) {
                continue;
            }
            let Some(path) = this.summary.untaken_path(setup) else { break };
            extra_rounds += 1;
            if extra_rounds > MAX_EXTRA_ROUNDS {
                let detail = format!("nothing ever went by {path}");
                this.summary.record_failure(Failure { kind: Kind::Error, detail });
            }
        }
        Ok(this.summary)
    }

    fn workers(&self) -> &'static [CachePadded<WorkerCounters>] {
        &self.shared.workers()[..self.setup.processes]
    }

    fn round(&mut self) -> Result<()> {
        self.inject_faults()?;
        while !self.summary.has_failed() {
            let step = self.shared.advance();
            if step.phase() == Phase::Faults {
                break;
            }
            self.await_workers(step)?;
            if step.phase() == Phase::LeakCheck && !self.summary.has_failed() {
                self.summary.end_round(self.setup, self.workers());
                self.shared.reset_flows();
            }
        }
        Ok(())
    }

    /// Sleeps for a short random time, and then checks the workers. Returns false after a failure.
    fn tick(&mut self) -> Result<bool> {
        sleep(Duration::from_micros(self.rng.u64(200..4000)));
        if let Some(failure) = self.children.maintain()? {
            self.summary.record_failure(failure);
        }
        self.summary.update(self.workers());
        self.progress.show(&self.summary)?;
        Ok(!self.summary.has_failed())
    }

    fn inject_faults(&mut self) -> Result<()> {
        // Reaching the goal cuts this phase short, but a round after the goal runs in full.
        let (start, is_extra_round) = (Instant::now(), self.summary.has_reached(self.goal));
        let mut last_kill = start;
        let per_kill = match (self.goal.messages, self.goal.kills) {
            (Some(messages), Some(kills)) => messages / kills,
            _ => MESSAGES_PER_KILL,
        };
        while self.tick()?
            && start.elapsed() < FAULT_PHASE
            && (is_extra_round || !self.summary.has_reached(self.goal))
            && self.shared.has_flows_to_spare()
        {
            let due_at = (self.summary.kills() + 1).saturating_mul(per_kill);
            if self.summary.messages() < due_at && last_kill.elapsed() < MAX_KILL_INTERVAL {
                continue;
            }
            let killable = self.setup.first_killable()..self.setup.processes;
            if self.children.kill(self.rng.usize(killable)) {
                self.summary.record_kill();
                last_kill = Instant::now();
            }
            if self.rng.choice(self.children.peers()).is_some_and(|peer| self.children.kill(peer)) {
                self.summary.record_peer_kill();
            }
            let until = Instant::now() + Duration::from_micros(self.rng.u64(..MAX_STOP_MICROS));
            if self.children.stop(self.rng.usize(..self.children.count()), until) {
                self.summary.record_stop();
            }
        }
        Ok(())
    }

    /// Waits until all workers have finished `step`. It is a hang if for too long no further worker
    /// finishes and no message arrives.
    fn await_workers(&mut self, step: Step) -> Result<()> {
        let (mut last_state, mut idle) = ((0, 0), Duration::ZERO);
        loop {
            let before = Instant::now();
            let unfinished = self.workers().iter().filter(|own| !own.finished.is(step)).count();
            if !self.tick()? || unfinished == 0 && self.children.are_all_running() {
                return Ok(());
            }
            let state = (unfinished, self.summary.messages());
            // A long tick counts only in part: the whole run was suspended, as by Ctrl-Z.
            idle += before.elapsed().min(Duration::from_millis(100));
            if std::mem::replace(&mut last_state, state) != state {
                idle = Duration::ZERO;
            } else if idle > self.setup.hang_timeout {
                let detail = self.describe_hang();
                self.summary.record_failure(Failure { kind: Kind::Hang, detail });
                return Ok(());
            }
        }
    }

    fn describe_hang(&self) -> String {
        let mut text = format!("nothing has moved for {:?}", self.setup.hang_timeout);
        for (index, worker) in self.workers().iter().enumerate() {
            let threads = Thread::ALL.map(|(thread, name)| {
                format!("{name} {}", worker.activities[thread as usize].get())
            });
            let pid = self.children.pid(index);
            text += &format!("\n  worker {index} (pid {pid}): {}", threads.join(", "));
        }
        text
    }
}

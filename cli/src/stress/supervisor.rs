//! Leads the workers through rounds, and harms them in each storm.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use super::board::{Board, Phase, Slot, TALLIES};
use super::crew::Crew;
use super::failure::{Failure, Kind};
use super::summary::{Display, Summary};
use super::{Goal, Setup};

const STORM: Duration = Duration::from_secs(2);
/// Kills keep pace with the messages, so that a slow machine is tested no less. This is the
/// longest that they wait for them.
const LONGEST_PEACE: Duration = Duration::from_millis(200);
const MESSAGES_PER_KILL: u64 = 100_000;
const LONGEST_STOP_MICROS: u64 = 20_000;
/// Rounds past the goal, after which a path that has never been taken is a failure.
const MOST_EXTRA_ROUNDS: u64 = 60;

pub struct Supervisor<'a> {
    setup: &'a Setup,
    goal: &'a Goal,
    board: &'static Board,
    crew: Crew<'a>,
    rng: Rng,
    display: Display,
    summary: Summary,
}

impl<'a> Supervisor<'a> {
    pub fn run(setup: &'a Setup, goal: &'a Goal, display: Display) -> Result<Summary> {
        let board = Board::new()?;
        let (crew, rng) = (Crew::new(setup, board)?, Rng::with_seed(setup.seed));
        let mut this =
            Self { setup, goal, board, crew, rng, display, summary: Summary::new(setup) };
        let mut extra_rounds = 0;
        while this.summary.failure.is_none() {
            this.round()?;
            if !goal.is_reached(&this.summary) {
                continue;
            }
            let Some(path) = this.summary.untaken_path(setup) else { break };
            extra_rounds += 1;
            if extra_rounds > MOST_EXTRA_ROUNDS {
                this.fail(Kind::Error, format!("nothing ever went by {path}"));
            }
        }
        Ok(this.summary)
    }

    fn fail(&mut self, kind: Kind, detail: String) {
        self.summary.failure.get_or_insert(Failure { kind, detail });
    }

    fn slots(&self) -> &'static [Slot] {
        &self.board.slots[..self.setup.processes]
    }

    fn round(&mut self) -> Result<()> {
        self.storm()?;
        while self.summary.failure.is_none() {
            self.board.step.set(self.board.step.get() + 1);
            if self.board.step().phase() == Phase::Storm {
                break;
            }
            self.await_workers()?;
            if self.board.step().phase() == Phase::Audit && self.summary.failure.is_none() {
                self.summary.end_round(self.setup, self.board);
                self.board.tallies_used.set(0);
            }
        }
        Ok(())
    }

    /// Lets a moment pass. Returns whether all is well.
    fn tick(&mut self) -> Result<bool> {
        sleep(Duration::from_micros(self.rng.u64(200..4000)));
        self.summary.failure = self.crew.tend()?;
        self.summary.update(self.setup, self.board);
        self.display.show(&self.summary)?;
        Ok(self.summary.failure.is_none())
    }

    fn storm(&mut self) -> Result<()> {
        let (start, was_reached) = (Instant::now(), self.goal.is_reached(&self.summary));
        let mut last_kill = start;
        let per_kill = match (self.goal.messages, self.goal.kills) {
            (Some(messages), Some(kills)) => messages / kills,
            _ => MESSAGES_PER_KILL,
        };
        while self.tick()?
            && start.elapsed() < STORM
            && (was_reached || !self.goal.is_reached(&self.summary))
            && self.board.tallies_used.get() < TALLIES as u64 / 2
        {
            let is_due = self.summary.messages >= (self.summary.kills + 1).saturating_mul(per_kill);
            if !is_due && last_kill.elapsed() < LONGEST_PEACE {
                continue;
            }
            if self.crew.kill(self.rng.usize(self.setup.teams.len()..self.setup.processes)) {
                self.summary.kills += 1;
                last_kill = Instant::now();
            }
            let until = Instant::now() + Duration::from_micros(self.rng.u64(..LONGEST_STOP_MICROS));
            if self.crew.stop(self.rng.usize(..self.setup.processes), until) {
                self.summary.stops += 1;
            }
        }
        Ok(())
    }

    /// Until all have finished the present step, or none has got any further for too long.
    fn await_workers(&mut self) -> Result<()> {
        let step = self.board.step.get();
        let is_late = |slot: &Slot| slot.finished.iter().any(|finished| finished.get() != step);
        let (mut last_state, mut idle) = ((0, 0), Duration::ZERO);
        loop {
            let before = Instant::now();
            let late = self.slots().iter().filter(|slot| is_late(slot)).count();
            if !self.tick()? || late == 0 && self.crew.is_whole() {
                return Ok(());
            }
            let state = (late, self.summary.messages);
            // A long tick means that this process was suspended, and the workers with it.
            idle += before.elapsed().min(Duration::from_millis(100));
            if std::mem::replace(&mut last_state, state) != state {
                idle = Duration::ZERO;
            } else if idle > self.setup.patience {
                self.fail(Kind::Hang, self.describe_hang());
                return Ok(());
            }
        }
    }

    fn describe_hang(&self) -> String {
        let lines = self.slots().iter().enumerate().map(|(index, slot)| {
            let [caller, endpoint, acceptor] = slot.activities.each_ref().map(|own| own.get());
            let pid = self.crew.pid(index);
            format!("\n  worker {index} (pid {pid}): caller {caller}, acceptor {acceptor}, endpoint {endpoint}")
        });
        format!("nothing has moved for {:?}{}", self.setup.patience, lines.collect::<String>())
    }
}

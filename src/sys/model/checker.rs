//! Runs a model: once with nothing going wrong, and then once for each possible fault.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::execution::{self, Execution, OutOfAtomics, Phase, lock_untracked};
use super::fault::{Fault, Mortality, Timing};
use super::probe;
use super::stack::on_large_stack;
use crate::sys::nanos;

/// More operations than this in one execution are taken for a loop that never ends.
const MAX_OPERATIONS: usize = 20_000;

type Model = Arc<dyn Fn() + Send + Sync>;

/// Explores the executions of a model, within bounds.
#[derive(Clone, Debug)]
#[must_use]
pub struct Checker {
    preemptions: usize,
    timing: Timing,
}

impl Default for Checker {
    fn default() -> Self {
        Self { preemptions: 2, timing: Timing { has_timers: true, has_ticks: false } }
    }
}

#[derive(Default)]
struct Summary {
    executions: u64,
    /// Every fault that could have happened in some execution.
    faults: BTreeSet<Fault>,
}

impl Summary {
    fn add(&mut self, ended: Execution) {
        self.executions += 1;
        self.faults.extend(ended.possible_faults());
    }
}

impl Checker {
    /// At most two preemptions, and timers that fire.
    pub fn new() -> Self {
        Self::default()
    }

    /// How often, in one execution, a thread is interrupted although it could go on. Each one more
    /// costs about ten times as much. `LOOM_MAX_PREEMPTIONS` overrides this.
    pub fn preemptions(mut self, most: usize) -> Self {
        self.preemptions = most;
        self
    }

    /// Whether timed waits run out. If so, each does when no process can go on, and also early, as
    /// if its peer were slow. If not, a model that needs a timeout to go on has a deadlock.
    pub fn timers(mut self, fire: bool) -> Self {
        self.timing.has_timers = fire;
        self
    }

    /// Adds a kind of fault for fastbox's own models: a second passes just before a call checks the
    /// clock. That call then leaves its fast path, and does the periodic work.
    #[doc(hidden)]
    pub fn with_ticks(mut self) -> Self {
        self.timing.has_ticks = true;
        self
    }

    /// Runs `model` as process 0, in every order and with every stale read that the bounds allow.
    /// An execution has at most one fault: a kill, or an early timeout. Returns the number of
    /// executions.
    ///
    /// # Panics
    /// If an execution panics, deadlocks, never ends or has a data race.
    pub fn check(&self, model: impl Fn() + Send + Sync + 'static) -> u64 {
        self.check_shared(Arc::new(model))
    }

    /// This is not generic, so that loom's machinery is compiled once and not for every model.
    fn check_shared(&self, model: Model) -> u64 {
        let mut atomics = 32;
        let Summary { mut executions, faults } = self.explore(&model, None, &mut atomics);
        for &fault in &faults {
            executions += self.explore(&model, Some(fault), &mut atomics).executions;
        }
        let (faults, preemptions) = (faults.len(), self.loom().preemption_bound.unwrap_or(0));
        println!("explored: {executions} executions, {faults} faults, {preemptions} preemptions");
        probe::report();
        executions
    }

    fn loom(&self) -> loom::model::Builder {
        let mut loom = loom::model::Builder::new();
        loom.preemption_bound.get_or_insert(self.preemptions);
        loom.max_branches = loom.max_branches.max(MAX_OPERATIONS);
        loom
    }

    /// Runs all executions that have this fault. If they run out of atomics, starts again with more.
    fn explore(&self, model: &Model, fault: Option<Fault>, atomics: &mut usize) -> Summary {
        loop {
            let summary = Arc::new(Mutex::new(Summary::default()));
            let (model, counted) = (model.clone(), summary.clone());
            let (count, timing) = (*atomics, self.timing);
            let execute = move || {
                if let Some(ended) = execution::replace(Some(Execution::new(count, fault, timing)))
                {
                    lock_untracked(&counted).add(ended);
                }
                execution::begin_thread(execution::add_thread(Mortality::Immortal));
                on_large_stack(|| {
                    model();
                    execution::end_thread(|| ());
                });
            };
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.loom().check(execute)));
            let (last, mut summary) =
                (execution::replace(None), std::mem::take(&mut *lock_untracked(&summary)));
            let Err(cause) = outcome else {
                summary.add(last.expect("a model runs at least once"));
                return summary;
            };
            // Dropping its sockets would call loom, which has stopped.
            std::mem::forget(last);
            if !cause.is::<OutOfAtomics>() {
                let fault = fault.map_or("there is no fault".to_owned(), |fault| fault.to_string());
                let number = summary.executions + 1;
                eprintln!("the model failed in execution {number}, in which {fault}");
                panic::resume_unwind(cause);
            }
            *atomics += *atomics / 4;
        }
    }
}

/// Runs `set_up` in one order only and with no fault, so that it does not multiply the executions.
///
/// Call it from process 0 while no other runs, and join the processes that it starts.
pub fn unexplored<T>(set_up: impl FnOnce() -> T) -> T {
    if execution::phase() == Phase::Unexplored {
        return set_up();
    }
    execution::set_phase(Phase::Unexplored);
    loom::stop_exploring();
    let result = set_up();
    loom::explore();
    execution::set_phase(Phase::Explored);
    result
}

/// Moves the clock on, which otherwise stands still, and ends the sleeps whose time has come.
pub fn advance_clock(by: Duration) {
    execution::advance_by(nanos(by));
}

//! Runs a model: once with nothing going wrong, and then once for each fault that it gave a chance.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::stack::with_room;
use super::world::{self, Fault, Mishap, OutOfWords, World};
use super::{coverage, plain};
use crate::sys::nanos;

/// More operations than this in one execution are taken for a loop that never ends.
const MOST_OPERATIONS: usize = 20_000;

type Model = Arc<dyn Fn() + Send + Sync>;

/// Explores the executions of a model, within bounds.
#[derive(Clone, Debug)]
#[must_use]
pub struct Checker {
    preemptions: usize,
    has_timers: bool,
    has_ticks: bool,
}

impl Default for Checker {
    fn default() -> Self {
        Self { preemptions: 2, has_timers: true, has_ticks: false }
    }
}

#[derive(Default)]
struct Tally {
    executions: u64,
    /// Every fault for which some execution gave a chance.
    faults: BTreeSet<Fault>,
}

impl Tally {
    fn count(&mut self, ended: World) {
        self.executions += 1;
        for (thread, state) in ended.threads.iter().enumerate() {
            for mishap in [Mishap::Kill, Mishap::Timeout, Mishap::Tick] {
                let unseen = (0..state.chances[mishap as usize]).rev();
                let _ = unseen
                    .take_while(|&at| self.faults.insert(Fault { thread, mishap, at }))
                    .count();
            }
        }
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
        self.has_timers = fire;
        self
    }

    /// Adds a kind of fault for fastbox's own models: a second passes just before a call checks the
    /// clock. That call then leaves its fast path, and does the periodic work.
    #[doc(hidden)]
    pub fn with_ticks(mut self) -> Self {
        self.has_ticks = true;
        self
    }

    /// Runs `model` as process 0, in every order and with every stale read that the bounds allow.
    /// An execution has at most one fault: a kill, or an early timeout. Returns how many there were.
    ///
    /// # Panics
    /// If an execution panics, deadlocks, never ends or has a data race.
    pub fn check(&self, model: impl Fn() + Send + Sync + 'static) -> u64 {
        self.check_shared(Arc::new(model))
    }

    /// Not generic, so that loom's machinery is compiled once and not for every model.
    fn check_shared(&self, model: Model) -> u64 {
        let mut words = 32;
        let Tally { mut executions, faults } = self.explore(&model, None, &mut words);
        for &fault in &faults {
            executions += self.explore(&model, Some(fault), &mut words).executions;
        }
        let (faults, preemptions) = (faults.len(), self.loom().preemption_bound.unwrap_or(0));
        println!("explored: {executions} executions, {faults} faults, {preemptions} preemptions");
        coverage::report();
        executions
    }

    fn loom(&self) -> loom::model::Builder {
        let mut loom = loom::model::Builder::new();
        loom.preemption_bound.get_or_insert(self.preemptions);
        loom.max_branches = loom.max_branches.max(MOST_OPERATIONS);
        loom
    }

    fn explore(&self, model: &Model, fault: Option<Fault>, words: &mut usize) -> Tally {
        loop {
            let tally = Arc::new(Mutex::new(Tally::default()));
            let (model, counted) = (model.clone(), tally.clone());
            let (count, has_timers, has_ticks) = (*words, self.has_timers, self.has_ticks);
            let execute = move || {
                if let Some(ended) = world::replace(Some(World::new(count, fault, has_timers))) {
                    plain(&counted).count(ended);
                }
                world::with(|world| world.has_ticks = has_ticks);
                world::begin_thread(world::with(|world| world.add_thread(false)));
                with_room(|| {
                    model();
                    world::end_thread(|| ());
                });
            };
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.loom().check(execute)));
            let (last, mut tally) = (world::replace(None), std::mem::take(&mut *plain(&tally)));
            let Err(cause) = outcome else {
                tally.count(last.expect("a model runs at least once"));
                return tally;
            };
            // Its sockets would call loom, which has stopped.
            std::mem::forget(last);
            if !cause.is::<OutOfWords>() {
                let fault = fault.map_or("there is no fault".to_owned(), |fault| fault.to_string());
                eprintln!(
                    "the model failed in execution {}, in which {fault}",
                    tally.executions + 1
                );
                panic::resume_unwind(cause);
            }
            *words += *words / 4;
        }
    }
}

/// Runs `set_up` in one order only and with no fault, so that it does not multiply the executions.
///
/// Call it from process 0 while no other runs, and join the processes that it starts.
pub fn unexplored<T>(set_up: impl FnOnce() -> T) -> T {
    if !world::with(|world| std::mem::replace(&mut world.is_explored, false)) {
        return set_up();
    }
    loom::stop_exploring();
    let result = set_up();
    loom::explore();
    world::with(|world| world.is_explored = true);
    result
}

/// Moves the clock on, which otherwise stands still, and ends the sleeps whose time has come.
pub fn advance_clock(by: Duration) {
    world::with(|world| world.advance_to(world.now.saturating_add(nanos(by))));
}

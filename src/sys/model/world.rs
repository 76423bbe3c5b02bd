//! The state of one execution: its threads, who sleeps for what, the clock, and the planned fault.
//!
//! A timer fires only when no thread can run, or as the planned fault. With timers off it does not
//! fire at all, so that none can make up for a lost wake-up. A retry, which is a short sleep for a
//! condition that has no event, ends when no thread can run and another has done something since
//! the last try.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, mem, panic};

use loom::sync::atomic::{AtomicU64, Ordering};

use super::Mapping;
use super::cma::Watched;
use super::socket::{End, Side};
use crate::sys::types::RETRY;
use crate::sys::{Deadline, nanos};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mishap {
    Kill,
    Timeout,
    Tick,
}

/// What goes wrong in an execution: a mishap at one thread's `at`th chance of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fault {
    pub(super) thread: usize,
    pub(super) mishap: Mishap,
    pub(super) at: usize,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { thread, at, .. } = self;
        match self.mishap {
            Mishap::Kill => write!(f, "process {thread} is killed after {at} steps"),
            Mishap::Timeout => write!(f, "timed sleep {at} of process {thread} runs out early"),
            Mishap::Tick => {
                write!(f, "a second passes before clock check {at} of process {thread}")
            }
        }
    }
}

/// What a killed thread unwinds with.
pub(super) struct Killed;
/// What an execution unwinds with when it needs more words than it was given.
pub(super) struct OutOfWords;

struct Sleeper {
    reason: &'static str,
    deadline: Deadline,
    is_over: Rc<dyn Fn() -> bool>,
    handle: loom::thread::Thread,
}

pub(super) struct Thread {
    sleeper: Option<Sleeper>,
    has_ended: bool,
    is_mortal: bool,
    /// How often each kind of mishap could have happened to it.
    pub(super) chances: [usize; 3],
    effects: u64,
    /// The other threads' effects when its last retry began.
    tried_after: Option<u64>,
    was_woken_by_time: bool,
    /// Released when it stops, and acquired by a thread for which time has passed.
    stopped: Rc<AtomicU64>,
}

pub(super) struct World {
    pub(super) threads: Vec<Thread>,
    pub(super) now: u64,
    pub(super) draws: u64,
    /// Atomics for the words of shared memory that are touched. Loom takes making one for a write,
    /// so they are made before any thread starts, and each of them slows every fence.
    spare_words: Vec<AtomicU64>,
    /// Reading this only moves the thread's version on.
    pub(super) tick: Rc<loom::cell::UnsafeCell<()>>,
    pub(super) fence_order: Rc<AtomicU64>,
    pub(super) name_order: Rc<AtomicU64>,
    pub(super) names: HashMap<String, Side>,
    pub(super) regions: Vec<Mapping>,
    /// Sockets that a killed thread has dropped, and that hang up once it has unwound.
    pub(super) orphans: Vec<End>,
    pub(super) private: Vec<Arc<Watched>>,
    pub(super) forbids_cma: bool,
    pub(super) is_explored: bool,
    fault: Option<Fault>,
    has_timers: bool,
    pub(super) has_ticks: bool,
}

std::thread_local! {
    /// Loom's threads all run on the thread of their test.
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

loom::thread_local! {
    static THREAD: std::cell::Cell<Option<usize>> = std::cell::Cell::new(None);
}

/// Runs `change`, which must not let loom switch threads.
pub(super) fn with<T>(change: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| {
        change(world.as_mut().expect("under fastbox_loom, use fastbox inside model::check"))
    })
}

pub(super) fn replace(world: Option<World>) -> Option<World> {
    WORLD.replace(world)
}

pub(super) fn is_unwinding() -> bool {
    std::thread::panicking()
}

pub(super) fn is_explored() -> bool {
    with(|world| world.is_explored)
}

fn current() -> usize {
    THREAD.with(|thread| thread.get()).expect("start the threads of a model with model::spawn")
}

impl World {
    pub(super) fn new(words: usize, fault: Option<Fault>, has_timers: bool) -> Self {
        Self {
            threads: Vec::new(),
            now: 0,
            draws: 0,
            spare_words: (0..words).map(|_| AtomicU64::new(0)).collect(),
            tick: Rc::default(),
            fence_order: Rc::default(),
            name_order: Rc::default(),
            names: HashMap::new(),
            regions: Vec::new(),
            orphans: Vec::new(),
            private: Vec::new(),
            forbids_cma: false,
            is_explored: true,
            fault,
            has_timers,
            has_ticks: false,
        }
    }

    pub(super) fn add_thread(&mut self, is_mortal: bool) -> usize {
        self.threads.push(Thread {
            sleeper: None,
            has_ended: false,
            is_mortal,
            chances: [0; 3],
            effects: 0,
            tried_after: None,
            was_woken_by_time: false,
            stopped: Rc::default(),
        });
        self.threads.len() - 1
    }

    /// Counts a chance of `mishap`, and returns whether it happens now.
    fn strikes(&mut self, thread: usize, mishap: Mishap) -> bool {
        let is_possible = match mishap {
            Mishap::Kill => self.threads[thread].is_mortal,
            Mishap::Timeout => self.has_timers,
            Mishap::Tick => self.has_ticks,
        };
        if !is_possible || !self.is_explored {
            return false;
        }
        let chances = &mut self.threads[thread].chances[mishap as usize];
        *chances += 1;
        self.fault == Some(Fault { thread, mishap, at: *chances - 1 })
    }

    fn wake(&mut self, thread: usize) {
        // The running thread has not parked yet, and looks at `sleeper` before it does.
        if let Some(sleeper) = self.threads[thread].sleeper.take()
            && thread != current()
        {
            sleeper.handle.unpark();
        }
    }

    pub(super) fn advance_to(&mut self, time: u64) {
        self.now = self.now.max(time);
        for index in 0..self.threads.len() {
            let thread = &mut self.threads[index];
            if thread.sleeper.as_ref().is_some_and(|it| it.deadline <= Deadline::At(self.now)) {
                thread.was_woken_by_time = true;
                self.wake(index);
            }
        }
    }

    /// If no thread can run, lets time pass. If that does not help, describes the deadlock.
    fn settle(&mut self) -> Option<String> {
        let living = || self.threads.iter().enumerate().filter(|(_, thread)| !thread.has_ended);
        if living().count() == 0 || living().any(|(_, thread)| thread.sleeper.is_none()) {
            return None;
        }
        let effects: u64 = self.threads.iter().map(|thread| thread.effects).sum();
        let timers = living().filter_map(|(index, thread)| {
            let Deadline::At(time) = thread.sleeper.as_ref()?.deadline else { return None };
            let is_retry = time <= self.now + nanos(RETRY);
            let is_futile = is_retry && thread.tried_after == Some(effects - thread.effects);
            (is_retry || self.has_timers).then_some((is_futile, time, index))
        });
        match timers.min() {
            // Futile retries may still run into a timeout, if that is not far.
            Some((is_futile, time, index)) if !is_futile || self.has_timers && time < PATIENCE => {
                self.threads[index].tried_after = Some(effects - self.threads[index].effects);
                self.advance_to(time);
                None
            }
            _ => Some(living().fold("deadlock".to_owned(), |text, (index, thread)| {
                let reason = thread.sleeper.as_ref().map_or("", |sleeper| sleeper.reason);
                format!("{text}; process {index} waits for {reason}")
            })),
        }
    }
}

/// Retries that nothing can help count as a deadlock once the clock shows this many nanoseconds.
const PATIENCE: u64 = 20_000_000;

pub(super) fn begin_thread(index: usize) {
    THREAD.with(|thread| thread.set(Some(index)));
}

pub(super) fn end_thread(announce: impl FnOnce()) {
    let me = current();
    with(|world| world.threads[me].stopped.clone()).store(1, Ordering::Release);
    with(|world| world.threads[me].has_ended = true);
    announce();
    changed();
    settle();
}

fn settle() {
    if let Some(deadlock) = with(World::settle) {
        panic!("{deadlock}");
    }
}

/// Precedes all that another process can notice, and is where a thread can be killed.
pub(super) fn step() {
    let me = current();
    let is_killed = with(|world| {
        world.threads[me].effects += 1;
        world.strikes(me, Mishap::Kill)
    });
    if is_killed {
        panic::resume_unwind(Box::new(Killed));
    }
}

/// Precedes a check of whether the clock has ticked, and is where the planned fault can move it.
pub(super) fn offer_tick() {
    /// This is longer than every period of the library, so all periodic work becomes due.
    const SECOND: u64 = 1_000_000_000;
    if !is_unwinding() && with(|world| world.has_ticks) {
        let me = current();
        with(|world| {
            if world.strikes(me, Mishap::Tick) {
                world.advance_to(world.now + SECOND);
            }
        });
    }
}

/// Wakes the sleepers for which a change of the kernel's state was the one.
pub(super) fn changed() {
    with(|world| {
        for index in 0..world.threads.len() {
            if world.threads[index].sleeper.as_ref().is_some_and(|sleeper| (sleeper.is_over)()) {
                world.wake(index);
            }
        }
    });
}

/// Sleeps until `is_over`, which looks at plain state only, or until the deadline.
pub(super) fn sleep(
    reason: &'static str,
    deadline: Deadline,
    is_over: impl Fn() -> bool + 'static,
) {
    if is_unwinding() || is_over() || deadline.has_passed() {
        return;
    }
    let me = current();
    if with(|world| world.strikes(me, Mishap::Kill)) {
        panic::resume_unwind(Box::new(Killed));
    }
    if let Deadline::At(time) = deadline
        && with(|world| world.strikes(me, Mishap::Timeout))
    {
        return with(|world| world.advance_to(time));
    }
    with(|world| world.threads[me].stopped.clone()).store(1, Ordering::Release);
    if is_over() || deadline.has_passed() {
        return;
    }
    let (is_over, handle) = (Rc::new(is_over), loom::thread::current());
    with(|world| world.threads[me].sleeper = Some(Sleeper { reason, deadline, is_over, handle }));
    settle();
    while with(|world| world.threads[me].sleeper.is_some()) {
        loom::thread::park();
    }
    if with(|world| mem::take(&mut world.threads[me].was_woken_by_time)) {
        catch_up();
    }
}

/// Time has passed, so what stopped threads have written has become visible.
fn catch_up() {
    let stopped: Vec<_> = with(|world| {
        let has_stopped = |thread: &&Thread| thread.has_ended || thread.sleeper.is_some();
        world.threads.iter().filter(has_stopped).map(|thread| thread.stopped.clone()).collect()
    });
    stopped.iter().for_each(|stopped| acquire(stopped));
}

/// Acquires the latest store to a word that holds 0 or 1, where a load might read an older one.
pub(super) fn acquire(word: &AtomicU64) {
    // It fails, and so writes nothing.
    let _ = word.compare_exchange(2, 2, Ordering::Acquire, Ordering::Acquire);
}

/// A zeroed atomic that every thread may use.
pub(super) fn spare_word() -> AtomicU64 {
    with(|world| world.spare_words.pop())
        .unwrap_or_else(|| panic::resume_unwind(Box::new(OutOfWords)))
}

//! The state of one execution: its threads, what each sleeps for, the clock, and the planned fault.
//!
//! A timer fires only when no thread can run, or as the planned fault. With timers off it does not
//! fire at all, so that no timeout can hide a lost wake-up.
//!
//! A step is an action that another process can notice, such as a write to shared memory.
//!
//! A retry is a short sleep for a condition that no event announces. It ends even with timers off,
//! when no thread can run and another thread has taken a step since the last try.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::{mem, panic, sync};

use loom::sync::atomic::{AtomicU64, Ordering};

use super::fault::{Fault, FaultKind, Mortality, Timing};
use crate::sys::{Deadline, nanos};
use crate::tuning::RETRY_PERIOD;

/// A retry is futile if no other thread has taken a step since the last one. Once the clock shows
/// this many nanoseconds, an execution that has only futile retries left counts as a deadlock.
const FUTILE_RETRY_LIMIT: u64 = 20_000_000;
/// How many nanoseconds pass in a [`FaultKind::Tick`]. All periodic work is due after that.
const TICK_LENGTH: u64 = 1_000_000_000;

/// What a killed thread unwinds with.
pub(super) struct Killed;
/// What an execution unwinds with when it needs more atomics than it was given.
pub(super) struct OutOfAtomics;

/// Whether loom tries other orders, and the checker tries faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Explored,
    Unexplored,
}

struct Sleeper {
    reason: &'static str,
    deadline: Deadline,
    is_over: Rc<dyn Fn() -> bool>,
    handle: loom::thread::Thread,
}

#[derive(Default)]
struct Thread {
    sleeper: Option<Sleeper>,
    has_ended: bool,
    mortality: Mortality,
    steps: u64,
    /// How many steps the other threads had taken when its last retry ended.
    retried_after: Option<u64>,
    was_woken_by_time: bool,
    /// The thread releases this when it sleeps or ends. A thread whose timer fires acquires it.
    stopped: Rc<AtomicU64>,
}

/// The loom objects that all threads share, and that must exist before any of them starts.
#[derive(Default)]
pub(super) struct Globals {
    /// Reading this advances the thread's entry in loom's vector clock, and does nothing else.
    pub(super) version_cell: loom::cell::UnsafeCell<()>,
    /// Every `SeqCst` fence writes this, so that loom tries two such fences in both orders.
    pub(super) fence_order: AtomicU64,
    /// This stands for the kernel's table of socket names.
    pub(super) name_order: AtomicU64,
}

pub(super) struct Execution {
    threads: Vec<Thread>,
    now: u64,
    phase: Phase,
    fault: Option<Fault>,
    /// Every fault that could have happened so far, in order.
    possible_faults: Vec<Fault>,
    timing: Timing,
    /// Loom counts making an atomic as a write to it, so these are made before any thread starts.
    /// Each of them slows every fence, so the checker supplies about as many as a model needs.
    spare_atomics: Vec<AtomicU64>,
    globals: Rc<Globals>,
    /// The state of other modules, with one value of each type. See [`with_state`].
    states: Vec<Box<dyn Any>>,
}

std::thread_local! {
    /// Loom's threads all run on the thread of their test.
    static EXECUTION: RefCell<Option<Execution>> = const { RefCell::new(None) };
}

loom::thread_local! {
    static THREAD: std::cell::Cell<Option<usize>> = std::cell::Cell::new(None);
}

impl Execution {
    pub(super) fn new(atomics: usize, fault: Option<Fault>, timing: Timing) -> Self {
        Self {
            threads: Vec::new(),
            now: 0,
            phase: Phase::Explored,
            fault,
            possible_faults: Vec::new(),
            timing,
            spare_atomics: (0..atomics).map(|_| AtomicU64::new(0)).collect(),
            globals: Rc::default(),
            states: Vec::new(),
        }
    }

    pub(super) fn possible_faults(&self) -> &[Fault] {
        &self.possible_faults
    }

    fn wake(&mut self, thread: usize) {
        // The running thread has not parked yet, and checks `sleeper` before it does.
        if let Some(sleeper) = self.threads[thread].sleeper.take()
            && thread != current_thread()
        {
            sleeper.handle.unpark();
        }
    }

    fn advance_to(&mut self, time: u64) {
        self.now = self.now.max(time);
        for index in 0..self.threads.len() {
            let thread = &mut self.threads[index];
            if thread.sleeper.as_ref().is_some_and(|it| it.deadline <= Deadline::At(self.now)) {
                thread.was_woken_by_time = true;
                self.wake(index);
            }
        }
    }

    /// If no thread can run, fires the next timer. If there is none, panics with the deadlock.
    fn fire_timer_if_idle(&mut self) {
        let living = || self.threads.iter().enumerate().filter(|(_, thread)| !thread.has_ended);
        if living().count() == 0 || living().any(|(_, thread)| thread.sleeper.is_none()) {
            return;
        }
        let has_timers = self.timing.has_timers;
        let steps: u64 = self.threads.iter().map(|thread| thread.steps).sum();
        let timers = living().filter_map(|(index, thread)| {
            let Deadline::At(time) = thread.sleeper.as_ref()?.deadline else { return None };
            let is_retry = time <= self.now + nanos(RETRY_PERIOD);
            let is_futile = is_retry && thread.retried_after == Some(steps - thread.steps);
            (is_retry || has_timers).then_some((is_futile, time, index))
        });
        match timers.min() {
            // Futile retries go on for a while, since their caller may have a short timeout.
            Some((is_futile, time, index))
                if !is_futile || has_timers && time < FUTILE_RETRY_LIMIT =>
            {
                self.threads[index].retried_after = Some(steps - self.threads[index].steps);
                self.advance_to(time);
            }
            _ => {
                let waits = living().filter_map(|(index, thread)| {
                    Some(format!("process {index} waits for {}", thread.sleeper.as_ref()?.reason))
                });
                panic!("deadlock; {}", waits.collect::<Vec<_>>().join("; "));
            }
        }
    }
}

/// Runs `change`, which must not let loom switch threads.
fn with<T>(change: impl FnOnce(&mut Execution) -> T) -> T {
    EXECUTION.with_borrow_mut(|execution| {
        change(execution.as_mut().expect("under fastbox_loom, use fastbox inside model::check"))
    })
}

/// Runs `change` on this execution's one value of type `S`, which starts as the default.
///
/// It must neither call this module nor let loom switch threads.
pub(super) fn with_state<S: Default + 'static, T>(change: impl FnOnce(&mut S) -> T) -> T {
    with(|Execution { states, .. }| {
        let index = states.iter().position(|state| state.is::<S>()).unwrap_or_else(|| {
            states.push(Box::new(S::default()));
            states.len() - 1
        });
        change(states[index].downcast_mut().expect("it was found by its type"))
    })
}

/// Takes a lock that loom does not see. It must not be held while loom may switch threads.
pub(super) fn lock_untracked<T>(state: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
    state.lock().unwrap_or_else(sync::PoisonError::into_inner)
}

/// Makes `execution` the current one, and returns the one before.
pub(super) fn replace(execution: Option<Execution>) -> Option<Execution> {
    EXECUTION.replace(execution)
}

/// Whether this thread has been killed or has failed. It must not call loom then.
pub(super) fn is_unwinding() -> bool {
    std::thread::panicking()
}

pub(super) fn phase() -> Phase {
    with(|execution| execution.phase)
}

pub(super) fn set_phase(phase: Phase) {
    with(|execution| execution.phase = phase);
}

/// The time in nanoseconds. It stands still until a timer fires or the model moves it.
pub(crate) fn now() -> u64 {
    with(|execution| execution.now)
}

/// Moves the clock on, and ends the sleeps whose deadline has come.
pub(super) fn advance_by(nanoseconds: u64) {
    with(|execution| execution.advance_to(execution.now.saturating_add(nanoseconds)));
}

pub(super) fn current_thread() -> usize {
    THREAD.with(|thread| thread.get()).expect("start the threads of a model with model::spawn")
}

/// Returns the number of a new thread, which the thread must pass to [`begin_thread`].
pub(super) fn add_thread(mortality: Mortality) -> usize {
    with(|execution| {
        execution.threads.push(Thread { mortality, ..Thread::default() });
        execution.threads.len() - 1
    })
}

pub(super) fn begin_thread(index: usize) {
    THREAD.with(|thread| thread.set(Some(index)));
}

/// Ends this thread. `announce` runs just before the sleepers check their conditions again.
pub(super) fn end_thread(announce: impl FnOnce()) {
    let me = current_thread();
    with(|execution| execution.threads[me].stopped.clone()).store(1, Ordering::Release);
    with(|execution| execution.threads[me].has_ended = true);
    announce();
    wake_ready_sleepers();
    with(Execution::fire_timer_if_idle);
}

/// Notes a point where this kind of fault can happen, and returns whether it happens here.
fn is_fault_due(kind: FaultKind) -> bool {
    let thread = current_thread();
    with(|execution| {
        let is_possible = match kind {
            FaultKind::Kill => execution.threads[thread].mortality == Mortality::Mortal,
            FaultKind::Timeout => execution.timing.has_timers,
            FaultKind::Tick => execution.timing.has_ticks,
        };
        if !is_possible || execution.phase == Phase::Unexplored {
            return false;
        }
        let faults = &mut execution.possible_faults;
        let previous = faults.iter().rfind(|it| it.thread == thread && it.kind == kind);
        let fault = Fault { thread, kind, point: previous.map_or(0, |it| it.point + 1) };
        faults.push(fault);
        execution.fault == Some(fault)
    })
}

fn kill_if_due() {
    if is_fault_due(FaultKind::Kill) {
        panic::resume_unwind(Box::new(Killed));
    }
}

/// Call this before anything that another process can notice. The thread may be killed here.
pub(super) fn step() {
    let me = current_thread();
    with(|execution| execution.threads[me].steps += 1);
    kill_if_due();
}

/// Call this before checking whether the clock has ticked. The planned fault may move it here.
pub(super) fn tick_if_due() {
    if !is_unwinding() && is_fault_due(FaultKind::Tick) {
        advance_by(TICK_LENGTH);
    }
}

/// Call this after changing something that a thread may sleep for.
pub(super) fn wake_ready_sleepers() {
    with(|execution| {
        for index in 0..execution.threads.len() {
            if execution.threads[index].sleeper.as_ref().is_some_and(|it| (it.is_over)()) {
                execution.wake(index);
            }
        }
    });
}

/// Sleeps until `is_over` holds, or until the deadline. `is_over` must not call loom or this
/// module.
pub(super) fn sleep(
    reason: &'static str,
    deadline: Deadline,
    is_over: impl Fn() -> bool + 'static,
) {
    if is_unwinding() || is_over() || deadline.has_passed() {
        return;
    }
    kill_if_due();
    if let Deadline::At(time) = deadline
        && is_fault_due(FaultKind::Timeout)
    {
        return with(|execution| execution.advance_to(time));
    }
    let me = current_thread();
    with(|execution| execution.threads[me].stopped.clone()).store(1, Ordering::Release);
    // Other threads may have run at that store.
    if is_over() || deadline.has_passed() {
        return;
    }
    let (is_over, handle) = (Rc::new(is_over), loom::thread::current());
    let sleeper = Sleeper { reason, deadline, is_over, handle };
    with(|execution| execution.threads[me].sleeper = Some(sleeper));
    with(Execution::fire_timer_if_idle);
    while with(|execution| execution.threads[me].sleeper.is_some()) {
        loom::thread::park();
    }
    if with(|execution| mem::take(&mut execution.threads[me].was_woken_by_time)) {
        acquire_from_stopped_threads();
    }
}

/// On real hardware a write becomes visible in time, so a thread whose timer fires sees all that
/// the sleeping and ended threads wrote.
fn acquire_from_stopped_threads() {
    let stopped: Vec<_> = with(|execution| {
        let has_stopped = |thread: &&Thread| thread.has_ended || thread.sleeper.is_some();
        execution.threads.iter().filter(has_stopped).map(|thread| thread.stopped.clone()).collect()
    });
    stopped.iter().for_each(|stopped| acquire_latest(stopped));
}

/// Acquires the latest store to a word that holds 0 or 1, where a load might read an older one.
pub(super) fn acquire_latest(word: &AtomicU64) {
    // The exchange fails, and so writes nothing.
    let _ = word.compare_exchange(2, 2, Ordering::Acquire, Ordering::Acquire);
}

/// A zeroed atomic that every thread may use.
pub(super) fn spare_atomic() -> AtomicU64 {
    with(|execution| execution.spare_atomics.pop())
        .unwrap_or_else(|| panic::resume_unwind(Box::new(OutOfAtomics)))
}

pub(super) fn globals() -> Rc<Globals> {
    with(|execution| execution.globals.clone())
}

//! How long a wait stays awake before it sleeps, and what it does meanwhile.
//!
//! A *source* is whatever a call waits for, such as a receiver. A wait first polls it for a moment
//! without reading the clock. Then it alternates between spinning and yielding its core, until its
//! time is used up. Three things are learnt from earlier waits:
//!
//! - If a yield let another thread run, the peer probably needs this core, so the next waits yield
//!   without spinning.
//! - If a yield gave a whole time slice away, a sleep would have ended sooner, so this thread's next
//!   waits do not yield.
//! - If a wait slept for long, its spinning was wasted, so the next one stays awake for half the time.

use std::cell::Cell;
use std::hint::spin_loop;
use std::time::Duration;

use super::Waitable;
use super::flood::FloodPause;
use crate::sys::{Deadline, MODEL, clock, nanos, process};
use crate::tuning::{
    BRIEF_POLLS, CONTEXT_SWITCH, MAX_SKIPPED_SPINS, MAX_SKIPPED_YIELDS, POLLS_PER_STEP,
    QUEUES_PER_PAUSE, SPIN_BETWEEN_YIELDS, TIME_SLICE, YIELDS_PER_LOOK,
};

thread_local! {
    /// A yield delays everything on its thread, so all the waits of a thread share this state.
    static YIELDING: Cell<Skips> = Cell::default();
}

/// Skips spinning or yielding after it has done harm. `left` is the number of waits that still skip
/// it. `last` is the length of the last such run, which doubles with each failure.
#[derive(Clone, Copy, Default)]
struct Skips {
    left: u32,
    last: u32,
}

impl Skips {
    /// Counts a wait, and returns whether that wait may spin or yield again.
    fn allow(&mut self) -> bool {
        let is_allowed = self.left == 0;
        self.left = self.left.saturating_sub(1);
        is_allowed
    }

    fn fail(&mut self, most: u32) {
        self.last = (2 * self.last + 1).min(most);
        self.left = self.last;
    }
}

fn with_yielding<T>(change: impl FnOnce(&mut Skips) -> T) -> T {
    let mut skips = YIELDING.get();
    let result = change(&mut skips);
    YIELDING.set(skips);
    result
}

/// How far the present wait has come. Times are in nanoseconds.
#[derive(Clone, Copy)]
enum Phase {
    NotWaiting,
    Awake { until: u64, next_yield: u64, spins: bool, yields: bool },
    Sleeping { since: u64 },
}

/// Decides how the waits on one source spin and yield, from the outcome of earlier waits.
#[derive(Clone)]
pub(crate) struct Backoff {
    /// The most nanoseconds that a wait stays awake, from `Config::spin`.
    limit: u64,
    /// How long the next wait stays awake.
    budget: u64,
    spinning: Skips,
    spinning_in_task: Skips,
    phase: Phase,
    flood: FloodPause,
    sleeps: u64,
}

impl Backoff {
    pub(crate) fn new(limit: Duration) -> Self {
        let limit = if MODEL { 0 } else { nanos(limit) };
        let ((spinning, spinning_in_task, flood), phase) = (Default::default(), Phase::NotWaiting);
        Self { limit, budget: limit, spinning, spinning_in_task, phase, flood, sleeps: 0 }
    }

    #[inline(always)]
    fn may_spin(&self) -> bool {
        self.limit > 0 && self.spinning.left == 0
    }

    /// How many polls of this many queues make up the first moment of a wait.
    #[inline(always)]
    fn brief_polls(&self, queues: usize) -> usize {
        if self.may_spin() { polls_among(queues, BRIEF_POLLS) } else { 0 }
    }

    /// Polls `is_ready`, which checks this many queues, for a moment. Most waits end here, so the hot
    /// paths call this before they enter the general wait loop.
    #[inline(always)]
    pub(crate) fn spin_briefly(&mut self, queues: usize, is_ready: impl FnMut() -> bool) -> bool {
        let is_over = spin(self.brief_polls(queues), is_ready);
        if is_over {
            self.note_useful_spin();
        }
        is_over
    }

    #[inline(always)]
    fn note_useful_spin(&mut self) {
        self.spinning.last = 0;
    }

    /// Call this when a reader has found its queue empty, after `received` messages in all. It pauses
    /// if messages are streaming in, so that the writer can get ahead.
    #[inline(always)]
    pub(crate) fn pause_in_flood(&mut self, received: u64) {
        if self.flood.is_due(received) && self.may_spin() {
            FloodPause::pause(self.limit);
        }
    }

    /// Call this after polls that found nothing. It may yield the core. Returns true to poll again,
    /// and false to sleep.
    pub(super) fn stay_awake(&mut self, deadline: Deadline) -> bool {
        if self.limit == 0 {
            return false;
        }
        let now = clock::now();
        if let Phase::NotWaiting = self.phase {
            let (spins, yields) = (self.spinning.allow(), with_yielding(Skips::allow));
            let next_yield = if spins { now + SPIN_BETWEEN_YIELDS.min(self.limit) } else { now };
            let until = now.saturating_add(self.budget);
            self.phase = Phase::Awake { until, next_yield, spins, yields };
        }
        let Phase::Awake { until, next_yield, spins, yields } = &mut self.phase else {
            return false;
        };
        if now < *next_yield {
            return true;
        }
        if !*yields || Deadline::At(now) >= deadline.min(Deadline::At(*until)) {
            self.phase = Phase::Sleeping { since: now };
            return false;
        }
        let away = yield_core(now);
        if away > CONTEXT_SWITCH {
            // This thread used no processor time while it was away, so only a tenth of that time
            // counts. Otherwise threads that share a core by yielding would soon sleep, and waking
            // them costs more than a yield.
            *until = until.saturating_add(away / 10 * 9);
            if std::mem::take(spins) {
                self.spinning.fail(MAX_SKIPPED_SPINS);
            }
        }
        *next_yield = now + away + if *spins { SPIN_BETWEEN_YIELDS } else { 0 };
        true
    }

    fn is_spinning(&self) -> bool {
        matches!(self.phase, Phase::Awake { spins: true, .. })
    }

    /// Learns from the way in which the present wait has ended.
    #[inline]
    pub(super) fn end_wait(&mut self) {
        match std::mem::replace(&mut self.phase, Phase::NotWaiting) {
            Phase::Awake { spins: true, .. } => self.note_useful_spin(),
            Phase::Sleeping { since } => {
                let was_short = clock::now() - since < self.limit.saturating_mul(2);
                self.budget = if was_short { self.limit } else { (self.budget / 2).max(1) };
            }
            _ => {}
        }
    }

    /// Adopts the state of a clone that was used for one wait.
    pub(crate) fn learn_from(&mut self, copy: &Self) {
        (self.budget, self.spinning) = (copy.budget, copy.spinning);
        self.spinning_in_task = copy.spinning_in_task;
    }

    pub(super) fn count_sleep(&mut self) {
        self.sleeps += 1;
    }

    /// How often a thread has gone to sleep for this source.
    pub(crate) fn sleeps(&self) -> u64 {
        self.sleeps
    }
}

/// As many polls of `queues` queues as take the time of `polls` polls of one.
#[inline(always)]
fn polls_among(queues: usize, polls: usize) -> usize {
    polls.div_ceil(1 + queues / QUEUES_PER_PAUSE)
}

#[inline(always)]
fn spin(polls: usize, mut is_ready: impl FnMut() -> bool) -> bool {
    // The pause instruction makes a change noticed sooner. Without it many loads of the line are in
    // flight, and the processor has to discard them all when the line changes.
    for _ in 0..polls {
        spin_loop();
        if is_ready() {
            return true;
        }
    }
    false
}

/// Yields the core, and returns the nanoseconds that have passed since `before`.
fn yield_core(before: u64) -> u64 {
    process::yield_now();
    let away = clock::now() - before;
    with_yielding(|skips| {
        if away > TIME_SLICE {
            skips.fail(MAX_SKIPPED_YIELDS);
        } else {
            skips.last -= skips.last.div_ceil(16);
        }
    });
    away
}

/// Polls a source for the first moment of a wait. Returns whether it has become ready.
pub(super) fn spin_briefly(source: &mut impl Waitable) -> bool {
    let queues = source.queues();
    let polls = source.backoff().map_or(0, |backoff| backoff.brief_polls(queues));
    let is_ready = spin(polls, || source.is_ready());
    source.backoff().filter(|_| is_ready).map(Backoff::note_useful_spin);
    is_ready
}

/// The same for a task, before it first gives up its thread. The other tasks are held up meanwhile,
/// so this is shorter, and is skipped more and more often while it is in vain.
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
#[inline]
pub(super) fn spin_in_task(source: &mut impl Waitable) -> bool {
    let is_due = |backoff: &mut Backoff| {
        matches!(backoff.phase, Phase::NotWaiting)
            && backoff.may_spin()
            && backoff.spinning_in_task.allow()
    };
    if !source.backoff().is_some_and(is_due) {
        return false;
    }
    let polls = polls_among(source.queues(), crate::tuning::POLLS_IN_TASK);
    let is_ready = spin(polls, || source.is_ready());
    match source.backoff().map(|backoff| &mut backoff.spinning_in_task) {
        Some(skips) if is_ready => skips.last = 0,
        Some(skips) => skips.fail(MAX_SKIPPED_SPINS),
        None => {}
    }
    is_ready
}

/// Keeps this thread awake for as long as the source's backoff allows. Returns whether the source
/// has become ready.
pub(super) fn spin_and_yield(source: &mut impl Waitable, deadline: Deadline) -> bool {
    if spin_briefly(source) {
        return true;
    }
    let queues = source.queues();
    let mut steps = 0;
    while let Some(backoff) = source.backoff()
        && backoff.stay_awake(deadline)
    {
        steps += 1;
        super::background::poll();
        let is_ready = if backoff.is_spinning() {
            spin(polls_among(queues, POLLS_PER_STEP), || source.is_ready()) || source.has_events()
        } else {
            source.is_ready() || steps % YIELDS_PER_LOOK == 0 && source.has_events()
        };
        if is_ready {
            return true;
        }
    }
    false
}

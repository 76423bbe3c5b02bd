//! The main function of a worker process.
//!
//! Each pattern's driver runs on a thread of its own. The main thread wakes the drivers at the start
//! of each step, checks for leaks, and tells the supervisor when all have finished the step.

use std::convert::Infallible;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use super::driver::Driver;
use super::failure::{Kind, fail};
use super::footprint::{self, Footprint};
use super::patterns;
use super::setup::Setup;
use super::shared::{LastStep, Phase, Shared};
use super::worker::{Worker, poll_until};

/// Peers release resources in their own time, so an excess is a leak only once it has lasted this
/// long. It must also be seen [`LEAK_CHECKS`] times, since time passes while a process is suspended.
const LEAK_TIMEOUT: Duration = Duration::from_secs(3);
const LEAK_CHECKS: u32 = 100;
const LEAK_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// The main thread polls for the next step all through a run, so it does so seldom.
const STEP_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub fn run(setup: &Setup, shared: &'static Shared, index: usize, generation: u64) -> ! {
    let Err(error) = try_run(setup, shared, index, generation);
    fail(Kind::Error, format_args!("{error:#}"))
}

fn try_run(
    setup: &Setup,
    shared: &'static Shared,
    index: usize,
    generation: u64,
) -> Result<Infallible> {
    let worker: &Worker = Box::leak(Box::new(Worker::new(setup, shared, index, generation)?));
    let mut rng = Rng::with_seed(setup.seed ^ (index as u64 + 1) << 40 ^ worker.generation() << 8);
    let drivers = patterns::bind_all(worker, &mut rng)?;
    let wakers: Vec<_> = drivers.iter().filter_map(|driver| driver.waker()).collect();
    footprint::start_counting();
    let baseline = Footprint::measure()?;

    let new_last_step = || -> &'static LastStep { Box::leak(Box::default()) };
    let (leak_checked, mut drivers_finished) = (new_last_step(), Vec::new());
    for mut driver in drivers {
        let finished = new_last_step();
        drivers_finished.push(finished);
        driver.spawn_threads()?;
        thread::Builder::new()
            .spawn(move || drive(&mut *driver, shared, leak_checked, finished))?;
    }
    loop {
        let step = shared.step();
        wakers.iter().for_each(|wake| wake());
        if step.phase() == Phase::LeakCheck {
            check_for_leaks(worker, &baseline)?;
            leak_checked.set(step);
        }
        if step.phase() != Phase::Faults {
            poll_until(|| drivers_finished.iter().all(|finished| finished.is(step)));
            worker.counters().finished.set(step);
        }
        while shared.step() == step {
            thread::sleep(STEP_POLL_INTERVAL);
        }
    }
}

/// Takes one driver through the steps, and records in `finished` each one that it has finished.
fn drive(driver: &mut dyn Driver, shared: &Shared, leak_checked: &LastStep, finished: &LastStep) {
    loop {
        let step = shared.step();
        match step.phase() {
            Phase::Faults => {
                driver.exchange(step);
                continue;
            }
            Phase::Drain => {}
            Phase::Disconnect => driver.disconnect(),
            Phase::LeakCheck => poll_until(|| {
                driver.disconnect();
                leak_checked.is(step)
            }),
        }
        finished.set(step);
        driver.idle(step);
    }
}

/// Waits until the worker holds no more than `baseline`, and fails if that does not happen.
fn check_for_leaks(worker: &Worker, baseline: &Footprint) -> Result<()> {
    let (began, mut checks) = (Instant::now(), 0);
    loop {
        worker.pool().trim();
        let (now, pool) = (Footprint::measure()?, worker.pool().stats());
        let excess = match pool.buffers() {
            0 => now.excess(baseline, worker.partners().len()),
            buffers => Some(format!("{buffers} buffers of its pool, in {} loans", pool.loans())),
        };
        let Some(excess) = excess else {
            for (counter, value) in worker.counters().footprint.iter().zip(now.to_words()) {
                counter.set(value);
            }
            return Ok(());
        };
        checks += 1;
        if checks > LEAK_CHECKS && began.elapsed() > LEAK_TIMEOUT {
            fail(Kind::Leak, format_args!("with no connection left it holds {excess}"));
        }
        thread::sleep(LEAK_CHECK_INTERVAL);
    }
}

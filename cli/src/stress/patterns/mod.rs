//! The parts of the library that the workers exercise, each in a module of its own.
//!
//! To add a pattern:
//!
//! 1. In `catalog.rs`, add a `Path` for each way in which it moves data, and a `Thread` for each of
//!    its threads. The summary and the report of a hang then show them, and a run goes on until each
//!    path has been taken.
//! 2. Write a module here whose type implements [`Driver`]. `links.rs` is the shortest example.
//!    `Burst` picks the messages, and `Outflow` and `Inflow` check that each arrives once, in order
//!    and whole.
//! 3. Add it to [`bind_all`].
//! 4. Add a `Bug` in `bug.rs` for each new check, and a test in `cli/tests/stress.rs` that injects it.

mod calls;
mod endpoints;
mod groups;
mod links;
mod peers;
mod pipelines;
mod topics;
mod work_queues;

use fastbox::Result;
use fastrand::Rng;

use super::driver::Driver;
use super::worker::Worker;

/// Makes a worker's drivers. Each binds its name and allocates what it keeps for good, but must not
/// connect or accept yet: what the worker holds after this is the baseline of its leak checks.
pub fn bind_all(worker: &'static Worker, rng: &mut Rng) -> Result<Vec<Box<dyn Driver>>> {
    let mut drivers: Vec<Box<dyn Driver>> = vec![
        Box::new(links::Links::bind(worker, rng)?),
        Box::new(pipelines::Pipelines::bind(worker, rng)?),
        Box::new(work_queues::WorkQueues::new(worker, rng)),
        Box::new(endpoints::Endpoints::bind(worker, rng)?),
        Box::new(calls::Calls::bind(worker, rng)?),
        Box::new(topics::Topics::new(worker, rng)),
        Box::new(groups::Groups::new(worker, rng)),
    ];
    if worker.has_peer() {
        drivers.push(Box::new(peers::Peers::new(worker, rng)));
    }
    Ok(drivers)
}

//! One process of the test. A thread calls its team's listeners, one accepts, and one has an endpoint.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastbox::{Config, Endpoint, Listener, Pool, Waker};
use fastrand::Rng;

use super::board::{Board, Phase, Slot, Step};
use super::burst::{Path, scratch};
use super::endpoints::Node;
use super::failure::{Kind, fail};
use super::footprint::{self, Footprint};
use super::plant::Plant;
use super::{Setup, links};

pub const CALLER: usize = 0;
pub const ENDPOINT: usize = 1;
pub const ACCEPTOR: usize = 2;
const POLL: Duration = Duration::from_millis(2);
/// How long what was let go may take to be freed.
const SETTLING: Duration = Duration::from_secs(3);

pub struct Worker {
    pub board: &'static Board,
    pub slot: &'static Slot,
    pub index: usize,
    pub life: u64,
    pub config: Config,
    pub pool: Pool,
    pub plant: Option<Plant>,
    mates: Vec<usize>,
    name: String,
}

impl Worker {
    #[inline]
    pub fn is_in_storm(&self) -> bool {
        self.board.step().phase() == Phase::Storm
    }

    pub fn count(&self, path: Path, count: u64) {
        self.slot.paths[path as usize].add(count);
    }

    pub fn pick_mate(&self, rng: &mut Rng) -> usize {
        self.mates[rng.usize(..self.mates.len())]
    }

    pub fn listener_name(&self, index: usize) -> String {
        format!("{}-link-{index}", self.name)
    }

    pub fn endpoint_name(&self, index: usize) -> String {
        format!("{}-endpoint-{index}", self.name)
    }

    /// Gives a mate that is starting the time to bind its names.
    pub fn pause(&self) {
        thread::sleep(POLL);
    }
}

/// Sleeps until `descriptor` is readable, as an event loop would.
pub fn await_readable(descriptor: BorrowedFd<'_>) {
    let mut wanted = libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: it is given one entry, which outlives the call.
    unsafe { libc::poll(&mut wanted, 1, -1) };
}

pub fn run(setup: &Setup, board: &'static Board, index: usize) -> ! {
    let Err(error) = work(setup, board, index);
    fail(Kind::Error, format_args!("{error:#}"))
}

fn work(setup: &Setup, board: &'static Board, index: usize) -> Result<std::convert::Infallible> {
    let (slot, team) = (&board.slots[index], setup.team_of(index));
    let (life, config) = (slot.life.get(), setup.teams[team].config());
    let mates =
        (0..setup.processes).filter(|&other| other != index && setup.team_of(other) == team);
    let worker: &Worker = Box::leak(Box::new(Worker {
        board,
        slot,
        index,
        life,
        pool: Pool::new_with(&config)?,
        config,
        // A kill in the middle of a planted bug could make it look like another.
        plant: setup.plant.filter(|_| setup.is_immortal(index)),
        mates: mates.collect(),
        name: setup.name.clone(),
    }));
    let mut rng = Rng::with_seed(setup.seed ^ (index as u64 + 1) << 40 ^ life << 8);
    let [for_caller, for_acceptor, for_node] = [(); 3].map(|()| (rng.fork(), scratch()));
    let listener = Listener::bind_with(&worker.listener_name(index), &worker.config)?;
    let mut endpoint = Endpoint::bind_with(&worker.endpoint_name(index), &worker.config)?;
    let waker = endpoint.waker()?;
    footprint::start_counting();
    let start = Footprint::measure()?;

    thread::Builder::new().spawn(move || links::accept(worker, &listener, for_acceptor))?;
    thread::Builder::new().spawn(move || call(worker, &waker, for_caller))?;
    let mut node = Node::new(worker, endpoint, for_node);
    loop {
        let step = board.step();
        match step.phase() {
            Phase::Storm => {
                node.visit(step);
                continue;
            }
            Phase::Drain => {}
            Phase::Part => part(worker, &mut node),
            Phase::Audit => audit(worker, &mut node, &start)?,
        }
        slot.finished[ENDPOINT].set(step.0);
        node.serve_until(&"serving others", |_| board.step() != step);
    }
}

/// Outside the storm it has nothing to do but wake the endpoint for each new step.
fn call(worker: &'static Worker, waker: &Waker, (mut rng, mut scratch): (Rng, Vec<u8>)) {
    let mut last = Step(0);
    loop {
        let step = worker.board.step();
        if std::mem::replace(&mut last, step) != step {
            waker.wake();
        }
        if step.phase() == Phase::Storm {
            links::call(worker, &mut rng, &mut scratch);
        } else {
            worker.slot.activities[CALLER].set(&links::IDLE);
            worker.slot.finished[CALLER].set(step.0);
            worker.pause();
        }
    }
}

fn part(worker: &Worker, node: &mut Node) {
    node.part();
    while worker.slot.activities[ACCEPTOR].get() != links::IDLE {
        worker.pause();
    }
}

fn audit(worker: &Worker, node: &mut Node, start: &Footprint) -> Result<()> {
    let (began, mut looks) = (Instant::now(), 0);
    loop {
        node.part();
        worker.pool.trim();
        let (now, pool) = (Footprint::measure()?, worker.pool.stats());
        let excess = match pool.buffers() {
            0 => now.excess(start, worker.mates.len()),
            buffers => Some(format!("{buffers} buffers of its pool, in {} loans", pool.loans())),
        };
        let Some(excess) = excess else {
            worker
                .slot
                .footprint
                .iter()
                .zip(now.to_words())
                .for_each(|(word, value)| word.set(value));
            return Ok(());
        };
        // Time alone could have passed while this process did not run.
        looks += 1;
        if looks > 100 && began.elapsed() > SETTLING {
            fail(Kind::Leak, format_args!("with no connection left it holds {excess}"));
        }
        thread::sleep(5 * POLL);
    }
}

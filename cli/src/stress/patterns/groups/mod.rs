//! Groups. The worker of each engine that is never killed forms one after another, each with a few
//! of its partners.
//!
//! A group's id seeds the choices that its ranks must make alike. If a rank is killed, every other
//! must get an error that names it. One that got none would wait for ever, which shows as a hang.

mod collectives;
mod heap;
mod trial;

use std::cell::Cell;
use std::thread;

use fastbox::{Error, ErrorKind, Group, PeerId, Result};
use fastrand::Rng;

use crate::stress::bug::Bug;
use crate::stress::catalog::{Path, Thread};
use crate::stress::driver::Driver;
use crate::stress::failure::{Kind, expect_departure, fail};
use crate::stress::roster::{MAX_RANKS, Member, Roster};
use crate::stress::shared::Step;
use crate::stress::worker::{POLL_INTERVAL, Worker, poll_until};
use trial::Trial;

thread_local! {
    /// The check of `interruptible` is a plain function, so it finds its worker here.
    static JOINER: Cell<Option<&'static Worker>> = const { Cell::new(None) };
}

pub struct Groups {
    worker: &'static Worker,
    rng: Rng,
}

impl Groups {
    pub fn new(worker: &'static Worker, rng: &mut Rng) -> Self {
        Self { worker, rng: rng.fork() }
    }

    /// Lists some partners for a new group, takes part, and waits until all have left.
    fn organize(&mut self) {
        let Self { worker, rng } = self;
        let workers = worker.shared().workers();
        let count = rng.usize(1..MAX_RANKS);
        let mut indices = rng.choose_multiple(worker.partners().iter().copied(), count);
        indices.push(worker.index());
        rng.shuffle(&mut indices);
        let member = |index: usize| Member { index, generation: workers[index].generation.get() };
        let members: Vec<_> = indices.into_iter().map(member).collect();

        let id = rng.u64(1..);
        roster(worker).write(id, &members);
        take_part(worker);
        worker.activity(Thread::Rank).set(&"waiting for the ranks to leave");
        let is_gone = |member: &Member| {
            workers[member.index].group_left.get() == id || worker.shared().was_killed(*member)
        };
        poll_until(|| members.iter().all(is_gone));
    }
}

impl Driver for Groups {
    fn exchange(&mut self, _: Step) {
        if self.worker.index() == self.worker.survivor() {
            self.organize();
        } else {
            take_part(self.worker);
        }
        thread::sleep(POLL_INTERVAL);
    }

    /// Each group ends with the exchange of its organizer.
    fn disconnect(&mut self) {}

    /// A group can be listed just after the faults have ended.
    fn idle(&mut self, step: Step) {
        self.worker.activity(Thread::Rank).set(&"idle");
        poll_until(|| {
            take_part(self.worker);
            self.worker.shared().step() != step
        });
    }
}

fn roster(worker: &Worker) -> &'static Roster {
    &worker.shared().workers()[worker.survivor()].roster
}

/// Whether this thread is to stop joining, because a member has been killed.
fn abandons_joining() -> bool {
    let Some(worker) = JOINER.get() else { return false };
    let is_futile = roster(worker).members().any(|member| worker.shared().was_killed(member));
    if is_futile {
        roster(worker).is_abandoned.set(1);
    }
    is_futile
}

/// Takes part in the group on the roster, if that lists this process and is new to it.
fn take_part(worker: &'static Worker) {
    let (counters, activity) = (worker.counters(), worker.activity(Thread::Rank));
    let Some((id, members)) = roster(worker).read_unless(counters.group_left.get()) else { return };
    let own = Member { index: worker.index(), generation: worker.generation() };
    let Some(rank) = members.iter().position(|member| *member == own) else { return };
    activity.set(&"joining");
    if let Some(mut group) = join(worker, id, rank, &members) {
        counters.connections.add(1);
        if let Err(error) = exercise(worker, &mut group, &members, &mut Rng::with_seed(id)) {
            check_error(worker, &members, &error);
        }
    }
    activity.set(&"idle");
    counters.group_left.set(id);
}

/// Only a timeout would tell of a rank that was killed before it met any other. So the test ends
/// that wait itself.
fn join(worker: &'static Worker, id: u64, rank: usize, members: &[Member]) -> Option<Group> {
    JOINER.set(Some(worker));
    let name = worker.socket_name(&format!("group-{id:x}"), worker.survivor());
    let join = || Group::join_with(&name, rank, members.len(), worker.config());
    let joined = fastbox::interruptible(abandons_joining, join);
    let Err(error) = joined else { return joined.ok() };
    if !members.iter().any(|&member| worker.shared().was_killed(member)) {
        fail(Kind::Error, format_args!("joining failed, though no rank was killed: {error}"));
    }
    if error.kind() != ErrorKind::Woken {
        expect_departure("joining", &error);
    }
    None
}

fn exercise(worker: &Worker, group: &mut Group, members: &[Member], rng: &mut Rng) -> Result<()> {
    for _ in 0..rng.u8(1..=4) {
        let mut rng = rng.fork();
        if rng.u8(..3) == 0 {
            exercise_team(worker, group, members, &mut rng)?;
        } else {
            run_trials(worker, group, &mut rng)?;
        }
    }
    // Nobody leaves while another may still reach its memory.
    group.barrier()
}

fn exercise_team(
    worker: &Worker,
    group: &mut Group,
    members: &[Member],
    rng: &mut Rng,
) -> Result<()> {
    worker.activity(Thread::Rank).set(&"splitting");
    let wishes: Vec<_> = members.iter().map(|_| (rng.usize(..2), rng.usize(..4))).collect();
    let (colour, key) = wishes[group.rank()];
    let mut team = group.split(colour, key)?;
    worker.count(Path::Teams, 1);

    let mut ranks: Vec<_> = (0..group.size()).filter(|&rank| wishes[rank].0 == colour).collect();
    ranks.sort_by_key(|&rank| wishes[rank].1);
    if !(0..).map_while(|rank| team.world_rank(rank)).eq(ranks.iter().copied()) {
        fail(Kind::Error, format_args!("a team does not consist of the ranks {ranks:?}"));
    }
    let mut rng = Rng::with_seed(rng.u64(..) ^ colour as u64);
    let outcome = run_trials(worker, &mut team, &mut rng).and_then(|()| team.barrier());
    if let Err(error) = &outcome {
        check_error(worker, &ranks.iter().map(|&rank| members[rank]).collect::<Vec<_>>(), error);
    }
    drop(team);
    // The whole group must hear of a death in one team.
    group.barrier()?;
    if let Err(error) = outcome {
        fail(Kind::Error, format_args!("a team failed, though all ranks finished: {error}"));
    }
    Ok(())
}

fn run_trials(worker: &Worker, group: &mut Group, rng: &mut Rng) -> Result<()> {
    for _ in 0..rng.u8(1..=16) {
        let trial = Trial::pick(worker, group, rng);
        if rng.u8(..3) == 0 {
            worker.activity(Thread::Rank).set(&"using the heap");
            heap::exercise(&trial, group, rng)?;
            worker.count(Path::Heap, 1);
        } else {
            worker.activity(Thread::Rank).set(&"in a collective");
            collectives::exercise(&trial, group, rng)?;
            worker.count(Path::Collectives, 1);
        }
    }
    Ok(())
}

/// Fails unless `error` tells of a death, and names one of `members` that was killed.
fn check_error(worker: &Worker, members: &[Member], error: &Error) {
    let mut rank = error.peer().and_then(PeerId::as_rank);
    if worker.bug() == Some(Bug::WrongRank) {
        rank = rank.map(|rank| (rank + 1) % members.len());
    }
    let named = rank.and_then(|rank| members.get(rank));
    let is_explained = match error.kind() {
        ErrorKind::PeerDied => named.is_some_and(|member| worker.shared().was_killed(*member)),
        ErrorKind::Closed => roster(worker).is_abandoned.get() == 1,
        _ => false,
    };
    // Once this process is about to be killed, the roster may already be that of the next group.
    let is_doomed = worker.counters().generation.get() != worker.generation();
    if !is_explained && !is_doomed {
        let (kind, doing) = (error.kind(), worker.activity(Thread::Rank).get());
        fail(Kind::Error, format_args!("{doing}, {kind:?} names no rank that was killed: {error}"));
    }
}

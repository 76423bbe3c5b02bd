//! Groups of real processes: joining, collectives, teams, the heap, signals and failures.
#![cfg(not(fastbox_loom))]

#[path = "../common/mod.rs"]
mod common;
mod disagreements;
mod failures;
mod heap;
mod joining;
mod launchers;
mod moving;
mod reducing;
mod teams;
mod waiting;

use std::process::Command;

use common::{PATIENCE, Process, Role, eventually, role, unique_name};
use fastbox::{Config, Error, ErrorKind, Group, PeerId};

/// The part that a child plays as a rank.
struct Part(Role);

fn patient() -> Config {
    Config::new().timeout(PATIENCE)
}

/// In a child that was started for this part, joins, runs `body` and exits.
fn part(name: &'static str, config: &Config, body: impl FnOnce(Group)) -> Part {
    Part(role(name, |argument| body(join(argument, config).unwrap())))
}

fn seat(job: &str, rank: usize, size: usize) -> String {
    format!("{job} {rank} {size}")
}

fn join(seat: &str, config: &Config) -> Result<Group, Error> {
    let [job, rank, size] = seat.split(' ').collect::<Vec<_>>()[..] else { panic!("{seat}") };
    Group::join_with(job, rank.parse().unwrap(), size.parse().unwrap(), config)
}

fn until_bound(job: &str, rank: usize) {
    let name = format!("{job}#{rank}\n");
    let sockets = || std::fs::read("/proc/net/unix").unwrap();
    eventually(|| String::from_utf8_lossy(&sockets()).contains(&name));
}

impl Part {
    fn command(&self, job: &str, rank: usize, size: usize) -> Command {
        self.0.command(seat(job, rank, size))
    }

    fn start(&self, job: &str, rank: usize, size: usize) -> Process {
        Process(self.command(job, rank, size).spawn().unwrap())
    }

    /// Starts all ranks but the first, which is this process.
    fn lead(&self, size: usize, config: &Config) -> (Group, Vec<Process>) {
        let job = unique_name();
        let others = (1..size).map(|rank| self.start(&job, rank, size)).collect();
        // A short timeout in `config` is not meant for the start of a process.
        (1..size).for_each(|rank| until_bound(&job, rank));
        (Group::join_with(&job, 0, size, config).unwrap(), others)
    }
}

/// Runs `body` on every rank of a group, each in a process of its own, and then a last barrier.
fn everywhere(size: usize, config: &Config, body: impl FnOnce(&mut Group)) {
    let part = part("rank", config, |mut group| {
        body(&mut group);
        group.barrier().unwrap();
    });
    let job = unique_name();
    let ranks: Vec<Process> = (0..size).map(|rank| part.start(&job, rank, size)).collect();
    ranks.into_iter().for_each(Process::succeeds);
}

/// Checks that a call failed in this way, and that the error names `rank`.
#[track_caller]
fn assert_blames<T>(result: Result<T, Error>, kind: ErrorKind, rank: usize) {
    let error = result.err().expect("an error");
    assert_eq!((error.kind(), error.peer()), (kind, Some(PeerId::rank(rank))), "{error}");
    assert!(error.to_string().starts_with(&format!("rank {rank}: ")), "{error}");
}

/// Returns once every thread of a child sleeps in the kernel.
fn until_asleep(child: &Process) {
    let is_asleep = |task: std::fs::DirEntry| {
        let status = std::fs::read_to_string(task.path().join("stat")).unwrap_or_default();
        status.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('S'))
    };
    let tasks = || std::fs::read_dir(format!("/proc/{}/task", child.pid())).unwrap();
    common::eventually(|| tasks().flatten().all(is_asleep));
}

fn die() -> ! {
    // SAFETY: this takes no pointer.
    unsafe { libc::raise(libc::SIGKILL) };
    common::park()
}

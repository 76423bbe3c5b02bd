//! Ranks meeting, or failing to.

use std::time::Duration;

use fastbox::{Config, Endpoint, ErrorKind, Event, Group, Op, PeerId};

use crate::common::system::{self, Folder, Resource};
use crate::common::{PATIENCE, Process, Random, eventually, fails, role, unique_name};
use crate::{Part, assert_blames, join, part, patient, until_asleep, until_bound};

/// Each rank tells every rank, itself too, who it is and which job it is in.
fn greet_all(group: &mut Group, job: &str) {
    let (rank, size) = (group.rank(), group.size());
    for to in 0..size {
        group.endpoint().send(PeerId::rank(to), &format!("{job} {rank} {to}")).unwrap();
    }
    let mut senders: Vec<_> = (0..size)
        .map(|_| {
            let (from, message) = group.endpoint().recv_timeout(PATIENCE).unwrap();
            let from = from.as_rank().unwrap();
            assert_eq!(&*message, format!("{job} {from} {rank}").as_bytes());
            from
        })
        .collect();
    senders.sort_unstable();
    assert!(senders.into_iter().eq(0..size));
    group.barrier().unwrap();
}

fn greeter() -> Part {
    Part(role("greeter", |seat| {
        greet_all(&mut join(seat, &patient()).unwrap(), seat.split(' ').next().unwrap());
    }))
}

#[test]
fn ranks_join_in_any_order_and_jobs_do_not_mix() {
    let (greeter, folder, mut random) = (greeter(), Folder::new(), Random(1));
    for one_by_one in [true, false, false, false] {
        let name = unique_name();
        let jobs = [format!("{name}#1"), name, folder.path("job")];
        let mut seats: Vec<_> = jobs.iter().flat_map(|job| (0..4).map(move |n| (job, n))).collect();
        let mut ranks = Vec::new();
        while !seats.is_empty() {
            let (job, rank) = seats.swap_remove(random.below(seats.len()));
            ranks.push(greeter.start(job, rank, 4));
            if one_by_one && seats.iter().any(|(other, _)| *other == job) {
                until_bound(job, rank);
            }
        }
        ranks.into_iter().for_each(Process::succeeds);
        assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 0);
    }
}

#[test]
fn a_name_is_used_again_while_the_last_job_is_still_leaving() {
    let repeater = Part(role("repeater", |seat| {
        for round in 0..50 {
            greet_all(&mut join(seat, &patient()).unwrap(), &round.to_string());
        }
    }));
    let job = unique_name();
    [0, 1, 2].map(|rank| repeater.start(&job, rank, 3)).into_iter().for_each(Process::succeeds);
}

#[test]
fn a_missing_rank_is_named_also_to_those_that_would_wait_longer() {
    let waiter = Part(role("waiter", |seat| {
        assert_blames(join(seat, &patient()), ErrorKind::TimedOut, 0);
    }));
    let job = unique_name();
    let waiter = waiter.start(&job, 1, 3);
    until_bound(&job, 1);
    let hasty = Config::new().timeout(Duration::from_secs(3));
    assert_blames(Group::join_with(&job, 2, 3, &hasty), ErrorKind::TimedOut, 0);
    waiter.succeeds();
}

#[test]
fn a_doubled_rank_is_named_and_the_first_keeps_its_place() {
    let (greeter, job) = (greeter(), unique_name());
    let first = greeter.start(&job, 1, 2);
    until_bound(&job, 1);
    assert_blames(Group::join(&job, 1, 2), ErrorKind::NameInUse, 1);
    greet_all(&mut Group::join(&job, 0, 2).unwrap(), &job);
    first.succeeds();
}

#[test]
fn a_rank_that_disagrees_on_the_size_is_named() {
    let early = Part(role("early", |seat| {
        assert_blames(join(seat, &patient()), ErrorKind::InvalidInput, 1);
    }));
    for size in [2, 4] {
        let job = unique_name();
        let early = early.start(&job, 0, 3);
        until_bound(&job, 0);
        let words = ["rank 0", "have 3 ranks", &format!("rank 1 takes it to have {size}")];
        fails(Group::join(&job, 1, size), ErrorKind::InvalidInput, &words);
        early.succeeds();
    }
}

#[test]
fn a_rank_that_dies_while_others_are_awaited_is_named() {
    let victim = part("victim", &patient(), drop);
    let job = unique_name();
    let victim = victim.start(&job, 1, 3);
    until_bound(&job, 1);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Its own directory and segment, and then the pair of each with this process.
            let maps = || std::fs::read_to_string(format!("/proc/{}/maps", victim.pid())).unwrap();
            eventually(|| maps().matches("memfd:fastbox").count() == 5);
            until_asleep(&victim);
            victim.signal(libc::SIGKILL);
        });
        assert_blames(Group::join(&job, 0, 3), ErrorKind::PeerDied, 1);
    });
}

#[test]
fn a_seat_that_cannot_be_is_an_error() {
    fails(Group::join("job", 2, 2), ErrorKind::InvalidInput, &["rank 2 of 2"]);
    fails(Group::join("job", 0, 0), ErrorKind::InvalidInput, &["rank 0 of 0"]);
    fails(Group::join("job", 0, usize::MAX), ErrorKind::InvalidInput, &["65536"]);
    fails(Group::join("", 0, 1), ErrorKind::InvalidInput, &["empty"]);
    fails(Group::join(&"x".repeat(200), 0, 1), ErrorKind::InvalidInput, &["bytes"]);
}

#[test]
fn an_outsider_is_an_ordinary_peer_and_its_death_is_not_the_groups() {
    let outsider = role("outsider", |address| {
        let mut other_group = Group::join(&unique_name(), 0, 1).unwrap();
        let endpoint: &mut Endpoint = other_group.endpoint();
        assert_eq!(endpoint.connect(address).unwrap().as_rank(), None);
        crate::die();
    });
    let mut group = Group::join(&unique_name(), 0, 1).unwrap();
    let _outsider = outsider.start(group.endpoint().address());
    let mut events = Vec::new();
    while events.len() < 2 {
        assert!(group.endpoint().wait(PATIENCE).unwrap());
        let handled = group.endpoint().progress(|_, event| match event {
            Event::Joined(peer) | Event::Left(peer, _) => events.push(peer.as_rank()),
            other => panic!("{other:?}"),
        });
        handled.unwrap();
    }
    assert_eq!(events, [None, None]);
    group.barrier().unwrap();
}

#[test]
fn a_crowd_of_128_works_without_root_and_with_1024_descriptors() {
    const SIZE: usize = 128;
    let member = Part(role("member", |seat| {
        if nix::unistd::geteuid().is_root() {
            system::become_nobody();
        }
        system::with_limit(Resource::RLIMIT_NOFILE, 1024, || {
            let mut group = join(seat, &patient()).unwrap();
            let (count, next) = (group.alloc::<u64>(1).unwrap(), (group.rank() + 1) % SIZE);
            for round in 1..=200 {
                group.atomic(next, count, Op::Add(1)).unwrap();
                group.barrier().unwrap();
                assert!(group.atomic(group.rank(), count, Op::Load).unwrap() >= round);
            }
            greet_all(&mut group, "crowd");
        });
    }));
    let job = unique_name();
    let ranks: Vec<_> = (0..SIZE).map(|rank| member.start(&job, rank, SIZE)).collect();
    ranks.into_iter().for_each(Process::succeeds);
}

#[test]
fn a_rank_that_runs_out_of_descriptors_names_the_limit() {
    const SIZE: usize = 4;
    let other =
        Part(role("other", |seat| drop(join(seat, &patient()).map(|mut group| group.barrier()))));
    crate::common::alone(|| {
        // The last to start calls the others, and the first is called by them.
        for starts_last in [true, false] {
            for spare in 0.. {
                let job = unique_name();
                let start = |rank| {
                    let process = other.start(&job, rank, SIZE);
                    until_bound(&job, rank);
                    process
                };
                let _others: Vec<_> = if starts_last {
                    (1..SIZE).map(start).collect()
                } else {
                    (1..SIZE).map(|rank| other.start(&job, rank, SIZE)).collect()
                };
                match system::with_spare_descriptors(spare, || {
                    Group::join_with(&job, 0, SIZE, &patient())
                }) {
                    Ok(_) => break,
                    Err(error) => {
                        assert_eq!(error.peer(), None, "{spare} spare: {error}");
                        fails::<()>(Err(error), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
                    }
                }
            }
        }
    });
}

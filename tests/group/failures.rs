//! Ranks that die or leave.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastbox::{Config, ErrorKind, Group, Op, PeerId, Pool, Result, Sym};

use crate::common::{Process, Random, eventually, frozen, kind, park, role, system, unique_name};
use crate::{Part, assert_blames, die, join, part, patient, until_asleep};

/// Rank 2 is killed while it waits, as ranks 1 and 3 do. Rank 0 makes the same call only afterwards.
fn a_death_ends(wait: fn(&mut Group, Sym<u64>) -> Result<()>) {
    let waiter = part("waiter", &Config::new(), |mut group| {
        let sym = group.alloc(1).unwrap();
        group.endpoint().send(PeerId::rank(0), "waiting").unwrap();
        assert_blames(wait(&mut group, sym), ErrorKind::PeerDied, 2);
        assert_blames(group.barrier(), ErrorKind::PeerDied, 2);
    });
    let (mut group, mut others) = waiter.lead(4, &patient());
    let sym = group.alloc(1).unwrap();
    for (index, other) in others.iter().enumerate() {
        group.endpoint().recv_from(PeerId::rank(index + 1)).unwrap();
        until_asleep(other);
    }
    others.remove(1).kill();
    others.into_iter().for_each(Process::succeeds);
    // The user hears of all three first, and the group still knows.
    (0..3).for_each(|_| assert!(group.endpoint().recv().unwrap_err().peer().is_some()));
    assert_blames(wait(&mut group, sym), ErrorKind::PeerDied, 2);
}

#[test]
fn a_death_ends_a_barrier() {
    a_death_ends(|group, _| group.barrier());
}

#[test]
fn a_death_ends_an_allocation() {
    a_death_ends(|group, _| group.alloc::<u8>(1 << 25).map(drop));
}

#[test]
fn a_death_ends_an_allocation_that_waits_for_a_third_rank() {
    let other = part("other", &patient(), |mut group| {
        group.endpoint().send(PeerId::rank(0), "allocating").unwrap();
        if group.rank() != 2 {
            group.endpoint().recv().unwrap();
        }
        assert_blames(group.alloc::<u8>(1), ErrorKind::PeerDied, 3);
    });
    let (mut group, mut others) = other.lead(4, &patient());
    (0..3).for_each(|_| drop(group.endpoint().recv().unwrap()));
    let [waiting, stopped, victim] = [(); 3].map(|()| others.remove(0));
    // It has shown its key, but serves nobody who asks for its memory.
    until_asleep(&stopped);
    stopped.stop();
    for rank in [1, 3] {
        group.endpoint().send(PeerId::rank(rank), "go").unwrap();
    }
    let own = std::thread::spawn(move || group.alloc::<u8>(1));
    let has_fetched = |maps: String| maps.matches("fastbox-region").count() >= 2;
    // Once it has mapped rank 0's memory beside its own, the ranks are fetching.
    eventually(|| has_fetched(fs::read_to_string(format!("/proc/{}/maps", victim.pid())).unwrap()));
    victim.kill();
    assert_blames(own.join().unwrap(), ErrorKind::PeerDied, 3);
    waiting.succeeds();
    stopped.resume();
    stopped.succeeds();
}

#[test]
fn a_death_ends_a_wait_for_a_signal() {
    a_death_ends(|group, signal| group.wait_until(signal, |value| value > 0).map(drop));
}

#[test]
fn a_rank_killed_at_a_random_instant_is_named_by_all() {
    fn churn(group: &mut Group) -> Result<()> {
        let (next, signal) = ((group.rank() + 1) % group.size(), group.alloc(1)?);
        for round in 1.. {
            let (large, private) = (group.alloc::<u64>(1 << 22)?, group.expose(vec![0])?);
            group.put_signal(next, private, &[round], signal, Op::Add(1))?;
            group.wait_until(signal, |count| count >= round)?;
            group.atomic(next, private, Op::Add(1))?;
            group.barrier()?;
            let small = group.resize(large, 1)?;
            group.free(small)?;
            group.free(private)?;
        }
        Ok(())
    }
    let victim = Part(role("victim", |seat| {
        let mut group = join(seat, &patient()).unwrap();
        let delay = Random(std::process::id().into()).below(10_000) as u64 + 1;
        system::signal_after(libc::SIGKILL, Duration::from_micros(delay), Duration::ZERO);
        churn(&mut group).unwrap();
    }));
    // It exits without a goodbye, so the others have two deaths to choose from.
    let survivor = part("survivor", &patient(), |mut group| {
        assert_blames(churn(&mut group), ErrorKind::PeerDied, 3);
        std::process::exit(0);
    });
    for _ in 0..25 {
        let job = unique_name();
        let _victim = victim.start(&job, 3, 4);
        let survivors = [0, 1, 2].map(|rank| survivor.start(&job, rank, 4));
        survivors.into_iter().for_each(Process::succeeds);
    }
}

#[test]
fn a_rank_that_exits_on_hearing_of_a_death_from_recv_passes_the_blame_on() {
    let rank = part("rank", &patient(), |mut group| {
        if group.rank() == 2 {
            group.endpoint().recv().unwrap();
            die();
        }
        assert_blames(group.endpoint().recv(), ErrorKind::PeerDied, 2);
        die();
    });
    let (mut group, others) = rank.lead(3, &patient());
    group.endpoint().send(PeerId::rank(2), "die").unwrap();
    // Now only rank 1 can tell this rank of that death.
    group.endpoint().disconnect(PeerId::rank(2)).unwrap();
    others.into_iter().for_each(|other| assert!(!other.status().success()));
    assert_blames(group.endpoint().recv(), ErrorKind::PeerDied, 1);
    assert_blames(group.barrier(), ErrorKind::PeerDied, 2);
}

#[test]
fn a_rank_that_panics_has_died() {
    let panicker = part("panicker", &patient(), |mut group| {
        group.alloc::<u64>(1).unwrap();
        let unwind = move || {
            let _group = group;
            std::panic::resume_unwind(Box::new(()))
        };
        assert!(catch_unwind::<_, ()>(AssertUnwindSafe(unwind)).is_err());
    });
    let waiter = part("waiter", &patient(), |mut group| {
        group.alloc::<u64>(1).unwrap();
        park();
    });
    let job = unique_name();
    let _others = [panicker.start(&job, 1, 3), waiter.start(&job, 2, 3)];
    let mut group = Group::join_with(&job, 0, 3, &patient()).unwrap();
    let signal = group.alloc(1).unwrap();
    assert_blames(group.wait_until(signal, |value| value > 0), ErrorKind::PeerDied, 1);
}

#[test]
fn leaving_after_the_last_barrier_fails_nobody_who_is_still_in_it() {
    let slow = part("slow", &patient(), |mut group| {
        group.endpoint().send(PeerId::rank(0), "entering").unwrap();
        group.barrier().unwrap();
        assert_blames(group.barrier(), ErrorKind::Closed, 0);
    });
    let (mut group, mut others) = slow.lead(2, &patient());
    group.endpoint().recv().unwrap();
    until_asleep(&others[0]);
    others[0].stop();
    group.barrier().unwrap();
    drop(group);
    others[0].resume();
    others.remove(0).succeeds();
}

#[test]
fn leaving_in_good_order_ends_a_wait_for_a_signal_only_when_nobody_is_left() {
    let rank = part("rank", &patient(), |mut group| {
        let signal = group.alloc(1).unwrap();
        if group.rank() == 2 {
            assert_blames(group.endpoint().recv_from(PeerId::rank(1)), ErrorKind::Closed, 1);
            group.endpoint().recv().unwrap();
            group.atomic(0, signal, Op::Add(1)).unwrap();
        }
    });
    let (mut group, _others) = rank.lead(3, &patient());
    let signal = group.alloc(1).unwrap();
    assert_blames(group.endpoint().recv(), ErrorKind::Closed, 1);
    let brief = Duration::from_millis(1);
    assert_eq!(kind(group.wait_until_timeout(signal, brief, |n| n > 0)), ErrorKind::TimedOut);
    assert_blames(group.put(1, signal, &[1]), ErrorKind::Closed, 1);
    group.endpoint().send(PeerId::rank(2), "signal").unwrap();
    assert_eq!(group.wait_until(signal, |count| count > 0).unwrap(), 1);
    assert_eq!(kind(group.wait_until(signal, |count| count > 1)), ErrorKind::Closed);
}

#[test]
fn the_heap_of_a_rank_that_has_gone_is_an_error_and_its_pointers_stay_good() {
    let owner = part("owner", &patient(), |mut group| {
        let sym = group.alloc::<u64>(1).unwrap();
        group.put(group.rank(), sym, &[7]).unwrap();
        group.barrier().unwrap();
        group.endpoint().recv_from(PeerId::rank(0)).unwrap();
    });
    let (mut group, mut others) = owner.lead(3, &patient());
    let sym = group.alloc::<u64>(1).unwrap();
    group.barrier().unwrap();
    let pointers = [1, 2].map(|rank| group.as_ptr(rank, sym).unwrap());

    group.endpoint().send(PeerId::rank(1), "leave").unwrap();
    others.remove(0).succeeds();
    assert_blames(group.get(1, sym, &mut [0]), ErrorKind::Closed, 1);

    group.get(2, sym, &mut [0]).unwrap();
    others.remove(0).kill();
    std::thread::sleep(Duration::from_millis(100));
    assert_blames(group.get(2, sym, &mut [0]), ErrorKind::PeerDied, 2);
    // SAFETY: the allocation has not been freed, and nobody writes it.
    assert_eq!(pointers.map(|pointer| unsafe { pointer.read_volatile() }), [7, 7]);
    group.put(0, sym, &[1]).unwrap();
}

/// Its loans keep its socket open, so only its goodbye tells that it has gone.
#[test]
fn a_rank_that_leaves_with_a_buffer_lent_is_noticed() {
    let lender = part("lender", &patient(), |mut group| {
        let pool = Pool::new().unwrap();
        group.endpoint().send(PeerId::rank(0), &frozen(&pool, &[1; 100_000])).unwrap();
        drop(group);
        park();
    });
    for _ in 0..10 {
        let (mut group, _lender) = lender.lead(2, &patient());
        let _held = group.endpoint().recv().unwrap();
        assert_blames(group.barrier(), ErrorKind::Closed, 1);
    }
}

//! The barrier and signals, while all goes well.

use std::time::Duration;

use fastbox::{Config, ErrorKind, Group, Op, PeerId};

use crate::common::{PATIENCE, kind, pattern, system, unique_name};
use crate::{assert_blames, everywhere, part, patient, until_asleep};

fn nobody_passes_early(group: &mut Group) {
    let (rank, size) = (group.rank(), group.size());
    let rounds = group.alloc::<u64>(size).unwrap();
    let mut seen = vec![0; size];
    for round in 1..=2000 {
        (0..size).for_each(|to| group.put(to, rounds.at(rank), &[round]).unwrap());
        group.barrier().unwrap();
        group.get(rank, rounds, &mut seen).unwrap();
        assert!(seen.iter().all(|&other| other == round || other == round + 1), "{seen:?}");
    }
}

#[test]
fn nobody_passes_a_barrier_early() {
    everywhere(2, &patient(), nobody_passes_early);
}

#[test]
fn no_wake_up_of_a_barrier_is_lost() {
    everywhere(5, &Config::new().spin(Duration::ZERO), nobody_passes_early);
}

/// Passes a payload round a ring, on the heap and in exposed memory.
fn relay(group: &mut Group) {
    let (rank, next) = (group.rank(), (group.rank() + 1) % group.size());
    let heap = (group.alloc::<u8>(3000).unwrap(), group.alloc(1).unwrap());
    let exposed = (group.expose(vec![0u8; 3000]).unwrap(), group.expose(vec![0]).unwrap());
    for (data, signal) in [heap, exposed] {
        let mut bytes = vec![0; data.len()];
        for lap in 1..=500 {
            let expected = pattern(lap, data.len());
            if rank == 0 {
                group.put_signal(next, data, &expected, signal, Op::Store(lap)).unwrap();
            }
            assert_eq!(group.wait_until(signal, |value| value >= lap).unwrap(), lap);
            group.get(rank, data, &mut bytes).unwrap();
            assert!(bytes == expected);
            if rank != 0 {
                group.put(next, data, &bytes).unwrap();
                group.atomic32(next, signal.cast(), Op::Add(1)).unwrap();
            }
        }
    }
}

#[test]
fn a_signal_comes_after_its_data() {
    everywhere(2, &patient(), relay);
}

#[test]
fn no_wake_up_of_a_signal_is_lost() {
    everywhere(3, &Config::new().spin(Duration::ZERO), relay);
}

#[test]
fn waits_sleep_until_they_are_woken() {
    let sleeper = part("sleeper", &Config::new(), |mut group| {
        let signal = group.alloc(1).unwrap();
        group.endpoint().send(PeerId::rank(0), "barrier").unwrap();
        group.barrier().unwrap();
        group.endpoint().send(PeerId::rank(0), "signal").unwrap();
        assert_eq!(group.wait_until(signal, |value| value == 2).unwrap(), 2);
        group.barrier().unwrap();
    });
    let (mut group, mut others) = sleeper.lead(2, &patient());
    let signal = group.alloc(1).unwrap();
    group.endpoint().recv().unwrap();
    until_asleep(&others[0]);
    group.barrier().unwrap();
    group.endpoint().recv().unwrap();
    for _ in 0..2 {
        until_asleep(&others[0]);
        group.atomic(1, signal, Op::Add(1)).unwrap();
    }
    group.barrier().unwrap();
    others.remove(0).succeeds();
}

#[test]
fn full_queues_of_messages_neither_hold_up_collectives_nor_mix_with_them() {
    everywhere(2, &patient(), |group| {
        let (other, mut sent) = (PeerId::rank(1 - group.rank()), 0u64);
        while group.endpoint().try_send(other, &pattern(sent, 1000)).is_ok() {
            sent += 1;
        }
        let count = group.expose(vec![sent]).unwrap();
        let sym = group.alloc::<u8>(1).unwrap();
        let sym = group.resize(sym, 1 << 25).unwrap();
        group.free(sym).unwrap();
        for seed in 0..group.atomic(1 - group.rank(), count, Op::Load).unwrap() {
            assert!(*group.endpoint().recv_from(other).unwrap() == pattern(seed, 1000));
        }
        assert_eq!(kind(group.endpoint().try_recv()), ErrorKind::WouldBlock);
    });
}

#[test]
fn a_barrier_that_times_out_names_a_late_rank_and_can_be_taken_up() {
    let late = part("late", &patient(), |mut group| {
        for _ in 0..2 {
            group.endpoint().recv().unwrap();
            group.barrier().unwrap();
        }
        assert_eq!(kind(group.endpoint().recv()), ErrorKind::Closed);
    });
    let (mut group, mut others) = late.lead(2, &Config::new().timeout(Duration::from_secs(4)));
    assert_blames(group.barrier(), ErrorKind::TimedOut, 1);
    assert_eq!(kind(group.alloc::<u8>(1)), ErrorKind::InvalidInput);
    for _ in 0..2 {
        group.endpoint().send(PeerId::rank(1), "go").unwrap();
        group.barrier().unwrap();
    }
    assert_blames(group.alloc::<u8>(1), ErrorKind::TimedOut, 1);
    assert!(group.barrier().unwrap_err().to_string().contains("out of step"));
    drop(group);
    others.remove(0).succeeds();
}

#[test]
fn a_rank_whose_allocation_timed_out_keeps_its_memory_for_a_late_one() {
    let late = part("late", &patient(), |mut group| {
        group.endpoint().send(PeerId::rank(0), "allocating").unwrap();
        let sym = group.alloc::<u8>(1).unwrap();
        group.put(0, sym, &[1]).unwrap();
    });
    // This rank fetches nothing, so it gets as far as the last round.
    let hasty = Config::new().timeout(Duration::from_secs(4)).keys_on_first_use(true);
    let (mut group, mut others) = late.lead(2, &hasty);
    let late = others.remove(0);
    group.endpoint().recv_timeout(PATIENCE).unwrap();
    until_asleep(&late);
    late.stop();
    assert_blames(group.alloc::<u8>(1), ErrorKind::TimedOut, 1);
    late.resume();
    assert_eq!(kind(group.endpoint().recv_timeout(PATIENCE)), ErrorKind::Closed);
    late.succeeds();
}

#[test]
fn a_wait_for_a_signal_keeps_its_timeout() {
    let mut group = Group::join(&unique_name(), 0, 1).unwrap();
    let signal = group.alloc(1).unwrap();
    let mut wait = |goal, timeout| group.wait_until_timeout(signal, timeout, |value| value == goal);
    assert_eq!(kind(wait(1, Duration::ZERO)), ErrorKind::WouldBlock);
    assert_eq!(kind(wait(1, Duration::from_millis(5))), ErrorKind::TimedOut);
    assert_eq!(wait(0, Duration::ZERO).unwrap(), 0);
}

#[test]
fn signals_of_the_system_disturb_no_wait() {
    everywhere(2, &patient().spin(Duration::ZERO), |group| {
        system::start_signal_storm();
        nobody_passes_early(group);
        relay(group);
    });
}

#[test]
fn a_forked_child_gets_errors_and_disturbs_nothing() {
    everywhere(2, &patient(), |group| {
        let (sym, other) = (group.alloc::<u64>(1).unwrap(), 1 - group.rank());
        group.put(other, sym, &[0]).unwrap();
        let mut spare = Some(Group::join(&unique_name(), 0, 1).unwrap());
        let child = system::fork(|| {
            let results = [
                group.barrier(),
                group.put(other, sym, &[1]),
                group.put_signal(other, sym, &[1], sym, Op::Add(1)),
                group.wait_until(sym, |_| true).map(drop),
                group.as_ptr(other, sym).map(drop),
                group.alloc::<u8>(1).map(drop),
                group.expose(vec![0u8]).map(drop),
                group.resize(sym, 2).map(drop),
                group.free(sym),
            ];
            assert_eq!(results.map(kind), [ErrorKind::Forked; 9]);
            spare.take();
        });
        child.succeeds();
        assert_eq!(group.atomic(other, sym, Op::Load).unwrap(), 0);
        spare.unwrap().barrier().unwrap();
    });
}

#[test]
fn a_rank_whose_free_timed_out_does_not_reach_memory_that_the_others_have_taken_back() {
    let late = part("late", &patient(), |mut group| {
        let mut word = 0_u64;
        // SAFETY: the word is not used until it has been freed.
        let sym = unsafe { group.expose_raw(&raw mut word, 1) }.unwrap();
        group.endpoint().recv().unwrap();
        group.free(sym).unwrap();
        assert_eq!(word, 0);
    });
    let (mut group, mut others) = late.lead(2, &Config::new().timeout(Duration::from_secs(4)));
    let sym = group.expose(vec![0_u64]).unwrap();
    assert_blames(group.free(sym), ErrorKind::TimedOut, 1);
    // The late rank can pass the collective at any time now, with no further word from this one.
    assert_eq!(kind(group.put(1, sym, &[1])), ErrorKind::Revoked);
    group.endpoint().send(PeerId::rank(1), "go").unwrap();
    others.remove(0).succeeds();
}

#[test]
fn a_thread_can_interrupt_its_own_join_and_its_own_barrier() {
    let alone = || Group::join_with(&unique_name(), 0, 2, &patient());
    let late = part("late", &patient(), |mut group| {
        group.endpoint().recv().unwrap();
        group.barrier().unwrap();
    });
    assert_eq!(kind(fastbox::interruptible(|| true, alone)), ErrorKind::Woken);
    let (mut group, others) = late.lead(2, &patient());
    assert_eq!(kind(fastbox::interruptible(|| true, || group.barrier())), ErrorKind::Woken);
    group.endpoint().send(PeerId::rank(1), "come").unwrap();
    fastbox::interruptible(|| false, || group.barrier()).unwrap();
    others.into_iter().for_each(crate::common::Process::succeeds);
}

//! Collectives whose ranks disagree, give bad arguments, are late or die.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastbox::{ErrorKind, Group, PeerId, Reduce, Result};

use crate::common::{Process, Random, fails, role, system, unique_name};
use crate::{Part, assert_blames, everywhere, join, part, patient};

const ODD_RANK: usize = 1;

/// One rank calls with `true`. All must get an error with these words, keep their data, and go on.
#[track_caller]
fn all_fail(
    group: &mut Group,
    words: &[&str],
    call: impl Fn(&mut Group, &mut [u64], bool) -> Result<()>,
) {
    let (rank, is_odd) = (group.rank(), group.rank() == ODD_RANK);
    // The last is long enough to need the scratch, and to be shared out.
    for len in [3, 6000] {
        let mut data = vec![rank as u64; len];
        let outcome = call(group, &mut data, is_odd);
        if !is_odd {
            assert_blames(outcome.clone(), ErrorKind::InvalidInput, ODD_RANK);
        }
        fails(outcome, ErrorKind::InvalidInput, words);
        assert!(data == vec![rank as u64; len]);
        let mut count = [1];
        group.all_reduce(&mut count, Reduce::Sum).unwrap();
        assert_eq!(count, [group.size()]);
    }
}

fn disagree_in_every_way(group: &mut Group) {
    let sum = |group: &mut Group, data: &mut [u64]| group.all_reduce(data, Reduce::Sum);
    all_fail(group, &["Broadcast", "AllReduce"], |group, data, is_odd| {
        if is_odd { group.broadcast(0, data) } else { sum(group, data) }
    });
    all_fail(group, &["Barrier", "AllReduce"], |group, data, is_odd| {
        if is_odd { group.barrier() } else { sum(group, data) }
    });
    all_fail(group, &["Alloc", "AllReduce"], |group, data, is_odd| {
        if is_odd { group.alloc::<u8>(1).map(drop) } else { sum(group, data) }
    });
    all_fail(group, &["Split", "AllReduce"], |group, data, is_odd| {
        if is_odd { group.split(0, 0).map(drop) } else { sum(group, data) }
    });
    all_fail(group, &["a length of", " 2"], |group, data, is_odd| {
        sum(group, if is_odd { &mut data[..2] } else { data })
    });
    all_fail(group, &["u64", "f64"], |group, data, is_odd| match is_odd {
        true => group.broadcast::<f64>(0, bytemuck::cast_slice_mut(data)),
        false => group.broadcast(0, data),
    });
    all_fail(group, &["u64", "a type of 8 bytes"], |group, data, is_odd| match is_odd {
        true => group.broadcast::<[u32; 2]>(0, bytemuck::cast_slice_mut(data)),
        false => group.broadcast(0, data),
    });
    all_fail(group, &["the root", " 2"], |group, data, is_odd| {
        group.reduce(if is_odd { 2 } else { 0 }, data, Reduce::Sum)
    });
    all_fail(group, &["Sum", "Max"], |group, data, is_odd| {
        group.scan(data, if is_odd { Reduce::Max } else { Reduce::Sum })
    });
    all_fail(group, &["Sum", "a closure"], |group, data, is_odd| {
        if is_odd { group.all_reduce_by(data, |a, b| a + b) } else { sum(group, data) }
    });
    all_fail(group, &["other counts"], |group, data, is_odd| {
        let counts = if is_odd { [1, 0, data.len() - 1] } else { [data.len(), 0, 0] };
        group.all_gather_varying(&vec![9; counts[group.rank()]], data, &counts)
    });
    let sym = group.alloc::<u64>(2).unwrap();
    all_fail(group, &["another handle"], |group, _, is_odd| {
        group.all_reduce_sym(sym.at(is_odd.into()), Reduce::Sum)
    });
}

#[test]
fn ranks_that_disagree_all_hear_how_and_go_on() {
    everywhere(3, &patient(), |group| {
        disagree_in_every_way(group);
        // So far the ranks have not agreed to make a scratch.
        group.broadcast(0, &mut [0_u8; 1000]).unwrap();
        disagree_in_every_way(group);
    });
}

#[test]
fn bad_arguments_on_one_rank_fail_all() {
    everywhere(3, &patient(), |group| {
        let is_odd = group.rank() == ODD_RANK;
        let words = |own| [if is_odd { own } else { "see its error" }];
        all_fail(group, &["9"], |group, data, is_odd| {
            group.broadcast(9 * usize::from(is_odd), data)
        });
        all_fail(group, &words("`all` has"), |group, data, is_odd| {
            group.all_gather(&vec![9; data.len() / 3], &mut data[is_odd.into()..])
        });
        all_fail(group, &words("`into` has"), |group, data, is_odd| {
            group.all_to_all(&vec![9; data.len()], &mut data[is_odd.into()..])
        });
        all_fail(group, &words("`mine` has"), |group, data, is_odd| {
            let (len, all) = (data.len(), vec![9; 3 * data.len()]);
            group.scatter_varying(0, &all, &mut data[is_odd.into()..], &[len; 3])
        });
        all_fail(group, &words("`into_counts` expects"), |group, data, is_odd| {
            let each = data.len() / 3;
            let expected = if is_odd { [each - 1, each, each + 1] } else { [each; 3] };
            let sent = vec![9; data.len()];
            group.all_to_all_varying(&sent, data, &[each; 3], &expected)
        });
    });
}

#[test]
fn bad_arguments_on_all_ranks_are_explained() {
    everywhere(2, &patient(), |group| {
        let invalid = |outcome, words| fails(outcome, ErrorKind::InvalidInput, &[words]);
        invalid(group.gather(2, &[0], &mut [0; 2]), "no rank 2");
        invalid(group.all_to_all(&[0; 3], &mut [0; 3]), "multiple");
        invalid(group.all_gather_varying(&[0], &mut [0], &[1]), "1 counts for 2 ranks");
        invalid(group.all_to_all_varying(&[0], &mut [0], &[usize::MAX, 2], &[1, 0]), "`from` has");
        let sym = group.alloc::<u8>(3).unwrap();
        invalid(group.all_gather_sym(sym), "multiple");
        fails(group.broadcast_sym(0, sym.slice(..4)), ErrorKind::OutOfBounds, &[]);
        group.free(sym).unwrap();
        fails(group.broadcast_sym(0, sym), ErrorKind::Revoked, &[]);
    });
}

#[test]
fn a_closure_that_panics_halfway_puts_its_rank_out_of_step() {
    let either = part("either", &patient(), |mut group| {
        let mut data = vec![0_u64; 20_000];
        if group.rank() == 0 {
            let give_up = |_, _| std::panic::resume_unwind(Box::new(()));
            catch_unwind(AssertUnwindSafe(|| group.all_reduce_by(&mut data, give_up))).unwrap_err();
            fails(group.barrier(), ErrorKind::InvalidInput, &["out of step"]);
        } else {
            assert_blames(group.all_reduce_by(&mut data, u64::max), ErrorKind::Closed, 0);
        }
    });
    let job = unique_name();
    [0, 1].map(|rank| either.start(&job, rank, 2)).into_iter().for_each(Process::succeeds);
}

#[test]
fn a_late_rank_is_named_and_still_gets_its_result() {
    let late = part("late", &patient(), |mut group| {
        group.endpoint().recv().unwrap();
        let mut data = [2];
        group.all_reduce(&mut data, Reduce::Sum).unwrap();
        assert_eq!(data, [7]);
    });
    let (mut group, mut others) = late.lead(2, &patient().timeout(Duration::from_secs(2)));
    assert_blames(group.all_reduce(&mut [5], Reduce::Sum), ErrorKind::TimedOut, 1);
    fails(group.all_reduce(&mut [6], Reduce::Sum), ErrorKind::InvalidInput, &["out of step"]);
    group.endpoint().send(PeerId::rank(1), "go").unwrap();
    others.remove(0).succeeds();
}

#[test]
fn a_rank_with_no_room_for_its_scratch_fails_all_until_it_has() {
    everywhere(3, &patient(), |group| {
        let mut data = [group.rank(); 100];
        // With no descriptor it cannot make its own, and with one it cannot fetch another's.
        for spare in [0, 1] {
            let failed = match group.rank() {
                ODD_RANK => system::with_spare_descriptors(spare, || group.broadcast(2, &mut data)),
                _ => group.broadcast(2, &mut data),
            };
            fails(failed, ErrorKind::LimitReached, &[]);
        }
        group.broadcast(2, &mut data).unwrap();
        assert_eq!(data, [2; 100]);
    });
}

#[test]
fn a_rank_killed_in_any_collective_is_named_by_all() {
    fn churn(group: &mut Group) -> Result<()> {
        let (mut long, mut all) = (vec![0_u128; 1100], vec![0; 4400]);
        let sym = group.alloc::<u64>(8)?;
        loop {
            group.all_reduce(&mut [1], Reduce::Sum)?;
            group.all_reduce(&mut long, Reduce::Max)?;
            group.all_gather(&long, &mut all)?;
            group.all_reduce_sym(sym, Reduce::Sum)?;
            group.split(group.rank() % 2, 0)?;
        }
    }
    let victim = Part(role("victim", |seat| {
        let mut group = join(seat, &patient()).unwrap();
        let delay = Random(std::process::id().into()).below(20_000) as u64 + 1;
        system::signal_after(libc::SIGKILL, Duration::from_micros(delay), Duration::ZERO);
        churn(&mut group).unwrap();
    }));
    let survivor = part("survivor", &patient(), |mut group| {
        assert_blames(churn(&mut group), ErrorKind::PeerDied, 3);
        std::process::exit(0);
    });
    for _ in 0..20 {
        let job = unique_name();
        let _victim = victim.start(&job, 3, 4);
        let survivors = [0, 1, 2].map(|rank| survivor.start(&job, rank, 4));
        survivors.into_iter().for_each(Process::succeeds);
    }
}

//! Groups: joining, the barrier, collectives, teams and signals.

use fastbox::model;
use fastbox::{ErrorKind, Group, Op, PeerId, Reduce, Result, Sym};

use crate::support::*;

/// A rank, and two words of the heap that it has mapped on every rank.
pub struct Rank {
    group: Group,
    data: Sym<u64>,
    signal: Sym<u64>,
}

impl Rank {
    fn join(rank: usize, size: usize) -> Self {
        let mut group = Group::join("job", rank, size).unwrap();
        let words = group.alloc::<u64>(2).unwrap();
        group.barrier().unwrap();
        Self { group, data: words.at(0), signal: words.at(1) }
    }

    /// Sums `LEN` words that differ by rank, by place and with `turn`.
    fn sum<const LEN: usize>(&mut self, turn: usize) -> Result<()> {
        let word = |rank: usize, at: usize| (turn + at) << (8 * rank);
        let mut words: [_; LEN] = std::array::from_fn(|at| word(self.group.rank(), at));
        self.group.all_reduce(&mut words, Reduce::Sum)?;
        let sum = |at| (0..self.group.size()).map(|rank| word(rank, at)).sum::<usize>();
        assert_eq!(words, std::array::from_fn(sum));
        Ok(())
    }

    fn own_data(&mut self) -> u64 {
        let mut word = [0];
        self.group.get(self.group.rank(), self.data, &mut word).unwrap();
        word[0]
    }

    /// Puts to the next rank, passes the barrier, and finds what the one before has put.
    pub fn shift(&mut self, value: u64) -> Result<()> {
        self.group.put((self.group.rank() + 1) % self.group.size(), self.data, &[value])?;
        self.group.barrier()?;
        assert_eq!(self.own_data(), value);
        Ok(())
    }
}

pub fn ranks<const N: usize>() -> [Rank; N] {
    ranks_after(|_| ())
}

/// Ranks that have each run `prepare`.
fn ranks_after<const N: usize>(prepare: fn(&mut Rank)) -> [Rank; N] {
    let join = move |rank| {
        let mut rank = Rank::join(rank, N);
        prepare(&mut rank);
        rank
    };
    model::unexplored(|| {
        let others: Vec<_> = (1..N).map(|rank| model::spawn(move || join(rank))).collect();
        let first = join(0);
        let mut all = [first].into_iter().chain(others.into_iter().flat_map(model::Process::join));
        [(); N].map(|()| all.next().unwrap())
    })
}

/// The rank stays in the group, so that no goodbye makes up for a lost bell.
pub fn runs(mut rank: Rank, body: fn(&mut Rank)) -> model::Process<Rank> {
    model::spawn(move || {
        body(&mut rank);
        rank
    })
}

/// Every rank runs `body`.
fn all_run<const N: usize>(preemptions: usize, body: fn(&mut Rank)) {
    all_run_after::<N>(|_| (), preemptions, body);
}

fn map_scratch(rank: &mut Rank) {
    rank.sum::<2>(0).unwrap();
}

fn all_run_after<const N: usize>(prepare: fn(&mut Rank), preemptions: usize, body: fn(&mut Rank)) {
    check(preemptions, move || {
        let mut ranks = ranks_after::<N>(prepare).into_iter();
        let mut first = ranks.next().unwrap();
        let others: Vec<_> = ranks.map(|rank| runs(rank, body)).collect();
        body(&mut first);
        let others: Vec<_> = others.into_iter().map(model::Process::join).collect();
        model::unexplored(|| drop((first, others)));
    });
}

fn assert_blames<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, rank: usize) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.peer()), (kind, Some(PeerId::rank(rank))));
}

#[test]
fn two_ranks_meet_in_any_order() {
    check(2, || {
        let other = model::spawn(|| Group::join("job", 1, 2).unwrap());
        let _open = (Group::join("job", 0, 2).unwrap(), other.join());
    });
}

#[test]
fn a_barrier_publishes_the_puts_before_it() {
    all_run::<2>(3, |rank| rank.shift(7).unwrap());
}

#[test]
fn rounds_of_the_barrier_stay_apart() {
    all_run::<2>(2, |rank| {
        rank.shift(7).unwrap();
        rank.group.barrier().unwrap();
        rank.shift(8).unwrap();
    });
}

#[test]
fn a_barrier_of_three_wakes_them_all() {
    all_run::<3>(1, |rank| rank.shift(7).unwrap());
}

#[test]
fn ranks_that_agree_about_an_allocation_both_succeed() {
    all_run::<2>(2, |rank| assert_eq!(rank.group.alloc::<u64>(1).unwrap().len(), 1));
}

#[test]
fn ranks_that_disagree_about_an_allocation_both_fail() {
    all_run::<2>(2, |rank| {
        let len = 1 + rank.group.rank();
        assert_eq!(kind(rank.group.alloc::<u64>(len)), ErrorKind::InvalidInput);
    });
}

#[test]
fn ranks_in_different_collectives_both_fail_and_go_on() {
    all_run::<2>(2, |rank| {
        let failed = if rank.group.rank() == 0 { rank.group.barrier() } else { rank.sum::<1>(1) };
        assert_eq!(kind(failed), ErrorKind::InvalidInput);
        rank.sum::<1>(2).unwrap();
    });
}

#[test]
fn a_rank_that_leaves_after_the_barrier_fails_nobody() {
    check(2, || {
        let [mut first, mut second] = ranks();
        let leaving = model::spawn(move || second.group.barrier().unwrap());
        first.group.barrier().unwrap();
        leaving.join();
    });
}

#[test]
fn a_rank_that_is_killed_in_a_barrier_is_named_by_both_others() {
    check(1, || {
        let [mut first, mut second, mut third] = ranks();
        let doomed = model::spawn_mortal(move || third.group.barrier().unwrap());
        let other = model::spawn(move || second.group.barrier());
        let passed = [first.group.barrier(), other.join().unwrap()];
        let was_killed = doomed.join().is_none();
        for failed in passed.into_iter().filter(Result::is_err) {
            assert!(was_killed);
            assert_blames(failed, ErrorKind::PeerDied, 2);
        }
    });
}

#[test]
fn a_rank_that_is_killed_in_an_allocation_is_named() {
    check(1, || {
        let [mut first, mut second] = ranks();
        let doomed = model::spawn_mortal(move || (second.group.alloc::<u64>(1).unwrap(), second));
        let allocated = first.group.alloc::<u64>(1);
        if doomed.join().is_some() {
            allocated.unwrap();
        } else if allocated.is_err() {
            assert_blames(allocated, ErrorKind::PeerDied, 1);
        }
    });
}

#[test]
fn a_rank_that_leaves_because_of_another_passes_the_blame_on() {
    check(2, || {
        let [mut first, mut second, third] = ranks();
        model::unexplored(|| drop(third));
        let leaving =
            model::spawn(move || assert_blames(second.group.barrier(), ErrorKind::Closed, 2));
        let put = first.group.put(1, first.data, &[7]);
        if put.is_err() {
            assert_blames(put, ErrorKind::Closed, 2);
        }
        leaving.join();
    });
}

#[test]
fn a_signal_wakes_its_waiter_and_publishes_its_put() {
    all_run::<2>(3, |rank| match rank.group.rank() {
        0 => {
            rank.group.wait_until(rank.signal, |value| value == 1).unwrap();
            assert_eq!(rank.own_data(), 7);
        }
        _ => rank.group.put_signal(0, rank.data, &[7], rank.signal, Op::Store(1)).unwrap(),
    });
}

#[test]
fn a_waiter_that_sleeps_again_is_rung_again() {
    all_run::<2>(2, |rank| match rank.group.rank() {
        0 => _ = rank.group.wait_until(rank.signal, |value| value == 2).unwrap(),
        _ => (0..2).for_each(|_| _ = rank.group.atomic(0, rank.signal, Op::Add(1)).unwrap()),
    });
}

#[test]
fn signals_from_two_ranks_add_up() {
    all_run::<3>(2, |rank| match rank.group.rank() {
        0 => _ = rank.group.wait_until(rank.signal, |value| value == 2).unwrap(),
        _ => _ = rank.group.atomic(0, rank.signal, Op::Add(1)).unwrap(),
    });
}

#[test]
fn a_waiter_gets_the_signal_or_learns_of_the_kill() {
    check(1, || {
        let [mut first, mut second] = ranks();
        let signalled = Count::default();
        let counted = signalled.clone();
        let doomed = model::spawn_mortal(move || {
            second.group.put_signal(0, second.data, &[7], second.signal, Op::Store(1)).unwrap();
            counted.add();
        });
        let waited = first.group.wait_until(first.signal, |value| value == 1);
        doomed.join();
        if waited.is_ok() {
            assert_eq!(first.own_data(), 7);
        } else {
            assert_eq!(signalled.get(), 0);
            assert_blames(waited, ErrorKind::PeerDied, 1);
        }
    });
}

#[test]
fn data_on_the_board_stays_until_all_have_read_it() {
    all_run::<2>(2, |rank| (1..=3).for_each(|turn| rank.sum::<1>(turn).unwrap()));
}

#[test]
fn pieces_in_the_scratch_stay_until_all_have_read_them() {
    // There are five pieces, and the last overwrites the first.
    all_run_after::<2>(map_scratch, 2, |rank| rank.sum::<10>(1).unwrap());
}

#[test]
fn a_reduction_that_is_shared_out_reaches_all() {
    all_run_after::<3>(map_scratch, 1, |rank| rank.sum::<10>(1).unwrap());
}

#[test]
fn ranks_that_disagree_about_a_length_both_fail_and_go_on() {
    all_run::<2>(2, |rank| {
        let failed = if rank.group.rank() == 0 { rank.sum::<1>(1) } else { rank.sum::<2>(1) };
        assert_eq!(kind(failed), ErrorKind::InvalidInput);
        rank.sum::<1>(2).unwrap();
    });
}

#[test]
fn a_rank_that_leaves_after_its_first_long_collective_fails_nobody() {
    check(1, || {
        let [mut first, mut second] = ranks();
        let leaving = model::spawn(move || second.sum::<2>(1).unwrap());
        first.sum::<2>(1).unwrap();
        leaving.join();
    });
}

#[test]
fn a_rank_that_is_killed_in_a_collective_is_named() {
    check(1, || {
        let [mut first, mut second] = ranks();
        let doomed = model::spawn_mortal(move || (second.sum::<3>(1).unwrap(), second));
        let summed = first.sum::<3>(1);
        if doomed.join().is_some() {
            summed.unwrap();
        } else if summed.is_err() {
            assert_blames(summed, ErrorKind::PeerDied, 1);
        }
    });
}

#[test]
fn a_reduction_in_place_is_whole_before_any_rank_returns() {
    all_run::<2>(2, |rank| {
        let own = rank.group.rank();
        rank.group.put(own, rank.data, &[3 + own as u64]).unwrap();
        rank.group.all_reduce_sym(rank.data, Reduce::Sum).unwrap();
        assert_eq!(rank.own_data(), 7);
    });
}

#[test]
fn a_rank_that_is_killed_in_a_split_is_named_with_no_timeout() {
    check(0, || {
        let [mut first, mut second] = ranks_after(map_scratch);
        let doomed = model::spawn_mortal(move || (second.group.split(0, 0).unwrap(), second));
        let team = first.group.split(0, 1);
        if doomed.join().is_some() {
            assert_eq!(team.unwrap().rank(), 1);
        } else if team.is_err() {
            assert_blames(team, ErrorKind::PeerDied, 1);
        }
    });
}

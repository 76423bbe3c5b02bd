//! The collectives that move blocks: every path, and the lengths at which one gives way to the next.

use fastbox::{Config, Engine, Group, Result};

use crate::common::Process;
use crate::{everywhere, part, patient};

/// What `from` has for `to`. No two pieces of any block are alike.
fn block(from: usize, to: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|at| (at + 7 * from + 31 * to + len) as u8).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

fn blocks(size: usize, block: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    (0..size).map(block).collect::<Vec<_>>().concat()
}

/// Runs a collective that fills a slice, and checks what it leaves there.
#[track_caller]
fn fills(expected: Vec<u8>, call: impl FnOnce(&mut [u8]) -> Result<()>) {
    let mut into = vec![0xee; expected.len()];
    call(&mut into).unwrap();
    assert!(into == expected, "wrong bytes among {}", expected.len());
}

fn move_blocks_of(group: &mut Group, len: usize) {
    let (rank, size, root) = (group.rank(), group.size(), len % group.size());
    let at_root = |bytes| if rank == root { bytes } else { Vec::new() };
    let (mine, all) = (block(rank, 0, len), blocks(size, |from| block(from, 0, len)));
    fills(block(root, 0, len), |data| {
        data.copy_from_slice(&mine);
        group.broadcast(root, data)
    });
    fills(all.clone(), |into| group.all_gather(&mine, into));
    fills(at_root(all.clone()), |into| group.gather(root, &mine, into));
    fills(mine, |into| group.scatter(root, &at_root(all), into));
    let sent = blocks(size, |to| block(rank, to, len));
    fills(blocks(size, |from| block(from, rank, len)), |into| group.all_to_all(&sent, into));
}

/// Each of these lengths, and those next to it.
pub fn around(lengths: &[usize]) -> impl Iterator<Item = usize> {
    lengths.iter().flat_map(|&len| len - 1..=len + 1)
}

#[test]
fn one_rank_keeps_its_own_blocks() {
    everywhere(1, &patient(), |group| {
        around(&[1, 96, 100_000]).for_each(|len| move_blocks_of(group, len));
    });
}

#[test]
fn two_ranks_move_blocks_of_every_length() {
    everywhere(2, &patient(), |group| {
        let thresholds = [1, 32, 96, 2 << 10, 16 << 10, 64 << 10, 512 << 10, 3 << 20];
        around(&thresholds).for_each(|len| move_blocks_of(group, len));
    });
}

#[test]
fn results_that_bypass_the_cache_are_whole() {
    everywhere(2, &patient(), |group| move_blocks_of(group, (17 << 20) + 3));
}

#[test]
fn five_ranks_move_blocks_of_every_length() {
    everywhere(5, &patient(), |group| {
        around(&[1, 24, 96, 40 << 10, 640 << 10]).for_each(|len| move_blocks_of(group, len));
    });
}

#[test]
fn sixteen_ranks_move_blocks() {
    everywhere(16, &patient(), |group| {
        [0, 6, 7, 97, 5000, 140_001].into_iter().for_each(|len| move_blocks_of(group, len));
    });
}

#[test]
fn the_scratch_is_used_round_and_round() {
    everywhere(3, &patient(), |group| {
        (0..150).for_each(|turn| move_blocks_of(group, [9000 + turn, 8, 30_000][turn % 3]));
    });
}

#[test]
fn counts_may_differ_by_rank() {
    everywhere(4, &patient(), |group| {
        let (rank, root) = (group.rank(), 2);
        for counts in [[0; 4], [1, 0, 3, 2], [0, 97, 0, 1], [300_000, 5, 0, 70_000]] {
            let mine = block(rank, 0, counts[rank]);
            let all = blocks(4, |from| block(from, 0, counts[from]));
            let at_root = if rank == root { all.clone() } else { Vec::new() };
            fills(all, |into| group.all_gather_varying(&mine, into, &counts));
            fills(at_root.clone(), |into| group.gather_varying(root, &mine, into, &counts));
            fills(mine, |into| group.scatter_varying(root, &at_root, into, &counts));

            // Rank 3 sends nothing, so it cannot tell the longest block from its own.
            let count = |from: usize, to: usize| counts[(from + 2 * to) % 4] * (3 - from) / 3;
            let sent = blocks(4, |to| block(rank, to, count(rank, to)));
            let ranks = [0, 1, 2, 3];
            let (out, back) = (ranks.map(|to| count(rank, to)), ranks.map(|it| count(it, rank)));
            fills(blocks(4, |from| block(from, rank, count(from, rank))), |into| {
                group.all_to_all_varying(&sent, into, &out, &back)
            });
        }
    });
}

#[test]
fn elements_of_any_size_move_whole() {
    everywhere(3, &patient(), |group| {
        let mine = |rank: usize| vec![[rank as u16, 7, 9]; 20_000];
        let mut all = vec![[0; 3]; 60_000];
        group.all_gather(&mine(group.rank()), &mut all).unwrap();
        assert!(all == [mine(0), mine(1), mine(2)].concat());
        group.all_to_all(&[(); 6], &mut [(); 6]).unwrap();
    });
}

fn move_in_place(config: &Config) {
    everywhere(3, config, |group| {
        let rank = group.rank();
        let (shared, private) =
            (group.alloc(70_000).unwrap(), group.expose(vec![0; 70_000]).unwrap());
        for (whole, len) in
            [0, 1, 20_001].into_iter().flat_map(|len| [(shared, len), (private, len)])
        {
            let sym = whole.slice(5..5 + 3 * len);
            let mut run = |before: Vec<u8>, after, call: &dyn Fn(&mut Group) -> Result<()>| {
                group.put(rank, sym, &before).unwrap();
                fills(after, |into| call(group).and_then(|()| group.get(rank, sym, into)));
            };
            let sent = |from| blocks(3, |to| block(from, to, len));
            run(sent(rank), sent(1), &|group| group.broadcast_sym(1, sym));
            run(sent(rank), blocks(3, |it| block(it, it, len)), &|group| group.all_gather_sym(sym));
            run(sent(rank), blocks(3, |it| block(it, rank, len)), &|group| {
                group.all_to_all_sym(sym)
            });
        }
    });
}

#[test]
fn blocks_move_in_place() {
    move_in_place(&patient());
}

#[test]
fn blocks_move_in_place_where_their_owners_must_help() {
    move_in_place(&patient().keys_on_first_use(true).engine(Engine::Plain));
}

#[test]
fn a_rank_that_returns_may_exit_at_once() {
    // With no goodbye, and in the very call that makes the scratch.
    let sender = part("sender", &patient(), |mut group| {
        group.gather(0, &block(group.rank(), 0, 5000), &mut []).unwrap();
        std::process::exit(0);
    });
    for _ in 0..10 {
        let (mut group, others) = sender.lead(4, &patient());
        let all = blocks(4, |from| block(from, 0, 5000));
        fills(all, |into| group.gather(0, &block(0, 0, 5000), into));
        others.into_iter().for_each(Process::succeeds);
    }
}

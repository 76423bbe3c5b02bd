//! The data of one operation of a group. Any rank can compute what any other contributes.

use fastbox::Group;
use fastrand::Rng;

use crate::stress::contents::Contents;
use crate::stress::failure::{Kind, fail};
use crate::stress::roster::MAX_RANKS;
use crate::stress::worker::Worker;

pub struct Trial<'a> {
    pub worker: &'a Worker,
    pub rank: usize,
    pub size: usize,
    pub root: usize,
    /// The bytes in one block.
    pub len: usize,
    salt: u64,
}

impl<'a> Trial<'a> {
    /// The lengths make data ride with the barrier, pass in one piece, or pass in several.
    pub fn pick(worker: &'a Worker, group: &Group, rng: &mut Rng) -> Self {
        let (rank, size) = (group.rank(), group.size());
        let longest = match rng.u8(..64) {
            0..32 => 128,
            32..56 => 8 << 10,
            56..63 => 256 << 10,
            _ => 3 << 20,
        };
        let (root, len, salt) = (rng.usize(..size), rng.usize(..=longest), rng.u64(..));
        Self { worker, rank, size, root, len, salt }
    }

    /// The block that the rank `from` has for the rank `to`.
    pub fn block(&self, from: usize, to: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        Contents { salt: self.salt, number: (from * MAX_RANKS + to) as u64 }.write(&mut bytes);
        bytes
    }

    /// The blocks that the rank `from` has for all ranks, side by side.
    pub fn blocks_from(&self, from: usize) -> Vec<u8> {
        (0..self.size).map(|to| self.block(from, to)).collect::<Vec<_>>().concat()
    }

    /// The blocks that all ranks have for the rank `to`, side by side.
    pub fn blocks_to(&self, to: usize) -> Vec<u8> {
        (0..self.size).map(|from| self.block(from, to)).collect::<Vec<_>>().concat()
    }

    /// What the rank `from` contributes to a sum.
    pub fn terms(&self, from: usize) -> Vec<u64> {
        self.block(from, 0).as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
    }

    /// The sums of the terms of the first `ranks` ranks.
    pub fn sums(&self, ranks: usize) -> Vec<u64> {
        let mut sums = self.terms(0);
        for rank in 1..ranks {
            for (sum, term) in sums.iter_mut().zip(self.terms(rank)) {
                *sum = sum.wrapping_add(term);
            }
        }
        sums
    }

    pub fn check<T: PartialEq>(&self, call: &str, result: &[T], right: &[T]) {
        if result != right {
            let Self { rank, size, .. } = self;
            let first = result.iter().zip(right).take_while(|(got, due)| got == due).count();
            let place = format!("on rank {rank} of {size}, at element {first} of {}", right.len());
            fail(Kind::Torn, format_args!("the result of a group's {call} is wrong {place}"));
        }
        self.worker.counters().messages.add(1);
        self.worker.counters().bytes.add(size_of_val(result) as u64);
    }
}

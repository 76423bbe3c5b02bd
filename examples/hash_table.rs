//! A hash table of counters that is spread over the ranks, and built on atomics alone. Every rank
//! counts keys in every other's part, with no lock and no help from the owner.
//!
//!     fastbox run -n 4 target/release/examples/hash_table [KEYS]

use std::error::Error;
use std::num::NonZeroU64;

use fastbox::{Group, Op, Sym};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Open addressing over the slots of all ranks. A slot whose key is zero is free.
struct Table {
    keys: Sym<u64>,
    counts: Sym<u64>,
}

impl Table {
    /// All ranks must call this together.
    fn new(group: &mut Group, slots: usize) -> Result<Self> {
        let per_rank = slots.div_ceil(group.size()).max(1);
        Ok(Self { keys: group.alloc(per_rank)?, counts: group.alloc(per_rank)? })
    }

    /// Yields every slot as a rank and an index, starting with the one that the key hashes to.
    fn probe(&self, ranks: usize, key: NonZeroU64) -> impl Iterator<Item = (usize, usize)> {
        let (per_rank, slots) = (self.keys.len(), self.keys.len() * ranks);
        let home = (key.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % slots;
        (home..slots).chain(0..home).map(move |slot| (slot / per_rank, slot % per_rank))
    }

    /// Returns whether the key is new. Of ranks that race to add it, exactly one gets `true`.
    fn add(&self, group: &mut Group, key: NonZeroU64, count: u64) -> Result<bool> {
        for (rank, index) in self.probe(group.size(), key) {
            let claim = Op::CompareSwap { expected: 0, new: key.get() };
            let found = group.atomic(rank, self.keys.at(index), claim)?;
            if found == 0 || found == key.get() {
                group.atomic(rank, self.counts.at(index), Op::Add(count))?;
                return Ok(found == 0);
            }
        }
        Err("the table is full".into())
    }

    fn count(&self, group: &mut Group, key: NonZeroU64) -> Result<u64> {
        for (rank, index) in self.probe(group.size(), key) {
            match group.atomic(rank, self.keys.at(index), Op::Load)? {
                0 => break,
                found if found != key.get() => {}
                _ => return Ok(group.atomic(rank, self.counts.at(index), Op::Load)?),
            }
        }
        Ok(0)
    }
}

fn main() -> Result<()> {
    let keys: usize = std::env::args().nth(1).map_or(Ok(100_000), |keys| keys.parse())?;
    let squares = || (1..=keys as u64).filter_map(|root| NonZeroU64::new(root * root));
    let mut group = Group::from_env()?;
    let table = Table::new(&mut group, 2 * keys)?;
    let distinct = group.alloc::<u64>(1)?;

    // All ranks add the same keys at the same time.
    let mut new = 0;
    for key in squares() {
        new += u64::from(table.add(&mut group, key, 1)?);
    }
    group.atomic(0, distinct, Op::Add(new))?;
    group.barrier()?;

    if group.rank() == 0 {
        let counts = squares().map(|key| table.count(&mut group, key));
        let total: u64 = counts.sum::<Result<_>>()?;
        println!("{} keys, counted {total} times", group.atomic(0, distinct, Op::Load)?);
    }
    // No rank may exit while rank 0 still reads its part of the table.
    Ok(group.barrier()?)
}

//! Puts, gets, signals and collectives on the symmetric heap.

use fastbox::{Group, Op, Reduce, Result, Sym};
use fastrand::Rng;

use super::trial::Trial;

pub fn exercise(trial: &Trial, group: &mut Group, rng: &mut Rng) -> Result<()> {
    match rng.u8(..6) {
        0 => all_reduce_in_place(trial, group),
        1 => all_to_all_in_place(trial, group),
        2 => {
            // Exposed memory is private, so the engine reaches it, or else its owner's help.
            let data = group.expose(vec![0; trial.len])?;
            put_and_get(trial, group, data)
        }
        _ => {
            let data = group.alloc(trial.len)?;
            put_and_get(trial, group, data)
        }
    }
}

/// Each rank puts a block into the next, and then gets the one that the root was given.
fn put_and_get(trial: &Trial, group: &mut Group, data: Sym<u8>) -> Result<()> {
    let &Trial { rank, size, root, .. } = trial;
    let (next, signal) = ((rank + 1) % size, group.alloc::<u64>(1)?);
    let given_to = |rank| trial.block((rank + size - 1) % size, rank);
    let mut bytes = vec![0; trial.len];

    group.put_signal(next, data, &given_to(next), signal, Op::Add(1))?;
    let count = group.wait_until(signal, |count| count > 0)?;
    trial.check("signal", &[count], &[1]);
    group.get(rank, data, &mut bytes)?;
    trial.check("put", &bytes, &given_to(rank));

    group.barrier()?;
    group.get(root, data, &mut bytes)?;
    trial.check("get", &bytes, &given_to(root));
    group.free(signal)?;
    group.free(data)
}

fn all_reduce_in_place(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut words = trial.terms(trial.rank);
    let data = group.alloc(words.len())?;
    group.put(trial.rank, data, &words)?;
    group.all_reduce_sym(data, Reduce::Sum)?;
    group.get(trial.rank, data, &mut words)?;
    trial.check("all_reduce_sym", &words, &trial.sums(trial.size));
    group.free(data)
}

fn all_to_all_in_place(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut bytes = trial.blocks_from(trial.rank);
    let data = group.alloc(bytes.len())?;
    group.put(trial.rank, data, &bytes)?;
    group.all_to_all_sym(data)?;
    group.get(trial.rank, data, &mut bytes)?;
    trial.check("all_to_all_sym", &bytes, &trial.blocks_to(trial.rank));
    group.free(data)
}

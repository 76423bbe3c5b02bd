//! The collectives on slices.

use fastbox::{Group, Reduce, Result};
use fastrand::Rng;

use super::trial::Trial;
use crate::stress::bug::Bug;

pub fn exercise(trial: &Trial, group: &mut Group, rng: &mut Rng) -> Result<()> {
    let calls = [
        broadcast,
        all_gather,
        gather,
        scatter,
        all_to_all,
        all_reduce,
        reduce,
        scan,
        reduce_scatter,
    ];
    calls[rng.usize(..calls.len())](trial, group)
}

fn broadcast(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut data = trial.block(trial.rank, 0);
    group.broadcast(trial.root, &mut data)?;
    trial.check("broadcast", &data, &trial.block(trial.root, 0));
    Ok(())
}

fn all_gather(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut all = vec![0; trial.size * trial.len];
    group.all_gather(&trial.block(trial.rank, 0), &mut all)?;
    trial.check("all_gather", &all, &trial.blocks_to(0));
    Ok(())
}

fn gather(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut all = vec![0; trial.size * trial.len];
    group.gather(trial.root, &trial.block(trial.rank, 0), &mut all)?;
    if trial.rank == trial.root {
        trial.check("gather", &all, &trial.blocks_to(0));
    }
    Ok(())
}

fn scatter(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut mine = vec![0; trial.len];
    group.scatter(trial.root, &trial.blocks_from(trial.rank), &mut mine)?;
    trial.check("scatter", &mine, &trial.block(trial.root, trial.rank));
    Ok(())
}

fn all_to_all(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut into = vec![0; trial.size * trial.len];
    group.all_to_all(&trial.blocks_from(trial.rank), &mut into)?;
    trial.check("all_to_all", &into, &trial.blocks_to(trial.rank));
    Ok(())
}

fn all_reduce(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut data = trial.terms(trial.rank);
    if let (Some(Bug::TornCollective), Some(last)) = (trial.worker.bug(), data.last_mut()) {
        *last ^= 1;
    }
    group.all_reduce(&mut data, Reduce::Sum)?;
    trial.check("all_reduce", &data, &trial.sums(trial.size));
    Ok(())
}

fn reduce(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut data = trial.terms(trial.rank);
    group.reduce(trial.root, &mut data, Reduce::Sum)?;
    if trial.rank == trial.root {
        trial.check("reduce", &data, &trial.sums(trial.size));
    }
    Ok(())
}

fn scan(trial: &Trial, group: &mut Group) -> Result<()> {
    let mut data = trial.terms(trial.rank);
    group.scan(&mut data, Reduce::Sum)?;
    trial.check("scan", &data, &trial.sums(trial.rank + 1));
    Ok(())
}

fn reduce_scatter(trial: &Trial, group: &mut Group) -> Result<()> {
    let terms = trial.terms(trial.rank);
    let share = terms.len() / trial.size;
    let mut mine = vec![0; share];
    group.reduce_scatter(&terms[..share * trial.size], &mut mine, Reduce::Sum)?;
    trial.check("reduce_scatter", &mine, &trial.sums(trial.size)[share * trial.rank..][..share]);
    Ok(())
}

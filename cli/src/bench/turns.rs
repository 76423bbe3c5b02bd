//! Contestants timed in turns, so that whatever the machine does meanwhile hits them all alike.
//!
//! A host may move the cores apart at any time, which multiplies every figure. So each sample has
//! the floor measured on both sides of it, and only those at the commonest floor count.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::side::Side;

const FLOOR_TIME: Duration = Duration::from_micros(50);
/// Floors within this factor of each other are the same placement of the cores.
const SAME_FLOOR: f64 = 1.3;
/// Samples that make a median.
const ENOUGH: usize = 3;

#[derive(Clone, Copy)]
pub struct Plan {
    pub rounds: usize,
    /// About how long one contestant runs in one round.
    pub sample: Duration,
}

/// What to run now. Both sides are told the same.
#[derive(Clone, Copy)]
pub struct Turn {
    pub contestant: usize,
    pub repetitions: usize,
    /// False for a warm-up.
    pub counts: bool,
}

/// Only the first side's means anything.
pub struct Outcome {
    /// For each contestant, the median ns per repetition.
    pub nanos: Vec<f64>,
    /// For each contestant, which of its turns that count were at the floor.
    pub kept: Vec<Vec<usize>>,
    pub floor: f64,
}

struct Sample {
    nanos: f64,
    floors: [f64; 2],
}

impl Sample {
    fn is_at(&self, floor: f64) -> bool {
        self.floors.iter().all(|own| (floor / SAME_FLOOR..=floor * SAME_FLOOR).contains(own))
    }
}

pub fn in_turns(
    side: &mut Side,
    plan: Plan,
    contestants: usize,
    run: &mut dyn FnMut(&mut Side, Turn) -> Result<()>,
) -> Result<Outcome> {
    let trips = fitting(side, FLOOR_TIME, |side, trips| side.floor(trips as u32).map(drop))? as u32;
    let mut turns = Vec::new();
    for contestant in 0..contestants {
        let repetitions = fitting(side, plan.sample, |side, repetitions| {
            run(side, Turn { contestant, repetitions, counts: false })
        })?;
        turns.push(Turn { contestant, repetitions, counts: true });
    }
    let mut samples: Vec<Vec<Sample>> = turns.iter().map(|_| Vec::new()).collect();
    let mut floor = f64::NAN;
    // In as many rounds again, those that missed the commonest floor catch up.
    for round in 0..2 * plan.rounds {
        if round == plan.rounds {
            floor = commonest_floor(&samples);
        }
        for (&turn, own) in turns.iter().zip(&mut samples) {
            let is_behind = || own.iter().filter(|sample| sample.is_at(floor)).count() < ENOUGH;
            if round >= plan.rounds && side.agree(is_behind().into())? == 0 {
                continue;
            }
            run(side, Turn { repetitions: turn.repetitions.div_ceil(4), counts: false, ..turn })?;
            side.barrier()?;
            let before = side.floor(trips)?;
            let elapsed = timed(side, |side| run(side, turn))?;
            let nanos = elapsed.as_nanos() as f64 / turn.repetitions as f64;
            own.push(Sample { nanos, floors: [before, side.floor(trips)?] });
        }
    }
    Ok(summarize(&samples, floor))
}

/// Until both sides are done.
fn timed(side: &mut Side, run: impl FnOnce(&mut Side) -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    run(side)?;
    side.floor(1)?;
    Ok(start.elapsed())
}

/// How many repetitions take about `target`.
fn fitting(
    side: &mut Side,
    target: Duration,
    mut run: impl FnMut(&mut Side, usize) -> Result<()>,
) -> Result<usize> {
    let (mut repetitions, mut long_runs) = (1, 0);
    loop {
        let elapsed = timed(side, |side| run(side, repetitions))?.as_nanos() as u64;
        let share = side.agree(elapsed)?.max(1) as f64 / target.as_nanos() as f64;
        // One long run may have been page faults, or another program's turn on the core.
        long_runs = if share > 0.25 { long_runs + 1 } else { 0 };
        match long_runs {
            0 => repetitions *= 4,
            1 | 2 => {}
            _ => return Ok((repetitions as f64 / share).ceil() as usize),
        }
    }
}

fn commonest_floor(samples: &[Vec<Sample>]) -> f64 {
    let all = || samples.iter().flatten();
    let at = |floor: f64| all().filter(move |sample| sample.is_at(floor));
    let floors = all().map(|sample| sample.floors[0]);
    let floor = floors.max_by_key(|&floor| at(floor).count()).unwrap_or(f64::NAN);
    median(at(floor).map(|sample| sample.floors[0]).chain([floor]).collect())
}

fn summarize(samples: &[Vec<Sample>], floor: f64) -> Outcome {
    let (mut nanos, mut kept) = (Vec::new(), Vec::new());
    for own in samples {
        let mut indices: Vec<_> = (0..own.len()).filter(|&index| own[index].is_at(floor)).collect();
        if indices.is_empty() {
            indices.extend(0..own.len());
        }
        nanos.push(median(indices.iter().map(|&index| own[index].nanos).collect()));
        kept.push(indices);
    }
    Outcome { nanos, kept, floor }
}

/// Not a number if there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

//! Times several contestants, which are the variants to be compared, in turns. Any disturbance of the
//! machine then affects them all alike.
//!
//! The host of a virtual machine may move its cores apart at any time, which multiplies every figure.
//! So the floor, which is the latency of one cache line between the two cores, is measured before
//! and after each sample. Only the samples that were taken at the most common floor are used.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::side::Side;

/// How long each measurement of the floor takes.
const FLOOR_TIME: Duration = Duration::from_micros(50);
/// Floors within this factor of each other are taken to mean that the cores have not moved.
const SAME_FLOOR: f64 = 1.3;
/// A contestant with fewer usable samples than this gets extra rounds.
const MIN_SAMPLES: usize = 3;

#[derive(Clone, Copy)]
pub struct Plan {
    pub rounds: usize,
    /// About how long one contestant runs in one round.
    pub sample: Duration,
}

/// One run of one contestant. Both processes are given the same turns.
#[derive(Clone, Copy)]
pub struct Turn {
    pub contestant: usize,
    pub repetitions: usize,
    /// A warm-up is not a sample, and its time is not recorded.
    pub is_warm_up: bool,
}

/// The results. They are valid only in the first process.
pub struct Outcome {
    /// For each contestant, the median ns per repetition.
    pub nanos: Vec<f64>,
    /// For each contestant, the indices of the samples that were used.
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
    let trips =
        calibrate(side, FLOOR_TIME, |side, trips| side.floor(trips as u32).map(drop))? as u32;
    let mut turns = Vec::new();
    for contestant in 0..contestants {
        let repetitions = calibrate(side, plan.sample, |side, repetitions| {
            run(side, Turn { contestant, repetitions, is_warm_up: true })
        })?;
        turns.push(Turn { contestant, repetitions, is_warm_up: false });
    }
    let mut samples: Vec<Vec<Sample>> = turns.iter().map(|_| Vec::new()).collect();
    let mut floor = f64::NAN;
    // The second half of the rounds runs only contestants with too few samples at the common floor.
    for round in 0..2 * plan.rounds {
        if round == plan.rounds {
            floor = commonest_floor(&samples);
        }
        for (&turn, own) in turns.iter().zip(&mut samples) {
            let is_behind =
                || own.iter().filter(|sample| sample.is_at(floor)).count() < MIN_SAMPLES;
            if round >= plan.rounds && side.broadcast(is_behind().into())? == 0 {
                continue;
            }
            run(
                side,
                Turn { repetitions: turn.repetitions.div_ceil(4), is_warm_up: true, ..turn },
            )?;
            side.barrier()?;
            let before = side.floor(trips)?;
            let elapsed = timed(side, |side| run(side, turn))?;
            let nanos = elapsed.as_nanos() as f64 / turn.repetitions as f64;
            own.push(Sample { nanos, floors: [before, side.floor(trips)?] });
        }
    }
    Ok(summarize(&samples, floor))
}

/// Returns the time until both processes have finished `run`.
fn timed(side: &mut Side, run: impl FnOnce(&mut Side) -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    run(side)?;
    side.floor(1)?;
    Ok(start.elapsed())
}

/// Finds how many repetitions take about `target`.
fn calibrate(
    side: &mut Side,
    target: Duration,
    mut run: impl FnMut(&mut Side, usize) -> Result<()>,
) -> Result<usize> {
    let (mut repetitions, mut long_runs) = (1, 0);
    loop {
        let elapsed = timed(side, |side| run(side, repetitions))?.as_nanos() as u64;
        let share = side.broadcast(elapsed)?.max(1) as f64 / target.as_nanos() as f64;
        // Three long runs in a row are needed, since one may be due to page faults or preemption.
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

/// Returns NaN if there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

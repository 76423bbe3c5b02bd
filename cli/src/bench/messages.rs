//! Latency and throughput by size, of a link and of a Unix socket.

use anyhow::Result;
use fastbox::Link;
use indicatif::ProgressBar;
use serde::Serialize;

use super::side::Side;
use super::turns::{Plan, in_turns};
use super::work::{Buffers, latency_quantile};

#[derive(Serialize)]
pub struct Row {
    pub bytes: usize,
    pub fastbox: Figures,
    pub socket: Figures,
}

/// Latencies are half a round trip. A percentile is `None` if there were too few round trips for it.
#[derive(Serialize)]
pub struct Figures {
    pub round_trips: usize,
    pub median_ns: f64,
    pub p99_ns: Option<f64>,
    pub p999_ns: Option<f64>,
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
}

/// Each size is timed four ways: one-way on the link and on the socket, and round trips on each.
pub const CONTESTANTS: usize = 4;

/// Returns a row for each of `sizes`, which must be sorted, and the latency between the two cores.
pub fn measure(
    side: &mut Side,
    plan: Plan,
    mut link: Link,
    sizes: &[usize],
    progress: &ProgressBar,
) -> Result<(Vec<Row>, f64)> {
    let (mut socket, mut buffers) = (side.socket()?, Buffers::new(side, sizes[sizes.len() - 1]));
    let mut round_trips = vec![Vec::new(); sizes.len() * CONTESTANTS];
    let outcome = in_turns(side, plan, round_trips.len(), &mut |_, turn| {
        let (mut work, count) =
            (buffers.work(sizes[turn.contestant / CONTESTANTS], 0), turn.repetitions);
        let times = &mut round_trips[turn.contestant];
        if turn.is_warm_up && turn.contestant == 0 {
            progress.set_position(times.len().min(plan.rounds) as u64);
        }
        let timed = match turn.contestant % CONTESTANTS {
            0 => work.stream(&mut link, count).map(|()| Vec::new()),
            1 => work.stream(&mut socket, count).map(|()| Vec::new()),
            2 => work.timed_pingpong(&mut link, count),
            _ => work.timed_pingpong(&mut socket, count),
        }?;
        times.extend((!turn.is_warm_up).then_some(timed));
        Ok(())
    })?;
    let figures = |bytes: usize, flood: usize| {
        let kept = outcome.kept[flood + 2].iter().flat_map(|&turn| &round_trips[flood + 2][turn]);
        let mut times: Vec<u64> = kept.copied().collect();
        times.sort_unstable();
        let messages_per_second = 1e9 / outcome.nanos[flood];
        Figures {
            round_trips: times.len(),
            median_ns: times.get(times.len() / 2).map_or(f64::NAN, |&nanos| nanos as f64 / 2.0),
            p99_ns: latency_quantile(&times, 100),
            p999_ns: latency_quantile(&times, 1000),
            messages_per_second,
            bytes_per_second: messages_per_second * bytes as f64,
        }
    };
    let rows = sizes.iter().zip((0..).step_by(CONTESTANTS)).map(|(&bytes, first)| Row {
        bytes,
        fastbox: figures(bytes, first),
        socket: figures(bytes, first + 1),
    });
    Ok((rows.collect(), outcome.floor))
}

//! Latency and throughput at one size, of a link and of a Unix socket.

use std::os::unix::net::UnixStream;

use anyhow::Result;
use fastbox::Link;
use serde::Serialize;

use super::side::Side;
use super::turns::{Plan, in_turns};
use super::work::{Desk, latency_quantile};

#[derive(Serialize)]
pub struct Row {
    pub bytes: usize,
    /// The floor while this row was measured.
    pub floor_ns: f64,
    pub fastbox: Figures,
    pub socket: Figures,
}

/// Latencies are half a round trip. A tail is missing where there were too few to show it.
#[derive(Serialize)]
pub struct Figures {
    pub round_trips: usize,
    pub median_ns: f64,
    pub p99_ns: Option<f64>,
    pub p999_ns: Option<f64>,
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
}

pub const CONTESTANTS: usize = 4;

pub fn measure(
    side: &mut Side,
    plan: Plan,
    link: &mut Link,
    socket: &mut UnixStream,
    bytes: usize,
) -> Result<Row> {
    let mut desk = Desk::new(side, bytes);
    let mut work = desk.work(bytes, 0);
    let [mut on_link, mut on_socket] = [Vec::new(), Vec::new()];
    let outcome = in_turns(side, plan, CONTESTANTS, &mut |_, turn| {
        let count = turn.repetitions;
        match (turn.contestant, turn.counts) {
            (0, _) => work.stream(link, count),
            (1, _) => work.stream(socket, count),
            (2, true) => work.timed_pingpong(link, count, &mut on_link),
            (2, false) => work.pingpong(link, count),
            (_, true) => work.timed_pingpong(socket, count, &mut on_socket),
            (_, false) => work.pingpong(socket, count),
        }
    })?;
    let figures = |mut times: Vec<u64>, nanos_per_message: f64| {
        times.sort_unstable();
        Figures {
            round_trips: times.len(),
            median_ns: latency_quantile(&times, 2).unwrap_or(f64::NAN),
            p99_ns: latency_quantile(&times, 100),
            p999_ns: latency_quantile(&times, 1000),
            messages_per_second: 1e9 / nanos_per_message,
            bytes_per_second: 1e9 / nanos_per_message * bytes as f64,
        }
    };
    Ok(Row {
        bytes,
        floor_ns: outcome.floor,
        fastbox: figures(on_link, outcome.nanos[0]),
        socket: figures(on_socket, outcome.nanos[1]),
    })
}

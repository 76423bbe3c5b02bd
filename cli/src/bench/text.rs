//! Prints the report as tables.

use std::io::{self, Write};

use super::messages::Figures;
use super::one_sided::Barrier;
use super::report::Report;
use crate::table::Table;
use crate::units;

fn lead(ratio: f64) -> String {
    format!("{ratio:.1}x")
}

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    writeln!(out, "fastbox {}: {}", report.version, report.setting())?;
    if !report.shared_core {
        let floor = units::time(report.floor_ns);
        writeln!(out, "The floor is {floor}: one cache line from core to core.")?;
    }

    let heads = ["size", "median", "p99", "p99.9", "socket", "p99", "p99.9", "lead"];
    let mut latency = Table::new("Latency, half a round trip, beside a Unix socket", &heads);
    let heads = ["size", "messages/s", "bandwidth", "socket", "bandwidth", "lead"];
    let mut flood = Table::new("Throughput of a one-way flood", &heads);
    for row in &report.messages {
        let (size, both) = (units::size(row.bytes), [&row.fastbox, &row.socket]);
        let times = |of: &Figures| {
            [Some(of.median_ns), of.p99_ns, of.p999_ns].map(|ns| ns.map_or("-".into(), units::time))
        };
        let ratio = row.socket.median_ns / row.fastbox.median_ns;
        latency.row(&size, both.into_iter().flat_map(times).chain([lead(ratio)]));
        let rates = |of: &Figures| {
            [units::count(of.messages_per_second), units::bandwidth(of.bytes_per_second)]
        };
        let ratio = row.fastbox.messages_per_second / row.socket.messages_per_second;
        flood.row(size, both.into_iter().flat_map(rates).chain([lead(ratio)]));
    }

    let title = "A peer's shared memory, beside the bare instruction or memcpy";
    let mut one_sided =
        Table::new(title, &["operation", "size", "region", "symmetric heap", "bare"]);
    for row in &report.one_sided {
        let times = [row.region_ns, row.heap_ns, row.bare_ns].map(units::time);
        one_sided.row(row.operation, [units::size(row.bytes)].into_iter().chain(times));
    }
    let Barrier { ns, floor_ns } = report.barrier;
    let (barrier, ratio, floor) = (units::time(ns), ns / floor_ns, units::time(floor_ns));
    writeln!(out, "{latency}{flood}{one_sided}")?;
    writeln!(out, "A barrier of two ranks takes {barrier}, {ratio:.1} times the floor of {floor}.")
}

//! The one-sided rows of `fastbox bench`, with ratios. `benches/mpi/one_sided.c` is their twin.

use anyhow::Result;

use crate::one_sided::{Barrier, Bench, ROWS};
use crate::side::Side;
use crate::table::Table;
use crate::{Options, ratio, units};

pub fn run(side: &mut Side, options: &Options) -> Result<String> {
    let (mut bench, plan, mut raw) = (Bench::new(side)?, options.plan(11, 2000), String::new());
    let heads = ["", "bare", "region", "extra", "ratio", "heap", "extra", "ratio"];
    let mut table = Table::new("One-sided operations on shared memory", &heads);
    for row in ROWS {
        let row = bench.measure(side, plan, row)?;
        let mut cells = vec![units::time(row.bare_ns)];
        for (name, nanos) in [("region", row.region_ns), ("heap", row.heap_ns)] {
            raw += &format!("{} {} fastbox-{name} {nanos:.2}\n", row.operation, row.bytes);
            cells.extend([nanos, nanos - row.bare_ns].map(units::time));
            cells.push(ratio(nanos, row.bare_ns));
        }
        table.row(format!("{} {}", row.operation, units::size(row.bytes)), cells);
    }
    let Barrier { ns, floor_ns } = bench.barrier(side, options.plan(51, 2000))?;
    raw += &format!("barrier 0 fastbox-heap {ns:.2}\n");
    let mut barrier = Table::new("A barrier", &["ranks", "floor", "barrier", "ratio"]);
    barrier.row("2", [units::time(floor_ns), units::time(ns), ratio(ns, floor_ns)]);
    Ok(if options.raw { raw } else { format!("{table}{barrier}") })
}

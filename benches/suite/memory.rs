//! The one-sided rows of `fastbox bench`, with ratios. `benches/mpi/one_sided.c` is their twin.

use anyhow::Result;

use crate::one_sided::{Bench, ROWS};
use crate::side::Side;
use crate::table::Table;
use crate::{Options, ratio, units};

pub fn run(side: &mut Side, options: &Options) -> Result<String> {
    let (mut bench, plan, mut raw) = (Bench::new(side)?, options.plan(11, 2000), String::new());
    let heads = ["", "bare", "region", "extra", "ratio"];
    let mut table = Table::new("One-sided operations on shared memory", &heads);
    for row in ROWS {
        let row = bench.measure(side, plan, row)?;
        let mut cells = vec![units::time(row.bare_ns)];
        for (name, nanos) in [("region", row.region_ns)] {
            raw += &format!("{} {} fastbox-{name} {nanos:.2}\n", row.operation, row.bytes);
            cells.extend([nanos, nanos - row.bare_ns].map(units::time));
            cells.push(ratio(nanos, row.bare_ns));
        }
        table.row(format!("{} {}", row.operation, units::size(row.bytes)), cells);
    }
    Ok(if options.raw { raw } else { table.to_string() })
}

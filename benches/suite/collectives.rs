//! Collectives among more ranks than cores. `benches/mpi/collectives.c` is the twin.

use std::time::Instant;

use anyhow::Result;
use fastbox::{Group, Reduce};

use crate::crowd::{RANKS, on_all_ranks};
use crate::table::Table;
use crate::turns::median;
use crate::work::read_all;
use crate::{Options, units};

/// The bytes that each rank has for each other, and room for those of all.
struct Buffers {
    mine: Vec<f32>,
    from: Vec<u8>,
    into: Vec<u8>,
}

/// One call, with the writing of its input and the reading of its result. The number counts calls.
type Call = fn(&mut Group, &mut Buffers, usize) -> fastbox::Result<()>;

const CALLS: [(&str, Call); 4] = [
    ("allreduce", |group, Buffers { mine, .. }, _| {
        mine.fill(1.0);
        group.all_reduce(mine, Reduce::Sum).map(|()| read_all(bytemuck::cast_slice(mine)))
    }),
    ("broadcast", |group, Buffers { mine, .. }, turn| {
        if group.rank() == turn % RANKS {
            mine.fill(1.0);
        }
        group.broadcast(turn % RANKS, mine).map(|()| read_all(bytemuck::cast_slice(mine)))
    }),
    ("allgather", |group, Buffers { from, into, .. }, _| {
        let mine = &mut from[..into.len() / RANKS];
        mine.fill(1);
        group.all_gather(mine, into).map(|()| read_all(into))
    }),
    ("alltoall", |group, Buffers { from, into, .. }, _| {
        from.fill(1);
        group.all_to_all(from, into).map(|()| read_all(into))
    }),
];

fn sample(group: &mut Group, call: Call, size: usize, buffers: &mut Buffers) -> Result<f64> {
    let repetitions = RANKS * (1 + 100_000 / (size + 10_000));
    group.barrier()?;
    let start = Instant::now();
    (0..repetitions).try_for_each(|turn| call(group, buffers, turn))?;
    group.barrier()?;
    Ok(start.elapsed().as_nanos() as f64 / repetitions as f64)
}

fn report(group: &mut Group, options: &Options) -> Result<String> {
    let title = format!("{RANKS} ranks: one call, with so many bytes from each rank to each");
    let (mut table, mut raw) = (Table::new(title, &["", "fastbox"]), String::new());
    for (name, call) in CALLS {
        for size in options.sizes(&[8, 1024, 64 << 10, 1 << 20]) {
            let (from, into) = (vec![0; size * RANKS], vec![0; size * RANKS]);
            let mut buffers = Buffers { mine: vec![0.0; size.div_ceil(4)], from, into };
            // The first sample only warms up.
            let samples =
                (0..=options.plan(3, 0).rounds).map(|_| sample(group, call, size, &mut buffers));
            let nanos = median(samples.collect::<Result<Vec<_>>>()?.split_off(1));
            raw += &format!("{name} {size} fastbox {nanos:.0}\n");
            table.row(format!("{name} {}", units::size(size)), [units::time(nanos)]);
        }
    }
    Ok(if options.raw { raw } else { table.to_string() })
}

pub fn run(options: &Options) -> Result<String> {
    let name = format!("fastbox-collectives-{}", std::process::id());
    on_all_ranks(RANKS, |rank| report(&mut Group::join(&name, rank, RANKS)?, options))
}

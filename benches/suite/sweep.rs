//! Many sizes, in search of cliffs: a size that takes clearly longer than a larger one.

use anyhow::Result;
use fastbox::Link;

use crate::side::Side;
use crate::table::Table;
use crate::turns::{Outcome, Plan, in_turns};
use crate::work::Buffers;
use crate::{Options, ratio, units};

const CLIFF: f64 = 1.15;
const SKEWS: [usize; 2] = [0, 3];

pub fn pingpong(side: &mut Side, options: &Options) -> Result<String> {
    sweep(side, options, true)
}

pub fn stream(side: &mut Side, options: &Options) -> Result<String> {
    sweep(side, options, false)
}

/// Powers of two with their neighbours, odd sizes between them, and both sides of each limit.
fn sizes(link: &Link) -> Vec<usize> {
    let limits = link.limits();
    let limits = [limits.inline(), limits.fastbox(), limits.in_place(), limits.fifo()];
    let mut sizes = vec![1, 3, 16 << 20];
    sizes.extend(limits.into_iter().flat_map(|limit| [limit, limit + 1]));
    sizes.extend((3..16).map(|shift| 8 * shift));
    for power in (3..24).map(|shift| 1 << shift) {
        sizes.extend([power, power * 3 / 2 + 1]);
        if power < 1 << 20 {
            sizes.extend([power - 1, power + 1, power * 5 / 4, power * 7 / 4 - 3]);
        }
    }
    sizes
}

fn sweep(side: &mut Side, options: &Options, is_round_trip: bool) -> Result<String> {
    let mut link = Link::from_socket(side.socket()?)?;
    let sizes = options.sizes(&sizes(&link));
    let mut buffers = Buffers::new(side, sizes[sizes.len() - 1]);
    let mut measure = |side: &mut Side, plan: Plan, cases: &[(usize, usize)]| -> Result<Outcome> {
        let mut outcome = in_turns(side, plan, cases.len(), &mut |_, turn| {
            let (size, skew) = cases[turn.contestant];
            match is_round_trip {
                true => buffers.work(size, skew).pingpong(&mut link, turn.repetitions),
                false => buffers.work(size, skew).stream(&mut link, turn.repetitions),
            }
        })?;
        outcome.nanos.iter_mut().for_each(|nanos| *nanos /= if is_round_trip { 2.0 } else { 1.0 });
        Ok(outcome)
    };

    let cases: Vec<_> =
        SKEWS.iter().flat_map(|&skew| sizes.iter().map(move |&size| (size, skew))).collect();
    let Outcome { nanos, floor, .. } = measure(side, options.plan(7, 700), &cases)?;
    let (aligned, unaligned) = nanos.split_at(sizes.len());
    let workload = if is_round_trip { "pingpong" } else { "stream" };
    let title = format!("Sweep, {workload}: ns per message at a floor of {floor:.0} ns");
    let mut all = Table::new(title, &["bytes", "aligned", "unaligned", "ratio", "bandwidth"]);
    for ((size, &aligned), &unaligned) in sizes.iter().zip(aligned).zip(unaligned) {
        let bandwidth = units::bandwidth(*size as f64 / aligned * 1e9);
        let times = [format!("{aligned:.1}"), format!("{unaligned:.1}")];
        all.row(size.to_string(), times.into_iter().chain([ratio(unaligned, aligned), bandwidth]));
    }

    // Among so many figures some are noise, so each suspect meets the larger size again, alone.
    let heads = ["buffers", "bytes", "ns", "larger", "ns", "ratio"];
    let (mut cliffs, mut found) = (Table::new(format!("Cliffs, {workload}"), &heads), 0);
    for (case, &(size, skew)) in cases.iter().enumerate() {
        let larger = case..(case + 1).next_multiple_of(sizes.len());
        let fastest = larger.min_by(|&a, &b| nanos[a].total_cmp(&nanos[b])).unwrap_or(case);
        let rival = if nanos[case] > CLIFF * nanos[fastest] { fastest } else { case };
        let rival = side.broadcast(rival as u64)? as usize;
        if rival == case {
            continue;
        }
        let again = measure(side, options.plan(11, 700), &[cases[case], cases[rival]])?.nanos;
        if again[0] > CLIFF * again[1] {
            found += 1;
            let cells = [(size, again[0]), (cases[rival].0, again[1])]
                .into_iter()
                .flat_map(|(size, nanos)| [size.to_string(), format!("{nanos:.1}")]);
            let buffers = if skew == 0 { "aligned" } else { "unaligned" };
            cliffs.row(buffers, cells.chain([ratio(again[0], again[1])]));
        }
    }
    Ok(if found == 0 { format!("{all}\nNo cliff.\n") } else { format!("{all}{cliffs}") })
}

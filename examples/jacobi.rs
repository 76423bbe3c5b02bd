//! Heat in a square plate, by Jacobi iteration. Each rank has a band of rows, and hands its edges to
//! its neighbours with `put_signal`. The result is the same, bit for bit, for any number of ranks.
//!
//!     fastbox run -n 4 target/release/examples/jacobi [SIDE [STEPS]]

use std::error::Error;

use fastbox::{Group, Hints, Op};

const ABOVE: usize = 0;
const BELOW: usize = 1;

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |index, default| std::env::args().nth(index).map_or(Ok(default), |n| n.parse());
    let (side, steps): (usize, usize) = (argument(1, 256)?, argument(2, 1000)?);
    let mut group = Group::from_env()?;
    let (rank, size) = (group.rank(), group.size());
    if side < size {
        return Err(format!("{size} ranks need a side of at least {size}").into());
    }
    let (first, end) = (rank * side / size, (rank + 1) * side / size);
    let (rows, width) = (end - first, side + 2);

    // A neighbour can be one step ahead, so the steps take turns between two pairs of halos.
    let halos = group.alloc::<f64>(4 * width)?;
    let halo =
        |step: usize, from: usize| halos.slice((step % 2 * 2 + from) * width..).slice(..width);
    let arrived = group.alloc_with::<u64>(2, Hints::new().own_line(true))?;
    // For each neighbour: its rank, its direction, the row that is sent to it, and the border row
    // that is filled from it.
    let above = rank.checked_sub(1).map(|above| (above, ABOVE, 1, 0));
    let below = (rank + 1 < size).then_some((rank + 1, BELOW, rows, rows + 1));

    // The band has a border all round. The plate's top and left edges are hot.
    let mut band = vec![0.0; (rows + 2) * width];
    band.iter_mut().step_by(width).for_each(|cell| *cell = 60.0);
    if rank == 0 {
        band[..width].fill(100.0);
    }
    let mut next = band.clone();

    for step in 0..steps {
        for (neighbour, direction, edge, _) in above.into_iter().chain(below) {
            let (row, seen_from) = (&band[edge * width..][..width], 1 - direction);
            let (to, signal) = (halo(step, seen_from), arrived.at(seen_from));
            group.put_signal(neighbour, to, row, signal, Op::Add(1))?;
        }
        for (_, direction, _, border) in above.into_iter().chain(below) {
            group.wait_until(arrived.at(direction), |count| count > step as u64)?;
            group.get(rank, halo(step, direction), &mut band[border * width..][..width])?;
        }
        for at in (1..=rows).flat_map(|row| row * width + 1..=row * width + side) {
            next[at] = (band[at - width] + band[at + width] + band[at - 1] + band[at + 1]) / 4.0;
        }
        std::mem::swap(&mut band, &mut next);
    }

    let plate = group.alloc::<f64>(side * width)?;
    group.put(0, plate.slice(first * width..), &band[width..][..rows * width])?;
    group.barrier()?;
    if rank == 0 {
        let mut cells = vec![0.0; plate.len()];
        group.get(0, plate, &mut cells)?;
        let mix = |sum: u64, cell: &f64| (sum.rotate_left(5) ^ cell.to_bits()).wrapping_mul(31);
        let (centre, digest) = (cells[side / 2 * width + width / 2], cells.iter().fold(0, mix));
        println!("after {steps} steps the centre is at {centre:e}; digest {digest:016x}");
    }
    Ok(())
}

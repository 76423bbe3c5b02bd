//! Heat in a square plate, by Jacobi iteration. Each rank has a band of rows, and swaps its edges with
//! its neighbours. The result is the same, bit for bit, for any number of ranks.
//!
//!     fastbox run -n 4 target/release/examples/jacobi [SIDE [STEPS]]

use std::error::Error;

use fastbox::Group;

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |index, default| std::env::args().nth(index).map_or(Ok(default), |n| n.parse());
    let (side, steps): (usize, usize) = (argument(1, 256)?, argument(2, 1000)?);
    let mut group = Group::from_env()?;
    let (rank, size) = (group.rank(), group.size());
    if side < size {
        return Err(format!("{size} ranks need a side of at least {size}").into());
    }
    let rows_of = |rank: usize| (rank + 1) * side / size - rank * side / size;
    let (rows, width) = (rows_of(rank), side + 2);

    // The band has a border all round. The plate's top and left edges are hot.
    let mut band = vec![0.0; (rows + 2) * width];
    band.iter_mut().step_by(width).for_each(|cell| *cell = 60.0);
    if rank == 0 {
        band[..width].fill(100.0);
    }
    let mut next = band.clone();

    // A rank swaps one row with each neighbour, and nothing with the others.
    let counts: Vec<_> =
        (0..size).map(|to| if to.abs_diff(rank) == 1 { width } else { 0 }).collect();
    // For each neighbour: the row that is sent to it, and the border row that is filled from it.
    let (above, below) =
        ((rank > 0).then_some((1, 0)), (rank + 1 < size).then_some((rows, rows + 1)));
    let neighbours: Vec<_> = above.into_iter().chain(below).collect();
    let (mut edges, mut halos) = (Vec::new(), vec![0.0; neighbours.len() * width]);

    for _ in 0..steps {
        edges.clear();
        edges.extend(neighbours.iter().flat_map(|(edge, _)| &band[edge * width..][..width]));
        group.all_to_all_varying(&edges, &mut halos, &counts, &counts)?;
        for ((_, border), halo) in neighbours.iter().zip(halos.chunks(width)) {
            band[border * width..][..width].copy_from_slice(halo);
        }
        for at in (1..=rows).flat_map(|row| row * width + 1..=row * width + side) {
            next[at] = (band[at - width] + band[at + width] + band[at - 1] + band[at + 1]) / 4.0;
        }
        std::mem::swap(&mut band, &mut next);
    }

    let counts: Vec<_> = (0..size).map(|rank| rows_of(rank) * width).collect();
    let mut plate = vec![0.0_f64; if rank == 0 { side * width } else { 0 }];
    group.gather_varying(0, &band[width..][..rows * width], &mut plate, &counts)?;
    if rank == 0 {
        let mix = |sum: u64, cell: &f64| (sum.rotate_left(5) ^ cell.to_bits()).wrapping_mul(31);
        let (centre, digest) = (plate[side / 2 * width + width / 2], plate.iter().fold(0, mix));
        println!("after {steps} steps the centre is at {centre:e}; digest {digest:016x}");
    }
    Ok(())
}

//! Solves Poisson's equation on a square grid by conjugate gradients. Each rank has a block of the
//! matrix's rows. The ranks get the same bits from each dot product, so they all stop at the same step.
//!
//!     fastbox run -n 4 target/release/examples/conjugate_gradient [SIDE]

use std::error::Error;

use fastbox::{Group, Reduce};

/// The solver stops once the residual has shrunk by this factor.
const TOLERANCE: f64 = 1e-12;

fn main() -> Result<(), Box<dyn Error>> {
    let side: usize = std::env::args().nth(1).map_or(Ok(128), |side| side.parse())?;
    let mut group = Group::from_env()?;
    let (rank, size, unknowns) = (group.rank(), group.size(), side * side);
    let rows_of = |rank: usize| rank * unknowns / size..(rank + 1) * unknowns / size;
    let counts: Vec<_> = (0..size).map(|rank| rows_of(rank).len()).collect();
    let multiply = |vector: &[f64]| -> Vec<f64> {
        rows_of(rank).map(|row| laplacian(side, vector, row)).collect()
    };

    // The right-hand side is made from a known solution, against which the result is checked.
    let known: Vec<_> = (0..unknowns).map(|at| (at as f64).sin()).collect();
    let mut residual = multiply(&known);
    let (mut solution, mut direction) = (vec![0.0; residual.len()], residual.clone());
    let mut whole_direction = vec![0.0; unknowns];
    let mut squared = dot(&mut group, &residual, &residual)?;
    let (goal, mut steps) = (squared * TOLERANCE * TOLERANCE, 0);

    while squared > goal {
        group.all_gather_varying(&direction, &mut whole_direction, &counts)?;
        let product = multiply(&whole_direction);
        let length = squared / dot(&mut group, &direction, &product)?;
        for at in 0..solution.len() {
            solution[at] += length * direction[at];
            residual[at] -= length * product[at];
        }
        let before = std::mem::replace(&mut squared, dot(&mut group, &residual, &residual)?);
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + squared / before * *direction;
        }
        steps += 1;
    }

    let errors = solution.iter().zip(&known[rows_of(rank)]).map(|(found, known)| found - known);
    let mut worst = [errors.map(f64::abs).fold(0.0, f64::max)];
    group.reduce(0, &mut worst, Reduce::Max)?;
    if rank == 0 {
        println!("after {steps} steps the largest error is {:e}", worst[0]);
    }
    Ok(())
}

/// One row of the five-point Laplacian, times a vector.
fn laplacian(side: usize, vector: &[f64], row: usize) -> f64 {
    let (y, x) = (row / side, row % side);
    let cell = |y: usize, x: usize| if y < side && x < side { vector[y * side + x] } else { 0.0 };
    let before = cell(y.wrapping_sub(1), x) + cell(y, x.wrapping_sub(1));
    4.0 * cell(y, x) - before - cell(y + 1, x) - cell(y, x + 1)
}

/// The dot product of two vectors, of which each rank has a block.
fn dot(group: &mut Group, left: &[f64], right: &[f64]) -> fastbox::Result<f64> {
    let mut sum = [left.iter().zip(right).map(|(left, right)| left * right).sum()];
    group.all_reduce(&mut sum, Reduce::Sum)?;
    Ok(sum[0])
}

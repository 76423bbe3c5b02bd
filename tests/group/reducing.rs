//! Reductions: the same bits on every rank and on every path, for every type and operation.

use std::fmt::Debug;

use bytemuck::{Pod, cast_slice};
use fastbox::{ErrorKind, Group, Number, Reduce};
use half::{bf16, f16};

use crate::common::fails;
use crate::moving::around;
use crate::{everywhere, patient};

/// Inputs repeat after this many elements, so that long ones are quick to make.
const PERIOD: usize = 101;

fn repeated<T: Pod>(len: usize, value: impl Fn(usize) -> T) -> Vec<T> {
    let mut values = (0..PERIOD).map(value).collect::<Vec<_>>().repeat(len / PERIOD + 1);
    values.truncate(len);
    values
}

/// Numbers of such different sizes that their sum depends on the order.
fn uneven(rank: usize, at: usize) -> f64 {
    ((rank * 37 + at * 11) % 23) as f64 / 7.0 * [1e15, -1e-3, 1.0, -1e15][(rank + at) % 4]
}

/// The result of the first `ranks`, combined in their order.
fn folded<T: Pod>(
    len: usize,
    ranks: usize,
    input: impl Fn(usize, usize) -> T,
    op: impl Fn(T, T) -> T,
) -> Vec<T> {
    repeated(len, |at| (0..ranks).map(|rank| input(rank, at)).reduce(&op).unwrap())
}

#[track_caller]
fn turns<T: Pod>(input: &[T], expected: &[T], call: impl FnOnce(&mut [T]) -> fastbox::Result<()>) {
    let mut data = input.to_vec();
    call(&mut data).unwrap();
    assert!(cast_slice::<T, u8>(&data) == cast_slice(expected), "wrong among {}", data.len());
}

fn sum(group: &mut Group, len: usize) {
    let (rank, size, root) = (group.rank(), group.size(), len % group.size());
    let mine = repeated(len, |at| uneven(rank, at));
    let sums = |ranks| folded(len, ranks, uneven, |a, b| a + b);
    let total = sums(size);
    turns(&mine, &total, |data| group.all_reduce(data, Reduce::Sum));
    let at_root = if rank == root { &total } else { &mine };
    turns(&mine, at_root, |data| group.reduce(root, data, Reduce::Sum));
    turns(&mine, &sums(rank + 1), |data| group.scan(data, Reduce::Sum));

    let share = len / size;
    turns(&mine[..share], &total[rank * share..][..share], |into| {
        group.reduce_scatter(&mine[..share * size], into, Reduce::Sum)
    });
    // The shares grow with the rank, and the first may be empty.
    let start = |rank: usize| len * rank * rank / (size * size);
    let counts: Vec<_> = (0..size).map(|rank| start(rank + 1) - start(rank)).collect();
    turns(&mine[..counts[rank]], &total[start(rank)..start(rank + 1)], |into| {
        group.reduce_scatter_varying(&mine, into, &counts, Reduce::Sum)
    });

    let sym = group.alloc(len).unwrap();
    turns(&mine, &total, |data| {
        group.put(rank, sym, data)?;
        group.all_reduce_sym(sym, Reduce::Sum)?;
        group.get(rank, sym, data)
    });
    group.free(sym).unwrap();
}

#[test]
fn one_rank_is_its_own_result() {
    everywhere(1, &patient(), |group| around(&[1, 12, 3000]).for_each(|len| sum(group, len)));
}

#[test]
fn two_ranks_get_the_same_bits_at_every_length() {
    everywhere(2, &patient(), |group| {
        around(&[1, 8, 12, 1 << 10, 2 << 10]).chain([40_001]).for_each(|len| sum(group, len));
    });
}

#[test]
fn four_ranks_get_the_same_bits_at_every_length() {
    everywhere(4, &patient(), |group| {
        around(&[1, 12, 16, 2 << 10]).chain([40_001]).for_each(|len| sum(group, len));
    });
}

#[test]
fn sixteen_ranks_get_the_same_bits() {
    everywhere(16, &patient(), |group| {
        [1, 13, 292, 293, 1000].into_iter().for_each(|len| sum(group, len));
    });
}

#[test]
fn a_closure_sees_the_ranks_in_order() {
    // Twelve bytes divide no piece evenly.
    let input = |rank: usize, at: usize| [rank as u32 + 1, at as u32, 3];
    let op = |[a, b, c]: [u32; 3], [x, y, z]: [u32; 3]| [a * 10 + x, b + y, c * z];
    everywhere(3, &patient(), |group| {
        let rank = group.rank();
        for len in [3, 300, 30_000] {
            let (mine, total) = (repeated(len, |at| input(rank, at)), folded(len, 3, input, op));
            assert_eq!(total[0], [123, 0, 27]);
            turns(&mine, &total, |data| group.all_reduce_by(data, op));
            turns(&mine, if rank == 1 { &total } else { &mine }, |data| {
                group.reduce_by(1, data, op)
            });
            turns(&mine, &folded(len, rank + 1, input, op), |data| group.scan_by(data, op));
            turns(&mine[..len / 3], &total[rank * len / 3..][..len / 3], |into| {
                group.reduce_scatter_by(&mine, into, op)
            });
        }
    });
}

#[test]
fn an_element_may_be_longer_than_a_piece_but_not_than_a_slot() {
    type Tile = [[u8; 4096]; 32];
    everywhere(3, &patient(), |group| {
        let mut tiles: Vec<Tile> = vec![[[group.rank() as u8; 4096]; 32]; 2];
        group.all_reduce_by(&mut tiles, |_, later| later).unwrap();
        assert!(cast_slice::<Tile, u8>(&tiles) == vec![2; 2 * size_of::<Tile>()]);
        let refused = group.all_reduce_by::<[Tile; 9]>(&mut [], |first, _| first);
        fails(refused, ErrorKind::TooLarge, &["1179648 bytes"]);
    });
}

/// Three ranks give these values, at each of so many places that whole vectors are used.
fn combines<T: Number + Debug>(group: &mut Group, values: [T; 3], op: Reduce, result: T) {
    for len in [1, 333] {
        let mut data = vec![values[group.rank()]; len];
        group.all_reduce(&mut data, op).unwrap();
        let is_right = cast_slice::<T, u8>(&data) == cast_slice(&vec![result; len]);
        assert!(is_right, "{op:?} of {values:?} is {:?}", data[0]);
    }
}

#[test]
fn every_integer_has_every_operation() {
    use Reduce::*;
    macro_rules! check {
        ($group:expr; $($type:ty),*) => {$(
            let results = [(Sum, 16), (Product, 126), (Min, 3), (Max, 7), (And, 2), (Or, 7), (Xor, 2)];
            for (op, result) in results {
                combines::<$type>($group, [6, 3, 7], op, result);
            }
            combines($group, [<$type>::MAX, 1, 0], Sum, <$type>::MIN);
            combines($group, [<$type>::MAX, 1, <$type>::MIN], Min, <$type>::MIN);
        )*};
    }
    everywhere(3, &patient(), |group| {
        check!(group; u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
    });
}

#[test]
fn every_float_gives_one_nan_and_orders_its_zeros() {
    use Reduce::*;
    macro_rules! check {
        ($group:expr; $($type:ty: $make:expr),*) => {$(
            let make: fn(f32) -> $type = $make;
            let nan = |payload| <$type>::from_bits(<$type>::NAN.to_bits() | payload);
            for (op, result) in [(Sum, 0.5), (Product, -12.0), (Min, -3.5), (Max, 2.0)] {
                let last = if op == Product { -3.0 } else { -3.5 };
                combines($group, [2.0, 2.0, last].map(make), op, make(result));
                combines($group, [nan(1), -nan(2), make(1.0)], op, <$type>::NAN);
            }
            combines($group, [0.0, -0.0, 0.0].map(make), Min, make(-0.0));
            combines($group, [-0.0, 0.0, -0.0].map(make), Max, make(0.0));
            combines($group, [1.0, f32::INFINITY, 1.0].map(make), Sum, <$type>::INFINITY);
            fails($group.all_reduce(&mut [make(1.0)], Xor), ErrorKind::InvalidInput, &["floats"]);
        )*};
    }
    everywhere(3, &patient(), |group| {
        check!(group; f32: f32::from, f64: f64::from, f16: f16::from_f32, bf16: bf16::from_f32);
    });
}

//! Numbers, the operations on them, and the loops that apply one to whole pieces.

use std::any::TypeId;
use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use crate::error::{Error, Result};
use crate::sys::cpu;
use crate::wire::arguments::{CLOSURE, Element};

/// How a reduction combines the ranks' numbers.
///
/// Floats are combined in the order of the ranks, and rounded to their own type after each step. If
/// any is a NaN, so is the result, for `Min` and `Max` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduce {
    /// The sum. Integers wrap on overflow.
    Sum,
    /// The product. Integers wrap on overflow.
    Product,
    /// The least. `-0.0` counts as less than `0.0`.
    Min,
    /// The greatest. `0.0` counts as greater than `-0.0`.
    Max,
    /// Bitwise and, of integers.
    And,
    /// Bitwise or, of integers.
    Or,
    /// Bitwise exclusive or, of integers.
    Xor,
}

/// A type that [`Reduce`] applies to: every primitive integer, `f32` and `f64`. The feature `half`
/// adds `f16` and `bf16` of the crate `half`. This trait is sealed.
pub trait Number: Pod + sealed::Arithmetic {}

mod sealed {
    pub trait Arithmetic {
        const IS_INTEGER: bool;

        /// Combines each element of `into` with that of `other`. The result has the same bits
        /// whichever of the two comes first, so the compiler is free to swap them.
        fn combine(op: super::Reduce, into: &mut [u8], other: &[u8]);
    }
}

/// An operation on the bytes of whole elements, which need not be aligned.
pub(super) trait Operation {
    type Element: Pod;

    fn code(&self) -> u8;

    /// Checks that it applies to its type.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Combines `into` with the elements of a later rank.
    fn append(&mut self, into: &mut [u8], later: &[u8]);

    /// Combines `into` with the elements of an earlier rank.
    fn prepend(&mut self, into: &mut [u8], earlier: &[u8]);
}

/// A [`Reduce`] on numbers of one type.
pub(super) struct BuiltIn<T>(Reduce, PhantomData<T>);

impl<T> BuiltIn<T> {
    #[inline(always)]
    pub(super) fn new(op: Reduce) -> Self {
        Self(op, PhantomData)
    }
}

impl<T: Number> Operation for BuiltIn<T> {
    type Element = T;

    #[inline(always)]
    fn code(&self) -> u8 {
        self.0 as u8 + 1
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        match self.0 {
            Reduce::And | Reduce::Or | Reduce::Xor if !T::IS_INTEGER => Err(not_for_floats(self.0)),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn append(&mut self, into: &mut [u8], later: &[u8]) {
        T::combine(self.0, into, later);
    }

    #[inline(always)]
    fn prepend(&mut self, into: &mut [u8], earlier: &[u8]) {
        T::combine(self.0, into, earlier);
    }
}

#[cold]
fn not_for_floats(op: Reduce) -> Error {
    Error::invalid(format_args!("{op:?} is not defined for floats; cast them to integers"))
}

/// A user's operation.
pub(super) struct Closure<T, F>(F, PhantomData<T>);

impl<T, F> Closure<T, F> {
    pub(super) fn new(op: F) -> Self {
        Self(op, PhantomData)
    }
}

impl<T: Pod, F: Fn(T, T) -> T> Operation for Closure<T, F> {
    type Element = T;

    fn code(&self) -> u8 {
        CLOSURE
    }

    fn append(&mut self, into: &mut [u8], later: &[u8]) {
        for_each_pair(into, later, &self.0);
    }

    fn prepend(&mut self, into: &mut [u8], earlier: &[u8]) {
        for_each_pair(into, earlier, |own, earlier| self.0(earlier, own));
    }
}

/// Replaces each element of `into` by `op` of it and the element of `other` at the same place.
#[inline(always)]
fn for_each_pair<T: Pod>(into: &mut [u8], other: &[u8], op: impl Fn(T, T) -> T) {
    let size = size_of::<T>().max(1);
    cpu::with_wide_vectors(
        into,
        other,
        #[inline(always)]
        |into, other| {
            for (into, other) in into.chunks_exact_mut(size).zip(other.chunks_exact(size)) {
                let combined = op(pod_read_unaligned(into), pod_read_unaligned(other));
                into.copy_from_slice(bytes_of(&combined));
            }
        },
    );
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {}

        impl sealed::Arithmetic for $type {
            const IS_INTEGER: bool = true;

            #[inline]
            fn combine(op: Reduce, into: &mut [u8], other: &[u8]) {
                match op {
                    Reduce::Sum => for_each_pair(into, other, Self::wrapping_add),
                    Reduce::Product => for_each_pair(into, other, Self::wrapping_mul),
                    Reduce::Min => for_each_pair(into, other, Self::min),
                    Reduce::Max => for_each_pair(into, other, Self::max),
                    Reduce::And => for_each_pair(into, other, |a: Self, b| a & b),
                    Reduce::Or => for_each_pair(into, other, |a: Self, b| a | b),
                    Reduce::Xor => for_each_pair(into, other, |a: Self, b| a ^ b),
                }
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Number for $type {}

        impl sealed::Arithmetic for $type {
            const IS_INTEGER: bool = false;

            #[inline]
            fn combine(op: Reduce, into: &mut [u8], other: &[u8]) {
                // Which NaN a processor gives depends on the order of the operands, so all are
                // replaced by one. The test is on the bits, which the compiler must keep exact.
                let one_nan = |value: Self| {
                    let is_nan = value.to_bits() << 1 > Self::INFINITY.to_bits() << 1;
                    Self::from_bits(if is_nan { Self::NAN.to_bits() } else { value.to_bits() })
                };
                // `tie` is for equal numbers, whose bits differ only if they are the two zeros.
                let pick = |if_less, if_greater, tie, a: Self, b: Self| {
                    let unordered = if a == b { Self::from_bits(tie) } else { Self::NAN };
                    if a < b { if_less } else if a > b { if_greater } else { unordered }
                };
                match op {
                    Reduce::Sum => for_each_pair(into, other, |a: Self, b| one_nan(a + b)),
                    Reduce::Product => for_each_pair(into, other, |a: Self, b| one_nan(a * b)),
                    Reduce::Min => for_each_pair(into, other, |a: Self, b: Self| {
                        pick(a, b, a.to_bits() | b.to_bits(), a, b)
                    }),
                    Reduce::Max => for_each_pair(into, other, |a: Self, b: Self| {
                        pick(b, a, a.to_bits() & b.to_bits(), a, b)
                    }),
                    Reduce::And | Reduce::Or | Reduce::Xor => unreachable!("refused for floats"),
                }
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
floats!(f32, f64);
#[cfg(feature = "half")]
floats!(half::f16, half::bf16);

/// How the ranks tell `T` from other types. The compiler reduces this to a constant.
#[inline(always)]
pub(super) fn element_of<T: Pod>() -> Element {
    macro_rules! code_among {
        ($($type:ty = $code:literal),*) => {
            $(if TypeId::of::<T>() == TypeId::of::<$type>() { $code } else)* { 0 }
        };
    }
    let number = code_among!(
        u8 = 1,
        u16 = 2,
        u32 = 3,
        u64 = 4,
        u128 = 5,
        usize = 6,
        i8 = 7,
        i16 = 8,
        i32 = 9,
        i64 = 10,
        i128 = 11,
        isize = 12,
        f32 = 13,
        f64 = 14
    );
    #[cfg(feature = "half")]
    let number = number + code_among!(half::f16 = 15, half::bf16 = 16);
    Element { size: size_of::<T>().try_into().unwrap_or(u32::MAX), number }
}

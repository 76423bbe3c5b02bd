//! What a rank shows of its call, in the first round of a collective that moves data.
//!
//! ```text
//! word 0   the number of elements
//! word 1   | 0..32 the size of one | 32..48 the root | 48..56 the kind of number |
//!          | 56..63 the operation | 63 the rank refuses its own arguments |
//! word 2   a digest of the counts or of the handle, or zero
//! ```

pub(crate) const WORDS: usize = 3;

/// The names of the kinds of number, whose codes start at 1. Any other type has the code 0.
pub(crate) const NUMBERS: [&str; 16] = [
    "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize", "f32",
    "f64", "f16", "bf16",
];

/// The names of the operations, whose codes start at 1. A call that combines nothing has 0.
pub(crate) const OPERATIONS: [&str; 8] =
    ["Sum", "Product", "Min", "Max", "And", "Or", "Xor", "a closure"];

/// The code of an operation that is a closure.
pub(crate) const CLOSURE: u8 = OPERATIONS.len() as u8;

/// The type of a call's elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Element {
    pub(crate) size: u32,
    pub(crate) number: u8,
}

/// All that the ranks must agree on.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    pub(crate) len: u64,
    pub(crate) element: Element,
    pub(crate) root: u16,
    pub(crate) operation: u8,
    pub(crate) digest: u64,
    pub(crate) is_refused: bool,
}

impl Arguments {
    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; WORDS] {
        let packed = u64::from(self.element.size)
            | u64::from(self.root) << 32
            | u64::from(self.element.number) << 48
            | u64::from(self.operation) << 56
            | u64::from(self.is_refused) << 63;
        [self.len, packed, self.digest]
    }

    #[inline(always)]
    pub(crate) fn decode([len, packed, digest]: [u64; WORDS]) -> Self {
        Self {
            len,
            element: Element { size: packed as u32, number: (packed >> 48) as u8 },
            root: (packed >> 32) as u16,
            operation: (packed >> 56) as u8 & 0x7f,
            digest,
            is_refused: packed >> 63 != 0,
        }
    }
}

/// Folds numbers into one word that is not zero, and that a change to any of them changes.
pub(crate) fn digest(numbers: impl IntoIterator<Item = u64>) -> u64 {
    let mix =
        |sum: u64, number: u64| (sum ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    numbers.into_iter().fold(1, mix).max(1)
}

//! The bytes that two processes share or exchange. Nothing here does I/O.
//!
//! Numbers are fixed-width and in the machine's byte order, since both sides run on one machine.

pub(crate) mod alignment;
pub(crate) mod arguments;
pub(crate) mod board;
pub(crate) mod capabilities;
pub(crate) mod engine;
pub(crate) mod head;
pub(crate) mod hello;
pub(crate) mod hints;
pub(crate) mod key;
pub(crate) mod label;
pub(crate) mod loan;
pub(crate) mod mpmc;
pub(crate) mod notice;
pub(crate) mod parcel;
#[cfg(all(test, not(fastbox_loom)))]
mod pins;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod rpc;
pub(crate) mod scratch;
pub(crate) mod segment;
pub(crate) mod shape;
pub(crate) mod topic;

/// The cache line that layouts are built on, whatever the processor's own is.
pub(crate) const LINE: usize = 64;

/// Copies the first `N` words out of `bytes`, and also returns the rest. A faulty peer cannot
/// change the copies after they have been checked.
pub(crate) fn split_words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (words, rest) = bytes.split_at_checked(N * 8)?;
    let words = words.as_chunks::<8>().0;
    Some((std::array::from_fn(|i| u64::from_ne_bytes(words[i])), rest))
}

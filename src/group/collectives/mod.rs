//! The collectives that move and combine data.
//!
//! Each is a run of rounds of the barrier. Before it enters a round, a rank writes what the others
//! need of it into a *slot*: beside its stamp if that is short, and else in its *scratch*. After the
//! round it reads their slots. The barrier's own ordering publishes the bytes (`SYNC: arrive`).
//!
//! **Slots are never overwritten too early.** On the board, odd and even rounds use different memory.
//! A rank writes there for round `n + 2` only after it has passed round `n + 1`, which every other
//! rank entered only after it had read round `n`.
//!
//! In the scratch, a rank may write one round further ahead, and read one further behind. So four
//! rounds in a row use different memory. A rank writes for round `n + 4` only after it has passed
//! round `n + 2`, which every other rank entered only after it had read round `n`.
//!
//! **Agreement.** The first round also carries the call's arguments, which each rank compares with
//! its own. If any two ranks differ, every rank differs from one of them. So all stop after that
//! round, before they have changed a byte of the user's, and stay in step. A rank whose own
//! arguments are bad still takes part in that round, and says so.
//!
//! **Leaving.** The others' mappings keep a rank's board and scratch alive. So a rank that has passed
//! the last round may exit while they still read.

mod blocks;
mod call;
mod in_place;
mod moving;
mod number;
mod reducing;
mod scratch;
mod slots;

pub use number::{Number, Reduce};
pub(super) use scratch::Scratch;

use call::Call;

//! The single-copy engines, which move bytes between two private memories, and the choice between
//! them. This layer works on raw addresses, and knows nothing of messages or connections.

mod choice;
pub(crate) mod cma;
pub(crate) mod guard;
mod identity;
pub(crate) mod xpmem;

pub use choice::EngineChoice;
pub(crate) use choice::{EngineStates, SINGLE_COPY};
pub(crate) use identity::{allow_ptrace, own_identity};

use crate::wire::engine::Cause;

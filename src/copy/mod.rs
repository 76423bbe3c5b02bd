//! The single-copy engines, which move bytes between two private memories, and the choice between
//! them. This layer knows addresses only.

mod cause;
mod choice;
pub(crate) mod cma;
pub(crate) mod guard;
mod identity;
mod per_process;
pub(crate) mod xpmem;

pub(crate) use cause::Cause;
pub use choice::EngineChoice;
pub(crate) use choice::{EngineState, EngineStates, SINGLE_COPY};
pub(crate) use identity::own_identity;
pub(crate) use per_process::PerProcess;

/// The local side of a copy, which also gives its direction.
#[derive(Clone, Copy)]
pub(crate) enum Local {
    /// Read the peer's memory into this.
    Into(*mut u8),
    /// Write this to the peer's memory.
    From(*const u8),
}

impl Local {
    pub(crate) fn skip(self, bytes: usize) -> Self {
        match self {
            Self::Into(start) => Self::Into(start.wrapping_add(bytes)),
            Self::From(start) => Self::From(start.wrapping_add(bytes)),
        }
    }
}

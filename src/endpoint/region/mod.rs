//! One-sided memory: regions that an endpoint exposes, and peers' puts, gets and atomics on them.
//!
//! An endpoint lists its regions in a directory, which every peer maps read-only. A peer reaches a
//! shared region by mapping it, and a private one by XPMEM or CMA. Where neither does, and for
//! atomics on private memory, it asks the owner on the service lane.
//!
//! **Revoking** is a handshake. An accessor marks itself inside a slot, fences, and checks that the
//! slot still has the key's generation and that the owner has not closed. The owner clears the
//! generation or closes, fences, and reads every accessor's mark (`SYNC: revoke`). So the accessor
//! backs out, or the owner waits for it to leave (`SYNC: leave`) or to hang up.

mod action;
mod calls;
mod directory;
mod exposed;
mod gate;
mod job;
mod key;
mod lane;
mod memory;
mod reach;

pub(crate) use action::Action;
pub use action::Op;
pub(super) use directory::Directory;
pub use exposed::Region;
pub use key::{Access, Key};
pub use memory::Memory;
pub(super) use reach::Reach;

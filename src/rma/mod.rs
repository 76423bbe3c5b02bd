//! One-sided memory: regions that an owner exposes, and its peers' puts, gets and atomics on them.
//!
//! The owner lists its regions in a [`Directory`], which every peer maps read-only. A peer reaches a
//! shared region by mapping it. It reaches a private one with a kernel *engine* that copies between
//! processes: XPMEM or Cross Memory Attach (CMA). Where neither works, and for atomics on private
//! memory, it sends the owner a request on the *service lane*, a queue apart from that for messages.
//! A [`Session`] holds all of this for one peer. Nothing here blocks but [`Region::revoke`].
//!
//! **Revoking** is a handshake. Each region has a slot in the directory, with a generation that its
//! key repeats. Before an access, a peer stores the slot's number in shared memory, which marks it as
//! *inside* the region. It then fences, and checks that the slot still has the key's generation and
//! that the owner has not closed. The owner clears the generation or closes, fences, and reads every
//! peer's mark (`SYNC: revoke`). So either the peer backs out, or the owner waits for it to leave
//! (`SYNC: leave`) or to hang up.

mod action;
mod directory;
mod memory;
mod region;
mod remote;
mod service;
mod session;

pub use crate::wire::key::{Access, Key};
pub(crate) use action::Action;
pub use action::Op;
pub(crate) use directory::Directory;
pub use memory::Memory;
pub use region::Region;
pub(crate) use session::{Operation, Session};

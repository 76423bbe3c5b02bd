//! Memory that peers share or reach.

mod cache;
mod pool;
mod registered;
mod remote;

pub use cache::{
    CacheOptions, CacheStats, Mlock, Registrar, Registration, RegistrationCache, Rights,
};
pub(crate) use pool::free_list::FreeList;
pub(crate) use pool::{Borrower, Chunk, Ticket, WeakPool, map_new_file};
pub use pool::{Buf, BufMut, Pool, PoolStats};
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) use pool::{waiting::stayed_at_limit, watcher::PoolWatcher};
pub(crate) use remote::RemoteMemory;

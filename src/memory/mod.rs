//! Memory that peers share or reach.

mod cache;
pub(crate) mod foreign;
mod pool;
mod private_copy;
mod registered;
mod remote;

pub use cache::{
    CacheOptions, CacheStats, Mlock, Registrar, Registration, RegistrationCache, Rights,
};
pub(crate) use pool::free_list::FreeList;
pub(crate) use pool::holders::{BufferHolder, SubscriberBlock};
pub(crate) use pool::{
    Borrower, ChannelMemory, Chunk, HandoverClaim, Lender, Loan, SentChunk, Ticket, View, WeakPool,
    map_new_file,
};
pub use pool::{Buf, BufMut, Handover, Pool, PoolStats};
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) use pool::{waiting::stayed_at_limit, watcher::PoolWatcher};
pub(crate) use private_copy::PrivateCopy;
pub(crate) use remote::RemoteMemory;

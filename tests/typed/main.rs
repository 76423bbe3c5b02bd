//! Typed channels, across real processes.
#![cfg(not(fastbox_loom))]

#[path = "../common/allocations.rs"]
mod allocations;
mod async_links;
mod attachments;
#[path = "../common/mod.rs"]
mod common;
mod links;
mod rpc;
mod shapes;

/// Runs a future on a runtime of one thread. A test's roles come before this.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

//! The C interface. cbindgen makes `include/fastbox.h` from it, so the comments are written for C.
//!
//! All functions share one safety contract, which heads the header: a pointer that is not null is
//! valid. Where a reference can say that, it is one.
#![cfg(not(fastbox_loom))]
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod cancel;
pub mod collectives;
pub mod config;
pub mod endpoint;
pub mod group;
pub mod link;
pub mod message;
pub mod mpmc;
pub mod payload;
pub mod pool;
pub mod progress;
pub mod region;
pub mod rpc;
pub mod stats;
pub mod status;
pub mod topic;

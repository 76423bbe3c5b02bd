//! Typed channels, across real processes.
#![cfg(not(fastbox_loom))]

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/mod.rs"]
mod common;
mod links;
mod shapes;

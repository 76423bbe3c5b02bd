//! Loom models, on the code that ships:
//! `RUSTFLAGS="--cfg fastbox_loom" cargo test --release --test loom`.
//!
//! Under the model a fastbox has 512 bytes and takes records of up to 128, a FIFO has 1024 and takes
//! records of up to 256, and a receiver holds two loans.
#![cfg(fastbox_loom)]

mod calls;
mod checker;
mod closing;
mod endpoints;
mod event_loop;
mod groups;
mod kills;
mod loans;
mod mpmc;
mod onward;
mod polling;
mod regions;
mod rendezvous;
mod rings;
mod select;
mod sleeping;
mod support;
mod tasks;
mod ticks;
mod topics;

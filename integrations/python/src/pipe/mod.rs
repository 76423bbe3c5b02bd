//! The connections under `Pipe` and the queues. Each direction is an ordered mpmc channel.
//!
//! | module | job |
//! |---|---|
//! | `connection` | one end of a pipe: closing, forks, and the way to another process |
//! | `halves` | sending to a channel and receiving from it |
//! | `ledger` | the counts behind `maxsize`, `qsize` and `join` |
//! | `doorbell` | the descriptor that is readable while there is a message |
//! | `sync` | a mutex and an event that survive a `kill -9` |

mod connection;
mod doorbell;
mod halves;
mod ledger;
mod sync;

pub use connection::Connection;

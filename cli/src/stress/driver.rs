//! What a worker needs from each pattern, such as links or endpoints, in order to test it.

use std::io;

use super::shared::Step;

/// One worker's use of one pattern. Each driver gets a thread, which calls it in every phase.
///
/// A driver reports what it finds wrong by `failure::fail`, which ends the worker.
pub trait Driver: Send {
    /// Starts any further threads. The worker has by now measured its footprint with no connection.
    fn spawn_threads(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Returns a function that interrupts [`idle`](Self::idle), if that blocks in the library.
    /// Another thread calls it at the start of each step.
    fn waker(&self) -> Option<Box<dyn Fn()>> {
        None
    }

    /// Makes one short exchange with another worker, which may be killed or stopped at any time.
    /// It is called again and again while faults are injected.
    fn exchange(&mut self, step: Step);

    /// Closes all connections, and frees what they held. It is called again and again during the
    /// leak check, so that a connection which arrives late is closed too.
    fn disconnect(&mut self);

    /// Serves the other workers until `step` is over.
    fn idle(&mut self, step: Step);
}

//! How either half of a link waits.

use crate::config::Options;
use crate::error::Result;
use crate::queue::Spinner;
use crate::sys::{Deadline, Socket};

pub(super) trait Half {
    /// Whether another attempt is worth making.
    fn is_ready(&self) -> bool;
    /// Asks to be rung. Returns whether it is safe to sleep.
    fn arm(&mut self) -> bool;
    fn socket(&self) -> &Socket;
    fn drain(&mut self) -> Result<()>;
}

pub(super) struct Waiter {
    pub(super) spinner: Spinner,
    pub(super) sleeps: u64,
}

impl Waiter {
    pub(super) fn new(options: &Options) -> Self {
        Self { spinner: Spinner::new(options.spin), sleeps: 0 }
    }

    /// Returns when another attempt is worth making, which includes that the deadline has come.
    pub(super) fn wait(&mut self, half: &mut impl Half, deadline: Deadline) -> Result<()> {
        let spinner = &mut self.spinner;
        if spinner.eagerly(|| half.is_ready())
            || spinner.patiently(deadline, || half.is_ready())
            || !half.arm()
        {
            return Ok(());
        }
        self.sleeps += 1;
        half.socket().wait(&[], deadline)?;
        spinner.woke();
        half.drain()
    }
}

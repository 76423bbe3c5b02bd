//! The receiving half of a typed link.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::codec::receive;
use crate::error::Result;

/// Receives values of type `T`. Dropping it closes the channel.
///
/// As an [`Iterator`] it waits for each value, and ends when the sender has closed. A message that
/// does not decode is an error among the items, and the sender's death is one that comes last.
pub struct Receiver<T> {
    half: crate::Receiver,
    values: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Receiver<T> {
    /// Waits for the next value.
    pub fn recv(&mut self) -> Result<T> {
        self.recv_timeout(Duration::MAX)
    }

    /// The next value, or `WouldBlock` if it is not there yet.
    pub fn try_recv(&mut self) -> Result<T> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for the next value, but no longer than `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<T> {
        receive(&mut self.half, timeout)
    }

    /// Iterates over the values that are there already.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Result<T>> {
        std::iter::from_fn(|| self.item(Duration::ZERO))
    }

    fn item(&mut self, timeout: Duration) -> Option<Result<T>> {
        let received = self.recv_timeout(timeout);
        self.half.item(received)
    }
}

impl<T> Receiver<T> {
    /// See [`crate::Receiver::arm`].
    pub fn arm(&mut self) -> bool {
        self.half.arm()
    }
}

impl<T: DeserializeOwned> Iterator for Receiver<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.item(Duration::MAX)
    }
}

impl<T> From<crate::Receiver> for Receiver<T> {
    fn from(half: crate::Receiver) -> Self {
        Self { half, values: PhantomData }
    }
}

super::pollable_as!({T} Receiver<T>, half);
crate::wait::selectable!({T} Receiver<T>, half);

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

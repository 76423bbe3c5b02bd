//! The sending half of a typed link.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::codec::Encoded;
use crate::error::Result;
use crate::link::SharedSender;

/// Sends values of type `T`. Dropping it and all its clones closes the channel.
///
/// Clones take turns. One gets `WouldBlock` only if there is no room, or while another waits for
/// room or streams a value of more than 1 MiB.
pub struct Sender<T> {
    half: Arc<SharedSender>,
    values: PhantomData<fn(&T)>,
}

impl<T: Serialize> Sender<T> {
    /// Sends a value, and waits for room if the receiver is behind.
    pub fn send(&self, value: &T) -> Result<()> {
        self.send_timeout(value, Duration::MAX)
    }

    /// Sends a value, or fails with `WouldBlock` and sends nothing.
    pub fn try_send(&self, value: &T) -> Result<()> {
        self.send_timeout(value, Duration::ZERO)
    }

    /// Sends a value, or fails with `TimedOut` and sends nothing.
    pub fn send_timeout(&self, value: &T, timeout: Duration) -> Result<()> {
        self.half.send(Encoded::with_attachments(value)?.payload(), timeout)
    }
}

impl<T> From<crate::Sender> for Sender<T> {
    fn from(half: crate::Sender) -> Self {
        Self { half: Arc::new(SharedSender::new(half)), values: PhantomData }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { half: self.half.clone(), values: PhantomData }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

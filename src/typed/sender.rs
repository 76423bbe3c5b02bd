//! Encoding values, and sharing one sender among threads.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::sys::Deadline;
use crate::sys::process::{self, Birth};

/// Values up to this many bytes are encoded without an allocation.
const ON_STACK: usize = 256;

/// Sends values of type `T`. Dropping it and all its clones closes the channel.
///
/// Clones take turns: while one sends or waits for room, the others wait or get `WouldBlock`.
pub struct Sender<T> {
    half: Arc<Mutex<crate::Sender>>,
    birth: Birth,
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
        let send = |bytes: &[u8]| {
            let (mut half, left) = self.take_turn(timeout)?;
            half.send_timeout(bytes, left)
        };
        match postcard::to_slice(value, &mut [0; ON_STACK]) {
            Ok(bytes) => send(bytes),
            Err(_) => send(&postcard::to_allocvec(value).map_err(does_not_encode::<T>)?),
        }
    }

    /// Also returns what is left of `timeout`.
    fn take_turn(&self, timeout: Duration) -> Result<(MutexGuard<'_, crate::Sender>, Duration)> {
        // A thread of the parent may have held the lock.
        self.birth.check()?;
        if timeout == Duration::MAX {
            return Ok((self.half.lock().unwrap_or_else(PoisonError::into_inner), timeout));
        }
        let (mut left, mut deadline) = (timeout, None);
        loop {
            match self.half.try_lock() {
                Ok(half) => return Ok((half, left)),
                Err(TryLockError::Poisoned(half)) => return Ok((half.into_inner(), left)),
                Err(TryLockError::WouldBlock) => {}
            }
            // A mutex has no timed wait.
            let deadline = *deadline.get_or_insert_with(|| Deadline::after(timeout));
            deadline.check()?;
            process::sleep_until(deadline.or_retry());
            // Not zero, for which the error would be `WouldBlock`.
            left = deadline.remaining().unwrap_or(timeout).max(Duration::from_nanos(1));
        }
    }
}

#[cold]
fn does_not_encode<T>(cause: postcard::Error) -> Error {
    Error::invalid(format_args!(
        "a value of {} does not encode ({cause}); its Serialize must succeed, and know the length \
         of each sequence and map, which rules out #[serde(flatten)]",
        type_name::<T>()
    ))
}

impl<T> From<crate::Sender> for Sender<T> {
    fn from(half: crate::Sender) -> Self {
        Self { half: Arc::new(Mutex::new(half)), birth: Birth::now(), values: PhantomData }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { half: self.half.clone(), birth: self.birth, values: PhantomData }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

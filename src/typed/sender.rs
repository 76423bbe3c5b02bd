//! Encoding values, and sharing one sender among threads.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::sys::Deadline;
use crate::sys::process::Creator;

/// Values up to this many bytes are encoded without an allocation.
const ON_STACK: usize = 256;
/// A longer value is streamed by a send that can wait, since `try_send` would keep a copy of it.
const LONGEST_TRIED: usize = 1 << 20;

/// The plain sender that clones share.
struct Shared {
    /// The lock is never held during a wait. A clone that must wait takes the sender out.
    half: Mutex<Option<Box<crate::Sender>>>,
    is_back: Condvar,
}

impl Shared {
    fn send(&self, bytes: &[u8], timeout: Duration) -> Result<()> {
        let mut slot = self.half.lock().unwrap_or_else(PoisonError::into_inner);
        let mut deadline = None;
        let mut deadline = || *deadline.get_or_insert_with(|| Deadline::after(timeout));
        let mut half = loop {
            if let Some(half) = &mut *slot {
                if timeout.is_zero() {
                    return half.try_send(bytes);
                }
                // An error that lasts comes again from the send that waits.
                if bytes.len() <= LONGEST_TRIED && half.try_send(bytes).is_ok() {
                    return Ok(());
                }
            }
            if let Some(half) = slot.take() {
                break half;
            }
            deadline().check()?;
            let left = deadline().remaining().unwrap_or(Duration::MAX);
            (slot, _) =
                self.is_back.wait_timeout(slot, left).unwrap_or_else(PoisonError::into_inner);
        };
        drop(slot);
        // Not zero, for which the error would be `WouldBlock`.
        let left = deadline().remaining().unwrap_or(Duration::MAX).max(Duration::from_nanos(1));
        let sent = half.send_timeout(bytes, left);
        *self.half.lock().unwrap_or_else(PoisonError::into_inner) = Some(half);
        self.is_back.notify_all();
        sent
    }
}

/// Sends values of type `T`. Dropping it and all its clones closes the channel.
///
/// Clones take turns. One gets `WouldBlock` only if there is no room, or while another waits for
/// room or streams a value of more than 1 MiB.
pub struct Sender<T> {
    shared: Arc<Shared>,
    creator: Creator,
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
            // A thread of the parent may have held the lock.
            self.creator.check()?;
            self.shared.send(bytes, timeout)
        };
        match postcard::to_slice(value, &mut [0; ON_STACK]) {
            Ok(bytes) => send(bytes),
            Err(_) => send(&postcard::to_allocvec(value).map_err(does_not_encode::<T>)?),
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
        let shared = Shared { half: Mutex::new(Some(Box::new(half))), is_back: Condvar::new() };
        Self { shared: Arc::new(shared), creator: Creator::current(), values: PhantomData }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), creator: self.creator, values: PhantomData }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("of", &type_name::<T>()).finish_non_exhaustive()
    }
}

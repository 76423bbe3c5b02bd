//! Ending an endpoint's wait from another thread.

use std::fmt;
use std::sync::Arc;

use crate::error::{ErrorKind, Result};
use crate::queue::ring_doorbell;
use crate::sys::Socket;
use crate::sys::process::Creator;
use crate::sys::sync::{AtomicUsize, Ordering};

/// Ends the present or the next wait of an [`Endpoint`](super::Endpoint), from any thread.
///
/// `wait` then returns, a receive that finds no message fails with [`ErrorKind::Woken`], and `arm`
/// returns false. Several wake-ups before such a call count as one.
#[derive(Clone)]
pub struct Waker(Arc<Signal>);

struct Signal {
    is_woken: AtomicUsize,
    bell: Socket,
    creator: Creator,
}

impl Waker {
    /// `bell` is the doorbell: a socket whose other end is in the endpoint's poll set.
    pub(super) fn new(bell: Socket) -> Self {
        Self(Arc::new(Signal { is_woken: AtomicUsize::new(0), bell, creator: Creator::current() }))
    }

    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        self.0.is_woken.load(Ordering::Relaxed) != 0
    }

    /// Takes a pending wake-up, and returns it as the error `Woken`.
    pub(super) fn take(&self) -> Result<()> {
        let is_woken = self.is_pending() && self.0.is_woken.swap(0, Ordering::Acquire) != 0; // SYNC: waker
        if is_woken { Err(ErrorKind::Woken.into()) } else { Ok(()) }
    }

    /// Wakes the endpoint, which then sees all that this thread did before.
    pub fn wake(&self) {
        let Signal { is_woken, bell, creator } = &*self.0;
        if !creator.is_forked() && is_woken.swap(1, Ordering::Release) == 0 {
            // SYNC: waker, in the line above
            ring_doorbell(bell);
        }
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waker").finish_non_exhaustive()
    }
}

//! Ending an endpoint's wait from another thread.

use std::fmt;
use std::sync::Arc;

use super::Endpoint;
use super::waiting::WAKER;
use crate::connection::PeerSocket;
use crate::error::{ErrorKind, Result};
use crate::queue::ring_doorbell;
use crate::sys::Socket;
use crate::sys::process::Creator;
use crate::sys::sync::{AtomicUsize, Ordering};

/// Ends the present or the next wait of an [`Endpoint`], from any thread.
///
/// `wait` then returns, a receive that finds no message fails with [`ErrorKind::Woken`], and `arm`
/// returns false. Wake-ups that come before one of those add up to one.
#[derive(Clone)]
pub struct Waker(Arc<Signal>);

struct Signal {
    is_woken: AtomicUsize,
    bell: Socket,
    creator: Creator,
}

impl Waker {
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

impl Endpoint {
    /// A handle with which other threads can end this endpoint's waits.
    ///
    /// # Errors
    /// Only those that [any call](crate#errors) can give.
    pub fn waker(&mut self) -> Result<Waker> {
        self.creator.check()?;
        if let Some((waker, _)) = &self.waker {
            return Ok(waker.clone());
        }
        let (ear, bell) = Socket::pair()?;
        self.poller.add_edge(ear.descriptor(), WAKER)?;
        let waker =
            Waker(Arc::new(Signal { is_woken: AtomicUsize::new(0), bell, creator: self.creator }));
        self.waker = Some((waker.clone(), PeerSocket::new(Arc::new(ear))));
        Ok(waker)
    }

    #[inline]
    pub(super) fn is_woken(&self) -> bool {
        self.waker.as_ref().is_some_and(|(waker, _)| waker.0.is_woken.load(Ordering::Relaxed) != 0)
    }

    /// Fails once for each time that the endpoint was woken.
    pub(super) fn check_waker(&self) -> Result<()> {
        let take =
            |(waker, _): &(Waker, PeerSocket)| waker.0.is_woken.swap(0, Ordering::Acquire) != 0; // SYNC: waker
        if self.is_woken() && self.waker.as_ref().is_some_and(take) {
            Err(ErrorKind::Woken.into())
        } else {
            Ok(())
        }
    }

    pub(super) fn drain_waker(&mut self) {
        if let Some((_, ear)) = &mut self.waker {
            // Only this process's bells arrive there.
            let _ = ear.drain();
        }
    }
}

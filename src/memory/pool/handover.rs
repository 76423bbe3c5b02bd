//! A writable buffer on its way to one peer.
//!
//! A handover travels as a loan that is marked as the only one. That is true because a [`Handover`]
//! is made of a [`BufMut`], gives no access to the bytes, and admits one send. A send claims it first
//! and keeps the claim only if it succeeds, and a send that fails has delivered nothing.

use std::fmt;
use std::sync::Arc;

use super::{Buf, BufMut};
use crate::error::{Error, Result};
use crate::sys::lock;
use crate::sys::sync::Mutex;

/// A writable buffer that is to go to one peer, from [`BufMut::into_handover`]. Send it by reference.
///
/// The receiver makes it writable again with [`Message::into_buf`](crate::Message::into_buf) and
/// [`Buf::try_into_mut`], changes it in place, and can hand it on or back. The memory stays in the
/// pool that it came from, and is free once its last holder and this handle are gone.
///
/// Only one send of it succeeds, and any other fails with
/// [`InvalidInput`](crate::ErrorKind::InvalidInput). After a send that failed, it can be sent again
/// or [taken back](Self::take_back). A peer of release 0.1 gets a copy.
///
/// If buffers come back to the process of their pool, and a peer on their way dies, that peer's buffers
/// are free only after the process has dropped those that came back and has gone on to receive. A
/// wait in [`Pool::alloc`](crate::Pool::alloc) does neither, and could last for ever. So with a pool
/// that has a limit, use [`alloc_timeout`](crate::Pool::alloc_timeout), and receive between attempts.
///
/// ```
/// use fastbox::{Link, Pool};
///
/// let (mut camera, mut filter) = Link::pair()?;
/// let mut frame = Pool::new()?.alloc(1 << 20)?;
/// frame.fill(1);
/// camera.send(&frame.into_handover())?;
///
/// let mut frame = filter.recv()?.into_buf()?.try_into_mut().expect("it was handed over");
/// frame[0] = 2;
/// filter.send(&frame.into_handover())?;
/// assert_eq!(camera.recv()?[..2], [2, 1]);
/// # Ok::<(), fastbox::Error>(())
/// ```
pub struct Handover {
    buffer: Buf,
    /// Whether a send is under way or has succeeded.
    is_claimed: Arc<Mutex<bool>>,
}

impl Handover {
    pub(super) fn new(buffer: Buf) -> Self {
        Self { buffer, is_claimed: Arc::new(Mutex::new(false)) }
    }

    /// The buffer, if no send of it has succeeded.
    pub fn take_back(self) -> Option<BufMut> {
        let is_sent = *lock(&self.is_claimed);
        (!is_sent).then(|| BufMut::new(self.buffer))
    }

    /// Its bytes may be read only under a [claim](Self::claim), and its length at any time.
    #[inline]
    pub(crate) fn buffer(&self) -> &Buf {
        &self.buffer
    }

    /// Admits one send.
    pub(crate) fn claim(&self) -> Result<HandoverClaim> {
        self.buffer.check_owner()?;
        if std::mem::replace(&mut *lock(&self.is_claimed), true) {
            return Err(Error::invalid(
                "this handover has been sent, or is being sent; to give a buffer to several \
                 peers, or to one twice, freeze it and send that",
            ));
        }
        Ok(HandoverClaim(Some(self.is_claimed.clone())))
    }
}

impl fmt::Debug for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handover").field("len", &self.buffer.size()).finish_non_exhaustive()
    }
}

/// The right to send a handover. Dropping it gives the handover back to its owner.
pub(crate) struct HandoverClaim(Option<Arc<Mutex<bool>>>);

impl HandoverClaim {
    /// The send has succeeded.
    pub(crate) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for HandoverClaim {
    fn drop(&mut self) {
        if let Some(is_claimed) = &self.0 {
            *lock(is_claimed) = false;
        }
    }
}

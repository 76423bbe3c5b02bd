//! The async server's side of a name.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use tokio::sync::Mutex;

use super::Link;
use super::watched::Watched;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::Deadline;

/// Accepts [`Link`]s under a name: the async form of [`crate::Listener`].
///
/// It is also a [`Stream`] of them, which goes on after an error and never ends.
pub struct Listener {
    door: Arc<crate::Listener>,
    /// The reactor keeps one waker, so tasks take turns.
    turn: Mutex<Watched<Arc<crate::Listener>>>,
}

impl Listener {
    /// See [`crate::Listener::bind`].
    pub fn bind(name: &str) -> Result<Self> {
        Self::bind_with(name, &Config::new())
    }

    /// [`bind`](Self::bind) with options, which apply to every link that is accepted.
    pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
        crate::Listener::bind_with(name, config)?.try_into()
    }

    /// See [`crate::Listener::accept`]. Several tasks can wait at once.
    pub async fn accept(&self) -> Result<Link> {
        let mut door = self.turn.lock().await;
        door.wait(Duration::MAX, |door| door.arm_until(), |door| door.try_accept())
            .await?
            .try_into()
    }

    /// Like [`accept`](Self::accept), but it fails with `WouldBlock` if no client waits.
    pub fn try_accept(&self) -> Result<Link> {
        self.door.try_accept()?.try_into()
    }

    /// Like [`accept`](Self::accept), but it waits no longer than `timeout`.
    pub async fn accept_timeout(&self, timeout: Duration) -> Result<Link> {
        if timeout.is_zero() {
            return self.try_accept();
        }
        tokio::time::timeout(timeout, self.accept())
            .await
            .unwrap_or(Err(ErrorKind::TimedOut.into()))
    }
}

impl TryFrom<crate::Listener> for Listener {
    type Error = Error;

    /// Hands a blocking listener to the present runtime.
    fn try_from(listener: crate::Listener) -> Result<Self> {
        let door = Arc::new(listener);
        Ok(Self { turn: Mutex::new(Watched::new(door.clone(), Duration::ZERO)?), door })
    }
}

impl Stream for Listener {
    type Item = Result<Link>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let door = self.turn.get_mut();
        door.poll(context, Deadline::Never, |door| door.arm_until(), |door| door.try_accept())
            .map(|accepted| Some(accepted.and_then(Link::try_from)))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.door.fmt(f)
    }
}

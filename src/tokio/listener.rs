//! The async server's side of a name.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use tokio::sync::Mutex;

use super::Link;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::wait::{Registration, unless_would_block};

/// Accepts [`Link`]s under a name: the async form of [`crate::Listener`].
///
/// It is also a [`Stream`] of them, which goes on after an error and never ends.
pub struct Listener {
    /// The reactor keeps one waker, so tasks take turns.
    registration: Mutex<Registration>,
    listener: crate::Listener,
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
        let mut registration = self.registration.lock().await;
        registration.wait(&mut &self.listener, Duration::MAX, attempt).await
    }

    /// Like [`accept`](Self::accept), but it fails with `WouldBlock` if no client waits.
    pub fn try_accept(&self) -> Result<Link> {
        self.listener.try_accept()?.try_into()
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
        Ok(Self { registration: Mutex::new(Registration::of(&&listener)?), listener })
    }
}

impl Stream for Listener {
    type Item = Result<Link>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { registration, listener } = self.get_mut();
        registration.get_mut().poll(context, &mut &*listener, attempt).map(Some)
    }
}

fn attempt(listener: &mut &crate::Listener) -> Result<Option<Link>> {
    unless_would_block(listener.try_accept().and_then(Link::try_from))
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listener.fmt(f)
    }
}

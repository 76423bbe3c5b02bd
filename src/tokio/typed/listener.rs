//! The async server's side of a name, for typed links.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use serde::de::DeserializeOwned;

use super::Link;
use crate::config::Config;
use crate::error::Result;
use crate::tokio as plain;
use crate::typed::shape::checked;

/// A [listener](plain::Listener) whose links send values of type `S` and receive values of type `R`.
///
/// For a client whose types differ, an accept fails with `TypeMismatch`, and the listener works on.
/// It is also a [`Stream`] of links, which goes on after an error and never ends.
pub struct Listener<S, R = S> {
    listener: plain::Listener,
    links: PhantomData<fn() -> Link<S, R>>,
}

impl<S: DeserializeOwned, R: DeserializeOwned> Listener<S, R> {
    /// See [`crate::Listener::bind`].
    pub fn bind(name: &str) -> Result<Self> {
        Self::bind_with(name, &Config::new())
    }

    /// [`bind`](Self::bind) with options, which apply to every link that is accepted.
    pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
        plain::Listener::bind_with(name, &checked::<S, R>(config)).map(Self::from)
    }
}

impl<S, R> Listener<S, R> {
    /// See [`crate::Listener::accept`]. Several tasks can wait at once.
    pub async fn accept(&self) -> Result<Link<S, R>> {
        self.listener.accept().await.map(Link::from)
    }

    /// Like [`accept`](Self::accept), but it fails with `WouldBlock` if no client waits.
    pub fn try_accept(&self) -> Result<Link<S, R>> {
        self.listener.try_accept().map(Link::from)
    }

    /// Like [`accept`](Self::accept), but it waits no longer than `timeout`.
    pub async fn accept_timeout(&self, timeout: Duration) -> Result<Link<S, R>> {
        self.listener.accept_timeout(timeout).await.map(Link::from)
    }
}

impl<S, R> Stream for Listener<S, R> {
    type Item = Result<Link<S, R>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut self.listener).poll_next(context).map_ok(Link::from)
    }
}

impl<S, R> From<plain::Listener> for Listener<S, R> {
    fn from(listener: plain::Listener) -> Self {
        Self { listener, links: PhantomData }
    }
}

impl<S, R> fmt::Debug for Listener<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listener.fmt(f)
    }
}

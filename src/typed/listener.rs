//! The server's side of a name, for typed links.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Link;
use super::shape::checked;
use crate::config::Config;
use crate::error::Result;

/// A [`crate::Listener`] whose links send values of type `S` and receive values of type `R`.
pub struct Listener<S, R = S> {
    listener: crate::Listener,
    links: PhantomData<fn() -> Link<S, R>>,
}

impl<S, R> Listener<S, R> {
    /// See [`crate::Listener::bind`].
    pub fn bind(name: &str) -> Result<Self> {
        crate::Listener::bind(name).map(Self::from)
    }

    /// See [`crate::Listener::accept`].
    pub fn accept(&self) -> Result<Link<S, R>> {
        self.listener.accept().map(Link::from)
    }

    /// See [`crate::Listener::try_accept`].
    pub fn try_accept(&self) -> Result<Link<S, R>> {
        self.listener.try_accept().map(Link::from)
    }

    /// See [`crate::Listener::accept_timeout`].
    pub fn accept_timeout(&self, timeout: Duration) -> Result<Link<S, R>> {
        self.listener.accept_timeout(timeout).map(Link::from)
    }

    /// See [`crate::Listener::arm`].
    pub fn arm(&self) -> bool {
        self.listener.arm()
    }
}

impl<S: DeserializeOwned, R: DeserializeOwned> Listener<S, R> {
    /// Like [`bind`](Self::bind), with the [check of types](super#the-check-of-types). For a client
    /// whose types differ, `accept` fails with `TypeMismatch`, and the listener works on.
    pub fn bind_checked(name: &str) -> Result<Self> {
        Self::bind_checked_with(name, &Config::new())
    }

    /// [`bind_checked`](Self::bind_checked) with options, which apply to every link that is accepted.
    pub fn bind_checked_with(name: &str, config: &Config) -> Result<Self> {
        crate::Listener::bind_with(name, &checked::<S, R>(config)).map(Self::from)
    }
}

impl<S, R> From<crate::Listener> for Listener<S, R> {
    fn from(listener: crate::Listener) -> Self {
        Self { listener, links: PhantomData }
    }
}

super::pollable_as!({S, R} Listener<S, R>, listener);
crate::wait::selectable!({S, R} Listener<S, R>, listener);

impl<S, R> fmt::Debug for Listener<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listener.fmt(f)
    }
}

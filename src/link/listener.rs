//! The server's side of a name.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Link;
use super::handshake::Host;
use super::lobby::Lobby;
use crate::config::Config;
use crate::error::Result;
use crate::sys::process::Birth;
use crate::sys::sync::Mutex;
use crate::sys::{Deadline, Poller, lock};

/// Accepts [`Link`]s under a name.
///
/// A name of up to 99 bytes lives in the network namespace, and goes with the listener. A name with
/// a `/` in it is a path, which works between containers that share the folder.
///
/// ```
/// use fastbox::{Link, Listener};
///
/// let name = format!("greeter-{}", std::process::id());
/// let listener = Listener::bind(&name)?;
/// let client = std::thread::spawn(move || Link::connect(&name)?.send("hello"));
/// assert_eq!(&*listener.accept()?.recv()?, b"hello");
/// # client.join().unwrap()?;
/// # Ok::<(), fastbox::Error>(())
/// ```
pub struct Listener {
    lobby: Mutex<Lobby>,
    poller: Arc<Poller>,
    host: Host,
    name: String,
    birth: Birth,
}

impl Listener {
    /// Takes `name`. A path that a dead listener left behind is taken over.
    ///
    /// # Errors
    /// `NameInUse` while another listener has it, `InvalidInput` if it is empty or too long, and
    /// `NotFound` or `PermissionDenied` if a path's folder is missing or not writable.
    pub fn bind(name: &str) -> Result<Self> {
        Self::bind_with(name, &Config::new())
    }

    /// [`bind`](Self::bind) with options, which apply to every link that is accepted.
    ///
    /// # Errors
    /// As for [`bind`](Self::bind), and `InvalidInput` for a bad option.
    pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
        let (host, mut lobby) = (Host::for_links(config.resolve()?), Lobby::new()?);
        lobby.open_door(name, &host)?;
        let poller = lobby.poller().clone();
        Ok(Self {
            lobby: Mutex::new(lobby),
            poller,
            host,
            name: name.to_owned(),
            birth: Birth::now(),
        })
    }

    /// Waits for the next client.
    ///
    /// A client that is silent, dies or talks nonsense is passed over.
    ///
    /// # Errors
    /// For a client that is refused: `PermissionDenied` as another user, `VersionMismatch`, or
    /// `InvalidInput` if it is an endpoint. The listener works on after every error.
    pub fn accept(&self) -> Result<Link> {
        self.accept_by(Deadline::Never)
    }

    /// Like [`accept`](Self::accept), but it fails with `WouldBlock` if no client waits.
    ///
    /// # Errors
    /// As for [`accept`](Self::accept), and `WouldBlock`.
    pub fn try_accept(&self) -> Result<Link> {
        self.accept_by(Deadline::Now)
    }

    /// Like [`accept`](Self::accept), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`accept`](Self::accept), and `TimedOut`.
    pub fn accept_timeout(&self, timeout: Duration) -> Result<Link> {
        self.accept_by(Deadline::after(timeout))
    }

    /// Whether it is now safe to sleep until the descriptor is readable. If not, try to accept.
    pub fn arm(&self) -> bool {
        self.arm_until() == Deadline::Never
    }

    /// How long it is safe to sleep.
    pub(crate) fn arm_until(&self) -> Deadline {
        if self.birth.is_forked() {
            return Deadline::Now;
        }
        match &*lock(&self.lobby) {
            lobby if lobby.has_postponed() => Deadline::Never.or_retry(),
            // Callers that are left over raise no new event for an edge-triggered loop.
            lobby if lobby.has_more() => Deadline::Now,
            _ => Deadline::Never,
        }
    }

    fn accept_by(&self, deadline: Deadline) -> Result<Link> {
        self.birth.check()?;
        loop {
            let mut lobby = lock(&self.lobby);
            if let Some(connection) = lobby.welcome_any(&self.host)? {
                return Link::new(connection, &self.host.options);
            }
            let must_retry = lobby.has_postponed();
            drop(lobby);
            deadline.check()?;
            if must_retry {
                crate::sys::process::sleep_until(deadline.or_retry());
            } else {
                self.poller.wait(deadline)?;
            }
        }
    }
}

super::pollable!(Listener, |listener| listener.poller.descriptor());

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("name", &self.name).finish_non_exhaustive()
    }
}

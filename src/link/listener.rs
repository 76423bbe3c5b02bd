//! The server's side of a name.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Link;
use crate::config::Config;
use crate::connection::{Acceptor, Local};
use crate::error::Result;
use crate::sys::process::Creator;
use crate::sys::sync::Mutex;
use crate::sys::{Deadline, Descriptor, Poller, lock};
use crate::wait::{self, Polled, Source, Waitable};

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
    acceptor: Mutex<Acceptor>,
    /// The acceptor's poll set, on which threads sleep without the lock.
    poller: Arc<Poller>,
    local: Local,
    name: String,
    creator: Creator,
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
        let (local, mut acceptor) = (Local::for_links(config.resolve()?), Acceptor::new()?);
        acceptor.listen(name, &local)?;
        let (poller, name) = (acceptor.poller().clone(), name.to_owned());
        Ok(Self {
            acceptor: Mutex::new(acceptor),
            poller,
            local,
            name,
            creator: Creator::current(),
        })
    }

    /// Waits for the next client.
    ///
    /// A client that is silent, dies or sends an invalid handshake is skipped.
    ///
    /// # Errors
    /// For a client that is refused: `PermissionDenied` as another user, `VersionMismatch`, or
    /// `InvalidInput` if it is an endpoint. The listener keeps working after every error.
    pub fn accept(&self) -> Result<Link> {
        self.accept_timeout(Duration::MAX)
    }

    /// Like [`accept`](Self::accept), but it fails with `WouldBlock` if no client waits.
    ///
    /// # Errors
    /// As for [`accept`](Self::accept), and `WouldBlock`.
    pub fn try_accept(&self) -> Result<Link> {
        self.accept_timeout(Duration::ZERO)
    }

    /// Like [`accept`](Self::accept), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`accept`](Self::accept), and `TimedOut`.
    pub fn accept_timeout(&self, timeout: Duration) -> Result<Link> {
        self.creator.check()?;
        let accept = |this: &mut &Self| lock(&this.acceptor).poll(&this.local);
        Link::new(wait::block(&mut &*self, timeout, accept)?, &self.local)
    }

    /// Whether it is now safe to sleep until the descriptor is readable. If not, try to accept.
    pub fn arm(&self) -> bool {
        !self.creator.is_forked() && !lock(&self.acceptor).has_more()
    }
}

impl Waitable for &Listener {
    fn arm(&mut self) -> Deadline {
        if Listener::arm(self) { Deadline::Never } else { Deadline::Now }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.poller.descriptor())
    }
}

impl Waitable for Listener {
    fn arm(&mut self) -> Deadline {
        Waitable::arm(&mut &*self)
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.poller.descriptor())
    }
}

impl Source for Listener {
    fn has_item(&mut self, descriptor: Polled) -> bool {
        let mut acceptor = lock(&self.acceptor);
        (descriptor == Polled::Readable || acceptor.has_more()) && acceptor.peek(&self.local)
    }

    fn is_forked(&self) -> bool {
        self.creator.is_forked()
    }
}

wait::selectable!(Listener);
wait::pollable!(Listener, |listener| Some(listener.poller.descriptor()));

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("name", &self.name).finish_non_exhaustive()
    }
}

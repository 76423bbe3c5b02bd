//! A link between a parent and the program that it starts, perhaps through a wrapper.
//!
//! The child inherits a socket. A wrapper may close that, so the parent also listens on a name
//! until the link is made. Anyone can connect to a name, so there each side first shows its half of
//! a key that the child finds in its environment. Once the link is made the name is gone, which
//! tells a grandchild that the variables it has inherited are not meant for it.
//!
//! A wrapper may also leave the socket open in a process that never uses it. So the parent watches
//! the child's status too, and gives up when that is a failure. A child that succeeds may have left
//! a daemon behind, so then the parent waits for as long as any process holds the socket.

use std::collections::VecDeque;
use std::process::{Child, Command};
use std::time::Duration;

use super::Link;
use super::handshake::{self, Connection, Host, check_patience};
use super::manner::{Blocking, Manner};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::child::{self, Fallback, Inherited, Key};
use crate::sys::{self, Deadline, Dialed, Received, Socket};

/// How often the parent looks at the child's status and at its name. Linux 4.18 has no pidfd.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Past this many callers that have shown no key, the oldest is dropped.
const MOST_CALLERS: usize = 16;

impl Link {
    /// Starts `command`, and returns once that has called [`from_parent`](Self::from_parent).
    ///
    /// The command may be a wrapper, such as a shell script, that passes on the environment. If it
    /// ends with success, a process that it has left behind with its descriptors can still link.
    ///
    /// Only a [`Config::timeout`](crate::Config::timeout) limits the wait for a child that runs on
    /// without that call. Drop the link before waiting for a child that receives until it is closed.
    ///
    /// # Errors
    /// `NotFound` or `PermissionDenied` if the command cannot start, `PeerDied` if it ends without
    /// making the link, and otherwise as for [`from_socket`](Self::from_socket). The child is then
    /// killed and reaped.
    pub fn spawn(command: Command) -> Result<(Self, Child)> {
        Self::spawn_with(command, &Config::new())
    }

    /// [`spawn`](Self::spawn) with options, for this side.
    ///
    /// # Errors
    /// As for [`spawn`](Self::spawn), and `InvalidInput` for a bad option.
    pub fn spawn_with(command: Command, config: &Config) -> Result<(Self, Child)> {
        Blocking::run(Self::spawning::<Blocking, _>(command, config, Ok))
    }

    pub(crate) async fn spawning<M: Manner, L>(
        command: Command,
        config: &Config,
        wrap: impl FnOnce(Self) -> Result<L>,
    ) -> Result<(L, Child)> {
        let host = Host::for_links(config.resolve()?);
        let (socket, fallback, child) = child::spawn(command)?;
        let mut child = PendingChild(Some(child));
        let met = await_child::<M>(socket, fallback, &mut child, &host).await;
        match met.and_then(|connection| Self::new(connection, &host.options)) {
            Ok(link) => Ok((wrap(link)?, child.0.take().expect("nothing has ended it"))),
            Err(error) => Err(explain(&error, &child.end().unwrap_or_default())),
        }
    }

    /// The link to the process that started this one with [`spawn`](Self::spawn).
    ///
    /// In a program that spawns itself, only `NotFound` says that this process is the first. One
    /// that takes every error for that can start copies without end.
    ///
    /// # Errors
    /// `NotFound` if no parent left a link, or it has been taken. `InvalidInput` if a wrapper has
    /// closed the descriptors and removed `FASTBOX_PARENT_KEY`. Otherwise as for
    /// [`from_socket`](Self::from_socket).
    pub fn from_parent() -> Result<Self> {
        Self::from_parent_with(&Config::new())
    }

    /// [`from_parent`](Self::from_parent) with options.
    ///
    /// # Errors
    /// As for [`from_parent`](Self::from_parent), and `InvalidInput` for a bad option.
    pub fn from_parent_with(config: &Config) -> Result<Self> {
        Blocking::run(Self::meeting_parent::<Blocking>(config))
    }

    pub(crate) async fn meeting_parent<M: Manner>(config: &Config) -> Result<Self> {
        let host = Host::for_links(config.resolve()?);
        let deadline = Deadline::within(host.options.timeout);
        let socket = match child::inherited()? {
            Inherited::Socket(socket) => socket,
            Inherited::Name(name, key) => call_parent::<M>(&name, key, deadline).await?,
        };
        Self::meet::<M>(socket, &host, deadline).await
    }
}

/// A child that has made no link yet. Dropping this kills and reaps it.
struct PendingChild(Option<Child>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Running,
    Succeeded,
    Failed,
}

impl PendingChild {
    fn status(&mut self) -> Status {
        match self.0.as_mut().map(Child::try_wait) {
            Some(Ok(None)) => Status::Running,
            Some(Ok(Some(status))) if !status.success() => Status::Failed,
            // A program that ignores `SIGCHLD` gets no status, and a daemon may be on its way.
            _ => Status::Succeeded,
        }
    }

    /// Returns how the child ended.
    fn end(&mut self) -> Option<String> {
        let is_running = self.status() == Status::Running;
        let mut child = self.0.take()?;
        if is_running && child.kill().is_err() {
            // It has become another user, as `sudo` does, and a wait for it might never end.
            return Some(format!("pid {}, which could not be killed", child.id()));
        }
        Some(child.wait().map_or_else(|_| "status unknown".to_owned(), |status| status.to_string()))
    }
}

impl Drop for PendingChild {
    fn drop(&mut self) {
        self.end();
    }
}

/// The parent's side of the handshake, over the inherited socket or over the name.
async fn await_child<M: Manner>(
    socket: Socket,
    mut fallback: Option<Fallback>,
    child: &mut PendingChild,
    host: &Host,
) -> Result<Connection> {
    let deadline = Deadline::within(host.options.timeout);
    let offer = handshake::send_offer::<M>(&socket, host, deadline).await?;
    let mut callers = VecDeque::new();
    loop {
        // The inherited socket is read last. A child may send its hello there and at once exit, or
        // start a grandchild that calls the name.
        let status = child.status();
        let caller = match &mut fallback {
            Some(fallback) => caller_with_key(fallback, &mut callers)?,
            None => None,
        };
        let is_closed = match host.listen(&socket) {
            Ok(Some(greeting)) => {
                let peer = greeting.map()?;
                return offer.accept(host, socket, greeting, peer);
            }
            Ok(None) => false,
            Err(error) if error.kind() == ErrorKind::PeerDied => true,
            Err(error) => return Err(error),
        };
        if let Some(caller) = caller {
            drop((offer, socket, fallback, callers));
            return handshake::call::<M>(caller, host, deadline).await;
        }
        if status == Status::Failed || (status == Status::Succeeded && is_closed) {
            return Err(ErrorKind::PeerDied.into());
        }
        check_patience(deadline)?;
        let next_look = deadline.min(Deadline::after(POLL_INTERVAL));
        if is_closed {
            M::pause(next_look).await;
        } else {
            M::readable(&socket, next_look).await?;
        }
    }
}

/// Accepts callers, and returns one that has shown the child's half of the key and been answered.
fn caller_with_key(
    fallback: &mut Fallback,
    callers: &mut VecDeque<Socket>,
) -> Result<Option<Socket>> {
    for _ in 0..MOST_CALLERS {
        let Some(caller) = fallback.listener.accept()? else { break };
        if callers.len() == MOST_CALLERS {
            callers.pop_front();
        }
        callers.push_back(caller);
    }
    for caller in std::mem::take(callers) {
        match shows(&caller, fallback.key.child) {
            Ok(Some(true)) => {
                caller.send(&fallback.key.parent.to_ne_bytes(), &[])?;
                return Ok(Some(caller));
            }
            Ok(None) => callers.push_back(caller),
            Ok(Some(false)) | Err(_) => {}
        }
    }
    Ok(None)
}

/// Whether the peer has sent this half of the key. `None` while it is silent.
fn shows(socket: &Socket, half: u64) -> Result<Option<bool>> {
    let mut bytes = [0; 8];
    Ok(match socket.receive(&mut bytes)? {
        Received::Bytes(len, _) => Some(bytes[..len] == half.to_ne_bytes()),
        Received::HungUp => Some(false),
        Received::Nothing => None,
    })
}

/// Connects to a parent whose socket did not reach this process.
async fn call_parent<M: Manner>(
    name: &str,
    key: Option<Key>,
    deadline: Deadline,
) -> Result<Socket> {
    let nobody_waits = || {
        let text = "no parent left a link for this process: FASTBOX_PARENT names no open socket, \
                    and no parent waits; start it with Link::spawn, and let any wrapper either keep \
                    descriptors open or run until the link is made";
        Error::new(ErrorKind::NotFound, text)
    };
    let socket = loop {
        match sys::dial(name)? {
            Dialed::Connected(socket) => break socket,
            Dialed::Nobody => return Err(nobody_waits()),
            Dialed::Busy => check_patience(deadline)?,
        }
        M::pause(deadline.or_retry()).await;
    };
    let key = key.ok_or_else(|| {
        Error::invalid(
            "the parent waits, but a wrapper has closed its socket and removed \
             FASTBOX_PARENT_KEY; have the wrapper pass that variable on",
        )
    })?;
    socket.send(&key.child.to_ne_bytes(), &[])?;
    loop {
        match shows(&socket, key.parent)? {
            Some(true) => return Ok(socket),
            Some(false) => return Err(nobody_waits()),
            None => check_patience(deadline)?,
        }
        M::readable(&socket, deadline).await?;
    }
}

/// Rewords an error of the handshake, whose own cures speak of servers and of connecting.
fn explain(error: &Error, status: &str) -> Error {
    let text = match error.kind() {
        ErrorKind::PeerDied => format!(
            "the child ({status}) made no link; make sure that it calls Link::from_parent and \
             that any wrapper passes on FASTBOX_PARENT and FASTBOX_PARENT_KEY, and look at what it \
             printed"
        ),
        ErrorKind::TimedOut => format!(
            "the child ({status}) made no link in time, and is killed if it still runs; have it \
             call Link::from_parent sooner, or raise Config::timeout"
        ),
        _ => format!("the child ({status}) made no link with Link::from_parent: {error}"),
    };
    Error::new(error.kind(), text)
}

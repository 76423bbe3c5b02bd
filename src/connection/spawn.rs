//! How a parent meets the program that it starts, perhaps through a wrapper.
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

use super::handshake::no_answer;
use super::{Connection, Handshake, Local};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::child::{self, Fallback, Inherited, Key};
use crate::sys::{self, Deadline, Descriptor, Dialed, Received, Socket};
use crate::wait::Waitable;

/// How often the parent checks the child's status, and the name on which it listens. Linux 4.18 has
/// no pidfd.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Past this many callers that have shown no key, the oldest is dropped.
const MOST_CALLERS: usize = 16;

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
            // A program that ignores `SIGCHLD` gets no status, and the child may have left a daemon
            // that will still connect.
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

    /// Ends the child, and rewords a handshake error, because its advice is written for servers.
    fn fail(&mut self, error: &Error) -> Error {
        let status = self.end().unwrap_or_default();
        let text = match error.kind() {
            ErrorKind::PeerDied => format!(
                "the child ({status}) made no link; make sure that it calls Link::from_parent and \
                 that any wrapper passes on FASTBOX_PARENT and FASTBOX_PARENT_KEY, and look at what \
                 it printed"
            ),
            ErrorKind::TimedOut => format!(
                "the child ({status}) made no link in time, and is killed if it still runs; have it \
                 call Link::from_parent sooner, or raise Config::timeout"
            ),
            _ => format!("the child ({status}) made no link with Link::from_parent: {error}"),
        };
        Error::new(error.kind(), text)
    }
}

impl Drop for PendingChild {
    fn drop(&mut self) {
        self.end();
    }
}

/// The parent's side.
pub(crate) struct ChildHandshake {
    child: PendingChild,
    handshake: Handshake,
    path: Path,
    fallback: Option<Fallback>,
    callers: VecDeque<Socket>,
}

/// Which socket the parent's handshake runs over.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Path {
    Inherited,
    /// The inherited one is closed, and nobody has called the name yet.
    None,
    Named,
}

impl ChildHandshake {
    /// Starts the child.
    pub(crate) fn start(command: Command, local: &Local) -> Result<Self> {
        let (socket, fallback, child) = child::spawn(command)?;
        let mut child = PendingChild(Some(child));
        let handshake = Handshake::call(socket, local).map_err(|error| child.fail(&error))?;
        Ok(Self { child, handshake, path: Path::Inherited, fallback, callers: VecDeque::new() })
    }

    /// Goes as far as is possible without a wait.
    pub(crate) fn poll(&mut self, local: &Local) -> Result<Option<Connection>> {
        if self.path == Path::Named {
            return self.handshake.poll(local);
        }
        // The inherited socket is read last. A child may send its hello there and at once exit, or
        // start a grandchild that calls the name.
        let status = self.child.status();
        let caller = match &mut self.fallback {
            Some(fallback) => {
                caller_with_key(fallback, &mut self.callers)?.zip(Some(fallback.key.parent))
            }
            None => None,
        };
        match self.handshake.poll(local) {
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::PeerDied => self.path = Path::None,
            done => return done,
        }
        match (caller, status, self.path) {
            (Some((caller, own_half)), ..) => {
                // Only now is the caller known to be no grandchild, which must get no answer.
                caller.send(&own_half.to_ne_bytes(), &[])?;
                (self.path, self.fallback, self.callers) = (Path::Named, None, VecDeque::new());
                self.handshake = Handshake::call(caller, local)?;
                self.handshake.poll(local)
            }
            (None, Status::Failed, _) | (None, Status::Succeeded, Path::None) => {
                Err(ErrorKind::PeerDied.into())
            }
            _ => Ok(None),
        }
    }

    /// Hands the child over with its link. If there is no link, the child is killed and reaped.
    pub(crate) fn finish<L>(mut self, link: Result<L>) -> Result<(L, Child)> {
        let link = link.map_err(|error| self.child.fail(&error))?;
        Ok((link, self.child.0.take().expect("nothing has ended it")))
    }
}

impl Waitable for ChildHandshake {
    fn arm(&mut self) -> Deadline {
        self.handshake.arm().min(Deadline::after(POLL_INTERVAL))
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.handshake.descriptor().filter(|_| self.path != Path::None)
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        self.handshake.explain_timeout(timeout)
    }
}

/// Accepts callers, and returns one that has shown the child's half of the key.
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
            Ok(Some(true)) => return Ok(Some(caller)),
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

/// The child's side.
pub(crate) enum ParentHandshake {
    /// The inherited socket has not reached this process, so it calls the parent's name.
    Dialing(String, Option<Key>),
    /// It has shown its half of the key, and waits for the parent's.
    Proving(Option<Socket>, Key),
    Handshake(Handshake),
}

impl ParentHandshake {
    /// Takes what the parent has left for this process.
    pub(crate) fn start(local: &Local) -> Result<Self> {
        Ok(match child::inherited()? {
            Inherited::Socket(socket) => Self::Handshake(Handshake::call(socket, local)?),
            Inherited::Name(name, key) => Self::Dialing(name, key),
        })
    }

    /// Goes as far as is possible without a wait.
    pub(crate) fn poll(&mut self, local: &Local) -> Result<Option<Connection>> {
        if let Self::Dialing(name, key) = self {
            let socket = match sys::dial(name)? {
                Dialed::Connected(socket) => socket,
                Dialed::Nobody => return Err(no_parent_waits()),
                Dialed::Busy => return Ok(None),
            };
            let key = key.ok_or_else(|| {
                Error::invalid(
                    "the parent waits, but a wrapper has closed its socket and removed \
                     FASTBOX_PARENT_KEY; have the wrapper pass that variable on",
                )
            })?;
            socket.send(&key.child.to_ne_bytes(), &[])?;
            *self = Self::Proving(Some(socket), key);
        }
        if let Self::Proving(slot, key) = self
            && let Some(socket) = slot.take()
        {
            match shows(&socket, key.parent)? {
                Some(true) => *self = Self::Handshake(Handshake::call(socket, local)?),
                Some(false) => return Err(no_parent_waits()),
                None => *slot = Some(socket),
            }
        }
        match self {
            Self::Handshake(handshake) => handshake.poll(local),
            _ => Ok(None),
        }
    }
}

impl Waitable for ParentHandshake {
    fn arm(&mut self) -> Deadline {
        match self {
            Self::Dialing(..) => Deadline::retry(),
            Self::Proving(..) => Deadline::Never,
            Self::Handshake(handshake) => handshake.arm(),
        }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        match self {
            Self::Dialing(..) => None,
            Self::Proving(socket, _) => socket.as_ref().map(Socket::descriptor),
            Self::Handshake(handshake) => handshake.descriptor(),
        }
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        match self {
            Self::Handshake(handshake) => handshake.explain_timeout(timeout),
            _ => no_answer(timeout),
        }
    }
}

fn no_parent_waits() -> Error {
    let text = "no parent left a link for this process: FASTBOX_PARENT names no open socket, \
                and no parent waits; start it with Link::spawn, and let any wrapper either keep \
                descriptors open or run until the link is made";
    Error::new(ErrorKind::NotFound, text)
}

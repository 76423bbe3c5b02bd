//! A connection between two processes.

mod listener;
mod receiver;
mod reservation;
mod sender;
#[cfg(all(feature = "serde", not(fastbox_loom)))]
mod shared_sender;

use std::fmt;
use std::time::Duration;
#[cfg(not(fastbox_loom))]
use {
    crate::connection::{ChildHandshake, Handshake, ParentHandshake},
    crate::sys::Socket,
    std::os::unix::net::UnixStream,
    std::process::{Child, Command},
};

pub use listener::Listener;
pub use receiver::Receiver;
pub use reservation::Reservation;
pub use sender::Sender;
#[cfg(all(feature = "serde", not(fastbox_loom)))]
pub(crate) use shared_sender::SharedSender;

use crate::channel::{self, Limits, Message, MessageRef, Payload, Preview, Stats};
use crate::config::Config;
use crate::connection::{Connection, Dialer, IfAbsent, Local, PeerSocket};
use crate::copy::EngineChoice;
use crate::error::Result;
use crate::sys::Credentials;
use crate::wait;

/// A two-way connection to one other process.
///
/// Messages arrive once, whole and in order. Dropping a link closes it: the peer receives what was
/// sent, and then [`Closed`](crate::ErrorKind::Closed). A panic that unwinds drops it too, so
/// `Closed` does not prove that the peer has finished its work: check the child's status, or end with
/// a message.
///
/// ```
/// use fastbox::Link;
///
/// let (mut left, mut right) = Link::pair()?;
/// left.send("hello")?;
/// assert_eq!(&*right.recv()?, b"hello");
/// # Ok::<(), fastbox::Error>(())
/// ```
pub struct Link {
    sender: Sender,
    receiver: Receiver,
}

impl Link {
    /// Connects to the [`Listener`] of this name, and returns once that has accepted.
    ///
    /// # Errors
    /// `NotFound` at once if nobody listens, and `InvalidInput` for a bad name or if an endpoint
    /// has it. `PermissionDenied` or `VersionMismatch` if either side refuses the other, `PeerDied`
    /// if the peer goes meanwhile, `Unavailable` if a forced engine does not work, and `TimedOut`
    /// after a [`Config::timeout`](crate::Config::timeout).
    pub fn connect(name: &str) -> Result<Self> {
        Self::connect_with(name, &Config::new())
    }

    /// Like [`connect`](Self::connect), but it also waits for the name to appear, and no longer
    /// than `timeout` in all. If the server dies before it has answered, this waits for the next.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), but `TimedOut` if nobody has come to listen.
    pub fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
        Self::connect_with(name, &Config::new().timeout(timeout))
    }

    /// [`connect`](Self::connect) with options.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), and `InvalidInput` for a bad option.
    pub fn connect_with(name: &str, config: &Config) -> Result<Self> {
        let local = Local::for_links(config.resolve()?);
        let mut dialer = Dialer::new(name, IfAbsent::given(local.options().timeout));
        Self::new(wait::block(&mut dialer, local.timeout(), |dialer| dialer.poll(&local))?, &local)
    }

    /// Two ends of one link, for threads and tests.
    ///
    /// # Errors
    /// `InvalidInput` for a bad `FASTBOX_*` variable, and `Unavailable` if a forced engine does not
    /// work.
    pub fn pair() -> Result<(Self, Self)> {
        Self::pair_with(&Config::new())
    }

    /// [`pair`](Self::pair) with options, for both ends.
    ///
    /// # Errors
    /// As for [`pair`](Self::pair), and `InvalidInput` for a bad option.
    pub fn pair_with(config: &Config) -> Result<(Self, Self)> {
        let local = Local::for_links(config.resolve()?);
        let [one, other] = Connection::pair(&local)?;
        Ok((Self::new(one, &local)?, Self::new(other, &local)?))
    }

    pub(crate) fn new(connection: Connection, local: &Local) -> Result<Self> {
        let (options, credentials) = (local.options(), connection.credentials);
        let (outbox, inbox) = channel::open(&connection, options, None)?;
        let socket = PeerSocket::for_doorbells(connection.outgoing.socket);
        let sender = Sender::new(outbox, socket, credentials, options);
        Ok(Self::join(sender, Receiver::new(inbox, credentials, options)))
    }

    /// Undoes [`split`](Self::split).
    pub(crate) fn join(sender: Sender, receiver: Receiver) -> Self {
        Self { sender, receiver }
    }

    /// Closes the link as dropping would, and abandons the buffers that the peer has been lent. See
    /// [`Sender::abort`].
    pub fn abort(self) {
        self.sender.abort();
    }

    /// The two directions, each of which can go to a thread of its own and be dropped on its own.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    /// The two directions, borrowed.
    pub fn halves(&mut self) -> (&mut Sender, &mut Receiver) {
        (&mut self.sender, &mut self.receiver)
    }

    /// Who the peer is.
    pub fn credentials(&self) -> Credentials {
        self.sender.credentials()
    }

    /// The counters of both directions.
    pub fn stats(&self) -> Stats {
        self.sender.stats().plus(self.receiver.stats())
    }
}

#[cfg(not(fastbox_loom))]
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
        let local = Local::for_links(config.resolve()?);
        let mut child = ChildHandshake::start(command, &local)?;
        let met = wait::block(&mut child, local.timeout(), |child| child.poll(&local));
        child.finish(met.and_then(|met| Self::new(met, &local)))
    }

    /// The link to the process that started this one with [`spawn`](Self::spawn).
    ///
    /// In a program that spawns itself, only `NotFound` means that this process is the parent. A
    /// program that treats every error that way can start copies of itself without end.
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
        let local = Local::for_links(config.resolve()?);
        let mut parent = ParentHandshake::start(&local)?;
        Self::new(wait::block(&mut parent, local.timeout(), |parent| parent.poll(&local))?, &local)
    }

    /// Meets the peer over a socket, and returns once that has done the same with the other end.
    ///
    /// The socket is closed afterwards, so copies of it that a `fork` left around do no harm.
    ///
    /// # Errors
    /// `PermissionDenied` or `VersionMismatch` if either side refuses the other, `PeerDied` if the
    /// peer goes meanwhile, `Unavailable` if a forced engine does not work, and `TimedOut` after a
    /// [`Config::timeout`](crate::Config::timeout).
    pub fn from_socket(socket: UnixStream) -> Result<Self> {
        Self::from_socket_with(socket, &Config::new())
    }

    /// [`from_socket`](Self::from_socket) with options.
    ///
    /// # Errors
    /// As for [`from_socket`](Self::from_socket), and `InvalidInput` for a bad option.
    pub fn from_socket_with(socket: UnixStream, config: &Config) -> Result<Self> {
        let local = Local::for_links(config.resolve()?);
        let mut peer = Handshake::call(Socket::from_user(socket.into())?, &local)?;
        Self::new(wait::block(&mut peer, local.timeout(), |peer| peer.poll(&local))?, &local)
    }
}

/// Gives a link the methods of one of its halves.
macro_rules! forward {
    ($half:ident: $type:ident { $($name:ident$(<$generic:ident>)?($($argument:ident: $kind:ty),*) -> $result:ty;)* }) => {
        #[allow(clippy::missing_errors_doc, reason = "each leads to its half's method")]
        impl Link {$(
            #[doc = concat!("See [`", stringify!($type), "::", stringify!($name), "`].")]
            #[inline(always)]
            pub fn $name$(<$generic>)?(&mut self, $($argument: $kind),*) -> Result<$result> {
                self.$half.$name($($argument),*)
            }
        )*}
    };
}

forward!(sender: Sender {
    send(payload: impl Payload) -> ();
    try_send(payload: impl Payload) -> ();
    send_timeout(payload: impl Payload, timeout: Duration) -> ();
    reserve(len: usize) -> Reservation<'_>;
    try_reserve(len: usize) -> Reservation<'_>;
    reserve_timeout(len: usize, timeout: Duration) -> Reservation<'_>;
});

forward!(receiver: Receiver {
    recv() -> Message;
    try_recv() -> Message;
    recv_timeout(timeout: Duration) -> Message;
    recv_into(buffer: &mut [u8]) -> usize;
    try_recv_into(buffer: &mut [u8]) -> usize;
    recv_into_timeout(buffer: &mut [u8], timeout: Duration) -> usize;
    recv_with<R>(read: impl FnOnce(MessageRef<'_>) -> R) -> R;
    try_recv_with<R>(read: impl FnOnce(MessageRef<'_>) -> R) -> R;
    recv_with_timeout<R>(timeout: Duration, read: impl FnOnce(MessageRef<'_>) -> R) -> R;
    peek() -> Preview;
    try_peek() -> Preview;
    peek_timeout(timeout: Duration) -> Preview;
    pull_engine() -> EngineChoice;
});

impl Link {
    /// See [`Sender::send_engine`].
    ///
    /// # Errors
    /// As there.
    pub fn send_engine(&self, len: usize) -> Result<EngineChoice> {
        self.sender.send_engine(len)
    }

    /// See [`Sender::limits`].
    pub fn limits(&self) -> Limits {
        self.sender.limits()
    }
}

wait::selectable!(Link, receiver);

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("peer", &self.credentials()).finish_non_exhaustive()
    }
}

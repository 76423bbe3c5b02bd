//! A connection between two processes, and how two processes meet.

pub(crate) mod dialer;
pub(crate) mod handshake;
mod listener;
pub(crate) mod lobby;
pub(crate) mod manner;
mod receiver;
mod reservation;
mod sender;
#[cfg(not(fastbox_loom))]
mod spawn;
mod wait;

use std::fmt;
#[cfg(not(fastbox_loom))]
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub use listener::Listener;
pub use receiver::Receiver;
pub use reservation::Reservation;
pub use sender::Sender;

use crate::channel::{Limits, Message, MessageRef, Payload, Preview, Stats};
use crate::config::{Config, Options};
use crate::copy::EngineChoice;
use crate::error::Result;
use crate::sys::{Credentials, Deadline, Socket};
use dialer::{Attempt, Dialer, IfAbsent};
use handshake::{Connection, Host};
use manner::{Blocking, Manner};

/// A two-way connection to one other process.
///
/// Messages arrive once, whole and in order. Dropping a link closes it: the peer receives what was
/// sent, and then [`Closed`](crate::ErrorKind::Closed). A panic that unwinds drops it too, so that
/// does not prove that the work is done: check the child's status, or end with a message.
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
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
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
        Blocking::run(Self::connecting::<Blocking>(name, config))
    }

    pub(crate) async fn connecting<M: Manner>(name: &str, config: &Config) -> Result<Self> {
        let host = Host::for_links(config.resolve()?);
        let deadline = Deadline::within(host.options.timeout);
        let if_absent = host.options.timeout.map_or(IfAbsent::Fail, |_| IfAbsent::Retry);
        let mut dialer = Dialer::new(name, if_absent, deadline);
        loop {
            match dialer.dial(&host)? {
                Some(Attempt::Handshake(socket, _)) => {
                    match Self::meet::<M>(socket, &host, deadline).await {
                        Ok(link) => return Ok(link),
                        Err(error) => dialer.recover(error)?,
                    }
                }
                Some(Attempt::Probe(socket)) => {
                    while !dialer::probe_is_over(&socket, &host)? {
                        handshake::check_patience(deadline)?;
                        M::readable(&socket, deadline).await?;
                    }
                    continue;
                }
                None => {}
            }
            M::pause(deadline.or_retry()).await;
        }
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
        let host = Host::for_links(config.resolve()?);
        let [one, other] = handshake::pair(&host)?;
        Ok((Self::new(one, &host.options)?, Self::new(other, &host.options)?))
    }

    async fn meet<M: Manner>(socket: Socket, host: &Host, deadline: Deadline) -> Result<Self> {
        Self::new(handshake::call::<M>(socket, host, deadline).await?, &host.options)
    }

    fn new(connection: Connection, options: &Options) -> Result<Self> {
        let (outbox, inbox) = connection.channels(options, None)?;
        let credentials = connection.credentials;
        Ok(Self {
            sender: Sender::new(outbox, &connection.outgoing, credentials, options),
            receiver: Receiver::new(inbox, credentials, options),
        })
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
        Blocking::run(Self::meeting::<Blocking>(|| Socket::from_user(socket.into()), config))
    }

    /// The socket is taken only if the options are good.
    pub(crate) async fn meeting<M: Manner>(
        socket: impl FnOnce() -> Result<Socket>,
        config: &Config,
    ) -> Result<Self> {
        let host = Host::for_links(config.resolve()?);
        Self::meet::<M>(socket()?, &host, Deadline::within(host.options.timeout)).await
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

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("peer", &self.credentials()).finish_non_exhaustive()
    }
}

/// Implements `AsFd` and `AsRawFd` by way of an expression that gives a `Descriptor`.
macro_rules! pollable {
    ($type:ty, |$this:ident| $descriptor:expr) => {
        #[cfg(not(fastbox_loom))]
        impl std::os::fd::AsFd for $type {
            /// For `poll` or `epoll`: wait until it is readable, but only after `arm` said so.
            /// Never read it.
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.descriptor().as_fd()
            }
        }

        #[cfg(not(fastbox_loom))]
        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsFd::as_fd(self).as_raw_fd()
            }
        }

        #[cfg(fastbox_loom)]
        impl $crate::sys::Sealed for $type {
            fn source(&self) -> $crate::sys::Source {
                self.descriptor().source()
            }
        }

        impl $type {
            pub(crate) fn descriptor(&self) -> &$crate::sys::Descriptor {
                let $this = self;
                $descriptor
            }
        }
    };
}
pub(crate) use pollable;

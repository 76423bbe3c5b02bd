//! The one error type. Its text names the cause and the cure.

use std::{fmt, io};

use crate::id::PeerId;

/// The result of a fastbox call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A call that does not block would have had to wait.
    WouldBlock,
    /// The timeout passed first.
    TimedOut,
    /// The peer closed its end, and every message it sent has been received.
    Closed,
    /// The peer's process ended without closing, and every message it sent has been received.
    PeerDied,
    /// The message or buffer is larger than a limit allows.
    TooLarge,
    /// The next message does not fit the buffer. It stays; see [`Error::needed`].
    BufferTooSmall,
    /// The peer broke the protocol, or bytes do not decode.
    Corrupt,
    /// The peer speaks another version of the protocol.
    VersionMismatch,
    /// The peer is another user, or a key lacks the right.
    PermissionDenied,
    /// The object was inherited through `fork`, and belongs to the parent.
    Forked,
    /// The owner has taken the region back.
    Revoked,
    /// Nobody listens under that name, or there is no such peer.
    NotFound,
    /// A live server has that name.
    NameInUse,
    /// An argument or an option has a value that cannot work.
    InvalidInput,
    /// An access lies outside its region or allocation.
    OutOfBounds,
    /// Descriptors, memory or another resource ran out. The call can work once there is room.
    LimitReached,
    /// A forced engine or a required kind of page is not available, or the peer is too old for this.
    Unavailable,
    /// A [`Waker`](crate::Waker), or the check of [`interruptible`](crate::interruptible), ended the wait.
    Woken,
    /// A system call failed for another reason.
    System,
    /// The peer of a typed channel uses a type of another shape. The text says where they differ.
    TypeMismatch,
    /// The server dropped a request without replying to it.
    NoReply,
}

impl ErrorKind {
    #[inline]
    fn as_static(self) -> &'static Self {
        macro_rules! promote {
            ($($kind:ident)*) => { match self { $(Self::$kind => &Self::$kind,)* } };
        }
        promote!(
            WouldBlock TimedOut Closed PeerDied TooLarge BufferTooSmall Corrupt VersionMismatch
            PermissionDenied Forked Revoked NotFound NameInUse InvalidInput OutOfBounds
            LimitReached Unavailable Woken System TypeMismatch NoReply
        )
    }

    fn text(self) -> &'static str {
        match self {
            Self::WouldBlock => "the call would have to wait; try again, or use its blocking form",
            Self::TimedOut => "the timeout passed while waiting; try again, or allow more time",
            Self::Closed => "the peer closed its end; connect again to talk to it",
            Self::PeerDied => "the peer's process ended without closing; restart it and reconnect",
            Self::Forked => {
                "this object belongs to the parent process; after a fork, make a new one in the \
                 child, for example with Link::from_socket"
            }
            Self::Revoked => "the region's owner has taken it back; ask the owner for a new key",
            Self::Woken => "a Waker ended the wait; call again to go on waiting",
            Self::NoReply => {
                "the server dropped the request without a reply; its handler may have failed or \
                 panicked, so look at what the server printed"
            }
            _ => "the call failed",
        }
    }

    fn io_kind(self) -> io::ErrorKind {
        match self {
            Self::WouldBlock => io::ErrorKind::WouldBlock,
            Self::TimedOut => io::ErrorKind::TimedOut,
            Self::Closed => io::ErrorKind::BrokenPipe,
            Self::PeerDied => io::ErrorKind::ConnectionReset,
            Self::TooLarge | Self::BufferTooSmall | Self::InvalidInput | Self::OutOfBounds => {
                io::ErrorKind::InvalidInput
            }
            Self::Corrupt | Self::VersionMismatch | Self::TypeMismatch => {
                io::ErrorKind::InvalidData
            }
            Self::PermissionDenied => io::ErrorKind::PermissionDenied,
            Self::NotFound => io::ErrorKind::NotFound,
            Self::NameInUse => io::ErrorKind::AddrInUse,
            Self::LimitReached => io::ErrorKind::QuotaExceeded,
            Self::Unavailable => io::ErrorKind::Unsupported,
            Self::Woken => io::ErrorKind::Interrupted,
            Self::Forked | Self::Revoked | Self::NoReply | Self::System => io::ErrorKind::Other,
        }
    }
}

/// Why a call failed. Match on [`kind`](Self::kind); the text names the cause and the cure.
#[derive(Clone)]
pub struct Error {
    /// A whole word. A byte would make the compiler move a `Result` of a message in odd pieces, which
    /// stalls the processor.
    kind: &'static ErrorKind,
    detail: Option<Box<Detail>>,
}

#[derive(Clone, Default)]
struct Detail {
    text: Option<String>,
    peer: Option<PeerId>,
    needed: Option<usize>,
    is_local: bool,
    may_have_reached_server: bool,
}

impl Error {
    /// What went wrong.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        *self.kind
    }

    /// The peer or rank that the error is about, on an endpoint or in a group.
    pub fn peer(&self) -> Option<PeerId> {
        self.detail.as_ref()?.peer
    }

    /// For [`ErrorKind::BufferTooSmall`], the length of the message that waits.
    pub fn needed(&self) -> Option<usize> {
        self.detail.as_ref()?.needed
    }

    /// For a [call](crate::rpc) that has failed, whether the server may have seen its request. If not,
    /// the call has had no effect, and is safe to make again.
    pub fn may_have_reached_server(&self) -> bool {
        self.detail.as_ref().is_some_and(|detail| detail.may_have_reached_server)
    }

    /// Marks this as the error of a call whose request the server may have seen.
    #[cold]
    pub(crate) fn after_sending(mut self) -> Self {
        self.detail.get_or_insert_default().may_have_reached_server = true;
        self
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        let detail = Detail { text: Some(text.to_string()), ..Detail::default() };
        Self { kind: kind.as_static(), detail: Some(Box::new(detail)) }
    }

    #[cold]
    pub(crate) fn invalid(text: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    /// The peer sent `what`, which no correct peer does.
    #[cold]
    pub(crate) fn corrupt(what: impl fmt::Display) -> Self {
        let cure = "it is faulty or its memory was overwritten; drop the connection";
        Self::new(ErrorKind::Corrupt, format_args!("the peer sent {what}: {cure}"))
    }

    #[cold]
    pub(crate) fn buffer_too_small(needed: usize, given: usize) -> Self {
        let text = format!(
            "the next message has {needed} bytes and the buffer only {given}; \
             the message stays, so receive it again with a larger buffer"
        );
        let detail = Detail { text: Some(text), needed: Some(needed), ..Detail::default() };
        Self { kind: &ErrorKind::BufferTooSmall, detail: Some(Box::new(detail)) }
    }

    /// A system call failed while trying to `action`. A limit that ran out is named.
    #[cold]
    pub(crate) fn os(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        use ErrorKind::{LimitReached, NotFound, PermissionDenied, System};
        let cause = cause.into();
        let (kind, cure) = match cause.raw_os_error().unwrap_or(0) {
            libc::EMFILE | libc::ETOOMANYREFS => {
                (LimitReached, "; close some descriptors, or raise RLIMIT_NOFILE (ulimit -n)")
            }
            libc::ENFILE => (LimitReached, "; close some descriptors, or raise fs.file-max"),
            libc::EFBIG => (LimitReached, "; raise the file size limit RLIMIT_FSIZE (ulimit -f)"),
            libc::ENOMEM | libc::ENOBUFS => (
                LimitReached,
                "; free some memory, or raise RLIMIT_AS (ulimit -v), vm.max_map_count or, after \
                 mlockall, RLIMIT_MEMLOCK (ulimit -l)",
            ),
            libc::EACCES | libc::EPERM => {
                (PermissionDenied, "; check the permissions, and any seccomp or security policy")
            }
            libc::ENOENT | libc::ENOTDIR => (NotFound, "; check the path"),
            _ => (System, ""),
        };
        Self::new(kind, format_args!("could not {action}: {cause}{cure}")).local()
    }

    /// Marks the cause as a limit or a policy of this process.
    #[cold]
    pub(crate) fn local(mut self) -> Self {
        self.detail.get_or_insert_default().is_local = true;
        self
    }

    /// Whether a wait has run out of time, which may have been none.
    pub(crate) fn is_timeout(&self) -> bool {
        matches!(self.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
    }

    /// Whether the cause is a limit or a policy of this process, so that the peer is not to blame.
    pub(crate) fn is_local(&self) -> bool {
        self.kind() == ErrorKind::LimitReached || self.detail.as_ref().is_some_and(|it| it.is_local)
    }

    #[cold]
    pub(crate) fn about(mut self, peer: PeerId) -> Self {
        self.detail.get_or_insert_default().peer = Some(peer);
        self
    }
}

impl From<ErrorKind> for Error {
    /// An error with its kind's standard text. This does not allocate.
    #[inline]
    fn from(kind: ErrorKind) -> Self {
        Self { kind: kind.as_static(), detail: None }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock => io::ErrorKind::WouldBlock.into(),
            kind => io::Error::new(kind.io_kind(), error),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(peer) = self.peer() {
            write!(f, "{peer}: ")?;
        }
        let text = self.detail.as_ref().and_then(|detail| detail.text.as_deref());
        f.write_str(text.unwrap_or(self.kind.text()))
    }
}

impl fmt::Debug for Error {
    /// Shows the text, since this is what `unwrap` and a failing `main` print.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

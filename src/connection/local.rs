//! This side of every handshake: what it says of itself, and which peers it allows.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Options;
use crate::copy::{allow_ptrace, own_identity};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::{self, Credentials, Descriptor, Received, SharedFile, Socket};
use crate::wire::capabilities::Capabilities;
use crate::wire::hello::{self, Hello, Membership, Pattern, Role, Status};

/// The user id that a kernel reports for a socket whose peer it does not know.
const NO_USER: u32 = u32::MAX;

pub(crate) struct Local {
    options: Options,
    hello: Hello,
    /// An endpoint's directory of regions, which it sends to every peer.
    directory: Option<Arc<SharedFile>>,
}

/// A hello that has arrived, and the descriptors that came with it.
pub(crate) struct PeerHello {
    pub(crate) hello: Hello,
    pub(crate) descriptors: Vec<Descriptor>,
}

impl Local {
    pub(crate) fn for_links(options: Options) -> Self {
        Self::for_pattern(Pattern::Plain, options)
    }

    /// For connections that are made as a link's are, but only with users of the same pattern.
    pub(crate) fn for_pattern(pattern: Pattern, options: Options) -> Self {
        if options.allow_ptrace {
            allow_ptrace();
        }
        let hello = Hello {
            pattern,
            role: Role::Link,
            status: Status::Accepted,
            fastbox_size: options.fastbox_size,
            fifo_size: options.fifo_size,
            max_message: options.max_message,
            identity: own_identity(options.engine),
            address: [0; 2],
            membership: None,
            capabilities: match options.shapes {
                Some(_) => Capabilities::OURS.and(Capabilities::SHAPES),
                None => Capabilities::OURS,
            },
        };
        Self { options, hello, directory: None }
    }

    pub(crate) fn for_endpoint(
        options: Options,
        address: [u64; 2],
        directory: Arc<SharedFile>,
    ) -> Self {
        let Self { options, hello, .. } = Self::for_links(options);
        let hello = Hello { role: Role::Endpoint, address, ..hello };
        Self { options, hello, directory: Some(directory) }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// The limit of `Config::timeout`.
    pub(crate) fn timeout(&self) -> Duration {
        self.options.timeout.unwrap_or(Duration::MAX)
    }

    pub(crate) fn hello(&self) -> &Hello {
        &self.hello
    }

    /// From now on, only peers of the same group are allowed, or with `None` only peers that are in
    /// no group.
    pub(crate) fn set_membership(&mut self, membership: Option<Membership>) {
        self.hello.membership = membership;
    }

    pub(super) fn directory(&self) -> Option<&Descriptor> {
        self.directory.as_ref().map(|file| file.descriptor())
    }

    pub(crate) fn check_user(&self, peer: Credentials) -> Result<Credentials> {
        let text = match peer.uid {
            uid if self.options.users.allow(uid) => return Ok(peer),
            NO_USER => "the kernel does not say which user the peer is: older releases of gVisor \
                report no true SO_PEERCRED; upgrade it, or call Config::allow_any_user on both sides"
                .to_owned(),
            uid => format!(
                "the peer runs as user {uid} and this process as user {}; run both as one user, \
                 or call Config::allow_user on both sides",
                sys::process::user()
            ),
        };
        Err(Error::new(ErrorKind::PermissionDenied, text))
    }

    pub(crate) fn refuse(&self, socket: &Socket, status: Status) {
        // If this cannot be sent, the peer still sees the hang-up that follows.
        let _ = socket.send(&Hello { status, ..self.hello }.encode(), &[]);
    }

    /// Reads the peer's hello, if it has come. A refusal is an error, unless it says that two
    /// endpoints are connected already.
    pub(crate) fn read_hello(&self, socket: &Socket) -> Result<Option<PeerHello>> {
        let mut bytes = [0; hello::LEN];
        let (hello, descriptors) = match socket.receive(&mut bytes)? {
            Received::Bytes(len, descriptors) => (Hello::decode(&bytes[..len])?, descriptors),
            Received::Nothing => return Ok(None),
            Received::HungUp => {
                let text = "the peer closed or died before the handshake was over; start it, and \
                            connect again";
                return Err(Error::new(ErrorKind::PeerDied, text));
            }
        };
        self.check_match(&hello)?;
        match (hello.status, descriptors.len(), hello.role) {
            (Status::Accepted, 2, _) | (Status::Duplicate, _, Role::Endpoint) => {
                Ok(Some(PeerHello { hello, descriptors }))
            }
            // A subscriber has no memory of its own to share.
            (Status::Accepted, 0, _) if hello.pattern == Pattern::Topic => {
                Ok(Some(PeerHello { hello, descriptors }))
            }
            (Status::UserNotAllowed, ..) => Err(Error::new(
                ErrorKind::PermissionDenied,
                "the peer does not allow this process's user; run both as one user, \
                 or call Config::allow_user on both sides",
            )),
            (Status::Exhausted, ..) => {
                let error = Error::new(
                    ErrorKind::LimitReached,
                    "the peer has run out of descriptors or memory, or its security policy forbids \
                     them; see its own error, raise its limits (RLIMIT_NOFILE, RLIMIT_AS, \
                     RLIMIT_FSIZE, RLIMIT_MEMLOCK), or connect again later",
                );
                Err(match hello.membership {
                    Some(member) => error.about(PeerId::rank(member.rank)),
                    None => error,
                })
            }
            _ => Err(Error::corrupt("a hello that makes no sense")),
        }
    }

    fn check_match(&self, theirs: &Hello) -> Result<()> {
        if theirs.pattern != self.hello.pattern {
            return Err(Error::invalid(format_args!(
                "this side is {}, and the peer is {}; check the name, and give each its own",
                self.hello.pattern.user(),
                theirs.pattern.user()
            )));
        }
        if theirs.role != self.hello.role {
            return Err(Error::invalid(
                "one side is an Endpoint and the other is not; \
                 connect a Link to a Listener, or an Endpoint to an Endpoint",
            ));
        }
        match (self.hello.membership, theirs.membership) {
            (None, None) => Ok(()),
            (Some(own), Some(theirs)) if own.size == theirs.size => Ok(()),
            (Some(own), Some(theirs)) => Err(Error::invalid(format_args!(
                "it takes the group to have {} ranks, and rank {} takes it to have {}; \
                 give every rank the same size",
                theirs.size, own.rank, own.size
            ))
            .about(PeerId::rank(theirs.rank))),
            _ => Err(Error::new(
                ErrorKind::NameInUse,
                "one side is joining a group and the other is not; give each job a name of its own",
            )),
        }
    }
}

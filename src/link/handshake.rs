//! How two sides get each other's segments. Links and endpoints shake hands alike.
//!
//! The caller sends its hello first, and the side that was called answers with its own or with a
//! refusal. Over a socket that both were given, both call. Neither sends a descriptor to a user
//! that it does not allow.
//!
//! Each side of a link also makes a socket pair and sends one end. So each direction has a doorbell
//! of its own, and no copy of the first socket can hide a death. An endpoint keeps the first socket.

use std::sync::Arc;

use super::dialer::IfAbsent;
use super::manner::{Blocking, Manner};
use crate::channel::{Inbox, Outbox};
use crate::config::{Engine, Options};
use crate::copy::own_identity;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::memory::RemoteMemory;
use crate::queue::{Budget, Consumer, Producer, Wires, prepare_lane};
use crate::sys::{
    self, Credentials, Deadline, Descriptor, Dialed, Mapping, Protection, Received, Sent,
    SharedFile, Socket,
};
use crate::wire::capabilities::Capabilities;
use crate::wire::hello::{self, Hello, Role, Verdict};
use crate::wire::segment::Layout;

/// The user id that a kernel reports for a socket whose peer it does not know.
const NO_USER: u32 = u32::MAX;

/// What one side says of itself to every peer.
pub(crate) struct Host {
    pub(crate) options: Options,
    pub(crate) hello: Hello,
    /// An endpoint's directory of regions.
    pub(crate) directory: Option<Arc<SharedFile>>,
}

impl Host {
    pub(crate) fn for_links(options: Options) -> Self {
        let hello = Hello {
            role: Role::Link,
            verdict: Verdict::Welcome,
            fastbox_size: options.fastbox_size,
            fifo_size: options.fifo_size,
            max_message: options.max_message,
            identity: own_identity(options.engine, options.allow_ptrace),
            address: [0; 2],
            seat: None,
            capabilities: Capabilities::OURS,
        };
        Self { options, hello, directory: None }
    }

    pub(crate) fn for_endpoint(
        options: Options,
        address: [u64; 2],
        directory: Arc<SharedFile>,
    ) -> Self {
        let Self { options, hello, .. } = Self::for_links(options);
        Self {
            options,
            hello: Hello { role: Role::Endpoint, address, ..hello },
            directory: Some(directory),
        }
    }

    pub(crate) fn check_user(&self, peer: Credentials) -> Result<Credentials> {
        if self.options.users.allow(peer.uid) {
            return Ok(peer);
        }
        if peer.uid == NO_USER {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                "the kernel does not say which user the peer is: older releases of gVisor report no \
                 true SO_PEERCRED; upgrade it, or call Config::allow_any_user on both sides",
            ));
        }
        Err(Error::new(
            ErrorKind::PermissionDenied,
            format_args!(
                "the peer runs as user {} and this process as user {}; run both as one user, \
                 or call Config::allow_user on both sides",
                peer.uid,
                sys::process::user()
            ),
        ))
    }

    pub(crate) fn refuse(&self, socket: &Socket, verdict: Verdict) {
        // The hang-up that follows tells a peer that this does not reach.
        let _ = socket.send(&Hello { verdict, ..self.hello }.encode(), &[]);
    }

    /// Reads the peer's hello, if it has come. A refusal is an error, unless it is for a duplicate.
    pub(crate) fn listen(&self, socket: &Socket) -> Result<Option<Greeting>> {
        let mut bytes = [0; hello::LEN];
        let (hello, descriptors) = match socket.receive(&mut bytes)? {
            Received::Bytes(len, descriptors) => (Hello::decode(&bytes[..len])?, descriptors),
            Received::Nothing => return Ok(None),
            Received::HungUp => {
                let text = "the peer closed or died before the handshake was over; start it, and connect again";
                return Err(Error::new(ErrorKind::PeerDied, text));
            }
        };
        self.check_match(&hello)?;
        let refused = |kind, text| Err(Error::new(kind, text));
        match hello.verdict {
            Verdict::Welcome if descriptors.len() == 2 => Ok(Some(Greeting { hello, descriptors })),
            Verdict::Duplicate if hello.role == Role::Endpoint => {
                Ok(Some(Greeting { hello, descriptors }))
            }
            Verdict::Stranger => refused(
                ErrorKind::PermissionDenied,
                "the peer does not allow this process's user; run both as one user, \
                 or call Config::allow_user on both sides",
            ),
            Verdict::Exhausted => {
                let error = Error::new(
                    ErrorKind::LimitReached,
                    "the peer has run out of descriptors or memory, or its security policy forbids \
                     them; see its own error, raise its limits (RLIMIT_NOFILE, RLIMIT_AS, \
                     RLIMIT_FSIZE, RLIMIT_MEMLOCK), or connect again later",
                );
                Err(match hello.seat {
                    Some(seat) => error.about(PeerId::rank(seat.rank)),
                    None => error,
                })
            }
            _ => Err(Error::corrupt("a hello that makes no sense")),
        }
    }

    fn check_match(&self, theirs: &Hello) -> Result<()> {
        if theirs.role != self.hello.role {
            return Err(Error::invalid(
                "one side is an Endpoint and the other is not; \
                 connect a Link to a Listener, or an Endpoint to an Endpoint",
            ));
        }
        match (self.hello.seat, theirs.seat) {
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

/// The peer's hello, and what came with it.
pub(crate) struct Greeting {
    pub(crate) hello: Hello,
    descriptors: Vec<Descriptor>,
}

impl Greeting {
    /// Maps the peer's memory. Nothing is used up, so this can be tried again.
    pub(crate) fn map(&self) -> Result<Mapped> {
        let layout = Layout::new(self.hello.fastbox_size, self.hello.fifo_size)?;
        // This side never writes there. But AMD processors hand a polled line over a tenth sooner if
        // its page is writable, and the peer, which reads back no word that it goes by, loses nothing.
        let segment = SharedFile::map_from_peer(&self.descriptors[0], Protection::ReadWrite)?;
        if segment.len() < layout.len {
            return Err(Error::corrupt("a segment that is too small for its rings"));
        }
        let has_directory = self.hello.role == Role::Endpoint;
        let directory = has_directory
            .then(|| SharedFile::map_from_peer(&self.descriptors[1], Protection::ReadOnly))
            .transpose()?;
        Ok(Mapped { segment, layout, directory })
    }
}

pub(crate) struct Mapped {
    segment: Mapping,
    layout: Layout,
    directory: Option<Mapping>,
}

/// This side's half of a connection, until it is sent.
pub(crate) struct Offer {
    /// What is to be sent. It is closed once it has been.
    unsent: Option<(SharedFile, Option<Socket>)>,
    segment: Mapping,
    layout: Layout,
    doorbell: Option<Socket>,
}

impl Offer {
    pub(crate) fn new(host: &Host) -> Result<Self> {
        let layout = Layout::new(host.hello.fastbox_size, host.hello.fifo_size)?;
        let file =
            SharedFile::create(c"fastbox", layout.len.next_multiple_of(sys::page_size()), None)?;
        let segment = file.map_writable()?;
        let is_link = host.hello.role == Role::Link;
        prepare_lane(&segment, &layout.messages, is_link);
        prepare_lane(&segment, &layout.service, true);
        let (doorbell, theirs) = is_link.then(Socket::pair).transpose()?.unzip();
        Ok(Self { unsent: Some((file, theirs)), segment, layout, doorbell })
    }

    /// Sends the hello, unless that is done. After a hang-up, the peer's last words tell why.
    pub(crate) fn send(&mut self, host: &Host, socket: &Socket) -> Result<Sent> {
        let Some((file, doorbell)) = &self.unsent else { return Ok(Sent::Done) };
        let second = doorbell
            .iter()
            .map(Socket::descriptor)
            .chain(host.directory.iter().map(|file| file.descriptor()));
        let descriptors: Vec<_> = [file.descriptor()].into_iter().chain(second).collect();
        let sent = socket.send(&host.hello.encode(), &descriptors)?;
        if sent != Sent::Later {
            self.unsent = None;
        }
        Ok(sent)
    }

    /// Joins the two halves.
    pub(crate) fn accept(
        self,
        host: &Host,
        socket: Socket,
        mut greeting: Greeting,
        peer: Mapped,
    ) -> Result<Connection> {
        let is_given = self.doorbell.is_some() && socket.is_one_of_a_pair();
        let mut credentials = socket.credentials()?;
        let (outgoing, incoming) = match self.doorbell {
            Some(doorbell) => {
                (Arc::new(doorbell), Arc::new(Socket::from_peer(greeting.descriptors.remove(1))?))
            }
            None => {
                let socket = Arc::new(socket);
                (socket.clone(), socket)
            }
        };
        if is_given {
            // A pair names only who made it, and the peer made this one.
            credentials = host.check_user(incoming.credentials()?)?;
        }
        let wires =
            |socket| Wires { own: self.segment.clone(), peer: peer.segment.clone(), socket };
        Ok(Connection {
            outgoing: wires(outgoing),
            incoming: wires(incoming),
            own_layout: self.layout,
            peer_layout: peer.layout,
            directory: peer.directory,
            hello: greeting.hello,
            credentials,
        })
    }
}

/// Two sides that have met.
pub(crate) struct Connection {
    pub(crate) outgoing: Wires,
    pub(crate) incoming: Wires,
    pub(crate) own_layout: Layout,
    pub(crate) peer_layout: Layout,
    pub(crate) directory: Option<Mapping>,
    pub(crate) hello: Hello,
    pub(crate) credentials: Credentials,
}

impl Connection {
    /// An endpoint's connection to itself: one segment, and both ends of a socket pair.
    pub(crate) fn to_itself(host: &Host, directory: Mapping) -> Result<Self> {
        let Offer { segment, layout, .. } = Offer::new(host)?;
        let (one, other) = Socket::pair()?;
        let wires = |socket| Wires {
            own: segment.clone(),
            peer: segment.clone(),
            socket: Arc::new(socket),
        };
        Ok(Self {
            credentials: one.credentials()?,
            outgoing: wires(one),
            incoming: wires(other),
            own_layout: layout.clone(),
            peer_layout: layout,
            directory: Some(directory),
            hello: host.hello,
        })
    }

    /// The message lane. This fails if a forced engine cannot read the peer.
    pub(crate) fn channels(
        &self,
        options: &Options,
        budget: Option<&Arc<Budget>>,
    ) -> Result<(Outbox, Inbox)> {
        let producer =
            Producer::new(self.outgoing.clone(), &self.own_layout.messages).within(budget);
        let consumer = Consumer::new(self.incoming.clone(), &self.peer_layout.messages, budget);
        let remote = RemoteMemory::new(self.credentials.pid, self.hello.identity, options.engine)
            .owned_by(self.credentials.uid);
        let mut outbox = Outbox::new(producer, &self.hello, options);
        outbox.peer_pid = self.credentials.pid;
        let mut inbox = Inbox::new(consumer, remote, options);
        if let Some(forced) = options.engine.filter(|&engine| engine != Engine::Plain) {
            let verdicts = inbox.probe();
            // A peer that has been quick to leave has left messages, and nothing to probe. One
            // that is dying loses its memory before its sockets.
            if verdicts.candidate(Some(forced)).is_none()
                && !verdicts.owner_is_exiting(forced)
                && !inbox.sender_is_gone()
                && !self.incoming.socket.has_hung_up()
            {
                return Err(verdicts.unavailable(forced));
            }
        }
        crate::trace::trace!(
            INFO,
            "connected",
            pid = self.credentials.pid,
            uid = self.credentials.uid,
            endpoint = self.hello.role == Role::Endpoint
        );
        Ok((outbox, inbox))
    }
}

/// One attempt to reach `name`. `None` means that another is worth making in a moment.
pub(crate) fn dial(name: &str, if_absent: IfAbsent, deadline: Deadline) -> Result<Option<Socket>> {
    let nobody = |kind| {
        Error::new(
            kind,
            format_args!("nobody listens on {name:?}; start the server first, or check the name"),
        )
    };
    match sys::dial(name)? {
        Dialed::Connected(socket) => Ok(Some(socket)),
        Dialed::Nobody if if_absent == IfAbsent::Fail || deadline == Deadline::Now => {
            Err(nobody(ErrorKind::NotFound))
        }
        Dialed::Nobody if deadline.has_passed() => Err(nobody(ErrorKind::TimedOut)),
        Dialed::Nobody | Dialed::Busy => check_patience(deadline).map(|()| None),
    }
}

pub(crate) fn check_patience(deadline: Deadline) -> Result<()> {
    deadline.check().map_err(|error| {
        Error::new(
            error.kind(),
            "the peer did not answer in time; make sure that it accepts, or allow more time",
        )
    })
}

/// The error for a hello that could not be sent in time. A new socket is never full, so the cause
/// is the limit on descriptors in flight.
pub(crate) fn too_many_in_flight() -> Error {
    let text = "could not send a hello: this user has more descriptors in flight than \
                RLIMIT_NOFILE allows; raise that (ulimit -n), or have their receivers read them";
    Error::new(ErrorKind::LimitReached, text)
}

pub(super) async fn send_offer<M: Manner>(
    socket: &Socket,
    host: &Host,
    deadline: Deadline,
) -> Result<Offer> {
    let mut offer = Offer::new(host).inspect_err(|_| {
        // A parent cannot tell a mere hang-up from a wrapper that closes descriptors.
        if socket.is_one_of_a_pair() {
            host.refuse(socket, Verdict::Exhausted);
        }
    })?;
    while offer.send(host, socket)? == Sent::Later {
        deadline.check().map_err(|_| too_many_in_flight())?;
        M::pause(deadline.or_retry()).await;
    }
    Ok(offer)
}

async fn await_answer<M: Manner>(
    offer: Offer,
    socket: Socket,
    host: &Host,
    deadline: Deadline,
) -> Result<Connection> {
    loop {
        if let Some(greeting) = host.listen(&socket)? {
            let peer = greeting.map()?;
            return offer.accept(host, socket, greeting, peer);
        }
        check_patience(deadline)?;
        M::readable(&socket, deadline).await?;
    }
}

/// The caller's side of a link's handshake.
pub(super) async fn call<M: Manner>(
    socket: Socket,
    host: &Host,
    deadline: Deadline,
) -> Result<Connection> {
    if !socket.is_one_of_a_pair() {
        host.check_user(socket.credentials()?)?;
    }
    let offer = send_offer::<M>(&socket, host, deadline).await?;
    await_answer::<M>(offer, socket, host, deadline).await
}

/// Both sides of a link's handshake, in one thread.
pub(super) fn pair(host: &Host) -> Result<[Connection; 2]> {
    let (one, other) = Socket::pair()?;
    let deadline = Deadline::within(host.options.timeout);
    let offer = Blocking::run(send_offer::<Blocking>(&one, host, deadline))?;
    let second = Blocking::run(call::<Blocking>(other, host, deadline))?;
    Ok([Blocking::run(await_answer::<Blocking>(offer, one, host, deadline))?, second])
}

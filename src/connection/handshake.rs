//! How two sides get each other's segments: the shared memory that each writes and the other reads.
//!
//! A *hello* is a side's first message, and carries the descriptor of its segment. The *caller* is
//! the side that connects. It sends its hello first, and the other answers with its own or with a
//! refusal. Over a socket that both were given, both act as the caller. Neither sends a descriptor to
//! a user that it does not allow.
//!
//! Each side of a link also makes a socket pair and sends one end. So each direction has a socket of
//! its own. A socket hangs up only when all its copies are closed, and another process may hold a
//! copy of the first socket, but not of these. So a death always shows as a hang-up. An endpoint
//! keeps the first socket.

use std::ffi::CStr;
use std::sync::Arc;

use super::local::{Local, PeerHello};
use super::{Connection, shapes};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::{Segments, prepare_segment};
use crate::sys::{self, Deadline, Descriptor, Mapping, Protection, Sent, SharedFile, Socket};
use crate::wait::{self, Waitable};
use crate::wire::capabilities::Capabilities;
use crate::wire::hello::{Pattern, Role, Status};
use crate::wire::segment::Layout;

/// One side of a handshake over one socket.
pub(crate) struct Handshake {
    socket: Arc<Socket>,
    /// The segment's file, and the peer's end of a link's new socket. Both are closed once sent.
    unsent: Option<(SharedFile, Option<Socket>)>,
    segment: Mapping,
    layout: Layout,
    /// This side's end of a link's new socket.
    outgoing: Option<Arc<Socket>>,
}

/// The memory that a peer has sent with its hello.
pub(super) struct PeerMemory {
    segment: Mapping,
    layout: Layout,
    directory: Option<Mapping>,
}

impl PeerMemory {
    /// The descriptors stay in `peer`, so after a failure this can be tried again.
    pub(super) fn map(peer: &PeerHello) -> Result<Self> {
        let layout = Layout::new(peer.hello.fastbox_size, peer.hello.fifo_size)?;
        // This side never writes to the peer's segment. It is mapped writable all the same, because
        // AMD processors then pass a polled cache line on about a tenth sooner. This is safe for the
        // peer, which never relies on what it reads back from its own segment.
        let segment = SharedFile::map_from_peer(&peer.descriptors[0], Protection::ReadWrite)?;
        if segment.len() < layout.len {
            return Err(Error::corrupt("a segment that is too small for its rings"));
        }
        // A member's directory is polled, and some processors hand a writable line over sooner.
        let is_member = peer.hello.membership.is_some();
        let protection = if is_member { Protection::ReadWrite } else { Protection::ReadOnly };
        let directory = (peer.hello.role == Role::Endpoint)
            .then(|| SharedFile::map_from_peer(&peer.descriptors[1], protection))
            .transpose()?;
        Ok(Self { segment, layout, directory })
    }
}

impl Handshake {
    /// Begins as the caller, if the user at the other end of `socket` is allowed.
    pub(crate) fn call(socket: Socket, local: &Local) -> Result<Self> {
        let socket = Arc::new(socket);
        if !socket.is_one_of_a_pair() {
            local.check_user(socket.credentials()?)?;
            return Self::new(socket, local);
        }
        // A failure is reported to the peer. If that is a parent and saw only a hang-up, it would
        // assume that a wrapper script had closed the inherited socket, and go on waiting.
        Self::new(socket.clone(), local).inspect_err(|_| local.refuse(&socket, Status::Exhausted))
    }

    /// Makes this side's segment.
    fn new(socket: Arc<Socket>, local: &Local) -> Result<Self> {
        Self::with_label(socket, local, c"fastbox")
    }

    /// Like [`new`](Self::new), with the name that `/proc` shows for the segment.
    pub(super) fn with_label(socket: Arc<Socket>, local: &Local, label: &CStr) -> Result<Self> {
        let hello = local.hello();
        let layout = Layout::new(hello.fastbox_size, hello.fifo_size)?;
        let own_shapes = local.options().shapes.as_deref();
        let len = layout.len + own_shapes.map_or(0, shapes::space);
        let file = SharedFile::create(label, len.next_multiple_of(sys::page_size()), None)?;
        let segment = file.map_writable()?;
        if let Some(own_shapes) = own_shapes {
            shapes::write(&segment, layout.len, own_shapes);
        }
        let is_link = hello.role == Role::Link;
        prepare_segment(&segment, &layout, hello.role);
        let (ours, theirs) = is_link.then(Socket::pair).transpose()?.unzip();
        let (unsent, outgoing) = (Some((file, theirs)), ours.map(Arc::new));
        Ok(Self { socket, unsent, segment, layout, outgoing })
    }

    /// Sends the hello, unless that is done.
    pub(super) fn send(&mut self, local: &Local) -> Result<Sent> {
        let Some((file, socket)) = &self.unsent else { return Ok(Sent::Done) };
        let second = socket.as_ref().map(Socket::descriptor).or(local.directory());
        let descriptors: Vec<_> = [file.descriptor()].into_iter().chain(second).collect();
        let sent = self.socket.send(&local.hello().encode(), &descriptors)?;
        if sent != Sent::Later {
            self.unsent = None;
        }
        Ok(sent)
    }

    pub(super) fn has_sent(&self) -> bool {
        self.unsent.is_none()
    }

    /// Sends the hello and reads the peer's. It reads even after a hang-up, since the peer may have
    /// sent a refusal that says why.
    pub(super) fn poll_hello(&mut self, local: &Local) -> Result<Option<PeerHello>> {
        match self.send(local)? {
            Sent::Later => Ok(None),
            Sent::Done | Sent::HungUp => local.read_hello(&self.socket),
        }
    }

    /// Goes as far as is possible without a wait.
    pub(crate) fn poll(&mut self, local: &Local) -> Result<Option<Connection>> {
        let Some(peer) = self.poll_hello(local)? else { return Ok(None) };
        self.complete(local, PeerMemory::map(&peer)?, peer).map(Some)
    }

    /// Joins this side's half of the connection with the peer's.
    pub(super) fn complete(
        &self,
        local: &Local,
        memory: PeerMemory,
        mut peer: PeerHello,
    ) -> Result<Connection> {
        let mut credentials = self.socket.credentials()?;
        let mut sockets = [self.socket.clone(), self.socket.clone()];
        if let Some(outgoing) = &self.outgoing {
            let incoming = Socket::from_peer(peer.descriptors.remove(1))?;
            if self.socket.is_one_of_a_pair() {
                // The credentials of a socket pair are those of the process that made it. The peer
                // made the new pair, so that one identifies the peer.
                credentials = local.check_user(incoming.credentials()?)?;
            }
            sockets = [outgoing.clone(), Arc::new(incoming)];
        }
        if let Some(own_shapes) = &local.options().shapes
            && peer.hello.capabilities.contains(Capabilities::SHAPES)
        {
            let check = match peer.hello.pattern {
                Pattern::Mpmc => shapes::check_channel,
                _ => shapes::check,
            };
            check(own_shapes, &shapes::read(&memory.segment, memory.layout.len)?)?;
        }
        let [outgoing, incoming] = sockets.map(|socket| Segments {
            own: self.segment.clone(),
            peer: memory.segment.clone(),
            socket,
        });
        Ok(Connection {
            outgoing,
            incoming,
            own_layout: self.layout.clone(),
            peer_layout: memory.layout,
            directory: memory.directory,
            hello: peer.hello,
            credentials,
        })
    }
}

impl Waitable for Handshake {
    fn arm(&mut self) -> Deadline {
        if self.has_sent() { Deadline::Never } else { Deadline::retry() }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.has_sent().then(|| self.socket.descriptor())
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        if self.has_sent() {
            return no_answer(timeout);
        }
        // A new socket is never full, so this is the only reason why a hello cannot be sent.
        let text = "could not send a hello: this user has more descriptors in flight than \
                    RLIMIT_NOFILE allows; raise that (ulimit -n), or have their receivers read them";
        Error::new(ErrorKind::LimitReached, text)
    }
}

pub(super) fn no_answer(timeout: Error) -> Error {
    let text = "the peer did not answer in time; make sure that it accepts, or allow more time";
    Error::new(timeout.kind(), text)
}

impl Connection {
    /// Both ends of a link, made by one thread.
    pub(crate) fn pair(local: &Local) -> Result<[Self; 2]> {
        let (one, other) = Socket::pair()?;
        let (mut one, timeout) = (Handshake::call(one, local)?, local.timeout());
        wait::block(&mut one, timeout, |one| Ok((one.send(local)? != Sent::Later).then_some(())))?;
        let second =
            wait::block(&mut Handshake::call(other, local)?, timeout, |it| it.poll(local))?;
        Ok([wait::block(&mut one, timeout, |one| one.poll(local))?, second])
    }

    /// An endpoint's connection to itself: one segment, and both ends of a socket pair.
    pub(crate) fn to_itself(local: &Local, directory: Mapping) -> Result<Self> {
        let (one, other) = Socket::pair()?;
        let Handshake { socket, segment, layout, .. } = Handshake::new(Arc::new(one), local)?;
        let segments = |socket| Segments { own: segment.clone(), peer: segment.clone(), socket };
        Ok(Self {
            credentials: socket.credentials()?,
            outgoing: segments(socket),
            incoming: segments(Arc::new(other)),
            own_layout: layout.clone(),
            peer_layout: layout,
            directory: Some(directory),
            hello: *local.hello(),
        })
    }
}

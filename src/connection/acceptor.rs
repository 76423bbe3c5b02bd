//! Listens on names, and answers *callers*: the processes that connect. A caller is answered once its
//! first message, the hello, has come, so a silent caller holds up no other.
//!
//! Two things can fail for want of descriptors, and no event tells when that is over: accepting a
//! connection, and sending the answer. A timer in the poll set then asks for another try. So whoever
//! uses an acceptor only has to call it when the poll set is readable.

use std::collections::VecDeque;
use std::ffi::CString;
use std::sync::Arc;

use super::handshake::PeerMemory;
use super::local::PeerHello;
use super::{Connection, Handshake, Local};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Credentials, Deadline, ListeningSocket, Poller, Ready, Sent, Socket, Timer};
use crate::trace::trace;
use crate::wire::hello::{Hello, Pattern, Status};
use crate::wire::label::{Accepted, Kind, Label};

/// Past this many pending handshakes, the oldest is dropped.
const MOST_PENDING: usize = 256;
/// The timer's token in the poll set. Pending handshakes get the next ones, in the order of their
/// arrival. A listening socket has that of its [`Kind`], which `/proc` shows to monitors.
const TIMER: u64 = 1;

/// A process that has connected and sent its hello, and waits for the answer.
pub(crate) struct Caller {
    socket: Arc<Socket>,
    peer: PeerHello,
}

impl Caller {
    pub(crate) fn hello(&self) -> &Hello {
        &self.peer.hello
    }

    pub(crate) fn credentials(&self) -> Result<Credentials> {
        self.socket.credentials()
    }

    /// The socket and the hello, for a server that sends its own kind of answer, as a topic does.
    pub(crate) fn into_parts(self) -> (Arc<Socket>, PeerHello) {
        (self.socket, self.peer)
    }

    /// Tells an endpoint that it is connected to this one already.
    pub(crate) fn refuse_as_duplicate(self, local: &Local) {
        local.refuse(&self.socket, Status::Duplicate);
    }
}

pub(crate) struct Acceptor {
    poller: Arc<Poller>,
    timer: Timer,
    listening: Vec<ListeningSocket>,
    /// The name that it was given last. An endpoint's first is only its address.
    name: String,
    /// Connections whose hello has not come, by their tokens.
    pending: VecDeque<(u64, Socket)>,
    last_token: u64,
    ready: Vec<Ready>,
    has_more: bool,
    /// The outcome of the next `poll`, if `peek` has computed it in advance.
    next: Option<Result<Connection>>,
    /// Callers whose answer could not be sent yet.
    postponed: VecDeque<Caller>,
    /// A caller of a topic, whose hello could not be read for want of descriptors.
    unread: Option<Socket>,
    /// How many times in a row `accept`, or reading that hello, has failed.
    failed_accepts: u64,
    /// The listening sockets are out of the poll set, since they stay readable while `accept` fails.
    is_paused: bool,
}

impl Acceptor {
    pub(crate) fn new() -> Result<Self> {
        let (poller, timer) = (Arc::new(Poller::new()?), Timer::new()?);
        poller.add_edge(timer.descriptor(), TIMER)?;
        let (listening, pending, ready, postponed) = Default::default();
        Ok(Self {
            poller,
            timer,
            listening,
            name: String::new(),
            pending,
            last_token: TIMER,
            ready,
            has_more: false,
            next: None,
            postponed,
            unread: None,
            failed_accepts: 0,
            is_paused: false,
        })
    }

    /// The poll set, which is readable when there is something to do.
    pub(crate) fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    pub(crate) fn listen(&mut self, name: &str, local: &Local) -> Result<()> {
        let socket = ListeningSocket::bind(name, local.options().users.audience())?;
        self.poller.add(socket.descriptor(), Kind::of(local.hello()).token())?;
        self.listening.push(socket);
        name.clone_into(&mut self.name);
        trace!(DEBUG, "listening", name = name);
        Ok(())
    }

    /// Makes the kernel refuse new callers as busy while about this many wait to be accepted.
    pub(crate) fn limit_backlog(&mut self, callers: u8) {
        self.listening.iter_mut().for_each(|socket| socket.limit_backlog(callers));
    }

    /// Whether the last call left work undone. An edge-triggered loop gets no new event for that.
    pub(crate) fn has_more(&self) -> bool {
        self.has_more || self.next.is_some()
    }

    /// Whether the last error came from `accept`, and only repeats the one before it.
    pub(crate) fn is_still_failing(&self) -> bool {
        self.is_paused && self.failed_accepts > 1
    }

    /// Whether callers have been left waiting for want of descriptors.
    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether the next [`poll`](Self::poll) gives a connection or an error.
    pub(crate) fn peek(&mut self, local: &Local) -> bool {
        self.next = self.poll(local).transpose();
        self.next.is_some()
    }

    /// Answers callers until a handshake succeeds, or none is waiting.
    pub(crate) fn poll(&mut self, local: &Local) -> Result<Option<Connection>> {
        if let Some(next) = self.next.take() {
            return next.map(Some);
        }
        for _ in 0..MOST_PENDING {
            let Some(caller) = self.next_caller(local)? else { break };
            if let connection @ Some(_) = self.answer(caller, local)? {
                return Ok(connection);
            }
        }
        Ok(None)
    }

    /// The next caller to answer. An error is about one caller, who has been told, or about a limit.
    /// Callers that die or send an invalid hello are just dropped.
    pub(crate) fn next_caller(&mut self, local: &Local) -> Result<Option<Caller>> {
        self.has_more = true;
        if let Some(socket) = self.unread.take()
            && let caller @ Some(_) = self.read_hello(socket, local)?
        {
            return Ok(caller);
        }
        let listening = Kind::of(local.hello()).token();
        let was_paused = std::mem::take(&mut self.is_paused);
        for socket in &mut self.listening {
            socket.update_credentials();
            if was_paused {
                self.poller.add(socket.descriptor(), listening)?;
            }
        }
        // The limit keeps a stream of callers that never ends from holding this thread.
        for _ in 0..MOST_PENDING {
            if self.ready.is_empty() {
                self.poller.collect(&mut self.ready, Deadline::Now)?;
            }
            let Some(Ready { token, .. }) = self.ready.pop() else {
                self.has_more = false;
                break;
            };
            let socket = match token {
                token if token == listening => self.accept(local)?,
                TIMER if !self.postponed.is_empty() => return Ok(self.take_postponed()),
                token => self.take_pending(token),
            };
            let Some(socket) = socket else { continue };
            if let caller @ Some(_) = self.read_hello(socket, local)? {
                return Ok(caller);
            }
        }
        Ok(None)
    }

    fn read_hello(&mut self, socket: Socket, local: &Local) -> Result<Option<Caller>> {
        match local.read_hello(&socket) {
            Ok(Some(peer)) if peer.hello.status == Status::Accepted => {
                return Ok(Some(Caller { socket: Arc::new(socket), peer }));
            }
            Ok(Some(_)) => {}
            Ok(None) => self.add_pending(socket)?,
            // A publisher does not call twice, and its hello may be all that is left of its log.
            Err(error) if local.hello().pattern == Pattern::Topic && is_shortage(&error) => {
                self.unread = Some(socket);
                self.pause();
                return Err(error);
            }
            Err(error) => refuse_for(error, &socket, local)?,
        }
        Ok(None)
    }

    fn accept(&mut self, local: &Local) -> Result<Option<Socket>> {
        let accepted = self.listening.iter_mut().find_map(|socket| socket.accept().transpose());
        let Some(socket) = accepted.transpose().inspect_err(|_| self.pause())? else {
            return Ok(None);
        };
        self.failed_accepts = 0;
        match socket.credentials().map(|peer| local.check_user(peer)) {
            Ok(Ok(_)) => Ok(Some(socket)),
            Ok(Err(error)) => Err(refuse(Status::UserNotAllowed, error, &socket, local)),
            Err(error) => Err(refuse(Status::Exhausted, error, &socket, local)),
        }
    }

    fn pause(&mut self) {
        if !self.is_paused {
            self.listening.iter().for_each(|socket| self.poller.remove(socket.descriptor()));
        }
        self.failed_accepts += 1;
        self.is_paused = true;
        self.has_more = !self.timer.set(Deadline::retry());
    }

    fn add_pending(&mut self, socket: Socket) -> Result<()> {
        if self.pending.len() == MOST_PENDING {
            self.take_pending(self.pending[0].0);
        }
        self.last_token += 1;
        self.poller.add(socket.descriptor(), self.last_token)?;
        self.pending.push_back((self.last_token, socket));
        Ok(())
    }

    fn take_pending(&mut self, token: u64) -> Option<Socket> {
        let index = self.pending.binary_search_by_key(&token, |&(token, _)| token).ok()?;
        let (_, socket) = self.pending.remove(index)?;
        self.poller.remove(socket.descriptor());
        Some(socket)
    }

    fn take_postponed(&mut self) -> Option<Caller> {
        if self.postponed.len() > 1 {
            self.timer.set(Deadline::retry());
        }
        self.postponed.pop_front()
    }

    /// The name of this side's segment, by which a monitor tells which name a connection belongs to.
    fn label(&self, caller: &Caller, hello: &Hello) -> CString {
        let theirs = caller.hello();
        let rings = [hello.fastbox_size, hello.fifo_size, theirs.fastbox_size, theirs.fifo_size];
        let caller = caller.peer.descriptors[0].file_id().map_or(0, |(_, inode)| inode);
        let segment = Accepted { rings, caller };
        CString::new(Label::encode(Kind::of(hello), &self.name, Some(segment))).unwrap_or_default()
    }

    /// Answers a caller. `None` if it has left, or if the answer has been postponed. New callers are
    /// still accepted meanwhile. Their unread hellos count against the kernel's limit on descriptors
    /// in flight, so reading them makes room for the answer.
    pub(crate) fn answer(&mut self, caller: Caller, local: &Local) -> Result<Option<Connection>> {
        let send = || {
            let memory = PeerMemory::map(&caller.peer)?;
            let label = self.label(&caller, local.hello());
            let mut handshake = Handshake::with_label(caller.socket.clone(), local, &label)?;
            Ok((handshake.send(local)?, handshake, memory))
        };
        match send() {
            Ok((Sent::Done, handshake, memory)) => {
                if !self.postponed.is_empty() {
                    // There is room again, so the next need not wait for the timer.
                    self.ready.push(Ready { token: TIMER, has_hung_up: false });
                }
                match handshake.complete(local, memory, caller.peer) {
                    Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
                    completed => completed.map(Some),
                }
            }
            Ok((Sent::Later, ..)) => {
                self.postponed.push_back(caller);
                self.timer.set(Deadline::retry());
                Ok(None)
            }
            Ok((Sent::HungUp, ..)) => Ok(None),
            Err(error) => refuse_for(error, &caller.socket, local).map(|()| None),
        }
    }
}

/// Whether either side lacks descriptors or memory, so that a later try may succeed.
pub(crate) fn is_shortage(error: &Error) -> bool {
    error.kind() == ErrorKind::LimitReached
}

/// Tells a caller why it is refused. Returns the error if this side's user should know of it too.
fn refuse_for(error: Error, socket: &Socket, local: &Local) -> Result<()> {
    let status = match error.kind() {
        ErrorKind::Corrupt | ErrorKind::PeerDied => return Ok(()),
        ErrorKind::VersionMismatch | ErrorKind::InvalidInput | ErrorKind::NameInUse => {
            Status::Mismatch
        }
        _ => Status::Exhausted,
    };
    Err(refuse(status, error, socket, local))
}

fn refuse(status: Status, error: Error, socket: &Socket, local: &Local) -> Error {
    trace!(WARN, "caller refused", cause = error.to_string());
    local.refuse(socket, status);
    error
}

//! Where callers wait until their hello has come, so that a silent one holds up nobody.

use std::collections::VecDeque;
use std::sync::Arc;

use super::handshake::{Connection, Greeting, Host, Offer};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Deadline, ListeningSocket, Poller, Ready, Sent, Socket};
use crate::trace::trace;
use crate::wire::hello::Verdict;

/// Past this many silent callers, the one that has been silent the longest is sent away.
const MOST_SILENT: usize = 256;
const DOOR: u64 = 0;

/// A caller that has said hello.
pub(crate) struct Visitor {
    pub(crate) socket: Socket,
    pub(crate) greeting: Greeting,
}

pub(crate) struct Lobby {
    /// Readable while a door or a silent caller has news.
    poller: Arc<Poller>,
    doors: Vec<ListeningSocket>,
    silent: VecDeque<(u64, Socket)>,
    last_token: u64,
    ready: Vec<Ready>,
    /// The last call stopped before it had seen all the news.
    has_more: bool,
    /// Visitors whose answer could not be sent yet.
    postponed: Vec<Visitor>,
    /// Attempts in a row that left a caller outside.
    failed_accepts: u64,
}

impl Lobby {
    pub(crate) fn new() -> Result<Self> {
        let poller = Arc::new(Poller::new()?);
        let (doors, silent, ready, postponed) = Default::default();
        Ok(Self {
            poller,
            doors,
            silent,
            last_token: DOOR,
            ready,
            has_more: false,
            failed_accepts: 0,
            postponed,
        })
    }

    pub(crate) fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    pub(crate) fn open_door(&mut self, name: &str, host: &Host) -> Result<()> {
        let door = ListeningSocket::bind(name, host.options.users.audience())?;
        self.poller.add(door.descriptor(), DOOR)?;
        self.doors.push(door);
        trace!(DEBUG, "listening", name = name);
        Ok(())
    }

    /// The next visitor, or `None` until the poller is readable. An error is about one caller, who
    /// has been told, or about a limit. Callers that die or talk nonsense are just dropped.
    pub(crate) fn next(&mut self, host: &Host) -> Result<Option<Visitor>> {
        self.has_more = true;
        self.doors.iter_mut().for_each(ListeningSocket::update_credentials);
        // A crowd that never ends must not keep this thread.
        for _ in 0..MOST_SILENT {
            if self.ready.is_empty() {
                self.poller.collect(&mut self.ready, Deadline::Now)?;
            }
            let Some(Ready { token, .. }) = self.ready.pop() else {
                self.has_more = false;
                break;
            };
            let socket = if token == DOOR { self.let_in(host)? } else { self.call_up(token) };
            let Some(socket) = socket else { continue };
            match host.listen(&socket) {
                Ok(Some(greeting)) if greeting.hello.verdict == Verdict::Welcome => {
                    return Ok(Some(Visitor { socket, greeting }));
                }
                Ok(Some(_)) => {}
                Ok(None) => self.seat(socket)?,
                Err(error) => turn_away(&socket, host, error)?,
            }
        }
        Ok(None)
    }

    fn let_in(&mut self, host: &Host) -> Result<Option<Socket>> {
        for door in &mut self.doors {
            let accepted = door.accept();
            self.failed_accepts = if accepted.is_ok() { 0 } else { self.failed_accepts + 1 };
            let Some(socket) = accepted? else { continue };
            let (verdict, error) = match socket.credentials().map(|peer| host.check_user(peer)) {
                Ok(Ok(_)) => return Ok(Some(socket)),
                Ok(Err(error)) => (Verdict::Stranger, error),
                Err(error) => (Verdict::Exhausted, error),
            };
            return Err(refuse(&socket, host, verdict, error));
        }
        Ok(None)
    }

    fn seat(&mut self, socket: Socket) -> Result<()> {
        if self.silent.len() == MOST_SILENT {
            self.call_up(self.silent[0].0);
        }
        self.last_token += 1;
        self.poller.add(socket.descriptor(), self.last_token)?;
        self.silent.push_back((self.last_token, socket));
        Ok(())
    }

    fn call_up(&mut self, token: u64) -> Option<Socket> {
        let index = self.silent.binary_search_by_key(&token, |&(token, _)| token).ok()?;
        let (_, socket) = self.silent.remove(index)?;
        self.poller.remove(socket.descriptor());
        Some(socket)
    }

    /// Answers a visitor. `None` if it has left, or if the answer has been postponed.
    pub(crate) fn welcome(&mut self, visitor: Visitor, host: &Host) -> Result<Option<Connection>> {
        let answer = || {
            let (peer, mut offer) = (visitor.greeting.map()?, Offer::new(host)?);
            Ok((offer.send(host, &visitor.socket)?, offer, peer))
        };
        match answer() {
            Ok((Sent::Done, offer, peer)) => {
                match offer.accept(host, visitor.socket, visitor.greeting, peer) {
                    Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
                    accepted => accepted.map(Some),
                }
            }
            Ok((Sent::Later, ..)) => {
                self.postponed.push(visitor);
                Ok(None)
            }
            Ok((Sent::HungUp, ..)) => Ok(None),
            Err(error) => turn_away(&visitor.socket, host, error).map(|()| None),
        }
    }

    /// Answers visitors until one stays. New ones are heard even while an answer is postponed: it is
    /// their unread hellos that use up the descriptors that a user may have in flight.
    pub(super) fn welcome_any(&mut self, host: &Host) -> Result<Option<Connection>> {
        let mut postponed = self.take_postponed();
        for _ in 0..MOST_SILENT {
            let visitor = if postponed.is_some() { postponed.take() } else { self.next(host)? };
            let Some(visitor) = visitor else { break };
            if let connection @ Some(_) = self.welcome(visitor, host)? {
                return Ok(connection);
            }
        }
        Ok(None)
    }

    /// The visitor that has waited the longest for its answer. No event says when to try again.
    pub(crate) fn take_postponed(&mut self) -> Option<Visitor> {
        self.has_postponed().then(|| self.postponed.remove(0))
    }

    /// Whether the last attempt to let a caller in failed, as the one before it did.
    pub(crate) fn is_still_stuck(&self) -> bool {
        self.failed_accepts > 1
    }

    pub(crate) fn has_more(&self) -> bool {
        self.has_more
    }

    pub(crate) fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }
}

/// Tells a caller why it is refused. Returns the error if this side's user should know of it too.
fn turn_away(socket: &Socket, host: &Host, error: Error) -> Result<()> {
    let verdict = match error.kind() {
        ErrorKind::Corrupt | ErrorKind::PeerDied => return Ok(()),
        ErrorKind::VersionMismatch | ErrorKind::InvalidInput | ErrorKind::NameInUse => {
            Verdict::Mismatch
        }
        _ => Verdict::Exhausted,
    };
    Err(refuse(socket, host, verdict, error))
}

fn refuse(socket: &Socket, host: &Host, verdict: Verdict, error: Error) -> Error {
    trace!(WARN, "caller refused", cause = error.to_string());
    host.refuse(socket, verdict);
    error
}

//! All that the callers of one client share: its connections, and its calls that are under way. After
//! a restart there can be two servers for a while, so each has a number.
//!
//! It is used under one lock, and nothing here waits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::remote_server::{Answer, RemoteServer};
use super::shared_words::CallSet;
use super::sleepers::Sleepers;
use crate::channel::{Message, Parts, Stall};
use crate::connection::{Connection, Dialer, IfAbsent, Local};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Credentials, Deadline, Mapping, Poller, Ready};
use crate::tuning::{ANSWERS_AT_ONCE, MAX_UNREAD_PART_BYTES, MAX_UNREAD_PARTS};
use crate::wait::{Backoff, Interval};

/// Tokens in the poll set. A server's sockets have twice its number, plus their index.
pub(super) const WAKE_UP: u64 = 0;
const DIALER: u64 = 1;

/// A call, by the number of its server and its number in that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallId {
    server: u64,
    call: u64,
}

/// Why a request could not be sent yet.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Connecting,
    NoRoom { server: u64, stall: Stall },
}

/// What has come for a call, and has not been taken by its owner.
#[derive(Default)]
struct Slot {
    parts: VecDeque<Message>,
    part_bytes: usize,
    is_paused: bool,
    last: Option<Result<Option<Message>>>,
    /// When the user's event loop has to wake for this call, until it has been told of that.
    deadline: Option<Deadline>,
}

impl Slot {
    fn has_answer(&self) -> bool {
        self.last.is_some() || !self.parts.is_empty()
    }
}

pub(super) struct Calls {
    /// The server that takes new requests, and its number.
    current: Option<(u64, Box<RemoteServer>)>,
    /// Servers that take no more requests, and may still answer some.
    draining: Vec<(u64, Box<RemoteServer>)>,
    servers_met: u64,
    dialer: Option<Dialer<'static>>,
    slots: BTreeMap<CallId, Slot>,
    sleepers: Sleepers,
    /// How long waits spin. Each wait works on a clone, and hands back what it has learnt.
    backoff: Backoff,
    hang_up_check: Interval,
    /// Something has come for a call since the user's event loop last armed.
    has_fresh_answers: bool,
    last_obstacle: Option<Obstacle>,
    /// Why no call can be made any more.
    end: Option<Error>,
    credentials: Credentials,
    poller: Arc<Poller>,
    name: String,
    local: Local,
}

impl Calls {
    pub(super) fn new(
        name: &str,
        local: Local,
        met: Connection,
        poller: Arc<Poller>,
    ) -> Result<Self> {
        let mut calls = Self {
            current: None,
            draining: Vec::new(),
            servers_met: 0,
            dialer: None,
            slots: BTreeMap::new(),
            sleepers: Sleepers::new(&poller, WAKE_UP)?,
            backoff: Backoff::new(local.options().spin),
            hang_up_check: Interval::new(),
            has_fresh_answers: false,
            last_obstacle: None,
            end: None,
            credentials: met.credentials,
            poller,
            name: name.to_owned(),
            local,
        };
        calls.add_server(met).map(|()| calls)
    }

    pub(super) fn credentials(&self) -> Credentials {
        self.credentials
    }

    pub(super) fn sleepers(&mut self) -> &mut Sleepers {
        &mut self.sleepers
    }

    pub(super) fn backoff(&mut self) -> &mut Backoff {
        &mut self.backoff
    }

    fn servers(&mut self) -> impl Iterator<Item = &mut (u64, Box<RemoteServer>)> {
        self.current.iter_mut().chain(&mut self.draining)
    }

    fn server(&mut self, number: u64) -> Option<&mut RemoteServer> {
        self.servers().find(|(found, _)| *found == number).map(|(_, server)| &mut **server)
    }

    fn add_server(&mut self, connection: Connection) -> Result<()> {
        let server = RemoteServer::new(connection, &self.local)?;
        self.servers_met += 1;
        for (token, socket) in (2 * self.servers_met..).zip(server.descriptors()) {
            self.poller.add_edge(socket, token)?;
        }
        self.credentials = server.credentials();
        self.current = Some((self.servers_met, Box::new(server)));
        // A reader that is asleep has not asked this server to ring.
        self.sleepers.wake_reader();
        Ok(())
    }

    /// The present server and the backoff, if no other call is under way. Such a caller needs no slot while
    /// it keeps the lock.
    #[inline(always)]
    pub(super) fn alone(&mut self) -> Option<(&mut RemoteServer, &mut Backoff)> {
        let (_, server) = self.current.as_mut().filter(|_| self.slots.is_empty())?;
        Some((server, &mut self.backoff))
    }

    /// Makes the slot in which the answers to the last request will be kept.
    pub(super) fn register_last(&mut self, deadline: Deadline) -> CallId {
        let (server, call) = self.current.as_ref().map_or((0, 0), |(n, it)| (*n, it.sent()));
        self.slots.insert(
            CallId { server, call },
            Slot { deadline: Some(deadline).filter(|&it| it != Deadline::Now), ..Slot::default() },
        );
        CallId { server, call }
    }

    /// Sends a request, and connects again first if the server has gone.
    pub(super) fn try_send(
        &mut self,
        parts: Parts<'_>,
        deadline: Deadline,
    ) -> Result<Result<CallId, Obstacle>> {
        let mut has_connected = false;
        let obstacle = loop {
            let Some((number, server)) = &mut self.current else {
                if !self.poll_dialer()? {
                    break Obstacle::Connecting;
                }
                has_connected = true;
                continue;
            };
            match server.try_send(parts, deadline) {
                Ok(true) => {
                    self.last_obstacle = None;
                    return Ok(Ok(self.register_last(deadline)));
                }
                Ok(false) => break Obstacle::NoRoom { server: *number, stall: server.stall() },
                Err(end) if is_end(&end) => {
                    self.retire_current(&end);
                    if has_connected {
                        return Err(end);
                    }
                }
                Err(error) => return Err(error),
            }
        };
        Ok(Err(*self.last_obstacle.insert(obstacle)))
    }

    /// Returns whether there is a server again.
    fn poll_dialer(&mut self) -> Result<bool> {
        if let Some(end) = &self.end {
            return Err(end.clone());
        }
        let new = || Dialer::new(self.name.clone(), IfAbsent::Fail);
        let mut dialer = self.dialer.take().unwrap_or_else(new);
        let polled = dialer.poll_in(&self.local, &self.poller, DIALER);
        if let Ok(None) = polled {
            self.dialer = Some(dialer);
            return Ok(false);
        }
        self.sleepers.wake_senders();
        polled?.map_or(Ok(false), |connection| self.add_server(connection).map(|()| true))
    }

    /// Sends no more requests to the present server.
    fn retire_current(&mut self, end: &Error) {
        let Some((number, server)) = self.current.take() else { return };
        // After a death, the last answers are read first, and all other calls fail then.
        if end.kind() == ErrorKind::Closed {
            self.fail(number, server.first_unseen(end).., || end.clone());
        }
        self.draining.push((number, server));
        self.sleepers.wake_senders();
    }

    fn fail(&mut self, server: u64, calls: std::ops::RangeFrom<u64>, error: impl Fn() -> Error) {
        let range = CallId { server, call: calls.start }..=CallId { server, call: u64::MAX };
        for (&id, slot) in self.slots.range_mut(range).filter(|(_, slot)| slot.last.is_none()) {
            slot.last = Some(Err(error()));
            self.has_fresh_answers = true;
            self.sleepers.wake_caller(id);
        }
    }

    /// Fails every call, now and later.
    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    pub(super) fn shut_down(&mut self, end: &Error) {
        self.end = Some(end.clone());
        for (number, _) in std::mem::take(&mut self.draining).into_iter().chain(self.current.take())
        {
            self.fail(number, 0.., || end.clone().after_sending());
        }
        self.sleepers.wake_senders();
    }

    /// Reads answers and wakes their owners, until there are no more or `wanted` has one. An error
    /// says that the next answer finds no memory or descriptor.
    pub(super) fn read_answers(&mut self, wanted: Option<CallId>) -> Result<()> {
        if self.hang_up_check.is_due() {
            self.hang_up_check.restart();
            self.look_for_hang_ups();
        }
        if let Some(end) = self.current.as_ref().and_then(|(_, server)| server.refusal()) {
            self.retire_current(&end);
        }
        let current = self.current.as_ref().map(|(number, _)| *number);
        let draining: Vec<u64> = self.draining.iter().map(|(number, _)| *number).collect();
        let read =
            draining.into_iter().chain(current).try_for_each(|it| self.read_from(it, wanted));
        if self.servers().fold(false, |any, (_, server)| server.take_has_read_bell() | any) {
            self.sleepers.wake_reader();
        }
        read
    }

    fn read_from(&mut self, number: u64, wanted: Option<CallId>) -> Result<()> {
        for _ in 0..ANSWERS_AT_ONCE {
            if wanted.is_some_and(|id| self.has_answer(id)) {
                break;
            }
            let Some(server) = self.server(number) else { break };
            match server.next() {
                Ok(Some((call, answer))) => self.deliver(CallId { server: number, call }, answer),
                Ok(None) => break,
                Err(error) if !server.has_ended() => return Err(error),
                Err(end) => {
                    let first_unseen = server.first_unseen(&end);
                    self.fail(number, first_unseen.., || end.clone());
                    self.fail(number, 0.., || end.clone().after_sending());
                    self.remove_server(number);
                }
            }
        }
        Ok(())
    }

    fn remove_server(&mut self, number: u64) {
        let current = self.current.take_if(|(found, _)| *found == number);
        for (_, server) in
            self.draining.extract_if(.., |(found, _)| *found == number).chain(current)
        {
            // Lent replies may keep the sockets open.
            server.descriptors().into_iter().for_each(|socket| self.poller.remove(socket));
        }
        self.sleepers.wake_senders();
    }

    /// An answer to a call that has been cancelled is dropped.
    fn deliver(&mut self, id: CallId, answer: Answer) {
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| slot.last.is_none()) else { return };
        self.has_fresh_answers = true;
        self.sleepers.wake_caller(id);
        match answer {
            Answer::Last(last) => slot.last = Some(last),
            Answer::Part(part) => {
                slot.part_bytes += part.len();
                slot.parts.push_back(part);
                if slot.parts.len() > MAX_UNREAD_PARTS || slot.part_bytes > MAX_UNREAD_PART_BYTES {
                    slot.is_paused = true;
                    let unread = slot.parts.len();
                    let Some(server) = self.server(id.server) else { return };
                    server.insert(CallSet::Paused, id.call);
                    if unread > MAX_UNREAD_PARTS + server.most_in_flight() {
                        server.end(Error::corrupt("parts without end for a call that is paused"));
                    }
                }
            }
        }
    }

    pub(super) fn has_answer(&self, id: CallId) -> bool {
        self.slots.get(&id).is_none_or(Slot::has_answer)
    }

    /// Takes a call's next answer. After its last one, the call is gone.
    pub(super) fn take_answer(&mut self, id: CallId) -> Option<Answer> {
        let slot = self.slots.get_mut(&id).filter(|slot| slot.has_answer())?;
        let Some(part) = slot.parts.pop_front() else {
            return self.slots.remove(&id)?.last.map(Answer::Last);
        };
        slot.part_bytes -= part.len();
        if slot.parts.len() * 2 <= MAX_UNREAD_PARTS
            && slot.part_bytes <= MAX_UNREAD_PART_BYTES / 2
            && std::mem::take(&mut slot.is_paused)
        {
            self.server(id.server).inspect(|server| server.resume(id.call));
        }
        Some(Answer::Part(part))
    }

    /// Gives a call up. Whatever has come for it, or still comes, is dropped.
    pub(super) fn cancel(&mut self, id: CallId) {
        let Some(slot) = self.slots.remove(&id).filter(|slot| slot.last.is_none()) else { return };
        let Some(server) = self.server(id.server) else { return };
        server.insert(CallSet::Cancelled, id.call);
        if slot.is_paused {
            server.resume(id.call);
        }
    }

    /// Asks the kernel whether any server has hung up. Returns whether it found a new hang-up.
    pub(super) fn look_for_hang_ups(&mut self) -> bool {
        self.servers().fold(false, |any, (_, server)| server.look_for_hang_up() | any)
    }

    /// Checks for hang-ups if no call is under way, since the server may have restarted unnoticed.
    pub(super) fn look_for_restart(&mut self) {
        if self.slots.is_empty() {
            self.look_for_hang_ups();
        }
    }

    /// The present server's number and its segment, and the offset of its next header.
    pub(super) fn next_header(&self) -> Option<(u64, &Mapping, usize)> {
        let (number, server) = self.current.as_ref()?;
        Some((*number, server.server_segment(), server.next_header()))
    }

    /// Whether a request that has met this obstacle is worth another attempt.
    pub(super) fn may_send(&mut self, obstacle: Obstacle) -> bool {
        match (obstacle, &mut self.current) {
            (Obstacle::NoRoom { server, stall }, Some((number, current))) if server == *number => {
                current.may_have_room(stall)
            }
            (Obstacle::Connecting, None) => self.dialer.is_none(),
            _ => true,
        }
    }

    /// Asks to be woken when the obstacle may be gone, and returns until when a sleep is safe.
    pub(super) fn arm_for_sending(&mut self, obstacle: Obstacle) -> Deadline {
        match (self.may_send(obstacle), obstacle, &mut self.current, &mut self.dialer) {
            (false, Obstacle::NoRoom { stall, .. }, Some((_, server)), _) => {
                server.arm_for_room(stall)
            }
            // Another caller may have taken the dialer's event before this one began to sleep.
            (false, Obstacle::Connecting, _, Some(_)) => Deadline::retry(),
            _ => Deadline::Now,
        }
    }

    /// Asks to be woken by any answer, and returns until when a sleep is safe.
    pub(super) fn arm_for_answers(&mut self) -> Deadline {
        if self.current.as_ref().is_some_and(|(_, server)| server.refusal().is_some()) {
            return Deadline::Now;
        }
        let servers = self.servers();
        servers.fold(Deadline::Never, |until, (_, it)| until.or_sooner(|| it.arm_for_answers()))
    }

    /// Asks to be woken by all that the user's event loop may wait for, and returns until when a
    /// sleep is safe.
    pub(super) fn arm_for_event_loop(&mut self) -> Deadline {
        let is_stuck = self.read_answers(None).is_err();
        if std::mem::take(&mut self.has_fresh_answers) && self.slots.values().any(Slot::has_answer)
        {
            return Deadline::Now;
        }
        let until = self.last_obstacle.map_or(Deadline::Never, |it| self.arm_for_sending(it));
        self.last_obstacle.take_if(|_| until == Deadline::Now);
        let until = self.slots.values_mut().fold(until, |until, slot| {
            let deadline = slot.deadline.unwrap_or(Deadline::Never);
            let has_passed = slot.deadline.take_if(|it| it.has_passed()).is_some();
            if has_passed { Deadline::Now } else { until.min(deadline) }
        });
        until.or_sooner(|| if is_stuck { Deadline::retry() } else { self.arm_for_answers() })
    }

    /// Reads the sockets that the poll set has reported.
    pub(super) fn handle_events(&mut self, events: &mut Vec<Ready>) {
        for Ready { token, .. } in events.drain(..) {
            match token {
                WAKE_UP => self.sleepers.read_wake_ups(),
                DIALER => {}
                _ => {
                    if let Some(server) = self.server(token / 2) {
                        server.handle_event(token as usize % 2);
                    }
                }
            }
            // An odd token is the dialer's, or that of a socket on which a server announces room.
            // After either, a waiting sender may get further.
            if token % 2 == 1 {
                self.sleepers.wake_senders();
            }
        }
    }
}

fn is_end(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Closed | ErrorKind::PeerDied | ErrorKind::Corrupt)
}

//! How members find each other with no daemon.
//!
//! A topic is a fixed set of numbered names, its seats. A member listens on a free seat, and only
//! then calls every seat of the other role. So of any two members, the one that listened later
//! finds the other. If both find each other, the subscriber keeps one of the two connections.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Options;
use crate::connection::{Acceptor, Caller, Local};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Deadline, Dialed, NameScan, Poller, Ready, Socket, Timer, process};
use crate::tuning::{LOSSY_BACKLOG, TOPIC_RETRY};
use crate::wire::hello::Pattern;
use crate::wire::topic::{Part, Seat};

/// The token of the timer in the peers' poll set. Sockets have higher ones.
const TIMER: u64 = 0;
/// What is left of a socket's address after fastbox's prefix and the longest name of a seat.
const MAX_NAME: usize = 89;
const MAX_PATH: usize = 97;

/// A name, or the path of a folder.
pub(super) struct TopicName(String);

impl TopicName {
    pub(super) fn new(name: &str) -> Result<Self> {
        let (name, len) = (Self(name.to_owned()), name.len());
        let (what, limit) = if name.is_path() { ("path", MAX_PATH) } else { ("name", MAX_NAME) };
        if !(1..=limit).contains(&len) {
            return Err(Error::invalid(format_args!(
                "the topic's {what} {:?} has {len} bytes; use one of 1 to {limit} bytes",
                name.0
            )));
        }
        Ok(name)
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    fn is_path(&self) -> bool {
        self.0.contains('/')
    }

    fn of(&self, seat: Seat) -> String {
        format!("{}{}{seat}", self.0, if self.is_path() { '/' } else { '#' })
    }

    /// The seats in which a member may sit. In a folder, those of the dead are removed.
    fn seats(&self) -> Result<Vec<Seat>> {
        if self.is_path() {
            let live = sys::live_sockets(&self.0, |name| Seat::parse(name).is_some())?;
            return Ok(live.iter().filter_map(|name| Seat::parse(name)).collect());
        }
        let seats = |part: Part| (0..part.seats()).map(move |number| Seat { part, number });
        Ok(Part::ALL.into_iter().flat_map(seats).collect())
    }
}

pub(super) struct Meeting {
    name: TopicName,
    seat: Seat,
    local: Local,
    acceptor: Acceptor,
    /// The sockets of peers that have been called or accepted.
    poller: Arc<Poller>,
    last_token: u64,
    timer: Timer,
    timer_due: Deadline,
    /// Seats that have yet to be called. After the first round, those whose backlog was full,
    /// or whose call came to nothing.
    uncalled: Vec<Seat>,
}

impl Meeting {
    /// Listens on a free seat.
    pub(super) fn join(name: TopicName, part: Part, options: &Options) -> Result<Self> {
        let local = Local::for_pattern(Pattern::Topic, options.clone());
        let (mut acceptor, poller, timer) = (Acceptor::new()?, Poller::new()?, Timer::new()?);
        poller.add_edge(timer.descriptor(), TIMER)?;
        if name.is_path() {
            sys::make_folder(name.as_str(), options.users.audience())?;
        }
        let seat = take_seat(&name, part, &mut acceptor, &local)?;
        if part == Part::Lossy {
            // Each caller leaves descriptors there, which count against its user's limit.
            acceptor.limit_backlog(LOSSY_BACKLOG);
        }
        let mut uncalled = name.seats()?;
        uncalled.retain(|other| (other.part == Part::Publisher) != (part == Part::Publisher));
        let (poller, timer_due) = (Arc::new(poller), Deadline::Never);
        Ok(Self {
            name,
            seat,
            local,
            acceptor,
            poller,
            last_token: TIMER,
            timer,
            timer_due,
            uncalled,
        })
    }

    pub(super) fn seat(&self) -> Seat {
        self.seat
    }

    pub(super) fn local(&self) -> &Local {
        &self.local
    }

    /// They have a new event whenever there is something to serve.
    pub(super) fn poll_sets(&self) -> [Arc<Poller>; 2] {
        [self.acceptor.poller().clone(), self.poller.clone()]
    }

    pub(super) fn uncalled(&self) -> &[Seat] {
        &self.uncalled
    }

    /// Calls the seats that have yet to be called. A member that answers is an error if either side
    /// does not allow the other's user. Seats that cannot be called now stay for the timer.
    pub(super) fn call(&mut self, mut found: impl FnMut(Seat, Result<Socket>)) -> Result<()> {
        let (mut scan, mut outcome) = (NameScan::default(), Ok(()));
        self.uncalled.retain(|&seat| {
            match outcome.clone().and_then(|()| scan.dial(&self.name.of(seat))) {
                Ok(Dialed::Nobody) => {}
                Ok(Dialed::Connected(socket)) => {
                    let allowed = socket.credentials().and_then(|it| self.local.check_user(it));
                    found(seat, allowed.map(|_| socket));
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    found(seat, Err(error))
                }
                Ok(Dialed::Busy) => return true,
                Err(error) => {
                    outcome = Err(error);
                    return true;
                }
            }
            false
        });
        self.uncalled.shrink_to_fit();
        if !self.uncalled.is_empty() {
            self.serve_within(TOPIC_RETRY);
        }
        outcome
    }

    /// Puts a seat back among those that have yet to be called.
    pub(super) fn call_again(&mut self, seat: Seat) {
        self.uncalled.push(seat);
        self.serve_within(TOPIC_RETRY);
    }

    /// Whether callers have been left waiting for want of descriptors.
    pub(super) fn has_waiting_callers(&self) -> bool {
        self.acceptor.is_paused()
    }

    /// The next member that has called and sent its hello, or why one was turned away.
    pub(super) fn next_caller(&mut self) -> Option<Result<Caller>> {
        loop {
            match self.acceptor.next_caller(&self.local).transpose() {
                None if self.acceptor.has_more() => {}
                Some(Err(_)) if self.acceptor.is_still_failing() => return None,
                found => return found,
            }
        }
    }

    /// Adds a peer's socket to the poll set, and returns its token.
    pub(super) fn watch(&mut self, socket: &Socket) -> Result<u64> {
        self.last_token += 1;
        self.poller.add_edge(socket.descriptor(), self.last_token).map(|()| self.last_token)
    }

    pub(super) fn unwatch(&self, socket: &Socket) {
        self.poller.remove(socket.descriptor());
    }

    /// What has happened to the peers' sockets since the last call.
    pub(super) fn events(&mut self) -> Vec<Ready> {
        let mut events = Vec::new();
        while self.poller.collect(&mut events, Deadline::Now).is_ok_and(|has_more| has_more) {}
        events.retain(|event| event.token != TIMER);
        events
    }

    /// Has the member served again within so many nanoseconds.
    pub(super) fn serve_within(&mut self, nanoseconds: u64) {
        let due = Deadline::after(Duration::from_nanos(nanoseconds));
        if due < self.timer_due {
            self.timer_due = due;
            self.timer.set(due);
        }
    }

    /// Whether the time of [`serve_within`](Self::serve_within) has come. That says so only once.
    pub(super) fn take_timer(&mut self) -> bool {
        let is_due = self.timer_due.has_passed();
        if is_due {
            self.timer_due = Deadline::Never;
        }
        is_due
    }
}

/// The search starts anywhere, so that a crowded topic takes few tries.
fn take_seat(name: &TopicName, part: Part, acceptor: &mut Acceptor, local: &Local) -> Result<Seat> {
    let (seats, start) = (part.seats(), process::random() as usize % part.seats());
    for seat in (start..start + seats).map(|number| Seat { part, number: number % seats }) {
        match acceptor.listen(&name.of(seat), local) {
            Err(error) if error.kind() == ErrorKind::NameInUse => {}
            outcome => return outcome.map(|()| seat),
        }
    }
    let members = match part {
        Part::Publisher => "publishers",
        Part::Lossless => "subscribers with Delivery::Every",
        Part::Lossy => "subscribers with Delivery::Recent or Delivery::Latest",
    };
    let text = format!(
        "the topic {:?} has {seats} {members}, which is the most; drop some, or use several topics",
        name.as_str()
    );
    Err(Error::new(ErrorKind::LimitReached, text))
}

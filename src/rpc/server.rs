//! The server: accepts clients, and takes their requests in turn.

use std::fmt;
use std::time::Duration;

use super::Request;
use super::clients::Clients;
use super::remote_client::RemoteClient;
use crate::config::Config;
use crate::connection::{Acceptor, Connection, Local};
use crate::error::Result;
use crate::sys::process::Creator;
use crate::sys::{Deadline, Descriptor, Poller, Ready, Tick};
use crate::tuning::{CALLS_PER_LOOK, MAX_POLLED_CLIENTS, SHARED_SOCKET_RECHECK};
use crate::wait::{self, Backoff, EventLoopSource, Interval, Polled, Source, Waitable};

/// The acceptor's token in the poll set, which no client has.
const ACCEPTOR: u64 = 0;

/// Takes requests under a name, from any number of clients.
///
/// Names are those of a [`Listener`](crate::Listener). Clients are accepted during its calls. One
/// that dies, is refused or never reads its replies harms no other, and causes no error here.
///
/// It holds at most one unanswered request of a client for every 256 bytes of its
/// [`fifo_size`](Config::fifo_size). That client's further requests wait until some are answered.
///
/// After it is dropped, the requests that it has handed out can still be answered.
pub struct Server {
    clients: Clients,
    acceptor: Acceptor,
    local: Local,
    poller: Poller,
    /// Events that have been collected, and not handled yet.
    events: Vec<Ready>,
    /// Calls until the next look at the poll set, if no tick of the clock comes first.
    calls_left: u32,
    looked_at: Tick,
    maintenance: Interval,
    backoff: Backoff,
    /// The outcome of the next call, if `select` has computed it in advance.
    next: Option<Result<Request>>,
    event_loop: EventLoopSource,
    name: String,
    creator: Creator,
}

impl Server {
    /// Takes `name`.
    ///
    /// # Errors
    /// As for [`Listener::bind`](crate::Listener::bind).
    pub fn bind(name: &str) -> Result<Self> {
        Self::bind_with(name, &Config::new())
    }

    /// [`bind`](Self::bind) with options, which apply to every client.
    ///
    /// # Errors
    /// As for [`bind`](Self::bind), and `InvalidInput` for a bad option.
    pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
        Self::listen(name, super::local(config)?)
    }

    pub(crate) fn listen(name: &str, local: Local) -> Result<Self> {
        let (mut acceptor, poller) = (Acceptor::new()?, Poller::new()?);
        acceptor.listen(name, &local)?;
        poller.add_edge(acceptor.poller().descriptor(), ACCEPTOR)?;
        Ok(Self {
            clients: Clients::default(),
            acceptor,
            poller,
            events: Vec::new(),
            calls_left: 0,
            looked_at: Tick::now(),
            maintenance: Interval::new(),
            backoff: Backoff::new(local.options().spin),
            next: None,
            event_loop: EventLoopSource::default(),
            name: name.to_owned(),
            creator: Creator::current(),
            local,
        })
    }

    /// Waits for the next request. Clients take turns.
    ///
    /// # Errors
    /// `LimitReached` if this process has no memory or descriptor for a new client or for a request.
    /// That stays, and is tried again in later calls.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Request> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but it fails with `WouldBlock` if no request is there.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Request> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `TimedOut`.
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Request> {
        self.calls_left = self.calls_left.saturating_sub(1);
        if !self.is_look_due() && self.next.is_none() {
            let clients = &mut self.clients;
            // This takes a lock, so it is done now, while the next request is still on its way.
            clients.prepare_last();
            if (clients.turn_to_news()
                || !timeout.is_zero()
                    && self.backoff.spin_briefly(clients.polled_count(), || clients.turn_to_news()))
                && let Some(request) = clients.next_plain()
            {
                return Ok(request);
            }
        }
        self.recv_slowly(timeout)
    }

    #[inline(never)]
    fn recv_slowly(&mut self, timeout: Duration) -> Result<Request> {
        self.creator.check()?;
        wait::block(self, timeout, Self::poll)
    }

    #[inline(always)]
    fn is_look_due(&self) -> bool {
        self.calls_left == 0 || self.creator.is_forked() || !self.looked_at.is_current()
    }

    fn poll(&mut self) -> Result<Option<Request>> {
        if let Some(next) = self.next.take() {
            return next.map(Some);
        }
        if !self.is_look_due()
            && let request @ Some(_) = self.clients.next(&self.poller)?
        {
            return Ok(request);
        }
        self.look()?;
        self.clients.next(&self.poller)
    }

    /// Handles the poll set's events.
    fn look(&mut self) -> Result<()> {
        (self.calls_left, self.looked_at) = (CALLS_PER_LOOK, Tick::now());
        if self.maintenance.is_due() {
            self.maintenance.restart();
            self.clients.park(RemoteClient::has_been_quiet);
        } else if self.clients.polled_count() > MAX_POLLED_CLIENTS {
            self.clients.park(|_| true);
        }
        // The number of batches is limited, so that a steady stream of events cannot keep this loop
        // going.
        for _ in 0..=self.clients.parked_count() / 16 {
            if !self.poller.collect(&mut self.events, Deadline::Now)? {
                break;
            }
        }
        let mut has_callers = self.acceptor.has_more();
        for Ready { token, .. } in self.events.drain(..) {
            match token {
                ACCEPTOR => has_callers = true,
                _ => self.clients.handle_event(token),
            }
        }
        self.clients.retry_stalled();
        if has_callers { self.accept() } else { Ok(()) }
    }

    fn accept(&mut self) -> Result<()> {
        for _ in 0..MAX_POLLED_CLIENTS {
            let accepted = self.acceptor.poll(&self.local);
            match accepted.and_then(|met| met.map(|met| self.add(&met)).transpose()) {
                Ok(None) => break,
                // Any other error is about one caller, who has been told.
                Err(error) if error.is_local() && !self.acceptor.is_still_failing() => {
                    return Err(error);
                }
                _ if !self.acceptor.has_more() => break,
                _ => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, connection: &Connection) -> Result<()> {
        self.clients.add(RemoteClient::new(connection, &self.local)?, &self.poller)
    }

    /// Asks all clients to make the descriptor readable with their next request. Returns whether it
    /// is now safe to sleep on it. If not, receive first.
    pub fn arm(&mut self) -> bool {
        !self.creator.is_forked() && wait::arm_event_loop(self, |this| &this.event_loop)
    }
}

impl Waitable for Server {
    #[inline]
    fn is_ready(&self) -> bool {
        self.next.is_some() || self.clients.any_has_record()
    }

    fn arm(&mut self) -> Deadline {
        if self.next.is_some() || !self.events.is_empty() || self.acceptor.has_more() {
            return Deadline::Now;
        }
        self.clients.park(|_| true);
        match (self.clients.polled_count(), self.clients.any_is_stalled()) {
            (0, false) => Deadline::Never,
            // A responder that waits to send a part may consume a stalled client's wake-up, so the
            // server checks again after a while.
            (0, true) => Deadline::after(SHARED_SOCKET_RECHECK),
            _ => Deadline::Now,
        }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.poller.descriptor())
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.poller.collect(&mut self.events, until)?;
        if !self.events.is_empty() {
            self.calls_left = 0;
        }
        Ok(())
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        Some(&mut self.backoff)
    }

    fn queues(&self) -> usize {
        self.clients.polled_count()
    }

    fn has_events(&mut self) -> bool {
        // An error is ignored here, because the sleep that follows meets it again.
        self.wait_for_events(Deadline::Now).is_ok() && !self.events.is_empty()
    }
}

impl Source for Server {
    fn has_item(&mut self, _: Polled) -> bool {
        self.calls_left = self.calls_left.saturating_sub(1);
        self.next = self.poll().transpose();
        self.next.is_some()
    }

    fn is_forked(&self) -> bool {
        self.creator.is_forked()
    }
}

wait::selectable!(Server);
wait::pollable!(Server, |server| server.event_loop.descriptor(server));

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.name).finish_non_exhaustive()
    }
}

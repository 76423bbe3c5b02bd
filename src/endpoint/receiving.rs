//! Receiving from many peers, in turns.

use std::time::Duration;

use super::{Context, Endpoint, Event, Interest, Waker};
use crate::channel::{Arrival, Message, MessageRef};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::tuning::MESSAGES_PER_TURN;
use crate::wait::{Polled, Source};

impl Endpoint {
    /// Waits for the next message from any peer. Peers take turns.
    ///
    /// A peer's departure is reported once, after its last message, as an error with a
    /// [`peer`](crate::Error::peer). The endpoint keeps working.
    ///
    /// # Errors
    /// A departure, as `Closed`, `PeerDied` or `Corrupt` with a [`peer`](crate::Error::peer).
    /// `Woken` after a [`Waker`]'s call. `LimitReached`, also with a peer, if that
    /// peer's next message finds no memory or descriptor. The message and the peer stay, the others
    /// are served, and it is tried again a moment later.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<(PeerId, Message)> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but it fails with `WouldBlock` if no message is there.
    ///
    /// To be sure of that takes a system call. [`progress`](Self::progress) is the cheap way to poll.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `WouldBlock`.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<(PeerId, Message)> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and `TimedOut`.
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<(PeerId, Message)> {
        if self.may_skip_service()
            && let Some((id, inbox, record)) = self.peers.next_in_turn(timeout, &mut self.backoff)
        {
            return match inbox.own(record) {
                Ok(message) => Ok((id, message)),
                Err(error) => Err(self.postpone(id, error)),
            };
        }
        let (id, message) = self.recv_slowly(timeout)?;
        Ok((id, message.rejoin()))
    }

    fn recv_slowly(&mut self, timeout: Duration) -> Result<(PeerId, Message)> {
        self.block_on(timeout, Interest::AnyMessage, (), |this, ()| {
            for _ in 0..this.peers.turns_due() {
                let Some(id) = this.peers.take_turn() else { break };
                if let Some(message) = this.take_from(id)? {
                    return Ok(Some((id, message)));
                }
            }
            this.polling.check_waker().map(|()| None)
        })
    }

    /// Waits for the next message from one peer. Those of the others stay.
    ///
    /// # Errors
    /// `Closed` or `PeerDied` after that peer's last message, `NotFound` for an id that names no
    /// peer, and `Woken` after a [`Waker`]'s call.
    pub fn recv_from(&mut self, peer: PeerId) -> Result<Message> {
        self.recv_from_timeout(peer, Duration::MAX)
    }

    /// Like [`recv_from`](Self::recv_from), but it does not wait.
    ///
    /// # Errors
    /// As for [`recv_from`](Self::recv_from), and `WouldBlock`.
    pub fn try_recv_from(&mut self, peer: PeerId) -> Result<Message> {
        self.recv_from_timeout(peer, Duration::ZERO)
    }

    /// Like [`recv_from`](Self::recv_from), but it waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`recv_from`](Self::recv_from), and `TimedOut`.
    pub fn recv_from_timeout(&mut self, peer: PeerId, timeout: Duration) -> Result<Message> {
        self.block_on(timeout, Interest::MessageFrom(peer), (), |this, ()| {
            this.routes.open(peer)?;
            match this.take_from(peer)? {
                None => this.polling.check_waker().map(|()| None),
                message => Ok(message),
            }
        })
    }

    /// Leaves a message that cannot be received for later, so that waits can sleep meanwhile.
    #[cold]
    fn postpone(&mut self, id: PeerId, error: Error) -> Error {
        self.peers.postpone(id);
        self.retries.add(id);
        error.about(id)
    }

    /// A peer's next message. If the peer has left, this removes it and returns its departure as the
    /// error. After any other error the peer stays.
    fn arrival_from(&mut self, id: PeerId) -> Result<Option<Arrival>> {
        let Some(inbox) = self.peers.inbox_mut(id) else { return Ok(None) };
        let arrival = inbox.next();
        if inbox.has_ended() {
            let end = inbox.finish(ErrorKind::Closed.into());
            self.remove(id, &end);
            return Err(end.about(id));
        }
        self.peers.resume(id);
        self.handle_read_bells(id);
        arrival.map_err(|error| self.postpone(id, error))
    }

    fn take_from(&mut self, id: PeerId) -> Result<Option<Message>> {
        match (self.arrival_from(id), self.peers.inbox_mut(id)) {
            (Ok(Some(Arrival::Owned(message))), _) => Ok(Some(message)),
            (Ok(Some(Arrival::InPlace(record))), Some(inbox)) => {
                inbox.own(record).map(Some).map_err(|error| self.postpone(id, error))
            }
            (Err(departure), None) => {
                self.routes.events().withdraw_join(id);
                Err(departure)
            }
            (arrival, _) => arrival.map(|_| None),
        }
    }

    /// Does the work that is there, without blocking, and returns how many events it handed to
    /// `handler`. Messages are read where they arrived.
    ///
    /// A call that finds nothing makes no system call as a rule. So the first message of a peer that
    /// has been quiet may take a number of calls, a few milliseconds or a [`wait`](Self::wait) to be
    /// noticed. If `handler` panics, its event counts as reported and the endpoint keeps working.
    ///
    /// ```
    /// use fastbox::{Endpoint, Event};
    /// use std::time::Duration;
    ///
    /// let mut endpoint = Endpoint::new()?;
    /// let me = endpoint.connect_address(&endpoint.address())?;
    /// endpoint.send(me, (1, "ping"))?;
    /// let mut is_answered = false;
    /// while !is_answered {
    ///     endpoint.wait(Duration::MAX)?;
    ///     endpoint.progress(|context, event| match event {
    ///         Event::Message(from, message) if message.tag() == 1 => {
    ///             context.try_send(from, (2, "pong")).expect("the ring is empty");
    ///         }
    ///         Event::Message(..) => is_answered = true,
    ///         _ => {}
    ///     })?;
    /// }
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    ///
    /// # Errors
    /// `LimitReached` if a message cannot be received for lack of memory or descriptors. The error
    /// names the [`peer`](crate::Error::peer), and the message is tried again a moment later.
    /// Departures and refusals are events.
    #[inline]
    pub fn progress(
        &mut self,
        mut handler: impl FnMut(&mut Context<'_>, Event<'_>),
    ) -> Result<usize> {
        if !self.may_skip_service() {
            self.creator.check()?;
            self.serve()?;
        }
        let mut count =
            if self.routes.events().is_empty() { 0 } else { self.report_events(&mut handler) };
        let mut failure = None;
        if let Some(line) = *self.peers.anticipated() {
            line.fetch();
        }
        for _ in 0..self.peers.turns_due() {
            let Some(id) = self.peers.take_turn() else { break };
            match self.report_messages(id, &mut handler, &mut count) {
                Ok(()) => {}
                Err(end) if self.peers.inbox(id).is_none() => {
                    // The departure goes through the queue, so that it is reported after the
                    // operations that it has failed.
                    self.routes.events().push(Event::Left(id, end));
                    count += self.report_events(&mut handler);
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(count), Err)
    }

    #[inline]
    fn report_events(&mut self, handler: &mut impl FnMut(&mut Context<'_>, Event<'_>)) -> usize {
        // The events that the handler causes wait for the next call.
        let count = self.routes.events().len();
        for _ in 0..count {
            let Some(event) = self.routes.events().pop() else { break };
            handler(&mut Context::new(&mut self.routes, self.creator), event);
        }
        count
    }

    #[inline]
    fn report_messages(
        &mut self,
        id: PeerId,
        handler: &mut impl FnMut(&mut Context<'_>, Event<'_>),
        count: &mut usize,
    ) -> Result<()> {
        let most = *count + MESSAGES_PER_TURN;
        while let Some(peer) = self.peers.get_mut(id) {
            let mut context = Context::new(&mut self.routes, self.creator);
            while *count < most
                && let Some(record) = peer.inbox().whole()
            {
                peer.inbox().read(record, |it| handler(&mut context, Event::Message(id, it)));
                *count += 1;
            }
            if *count == most || !peer.has_news() {
                *self.peers.anticipated() = Some(peer.inbox().line_after_next());
                break;
            } else if !self.report_slowly(id, handler)? {
                break;
            }
            *count += 1;
        }
        Ok(())
    }

    /// Returns whether there was a whole message to report.
    #[inline(never)]
    fn report_slowly(
        &mut self,
        id: PeerId,
        handler: &mut impl FnMut(&mut Context<'_>, Event<'_>),
    ) -> Result<bool> {
        let arrival = self.arrival_from(id)?;
        let mut context = Context::new(&mut self.routes, self.creator);
        let mut report = |message: MessageRef| handler(&mut context, Event::Message(id, message));
        match (arrival, self.peers.inbox_mut(id)) {
            (Some(Arrival::InPlace(record)), Some(inbox)) => inbox.read(record, report),
            (Some(Arrival::Owned(message)), _) => report(message.as_message_ref()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Sleeps until there is work for [`progress`](Self::progress), or a [`Waker`]
    /// ends the wait. Returns false if `timeout` passed first.
    ///
    /// # Errors
    /// Only those that [any call](crate#errors) can give.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let has_news = !timeout.is_zero()
            && self.may_skip_service()
            && self.routes.events().is_empty()
            && self.peers.spin_for_news(&mut self.backoff);
        if has_news { Ok(true) } else { self.wait_slowly(timeout) }
    }

    fn wait_slowly(&mut self, timeout: Duration) -> Result<bool> {
        Self::wait_outcome(self.block_on(timeout, Interest::AnyMessage, (), Self::poll_work))
    }

    /// One attempt of [`wait`](Self::wait).
    pub(crate) fn poll_work(&mut self, (): &mut ()) -> Result<Option<()>> {
        let has_news = !self.routes.events().is_empty() || self.peers.any_has_news();
        Ok((has_news || self.polling.check_waker().is_err()).then_some(()))
    }

    /// To [`wait`](Self::wait), a timeout is no error.
    pub(crate) fn wait_outcome(waited: Result<()>) -> Result<bool> {
        waited
            .map(|()| true)
            .or_else(|error| if error.is_timeout() { Ok(false) } else { Err(error) })
    }

    /// A handle with which other threads can end this endpoint's waits.
    ///
    /// # Errors
    /// Only those that [any call](crate#errors) can give.
    pub fn waker(&mut self) -> Result<Waker> {
        self.creator.check()?;
        self.polling.waker()
    }

    /// Asks all peers to make the descriptor readable with their next message. Returns whether it
    /// is now safe to sleep on it. If not, receive or make progress first.
    ///
    /// Joins and completions that wait for `progress` make this return false only once, so that a
    /// program that only receives can sleep.
    pub fn arm(&mut self) -> bool {
        let is_safe = self.arm_event_loop(Interest::AnyMessage);
        let is_woken = !self.creator.is_forked() && self.polling.check_waker().is_err();
        let has_fresh_events = self.routes.events().take_is_fresh();
        is_safe && !is_woken && !has_fresh_events
    }
}

impl Source for Endpoint {
    fn has_item(&mut self, _: Polled) -> bool {
        self.polling.count_call();
        if self.serve().is_err() || self.polling.is_woken() {
            return true;
        }
        for _ in 0..self.peers.turns_due() {
            self.peers.turn_to_news();
            let Some((id, inbox)) = self.peers.in_turn() else { break };
            let has_message = inbox.has_message();
            self.handle_read_bells(id);
            if has_message {
                return true;
            }
            self.peers.end_turn();
        }
        false
    }

    fn is_forked(&self) -> bool {
        self.creator.is_forked()
    }
}

crate::wait::selectable!(Endpoint);

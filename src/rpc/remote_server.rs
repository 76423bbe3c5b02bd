//! A client's connection to one server process. A client has a new one after each restart.

use super::envelopes::Envelopes;
use super::overflow::OverflowReader;
use super::shared_words::{CallSet, SharedWords};
use crate::channel::{self, Inbox, Message, Outbox, Parts, Stall};
use crate::connection::{Connection, Local, PeerSocket};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Record;
use crate::sys::{Credentials, Deadline, Descriptor, Mapping};
use crate::wait::Backoff;
use crate::wire::record::STEP;
use crate::wire::rpc::{CONTROL_TAG, Control};

/// Control messages in a row that are read in one go, so that a faulty server cannot hold a caller.
const CONTROLS_AT_ONCE: usize = 4096;

/// What a server says to a call.
pub(crate) enum Answer {
    Part(Message),
    /// The end of the call: its last reply if it has one, or why it has failed.
    Last(Result<Option<Message>>),
}

impl Answer {
    /// For a caller that expects one message.
    pub(super) fn into_only_reply(self) -> Result<Message> {
        let text = match self {
            Self::Last(Ok(Some(reply))) => return Ok(reply),
            Self::Last(Err(error)) => return Err(error),
            Self::Last(Ok(None)) | Self::Part(_) => {
                "this call has no single reply: the server replies in parts, or the reply has been \
                 taken; make the call with Client::start, and read it with Pending::next_part"
            }
        };
        Err(Error::invalid(text).after_sending())
    }
}

pub(super) struct RemoteServer {
    outbox: Outbox,
    inbox: Inbox,
    /// The socket on which the server rings for room.
    outgoing: PeerSocket,
    own_words: SharedWords,
    server_words: SharedWords,
    server_segment: Mapping,
    credentials: Credentials,
    sent: u64,
    envelopes: Envelopes,
    /// How many last answers have been read, and the call of the latest.
    answers: u64,
    last_answered: u64,
    /// A control message whose reply has not been read yet.
    control: Option<Control>,
    overflow: OverflowReader,
}

impl RemoteServer {
    pub(super) fn new(connection: Connection, local: &Local) -> Result<Self> {
        let (outbox, inbox) = channel::open(&connection, local.options(), None)?;
        let Connection { outgoing, own_layout, peer_layout, credentials, .. } = connection;
        Ok(Self {
            outbox,
            inbox,
            own_words: SharedWords::new(&outgoing.own, &own_layout),
            server_words: SharedWords::new(&outgoing.peer, &peer_layout),
            server_segment: outgoing.peer,
            outgoing: PeerSocket::for_doorbells(outgoing.socket),
            credentials,
            sent: 0,
            envelopes: Envelopes::default(),
            answers: 0,
            last_answered: 0,
            control: None,
            overflow: OverflowReader::default(),
        })
    }

    pub(super) fn credentials(&self) -> Credentials {
        self.credentials
    }

    /// How many requests have been sent, which is the number of the last.
    #[inline(always)]
    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    /// Sends a request, and returns whether there was room.
    #[inline(always)]
    pub(super) fn try_send(&mut self, parts: Parts<'_>, deadline: Deadline) -> Result<bool> {
        let deadline = if let Deadline::At(at) = deadline { Some(at) } else { None };
        let needs_envelope = deadline.is_some() || self.envelopes.is_needed_for(parts.tag);
        let is_sent = match (!needs_envelope).then(|| self.outbox.send_at_once(parts)) {
            Some(Some(sent)) => sent.map(|()| true)?,
            _ => {
                let envelope =
                    needs_envelope.then_some(Control::Request { tag: parts.tag, deadline });
                self.envelopes.try_send(&mut self.outbox, envelope, &{ parts })?
            }
        };
        self.sent += u64::from(is_sent);
        Ok(is_sent)
    }

    /// Why the last send found no room.
    pub(super) fn stall(&self) -> Stall {
        self.outbox.stall()
    }

    pub(super) fn may_have_room(&mut self, stall: Stall) -> bool {
        self.outbox.resume(stall).may_go_on()
    }

    pub(super) fn arm_for_room(&mut self, stall: Stall) -> Deadline {
        self.outbox.resume(stall).request_wakeup()
    }

    pub(super) fn arm_for_answers(&mut self) -> Deadline {
        // A reply in an overflow file is left unread only for lack of memory or descriptors. No event
        // tells when that ends, so it is retried after a delay.
        let is_stuck = matches!(self.control, Some(Control::Overflow { .. }));
        if is_stuck { Deadline::retry() } else { self.inbox.request_wakeup() }
    }

    /// Spins for a moment, and returns the reply to the last request if that is the next record.
    #[inline(always)]
    pub(super) fn spin_for_reply(&mut self, backoff: &mut Backoff) -> Option<Record> {
        let is_next = self.last_answered + 1 == self.sent && self.control.is_none();
        (is_next && backoff.spin_briefly(1, || self.inbox.poll())).then_some(())?;
        self.inbox.whole().filter(|record| record.header.tag() != CONTROL_TAG)
    }

    /// Reads what [`spin_for_reply`](Self::spin_for_reply) has found. After an error it stays.
    #[inline(always)]
    pub(super) fn take_reply(&mut self, record: Record) -> Result<Message> {
        let reply = self.inbox.own(record)?;
        self.count_answer(self.sent);
        Ok(reply)
    }

    #[inline(always)]
    fn count_answer(&mut self, call: u64) {
        (self.answers, self.last_answered) = (self.answers + 1, call);
        self.own_words.set_progress(self.answers);
    }

    /// The server's segment, for a spin that holds no lock.
    pub(super) fn server_segment(&self) -> &Mapping {
        &self.server_segment
    }

    /// The offset there of a word that is zero until the next answer comes.
    pub(super) fn next_header(&self) -> usize {
        self.inbox.next_header()
    }

    /// The next answer, and its call. An error is final if the server [has ended](Self::has_ended).
    pub(super) fn next(&mut self) -> Result<Option<(u64, Answer)>> {
        self.read().map_err(|error| match error.kind() {
            ErrorKind::LimitReached => error,
            _ => self.inbox.finish(error),
        })
    }

    fn read(&mut self) -> Result<Option<(u64, Answer)>> {
        let mut controls = 0..CONTROLS_AT_ONCE;
        let (call, answer) = loop {
            match self.control {
                Some(Control::End { call }) => break (call, Answer::Last(Ok(None))),
                Some(Control::Dropped { call }) => {
                    break (
                        call,
                        Answer::Last(Err(Error::from(ErrorKind::NoReply).after_sending())),
                    );
                }
                Some(Control::Overflow { call, tag, extent }) => {
                    let reply = self.overflow.read(tag, extent, self.inbox.socket_mut())?;
                    break (call, Answer::Last(Ok(Some(reply))));
                }
                Some(Control::Request { .. }) => {
                    return Err(Error::corrupt("a request to a client"));
                }
                _ => {}
            }
            let message = controls.next().and_then(|_| self.inbox.next_message().transpose());
            let Some(message) = message.transpose()? else { return Ok(None) };
            match (message.tag(), self.control) {
                (CONTROL_TAG, _) => self.control = Some(Control::decode(&message)?),
                (_, Some(Control::Part { call, tag })) => {
                    break (call, Answer::Part(message.with_tag(tag)));
                }
                (_, Some(Control::Reply { call, tag })) => {
                    break (call, Answer::Last(Ok(Some(message.with_tag(tag)))));
                }
                _ => break (self.last_answered + 1, Answer::Last(Ok(Some(message)))),
            }
        };
        if !(1..=self.sent).contains(&call) {
            return Err(Error::corrupt("an answer to a call that was never made"));
        }
        let control = self.control.take();
        if let Answer::Last(_) = answer {
            self.count_answer(call);
        }
        let is_parcel = matches!(&answer, Answer::Last(Ok(Some(reply))) if reply.is_parcel());
        if is_parcel || matches!(control, Some(Control::Overflow { .. })) {
            // The server may take no further request until this has been read.
            self.inbox.socket().ring();
        }
        Ok(Some((call, answer)))
    }

    pub(super) fn end(&mut self, error: Error) {
        self.inbox.finish(error);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.inbox.has_ended()
    }

    /// Why the server will take no more requests, if that is so. It may still answer some.
    pub(super) fn refusal(&self) -> Option<Error> {
        self.outbox.receiver_gone()
    }

    /// The first call that the server has certainly never seen. That is known only once it has
    /// stopped taking requests, and only if it has kept to the protocol.
    pub(super) fn first_unseen(&self, end: &Error) -> u64 {
        let has_stopped = matches!(end.kind(), ErrorKind::Closed | ErrorKind::PeerDied);
        if has_stopped { self.server_words.progress().saturating_add(1) } else { u64::MAX }
    }

    /// The most messages that a server can have on their way.
    pub(super) fn most_in_flight(&self) -> usize {
        self.server_segment.len() / STEP
    }

    /// Adds a call to one of the sets that the server reads.
    pub(super) fn insert(&self, set: CallSet, call: u64) {
        self.own_words.insert(set, call);
    }

    /// Lets the server send more parts for a call, or find out that it was cancelled.
    pub(super) fn resume(&self, call: u64) {
        self.own_words.remove(CallSet::Paused, call);
        self.inbox.socket().ring();
    }

    /// The socket for answers, and the one for room.
    pub(super) fn descriptors(&self) -> [&Descriptor; 2] {
        [self.inbox.socket().descriptor(), self.outgoing.descriptor()]
    }

    /// Reads the socket of this index.
    pub(super) fn handle_event(&mut self, index: usize) {
        if index == 0 {
            // An error is ignored here, because reading the next answer reports it.
            let _ = self.inbox.collect(Deadline::Now);
        } else if let Err(error) = self.outgoing.collect(Deadline::Now) {
            self.outbox.finish(error);
        }
        if self.outgoing.has_hung_up() || self.inbox.socket().has_hung_up() {
            self.outbox.hang_up();
        }
    }

    /// Whether a wake-up has been read from the socket since the last call of this. Fetching a
    /// descriptor can consume one that a sleeping thread is waiting for.
    pub(super) fn take_has_read_bell(&mut self) -> bool {
        let has_news = self.inbox.socket().has_news();
        self.inbox.socket_mut().clear_news();
        has_news
    }

    /// Asks the kernel for a hang-up without consuming a wake-up. Returns whether one is new.
    pub(super) fn look_for_hang_up(&mut self) -> bool {
        let is_new = !self.inbox.socket().has_hung_up() && self.inbox.socket().ask_for_hang_up();
        if is_new {
            self.inbox.socket_mut().handle_hang_up();
            self.outbox.hang_up();
        }
        is_new
    }
}

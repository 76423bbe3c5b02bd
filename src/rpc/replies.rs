//! Sends the replies to one client. All the requests of that client share this.
//!
//! Each call ends with one *last answer*, which must never wait. So ring space for a short control
//! message is reserved before a request is taken. A reply that finds no room *overflows* into a
//! separate file, and that control message says where it lies. An *envelope* is a control message
//! that says which call the next message belongs to.

use std::collections::VecDeque;
use std::sync::Arc;

use super::envelopes::Envelopes;
use super::overflow::{OverflowWriter, too_many_descriptors};
use super::shared_words::{CallSet, SharedWords};
use crate::channel::{Outbox, Parts, Stall};
use crate::connection::{Connection, PeerSocket};
use crate::error::{Error, Result};
use crate::sys::process::Creator;
use crate::sys::sync::{Mutex, MutexGuard};
use crate::sys::{Credentials, Deadline, Descriptor, Socket, lock};
use crate::tuning::MAX_UNREAD_PARCELS;
use crate::wire::rpc::{CONTROL_SPACE, Control};

pub(super) struct Replies {
    sending: Mutex<Sending>,
    /// The shared memory in which the client publishes how many answers it has read, and which calls
    /// it has cancelled or paused.
    client: SharedWords,
    socket: Arc<Socket>,
    credentials: Credentials,
    creator: Creator,
}

struct Sending {
    outbox: Outbox,
    socket: PeerSocket,
    fifo_size: usize,
    /// How many last answers have ring space reserved for them.
    reserved: usize,
    /// How many last answers have been sent, and the call of the latest.
    answers: u64,
    last_answered: u64,
    envelopes: Envelopes,
    overflow: OverflowWriter,
    /// The number of the last answer that overflowed, counted as in `answers`. `None` once the client
    /// has read it.
    overflowed_until: Option<u64>,
    /// The numbers of the answers with attachments that the client may not have read. Their
    /// descriptors take room in the socket.
    parcels: VecDeque<u64>,
}

impl Replies {
    pub(super) fn new(outbox: Outbox, connection: &Connection) -> Self {
        let socket = connection.outgoing.socket.clone();
        let sending = Sending {
            outbox,
            socket: PeerSocket::for_doorbells(socket.clone()),
            fifo_size: connection.own_layout.messages.rings[1].len(),
            reserved: 0,
            answers: 0,
            last_answered: 0,
            envelopes: Envelopes::default(),
            overflow: OverflowWriter::default(),
            overflowed_until: None,
            parcels: VecDeque::new(),
        };
        Self {
            sending: Mutex::new(sending),
            client: SharedWords::new(&connection.outgoing.peer, &connection.peer_layout),
            socket,
            credentials: connection.credentials,
            creator: Creator::current(),
        }
    }

    /// A thread of the parent may have held the lock, so a forked child must not take it.
    #[inline(always)]
    fn lock(&self) -> Result<MutexGuard<'_, Sending>> {
        self.creator.check().map(|()| lock(&self.sending))
    }

    pub(super) fn credentials(&self) -> Credentials {
        self.credentials
    }

    /// Becomes readable when the client has made room, or has gone.
    pub(super) fn descriptor(&self) -> &Descriptor {
        self.socket.descriptor()
    }

    /// Reads the socket.
    pub(super) fn handle_event(&self) {
        let Ok(mut sending) = self.lock() else { return };
        // This socket carries only wake-ups and no descriptors, so an error is never temporary.
        if let Err(error) = sending.socket.collect(Deadline::Now) {
            sending.outbox.finish(error);
        } else if sending.socket.has_hung_up() {
            sending.outbox.hang_up();
        }
        // An overflow file is released now, even if this client makes no further request.
        self.has_read_enough(&mut sending);
    }

    /// Call this when the client has gone. Replies fail with `end` from now on.
    pub(super) fn close(&self, end: Error) {
        if let Ok(mut sending) = self.lock() {
            sending.outbox.finish(end);
            sending.overflow = OverflowWriter::default();
        }
    }

    pub(super) fn is_cancelled(&self, call: u64) -> bool {
        self.creator.is_forked() || self.was_given_up(call) || self.socket.has_hung_up()
    }

    /// Reserves space for one more last answer, unless the client is too far behind. In that case it
    /// is asked to ring when it has read on.
    #[inline]
    pub(super) fn reserve(&self) -> bool {
        let mut sending = lock(&self.sending);
        let has_room = self.has_room(&mut sending) || {
            sending.outbox.arm();
            self.has_room(&mut sending)
        };
        let reserved = sending.reserved + usize::from(has_room);
        sending.set_reserved(reserved);
        has_room
    }

    #[inline]
    fn has_room(&self, sending: &mut Sending) -> bool {
        // Reservations take at most half of the ring, and a quarter more is kept for the next reply.
        let fits = (sending.reserved + 1) * CONTROL_SPACE <= sending.fifo_size / 2;
        match sending.outbox.is_keeping_up(CONTROL_SPACE + sending.fifo_size / 4) {
            Ok(is_keeping_up) => is_keeping_up && fits && self.has_read_enough(sending),
            // The requests of a client that has gone are still delivered. Their replies just fail.
            Err(_) => true,
        }
    }

    #[inline]
    fn has_read_enough(&self, sending: &mut Sending) -> bool {
        if sending.overflowed_until.is_none() && sending.parcels.len() < MAX_UNREAD_PARCELS {
            return true;
        }
        let read = self.client.progress();
        sending.parcels.retain(|&answer| answer > read);
        if sending.overflowed_until.take_if(|answer| *answer <= read).is_some() {
            // SAFETY: the client has just reported that it has read the last reply there.
            unsafe { sending.overflow.release() };
        }
        sending.overflowed_until.is_none() && sending.parcels.len() < MAX_UNREAD_PARCELS
    }

    /// Sends a call's last reply. If that fails, the client is told that there is none.
    #[inline(always)]
    pub(super) fn reply(&self, call: u64, parts: Parts<'_>) -> Result<()> {
        let mut sending = self.lock()?;
        let is_plain =
            call == sending.last_answered + 1 && !sending.envelopes.is_needed_for(parts.tag);
        let sent = match is_plain.then(|| sending.outbox.send_at_once(parts)) {
            Some(Some(sent)) => sent,
            _ => sending.reply_slowly(call, &{ parts }, &self.socket),
        };
        sending.count_answer(call);
        sent
    }

    /// Ends a call with a control message.
    pub(super) fn end(&self, call: u64, end: Control) -> Result<()> {
        let mut sending = self.lock()?;
        let sent = sending.send_reserved(end);
        sending.count_answer(call);
        sent
    }

    pub(super) fn was_given_up(&self, call: u64) -> bool {
        !self.creator.is_forked() && self.client.contains(CallSet::Cancelled, call)
    }

    /// Sends a part of a reply, or says why it has to wait.
    pub(super) fn try_send_part(&self, call: u64, parts: &Parts<'_>) -> Result<Result<(), Stall>> {
        let mut sending = self.lock()?;
        let is_sent = if self.client.contains(CallSet::Paused, call) {
            // The client rings when it resumes the call. No ring has this much room, so this gives
            // false, or an error if the client has gone.
            sending.outbox.is_keeping_up(usize::MAX)?
        } else {
            sending.try_send(Some(Control::Part { call, tag: parts.tag }), parts)?
        };
        Ok(if is_sent { Ok(()) } else { Err(sending.outbox.stall()) })
    }

    /// Asks the client to ring for room, and returns until when a sleep is safe.
    pub(super) fn request_wakeup(&self, stall: Stall) -> Deadline {
        lock(&self.sending).outbox.resume(stall).request_wakeup()
    }
}

impl Sending {
    #[inline(always)]
    fn set_reserved(&mut self, answers: usize) {
        self.reserved = answers;
        // A wrap may waste the space of two more.
        self.outbox.keep_free((answers + 2) * CONTROL_SPACE);
    }

    #[inline(always)]
    fn count_answer(&mut self, call: u64) {
        (self.answers, self.last_answered) = (self.answers + 1, call);
        self.set_reserved(self.reserved - 1);
    }

    fn reply_slowly(&mut self, call: u64, parts: &Parts<'_>, socket: &Socket) -> Result<()> {
        let tag = parts.tag;
        let needs_envelope = call != self.last_answered + 1 || self.envelopes.is_needed_for(tag);
        let extent =
            match self.try_send(needs_envelope.then_some(Control::Reply { call, tag }), parts) {
                Ok(true) => {
                    self.parcels.extend(parts.has_attachments().then_some(self.answers + 1));
                    return Ok(());
                }
                Ok(false) if parts.has_attachments() => Err(too_many_descriptors()),
                Ok(false) => parts.send_copy(|parts| self.overflow.write(parts, socket)),
                Err(error) => Err(error),
            };
        match extent {
            Ok(extent) => {
                self.overflowed_until = Some(self.answers + 1);
                self.send_reserved(Control::Overflow { call, tag, extent })
            }
            // The client is told that there is no reply. If that fails too, the first error is the
            // one to report.
            Err(error) => Err((self.send_reserved(Control::Dropped { call }), error).1),
        }
    }

    fn try_send(&mut self, envelope: Option<Control>, parts: &Parts<'_>) -> Result<bool> {
        self.envelopes.try_send(&mut self.outbox, envelope, parts)
    }

    /// Sends a control message in the space that was reserved for it.
    fn send_reserved(&mut self, control: Control) -> Result<()> {
        self.outbox.keep_free(0);
        if self.envelopes.try_send_control(&mut self.outbox, control)? {
            return Ok(());
        }
        Err(self.outbox.finish(Error::corrupt("a position that takes reserved space back")))
    }
}

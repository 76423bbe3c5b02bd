//! The sending end of a channel.

mod packing;
mod sharing;
mod transfer;

pub(crate) use sharing::Stall;
pub(crate) use transfer::{Style, Transfer};

use super::lending::Lending;
use super::payload::Gather;
use super::spill::{Spill, SpillBuffer};
use super::{Body, Parts, Stats};
use crate::config::{Engine, Options};
use crate::connection::Connection;
use crate::copy::{EngineChoice, EngineStates};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Producer;
use crate::sys::Deadline;
use crate::sys::process::Creator;
use crate::sys::sync::{Ordering, fence};
use crate::tuning::MAX_COPIED_BUFFER;
use crate::wait::Interval;
use crate::wire::alignment::Alignment;
use crate::wire::capabilities::Capabilities;
use crate::wire::record::{INLINE, Span, kind};
use crate::wire::segment;

/// Where a reserved message is written.
pub(crate) enum Reserved {
    Ring(Span),
    Spill(SpillBuffer),
}

pub(crate) struct Outbox {
    queue: Producer,
    creator: Creator,
    maintenance: Interval,
    /// The longest message that is one record.
    whole: usize,
    stats: Stats,
    max_message: usize,
    max_lent_bytes: usize,
    engine: Option<Engine>,
    single_copy_from: Option<usize>,
    lending: Lending,
    spill: Spill,
    /// What the peer understands.
    capabilities: Capabilities,
    answers: u64,
    /// The consumer's progress when the last send found no room.
    stalled_at: Option<u64>,
    /// The last send waits for room in the socket, which no event announces.
    must_retry: bool,
    has_hung_up: bool,
    /// For traces.
    peer_pid: Option<u32>,
    /// Why nothing more can be sent.
    end: Option<Error>,
}

impl Outbox {
    pub(crate) fn new(queue: Producer, connection: &Connection, options: &Options) -> Self {
        let peer = &connection.hello;
        let max_message = peer.max_message.min(isize::MAX as usize);
        Self {
            creator: Creator::current(),
            maintenance: Interval::new(),
            whole: options.max_in_place.min(queue.fifo_record()).min(max_message),
            stats: Stats::default(),
            max_message,
            max_lent_bytes: options.max_lent_bytes,
            engine: options.engine,
            single_copy_from: options.single_copy_from,
            lending: Lending::new(&queue),
            spill: Spill::new(peer.capabilities),
            capabilities: peer.capabilities,
            answers: 0,
            stalled_at: None,
            must_retry: false,
            has_hung_up: false,
            peer_pid: connection.credentials.pid,
            end: None,
            queue,
        }
    }

    #[inline(always)]
    pub(crate) fn creator(&self) -> Creator {
        self.creator
    }

    /// Sends a short message, if that needs no wait and no maintenance. `None` if it has not.
    #[inline(always)]
    pub(crate) fn send_at_once(&mut self, parts: Parts<'_>) -> Option<Result<()>> {
        let len = parts.len();
        if !parts.header.is_empty()
            || matches!(parts.body, Body::Handover(_))
            || matches!(parts.body, Body::Lent(buffer) if len > MAX_COPIED_BUFFER || buffer.check_owner().is_err())
        {
            return None;
        }
        let span = self.claim_at_once(len)?;
        match parts.body {
            Body::Bytes(bytes) => self.queue.write(span, 0, bytes),
            Body::Lent(buffer) => self.queue.write(span, 0, buffer),
            _ => Gather::default().next(&{ parts }, len, |at, run| self.queue.write(span, at, run)),
        }
        Some(self.commit_as(span, self.whole_kind(&parts), parts.tag))
    }

    #[inline(always)]
    fn claim_at_once(&mut self, len: usize) -> Option<Span> {
        if len > self.whole || self.creator.is_forked() || self.maintenance.is_due() {
            return None;
        }
        self.queue.claim_at_once(len)
    }

    /// Commits a whole message.
    #[inline(always)]
    pub(crate) fn commit(&mut self, span: Span, tag: u8) -> Result<()> {
        self.commit_as(span, kind::DATA, tag)
    }

    /// The kind of record for a message that is a single one.
    #[inline(always)]
    fn whole_kind(&self, parts: &Parts<'_>) -> u8 {
        match self.kept_alignment(parts) {
            Alignment::WORD => kind::DATA,
            alignment => kind::ALIGNED + alignment.exponent(),
        }
    }

    /// The alignment that the peer gives to its copy. One of the first release cannot be told any.
    #[inline(always)]
    fn kept_alignment(&self, parts: &Parts<'_>) -> Alignment {
        let is_told = self.capabilities.contains(Capabilities::COPIES);
        if is_told { parts.body_alignment() } else { Alignment::WORD }
    }

    #[inline(always)]
    fn commit_as(&mut self, span: Span, kind: u8, tag: u8) -> Result<()> {
        if let Err(end) = self.queue.commit(span, kind, tag) {
            return Err(self.finish(end));
        }
        self.count(span.len);
        Ok(())
    }

    #[inline(always)]
    fn count(&mut self, len: usize) {
        self.stats.messages_sent += 1;
        self.stats.bytes_sent = self.stats.bytes_sent.wrapping_add(len as u64);
    }

    /// Runs a step of sending, and remembers what to wait for if it finds no room.
    fn step<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.creator.check()?;
        (self.stalled_at, self.must_retry) = (None, false);
        let mut attempt = || {
            self.maintain()?;
            if let found @ Some(_) = step(self)? {
                return Ok(found);
            }
            // The progress is read first, so that none between the attempt and the sleep is missed.
            self.stalled_at = Some(self.queue.progress());
            let gone = self.receiver_gone();
            step(self)?.map_or_else(|| gone.map_or(Ok(None), Err), |found| Ok(Some(found)))
        };
        attempt().map_err(|error| match error.kind() {
            ErrorKind::Closed | ErrorKind::PeerDied | ErrorKind::Corrupt => self.finish(error),
            _ => error,
        })
    }

    /// Fails after the end. Every few milliseconds, it looks for a hang-up and reclaims memory.
    fn maintain(&mut self) -> Result<()> {
        if let Some(end) = &self.end {
            return Err(end.clone());
        }
        if self.maintenance.is_due() && !self.has_hung_up {
            let now = self.maintenance.restart();
            if self.queue.segments().socket.has_hung_up() {
                self.hang_up();
            }
            self.reclaim(now)?;
        }
        Ok(())
    }

    pub(crate) fn receiver_gone(&self) -> Option<Error> {
        if self.queue.consumer_has_closed() {
            return Some(ErrorKind::Closed.into());
        }
        self.has_hung_up.then(|| ErrorKind::PeerDied.into())
    }

    /// What the receiver has declared that it understands.
    pub(crate) fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub(crate) fn hang_up(&mut self) {
        self.has_hung_up = true;
        self.maintenance.expire();
    }

    /// Closes the channel, which reports `end` from now on.
    #[cold]
    pub(crate) fn finish(&mut self, end: Error) -> Error {
        if self.end.is_none() {
            crate::trace::ended("sending", self.peer_pid, &end);
            self.maintenance.expire();
            self.queue.close();
            // The bytes of a rendezvous may be freed next.
            fence(Ordering::Release); // SYNC: pull
            self.lending.close();
            self.spill.release();
        }
        self.end.get_or_insert(end).clone()
    }

    /// Like [`finish`](Self::finish), which it may follow, but no pool waits for what the peer has
    /// borrowed. The peer may still be reading that, so it is never reused or punched.
    pub(crate) fn abort(&mut self, end: Error) -> Error {
        self.lending.abandon();
        self.finish(end)
    }

    /// Whether a send that found no room may find some now.
    #[inline]
    pub(crate) fn may_go_on(&self) -> bool {
        self.stalled_at != Some(self.queue.progress())
            || self.has_hung_up
            || self.queue.consumer_has_closed()
    }

    /// Asks to be rung for room. Returns whether it is safe to sleep.
    pub(crate) fn arm(&mut self) -> bool {
        self.end.is_none()
            && !self.has_hung_up
            && self.stalled_at.is_some_and(|seen| self.queue.arm(seen))
    }

    /// Arms, and returns until when it is safe to sleep.
    pub(crate) fn request_wakeup(&mut self) -> Deadline {
        match (self.arm(), self.must_retry) {
            (false, _) => Deadline::Now,
            (true, true) => Deadline::retry(),
            (true, false) => Deadline::Never,
        }
    }

    pub(crate) fn must_retry(&self) -> bool {
        self.must_retry
    }

    fn check_length(&self, len: usize) -> Result<()> {
        if len <= self.max_message {
            return self.receiver_gone().map_or(Ok(()), Err);
        }
        Err(Error::new(
            ErrorKind::TooLarge,
            format_args!(
                "a message of {len} bytes is over the receiver's limit of {}; \
                 split it, or raise Config::max_message on the receiving side",
                self.max_message
            ),
        ))
    }

    /// Like [`reserve`](Self::reserve), if nothing stands in the way.
    #[inline(always)]
    pub(crate) fn reserve_at_once(&mut self, len: usize) -> Option<Reserved> {
        self.claim_at_once(len).map(Reserved::Ring)
    }

    /// Space for a message of `len` bytes that the caller writes.
    pub(crate) fn reserve(&mut self, len: usize) -> Result<Option<Reserved>> {
        self.step(|this| {
            this.check_length(len)?;
            if this.is_one_record(len) {
                return Ok(this.queue.claim(len)?.map(Reserved::Ring));
            }
            Ok(this.spill(len, Alignment::LINE)?.map(Reserved::Spill))
        })
    }

    #[inline(always)]
    pub(crate) fn reserved(&self, span: Span) -> &[u8] {
        self.queue.reserved(span)
    }

    #[inline(always)]
    pub(crate) fn reserved_mut(&mut self, span: Span) -> &mut [u8] {
        self.queue.reserve(span)
    }

    #[inline(always)]
    pub(crate) fn shorten(&mut self, span: Span, len: usize) -> Span {
        self.queue.shorten(span, len)
    }

    /// Shared memory for a copy of a long message, unless the peer is too far behind. The copies on
    /// their way are limited to twice the FIFO, so that a slow receiver still pushes back.
    fn spill(&mut self, len: usize, alignment: Alignment) -> Result<Option<SpillBuffer>> {
        let limit = self.max_lent_bytes.min(2 * self.queue.capacity());
        if self.lending.admit(&self.queue, len, limit)?.is_none()
            || self.queue.claim(INLINE)?.is_none()
        {
            return Ok(None);
        }
        self.spill.alloc(len, alignment).map(Some)
    }

    /// Gives back memory that a burst left behind.
    pub(crate) fn reclaim(&mut self, now: u64) -> Result<()> {
        self.queue.reclaim(now)?;
        if !self.spill.take_busy() && !self.queue.can_reclaim() {
            self.spill.release_if_unused();
        }
        Ok(())
    }

    pub(crate) fn can_reclaim(&self) -> bool {
        self.end.is_none() && (self.queue.can_reclaim() || self.spill.has_pool())
    }

    /// What the receiver has found out about reading this process's memory.
    fn engine_states(&self) -> EngineStates {
        EngineStates::from_bits(self.queue.segments().peer.load(segment::ENGINE_STATES) as u32)
    }

    /// The engine for a message of `len` bytes in a send of this style.
    pub(crate) fn engine_for(&self, len: usize, style: Style) -> Result<EngineChoice> {
        self.creator.check()?;
        Ok(match self.plain_because(len, style) {
            Some(reason) => EngineChoice::new(Engine::Plain, reason),
            None => self.engine_states().choice(self.engine),
        })
    }

    pub(crate) fn limits(&self) -> Limits {
        let most = self.max_message;
        Limits {
            fastbox: self.queue.fastbox_record().min(self.whole),
            in_place: self.whole,
            fifo: self.fifo_message().min(most),
            message: most,
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats {
            wakeups_sent: self.queue.doorbells_rung(),
            fifo_bytes: self.queue.fifo_in_use() as u64,
            ..self.stats
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        if !self.creator.is_forked() {
            self.finish(ErrorKind::Closed.into());
        }
    }
}

/// The longest message on each path to one peer, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    fastbox: usize,
    in_place: usize,
    fifo: usize,
    message: usize,
}

impl Limits {
    /// Follows its record's header directly, and is received without an allocation.
    pub fn inline(&self) -> usize {
        INLINE.min(self.message)
    }

    /// Stays in the fastbox, on a quiet connection.
    pub fn fastbox(&self) -> usize {
        self.fastbox
    }

    /// Is one record, which the receiver can read in place. Longer ones go in fragments.
    pub fn in_place(&self) -> usize {
        self.in_place
    }

    /// Fits an empty FIFO, so that its send need not wait for the receiver.
    pub fn fifo(&self) -> usize {
        self.fifo
    }

    /// Is accepted at all.
    pub fn message(&self) -> usize {
        self.message
    }
}

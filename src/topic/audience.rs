//! A publisher's subscribers: admitting them, and knowing how far they have read.
//!
//! All of it is behind the publisher's lock. The writer takes that lock before it gives up any
//! record, so the thread can admit a subscriber at any position that has not been given up.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::loans::{Loans, Subscriptions};
use super::meeting::Meeting;
use super::member::{Peers, Shared};
use super::subscription::{Initiator, Subscription};
use super::writer::{Checkpoints, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Borrower, BufferHolder, Pool, SubscriberBlock, WeakPool};
use crate::queue::ring_doorbell;
use crate::sys::sync::Ordering;
use crate::sys::{EventFd, Mapping, Ready, SharedFile, Socket};
use crate::tuning::{TOPIC_RECLAIM, TOPIC_RETRY};
use crate::wire::hello::Status;
use crate::wire::record::Span;
use crate::wire::topic::{BLOCKS, GROUP, Layout, Offer, Part, Seat, block, state, word};

/// What keeps a publisher waiting: a word of one subscriber's block has yet to reach a value.
pub(super) struct Laggard {
    pub(super) block: SubscriberBlock,
    word: usize,
    target: u64,
}

impl Laggard {
    pub(super) fn has_caught_up(&self) -> bool {
        self.block.progress(self.word) >= self.target
    }
}

/// The lossless subscriber that is furthest behind in this word of its block, and how far it has come.
fn slowest(subscriptions: &Subscriptions, word: usize) -> Option<(u64, &SubscriberBlock)> {
    let blocks = subscriptions.values().filter(|one| one.is_lossless()).map(Subscription::block);
    blocks.map(|block| (block.progress(word), block)).min_by_key(|&(progress, _)| progress)
}

/// A log, as its publisher made it.
pub(super) struct Log {
    pub(super) file: SharedFile,
    pub(super) mapping: Mapping,
    pub(super) layout: Layout,
    pub(super) publisher: u64,
}

pub(super) struct Audience {
    meeting: Meeting,
    log: Log,
    subscriptions: Subscriptions,
    checkpoints: Checkpoints,
    /// Every lossless subscriber is known to have come to this position.
    read_until: u64,
    loans: Loans,
    /// The bytes that have been lent since subscribers were last asked what they have passed.
    lent_since_sweep: usize,
    /// Fast sends may take a buffer out of the history even after the next `reclaim`.
    expects_sends: bool,
    /// Who has each block, or had it last. A pool that is owed a loan still reads the block.
    blocks: Vec<Weak<Borrower>>,
    /// An eventfd for each group of blocks.
    wakers: Vec<EventFd>,
    /// For copies of messages that are too long for a record, and whether that was used lately.
    spill: Option<(Pool, bool)>,
    /// Why a subscriber could not be met. It is kept until `open` has looked at it.
    refusal: Option<Error>,
    /// Until `open` is over: the sockets of subscribers that expect another type.
    refusers: Option<Vec<Subscription>>,
}

impl Audience {
    /// Calls all subscribers that are there.
    pub(super) fn new(meeting: Meeting, log: Log) -> Result<Self> {
        let history = meeting.local().options().history;
        let mut audience = Self {
            meeting,
            loans: Loans::new(log.mapping.clone(), history),
            log,
            subscriptions: Subscriptions::new(),
            checkpoints: Checkpoints::new(),
            read_until: 0,
            lent_since_sweep: 0,
            expects_sends: false,
            blocks: Vec::new(),
            wakers: Vec::new(),
            spill: None,
            refusal: None,
            refusers: Some(Vec::new()),
        };
        audience.call()?;
        Ok(audience)
    }

    fn call(&mut self) -> Result<()> {
        let mut found = Vec::new();
        let called = self.meeting.call(|seat, socket| found.push((seat, socket)));
        for (seat, socket) in found {
            match socket {
                Ok(socket) => self.admit(seat, Arc::new(socket), Initiator::Publisher)?,
                Err(error) => self.refusal = Some(error),
            }
        }
        called
    }

    fn free_block(&mut self) -> Result<(usize, SubscriberBlock)> {
        let used = self.blocks.iter().position(|borrower| borrower.strong_count() == 0);
        let index = used.unwrap_or(self.blocks.len());
        if index == BLOCKS {
            let text = "too many former subscribers still hold messages; have them drop those";
            return Err(Error::new(ErrorKind::LimitReached, text));
        }
        if self.wakers.len() == index / GROUP {
            self.wakers.push(EventFd::new()?);
        }
        let block = SubscriberBlock::new(self.log.mapping.clone(), self.log.layout.block(index));
        if used.is_some() {
            block.clear();
        } else {
            self.blocks.push(Weak::new());
            self.log.mapping.store(word::BLOCKS_USED, index as u64 + 1, Ordering::Relaxed);
        }
        Ok((index, block))
    }

    /// The position at which a new subscriber starts, and the first message that it is to get.
    fn start(&self, initiator: Initiator) -> (u64, u64) {
        let (log, oldest) = (&self.log.mapping, self.checkpoints.oldest());
        if initiator == Initiator::Publisher {
            // It was there before the first message. If a full backlog has delayed the call, it is
            // lossy, and counts what has been overwritten as missed.
            return (oldest.position, 1);
        }
        let history = self.meeting.local().options().history as u64;
        let first = log.load(word::SENT).saturating_sub(history).saturating_add(1);
        (self.checkpoints.before(first), first.max(oldest.number))
    }

    fn admit(&mut self, seat: Seat, socket: Arc<Socket>, initiator: Initiator) -> Result<()> {
        let (index, block) = self.free_block()?;
        let (position, first) = self.start(initiator);
        let pid = socket.credentials()?.pid.unwrap_or(0);
        let token = self.meeting.watch(&socket)?;
        for (word, value) in [
            (block::POSITION, position),
            (block::NEXT, first),
            (block::PID, pid.into()),
            (block::SEAT, seat.encode()),
            (block::STATE, state::OPEN),
        ] {
            // Relaxed: the hello publishes these.
            block.store(word, value, Ordering::Relaxed);
        }
        self.read_until = self.read_until.min(position);
        self.loans.handle_arrival();
        let one = Subscription::new(seat, (index, block), socket, initiator);
        self.blocks[index] = Arc::downgrade(one.borrower());
        self.subscriptions.insert(token, one);
        self.send_owed(token).inspect_err(|_| self.remove(token, ErrorKind::Closed.into()))
    }

    /// Sends a subscriber its hello and the chunks that it lacks, as far as that can be done now.
    fn send_owed(&mut self, token: u64) -> Result<()> {
        let Some(one) = self.subscriptions.get_mut(&token) else { return Ok(()) };
        let (Log { file, layout, publisher, .. }, lacking) = (&self.log, self.loans.lacking(one));
        let (block, layout, publisher) = (one.index(), *layout, *publisher);
        let offer = Offer { block, layout, chunks: lacking.len(), publisher };
        let files = [file.descriptor(), self.wakers[block / GROUP].descriptor()];
        one.offer(self.meeting.local(), offer, files)?;
        let mut is_done = one.is_offered();
        if one.take_wish_for_chunks() && one.block().is_open() {
            for (chunk, buffer) in lacking {
                is_done &= one.send_chunk(chunk, buffer).unwrap_or(false);
            }
            // It may sleep for the chunk of a buffer that has been given up since it asked.
            if !one.is_lossless()
                && self.log.mapping.load(word::LOAN_FLOOR) > one.block().load(block::NEXT)
            {
                self.wakers[block / GROUP].signal();
            }
        }
        if !is_done {
            one.wish_for_chunks();
            self.meeting.serve_within(TOPIC_RETRY);
        }
        Ok(())
    }

    fn send_all_owed(&mut self) {
        for token in self.subscriptions.keys().copied().collect::<Vec<_>>() {
            if self.send_owed(token).is_err() {
                self.meeting.serve_within(TOPIC_RETRY);
            }
        }
    }

    /// Forgets a subscriber that has hung up, or that has never read the log.
    fn remove(&mut self, token: u64, cause: Error) {
        let Some(one) = self.subscriptions.remove(&token) else { return };
        self.meeting.unwatch(one.socket());
        one.block().store(block::STATE, state::FREE, Ordering::Relaxed);
        self.loans.forget(&one);
        match (cause.kind(), &mut self.refusers) {
            (ErrorKind::PeerDied | ErrorKind::Closed, _) => return,
            (ErrorKind::TypeMismatch, Some(refusers)) => refusers.push(one),
            (ErrorKind::TypeMismatch, None) => _ = ring_doorbell(one.socket()),
            _ => {}
        }
        self.refusal = Some(cause);
    }

    /// Returns whether there were any.
    fn handle_events(&mut self) -> bool {
        let events = self.meeting.events();
        events.iter().for_each(|&event| self.handle_event(event));
        !events.is_empty()
    }

    fn handle_event(&mut self, Ready { token, has_hung_up }: Ready) {
        let Some(one) = self.subscriptions.get_mut(&token) else { return };
        match one.read(self.meeting.local()) {
            // Only a subscriber that has not taken the log up can be dropped before it hangs up.
            Err(cause) if !one.has_answered() || cause.kind() == ErrorKind::TypeMismatch => {
                self.remove(token, cause);
            }
            _ if has_hung_up => self.remove(token, ErrorKind::PeerDied.into()),
            _ => _ = self.send_owed(token),
        }
    }

    /// Whether a lossless subscriber has yet to be sent the log, which would then not outlive this
    /// process for it.
    pub(super) fn owes_lossless_call(&mut self) -> Result<bool> {
        let is_owed = |this: &Self| {
            this.meeting.uncalled().iter().any(|seat| seat.part == Part::Lossless)
                || this.subscriptions.values().any(|one| one.is_lossless() && !one.is_offered())
        };
        if is_owed(self) {
            self.call()?;
            self.send_all_owed();
        }
        Ok(is_owed(self))
    }

    pub(super) fn has_all_answers(&self) -> bool {
        self.subscriptions.values().all(Subscription::has_answered)
    }

    /// Fails if some subscriber has refused and none has agreed. Otherwise the publisher stays, and
    /// tells that to those who expect another type.
    pub(super) fn finish_opening(&mut self) -> Result<()> {
        let refusers = self.refusers.take().unwrap_or_default();
        match self.refusal.take() {
            Some(refusal) if self.count() == 0 => return Err(refusal),
            _ => refusers.iter().for_each(|one| _ = ring_doorbell(one.socket())),
        }
        Ok(())
    }

    /// How many subscribe. One whose call has crossed the publisher's has two blocks for a moment.
    pub(super) fn count(&self) -> usize {
        let open = self.subscriptions.values().filter(|it| it.is_offered() && it.block().is_open());
        open.map(Subscription::seat).collect::<BTreeSet<_>>().len()
    }

    /// Room for a record, or the subscriber that has to read on first.
    pub(super) fn claim(
        &mut self,
        writer: &mut Writer,
        len: usize,
    ) -> Result<Span, Option<Laggard>> {
        let (mut laggard, mut has_looked) = (None, false);
        let has_read = |target| {
            if target > self.read_until && !std::mem::replace(&mut has_looked, true) {
                let slowest = slowest(&self.subscriptions, block::POSITION);
                self.read_until = slowest.map_or(u64::MAX, |(position, _)| position);
                laggard = slowest.map(|(_, block)| (block, target));
            }
            laggard = laggard.map(|(block, _)| (block, target));
            target <= self.read_until
        };
        let span = writer.claim(len, &mut self.checkpoints, has_read);
        let word = block::POSITION;
        let laggard = laggard.map(|(block, target)| Laggard { block: block.clone(), word, target });
        // A loan's record has been given up, so nobody can come to pin its buffer any more.
        self.loans.age();
        self.loans.release(self.checkpoints.oldest().number, &self.subscriptions);
        if self.loans.is_history_awaited() {
            // This claim may never be committed, and the next send has to tell the pool all the same.
            writer.forget_room();
        }
        span.ok_or(laggard)
    }

    /// Makes room for a loan of `len` bytes, or names the subscriber that has to read on first.
    pub(super) fn make_room_for_loan(&mut self, len: usize) -> Result<(), Laggard> {
        if self.lent_since_sweep >= self.log.layout.ring_size() {
            self.release_passed();
        }
        self.loans.age();
        let limit = self.meeting.local().options().max_lent_bytes.saturating_sub(len);
        let Some(target) = self.loans.floor_for(limit) else { return Ok(()) };
        // Somewhat more is released than is needed, so that the next sends need not look.
        let wanted = self.loans.floor_for(limit / 8 * 7).unwrap_or(target);
        let slowest = slowest(&self.subscriptions, block::NEXT);
        self.loans.release(slowest.map_or(wanted, |it| it.0.min(wanted)), &self.subscriptions);
        match slowest.filter(|&(next, _)| next < target) {
            Some((_, block)) => Err(Laggard { block: block.clone(), word: block::NEXT, target }),
            None => Ok(()),
        }
    }

    /// Gives up the buffers that all subscribers have passed.
    fn release_passed(&mut self) {
        self.lent_since_sweep = 0;
        self.loans.age();
        if self.loans.has_aged() {
            let next = self.subscriptions.values().map(|one| one.block().progress(block::NEXT));
            self.loans.release(next.min().unwrap_or(u64::MAX), &self.subscriptions);
        }
    }

    /// The log's buffers and its subscribers, for a send that lends `len` bytes.
    pub(super) fn lending(&mut self, len: usize) -> (&mut Loans, &mut Subscriptions) {
        self.lent_since_sweep = self.lent_since_sweep.saturating_add(len);
        self.meeting.serve_within(TOPIC_RECLAIM);
        (&mut self.loans, &mut self.subscriptions)
    }

    /// Follows a slow send. Returns whether a pool may be waiting for the history to move on.
    pub(super) fn handle_send(&mut self) -> bool {
        self.loans.age();
        if self.loans.has_aged() {
            self.meeting.serve_within(TOPIC_RECLAIM);
        }
        self.expect_fast_sends();
        self.loans.is_history_awaited()
    }

    /// Fast sends may follow until maintenance is due, and they do not notice that a buffer leaves
    /// the history. So the timer has to look after the last of them.
    pub(super) fn expect_fast_sends(&mut self) {
        if self.loans.has_history() {
            self.expects_sends = true;
            self.meeting.serve_within(TOPIC_RECLAIM);
        }
    }

    pub(super) fn spill_pool(&mut self) -> Result<Pool> {
        let pool = self.spill.take().map_or_else(Pool::plain, |(pool, _)| Ok(pool))?;
        self.meeting.serve_within(TOPIC_RECLAIM);
        Ok(self.spill.insert((pool, true)).0.clone())
    }

    /// Gives memory back after a burst, and looks again later if subscribers still hold some.
    fn reclaim(&mut self) {
        self.release_passed();
        let mut has_more = std::mem::take(&mut self.expects_sends) || self.loans.has_aged();
        if let Some((pool, was_used)) = &mut self.spill {
            let was_used = std::mem::take(was_used);
            let is_held = pool.stats().buffers() > self.loans.count_in_history(&pool.downgrade());
            if !was_used {
                pool.trim();
            }
            has_more |= was_used || is_held;
        }
        if has_more {
            self.meeting.serve_within(TOPIC_RECLAIM);
        }
    }

    /// Wakes the groups of subscribers in which one has announced a sleep.
    #[cold]
    pub(super) fn wake_sleepers(&self) {
        // Relaxed: a subscriber whose bit this clears is woken, and so sets it again afterwards.
        let groups = self.log.mapping.swap(word::SLEEPERS, 0, Ordering::Relaxed);
        let wakers = self.wakers.iter().enumerate().filter(|(group, _)| groups >> group & 1 == 1);
        wakers.for_each(|(_, waker)| waker.signal());
    }

    /// Leaves the subscribers all that they need to read the rest without this publisher.
    pub(super) fn close(&mut self) {
        self.serve();
        // A backlog that was full may have room by now, and there is no later try.
        let _ = self.call();
        self.subscriptions.values_mut().for_each(Subscription::wish_for_chunks);
        self.send_all_owed();
        self.loans.close(&self.subscriptions);
        self.log.mapping.store(word::CLOSED, 1, Ordering::Release); // SYNC: topic-close
        // A pool may keep the sockets open, so no hang-up can be relied on to wake anyone.
        self.wakers.iter().for_each(EventFd::signal);
        for one in std::mem::take(&mut self.subscriptions).values() {
            self.loans.forget(one);
        }
    }
}

impl Peers for Audience {
    fn meeting(&self) -> &Meeting {
        &self.meeting
    }

    fn serve(&mut self) -> bool {
        // Those that have left free their blocks first.
        let mut has_changed = self.handle_events();
        let mut has_admitted = false;
        while let Some(caller) = self.meeting.next_caller() {
            // One that is turned away has been told why, and does not concern this publisher.
            let Ok((socket, peer)) = caller.map(|caller| caller.into_parts()) else { continue };
            let Ok(seat) = Seat::of_subscriber(&peer.hello) else { continue };
            if self.admit(seat, socket.clone(), Initiator::Subscriber).is_err() {
                self.meeting.local().refuse(&socket, Status::Exhausted);
            }
            has_admitted = true;
        }
        if has_admitted {
            // A caller may have hung up while it waited.
            self.handle_events();
            has_changed = true;
        }
        if self.meeting.take_timer() {
            // A subscriber counts from its offer on, and may send nothing in reply to that.
            has_changed |= !self.meeting.uncalled().is_empty()
                || !self.subscriptions.values().all(Subscription::is_offered);
            // A seat that cannot be called now stays for the next time.
            let _ = self.call();
            self.send_all_owed();
            self.reclaim();
        }
        has_changed
    }
}

impl BufferHolder for Shared<Audience> {
    fn release_unneeded(&self) {
        self.lock().release_passed();
    }

    fn release_oldest(&self, pool: &WeakPool) -> bool {
        let Audience { loans, subscriptions, .. } = &mut *self.lock();
        loans.release_oldest(pool, subscriptions)
    }
}

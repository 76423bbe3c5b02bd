//! All of a subscriber's feeds: which of them has the next message, and sleeping on them all.

use std::collections::VecDeque;
use std::time::Duration;

use super::feed::{Allowance, End, Feed, Head};
use super::meeting::{Meeting, TopicName};
use super::member::Member;
use super::publishers::Publishers;
use super::reader::Record;
use super::{Delivery, Event, PublisherId};
use crate::channel::Message;
use crate::config::Options;
use crate::connection::Served;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::process::Creator;
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Deadline, Descriptor};
use crate::tuning::MAX_RECORD;
use crate::wait::{Backoff, Waitable};
use crate::wire::topic::Part;

pub(super) struct Feeds {
    feeds: Vec<Feed>,
    /// There is one feed, which is lossless and gave the last message, and nothing else is pending.
    is_simple: bool,
    member: Member<Publishers>,
    backoff: Backoff,
    allowance: Allowance,
    /// The feed that is asked first.
    turn: usize,
    last: Option<PublisherId>,
    /// What was missed of feeds that have ended.
    missed: u64,
    /// Comings and goings that have not been received. `None` unless the user has asked for them.
    events: Option<VecDeque<Event>>,
    /// An error that the next receive is to give.
    error: Option<Error>,
    /// The last attempt found no memory or descriptor for its message. No event ends that.
    is_short_of_resources: bool,
}

impl Feeds {
    pub(super) fn open(name: &str, delivery: Delivery, options: &Options) -> Result<Self> {
        let part = if delivery == Delivery::Every { Part::Lossless } else { Part::Lossy };
        let meeting = Meeting::join(TopicName::new(name)?, part, options)?;
        Ok(Self {
            feeds: Vec::new(),
            is_simple: false,
            member: Member::new(Publishers::new(meeting, delivery)?, options)?,
            backoff: Backoff::new(options.spin),
            allowance: Allowance::of(options),
            turn: 0,
            last: None,
            missed: 0,
            events: None,
            error: None,
            is_short_of_resources: false,
        })
    }

    #[inline(always)]
    pub(super) fn creator(&self) -> Creator {
        self.member.creator()
    }

    /// The only feed and its next record, if that is a whole message. If there is time to wait, it
    /// may also be one that comes in a moment.
    #[inline(always)]
    pub(super) fn whole(&mut self, timeout: Duration) -> Option<(&mut Feed, Record)> {
        if !self.is_simple
            || self.member.creator().is_forked()
            || self.member.has_changed()
            || !self.member.has_thread() && self.member.is_maintenance_due()
        {
            return None;
        }
        let feed = self.feeds.first_mut()?;
        if let Some(record) = feed.reader().whole() {
            return Some((feed, record));
        }
        if timeout.is_zero() || feed.reader().has_header() {
            return None;
        }
        self.backoff.pause_in_flood(feed.reader().next_number());
        self.backoff.spin_briefly(1, || feed.reader().poll());
        feed.reader().whole().map(|record| (feed, record))
    }

    /// Takes note of publishers that have come, or have hung up.
    fn update(&mut self) {
        let news = self.member.look().take_news();
        self.is_simple &= news.arrivals.is_empty();
        self.missed = self.missed.saturating_add(news.missed);
        for feed in news.arrivals {
            let origin = feed.origin();
            self.events
                .iter_mut()
                .for_each(|it| it.push_back(Event::Joined(origin.id, origin.credentials)));
            self.feeds.push(feed);
        }
        for feed in self.feeds.iter_mut().filter(|it| news.hang_ups.contains(&it.origin().token)) {
            feed.handle_hang_up();
        }
        // A publisher that disagrees is no concern of a subscriber that has others.
        let refusal = news.refusal.filter(|_| self.feeds.is_empty());
        self.error = self.error.take().or(news.failure).or(refusal);
        self.is_simple &= self.error.is_none();
    }

    /// One attempt of the wait for answers to the subscriber's calls.
    pub(super) fn poll_answers(&mut self) -> Option<()> {
        (self.member.look().unanswered() == 0).then_some(())
    }

    /// Fails if a publisher could not be met for want of resources, or if none agrees.
    pub(super) fn finish_opening(&mut self) -> Result<()> {
        self.update();
        self.error.take().map_or(Ok(()), Err)
    }

    fn maintain(&mut self) {
        if self.member.maintain() {
            for feed in &mut self.feeds {
                feed.publish();
                if feed.take_needless_watch() {
                    self.member.unwatch(feed.waker());
                }
            }
        }
        if self.member.has_changed() {
            self.update();
        }
    }

    fn remove(&mut self, index: usize, end: End) {
        let feed = self.feeds.remove(index);
        let origin = feed.origin();
        self.is_simple = false;
        self.missed = self.missed.saturating_add(feed.reader().missed());
        // Other processes have the same eventfd, so closing it would not end the watch.
        self.member.unwatch(feed.waker());
        let event = if end == End::Closed { Event::Left } else { Event::Died };
        self.events.iter_mut().for_each(|events| events.push_back(event(origin.id)));
        drop(feed);
        if self.member.shared().lock().remove(origin.token) {
            self.member.shared().serve();
        }
    }

    /// The next message and the index of its feed. Feeds take turns, and those that have ended go.
    pub(super) fn find(&mut self) -> Result<Option<(usize, Head)>> {
        self.maintain();
        self.is_short_of_resources = false;
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        for _ in 0..self.feeds.len() {
            let index = if self.turn < self.feeds.len() { self.turn } else { 0 };
            let feed = &mut self.feeds[index];
            // This is read first, so that all that the publisher sent before it went is found.
            let departure = feed.departure();
            self.turn = index;
            match (feed.head(self.allowance), departure) {
                (Ok(Some(head)), _) => return Ok(Some((index, head))),
                (Ok(None), Some(end)) if !feed.reader().has_record() => self.remove(index, end),
                (Ok(None), _) => self.turn += 1,
                (Err(error), _) => return Err(self.handle_error(index, error)),
            }
        }
        Ok(None)
    }

    fn handle_error(&mut self, index: usize, error: Error) -> Error {
        self.is_short_of_resources = error.kind() == ErrorKind::LimitReached;
        match error.kind() {
            ErrorKind::Corrupt => self.remove(index, End::Died),
            _ => self.turn = index + 1,
        }
        error
    }

    /// Notes that a feed gives the next message.
    fn choose(&mut self, index: usize) -> &mut Feed {
        let is_alone = self.feeds.len() == 1 && self.events.is_none();
        let feed = &mut self.feeds[index];
        self.is_simple =
            is_alone && !feed.reader().is_lossy() && self.allowance.max_message() >= MAX_RECORD;
        (self.turn, self.last) = (index + 1, Some(feed.origin().id));
        feed
    }

    /// The feed and the record of a message that has been found, if it can be read in place.
    pub(super) fn in_place(&mut self, index: usize, head: &Head) -> Option<(usize, Record)> {
        let record = self.feeds[index].in_place(head)?;
        self.choose(index);
        Some((index, record))
    }

    pub(super) fn feed(&mut self, index: usize) -> &mut Feed {
        &mut self.feeds[index]
    }

    /// Takes a message that has been found. `None` if it has been lost meanwhile.
    pub(super) fn take(&mut self, index: usize, head: Head) -> Result<Option<Message>> {
        let taken = self.feeds[index].take(head, self.allowance);
        let message = taken.map_err(|error| self.handle_error(index, error))?;
        Ok(message.inspect(|_| _ = self.choose(index)))
    }

    /// From now on, comings and goings are not kept.
    pub(super) fn ignore_events(&mut self) {
        self.events = None;
    }

    /// From now on they are kept, and the publishers that are there count as having just come.
    pub(super) fn next_event(&mut self) -> Result<Option<Event>> {
        if self.events.is_none() {
            let origins = self.feeds.iter().map(Feed::origin);
            self.events = Some(origins.map(|it| Event::Joined(it.id, it.credentials)).collect());
            self.is_simple = false;
        }
        loop {
            if let found @ Some(_) = self.events.as_mut().and_then(VecDeque::pop_front) {
                return Ok(found);
            }
            let found = self.find()?;
            if self.has_pending_event() {
                continue;
            }
            let Some((index, head)) = found else { return Ok(None) };
            let id = self.feeds[index].origin().id;
            if let Some(message) = self.take(index, head)? {
                return Ok(Some(Event::Message(id, message)));
            }
        }
    }

    fn has_pending_event(&self) -> bool {
        self.events.as_ref().is_some_and(|events| !events.is_empty())
    }

    /// Whether the next receive has a message, an event or an error.
    pub(super) fn has_item(&mut self) -> bool {
        match self.find() {
            Ok(found) => found.is_some() || self.has_pending_event(),
            Err(error) => {
                (self.error, self.is_simple) = (Some(error), false);
                true
            }
        }
    }

    pub(super) fn last(&self) -> Option<PublisherId> {
        self.last
    }

    pub(super) fn missed(&self) -> u64 {
        self.feeds.iter().fold(self.missed, |sum, feed| sum.saturating_add(feed.reader().missed()))
    }

    /// How many publishers have been met, and have not gone.
    pub(super) fn publishers(&mut self) -> usize {
        self.member.shared().serve();
        self.update();
        self.feeds.iter().filter(|feed| feed.departure().is_none()).count()
    }

    pub(super) fn unanswered(&self) -> usize {
        self.member.shared().serve();
        self.member.shared().lock().unanswered()
    }

    /// Puts the wakers into the poll set. Each is readable for ever once it has been signalled, so
    /// the events that adding them causes are taken in at once.
    fn watch_all(&mut self) -> Result<()> {
        if self.feeds.iter().all(Feed::is_watched) {
            return Ok(());
        }
        for feed in self.feeds.iter_mut().filter(|feed| !feed.is_watched()) {
            self.member.watch(feed.waker())?;
            feed.note_watch();
        }
        self.member.wait_for_events(Deadline::Now)
    }
}

impl Waitable for Feeds {
    #[inline]
    fn is_ready(&self) -> bool {
        self.member.has_changed()
            || self.error.is_some()
            || self.has_pending_event()
            || self.feeds.iter().any(Feed::is_ready)
    }

    fn arm(&mut self) -> Deadline {
        if self.is_short_of_resources {
            return Deadline::retry();
        }
        // A waker that the poll set has no room for is made up for by looking from time to time.
        let until = if self.watch_all().is_ok() { Deadline::Never } else { Deadline::retry() };
        self.feeds.iter_mut().filter(|feed| feed.is_watched()).for_each(Feed::announce_sleep);
        fence(Ordering::SeqCst); // SYNC: topic-sleep
        if self.is_ready() { Deadline::Now } else { until }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        Some(self.member.descriptor())
    }

    fn wait_for_events(&mut self, until: Deadline) -> Result<()> {
        self.member.wait_for_events(until)
    }

    fn backoff(&mut self) -> Option<&mut Backoff> {
        // With no feed, only the thread or the kernel can end the wait, and they need the core.
        (!self.feeds.is_empty()).then_some(&mut self.backoff)
    }

    fn queues(&self) -> usize {
        self.feeds.len()
    }
}

//! A subscriber's publishers: meeting them, and noticing that they have gone.
//!
//! All of it is behind the subscriber's lock. What the subscriber has to act on waits here until it
//! next looks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use super::feed::{Feed, Origin};
use super::meeting::Meeting;
use super::member::Peers;
use super::pins::Lender;
use super::{Delivery, PublisherId};
use crate::connection::{PeerHello, is_shortage, shapes};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::SubscriberBlock;
use crate::memory::foreign::ForeignMapping;
use crate::sys::PerProcess;
use crate::sys::sync::{self, Ordering};
use crate::sys::{Deadline, Descriptor, MODEL, Protection, Ready, Received, SharedFile, Socket};
use crate::tuning::{MAX_FEEDS, REMEMBERED_PUBLISHERS, TOPIC_RETRY};
use crate::wire::topic::{BLOCK_LEN, Offer, Seat, block, state};

/// What a subscriber has not yet taken note of.
#[derive(Default)]
pub(super) struct News {
    pub(super) arrivals: Vec<Feed>,
    /// The tokens of publishers that have hung up.
    pub(super) hang_ups: Vec<u64>,
    /// Messages of publishers that came and went unnoticed, and whose logs have been dropped.
    pub(super) missed: u64,
    /// Why a publisher was not met, if that is a limit of either side.
    pub(super) failure: Option<Error>,
    /// Why a publisher was not met, if the two disagree.
    pub(super) refusal: Option<Error>,
}

struct Connected {
    lender: sync::Arc<Lender>,
    /// How many chunks its history needs, until those have come.
    awaited_chunks: u64,
}

struct Dial {
    seat: Seat,
    socket: Arc<Socket>,
    /// An answer that has been read, and whose log could not be taken up yet.
    answer: Option<PeerHello>,
}

pub(super) struct Publishers {
    meeting: Meeting,
    delivery: Delivery,
    /// Calls that have not been answered, by their tokens.
    calls: BTreeMap<u64, Dial>,
    /// Until then, a publisher that hangs up on a call is called again only by the timer.
    next_redial: Deadline,
    /// A caller whose log could not be taken up yet. Later callers stay in the backlog.
    postponed: Option<(Arc<Socket>, PeerHello)>,
    /// A lack of descriptors or memory has been reported, and no log has been taken up since.
    is_short: bool,
    connected: BTreeMap<u64, Connected>,
    /// Publishers of another type, which write a byte if they stay in the topic all the same.
    refused: BTreeMap<u64, (Arc<Socket>, Error)>,
    /// The publishers that were met last, so that a second connection to one is closed.
    known: VecDeque<u64>,
    news: News,
}

/// Maps a log, unless another subscriber of this process has. At one address, they share the
/// processor's translations and first-level cache lines.
fn map_log(file: &Descriptor, key: (u32, u64)) -> Result<Arc<ForeignMapping>> {
    /// By the publisher's user and id.
    type Logs = BTreeMap<(u32, u64), Weak<ForeignMapping>>;
    static LOGS: PerProcess<Mutex<Logs>> = PerProcess::new();
    let map = || {
        let mapping = SharedFile::map_from_peer(file, Protection::ReadWrite)?;
        Ok(Arc::new(ForeignMapping::new(mapping)))
    };
    if MODEL {
        return map();
    }
    let mut logs = LOGS.get().lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(log) = logs.get(&key).and_then(Weak::upgrade) {
        return Ok(log);
    }
    logs.retain(|_, log| log.strong_count() > 0);
    map().inspect(|log| _ = logs.insert(key, Arc::downgrade(log)))
}

impl Publishers {
    /// Calls all publishers that are there.
    pub(super) fn new(meeting: Meeting, delivery: Delivery) -> Result<Self> {
        let (calls, connected, refused, known, news) = Default::default();
        let mut publishers = Self {
            meeting,
            delivery,
            calls,
            connected,
            refused,
            known,
            news,
            next_redial: Deadline::Now,
            postponed: None,
            is_short: false,
        };
        publishers.call()?;
        Ok(publishers)
    }

    fn call(&mut self) -> Result<()> {
        let hello = self.meeting.seat().introduce(self.meeting.local().hello()).encode();
        let mut found = Vec::new();
        // The hello goes out at once, since a publisher keeps only so many silent callers. A new
        // socket has room, and a hang-up is read in place of the answer.
        let mut called = self.meeting.call(|seat, socket| {
            found.push((seat, socket.map(|socket| (socket.send(&hello, &[]), socket))));
        });
        for (seat, dialed) in found {
            match dialed {
                Ok((sent, socket)) => match sent.and_then(|_| self.meeting.watch(&socket)) {
                    Ok(token) => {
                        let call = Dial { seat, socket: Arc::new(socket), answer: None };
                        self.calls.insert(token, call);
                    }
                    Err(error) => {
                        self.meeting.call_again(seat);
                        called = Err(error);
                    }
                },
                Err(error) => self.note(error),
            }
        }
        called
    }

    /// A live publisher hangs up on a call if it has too many silent callers. A dead one's seat is
    /// found empty.
    fn redial(&mut self, seat: Seat) {
        self.meeting.call_again(seat);
        if self.next_redial.has_passed() {
            self.next_redial = Deadline::after(Duration::from_nanos(TOPIC_RETRY));
            // A seat that cannot be called now stays for the timer.
            let _ = self.call();
        }
    }

    /// Reports a lack of descriptors or memory once. No event tells when that is over.
    fn retry_after(&mut self, shortage: Error) {
        if !std::mem::replace(&mut self.is_short, true) {
            self.note(shortage);
        }
        self.meeting.serve_within(TOPIC_RETRY);
    }

    fn note(&mut self, error: Error) {
        match error.kind() {
            ErrorKind::PeerDied | ErrorKind::Corrupt => {}
            ErrorKind::LimitReached | ErrorKind::System => self.news.failure = Some(error),
            _ => self.news.refusal = Some(error),
        }
    }

    pub(super) fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// How many publishers have not answered, or have yet to send what their history needs.
    pub(super) fn unanswered(&self) -> usize {
        // A receive may have taken the chunks off the socket, which then has no event for them.
        let incomplete = self.connected.values().filter(|one| {
            one.awaited_chunks > 0 && one.awaited_chunks > one.lender.chunks_received()
        });
        self.calls.len() + self.meeting.uncalled().len() + incomplete.count()
    }

    /// Forgets a publisher whose feed has ended. Returns whether callers may have waited for that.
    pub(super) fn remove(&mut self, token: u64) -> bool {
        let was_full = self.connected.len() >= MAX_FEEDS;
        if let Some(one) = self.connected.remove(&token) {
            self.meeting.unwatch(one.lender.socket());
        }
        was_full
    }

    /// Whether another publisher can be taken up. Those that are gone fill the room only if the
    /// subscriber does not receive. A lossy one then loses the oldest, and a lossless one leaves
    /// further callers in its backlog.
    fn make_room(&mut self) -> bool {
        if self.connected.len() >= MAX_FEEDS && self.delivery != Delivery::Every {
            let News { arrivals, hang_ups, missed, .. } = &mut self.news;
            let is_gone =
                |feed: &Feed| feed.departure().is_some() || hang_ups.contains(&feed.origin().token);
            if let Some(index) = arrivals.iter().position(is_gone) {
                let feed = arrivals.remove(index);
                hang_ups.retain(|&token| token != feed.origin().token);
                *missed = missed.saturating_add(feed.reader().backlog());
                self.remove(feed.origin().token);
            }
        }
        self.connected.len() < MAX_FEEDS
    }

    /// Takes up a log. After a lack of descriptors or memory, the hello is whole for another try.
    fn take_up(&mut self, socket: &Arc<Socket>, peer: &mut PeerHello) -> Result<()> {
        let offer = Offer::decode(&peer.hello)?;
        let [file, _waker] = &peer.descriptors[..] else {
            return Err(Error::corrupt("a hello without a log"));
        };
        if self.known.contains(&offer.publisher) {
            return Err(ErrorKind::PeerDied.into());
        }
        let credentials = socket.credentials()?;
        let log = map_log(file, (credentials.uid, offer.publisher))?;
        if log.len() < offer.layout.shape() + 8 {
            return Err(Error::corrupt("a log that is too small for its ring"));
        }
        let block = SubscriberBlock::new((**log).clone(), offer.layout.block(offer.block));
        self.check_type(&block, offer).inspect_err(|_| self.known.push_back(offer.publisher))?;
        let token = self.meeting.watch(socket)?;
        self.known.push_back(offer.publisher);
        self.is_short = false;
        let (lender, waker) = (Lender::new(block, socket.clone()), peer.descriptors.remove(1));
        let origin = Origin { id: PublisherId(offer.publisher), credentials, token };
        let feed = Feed::new((log, waker), lender.clone(), (offer, origin), self.delivery);
        self.news.arrivals.push(feed.inspect_err(|_| self.meeting.unwatch(socket))?);
        self.connected.insert(token, Connected { lender, awaited_chunks: offer.chunks as u64 });
        Ok(())
    }

    /// If the types differ, this side's shape goes into its block, for the publisher's error.
    fn check_type(&self, block: &SubscriberBlock, offer: Offer) -> Result<()> {
        let Some(ours) = &self.meeting.local().options().shapes else { return Ok(()) };
        let theirs = shapes::read(block.log(), offer.layout.shape())?;
        if theirs.is_empty() {
            return Ok(());
        }
        shapes::compare(ours, &theirs, shapes::Direction::Receiving).inspect_err(|_| {
            if shapes::space(ours) <= BLOCK_LEN - block::PINS {
                shapes::write(block.log(), block.offset(block::PINS), ours);
            }
            // Relaxed: the answer or the hang-up publishes it.
            block.store(block::STATE, state::REFUSED, Ordering::Relaxed);
        })
    }

    /// Takes up the log of a publisher that has called, and tells it how that went.
    fn accept(&mut self, socket: Arc<Socket>, mut peer: PeerHello) {
        let mut outcome = match self.take_up(&socket, &mut peer) {
            Err(error) if is_shortage(&error) => {
                self.postponed = Some((socket, peer));
                return self.retry_after(error);
            }
            outcome => outcome,
        };
        // The log's descriptor is closed before the publisher's `open` returns.
        drop(peer);
        let local = self.meeting.local();
        let answer = || socket.send(&local.hello().encode(), &[]);
        match outcome.as_ref().map_err(Error::kind) {
            // Without the answer, the publisher would take this side's next bytes for nonsense.
            Ok(()) => {
                outcome = answer().map(drop);
                if let Some(feed) = self.news.arrivals.pop_if(|_| outcome.is_err()) {
                    self.remove(feed.origin().token);
                }
            }
            Err(ErrorKind::TypeMismatch) => _ = answer(),
            Err(_) => {}
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::TypeMismatch => {
                if let Ok(token) = self.meeting.watch(&socket) {
                    self.refused.insert(token, (socket, error));
                }
            }
            outcome => outcome.unwrap_or_else(|error| self.note(error)),
        }
    }

    /// Returns whether a call has ended.
    fn read_answers(&mut self) -> bool {
        let mut has_ended = false;
        for (token, mut call) in std::mem::take(&mut self.calls) {
            match self.read_answer(&mut call) {
                Ok(Some(())) => has_ended = true,
                Ok(None) => _ = self.calls.insert(token, call),
                Err(error) if is_shortage(&error) => {
                    self.calls.insert(token, call);
                    self.retry_after(error);
                }
                Err(error) => {
                    has_ended = true;
                    // Reading an answer has taken the socket out of the poll set already.
                    let is_unanswered = call.answer.is_none();
                    if is_unanswered {
                        self.meeting.unwatch(&call.socket);
                    }
                    match error.kind() {
                        ErrorKind::PeerDied if is_unanswered => self.redial(call.seat),
                        _ => self.note(error),
                    }
                }
            }
        }
        has_ended
    }

    /// Takes up the log that answers a call. `None` if that has to wait.
    fn read_answer(&mut self, call: &mut Dial) -> Result<Option<()>> {
        if call.answer.is_none() {
            call.answer = self.meeting.local().read_hello(&call.socket)?;
            call.answer.iter().for_each(|_| self.meeting.unwatch(&call.socket));
        }
        let Some(peer) = &mut call.answer else { return Ok(None) };
        // If that publisher has called too, it did so before it answered, and offered more.
        self.accept_callers();
        if self.postponed.is_some() || self.meeting.has_waiting_callers() {
            self.meeting.serve_within(TOPIC_RETRY);
            return Ok(None);
        }
        self.take_up(&call.socket, peer).map(Some)
    }

    /// Returns whether there was a caller.
    fn accept_callers(&mut self) -> bool {
        let mut has_changed = false;
        if let Some((socket, peer)) = self.postponed.take() {
            self.accept(socket, peer);
            has_changed = self.postponed.is_none();
        }
        while self.postponed.is_none()
            && self.make_room()
            && let Some(caller) = self.meeting.next_caller()
        {
            has_changed = true;
            match caller.map(|caller| caller.into_parts()) {
                Ok((socket, peer)) => self.accept(socket, peer),
                // A stranger has been told why it is turned away, and does not concern this member.
                Err(error) if !error.is_local() => {}
                Err(error) => self.note(error),
            }
        }
        has_changed
    }

    fn handle_event(&mut self, Ready { token, has_hung_up }: Ready) {
        if let Some(one) = self.connected.get_mut(&token) {
            // A failure shows again when a message needs the chunk.
            let is_complete = one.lender.read_notices().map_or(true, |it| it >= one.awaited_chunks);
            if is_complete || has_hung_up {
                one.awaited_chunks = 0;
            }
            if has_hung_up {
                self.meeting.unwatch(one.lender.socket());
                self.news.hang_ups.push(token);
            }
        } else if let Some((socket, error)) = self.refused.remove(&token) {
            self.meeting.unwatch(&socket);
            if let Ok(Received::Bytes(..)) = socket.receive(&mut [0; 64]) {
                self.note(error);
            }
        }
    }
}

impl Peers for Publishers {
    fn meeting(&self) -> &Meeting {
        &self.meeting
    }

    fn serve(&mut self) -> bool {
        let mut has_changed = self.meeting.take_timer();
        if has_changed {
            // A seat that cannot be called now stays for the next time.
            let _ = self.call();
        }
        // A socket that has just been added may have an event already, hence the further rounds.
        loop {
            let events = self.meeting.events();
            events.iter().for_each(|&event| self.handle_event(event));
            let has_met = self.accept_callers() | self.read_answers();
            has_changed |= has_met || !events.is_empty();
            if !has_met {
                break;
            }
        }
        if self.calls.is_empty() {
            self.known.drain(..self.known.len().saturating_sub(REMEMBERED_PUBLISHERS));
        }
        // A shortage can be met with no event, and without the end of a call.
        has_changed || self.news.failure.is_some()
    }
}

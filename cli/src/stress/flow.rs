//! One direction of a connection: what its sender vouches for, and what its receiver checks.
//!
//! A flow opens with a hello, which names the sender and its [`Tally`]. Numbered messages follow,
//! and now and then a mark with their count so far. At the end the receiver holds what it got
//! against the tally: all that was confirmed, and nothing that was not begun.

use fastbox::{Error, ErrorKind, Message};

use super::board::{TALLIES, Tally};
use super::failure::{Kind, fail};
use super::pattern::{DATA_TAGS, Pattern};
use super::worker::Worker;

pub const HELLO: u8 = DATA_TAGS as u8;
/// Its first word is the count. The receiver is to answer.
pub const MARK: u8 = HELLO + 1;
pub const ANSWER: u8 = HELLO + 2;
/// Messages after which a receiver adds its count to the board.
const BATCH: u64 = 1024;

pub fn encode(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn decode<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let Some(words) = bytes.as_chunks::<8>().0.first_chunk::<N>() else {
        fail(Kind::Torn, format_args!("a control message has only {} bytes", bytes.len()))
    };
    words.map(u64::from_le_bytes)
}

#[derive(Clone, Copy)]
pub struct Outflow {
    tally: &'static Tally,
    salt: u64,
}

impl Outflow {
    /// With the hello that has to go first.
    pub fn open(worker: &Worker, salt: u64) -> (Self, Vec<u8>) {
        let index = worker.board.tallies_used.add(1);
        let tally = &worker.board.tallies[index as usize % TALLIES];
        [&tally.begun, &tally.confirmed, &tally.is_closed].iter().for_each(|word| word.set(0));
        (Self { tally, salt }, encode(&[worker.index as u64, worker.life, index, salt]))
    }

    pub fn count(self) -> u64 {
        self.tally.begun.get()
    }

    /// The next message, which may arrive from now on.
    #[inline]
    pub fn begin(self) -> Pattern {
        let number = self.tally.begun.get();
        self.tally.begun.set(number + 1);
        Pattern { salt: self.salt, number }
    }

    /// The first `count` messages have to arrive, whatever becomes of this process.
    #[inline]
    pub fn confirm(self, count: u64) {
        self.tally.confirmed.set(count.max(self.tally.confirmed.get()));
    }

    /// The last message must not arrive after all.
    pub fn withdraw(self) {
        self.tally.begun.set(self.count() - 1);
    }

    pub fn close(self) {
        self.tally.is_closed.set(1);
    }
}

struct Sender {
    index: usize,
    life: u64,
    tally: &'static Tally,
}

pub struct Inflow {
    worker: &'static Worker,
    /// The kind of connection, for reports.
    over: &'static str,
    sender: Option<Sender>,
    next: Pattern,
    /// A message that was skipped. It is lost, unless it comes late.
    missing: Option<u64>,
    /// A lent buffer, which must not change for as long as it is held.
    held: Option<(Pattern, Message)>,
    uncounted_bytes: u64,
}

impl Inflow {
    pub fn new(worker: &'static Worker, over: &'static str) -> Self {
        let next = Pattern { salt: 0, number: 0 };
        Self { worker, over, sender: None, next, missing: None, held: None, uncounted_bytes: 0 }
    }

    #[cold]
    fn fail(&self, kind: Kind, detail: impl std::fmt::Display) -> ! {
        let from =
            self.sender.as_ref().map_or("a peer".into(), |own| format!("worker {}", own.index));
        fail(kind, format_args!("on {} from {from}, {detail}", self.over))
    }

    /// Checks a message. Returns whether it is one to act on: a mark or an answer.
    #[inline]
    pub fn check(&mut self, tag: u8, bytes: &[u8]) -> bool {
        if tag != self.next.tag() || self.sender.is_none() || !self.next.is_in(bytes) {
            return self.check_other(tag, bytes);
        }
        self.next.number += 1;
        self.uncounted_bytes += bytes.len() as u64;
        if self.next.number.is_multiple_of(BATCH) {
            self.worker.slot.messages.add(BATCH);
            self.worker.slot.bytes.add(std::mem::take(&mut self.uncounted_bytes));
        }
        false
    }

    /// Like [`check`](Self::check), and keeps a loan for a second look.
    #[inline]
    pub fn check_owned(&mut self, message: Message) -> Option<Message> {
        let pattern = self.next;
        if self.check(message.tag(), &message) {
            return Some(message);
        }
        if message.is_lent() && self.missing.is_none() && self.next.number > pattern.number {
            self.check_held();
            self.held = Some((pattern, message));
        }
        None
    }

    fn check_held(&mut self) {
        if let Some((pattern, message)) = self.held.take().filter(|held| !held.0.is_in(&held.1)) {
            let (number, damage) = (pattern.number, pattern.describe_damage(&message));
            self.fail(
                Kind::Torn,
                format_args!("lent message {number} changed while held: {damage}"),
            );
        }
    }

    fn check_other(&mut self, tag: u8, bytes: &[u8]) -> bool {
        match (tag, self.sender.is_some()) {
            (HELLO, false) => {
                let [index, life, tally, salt] = decode(bytes);
                let tally = &self.worker.board.tallies[tally as usize % TALLIES];
                (self.sender, self.next.salt) =
                    (Some(Sender { index: index as usize, life, tally }), salt);
            }
            (HELLO, true) => self.fail(Kind::Doubled, "the hello came again"),
            (_, false) => self.fail(Kind::Lost, "the hello never came"),
            (MARK, _) => {
                let [count] = decode(bytes);
                self.check_count(count, count, "a mark");
            }
            (ANSWER, _) => {}
            _ => self.diagnose(tag, bytes),
        }
        matches!(tag, MARK | ANSWER)
    }

    fn diagnose(&mut self, tag: u8, bytes: &[u8]) {
        let due = self.next.number;
        match self.next.recognize(tag, bytes) {
            None => {
                let damage = self.next.describe_damage(bytes);
                self.fail(Kind::Torn, format_args!("message {due} is damaged: {damage}"))
            }
            Some(number) if number > due => {
                self.missing.get_or_insert(due);
                self.next.number = number + 1;
            }
            Some(number) if self.missing.is_some_and(|missing| missing <= number) => {
                self.fail(Kind::Reordered, format_args!("message {number} came after {}", due - 1))
            }
            Some(number) => self.fail(Kind::Doubled, format_args!("message {number} came again")),
        }
    }

    fn check_count(&self, least: u64, most: u64, at: &str) {
        let count = self.next.number;
        if let Some(missing) = self.missing.or((count < least).then_some(count)) {
            self.fail(
                Kind::Lost,
                format_args!("message {missing} of {least} had not come by {at}"),
            );
        }
        if count > most {
            self.fail(
                Kind::Doubled,
                format_args!("{count} messages had come by {at}, of {most} sent"),
            );
        }
    }

    pub fn sender_was_killed(&self) -> bool {
        (self.sender.as_ref())
            .is_some_and(|own| self.worker.board.slots[own.index].life.get() != own.life)
    }

    /// Checks that `error` is the true end of the flow.
    pub fn end(&self, error: &Error) {
        let tally = self.sender.as_ref().map(|sender| sender.tally);
        let is_true = match error.kind() {
            ErrorKind::PeerDied => tally.is_none() || self.sender_was_killed(),
            ErrorKind::Closed => tally.is_none_or(|tally| tally.is_closed.get() == 1),
            _ => false,
        };
        if !is_true {
            self.fail(Kind::Error, format_args!("{:?} came without cause: {error}", error.kind()));
        }
        if let Some(tally) = tally {
            self.check_count(tally.confirmed.get(), tally.begun.get(), "the end");
        }
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        self.check_held();
        self.worker.slot.messages.add(self.next.number % BATCH);
        self.worker.slot.bytes.add(self.uncounted_bytes);
    }
}

//! Checks that the messages of a flow arrive once, in order and whole. A flow is one direction of one
//! connection, with an [`Outflow`] at its sender and an [`Inflow`] at its receiver.
//!
//! The first message is a hello, which names the sender and the shared counters in which it records
//! its sends. Numbered data messages follow, and now and then a mark, which says how many have been
//! sent so far. When the connection ends, the receiver compares its count with the sender's counters:
//! every send that succeeded must have arrived, and none that was not begun.

use fastbox::{Error, ErrorKind, Message};

use super::contents::{Contents, DATA_TAGS};
use super::failure::{Kind, fail};
use super::roster::Member;
use super::shared::FlowCounters;
use super::worker::Worker;

/// The tag of a flow's first message.
pub const HELLO: u8 = DATA_TAGS as u8;
/// The tag of a mark. Its first word is the number of data messages sent before it.
pub const MARK: u8 = HELLO + 1;
/// The tag of the reply to a mark that carried a request.
pub const ANSWER: u8 = HELLO + 2;
/// A receiver updates the shared totals once in so many messages, to keep the check cheap.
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
    counters: &'static FlowCounters,
    salt: u64,
}

impl Outflow {
    /// Opens a flow. Returns it with its hello, which the caller must send first.
    pub fn open(worker: &Worker, salt: u64) -> (Self, Vec<u8>) {
        let index = worker.shared().open_flow();
        let hello = encode(&[worker.index() as u64, worker.generation(), index, salt]);
        (Self { counters: worker.shared().flow(index), salt }, hello)
    }

    /// The number of messages whose send has begun.
    pub fn count(self) -> u64 {
        self.counters.begun.get()
    }

    /// Records that the next send begins, and returns the contents of its message.
    #[inline]
    pub fn begin(self) -> Contents {
        let number = self.counters.begun.get();
        self.counters.begun.set(number + 1);
        Contents { salt: self.salt, number }
    }

    /// Records that the first `count` messages must arrive, even if this process is killed.
    #[inline]
    pub fn confirm(self, count: u64) {
        self.counters.confirmed.set(count.max(self.counters.confirmed.get()));
    }

    /// Records that the last send failed, so that its message must not arrive.
    pub fn cancel_last(self) {
        self.counters.begun.set(self.count() - 1);
    }

    /// Records that the connection is about to be closed, so that the receiver may see `Closed`.
    pub fn close(self) {
        self.counters.is_closed.set(1);
    }
}

/// The sender of a flow, as its hello describes it.
struct Sender {
    member: Member,
    counters: &'static FlowCounters,
}

pub struct Inflow {
    worker: &'static Worker,
    /// The kind of connection, for reports.
    connection: &'static str,
    sender: Option<Sender>,
    /// The data message that should come next.
    next: Contents,
    /// The first message that was skipped. It counts as reordered if it comes later, or else as lost.
    missing: Option<u64>,
    /// The last lent message. It is checked again before it is dropped, since it must not change.
    held: Option<(Contents, Message)>,
    /// The bytes that have not been added to the shared total yet.
    uncounted_bytes: u64,
}

impl Inflow {
    pub fn new(worker: &'static Worker, connection: &'static str) -> Self {
        let next = Contents { salt: 0, number: 0 };
        Self {
            worker,
            connection,
            sender: None,
            next,
            missing: None,
            held: None,
            uncounted_bytes: 0,
        }
    }

    #[cold]
    fn fail(&self, kind: Kind, detail: impl std::fmt::Display) -> ! {
        let from = self
            .sender
            .as_ref()
            .map_or("a peer".into(), |sender| format!("worker {}", sender.member.index));
        fail(kind, format_args!("on {} from {from}, {detail}", self.connection))
    }

    /// Checks a message. Returns whether it is a mark or an answer, which the caller must handle.
    #[inline]
    pub fn check(&mut self, tag: u8, bytes: &[u8]) -> bool {
        if tag != self.next.tag() || self.sender.is_none() || !self.next.matches(bytes) {
            return self.check_other(tag, bytes);
        }
        self.next.number += 1;
        self.uncounted_bytes += bytes.len() as u64;
        if self.next.number.is_multiple_of(BATCH) {
            self.worker.counters().messages.add(BATCH);
            self.worker.counters().bytes.add(std::mem::take(&mut self.uncounted_bytes));
        }
        false
    }

    /// Like [`check`](Self::check), but returns the mark or answer itself. It keeps a lent message,
    /// in order to check it again later.
    #[inline]
    pub fn check_owned(&mut self, message: Message) -> Option<Message> {
        let contents = self.next;
        if self.check(message.tag(), &message) {
            return Some(message);
        }
        if message.is_lent() && self.missing.is_none() && self.next.number > contents.number {
            self.check_held();
            self.held = Some((contents, message));
        }
        None
    }

    fn check_held(&mut self) {
        if let Some((contents, message)) = self.held.take().filter(|held| !held.0.matches(&held.1))
        {
            let (number, damage) = (contents.number, contents.describe_damage(&message));
            self.fail(
                Kind::Torn,
                format_args!("lent message {number} changed while held: {damage}"),
            );
        }
    }

    /// Checks a message that is not the expected data message.
    fn check_other(&mut self, tag: u8, bytes: &[u8]) -> bool {
        match (tag, self.sender.is_some()) {
            (HELLO, false) => {
                let [index, generation, flow, salt] = decode(bytes);
                let counters = self.worker.shared().flow(flow);
                let member = Member { index: index as usize, generation };
                (self.sender, self.next.salt) = (Some(Sender { member, counters }), salt);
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

    /// Finds out whether an unexpected data message is damaged, early, late or a duplicate.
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

    /// Checks that no message was skipped, in a flow that a third process's death has cut short.
    pub fn check_gapless(&self) {
        self.check_count(self.next.number, self.next.number, "the end");
    }

    pub fn sender_was_killed(&self) -> bool {
        (self.sender.as_ref()).is_some_and(|sender| self.worker.shared().was_killed(sender.member))
    }

    /// Checks that the sender's close or death explains `error`, and that no message is missing.
    pub fn check_end(&self, error: &Error) {
        let counters = self.sender.as_ref().map(|sender| sender.counters);
        let is_explained = match error.kind() {
            ErrorKind::PeerDied => counters.is_none() || self.sender_was_killed(),
            ErrorKind::Closed => counters.is_none_or(|counters| counters.is_closed.get() == 1),
            _ => false,
        };
        if !is_explained {
            self.fail(Kind::Error, format_args!("{:?} came without cause: {error}", error.kind()));
        }
        if let Some(counters) = counters {
            self.check_count(counters.confirmed.get(), counters.begun.get(), "the end");
        }
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        self.check_held();
        self.worker.counters().messages.add(self.next.number % BATCH);
        self.worker.counters().bytes.add(self.uncounted_bytes);
    }
}

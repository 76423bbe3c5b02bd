//! What the models share.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastbox::model::{self, Checker};
use fastbox::{Buf, Config, ErrorKind, Link, Pool, Receiver, Result, Sender};

/// No timer fires, so a lost wake-up is a deadlock.
pub fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    Checker::new().preemptions(preemptions).timers(false).check(model);
}

pub fn channel() -> (Sender, Receiver) {
    channel_with(&Config::new())
}

pub fn channel_with(config: &Config) -> (Sender, Receiver) {
    model::unexplored(|| {
        let (left, right) = Link::pair_with(config).unwrap();
        (left.split().0, right.split().1)
    })
}

/// The bytes of the message with this number.
pub fn message(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (number * 31 + at % 29 + 1) as u8).collect()
}

pub fn buffer(pool: &Pool, number: usize, len: usize) -> Buf {
    let mut buffer = pool.alloc(len).unwrap();
    buffer.copy_from_slice(&message(number, len));
    buffer.freeze()
}

pub fn send_all(sender: &mut Sender, lengths: &[usize]) {
    for (number, &len) in lengths.iter().enumerate() {
        sender.send(&message(number, len)).unwrap();
    }
}

pub fn receive_all(receiver: &mut Receiver, lengths: &[usize]) {
    for (number, &len) in lengths.iter().enumerate() {
        assert_eq!(*receiver.recv().unwrap(), message(number, len));
    }
}

/// Moves both ends on through their rings, and leaves old payload behind.
pub fn pass(sender: &mut Sender, receiver: &mut Receiver, lengths: &[usize]) {
    model::unexplored(|| {
        for &len in lengths {
            send_all(sender, &[len]);
            receive_all(receiver, &[len]);
        }
    });
}

/// A length that goes through the FIFO, which holds three such messages.
pub const LONG: usize = 200;

/// Fills the FIFO, and returns how many messages that took.
pub fn fill(sender: &mut Sender) -> usize {
    model::unexplored(|| (0..).take_while(|&n| sender.try_send(&message(n, LONG)).is_ok()).count())
}

pub fn receive_long(receiver: &mut Receiver, numbers: Range<usize>) {
    for number in numbers {
        assert_eq!(*receiver.recv().unwrap(), message(number, LONG));
    }
}

#[track_caller]
pub fn kind<T: Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// A count that outlives a killed process. Loom does not see it, so it orders nothing.
#[derive(Clone, Default)]
pub struct Count(Arc<AtomicUsize>);

impl Count {
    pub fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

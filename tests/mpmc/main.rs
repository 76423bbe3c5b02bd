//! Channels with many senders and receivers, across real processes.

#[path = "../common/mod.rs"]
mod common;

mod examples;
mod faults;
mod jobs;
mod joining;
mod limits;
mod order;
mod pools;
mod reuse;
mod traffic;
mod types;
mod waiting;

use std::os::fd::AsRawFd;

use common::{PATIENCE, pattern};
use fastbox::mpmc::{Receiver, Sender};

/// Lengths on both sides of every threshold between paths.
const LENGTHS: [usize; 12] = [16, 17, 24, 56, 57, 255, 257, 3000, 8192, 8193, 16_385, 70_000];

/// A message that says who sent it and as which, and whose other bytes follow from that.
fn numbered(sender: u64, number: u64) -> Vec<u8> {
    let len = LENGTHS[(number * 7 + number / 5) as usize % LENGTHS.len()];
    [&sender.to_le_bytes()[..], &number.to_le_bytes(), &pattern(sender << 32 | number, len - 16)]
        .concat()
}

/// Checks every byte of a [`numbered`] message, and returns its sender and its number.
#[track_caller]
fn identify(message: &[u8]) -> (u64, u64) {
    let word = |at: usize| u64::from_le_bytes(message[at..at + 8].try_into().unwrap());
    assert!(message == numbered(word(0), word(8)), "message {} is torn", word(8));
    (word(0), word(8))
}

#[track_caller]
fn next(receiver: &Receiver) -> fastbox::Message {
    receiver.recv_timeout(PATIENCE).unwrap()
}

/// The bytes of memory that the channel's file has.
fn memory_of(sender: &Sender) -> usize {
    use std::os::unix::fs::MetadataExt;
    let [file, ..] = sender.to_fds().unwrap();
    std::fs::metadata(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap().blocks() as usize
        * 512
}

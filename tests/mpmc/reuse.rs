//! Cells, segments and positions that are used again.

use std::fs::File;
use std::os::unix::fs::FileExt;

use fastbox::ErrorKind;
use fastbox::mpmc::{self, Sender};

use crate::common::{eventually, kind, pattern};
use crate::{identify, memory_of, next, numbered};

/// The offset in the file of the first lane's head.
const HEAD: u64 = 534_016;

fn file_of(sender: &Sender) -> File {
    let [file, ..] = sender.to_fds().unwrap();
    file.into()
}

fn word_at(file: &File, offset: u64) -> u64 {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset).unwrap();
    u64::from_ne_bytes(bytes)
}

/// The offset of the line that describes the first cell of a class.
fn first_cell(file: &File, class: u64) -> u64 {
    word_at(file, 512 + class * 256 + 64)
}

#[test]
fn under_a_steady_backlog_the_file_does_not_grow_with_the_traffic() {
    let message = pattern(1, 16 << 10);
    for backlog in [200, 1000] {
        let (sender, receiver) = mpmc::channel().unwrap();
        (0..backlog).for_each(|_| sender.try_send(&message).unwrap());
        for _ in 0..15 * backlog {
            sender.try_send(&message).unwrap();
            assert!(next(&receiver) == message);
        }
        let len = file_of(&sender).metadata().unwrap().len() as usize;
        assert!(len < 4 * backlog * message.len() + (8 << 20), "{len} bytes for {backlog}");
    }
}

#[test]
fn the_large_segments_of_senders_that_have_left_go_back_and_their_lanes_still_work() {
    let ((first, receiver), message) = (mpmc::channel().unwrap(), pattern(1, 8192));
    let senders = || (0..48).map(|_| first.reopen().unwrap()).collect::<Vec<_>>();
    for sender in &senders() {
        (0..30).for_each(|_| sender.try_send(&message).unwrap());
    }
    assert!(memory_of(&first) > 10 << 20);
    (0..48 * 30).for_each(|_| assert!(next(&receiver) == message));
    eventually(|| receiver.try_recv().is_err() && memory_of(&first) < 2 << 20);

    let successors = senders();
    (0..).zip(&successors).for_each(|(id, sender)| sender.send(&numbered(id, id)).unwrap());
    let mut ids: Vec<_> = (0..48).map(|_| identify(&next(&receiver)).0).collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..48));
}

/// A receiver that reads a lane's head just before the lane is set up goes on with that value.
#[test]
fn the_head_of_a_lane_that_is_not_set_up_leads_to_no_record() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let file = file_of(&sender);
    let unset = word_at(&file, HEAD);
    (0..100_u64).for_each(|number| sender.send(&number.to_le_bytes()).unwrap());
    file.write_all_at(&unset.to_ne_bytes(), HEAD).unwrap();
    assert_eq!(kind(receiver.try_recv()), ErrorKind::Corrupt);
}

#[test]
fn a_lane_goes_on_when_its_positions_wrap_round() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let file = file_of(&sender);
    sender.reopen().unwrap().send("first").unwrap();
    assert_eq!(next(&receiver), "first");
    // The head, its segment, the tail, its segment and the segment's start move to before the wrap.
    let shift = word_at(&file, HEAD) + (3 << 20);
    for offset in [HEAD, HEAD + 8, HEAD + 136, HEAD + 144, first_cell(&file, 2) + 8] {
        let position = word_at(&file, offset).wrapping_sub(shift);
        file.write_all_at(&position.to_ne_bytes(), offset).unwrap();
    }
    (0..100).for_each(|number| sender.try_send(&numbered(0, number)).unwrap());
    (0..100).for_each(|number| assert_eq!(identify(&next(&receiver)), (0, number)));
}

/// Otherwise a receiver that is late to confirm the job's claim would make it a job again.
#[test]
fn a_finished_job_leaves_its_cell_in_a_new_generation() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let file = file_of(&sender);
    sender.send(&pattern(1, 10_000)).unwrap();
    let generation = || word_at(&file, first_cell(&file, 4)) as u32 >> 3;
    let (_message, claim) = receiver.take().unwrap().into_parts();
    let as_job = generation();
    claim.done();
    assert_ne!(generation(), as_job);
}

//! The fastbox, the FIFO and fragments. Both ends stay open, so no goodbye makes up for a lost bell.

use std::time::Duration;

use fastbox::{ErrorKind, model};

use crate::support::*;

fn carries(preemptions: usize, before: &'static [usize], lengths: &'static [usize]) {
    check(preemptions, move || {
        let (mut sender, mut receiver) = channel();
        pass(&mut sender, &mut receiver, before);
        let sending = model::spawn(move || {
            send_all(&mut sender, lengths);
            sender
        });
        receive_all(&mut receiver, lengths);
        let _sender = sending.join();
        assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
    });
}

#[test]
fn records_that_share_a_line() {
    carries(3, &[], &[8, 0, 24]);
}

#[test]
fn records_on_lines_of_their_own() {
    carries(3, &[], &[56, 100]);
}

#[test]
fn the_fastbox_wraps() {
    carries(2, &[128, 128], &[56, 100, 8]);
}

#[test]
fn old_payload_never_passes_for_a_header() {
    carries(2, &[128, 128, 128, 128], &[8, 40, 8]);
}

#[test]
fn a_long_record_moves_to_the_fifo() {
    carries(2, &[], &[8, LONG, 8]);
}

#[test]
fn a_burst_moves_to_the_fifo() {
    carries(2, &[], &[128, 128, 128]);
}

#[test]
fn the_fifo_wraps() {
    carries(2, &[LONG, LONG], &[LONG, LONG]);
}

#[test]
fn fragments_make_one_message() {
    carries(2, &[], &[300, 8]);
}

#[test]
fn a_message_longer_than_the_fifo_streams_into_the_callers_buffer() {
    check(1, || {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || {
            send_all(&mut sender, &[1100]);
            sender
        });
        let mut bytes = vec![0; 1100];
        assert_eq!(receiver.recv_into(&mut bytes).unwrap(), 1100);
        assert_eq!(bytes, message(0, 1100));
        sending.join();
    });
}

#[test]
fn a_slot_is_rewritten_only_after_it_was_read_in_place() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let full = fill(&mut sender);
        let sending = model::spawn(move || {
            sender.send(&message(full, LONG)).unwrap();
            sender
        });
        for number in 0..2 {
            receiver.recv_with(|bytes| assert_eq!(*bytes, message(number, LONG))).unwrap();
        }
        let _sender = sending.join();
        model::unexplored(|| receive_long(&mut receiver, 2..full + 1));
    });
}

#[test]
fn an_abandoned_reservation_leaves_no_header_behind() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || {
            sender.reserve(128).unwrap().fill(0xff);
            let mut reserved = sender.reserve(128).unwrap();
            reserved.copy_from_slice(&message(0, 128));
            reserved.truncate(40);
            reserved.commit().unwrap();
            sender.send(&message(1, 8)).unwrap();
            sender
        });
        receive_all(&mut receiver, &[40, 8]);
        let _sender = sending.join();
        assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
    });
}

#[test]
fn an_abandoned_reservation_spoils_a_header_that_was_cleared_early() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || {
            sender.send(&message(0, 8)).unwrap();
            sender.reserve(128).unwrap().fill(0xff);
            // This ends on the second line, where the first send has cleared a header.
            sender.send(&message(1, 40)).unwrap();
            sender
        });
        receive_all(&mut receiver, &[8, 40]);
        let _sender = sending.join();
        assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
    });
}

const IDLE: Duration = Duration::from_secs(1);

#[test]
fn an_idle_fifo_is_left_and_its_pages_are_discarded() {
    let discards = Count::default();
    let counted = discards.clone();
    check(2, move || {
        let (mut sender, mut receiver) = channel();
        pass(&mut sender, &mut receiver, &[LONG]);
        model::advance_clock(IDLE);
        model::unexplored(|| sender.send(&message(0, 8)).unwrap());
        let discards = counted.clone();
        let sending = model::spawn(move || {
            for number in 1..3 {
                model::advance_clock(IDLE);
                sender.send(&message(number, 8)).unwrap();
            }
            if sender.stats().fifo_bytes() == 0 {
                discards.add();
            }
            sender
        });
        receive_all(&mut receiver, &[8; 3]);
        pass(&mut sending.join().unwrap(), &mut receiver, &[LONG]);
    });
    assert!(discards.get() > 0);
}

#[test]
fn a_discarded_fifo_is_used_again() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        pass(&mut sender, &mut receiver, &[LONG]);
        for _ in 0..3 {
            model::advance_clock(IDLE);
            pass(&mut sender, &mut receiver, &[8]);
        }
        assert_eq!(sender.stats().fifo_bytes(), 0);
        let sending = model::spawn(move || {
            send_all(&mut sender, &[LONG, 8]);
            sender
        });
        receive_all(&mut receiver, &[LONG, 8]);
        sending.join();
    });
}

//! Counts the messages in a queue from outside, while its producer and its consumer may run.
//!
//! The producer publishes no position, so the records are followed from the consumer's positions to
//! the first empty header. The consumer publishes those once per batch and at each jump, so it may
//! have read the records of the first batch already.

use std::io;
use std::ops::RangeInclusive;

use super::{Cursor, FASTBOX, FIFO, HEADROOM, batch};
use crate::wire::record::{Header, STEP, Span, kind};
use crate::wire::segment::{FIRST_POSITION, LaneLayout, word};

/// After this many records, the count is given up if the consumer has moved.
const RECORDS_PER_CHECK: usize = 64;

/// The least and the most messages that can be unread, of those that `counts` picks. `None` if the
/// consumer moves meanwhile, or if the words do not show which ring it is in.
///
/// `lane` is the producer's. The two readers give the word at an offset in each side's segment.
pub(crate) fn backlog(
    lane: &LaneLayout,
    producer: impl Fn(usize) -> io::Result<u64>,
    consumer: impl Fn(usize) -> io::Result<u64>,
    counts: impl Fn(Header) -> bool,
) -> io::Result<Option<RangeInclusive<u64>>> {
    let tail = |index: usize| consumer(lane.words + word::TAILS[index]);
    let read_tails = || io::Result::Ok([tail(FASTBOX)?, tail(FIFO)?]);
    let tails = read_tails()?;
    let [mut ring, mut other] = [FASTBOX, FIFO].map(|index| {
        let mut cursor = Cursor::new(lane, index);
        let offset = tails[index].wrapping_sub(FIRST_POSITION) % cursor.size() as u64;
        cursor.at += offset as usize / STEP * STEP;
        cursor
    });
    // A ring that has been left may hold old bytes where it will resume.
    let was_left = |cursor: &Cursor| {
        let before =
            if cursor.at == cursor.start { cursor.end - HEADROOM } else { cursor.at - STEP };
        let has_moved = tails[cursor.index] != FIRST_POSITION;
        io::Result::Ok(has_moved && Header(producer(before)?) == Header::new(kind::MOVE, 0, 0))
    };
    if was_left(&ring)? {
        let is_fifo_empty = producer(other.at)? == 0;
        if is_fifo_empty || was_left(&other)? {
            return Ok((is_fifo_empty && producer(ring.at)? == 0).then_some(0..=0));
        }
        std::mem::swap(&mut ring, &mut other);
    }
    let (mut least, mut most, mut unread_from) = (0, 0, ring.at + batch(ring.size()));
    for records in 1..=(ring.size() + other.size()) / STEP {
        let header = Header(producer(ring.at)?);
        if header.0 == 0 || records % RECORDS_PER_CHECK == 0 {
            // The producer may have overwritten all that lies before a newer position.
            if read_tails()? != tails {
                break;
            } else if header.0 == 0 {
                return Ok(Some(least..=most));
            }
        }
        match header.kind() {
            kind::WRAP => {
                ring.wrap();
                unread_from = 0;
            }
            kind::MOVE => {
                ring.pass_move();
                std::mem::swap(&mut ring, &mut other);
                unread_from = 0;
            }
            _ => {
                let is_message = header.kind() != kind::FRAGMENT && counts(header);
                most += u64::from(is_message);
                least += u64::from(is_message && ring.at >= unread_from);
                ring.at = Span::new(ring.at, header.len()).next;
                if ring.at + HEADROOM > ring.end {
                    break;
                }
            }
        }
    }
    Ok(None)
}

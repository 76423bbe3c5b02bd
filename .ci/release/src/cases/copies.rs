//! Messages that are copied where a loan or the FIFO will not do. The release knows no records
//! that say so, and must be sent the ones that it knows.

use fastbox::{Buf, Config, Engine, Pool};

use crate::case::Role::Exits;
use crate::case::{Case, Context};
use crate::support::*;
use crate::unreleased;

pub const CASES: &[Case] = &[
    Case { name: "copies::of_frames", roles: &[Exits(send_frames), Exits(receive_frames)] },
    Case { name: "copies::of_long_messages", roles: &[Exits(send_long), Exits(receive_long)] },
    Case { name: "copies::pulled_loans", roles: &[Exits(lend_and_pull), Exits(send_loans_back)] },
    Case { name: "copies::aligned", roles: &[Exits(lend_many), unreleased!(keep_aligned)] },
];

/// Longer than the pool that a sender keeps for copies.
const LONGEST: usize = 13 << 20;
const FRAME_LENS: [usize; 5] = [0, 56, 5000, 100_000, LONGEST];
/// The last is too long for a record, so that the frame behind it is copied.
const HEADER_LENS: [usize; 3] = [0, 3, 20_000];

fn small_rings() -> Config {
    config().fastbox_size(1024).fifo_size(16 << 10)
}

fn aligned_frame(pool: &Pool, len: usize) -> Result<Buf> {
    let mut frame = pool.alloc_aligned(len, 128)?;
    frame.copy_from_slice(&pattern(0, len));
    Ok(frame.freeze())
}

fn send_frames(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &small_rings())?, Pool::new()?);
    for len in FRAME_LENS {
        let frame = aligned_frame(&pool, len)?;
        for header in HEADER_LENS.map(|len| pattern(1, len)) {
            link.send((&header[..], &frame))?;
            link.send_timeout((&header[..], &frame), TIMEOUT)?;
        }
    }
    Ok(())
}

fn receive_frames(context: &Context) -> Result {
    let mut link = link(context, &small_rings())?;
    for len in FRAME_LENS {
        for header_len in HEADER_LENS {
            for message in [link.recv()?, link.recv()?] {
                assert_pattern(message.header(), 1, header_len);
                assert_pattern(&message, 0, len);
            }
        }
    }
    Ok(())
}

fn send_long(context: &Context) -> Result {
    let mut link = link(context, &small_rings())?;
    for len in [100_000, LONGEST] {
        link.send_timeout(&pattern(0, len), TIMEOUT)?;
        let mut room = link.reserve(len)?;
        room.copy_from_slice(&pattern(1, len));
        room.commit()?;
    }
    Ok(())
}

fn receive_long(context: &Context) -> Result {
    let mut link = link(context, &small_rings())?;
    for len in [100_000, LONGEST] {
        assert_pattern(&link.recv()?, 0, len);
        assert_pattern(&link.recv()?, 1, len);
    }
    Ok(())
}

fn pulling() -> Config {
    config().single_copy_from(64 << 10)
}

fn lend_and_pull(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &pulling())?, Pool::new()?);
    for _ in 0..3 {
        link.send(&aligned_frame(&pool, 1 << 20)?)?;
        assert_pattern(&link.recv()?, 0, 1 << 20);
        pool.trim();
    }
    let can_pull = link.pull_engine()?.engine() == Engine::Cma;
    assert!(!can_pull || link.stats().single_copies_made() == 3);
    Ok(())
}

fn send_loans_back(context: &Context) -> Result {
    let mut link = link(context, &pulling())?;
    for _ in 0..3 {
        let loan = link.recv()?;
        link.send(&loan)?;
    }
    Ok(())
}

/// More than a receiver may borrow at once.
const MANY: usize = 600;

fn lend_many(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, Pool::new()?);
    for _ in 0..MANY {
        link.send(&aligned_frame(&pool, 5000)?)?;
    }
    Ok(())
}

/// The release does not tell the alignment, which today's build takes from the loan's offset.
#[cfg(feature = "unreleased")]
fn keep_aligned(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    for frame in (0..MANY).map(|_| link.recv()).collect::<fastbox::Result<Vec<_>>>()? {
        assert_eq!(frame.as_ptr().addr() % 128, 0);
        assert_pattern(&frame, 0, 5000);
    }
    Ok(())
}

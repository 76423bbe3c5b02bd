//! Buffers that are lent over a link, and their return to the pool.

use fastbox::{ErrorKind, Pool};

use crate::case::Role::{Dies, Exits};
use crate::case::{Case, Context};
use crate::support::*;

pub const CASES: &[Case] = &[
    Case { name: "loans::sizes_and_headers", roles: &[Exits(lend_all), Exits(borrow_all)] },
    Case { name: "loans::pool_at_its_limit", roles: &[Exits(fill_pool), Exits(hold_then_return)] },
    Case { name: "loans::all_kept", roles: &[Exits(lend_many), Exits(keep_all)] },
    Case { name: "loans::lender_closes", roles: &[Exits(lend_and_close), Exits(outlive_link)] },
    Case { name: "loans::lender_dies", roles: &[Dies(lend_and_die), Exits(outlive_lender)] },
    Case { name: "loans::borrower_dies", roles: &[Exits(outlive_borrower), Dies(borrow_and_die)] },
];

const FRAME: usize = 1 << 20;
/// A shorter buffer with no header is copied.
const SHORTEST_LOAN: usize = 57;

/// A pool that has room for so many frames.
fn pool_of(frames: usize) -> Result<Pool> {
    Ok(Pool::new_with(&config().pool_limit(frames * FRAME))?)
}

fn lend_all(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, Pool::new()?);
    for (number, len) in sizes().enumerate() {
        let buffer = pattern_buffer(&pool, number, len)?;
        link.send((number as u8, &buffer))?;
        link.send((&pattern(number, 1 + number)[..], &buffer))?;
        link.send(&buffer.slice(len / 16 * 8..))?;
        drop(buffer);
        link.recv()?;
        assert_eq!(pool.stats().buffers(), 0);
        pool.trim();
    }
    Ok(())
}

fn borrow_all(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    for (number, len) in sizes().enumerate() {
        let (plain, with_header, slice) = (link.recv()?, link.recv()?, link.recv()?);
        assert_eq!(plain.tag(), number as u8);
        assert_pattern(&plain, number, len);
        assert_pattern(with_header.header(), number, 1 + number);
        assert_pattern(&with_header, number, len);
        assert!(slice[..] == plain[len / 16 * 8..]);
        for message in [plain, with_header, slice] {
            assert!(message.is_lent() || message.len() < SHORTEST_LOAN, "{len} bytes were copied");
        }
        link.send("returned")?;
    }
    Ok(())
}

fn fill_pool(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, pool_of(4)?);
    for number in 0..64 {
        link.send(&pattern_buffer(&pool, number, FRAME)?)?;
        if number % 4 == 3 {
            assert_fails(pool.try_alloc(FRAME), ErrorKind::WouldBlock);
            link.send("return them")?;
        }
    }
    Ok(())
}

fn hold_then_return(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    for first in (0..64).step_by(4) {
        let held = [link.recv()?, link.recv()?, link.recv()?, link.recv()?];
        link.recv()?;
        for (frame, number) in held.iter().zip(first..) {
            assert!(frame.is_lent());
            assert_pattern(frame, number, FRAME);
        }
    }
    Ok(())
}

/// More than a receiver may borrow at once, so that it has to copy the later ones.
const MANY: usize = 700;

fn lend_many(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, Pool::new()?);
    for number in 0..MANY {
        link.send((b"header", &pattern_buffer(&pool, number, 5000)?))?;
    }
    link.recv()?;
    assert_eq!(pool.stats().buffers(), 0);
    Ok(())
}

fn keep_all(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    let kept = (0..MANY).map(|_| link.recv()).collect::<fastbox::Result<Vec<_>>>()?;
    for (number, message) in kept.into_iter().enumerate() {
        assert_eq!(message.header(), b"header");
        assert_pattern(&message, number, 5000);
    }
    Ok(link.send("returned")?)
}

fn lend_and_close(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, pool_of(1)?);
    link.send(&pattern_buffer(&pool, 0, FRAME)?)?;
    drop(link);
    // This waits for the borrower. If it does not, the borrower sees its frame change.
    pattern_buffer(&pool, 1, FRAME).map(drop)
}

fn outlive_link(context: &Context) -> Result {
    borrow_past_the_end(context, ErrorKind::Closed)
}

fn lend_and_die(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, Pool::new()?);
    link.send(&pattern_buffer(&pool, 0, FRAME)?)?;
    die()
}

fn outlive_lender(context: &Context) -> Result {
    borrow_past_the_end(context, ErrorKind::PeerDied)
}

fn borrow_past_the_end(context: &Context, end: ErrorKind) -> Result {
    let mut link = link(context, &config())?;
    let frame = link.recv()?;
    assert_fails(link.recv(), end);
    drop(link);
    assert!(frame.is_lent());
    assert_pattern(&frame, 0, FRAME);
    Ok(())
}

fn outlive_borrower(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, pool_of(2)?);
    link.send(&pattern_buffer(&pool, 0, FRAME)?)?;
    link.send(&pattern_buffer(&pool, 1, FRAME)?)?;
    // Both the frame that the borrower held and the one that it never received come back.
    let _both = (pool.alloc(FRAME)?, pool.alloc(FRAME)?);
    assert_fails(link.recv(), ErrorKind::PeerDied);
    Ok(())
}

fn borrow_and_die(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    let frame = link.recv()?;
    assert!(frame.is_lent());
    link.peek()?;
    die()
}

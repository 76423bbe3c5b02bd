//! Onward loans, handovers and parcels. The release knows none of them, so it gets copies, or the
//! send fails and says why.

use fastbox::{ErrorKind, Pool};
#[cfg(feature = "unreleased")]
use fastbox::{Link, Parcel};

use crate::case::Role::Exits;
use crate::case::{Case, Context};
use crate::support::*;
use crate::unreleased;

pub const CASES: &[Case] = &[
    Case {
        name: "carrying::onward_loan",
        roles: &[unreleased!(lend_onward), Exits(expect_a_copy)],
    },
    Case { name: "carrying::handover", roles: &[unreleased!(hand_over), Exits(expect_a_copy)] },
    Case { name: "carrying::parcel", roles: &[unreleased!(send_parcels), Exits(expect_a_copy)] },
    Case {
        name: "carrying::old_lender",
        roles: &[unreleased!(keep_a_buffer), Exits(lend_and_reuse)],
    },
];

const LEN: usize = 100_000;

fn expect_a_copy(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    let message = link.recv()?;
    assert_pattern(&message, 0, LEN);
    assert!(!message.is_lent());
    assert_fails(link.recv(), ErrorKind::Closed);
    Ok(())
}

#[cfg(feature = "unreleased")]
fn lend_onward(context: &Context) -> Result {
    let ((mut source, mut input), pool) = (Link::pair()?, Pool::new()?);
    source.send(&pattern_buffer(&pool, 0, LEN)?)?;
    link(context, &config())?.send(&input.recv()?.into_buf()?)?;
    assert_eq!(pool.stats().buffers(), 0);
    Ok(())
}

#[cfg(feature = "unreleased")]
fn handover() -> Result<fastbox::Handover> {
    let buffer = pattern_buffer(&Pool::new()?, 0, LEN)?;
    Ok(buffer.try_into_mut().map_err(|_| "it has never been sent")?.into_handover())
}

#[cfg(feature = "unreleased")]
fn hand_over(context: &Context) -> Result {
    let (mut link, handover) = (link(context, &config())?, handover()?);
    link.send(&handover)?;
    assert_fails(link.send(&handover), ErrorKind::InvalidInput);
    Ok(())
}

#[cfg(feature = "unreleased")]
fn send_parcels(context: &Context) -> Result {
    let (mut link, handover) = (link(context, &config())?, handover()?);
    let error = link.send(Parcel::new("", &[(&handover).into()])).unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("parcel"));
    // The link goes on, the handover is still this side's, and a parcel of nothing more passes.
    Ok(link.send(Parcel::new(&handover, &[]))?)
}

/// The release takes this side's hang-up for the end of its loans, so the buffer must be a copy.
#[cfg(feature = "unreleased")]
fn keep_a_buffer(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    let buffer = link.recv()?.into_buf()?;
    assert_eq!(link.recv()?, "reused");
    assert_pattern(&buffer, 0, LEN);
    Ok(())
}

fn lend_and_reuse(context: &Context) -> Result {
    let (mut link, pool) = (link(context, &config())?, Pool::new_with(&config().pool_limit(LEN))?);
    link.send(&pattern_buffer(&pool, 0, LEN)?)?;
    pattern_buffer(&pool, 1, LEN)?;
    Ok(link.send("reused")?)
}

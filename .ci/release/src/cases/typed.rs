//! Typed links. The release does not check types, so a side that does lets it pass.

use fastbox::typed::Link;

use crate::case::Role::Exits;
use crate::case::{Case, Context};
use crate::support::*;
use crate::unreleased;

pub const CASES: &[Case] = &[
    Case { name: "typed::values", roles: &[Exits(ask), Exits(answer)] },
    Case { name: "typed::checking_client", roles: &[Exits(ask), unreleased!(connect_checked)] },
    Case { name: "typed::checking_server", roles: &[unreleased!(bind_checked), Exits(ask)] },
    Case { name: "typed::attachments", roles: &[unreleased!(attach), Exits(receive_none)] },
];

const LENS: [usize; 5] = [0, 254, 255, 300, 100_000];

fn ask(context: &Context) -> Result {
    let mut link = Link::<String, usize>::from(link(context, &config())?);
    for len in LENS {
        link.send(&"x".repeat(len))?;
        assert_eq!(link.recv()?, len);
    }
    Ok(())
}

fn measure(link: Link<usize, String>) -> Result {
    let (lens, texts) = link.split();
    for text in texts {
        lens.send(&text?.len())?;
    }
    Ok(())
}

fn answer(context: &Context) -> Result {
    measure(link(context, &config())?.into())
}

#[cfg(feature = "unreleased")]
fn connect_checked(context: &Context) -> Result {
    measure(Link::connect_checked_with(&context.name, &config())?)
}

#[cfg(feature = "unreleased")]
fn bind_checked(context: &Context) -> Result {
    measure(fastbox::typed::Listener::bind_checked_with(&context.name, &config())?.accept()?)
}

/// The release receives no parcels, so a value with a buffer in it fails, and one without arrives.
#[cfg(feature = "unreleased")]
fn attach(context: &Context) -> Result {
    let link = Link::<Option<fastbox::Buf>, ()>::from(link(context, &config())?);
    let buffer = pattern_buffer(&fastbox::Pool::new()?, 0, 5000)?;
    assert_fails(link.send(&Some(buffer)), fastbox::ErrorKind::Unavailable);
    Ok(link.send(&None)?)
}

fn receive_none(context: &Context) -> Result {
    let values = Link::<(), Option<u8>>::from(link(context, &config())?).split().1;
    assert_eq!(values.collect::<fastbox::Result<Vec<_>>>()?, [None]);
    Ok(())
}

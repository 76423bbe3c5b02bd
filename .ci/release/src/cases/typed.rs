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

//! The release has no mpmc channels. A link of it and a half refuse each other, and say why.

use fastbox::{ErrorKind, Link, Listener};

use crate::case::Role::Exits;
use crate::case::{Case, Context};
use crate::support::*;
use crate::unreleased;

pub const CASES: &[Case] = &[
    Case { name: "mpmc::to_a_listener", roles: &[Exits(listen), unreleased!(join)] },
    Case { name: "mpmc::from_a_link", roles: &[unreleased!(bind), Exits(connect)] },
];

/// The release takes a half for another version, and today's build knows it.
fn assert_refused(link: fastbox::Result<Link>) {
    let error = link.expect_err("a link and a half of a channel have met");
    let word = if error.kind() == ErrorKind::VersionMismatch { "version 301" } else { "mpmc" };
    assert!(error.to_string().contains(word), "{error}");
}

fn listen(context: &Context) -> Result {
    assert_refused(Listener::bind_with(&context.name, &config())?.accept());
    Ok(())
}

#[cfg(feature = "unreleased")]
fn join(context: &Context) -> Result {
    let error = fastbox::mpmc::Sender::connect_with(&context.name, &config()).unwrap_err();
    assert!(error.to_string().contains("the peer is a link"), "{error}");
    Ok(())
}

#[cfg(feature = "unreleased")]
fn bind(context: &Context) -> Result {
    let receiver = fastbox::mpmc::Receiver::bind_with(&context.name, &config())?;
    Listener::bind_with(&format!("{}-done", context.name), &config())?.accept()?;
    fastbox::mpmc::Sender::connect_with(&context.name, &config())?.send("unharmed")?;
    assert_eq!(receiver.recv_timeout(TIMEOUT)?, "unharmed");
    Ok(())
}

fn connect(context: &Context) -> Result {
    assert_refused(Link::connect_with(&context.name, &config()));
    Ok(Link::connect_with(&format!("{}-done", context.name), &config()).map(drop)?)
}

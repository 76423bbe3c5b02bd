//! The release has no calls. A link of it and an rpc side refuse each other, and say why.

use fastbox::{ErrorKind, Link, Listener};

use crate::case::Role::Exits;
use crate::case::{Case, Context};
use crate::support::*;
use crate::unreleased;

pub const CASES: &[Case] = &[
    Case { name: "calls::to_a_listener", roles: &[Exits(listen), unreleased!(call)] },
    Case { name: "calls::from_a_link", roles: &[unreleased!(serve), Exits(connect)] },
];

/// The release takes an rpc side for another version, and today's build knows it.
fn assert_refused(link: fastbox::Result<Link>) {
    let error = link.expect_err("a link and an rpc side have met");
    let word = if error.kind() == ErrorKind::VersionMismatch { "version 101" } else { "rpc" };
    assert!(error.to_string().contains(word), "{error}");
}

fn listen(context: &Context) -> Result {
    assert_refused(Listener::bind_with(&context.name, &config())?.accept());
    Ok(())
}

#[cfg(feature = "unreleased")]
fn call(context: &Context) -> Result {
    let error = fastbox::rpc::Client::connect_with(&context.name, &config()).unwrap_err();
    assert!(error.to_string().contains("the peer is a link"), "{error}");
    Ok(())
}

#[cfg(feature = "unreleased")]
fn serve(context: &Context) -> Result {
    let mut server = fastbox::rpc::Server::bind_with(&context.name, &config())?;
    let mut done = Listener::bind_with(&format!("{}-done", context.name), &config())?;
    assert_eq!(fastbox::select_timeout(&mut [&mut server, &mut done], TIMEOUT)?, 1);
    Ok(done.try_accept().map(drop)?)
}

fn connect(context: &Context) -> Result {
    assert_refused(Link::connect_with(&context.name, &config()));
    Ok(Link::connect_with(&format!("{}-done", context.name), &config()).map(drop)?)
}

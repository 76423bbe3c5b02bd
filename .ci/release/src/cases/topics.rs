//! Topics. The release has none, so it and a member refuse each other, and both say why.

use fastbox::{ErrorKind, Link, Listener};

use crate::case::Role::Exits;
use crate::case::{Case, Context};
use crate::support::*;
use crate::unreleased;

pub const CASES: &[Case] = &[
    Case { name: "topics::old_server", roles: &[Exits(squat), unreleased!(subscribe)] },
    Case { name: "topics::old_client", roles: &[unreleased!(publish), Exits(call_publisher)] },
];

/// The release takes a topic for another version, and today's build names it.
fn assert_refused<T>(result: fastbox::Result<T>) {
    let Err(error) = result else { panic!("a link has met a member of a topic") };
    let (kind, text) = (error.kind(), error.to_string());
    let is_named = kind == ErrorKind::VersionMismatch && text.contains("201")
        || kind == ErrorKind::InvalidInput && text.contains("topic");
    assert!(is_named, "{error:?}");
}

/// Listens on the name of one of the topic's publishers.
fn squat(context: &Context) -> Result {
    let listener = Listener::bind(&format!("{}#pub0", context.name))?;
    let mut link = link(context, &config())?;
    assert_refused(listener.accept());
    Ok(link.recv().map(drop)?)
}

#[cfg(feature = "unreleased")]
fn subscribe(context: &Context) -> Result {
    use fastbox::topic::{Delivery, Subscriber};

    let mut link = link(context, &config())?;
    let opened = Subscriber::open(&context.name, Delivery::Every);
    assert_refused(opened.and_then(|mut late| late.recv_timeout(TIMEOUT)));
    Ok(link.send("done")?)
}

#[cfg(feature = "unreleased")]
fn publish(context: &Context) -> Result {
    let publisher = fastbox::topic::Publisher::open(&context.name)?;
    link(context, &config())?.recv()?;
    assert_eq!(publisher.subscribers(), 0);
    Ok(())
}

fn call_publisher(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    let mut calls = (0..128).map(|seat| Link::connect(&format!("{}#pub{seat}", context.name)));
    let is_absent = |error: &fastbox::Error| error.kind() == ErrorKind::NotFound;
    assert_refused(calls.find(|call| !call.as_ref().is_err_and(is_absent)).ok_or("no publisher")?);
    Ok(link.send("done")?)
}

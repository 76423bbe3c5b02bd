//! Checks that the released library and today's can talk to each other.
//!
//! This program is built twice, once with each library, so it uses only the released interface.
//! A case is a list of roles. The driver gives each role a process, taking the two builds in turn,
//! and then runs the case again with the builds swapped.

mod case;
mod cases;
mod driver;
mod stress_peer;
mod support;

use std::process::ExitCode;

use case::Context;

/// A role that has not ended after this many seconds is taken to hang.
const TIME_LIMIT: u32 = 90;

fn main() -> support::Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let ["check", released, current, filter] = arguments[..] {
        return driver::check(released, current, filter);
    }
    if let ["stress-peer", name] = arguments[..] {
        stress_peer::run(name)?;
    }
    // SAFETY: this takes no pointer.
    unsafe { libc::alarm(TIME_LIMIT) };
    match arguments[..] {
        ["role", case, index, name, other_build] => {
            let case = cases::all().find(|known| known.name == case).ok_or("no such case")?;
            let index: usize = index.parse()?;
            let (name, other_build) = (name.to_owned(), other_build.to_owned());
            case.roles[index].run(&Context { name, index, other_build })?;
        }
        ["echo-parent"] => cases::links::echo_parent()?,
        ["echo-stdin"] => cases::links::echo_stdin()?,
        _ => return Err("usage: release-peer check RELEASED CURRENT FILTER".into()),
    }
    Ok(ExitCode::SUCCESS)
}

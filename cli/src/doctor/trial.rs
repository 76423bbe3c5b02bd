//! Tries one engine between two new processes.
//!
//! The two are siblings, as the ranks of a job are. Yama lets a parent read its child's memory, so a
//! trial between those could pass where a job would fail. Also, a seccomp filter that kills on a
//! forbidden call then kills only the two, and the doctor can report it.

use std::error::Error;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, Output, Stdio};
use std::time::Duration;

use fastbox::{Config, Engine, ErrorKind, Link};
use serde::Serialize;

pub const ENGINES: [Engine; 3] = [Engine::Xpmem, Engine::Cma, Engine::Plain];

/// The message is too long for the queue, so that the engine copies it, and it ends in mid-word.
const LEN: usize = (4 << 20) + 3;
const TIMEOUT: Duration = Duration::from_secs(30);
/// The exit status of a side that failed only because the other did.
const PEER_FAILED: u8 = 3;

#[derive(Serialize)]
pub struct Trial {
    pub works: bool,
    pub reason: String,
}

/// The `FASTBOX_*` variables in this process's environment.
pub fn variables() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FASTBOX_"))
}

pub fn run(engine: Engine) -> Trial {
    let failure = match run_both_sides(engine) {
        Ok(sides) => (sides.iter().filter(|side| !side.status.success()))
            .min_by_key(|side| side.status.code() == Some(PEER_FAILED.into()))
            .map(explain),
        Err(error) => Some(format!(
            "could not start two processes: {error}; check ulimit -u and -n, and that /proc is mounted"
        )),
    };
    let success = || format!("two processes moved {LEN} bytes each way, and all of them matched");
    Trial { works: failure.is_none(), reason: failure.unwrap_or_else(success) }
}

fn run_both_sides(engine: Engine) -> io::Result<[Output; 2]> {
    let (one, other) = UnixStream::pair()?;
    let first = start(engine, 0, one)?;
    // Without a second side, the first sees its socket close, and ends.
    let second = start(engine, 1, other).and_then(Child::wait_with_output);
    Ok([first.wait_with_output()?, second?])
}

fn start(engine: Engine, side: u8, socket: UnixStream) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["doctor", "--trial", &engine.to_string(), "--side", &side.to_string()]);
    // The trial is about the machine, so an invalid option must not make it fail.
    for (name, _) in variables() {
        command.env_remove(name);
    }
    command.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
}

fn explain(side: &Output) -> String {
    let stderr = String::from_utf8_lossy(&side.stderr);
    match side.status.signal() {
        Some(libc::SIGSYS) => "a seccomp filter kills the process that tries it; make the filter \
             allow the call or return an error, or set FASTBOX_ENGINE=plain"
            .to_owned(),
        Some(_) => {
            format!("the process that tried it ended with {}; see the kernel's log", side.status)
        }
        // The library's message speaks to a user who has forced the engine. Keep only its cause.
        None => {
            let cause =
                stderr.split_once("is not available: ").map_or(&*stderr, |(_, cause)| cause);
            cause.split_once(". Or force none").map_or(cause, |(cause, _)| cause).trim().to_owned()
        }
    }
}

/// The main function of each of the two processes. Its standard input is a socket to the other.
pub fn take_part(engine: Engine, side: u8) -> ExitCode {
    let Err(error) = exchange(engine, side) else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    match error.downcast_ref().map(fastbox::Error::kind) {
        Some(ErrorKind::Closed | ErrorKind::PeerDied) => PEER_FAILED.into(),
        _ => ExitCode::FAILURE,
    }
}

fn exchange(engine: Engine, side: u8) -> Result<(), Box<dyn Error>> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut link = Link::from_socket_with(socket, &Config::new().engine(engine).timeout(TIMEOUT))?;
    for sender in [0, 1] {
        let data: Vec<u8> = (0..LEN).map(|index| (index % 251) as u8 ^ sender).collect();
        if sender == side {
            link.send(&data)?;
        } else if *link.recv_timeout(TIMEOUT)? != data {
            return Err("the data arrived damaged; force another engine, and report this".into());
        }
    }
    if link.stats().single_copies_made() != u64::from(engine != Engine::Plain) {
        return Err("the data took another engine's path; report this".into());
    }
    Ok(())
}

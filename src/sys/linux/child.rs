//! Hands a socket from a parent to the program that it starts.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::descriptor::socket_inode;
use super::{Descriptor, ListeningSocket, Socket, process, stdio};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::Audience;

/// Holds `descriptor:inode`. Grandchildren inherit the variable, and the inode tells them that
/// the descriptor is not theirs.
const VARIABLE: &str = "FASTBOX_PARENT";
/// Holds the two halves of a [`Key`], as `child:parent`.
const KEY_VARIABLE: &str = "FASTBOX_PARENT_KEY";
/// Shell scripts put their own files at low numbers, whatever was there.
const LOWEST_DESCRIPTOR: RawFd = 32;

/// Two random numbers. If a parent and its child have to meet by name, each sends its own, which
/// proves to the other that no third process has taken its place.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) child: u64,
    pub(crate) parent: u64,
}

/// Where a child can reach its parent if a wrapper has closed the inherited socket.
pub(crate) struct Fallback {
    pub(crate) listener: ListeningSocket,
    pub(crate) key: Key,
}

/// What a child finds of the socket that its parent left for it.
pub(crate) enum Inherited {
    Socket(Socket),
    /// The socket is gone. If it was meant for this process, the parent listens on this name.
    Name(String, Option<Key>),
}

fn fallback_name(inode: u64) -> String {
    format!("parent of {inode}")
}

/// Moves a socket out of the way of shell scripts, if the descriptor limit allows.
fn renumber(socket: Socket) -> Socket {
    let copy = Descriptor::open(|| stdio::duplicate(socket.descriptor(), LOWEST_DESCRIPTOR));
    copy.map_or(socket, Socket::new)
}

/// Starts `command`, and returns the other end of the socket that it inherits.
pub(crate) fn spawn(mut command: Command) -> Result<(Socket, Option<Fallback>, Child)> {
    let (ours, theirs) = Socket::pair()?;
    let theirs = renumber(theirs);
    let fd = theirs.descriptor().as_fd().as_raw_fd();
    let inode = socket_inode(fd).unwrap_or(0);
    let key = Key { child: process::random(), parent: process::random() };
    command.env(VARIABLE, format!("{fd}:{inode}"));
    command.env(KEY_VARIABLE, format!("{}:{}", key.child, key.parent));
    // A sandbox may forbid names, and most children need none.
    let listener = ListeningSocket::bind(&fallback_name(inode), Audience::OwnUser).ok();
    let fallback = listener.map(|listener| Fallback { listener, key });
    // SAFETY: `fcntl` is async-signal-safe, and `fd` stays open until the child has started.
    unsafe {
        command.pre_exec(move || match libc::fcntl(fd, libc::F_SETFD, 0) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        });
    }
    match theirs.descriptor().hand_over(|| command.spawn()) {
        Ok(child) => Ok((ours, fallback, child)),
        Err(cause) => Err(Error::os(format_args!("start {:?}", command.get_program()), cause)),
    }
}

/// Reads a variable that holds two numbers and a colon.
fn two_numbers<A: FromStr, B: FromStr>(variable: &str) -> Option<(A, B)> {
    let value = std::env::var(variable).ok()?;
    let (first, second) = value.split_once(':')?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

/// Takes what [`spawn`] left for this process. The socket can be taken once.
pub(crate) fn inherited() -> Result<Inherited> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let not_found = || {
        let text = "no parent left a link for this process: start it with Link::spawn, have any \
                    wrapper such as sudo pass on the environment, and call Link::from_parent only \
                    once";
        Error::new(ErrorKind::NotFound, text)
    };
    let (fd, inode) = two_numbers(VARIABLE).ok_or_else(not_found)?;
    let is_open = socket_inode(fd) == Some(inode);
    // The flag orders nothing else, so Relaxed is enough.
    if TAKEN.fetch_or(is_open, Ordering::Relaxed) {
        return Err(not_found());
    }
    if !is_open {
        let key = two_numbers(KEY_VARIABLE).map(|(child, parent)| Key { child, parent });
        return Ok(Inherited::Name(fallback_name(inode), key));
    }
    // SAFETY: the inode proves that the parent left this descriptor for this call alone.
    Socket::from_user(unsafe { OwnedFd::from_raw_fd(fd) }).map(Inherited::Socket)
}

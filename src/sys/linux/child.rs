//! Hands a socket from a parent to the program that it starts.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem};

use nix::fcntl::{FcntlArg, fcntl};

use super::{Descriptor, ListeningSocket, Socket, process};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::Audience;

/// Holds `descriptor:inode`. Grandchildren inherit the variable, and the inode tells them that
/// the descriptor is not theirs.
const VARIABLE: &str = "FASTBOX_PARENT";
/// Holds the two halves of a [`Key`], as `child:parent`.
const KEY_VARIABLE: &str = "FASTBOX_PARENT_KEY";
/// Shell scripts put their own files at low numbers, whatever was there.
const LOWEST_DESCRIPTOR: RawFd = 32;

/// What a parent and its child show each other if they meet by name.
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

/// What has reached a child.
pub(crate) enum Inherited {
    Socket(Socket),
    /// The socket is gone. If it was meant for this process, the parent listens on this name.
    Name(String, Option<Key>),
}

fn fallback_name(inode: libc::ino_t) -> String {
    format!("parent of {inode}")
}

fn socket_inode(fd: RawFd) -> Option<libc::ino_t> {
    // SAFETY: `stat` is plain integers, and `fstat` only fills it, whatever `fd` is.
    let (status, failed) = unsafe {
        let mut status: libc::stat = mem::zeroed();
        let failed = libc::fstat(fd, &mut status) != 0;
        (status, failed)
    };
    (!failed && status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino)
}

/// Moves a socket out of the way of shell scripts, if the descriptor limit allows.
fn renumber(socket: Socket) -> Socket {
    let copy = Descriptor::open(|| {
        let fd = fcntl(socket.descriptor(), FcntlArg::F_DUPFD_CLOEXEC(LOWEST_DESCRIPTOR))?;
        // SAFETY: `fcntl` has just made this descriptor.
        nix::Result::Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    });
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

//! Hands a socket from a parent to the program that it starts.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem};

use super::Socket;
use crate::error::{Error, ErrorKind, Result};

/// Holds `descriptor:inode`. Grandchildren inherit the variable, and the inode tells them that
/// the descriptor is not theirs.
const VARIABLE: &str = "FASTBOX_PARENT";

fn socket_inode(fd: RawFd) -> Option<libc::ino_t> {
    // SAFETY: `stat` is plain integers, and `fstat` only fills it, whatever `fd` is.
    let (status, failed) = unsafe {
        let mut status: libc::stat = mem::zeroed();
        let failed = libc::fstat(fd, &mut status) != 0;
        (status, failed)
    };
    (!failed && status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino)
}

/// Starts `command`, and returns the other end of the socket that it inherits.
pub(crate) fn spawn(mut command: Command) -> Result<(Socket, Child)> {
    let (ours, theirs) = Socket::pair()?;
    let fd = theirs.descriptor().as_fd().as_raw_fd();
    command.env(VARIABLE, format!("{fd}:{}", socket_inode(fd).unwrap_or(0)));
    // SAFETY: `fcntl` is async-signal-safe, and `fd` stays open until the child has started.
    unsafe {
        command.pre_exec(move || match libc::fcntl(fd, libc::F_SETFD, 0) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        });
    }
    match theirs.descriptor().hand_over(|| command.spawn()) {
        Ok(child) => Ok((ours, child)),
        Err(cause) => Err(Error::os(format_args!("start {:?}", command.get_program()), cause)),
    }
}

/// Takes the socket that [`spawn`] left for this process. That works once.
pub(crate) fn inherited() -> Result<Socket> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let named = std::env::var(VARIABLE).ok().and_then(|value| {
        let (fd, inode) = value.split_once(':')?;
        Some((fd.parse::<RawFd>().ok()?, inode.parse().ok()?))
    });
    match named {
        // The swap orders nothing else, so Relaxed is enough.
        Some((fd, inode))
            if socket_inode(fd) == Some(inode) && !TAKEN.swap(true, Ordering::Relaxed) =>
        {
            // SAFETY: the inode proves that the parent left this descriptor for this call alone.
            Socket::from_user(unsafe { OwnedFd::from_raw_fd(fd) })
        }
        _ => Err(Error::new(
            ErrorKind::NotFound,
            "no parent left a link for this process: start it with Link::spawn, \
             and call Link::from_parent only once",
        )),
    }
}

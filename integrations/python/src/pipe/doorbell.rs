//! Makes `fileno` behave as a pipe's: readable while there is a message, and at the end.
//!
//! The two ends of a pipe share a socket pair, whose hang-up is the end. The bell is a byte in that
//! socket. It starts out rung, since a receiver cannot ring it for itself, and is left so until a
//! receiver asks for `fileno`. So a pipe that nobody watches makes no system call for it.
//!
//! From then on a sender rings after its send, and a receiver clears after its receive. Each decides by
//! the count of messages, under a mutex, so the last to act is right. A sender counts and then reads
//! the flag, and a watcher sets the flag and then reads the count (`SYNC: ledger`).

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};

use super::ledger::Ledger;
use super::sync::RobustMutex;
use crate::error::Result;
use crate::shared_file::copy_fd;
use crate::wait::SLICE;

/// `reduction.send_handle` also writes to the socket, but never this byte.
const BELL: u8 = 0xfb;

#[repr(C, align(128))]
pub struct Doorbell {
    is_watched: AtomicBool,
    is_cleared: AtomicBool,
    /// A holder that is stopped is passed by, at the risk of a false or a late wake-up.
    pub mutex: RobustMutex,
}

/// Two sockets, with the bells of both directions rung.
pub fn sockets() -> Result<[OwnedFd; 2]> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let (one, other) = socket::socketpair(AddressFamily::Unix, SockType::Stream, None, flags)?;
    let sockets = [copy_fd(one)?, copy_fd(other)?];
    sockets.iter().try_for_each(|socket| write_bell(socket).map(drop))?;
    Ok(sockets)
}

fn write_bell(socket: &OwnedFd) -> nix::Result<usize> {
    socket::send(socket.as_raw_fd(), &[BELL], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
}

impl Doorbell {
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(SeqCst) // SYNC: ledger
    }

    pub fn watch(&self) {
        self.is_watched.store(true, SeqCst); // SYNC: ledger
    }

    pub fn ring(&self, ledger: &Ledger, socket: &OwnedFd) {
        let _locked = self.mutex.lock_timeout(SLICE);
        // The flag follows the write, so a death in between leaves a byte too many and never too few.
        if self.is_cleared.load(SeqCst) && ledger.len() > 0 && write_bell(socket).is_ok() {
            self.is_cleared.store(false, SeqCst); // SYNC: ledger
        }
    }

    pub fn clear_if_empty(&self, ledger: &Ledger, socket: &OwnedFd) {
        if ledger.len() > 0 {
            return;
        }
        let _locked = self.mutex.lock_timeout(SLICE);
        if ledger.len() == 0 {
            self.is_cleared.store(true, SeqCst); // SYNC: ledger
            let (fd, mut bytes, flags) = (socket.as_raw_fd(), [0; 16], MsgFlags::MSG_DONTWAIT);
            let len = socket::recv(fd, &mut bytes, flags | MsgFlags::MSG_PEEK).unwrap_or(0);
            let bells = bytes[..len].iter().take_while(|&&byte| byte == BELL).count();
            if bells > 0 {
                // It fails only if the other end has gone, which leaves the socket readable anyway.
                let _ = socket::recv(fd, &mut bytes[..bells], flags);
            }
        }
    }
}

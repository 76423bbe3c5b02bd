//! What the fuzz targets share. All of them hold fastbox to one rule: bad bytes give a typed error,
//! in bounded time and memory, and harm nothing but their own connection.
//!
//! ```sh
//! cargo fuzz run --sanitizer none segment -- -max_len=512 -len_control=0 -malloc_limit_mb=64
//! ```
//!
//! On a nightly toolchain, leave `--sanitizer none` out to get AddressSanitizer too.

mod victim;

use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;

use arbitrary::Arbitrary;
use fastbox::{Config, ErrorKind, Result};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
pub use victim::{Call, Misdeed, Script, Victim};

pub const LONGEST_MESSAGE: usize = 1 << 17;

/// Small rings, and no call that waits.
pub fn config() -> Config {
    let small = Config::new().fastbox_size(512).fifo_size(2048).max_held_loans(3);
    small.max_message(LONGEST_MESSAGE).timeout(Duration::ZERO)
}

/// Fuzzers that run side by side have names of their own.
pub fn name() -> String {
    format!("fuzz-{}", std::process::id())
}

/// The value of a call, unless it failed in one of the ways that are `expected`.
#[track_caller]
pub fn tolerate<T>(result: Result<T>, expected: &[ErrorKind]) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) if expected.contains(&error.kind()) => None,
        Err(error) => panic!("{error:?}"),
    }
}

/// Runs `work`, which must leave no descriptor open.
pub fn without_leaks(work: impl FnOnce()) {
    let count = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = count();
    work();
    assert_eq!(count(), before, "a descriptor has leaked");
}

/// A word, drawn so that the values that mean something are likely.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Word {
    Tiny(u8),
    Small(u16),
    Halves(u16, u16),
    Negative(u8),
    Any(u64),
}

impl Word {
    pub fn get(self) -> u64 {
        match self {
            Self::Tiny(value) => (value % 16).into(),
            Self::Small(value) => value.into(),
            Self::Halves(high, low) => u64::from(high) << 32 | u64::from(low),
            Self::Negative(value) => !u64::from(value),
            Self::Any(value) => value,
        }
    }
}

pub fn bytes_of(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_ne_bytes).collect()
}

/// A descriptor that comes with a hello or a notice.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Attachment {
    /// Large enough for a segment or a directory.
    AmpleMemory,
    Memory {
        len: u16,
        is_sealed: bool,
    },
    Stream,
    Datagram,
    Folder,
}

impl Attachment {
    fn open(self) -> OwnedFd {
        let memory = |len, is_sealed| {
            let file = File::from(memfd_create("fuzz", MFdFlags::MFD_ALLOW_SEALING).unwrap());
            file.set_len(len).unwrap();
            let seals = if is_sealed { SealFlag::F_SEAL_SHRINK } else { SealFlag::empty() };
            fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).unwrap();
            file.into()
        };
        match self {
            Self::AmpleMemory => memory(4 << 20, true),
            Self::Memory { len, is_sealed } => memory(len.into(), is_sealed),
            Self::Stream => UnixStream::pair().unwrap().0.into(),
            Self::Datagram => UnixDatagram::unbound().unwrap().into(),
            Self::Folder => File::open("/").unwrap().into(),
        }
    }
}

/// Writes to a socket, which may be full or closed.
pub fn write(socket: BorrowedFd<'_>, bytes: &[u8], attachments: &[Attachment]) {
    let open: Vec<_> = attachments.iter().take(12).map(|attachment| attachment.open()).collect();
    let fds: Vec<_> = open.iter().map(AsRawFd::as_raw_fd).collect();
    let (rights, flags) =
        ([ControlMessage::ScmRights(&fds)], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    let _ = sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], &rights, flags, None);
}

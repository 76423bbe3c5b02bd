//! A memory file that any of its users can grow, and locks on it that show which of them live.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

use super::interruption::NoCancel;
use super::{Descriptor, Mapping, SharedFile, page_size};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::Protection;

/// A nameless file in memory that nobody can shrink. It is mapped in pieces.
pub(crate) struct GrowingFile(Descriptor);

/// A lock on one byte of a [`GrowingFile`], which ends when this is dropped or the process dies.
///
/// It belongs to an open file description of its own, which is never mapped or passed on, and which a
/// forked child does not keep. Any other holder of that would keep the lock alive. A POSIX lock would
/// end whenever the process closed any descriptor of the file.
pub(crate) struct ByteLock(Descriptor);

impl ByteLock {
    /// Makes it last until this process and its forked children have all dropped it or ended.
    pub(crate) fn share_with_children(&self) {
        self.0.keep_across_forks(&self.0);
    }
}

fn lock_on(byte: u32) -> libc::flock {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    libc::flock { l_type, l_whence, l_start: byte.into(), l_len: 1, l_pid: 0 }
}

impl GrowingFile {
    /// An empty file. `/proc` shows the name, up to any NUL byte.
    pub(crate) fn create(name: &str) -> Result<Self> {
        let failed = |cause| Error::os("make shared memory", cause);
        let name = CString::new(name.split('\0').next().unwrap_or(name)).unwrap_or_default();
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let descriptor = Descriptor::open(|| memfd_create(&*name, flags)).map_err(failed)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
        fcntl(&descriptor, FcntlArg::F_ADD_SEALS(seals)).map_err(failed)?;
        Ok(Self(descriptor))
    }

    pub(crate) fn from_peer(descriptor: Descriptor) -> Result<Self> {
        let expected = libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL;
        let mask = expected | libc::F_SEAL_GROW | libc::F_SEAL_WRITE | libc::F_SEAL_FUTURE_WRITE;
        match fcntl(&descriptor, FcntlArg::F_GET_SEALS) {
            Ok(seals) if seals & mask == expected => Ok(Self(descriptor)),
            Ok(_) | Err(Errno::EINVAL | Errno::EBADF) => {
                Err(Error::corrupt("memory that lacks the seals of a channel"))
            }
            Err(cause) => Err(Error::os("examine the peer's shared memory", cause)),
        }
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    fn len(&self) -> Result<usize> {
        let status = nix::sys::stat::fstat(&self.0);
        status
            .map(|it| it.st_size as usize)
            .map_err(|cause| Error::os("examine shared memory", cause))
    }

    /// Makes the file at least `len` bytes long. That takes no memory yet.
    pub(crate) fn grow(&self, len: usize) -> Result<()> {
        let failed = |cause| Error::os(format_args!("grow shared memory to {len} bytes"), cause);
        // Past this limit `ftruncate` would kill the process.
        let is_over_limit =
            getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| limit < len as libc::rlim_t);
        let size = libc::off_t::try_from(len).ok().filter(|_| !is_over_limit).ok_or(Errno::EFBIG);
        match size.and_then(|size| nix::unistd::ftruncate(&self.0, size)) {
            // The seal refuses the call if another process has made the file longer still.
            Err(cause) if self.len()? < len => Err(failed(cause)),
            _ => Ok(()),
        }
    }

    /// Maps a piece that the file is said to have.
    pub(crate) fn map(&self, offset: usize, len: usize) -> Result<Mapping> {
        let end = offset.checked_add(len).filter(|_| len > 0 && offset.is_multiple_of(page_size()));
        if end.is_none() || end > Some(self.len()?) {
            return Err(Error::corrupt("a piece of memory that lies outside its file"));
        }
        SharedFile::map_piece(&self.0, offset, len, Protection::ReadWrite)
    }

    /// `None` if somebody has that lock.
    pub(crate) fn lock(&self, byte: u32) -> Result<Option<ByteLock>> {
        let path = format!("/proc/self/fd/{}", self.0.as_fd().as_raw_fd());
        let reopen = || File::options().read(true).write(true).open(&path).map(OwnedFd::from);
        let own = Descriptor::open(reopen).map_err(|cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => {
                let text = "an mpmc channel needs /proc/self/fd to tell which of its members live; \
                            mount /proc, or join the channel before changing the root";
                Error::new(ErrorKind::Unavailable, text).local()
            }
            _ => Error::os(format_args!("open {path}"), cause),
        })?;
        let _no_cancel = NoCancel::begin();
        match fcntl(&own, FcntlArg::F_OFD_SETLK(&lock_on(byte))) {
            Ok(_) => Ok(Some(ByteLock(own))),
            Err(Errno::EAGAIN) => Ok(None),
            Err(cause) => Err(Error::os("take an open file description lock", cause)),
        }
    }

    /// False only if the kernel says that nobody has the lock on this byte.
    pub(crate) fn is_locked(&self, byte: u32) -> bool {
        let mut lock = lock_on(byte);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
            || lock.l_type != libc::F_UNLCK as _
    }
}

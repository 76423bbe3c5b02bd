//! A few words that processes share, in a file that has no name.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::error::{Failure, Result};

/// A close-on-exec copy that is never 0, 1 or 2, where a stray `print` would reach it.
pub fn copy_fd(fd: impl AsFd) -> Result<OwnedFd> {
    Ok(fd.as_fd().try_clone_to_owned()?)
}

/// The same for a number that Python has given, which need not be open.
pub fn copy_raw_fd(fd: RawFd) -> Result<OwnedFd> {
    // SAFETY: the kernel checks the number, and the result is a new descriptor that nobody owns.
    unsafe {
        let copy = nix::Error::result(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3))?;
        Ok(std::os::fd::FromRawFd::from_raw_fd(copy))
    }
}

/// A file of zeros, whose length nobody can change.
pub fn create(name: &str, len: usize) -> Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(copy_fd(memfd_create(name, flags)?)?);
    file.set_len(len as u64)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
    Ok(file)
}

/// Maps the whole of such a file. A forked child inherits the mapping.
pub fn map(file: &File) -> Result<MmapRaw> {
    if !fcntl(file, FcntlArg::F_GET_SEALS).is_ok_and(|seals| seals & libc::F_SEAL_SHRINK != 0) {
        return Err(Failure::invalid("a descriptor is not one that fastbox made for this object"));
    }
    Ok(MmapOptions::new().map_raw(file)?)
}

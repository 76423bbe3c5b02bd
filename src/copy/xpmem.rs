//! XPMEM: a driver maps the owner's pages into this process, which then copies them itself.

use std::io;
use std::ops::Range;

use super::Cause;
use crate::sys::process::Creator;

fn open_device() -> io::Result<()> {
    #[cfg(not(fastbox_loom))]
    return crate::sys::process::above_stdio(xpmem_sys::open);
    #[cfg(fastbox_loom)]
    Err(io::Error::from_raw_os_error(libc::ENODEV))
}

/// Offers all of this process's memory to processes of the same user.
pub(super) fn offer_address_space() -> io::Result<u64> {
    open_device()?;
    xpmem_sys::make(0, xpmem_sys::MAXADDR_SIZE, 0o600).map(|segment| segment as u64)
}

/// The right to attach parts of a peer's address space.
pub(crate) struct Permit {
    id: xpmem_sys::PermitId,
    creator: Creator,
}

impl Permit {
    pub(crate) fn get(segment: u64) -> Result<Self, Cause> {
        open_device().map_err(|error| match error.raw_os_error().unwrap_or(0) {
            libc::ENOENT | libc::ENODEV | libc::ENXIO => Cause::NoDevice,
            libc::EACCES | libc::EPERM => Cause::DeviceDenied,
            _ => diagnose(&error),
        })?;
        if segment == 0 {
            return Err(Cause::NoSegment);
        }
        let id = xpmem_sys::get(segment as i64, xpmem_sys::RDWR).map_err(|e| diagnose(&e))?;
        Ok(Self { id, creator: Creator::current() })
    }

    /// Maps page-aligned addresses of the peer. Only [`guard`](super::guard) may touch the
    /// mapping, which lasts until it is detached or the permit is dropped.
    pub(crate) fn attach(&self, range: Range<usize>) -> io::Result<usize> {
        let start = xpmem_sys::attach(self.id, range.start, range.len())?;
        // A core dump must not read the peer's memory. Drivers mark their mappings so themselves,
        // and may refuse any advice, so a failure is no error.
        // SAFETY: the range has just been mapped, and this advice changes none of its contents.
        unsafe { libc::madvise(start.cast(), range.len(), libc::MADV_DONTDUMP) };
        Ok(start.expose_provenance())
    }

    /// # Safety
    /// `mapping` came from `attach`, in this process, and is not used again.
    pub(crate) unsafe fn detach(&self, mapping: usize) {
        // SAFETY: as the caller promises. If this fails, dropping the permit removes the mapping.
        _ = unsafe { xpmem_sys::detach(mapping as *mut u8) };
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.creator.is_forked() {
            // SAFETY: mappings are used only while their permit lives.
            _ = unsafe { xpmem_sys::release(self.id) };
        }
    }
}

fn diagnose(error: &io::Error) -> Cause {
    match error.raw_os_error().unwrap_or(0) {
        libc::EACCES => Cause::SegmentDenied,
        libc::EPERM => Cause::DeviceDenied,
        libc::ENOENT => Cause::Gone,
        libc::ENOMEM | libc::EMFILE | libc::ENFILE => Cause::NoRoom,
        _ => Cause::Other,
    }
}

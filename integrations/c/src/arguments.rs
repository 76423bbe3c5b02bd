//! Checks what C passes, and turns it into what Rust takes.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::IoSlice;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use libc::iovec;

use crate::config::FASTBOX_FOREVER;
use crate::status::{Failure, Outcome, call, fastbox_status, invalid};

#[cold]
pub(crate) fn null(argument: &str) -> Failure {
    invalid(format_args!("the argument `{argument}` is null; pass a valid pointer"))
}

#[cold]
pub(crate) fn unknown(kind: &str, number: u32) -> Failure {
    invalid(format_args!("{number} is no {kind} of this version; use a constant from fastbox.h"))
}

/// An argument that must not be null.
macro_rules! given {
    ($argument:ident) => {
        $argument.ok_or_else(|| $crate::arguments::null(stringify!($argument)))
    };
    ($argument:ident.as_deref_mut()) => {
        $argument.as_deref_mut().ok_or_else(|| $crate::arguments::null(stringify!($argument)))
    };
}
pub(crate) use given;

/// Fills `out` with a new handle. It is checked first, so that a call that fails has no effect.
pub(crate) fn create<T>(
    out: Outcome<&mut *mut T>,
    make: impl FnOnce() -> Outcome<T>,
) -> fastbox_status {
    call(|| {
        let out = out?;
        *out = handle(make()?);
        Ok(())
    })
}

pub(crate) fn handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Fills `out` with a value, in the same way.
#[inline(always)]
pub(crate) fn answer<T>(out: Outcome<&mut T>, find: impl FnOnce() -> Outcome<T>) -> fastbox_status {
    call(|| {
        let out = out?;
        *out = find()?;
        Ok(())
    })
}

pub(crate) fn free<T>(handle: Option<Box<T>>) -> fastbox_status {
    call(|| {
        drop(handle);
        Ok(())
    })
}

#[inline(always)]
pub(crate) fn duration(timeout: u64) -> Duration {
    if timeout == FASTBOX_FOREVER { Duration::MAX } else { Duration::from_nanos(timeout) }
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(FASTBOX_FOREVER)
}

#[cold]
fn unusable_fd(fd: c_int, cause: std::io::Error) -> Failure {
    invalid(format_args!("descriptor {fd} cannot be used: {cause}; pass an open one"))
}

/// # Safety
/// If `fd` is open, it stays so.
pub(crate) unsafe fn borrow_fd<'a>(fd: c_int) -> Outcome<BorrowedFd<'a>> {
    // SAFETY: this only reads the descriptor's flags.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0 {
        return Err(unusable_fd(fd, std::io::Error::last_os_error()));
    }
    // SAFETY: it is open, and stays so by the caller's contract.
    Ok(unsafe { BorrowedFd::borrow_raw(fd) })
}

pub(crate) fn duplicate_fd(fd: c_int) -> Outcome<OwnedFd> {
    // SAFETY: it is only duplicated, which fails if it has been closed meanwhile.
    unsafe { borrow_fd(fd) }?.try_clone_to_owned().map_err(|cause| unusable_fd(fd, cause))
}

/// The start of an array, which is not null even if the array is empty.
#[inline(always)]
pub(crate) fn array<T>(start: *const T, len: usize) -> Outcome<*mut T> {
    if len == 0 {
        Ok(std::ptr::dangling_mut())
    } else if start.is_null() || len > isize::MAX as usize / size_of::<T>() {
        Err(invalid(format_args!(
            "an array at {start:p} cannot have a length of {len}; pass a valid pointer and length"
        )))
    } else {
        Ok(start.cast_mut())
    }
}

/// # Safety
/// A `start` that is not null has `len` readable bytes.
#[inline(always)]
pub(crate) unsafe fn slice<'a>(start: *const c_void, len: usize) -> Outcome<&'a [u8]> {
    // SAFETY: the caller's contract.
    Ok(unsafe { std::slice::from_raw_parts(array(start.cast(), len)?, len) })
}

/// # Safety
/// A `start` that is not null has `len` bytes that nothing else uses.
#[inline(always)]
pub(crate) unsafe fn slice_mut<'a>(start: *mut c_void, len: usize) -> Outcome<&'a mut [u8]> {
    // SAFETY: the caller's contract.
    Ok(unsafe { std::slice::from_raw_parts_mut(array(start.cast(), len)?, len) })
}

/// The pieces as they are, unless an empty one is null, which a Rust slice cannot be.
///
/// # Safety
/// As for [`slice`], for the array and for each piece.
#[inline(always)]
pub(crate) unsafe fn slices<'a>(
    pieces: *const iovec,
    count: usize,
) -> Outcome<Cow<'a, [IoSlice<'a>]>> {
    let start = array(pieces, count)?;
    // SAFETY: the caller's contract.
    let pieces = unsafe { std::slice::from_raw_parts(start, count) };
    if pieces.iter().all(|piece| !piece.iov_base.is_null() && piece.iov_len <= isize::MAX as usize)
    {
        // SAFETY: `IoSlice` is laid out as `iovec`, and each is a valid slice.
        return Ok(Cow::Borrowed(unsafe { std::slice::from_raw_parts(start.cast(), count) }));
    }
    // SAFETY: the caller's contract.
    unsafe { convert_each(pieces) }.map(Cow::Owned)
}

/// # Safety
/// As for [`slice`], for each piece.
#[cold]
unsafe fn convert_each(pieces: &[iovec]) -> Outcome<Vec<IoSlice<'_>>> {
    // SAFETY: the caller's contract.
    let convert = |piece: &iovec| unsafe { slice(piece.iov_base, piece.iov_len) }.map(IoSlice::new);
    pieces.iter().map(convert).collect()
}

/// # Safety
/// A `name` that is not null ends in a zero.
pub(crate) unsafe fn text<'a>(name: *const c_char) -> Outcome<&'a str> {
    if name.is_null() {
        return Err(null("name"));
    }
    // SAFETY: the caller's contract.
    let name = unsafe { CStr::from_ptr(name) };
    name.to_str()
        .map_err(|_| invalid(format_args!("the name {name:?} is not UTF-8; use one that is")))
}

/// The length of all the pieces together, or 0 if the array is not valid.
///
/// # Safety
/// As for [`slice`], for the array.
#[inline(always)]
pub(crate) unsafe fn total_len(pieces: *const iovec, count: usize) -> usize {
    let Ok(start) = array(pieces, count) else { return 0 };
    // SAFETY: the caller's contract.
    let pieces = unsafe { std::slice::from_raw_parts(start, count) };
    pieces.iter().fold(0, |len, piece| len.saturating_add(piece.iov_len))
}

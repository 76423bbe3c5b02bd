//! What is received.

use std::ffi::{c_int, c_void};
use std::os::fd::IntoRawFd;

use fastbox::Message;

use crate::arguments::{answer, create, free, given, handle};
use crate::cancel::without_cancellation;
use crate::pool::fastbox_buf;
use crate::status::{Failure, Outcome, call, fastbox_status};

/// A received message. Any number can be kept, without holding up the sender.
pub struct fastbox_message(pub(crate) Message);

/// The parts of a message. Its bytes are read-only, and aligned to 8.
#[repr(C)]
pub struct fastbox_message_ref {
    /// The body.
    pub bytes: *const c_void,
    /// The length of the body.
    pub len: usize,
    /// What was sent along with a buffer.
    pub header: *const c_void,
    /// The length of the header, which is 0 for other messages.
    pub header_len: usize,
    /// The tag that it was sent with.
    pub tag: u8,
}

impl fastbox_message_ref {
    #[inline(always)]
    pub(crate) fn new(tag: u8, header: &[u8], body: &[u8]) -> Self {
        let (len, header_len) = (body.len(), header.len());
        Self { bytes: body.as_ptr().cast(), len, header: header.as_ptr().cast(), header_len, tag }
    }
}

/// The parts of a message, which last until it is freed.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_message_as_ref(
    message: Option<&fastbox_message>,
    parts: Option<&mut fastbox_message_ref>,
) -> fastbox_status {
    answer(given!(parts), || {
        let message = &given!(message)?.0;
        Ok(fastbox_message_ref::new(message.tag(), message.header(), message))
    })
}

/// Whether the body lies where its sender wrote it.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_message_is_lent(
    message: Option<&fastbox_message>,
    is_lent: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(is_lent), || Ok(given!(message)?.0.is_lent()))
}

/// Turns the body into a frozen buffer, which can be lent onward. A body that was lent is not copied.
/// It frees the message, even if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_message_into_buf(
    message: Option<Box<fastbox_message>>,
    buf: Option<&mut *mut fastbox_buf>,
) -> fastbox_status {
    create(given!(buf), || Ok(given!(message)?.0.into_buf()?.into()))
}

/// Moves `items` into an array from `malloc`, which is null if there are none.
fn into_array<T, U>(items: Vec<T>, convert: impl Fn(T) -> U) -> Outcome<(*mut U, usize)> {
    let count = items.len();
    if count == 0 {
        return Ok((std::ptr::null_mut(), 0));
    }
    // SAFETY: `calloc` takes any numbers.
    let start = unsafe { libc::calloc(count, size_of::<U>()) }.cast::<U>();
    if start.is_null() {
        let text = "there is no memory for the attachments, which are lost; free some";
        return Err(Failure::Own(fastbox_status::FASTBOX_LIMIT_REACHED, text.into()));
    }
    for (index, item) in items.into_iter().enumerate() {
        // SAFETY: the array has room for all.
        unsafe { start.add(index).write(convert(item)) };
    }
    Ok((start, count))
}

/// Takes the attached buffers, in their order. Free each, and give the array to free().
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_message_take_bufs(
    message: Option<&mut fastbox_message>,
    bufs: Option<&mut *mut *mut fastbox_buf>,
    count: Option<&mut usize>,
) -> fastbox_status {
    call(|| {
        let (message, bufs, count) = (given!(message)?, given!(bufs)?, given!(count)?);
        (*bufs, *count) = into_array(message.0.take_bufs(), |buf| handle(buf.into()))?;
        Ok(())
    })
}

/// Takes the attached descriptors, in their order. Close each, and give the array to free().
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_message_take_fds(
    message: Option<&mut fastbox_message>,
    fds: Option<&mut *mut c_int>,
    count: Option<&mut usize>,
) -> fastbox_status {
    without_cancellation(|| {
        call(|| {
            let (message, fds, count) = (given!(message)?, given!(fds)?, given!(count)?);
            (*fds, *count) = into_array(message.0.take_fds(), IntoRawFd::into_raw_fd)?;
            Ok(())
        })
    })
}

/// Frees a message. One that was lent goes back to its pool.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_message_free(message: Option<Box<fastbox_message>>) -> fastbox_status {
    free(message)
}

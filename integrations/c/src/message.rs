//! What is received.

use std::ffi::c_void;

use fastbox::Message;

use crate::arguments::{answer, free, given};
use crate::status::fastbox_status;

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

/// Frees a message. One that was lent goes back to its pool.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_message_free(message: Option<Box<fastbox_message>>) -> fastbox_status {
    free(message)
}

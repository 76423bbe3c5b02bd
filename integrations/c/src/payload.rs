//! What is sent, in one struct for all patterns.

use std::ffi::{c_int, c_void};

use fastbox::Attachment;

use crate::arguments::{array, borrow_fd, null, slice};
use crate::pool::{Sendable, fastbox_buf, sendable};
use crate::status::{Outcome, invalid};

/// A message to send. Zero is the default of each field but the first, which FASTBOX_PAYLOAD fills
/// in. Later versions may add fields at the end. All that it points to stays the caller's.
#[repr(C)]
pub struct fastbox_payload {
    /// sizeof(fastbox_payload), which tells the library what fields the program knows.
    pub size: usize,
    /// The receiver finds it in fastbox_message_ref.
    pub tag: u8,
    /// The body, which is copied. If there is a `buf`, this is its header.
    pub bytes: *const c_void,
    /// The length of `bytes`.
    pub len: usize,
    /// A body that is not copied: a frozen buffer to lend, or one to hand over.
    pub buf: *const fastbox_buf,
    /// More such buffers to attach. Only links, endpoints and calls carry attachments.
    pub bufs: *const *const fastbox_buf,
    /// The number of `bufs`.
    pub buf_count: usize,
    /// Descriptors to attach. The receiver gets duplicates.
    pub fds: *const c_int,
    /// The number of `fds`.
    pub fd_count: usize,
}

/// A payload whose pointers have been checked.
pub(crate) struct Checked<'a> {
    pub(crate) tag: u8,
    pub(crate) bytes: &'a [u8],
    pub(crate) buf: Option<Sendable<'a>>,
    pub(crate) attachments: Vec<Attachment<'a>>,
}

/// # Safety
/// `payload` is null, or it and all that it points to are valid.
#[inline(always)]
pub(crate) unsafe fn check<'a>(payload: *const fastbox_payload) -> Outcome<Checked<'a>> {
    // SAFETY: the caller's contract.
    unsafe {
        let payload = known_fields(payload)?;
        let has_attachments = payload.buf_count != 0 || payload.fd_count != 0;
        Ok(Checked {
            tag: payload.tag,
            bytes: slice(payload.bytes, payload.len)?,
            buf: payload.buf.as_ref().map(sendable).transpose()?,
            attachments: if has_attachments { attachments(payload)? } else { Vec::new() },
        })
    }
}

/// The length of header and body, or 0 if the payload is not valid.
///
/// # Safety
/// As for [`check`].
#[inline(always)]
pub(crate) unsafe fn len(payload: *const fastbox_payload) -> usize {
    // SAFETY: the caller's contract.
    unsafe {
        known_fields(payload).map_or(0, |payload| {
            payload.len.saturating_add(payload.buf.as_ref().map_or(0, fastbox_buf::len))
        })
    }
}

/// A program that was built with a later header may pass a longer struct. That is fine while it
/// leaves the new fields at zero.
///
/// # Safety
/// `payload` is null, or has as many bytes as its first field says.
#[inline(always)]
unsafe fn known_fields<'a>(payload: *const fastbox_payload) -> Outcome<&'a fastbox_payload> {
    const KNOWN: usize = size_of::<fastbox_payload>();
    /// A larger size was never set.
    const MAX_SIZE: usize = 4096;
    if payload.is_null() {
        return Err(null("payload"));
    }
    // SAFETY: the caller's contract.
    let size = unsafe { payload.cast::<usize>().read() };
    if !(KNOWN..=MAX_SIZE).contains(&size) {
        return Err(invalid(format_args!(
            "a payload cannot have a `size` of {size}; set it to sizeof(fastbox_payload)"
        )));
    }
    // SAFETY: the caller's contract.
    let unknown = unsafe { slice(payload.add(1).cast(), size - KNOWN) }?;
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(invalid(
            "the payload uses a field of a later fastbox.h; upgrade the library, or leave it zero",
        ));
    }
    // SAFETY: it has at least the known fields.
    Ok(unsafe { &*payload })
}

/// # Safety
/// As for [`check`].
unsafe fn attachments(payload: &fastbox_payload) -> Outcome<Vec<Attachment<'_>>> {
    let &fastbox_payload { bufs, buf_count, fds, fd_count, .. } = payload;
    let mut attachments = Vec::new();
    // SAFETY: the caller's contract.
    unsafe {
        for buf in std::slice::from_raw_parts(array(bufs, buf_count)?, buf_count) {
            attachments.push(match sendable(buf.as_ref().ok_or_else(|| null("bufs[n]"))?)? {
                Sendable::Lent(buf) => buf.into(),
                Sendable::Handover(handover) => handover.into(),
            });
        }
        for &fd in std::slice::from_raw_parts(array(fds, fd_count)?, fd_count) {
            attachments.push(borrow_fd(fd)?.into());
        }
    }
    Ok(attachments)
}

/// Evaluates `$send` with the Rust payload for a [`Checked`]. Each kind of payload is a type of its
/// own, so a closure cannot do this.
macro_rules! with_payload {
    ($checked:expr, |$payload:ident| $send:expr) => {{
        use $crate::payload::{Checked, with_payload};
        use $crate::pool::Sendable;
        let Checked { tag, bytes, buf, attachments } = $checked;
        match buf {
            None => with_payload!(@ (tag, bytes), attachments, $payload, $send),
            Some(Sendable::Lent(buf)) => {
                with_payload!(@ (tag, (bytes, buf)), attachments, $payload, $send)
            }
            Some(Sendable::Handover(buf)) => {
                with_payload!(@ (tag, (bytes, buf)), attachments, $payload, $send)
            }
        }
    }};
    // A parcel takes no fast path, so one is made only for attachments.
    (@ $main:expr, $attachments:ident, $payload:ident, $send:expr) => {
        if $attachments.is_empty() {
            let $payload = $main;
            $send
        } else {
            let $payload = fastbox::Parcel::new($main, &$attachments);
            $send
        }
    };
}
pub(crate) use with_payload;

/// The body of a function that sends a `fastbox_payload`, and may wait for room.
macro_rules! send_payload {
    ($payload:ident, $timeout:ident, $send:expr) => {{
        // SAFETY: the header's contract.
        let len = unsafe { $crate::payload::len($payload) };
        $crate::cancel::wait_to_send(len, $timeout, |$timeout| {
            // SAFETY: the header's contract.
            let checked = unsafe { $crate::payload::check($payload) }?;
            Ok($crate::payload::with_payload!(checked, |$payload| $send?))
        })
    }};
}
pub(crate) use send_payload;

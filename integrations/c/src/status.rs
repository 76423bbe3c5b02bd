//! Error codes, the text of the last error, and the wall that no panic crosses.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastbox::{Error, ErrorKind};

use crate::arguments::given;
use crate::endpoint::fastbox_peer_id;

/// How a call went. Later versions may add codes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum fastbox_status {
    /// It worked.
    FASTBOX_OK = 0,
    /// A call that does not block would have had to wait.
    FASTBOX_WOULD_BLOCK = 1,
    /// The timeout passed first.
    FASTBOX_TIMED_OUT = 2,
    /// The peer closed its end, and all that it sent has been received.
    FASTBOX_CLOSED = 3,
    /// The peer's process ended without closing, and all that it sent has been received.
    FASTBOX_PEER_DIED = 4,
    /// The message or buffer is larger than a limit allows.
    FASTBOX_TOO_LARGE = 5,
    /// The next message does not fit the buffer. It stays; see fastbox_error_needed.
    FASTBOX_BUFFER_TOO_SMALL = 6,
    /// The peer broke the protocol.
    FASTBOX_CORRUPT = 7,
    /// The peer speaks another version of the protocol.
    FASTBOX_VERSION_MISMATCH = 8,
    /// The peer is another user, or a key lacks the right.
    FASTBOX_PERMISSION_DENIED = 9,
    /// The handle was inherited through fork, and belongs to the parent.
    FASTBOX_FORKED = 10,
    /// The owner has taken the region back.
    FASTBOX_REVOKED = 11,
    /// Nobody listens under that name, or there is no such peer.
    FASTBOX_NOT_FOUND = 12,
    /// A live server has that name.
    FASTBOX_NAME_IN_USE = 13,
    /// An argument or an option cannot work, or the call cannot be made from a handler.
    FASTBOX_INVALID_INPUT = 14,
    /// An access lies outside its region or allocation.
    FASTBOX_OUT_OF_BOUNDS = 15,
    /// Descriptors, memory or another resource ran out.
    FASTBOX_LIMIT_REACHED = 16,
    /// A forced engine or a required kind of page is not available.
    FASTBOX_UNAVAILABLE = 17,
    /// A waker ended the wait.
    FASTBOX_WOKEN = 18,
    /// A system call failed for another reason.
    FASTBOX_SYSTEM = 19,
    /// A bug in fastbox. Free the handle.
    FASTBOX_PANICKED = 20,
    /// The server gave up the request without answering.
    FASTBOX_NO_REPLY = 21,
    /// The other side uses another type.
    FASTBOX_TYPE_MISMATCH = 22,
}

use fastbox_status::*;

pub(crate) enum Failure {
    Library(Error),
    /// It ends a wait even if it is `TimedOut`, which otherwise ends only one step of it.
    Final(Error),
    /// Found by this crate, which cannot make an `Error` with a text.
    Own(fastbox_status, Box<str>),
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

#[cold]
pub(crate) fn invalid(text: impl ToString) -> Failure {
    Failure::Own(FASTBOX_INVALID_INPUT, text.to_string().into())
}

fn status_of(kind: ErrorKind) -> fastbox_status {
    match kind {
        ErrorKind::WouldBlock => FASTBOX_WOULD_BLOCK,
        ErrorKind::TimedOut => FASTBOX_TIMED_OUT,
        ErrorKind::Closed => FASTBOX_CLOSED,
        ErrorKind::PeerDied => FASTBOX_PEER_DIED,
        ErrorKind::TooLarge => FASTBOX_TOO_LARGE,
        ErrorKind::BufferTooSmall => FASTBOX_BUFFER_TOO_SMALL,
        ErrorKind::Corrupt => FASTBOX_CORRUPT,
        ErrorKind::VersionMismatch => FASTBOX_VERSION_MISMATCH,
        ErrorKind::PermissionDenied => FASTBOX_PERMISSION_DENIED,
        ErrorKind::Forked => FASTBOX_FORKED,
        ErrorKind::Revoked => FASTBOX_REVOKED,
        ErrorKind::NotFound => FASTBOX_NOT_FOUND,
        ErrorKind::NameInUse => FASTBOX_NAME_IN_USE,
        ErrorKind::InvalidInput => FASTBOX_INVALID_INPUT,
        ErrorKind::OutOfBounds => FASTBOX_OUT_OF_BOUNDS,
        ErrorKind::LimitReached => FASTBOX_LIMIT_REACHED,
        ErrorKind::Unavailable => FASTBOX_UNAVAILABLE,
        ErrorKind::Woken => FASTBOX_WOKEN,
        ErrorKind::NoReply => FASTBOX_NO_REPLY,
        ErrorKind::TypeMismatch => FASTBOX_TYPE_MISMATCH,
        _ => FASTBOX_SYSTEM,
    }
}

thread_local! {
    /// The text is made on demand, so that `WouldBlock` does not allocate.
    static LAST: RefCell<Option<(Failure, Option<CString>)>> = const { RefCell::new(None) };
}

/// Makes `failure` this thread's last error.
#[cold]
pub(crate) fn remember(failure: Failure) -> fastbox_status {
    let status = match &failure {
        Failure::Library(error) | Failure::Final(error) => status_of(error.kind()),
        Failure::Own(status, _) => *status,
    };
    // A thread that is ending has no place for it any more, and gets the status alone.
    let _ = LAST.try_with(|last| last.replace(Some((failure, None))));
    status
}

/// The body of every function.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Outcome) -> fastbox_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => FASTBOX_OK,
        Ok(Err(failure)) => remember(failure),
        Err(panic) => remember(panicked(&*panic)),
    }
}

#[cold]
fn panicked(panic: &dyn std::any::Any) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no text");
    let text = format!("fastbox panicked ({text}); free the handle, and report this as a bug");
    Failure::Own(FASTBOX_PANICKED, text.into())
}

/// The cause and the cure of this thread's last error, or "". It lasts until the thread's next one.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_error_text() -> *const c_char {
    let describe = |failure: &Failure| {
        let text = match failure {
            Failure::Library(error) | Failure::Final(error) => error.to_string(),
            Failure::Own(_, text) => text.to_string(),
        };
        CString::new(text.replace('\0', "\\0")).unwrap_or_default()
    };
    let text = LAST.try_with(|last| {
        let mut last = last.borrow_mut();
        last.as_mut().map(|(failure, text)| text.get_or_insert_with(|| describe(failure)).as_ptr())
    });
    text.ok().flatten().unwrap_or(c"".as_ptr())
}

/// Reads a detail of the last error, which stays the last if it has none.
fn detail<T>(out: &mut T, read: impl FnOnce(&Error) -> Option<T>) -> fastbox_status {
    let found = LAST.try_with(|last| match &*last.borrow() {
        Some((Failure::Library(error) | Failure::Final(error), _)) => read(error),
        _ => None,
    });
    found.ok().flatten().map_or(FASTBOX_NOT_FOUND, |found| {
        *out = found;
        FASTBOX_OK
    })
}

/// The peer that this thread's last error is about. FASTBOX_NOT_FOUND if it names none.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_error_peer(peer: Option<&mut fastbox_peer_id>) -> fastbox_status {
    given!(peer).map_or_else(remember, |peer| detail(peer, |error| Some(error.peer()?.to_bits())))
}

/// After FASTBOX_BUFFER_TOO_SMALL, the length of the message that waits. Else FASTBOX_NOT_FOUND.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_error_needed(len: Option<&mut usize>) -> fastbox_status {
    given!(len).map_or_else(remember, |len| detail(len, Error::needed))
}

/// After a call to a server has failed, whether that may have seen the request. If not, the call has
/// had no effect, and is safe to make again.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_error_may_have_reached_server(
    may_have: Option<&mut bool>,
) -> fastbox_status {
    given!(may_have).map_or_else(remember, |may_have| {
        *may_have = false;
        detail(may_have, |error| Some(error.may_have_reached_server()));
        FASTBOX_OK
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_its_text() {
        assert_eq!(call(|| panic!("a {} bug", "real".to_owned())), FASTBOX_PANICKED);
        // SAFETY: the text lasts until the next error.
        let text = unsafe { std::ffi::CStr::from_ptr(fastbox_error_text()) };
        assert!(text.to_str().unwrap().contains("a real bug"));
    }
}

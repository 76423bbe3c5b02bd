//! An endpoint's events, and the ways to wait for them.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;

use fastbox::{Context, Error, ErrorKind, Event, PeerId, Waker};

use crate::arguments::{answer, create, duration, free, given};
use crate::cancel::wait;
use crate::endpoint::{fastbox_endpoint, fastbox_operation_id, fastbox_peer_id, outside};
use crate::message::fastbox_message_ref;
use crate::status::{call, fastbox_status, remember};

/// What has happened. Later versions may add kinds, which a handler should pass over.
#[repr(C)]
pub enum fastbox_event_kind {
    /// A peer's message, to be read where it arrived.
    FASTBOX_EVENT_MESSAGE = 1,
    /// A peer has connected, or has been connected to.
    FASTBOX_EVENT_JOINED = 2,
    /// A peer has left, after its last message. The status says how.
    FASTBOX_EVENT_LEFT = 3,
    /// A started operation has ended. The status says how.
    FASTBOX_EVENT_DONE = 4,
    /// A caller was turned away. The status says why.
    FASTBOX_EVENT_REFUSED = 5,
}

use fastbox_event_kind::*;

/// One event. It and its message last until the handler returns.
#[repr(C)]
pub struct fastbox_event {
    /// What has happened.
    pub kind: fastbox_event_kind,
    /// If this is an error, fastbox_error_text describes it.
    pub status: fastbox_status,
    /// Whom it is about, unless that is a caller that was refused.
    pub peer: fastbox_peer_id,
    /// The operation that has ended.
    pub operation: fastbox_operation_id,
    /// The old value of an atomic that has ended.
    pub value: u64,
    /// The message that has come.
    pub message: fastbox_message_ref,
}

/// Takes one event, and must return: no longjmp and no exception. While it runs, the endpoint takes
/// only sends with a timeout of 0 and fastbox_endpoint_start_send, from one thread at a time.
pub type fastbox_handler =
    Option<unsafe extern "C" fn(argument: *mut c_void, event: &fastbox_event)>;

/// Ends an endpoint's waits. Any number of threads may use it at once.
pub struct fastbox_waker(Waker);

#[inline(always)]
fn translate(event: &Event<'_>) -> Option<fastbox_event> {
    let about = |kind, peer: PeerId| fastbox_event {
        kind,
        status: fastbox_status::FASTBOX_OK,
        peer: peer.to_bits(),
        operation: 0,
        value: 0,
        message: fastbox_message_ref::new(0, &[], &[]),
    };
    let failed = |kind, peer, error: &Error| fastbox_event {
        status: remember(error.clone().into()),
        ..about(kind, peer)
    };
    Some(match event {
        Event::Message(from, message) => fastbox_event {
            message: fastbox_message_ref::new(message.tag(), message.header(), message),
            ..about(FASTBOX_EVENT_MESSAGE, *from)
        },
        Event::Joined(peer) => about(FASTBOX_EVENT_JOINED, *peer),
        Event::Left(peer, error) => failed(FASTBOX_EVENT_LEFT, *peer, error),
        Event::Done(done) => fastbox_event {
            operation: done.id().to_bits(),
            ..match done.value() {
                Ok(value) => fastbox_event { value, ..about(FASTBOX_EVENT_DONE, done.peer()) },
                Err(error) => failed(FASTBOX_EVENT_DONE, done.peer(), &error),
            }
        },
        Event::Refused(error) => failed(FASTBOX_EVENT_REFUSED, PeerId::from_bits(u64::MAX), error),
        _ => return None,
    })
}

/// Does the work that is there, without blocking, and counts the events that it hands to the handler.
/// A call that finds nothing makes no system call as a rule.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_progress(
    endpoint: *mut fastbox_endpoint,
    handler: fastbox_handler,
    argument: *mut c_void,
    count: Option<&mut usize>,
) -> fastbox_status {
    answer(given!(count), || {
        let handler = given!(handler)?;
        // SAFETY: the header's contract. The cell lies apart from the endpoint that is borrowed.
        let (endpoint, listed) = unsafe { (outside(endpoint)?, &(*endpoint).context) };
        Ok(endpoint.progress(
            #[inline(always)]
            |context: &mut Context<'_>, event| {
                if let Some(event) = translate(&event) {
                    listed.set(Some(NonNull::from(context).cast()));
                    // SAFETY: the header's contract.
                    unsafe { handler(argument, &event) };
                    listed.set(None);
                }
            },
        )?)
    })
}

/// Sleeps until there is work for fastbox_endpoint_progress, or a waker ends the wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_wait(
    endpoint: *mut fastbox_endpoint,
    timeout: u64,
) -> fastbox_status {
    wait(timeout, |timeout| {
        // SAFETY: the header's contract.
        match (unsafe { outside(endpoint) }?.wait(duration(timeout))?, timeout) {
            (true, _) => Ok(()),
            (false, 0) => Err(Error::from(ErrorKind::WouldBlock).into()),
            (false, _) => Err(Error::from(ErrorKind::TimedOut).into()),
        }
    })
}

/// Like fastbox_listener_arm, for the next message or event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_arm(
    endpoint: *mut fastbox_endpoint,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        // SAFETY: the header's contract.
        let endpoint = unsafe { outside(endpoint) }?;
        *given!(fd)? = endpoint.as_raw_fd();
        Ok(endpoint.arm())
    })
}

/// Like fastbox_listener_arm, for room after a send to this peer that would block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_arm_send(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        // SAFETY: the header's contract.
        let endpoint = unsafe { outside(endpoint) }?;
        *given!(fd)? = endpoint.as_raw_fd();
        Ok(endpoint.arm_send(PeerId::from_bits(peer)))
    })
}

/// A handle with which other threads can end this endpoint's waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_waker(
    endpoint: *mut fastbox_endpoint,
    waker: Option<&mut *mut fastbox_waker>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    create(given!(waker), || Ok(fastbox_waker(unsafe { outside(endpoint) }?.waker()?)))
}

/// Ends the present or the next wait. A receive that finds no message fails with FASTBOX_WOKEN.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_waker_wake(waker: Option<&fastbox_waker>) -> fastbox_status {
    call(|| given!(waker).map(|waker| waker.0.wake()))
}

/// Frees the handle, before or after its endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_waker_free(waker: Option<Box<fastbox_waker>>) -> fastbox_status {
    free(waker)
}

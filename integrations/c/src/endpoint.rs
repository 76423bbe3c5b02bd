//! Many peers: meeting, sending and receiving.
//!
//! C has no `Context`. While a handler runs, the handle remembers the handler's, sends through it,
//! and refuses all else. So no call reaches the endpoint that `progress` has borrowed.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

use fastbox::{Address, Context, Endpoint, Group, Payload, PeerId};
use libc::iovec;

use crate::arguments::{
    answer, array, create, duration, given, handle, null, slice, slices, text, total_len,
};
use crate::cancel::{wait, wait_to_send};
use crate::config::{fastbox_config, or_default};
use crate::message::fastbox_message;
use crate::payload::{fastbox_payload, send_payload};
use crate::pool::{fastbox_buf, frozen};
use crate::stats::{fastbox_limit, fastbox_stat, pick_limit, pick_stat};
use crate::status::{Failure, Outcome, call, fastbox_status, invalid};

/// Messages and one-sided memory with any number of peers. It has no thread: it answers callers and
/// serves peers in its calls that receive, wait or make progress.
pub struct fastbox_endpoint {
    home: UnsafeCell<Home>,
    /// Set while a handler runs.
    pub(crate) context: Cell<Option<NonNull<Context<'static>>>>,
}

/// Names one peer of one endpoint, and never another. In a group, a rank's id is its rank.
pub type fastbox_peer_id = u64;

/// Names a started operation until its event. An endpoint numbers them in order, from 1.
pub type fastbox_operation_id = u64;

/// By which an endpoint can be reached from its network namespace. Pass it by any means.
#[repr(C)]
pub struct fastbox_address {
    /// Opaque.
    pub bytes: [u8; 16],
}

const _: () = assert!(size_of::<fastbox_address>() == Address::LEN);

impl From<Address> for fastbox_address {
    fn from(address: Address) -> Self {
        Self { bytes: std::array::from_fn(|index| address.as_bytes()[index]) }
    }
}

#[allow(clippy::large_enum_variant, reason = "it is on the heap, and never moves")]
pub(crate) enum Home {
    Alone(Endpoint),
    InGroup(Group),
}

impl Home {
    #[inline(always)]
    fn endpoint(&mut self) -> &mut Endpoint {
        match self {
            Self::Alone(endpoint) => endpoint,
            Self::InGroup(group) => group.endpoint(),
        }
    }
}

impl From<Home> for fastbox_endpoint {
    fn from(home: Home) -> Self {
        Self { home: UnsafeCell::new(home), context: Cell::new(None) }
    }
}

/// What a handle gives access to now.
enum Entry<'a> {
    Outside(&'a mut Home),
    InHandler(&'a mut Context<'static>),
}

#[cold]
fn in_handler() -> Failure {
    invalid(
        "a handler can only send with a timeout of 0, or start a send; make this call after fastbox_endpoint_progress has returned",
    )
}

/// # Safety
/// `endpoint` is null or valid, and the result is dropped before the next call with it.
#[inline(always)]
unsafe fn enter<'a>(endpoint: *mut fastbox_endpoint) -> Outcome<Entry<'a>> {
    // SAFETY: the caller's contract. A context is listed only while its handler waits for C.
    unsafe {
        let handle = endpoint.as_ref().ok_or_else(|| null("endpoint"))?;
        Ok(match handle.context.get() {
            None => Entry::Outside(&mut *handle.home.get()),
            Some(mut context) => Entry::InHandler(context.as_mut()),
        })
    }
}

/// What holds the endpoint, unless a handler runs.
///
/// # Safety
/// As for [`enter`].
#[inline(always)]
pub(crate) unsafe fn home<'a>(endpoint: *mut fastbox_endpoint) -> Outcome<&'a mut Home> {
    // SAFETY: the caller's contract.
    match unsafe { enter(endpoint) }? {
        Entry::Outside(home) => Ok(home),
        Entry::InHandler(_) => Err(in_handler()),
    }
}

/// The endpoint, unless a handler runs.
///
/// # Safety
/// As for [`enter`].
#[inline(always)]
pub(crate) unsafe fn outside<'a>(endpoint: *mut fastbox_endpoint) -> Outcome<&'a mut Endpoint> {
    // SAFETY: the caller's contract.
    unsafe { home(endpoint) }.map(Home::endpoint)
}

impl Entry<'_> {
    #[inline(always)]
    fn send(self, to: fastbox_peer_id, payload: impl Payload, timeout: u64) -> Outcome {
        let to = PeerId::from_bits(to);
        Ok(match self {
            Self::Outside(home) => home.endpoint().send_timeout(to, payload, duration(timeout)),
            Self::InHandler(context) if timeout == 0 => context.try_send(to, payload),
            Self::InHandler(_) => return Err(in_handler()),
        }?)
    }
}

/// An endpoint that can be reached by its address.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_endpoint_new(
    config: Option<&fastbox_config>,
    endpoint: Option<&mut *mut fastbox_endpoint>,
) -> fastbox_status {
    create(given!(endpoint), || Ok(Home::Alone(Endpoint::new_with(&or_default(config))?).into()))
}

/// An endpoint that can also be reached by a name, as for a listener.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_bind(
    name: *const c_char,
    config: Option<&fastbox_config>,
    endpoint: Option<&mut *mut fastbox_endpoint>,
) -> fastbox_status {
    create(given!(endpoint), || {
        // SAFETY: the header's contract.
        Ok(Home::Alone(Endpoint::bind_with(unsafe { text(name) }?, &or_default(config))?).into())
    })
}

/// What another endpoint needs to connect to this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_address(
    endpoint: *mut fastbox_endpoint,
    address: Option<&mut fastbox_address>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(address), || Ok(unsafe { outside(endpoint) }?.address().into()))
}

/// A peer's own address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_peer_address(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    address: Option<&mut fastbox_address>,
) -> fastbox_status {
    answer(given!(address), || {
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint) }?.peer_address(PeerId::from_bits(peer))?.into())
    })
}

/// Connects by name, and returns once the peer has answered. If the two are connected already, this
/// gives the id that the peer has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_connect(
    endpoint: *mut fastbox_endpoint,
    name: *const c_char,
    peer: Option<&mut fastbox_peer_id>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(peer), || unsafe { Ok(outside(endpoint)?.connect(text(name)?)?.to_bits()) })
}

/// Connects by address. An endpoint's own gives the id by which it talks to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_connect_address(
    endpoint: *mut fastbox_endpoint,
    address: Option<&fastbox_address>,
    peer: Option<&mut fastbox_peer_id>,
) -> fastbox_status {
    answer(given!(peer), || {
        let address = Address::from_bytes(&given!(address)?.bytes)?;
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint) }?.connect_address(&address)?.to_bits())
    })
}

/// Closes the connection to a peer, which still gets all that was sent. Its unread messages are dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_disconnect(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| Ok(unsafe { outside(endpoint) }?.disconnect(PeerId::from_bits(peer))?))
}

/// Ends the connection to a peer at once, even if that is stalled. Its started operations end with
/// FASTBOX_CLOSED. Buffers that it has borrowed are never used again, since it may still read them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_abort(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| Ok(unsafe { outside(endpoint) }?.abort(PeerId::from_bits(peer))?))
}

/// Sends a whole message of any length. If it fails, it sends nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_send(
    endpoint: *mut fastbox_endpoint,
    to: fastbox_peer_id,
    tag: u8,
    bytes: *const c_void,
    len: usize,
    timeout: u64,
) -> fastbox_status {
    // SAFETY: the header's contract.
    wait_to_send(len, timeout, |timeout| unsafe {
        enter(endpoint)?.send(to, (tag, slice(bytes, len)?), timeout)
    })
}

/// Sends all the pieces as one message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_send_vectored(
    endpoint: *mut fastbox_endpoint,
    to: fastbox_peer_id,
    tag: u8,
    pieces: *const iovec,
    count: usize,
    timeout: u64,
) -> fastbox_status {
    // SAFETY: the header's contract.
    let len = unsafe { total_len(pieces, count) };
    // SAFETY: the header's contract.
    wait_to_send(len, timeout, |timeout| unsafe {
        enter(endpoint)?.send(to, (tag, &*slices(pieces, count)?), timeout)
    })
}

/// Lends a frozen buffer, with a copy of a header, which may be empty. The handle stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_send_buf(
    endpoint: *mut fastbox_endpoint,
    to: fastbox_peer_id,
    tag: u8,
    header: *const c_void,
    header_len: usize,
    buf: Option<&fastbox_buf>,
    timeout: u64,
) -> fastbox_status {
    let len = frozen(buf).map_or(0, |buf| buf.len());
    // SAFETY: the header's contract.
    wait_to_send(len, timeout, |timeout| unsafe {
        enter(endpoint)?.send(to, (tag, (slice(header, header_len)?, frozen(buf)?)), timeout)
    })
}

/// Sends any payload: also one with attachments, or with a buffer to hand over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_send_payload(
    endpoint: *mut fastbox_endpoint,
    to: fastbox_peer_id,
    payload: *const fastbox_payload,
    timeout: u64,
) -> fastbox_status {
    // SAFETY: the header's contract.
    let enter = || unsafe { enter(endpoint) };
    send_payload!(payload, timeout, enter()?.send(to, payload, timeout))
}

/// Starts a send that never blocks. The bytes must stay as they are until its FASTBOX_EVENT_DONE,
/// which also carries any error. Later sends to the peer queue behind it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_start_send(
    endpoint: *mut fastbox_endpoint,
    to: fastbox_peer_id,
    tag: u8,
    bytes: *const c_void,
    len: usize,
    operation: Option<&mut fastbox_operation_id>,
) -> fastbox_status {
    answer(given!(operation), || {
        let (to, bytes) = (PeerId::from_bits(to), array(bytes.cast::<u8>(), len)?);
        // SAFETY: the header's contract, and this function's.
        let started = unsafe {
            match enter(endpoint)? {
                Entry::Outside(home) => home.endpoint().start_send_raw(to, tag, bytes, len),
                Entry::InHandler(context) => context.start_send_raw(to, tag, bytes, len),
            }
        };
        Ok(started?.to_bits())
    })
}

/// Waits for the next message from any peer. A departure is reported once, as an error with a
/// fastbox_error_peer, and the endpoint works on. FASTBOX_LIMIT_REACHED may name a peer too, which
/// has not left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_recv(
    endpoint: *mut fastbox_endpoint,
    timeout: u64,
    mut from: Option<&mut fastbox_peer_id>,
    mut message: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let from = given!(from.as_deref_mut())?;
        let message = given!(message.as_deref_mut())?;
        // SAFETY: the header's contract.
        let (peer, received) = unsafe { outside(endpoint) }?.recv_timeout(duration(timeout))?;
        (*from, *message) = (peer.to_bits(), handle(fastbox_message(received)));
        Ok(())
    })
}

/// Waits for the next message from one peer. Those of the others stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_recv_from(
    endpoint: *mut fastbox_endpoint,
    from: fastbox_peer_id,
    timeout: u64,
    mut message: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let message = given!(message.as_deref_mut())?;
        // SAFETY: the header's contract.
        let endpoint = unsafe { outside(endpoint) }?;
        let received = endpoint.recv_from_timeout(PeerId::from_bits(from), duration(timeout))?;
        *message = handle(fastbox_message(received));
        Ok(())
    })
}

/// The longest message on one path to a peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_limits(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    limit: fastbox_limit,
    len: Option<&mut usize>,
) -> fastbox_status {
    answer(given!(len), || {
        // SAFETY: the header's contract.
        pick_limit(unsafe { outside(endpoint) }?.limits(PeerId::from_bits(peer))?, limit)
    })
}

/// One counter, of all peers together, past ones too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_stats(
    endpoint: *mut fastbox_endpoint,
    stat: fastbox_stat,
    value: Option<&mut u64>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(value), || pick_stat(unsafe { outside(endpoint) }?.stats(), stat))
}

/// Closes every connection, and abandons the operations that have not ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_free(endpoint: *mut fastbox_endpoint) -> fastbox_status {
    call(|| {
        if !endpoint.is_null() {
            // SAFETY: the header's contract. No handler runs, so nothing else refers to it.
            unsafe {
                if let Home::InGroup(_) = home(endpoint)? {
                    return Err(invalid("this endpoint is a part of a group; free the group"));
                }
                drop(Box::from_raw(endpoint));
            }
        }
        Ok(())
    })
}

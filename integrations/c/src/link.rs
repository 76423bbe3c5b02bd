//! Two processes.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;

use fastbox::{Link, Listener, Receiver, Sender};
use libc::iovec;

use crate::arguments::{
    answer, create, duplicate_fd, duration, free, given, handle, null, slice, slice_mut, slices,
    text, total_len,
};
use crate::cancel::{SHORT_MESSAGE, wait, wait_to_send, without_cancellation};
use crate::config::{FASTBOX_FOREVER, fastbox_config, or_default};
use crate::message::fastbox_message;
use crate::payload::{fastbox_payload, send_payload};
use crate::pool::{fastbox_buf, frozen};
use crate::stats::{fastbox_limit, fastbox_stat, pick_limit, pick_stat};
use crate::status::{Outcome, call, fastbox_status};

/// Accepts links under a name. Any number of threads may use it at once.
pub struct fastbox_listener(Listener);

/// A two-way connection to one other process. One thread may send while another receives.
pub struct fastbox_link {
    sender: Sender,
    receiver: Receiver,
}

impl From<Link> for fastbox_link {
    fn from(link: Link) -> Self {
        let (sender, receiver) = link.split();
        Self { sender, receiver }
    }
}

/// # Safety
/// `link` is null or valid. No reference to the whole is made, since the other half may be in use.
unsafe fn sender<'a>(link: *mut fastbox_link) -> Outcome<&'a mut Sender> {
    // SAFETY: the caller's contract.
    if link.is_null() { Err(null("link")) } else { Ok(unsafe { &mut (*link).sender }) }
}

/// # Safety
/// As for [`sender`].
unsafe fn receiver<'a>(link: *mut fastbox_link) -> Outcome<&'a mut Receiver> {
    // SAFETY: the caller's contract.
    if link.is_null() { Err(null("link")) } else { Ok(unsafe { &mut (*link).receiver }) }
}

/// Takes a name. One with a '/' in it is a path, which works between containers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_listener_bind(
    name: *const c_char,
    config: Option<&fastbox_config>,
    listener: Option<&mut *mut fastbox_listener>,
) -> fastbox_status {
    create(given!(listener), || {
        // SAFETY: the header's contract.
        Ok(fastbox_listener(Listener::bind_with(unsafe { text(name) }?, &or_default(config))?))
    })
}

/// Waits for the next client. The listener works on after every error.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_listener_accept(
    listener: Option<&fastbox_listener>,
    timeout: u64,
    mut link: Option<&mut *mut fastbox_link>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let link = given!(link.as_deref_mut())?;
        *link = handle(given!(listener)?.0.accept_timeout(duration(timeout))?.into());
        Ok(())
    })
}

/// Gives the descriptor for poll or epoll, and says whether it is now safe to sleep until that is
/// readable. If not, try to accept. The descriptor is always the same; never read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_listener_arm(
    listener: Option<&fastbox_listener>,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        let listener = &given!(listener)?.0;
        *given!(fd)? = listener.as_raw_fd();
        Ok(listener.arm())
    })
}

/// Gives up the name. Links that were accepted go on.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_listener_free(listener: Option<Box<fastbox_listener>>) -> fastbox_status {
    free(listener)
}

/// Connects, and returns once the listener has accepted. Without FASTBOX_OPTION_TIMEOUT it fails at
/// once if nobody listens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_connect(
    name: *const c_char,
    config: Option<&fastbox_config>,
    link: Option<&mut *mut fastbox_link>,
) -> fastbox_status {
    create(given!(link), || {
        // SAFETY: the header's contract.
        Ok(Link::connect_with(unsafe { text(name) }?, &or_default(config))?.into())
    })
}

/// Meets the peer over a Unix stream socket, and returns once that has done the same with the other
/// end. The socket stays the caller's, who should close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_from_socket(
    socket: c_int,
    config: Option<&fastbox_config>,
    link: Option<&mut *mut fastbox_link>,
) -> fastbox_status {
    without_cancellation(|| {
        create(given!(link), || {
            Ok(Link::from_socket_with(duplicate_fd(socket)?.into(), &or_default(config))?.into())
        })
    })
}

/// The link to the Rust program that started this one with Link::spawn.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_link_from_parent(
    config: Option<&fastbox_config>,
    link: Option<&mut *mut fastbox_link>,
) -> fastbox_status {
    create(given!(link), || Ok(Link::from_parent_with(&or_default(config))?.into()))
}

/// Two ends of one link, for threads and tests.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_link_pair(
    config: Option<&fastbox_config>,
    left: Option<&mut *mut fastbox_link>,
    right: Option<&mut *mut fastbox_link>,
) -> fastbox_status {
    call(|| {
        let (left, right) = (given!(left)?, given!(right)?);
        let ends = Link::pair_with(&or_default(config))?;
        (*left, *right) = (handle(ends.0.into()), handle(ends.1.into()));
        Ok(())
    })
}

/// Sends a whole message of any length. If it fails, it sends nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_send(
    link: *mut fastbox_link,
    tag: u8,
    bytes: *const c_void,
    len: usize,
    timeout: u64,
) -> fastbox_status {
    // SAFETY: the header's contract.
    wait_to_send(len, timeout, |timeout| unsafe {
        Ok(sender(link)?.send_timeout((tag, slice(bytes, len)?), duration(timeout))?)
    })
}

/// Sends all the pieces as one message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_send_vectored(
    link: *mut fastbox_link,
    tag: u8,
    pieces: *const iovec,
    count: usize,
    timeout: u64,
) -> fastbox_status {
    // SAFETY: the header's contract.
    let len = unsafe { total_len(pieces, count) };
    // SAFETY: the header's contract.
    wait_to_send(len, timeout, |timeout| unsafe {
        Ok(sender(link)?.send_timeout((tag, &*slices(pieces, count)?), duration(timeout))?)
    })
}

/// Lends a frozen buffer, with a copy of a header, which may be empty. The handle stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_send_buf(
    link: *mut fastbox_link,
    tag: u8,
    header: *const c_void,
    header_len: usize,
    buf: Option<&fastbox_buf>,
    timeout: u64,
) -> fastbox_status {
    let len = frozen(buf).map_or(0, |buf| buf.len());
    // SAFETY: the header's contract.
    wait_to_send(len, timeout, |timeout| unsafe {
        let payload = (slice(header, header_len)?, frozen(buf)?);
        Ok(sender(link)?.send_timeout((tag, payload), duration(timeout))?)
    })
}

/// Sends any payload: also one with attachments, or with a buffer to hand over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_send_payload(
    link: *mut fastbox_link,
    payload: *const fastbox_payload,
    timeout: u64,
) -> fastbox_status {
    // SAFETY: the header's contract.
    let sender = || unsafe { sender(link) };
    send_payload!(payload, timeout, sender()?.send_timeout(payload, duration(timeout)))
}

/// Waits for the next message. After the last comes FASTBOX_CLOSED or FASTBOX_PEER_DIED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_recv(
    link: *mut fastbox_link,
    timeout: u64,
    mut message: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let message = given!(message.as_deref_mut())?;
        // SAFETY: the header's contract.
        let received = unsafe { receiver(link) }?.recv_timeout(duration(timeout))?;
        *message = handle(fastbox_message(received));
        Ok(())
    })
}

/// Waits for the next message, and copies it to a buffer. A header comes before its body.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_recv_into(
    link: *mut fastbox_link,
    buffer: *mut c_void,
    capacity: usize,
    timeout: u64,
    mut len: Option<&mut usize>,
) -> fastbox_status {
    // Only a receive without a timeout takes a long message straight into the buffer.
    let may_be_direct = capacity > SHORT_MESSAGE && timeout == FASTBOX_FOREVER;
    wait(timeout, |timeout| {
        let len = given!(len.as_deref_mut())?;
        // SAFETY: the header's contract.
        let (receiver, buffer) = unsafe { (receiver(link)?, slice_mut(buffer, capacity)?) };
        let mut timeout = duration(timeout);
        if may_be_direct {
            receiver.peek_timeout(timeout)?;
            timeout = duration(FASTBOX_FOREVER);
        }
        *len = receiver.recv_into_timeout(buffer, timeout)?;
        Ok(())
    })
}

/// Waits until the next message has begun to arrive, and leaves it there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_peek(
    link: *mut fastbox_link,
    timeout: u64,
    mut tag: Option<&mut u8>,
    mut len: Option<&mut usize>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let tag = given!(tag.as_deref_mut())?;
        let len = given!(len.as_deref_mut())?;
        // SAFETY: the header's contract.
        let preview = unsafe { receiver(link) }?.peek_timeout(duration(timeout))?;
        (*tag, *len) = (preview.tag(), preview.len());
        Ok(())
    })
}

/// Like fastbox_listener_arm, for the next message. It counts as receiving.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_arm(
    link: *mut fastbox_link,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        // SAFETY: the header's contract.
        let receiver = unsafe { receiver(link) }?;
        *given!(fd)? = receiver.as_raw_fd();
        Ok(receiver.arm())
    })
}

/// Like fastbox_listener_arm, for room after a send that would block. It counts as sending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_arm_send(
    link: *mut fastbox_link,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        // SAFETY: the header's contract.
        let sender = unsafe { sender(link) }?;
        *given!(fd)? = sender.as_raw_fd();
        Ok(sender.arm())
    })
}

/// The longest message on one path. It counts as sending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_link_limits(
    link: *mut fastbox_link,
    limit: fastbox_limit,
    len: Option<&mut usize>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    answer(given!(len), || pick_limit(unsafe { sender(link) }?.limits(), limit))
}

/// One counter, of both directions. It counts as sending and as receiving.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_link_stats(
    link: Option<&fastbox_link>,
    stat: fastbox_stat,
    value: Option<&mut u64>,
) -> fastbox_status {
    answer(given!(value), || {
        let fastbox_link { sender, receiver } = given!(link)?;
        Ok(pick_stat(sender.stats(), stat)?.wrapping_add(pick_stat(receiver.stats(), stat)?))
    })
}

/// Closes the link. The peer receives what was sent, and then FASTBOX_CLOSED.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_link_free(link: Option<Box<fastbox_link>>) -> fastbox_status {
    free(link)
}

/// Closes and frees a link whose peer has stalled. Buffers that it has borrowed no longer count
/// against their pools' limits. They are never used again, since it may still read them.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_link_abort(link: Option<Box<fastbox_link>>) -> fastbox_status {
    call(|| given!(link).map(|link| link.sender.abort()))
}

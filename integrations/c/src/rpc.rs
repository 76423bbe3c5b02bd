//! Requests and replies.

use std::ffi::{c_char, c_int};
use std::os::fd::AsRawFd;
use std::time::Instant;

use fastbox::Error;
use fastbox::rpc::{Client, Pending, Responder, Server};

use crate::arguments::{answer, create, duration, free, given, handle, nanoseconds, text};
use crate::cancel::wait;
use crate::config::{FASTBOX_FOREVER, fastbox_config, or_default};
use crate::message::fastbox_message;
use crate::payload::{check, fastbox_payload, send_payload, with_payload};
use crate::status::{Failure, call, fastbox_status};

/// Receives the requests of all clients of a name.
pub struct fastbox_server(Server);

/// The duty to answer one request. It may move to another thread, and outlive its server.
pub struct fastbox_responder(Responder);

/// Calls a server, also after that has restarted. Any number of threads may use it at once.
pub struct fastbox_client(Client);

/// A call whose reply has not been taken yet.
pub struct fastbox_pending(Pending);

/// Takes a name, as fastbox_listener_bind does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_server_bind(
    name: *const c_char,
    config: Option<&fastbox_config>,
    server: Option<&mut *mut fastbox_server>,
) -> fastbox_status {
    create(given!(server), || {
        // SAFETY: the header's contract.
        Ok(fastbox_server(Server::bind_with(unsafe { text(name) }?, &or_default(config))?))
    })
}

/// Waits for the next request, from any client.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_server_recv(
    mut server: Option<&mut fastbox_server>,
    timeout: u64,
    mut request: Option<&mut *mut fastbox_message>,
    mut responder: Option<&mut *mut fastbox_responder>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let (request, responder) =
            (given!(request.as_deref_mut())?, given!(responder.as_deref_mut())?);
        let parts = given!(server.as_deref_mut())?.0.recv_timeout(duration(timeout))?.into_parts();
        *request = handle(fastbox_message(parts.0));
        *responder = handle(fastbox_responder(parts.1));
        Ok(())
    })
}

/// Like fastbox_listener_arm, for the next request.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_server_arm(
    server: Option<&mut fastbox_server>,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        let server = &mut given!(server)?.0;
        *given!(fd)? = server.as_raw_fd();
        Ok(server.arm())
    })
}

/// Gives up the name. Requests that were received can still be answered.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_server_free(server: Option<Box<fastbox_server>>) -> fastbox_status {
    free(server)
}

/// Sends the reply, or its last part, and never waits. It frees the responder, even if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_responder_reply(
    responder: Option<Box<fastbox_responder>>,
    payload: *const fastbox_payload,
) -> fastbox_status {
    call(|| {
        let responder = given!(responder)?.0;
        // SAFETY: the header's contract.
        let checked = unsafe { check(payload) }?;
        Ok(with_payload!(checked, |payload| responder.reply(payload))?)
    })
}

/// Sends one part of a reply. It waits while the caller is behind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_responder_send_part(
    mut responder: Option<&mut fastbox_responder>,
    payload: *const fastbox_payload,
    timeout: u64,
) -> fastbox_status {
    send_payload!(
        payload,
        timeout,
        given!(responder.as_deref_mut())?.0.send_part_timeout(payload, duration(timeout))
    )
}

/// Ends a reply in parts. It frees the responder, even if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_responder_finish(
    responder: Option<Box<fastbox_responder>>,
) -> fastbox_status {
    call(|| Ok(given!(responder)?.0.finish()?))
}

/// Whether the caller has given up, run out of time or died.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_responder_is_cancelled(
    responder: Option<&fastbox_responder>,
    is_cancelled: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(is_cancelled), || Ok(given!(responder)?.0.is_cancelled()))
}

/// The nanoseconds from now to the caller's deadline, or FASTBOX_FOREVER if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_responder_time_left(
    responder: Option<&fastbox_responder>,
    timeout: Option<&mut u64>,
) -> fastbox_status {
    answer(given!(timeout), || {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        Ok(given!(responder)?.0.deadline().map(left).map_or(FASTBOX_FOREVER, nanoseconds))
    })
}

/// Who called. The process id is 0 if the caller is not in this process's pid namespace.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_responder_credentials(
    responder: Option<&fastbox_responder>,
    pid: Option<&mut u32>,
    uid: Option<&mut u32>,
    gid: Option<&mut u32>,
) -> fastbox_status {
    call(|| {
        let (pid, uid, gid) = (given!(pid)?, given!(uid)?, given!(gid)?);
        let caller = given!(responder)?.0.credentials();
        (*pid, *uid, *gid) = (caller.pid().unwrap_or(0), caller.uid(), caller.gid());
        Ok(())
    })
}

/// Declines to answer. The call fails with FASTBOX_NO_REPLY.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_responder_free(
    responder: Option<Box<fastbox_responder>>,
) -> fastbox_status {
    free(responder)
}

/// Connects, as fastbox_link_connect does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_client_connect(
    name: *const c_char,
    config: Option<&fastbox_config>,
    client: Option<&mut *mut fastbox_client>,
) -> fastbox_status {
    create(given!(client), || {
        // SAFETY: the header's contract.
        Ok(fastbox_client(Client::connect_with(unsafe { text(name) }?, &or_default(config))?))
    })
}

/// Sends a request, and waits for its reply. The server learns the deadline. After a failure, see
/// fastbox_error_may_have_reached_server. With a timeout of 0 it sends nothing, and fails with
/// FASTBOX_TIMED_OUT. It is no cancellation point.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_client_call(
    client: Option<&fastbox_client>,
    payload: *const fastbox_payload,
    timeout: u64,
    reply: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    create(given!(reply), || {
        let (client, timeout) = (&given!(client)?.0, duration(timeout));
        // SAFETY: the header's contract.
        let checked = unsafe { check(payload) }?;
        Ok(
            fastbox_message(
                with_payload!(checked, |payload| client.call_timeout(payload, timeout))?
            ),
        )
    })
}

/// Sends a request, whose reply is waited for later. The timeout is that of the whole call, but with
/// 0 the call has no deadline. It is no cancellation point.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_client_start(
    client: Option<&fastbox_client>,
    payload: *const fastbox_payload,
    timeout: u64,
    pending: Option<&mut *mut fastbox_pending>,
) -> fastbox_status {
    create(given!(pending), || {
        let (client, timeout) = (&given!(client)?.0, duration(timeout));
        // SAFETY: the header's contract.
        let checked = unsafe { check(payload) }?;
        Ok(fastbox_pending(
            with_payload!(checked, |payload| client.start_timeout(payload, timeout))?
        ))
    })
}

/// Like fastbox_listener_arm, for the replies to all calls that were started. No other thread may
/// wait on this client meanwhile, since it could take the wake-up.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_client_arm(
    client: Option<&fastbox_client>,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        let client = &given!(client)?.0;
        *given!(fd)? = client.as_raw_fd();
        Ok(client.arm())
    })
}

/// Frees the handle. Calls that were started go on.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_client_free(client: Option<Box<fastbox_client>>) -> fastbox_status {
    free(client)
}

impl fastbox_pending {
    /// The call's own deadline ends the whole wait, and not just one step of it.
    fn failure(&self, error: Error) -> Failure {
        if self.0.is_over() { Failure::Final(error) } else { error.into() }
    }
}

/// Waits for the reply. The call goes on after this timeout, but not after its own.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pending_wait(
    mut pending: Option<&mut fastbox_pending>,
    timeout: u64,
    mut reply: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let (reply, call) = (given!(reply.as_deref_mut())?, given!(pending.as_deref_mut())?);
        let message = call.0.wait_timeout(duration(timeout));
        *reply = handle(fastbox_message(message.map_err(|error| call.failure(error))?));
        Ok(())
    })
}

/// Waits for the next part of the reply, and gives null after the last. A single reply is one part.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pending_next_part(
    mut pending: Option<&mut fastbox_pending>,
    timeout: u64,
    mut part: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let (part, call) = (given!(part.as_deref_mut())?, given!(pending.as_deref_mut())?);
        let next = call.0.next_part_timeout(duration(timeout));
        let next = next.map_err(|error| call.failure(error))?;
        *part = next.map_or(std::ptr::null_mut(), |message| handle(fastbox_message(message)));
        Ok(())
    })
}

/// Whether the whole reply has been taken, or the call has failed. After FASTBOX_TIMED_OUT, this tells
/// the call's own deadline from the end of one wait. Every wait on a failed call repeats its error.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pending_is_over(
    pending: Option<&fastbox_pending>,
    is_over: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(is_over), || Ok(given!(pending)?.0.is_over()))
}

/// Frees the handle, and cancels the call if it has not ended.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pending_free(pending: Option<Box<fastbox_pending>>) -> fastbox_status {
    free(pending)
}

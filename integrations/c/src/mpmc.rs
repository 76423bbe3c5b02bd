//! Channels with many senders and receivers, where each message goes to one receiver.
//!
//! The two halves have the same constructors. They are written out, since cbindgen expands no macro.

use std::ffi::{c_char, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use fastbox::mpmc::{self, Claim, Receiver, Sender};

use crate::arguments::{answer, create, duplicate_fd, duration, free, given, handle, null, text};
use crate::cancel::{wait, without_cancellation};
use crate::config::{fastbox_config, or_default};
use crate::message::fastbox_message;
use crate::payload::{fastbox_payload, send_payload};
use crate::pool::fastbox_pool;
use crate::status::{Outcome, call, fastbox_status};

/// The number of descriptors that a half of an mpmc channel travels as.
pub const FASTBOX_MPMC_FDS: usize = 3;

/// The sending half of a channel. Any number of threads may use it at once, but not while one arms it.
pub struct fastbox_mpmc_sender(Sender);

/// The receiving half. Any number of threads may use it at once, but not while one arms it.
pub struct fastbox_mpmc_receiver(Receiver);

/// The hold on a job. If it and its message are freed, or their process dies, the job is offered to
/// all receivers again.
pub struct fastbox_claim(Claim);

/// # Safety
/// `fds` is null, or has `FASTBOX_MPMC_FDS` elements.
unsafe fn read_fds(fds: *const c_int) -> Outcome<Vec<OwnedFd>> {
    // SAFETY: the caller's contract.
    let fds = unsafe { fds.cast::<[c_int; FASTBOX_MPMC_FDS]>().as_ref() };
    given!(fds)?.iter().map(|&fd| duplicate_fd(fd)).collect()
}

/// # Safety
/// As for [`read_fds`].
unsafe fn write_fds(fds: *mut c_int, half: [BorrowedFd<'_>; FASTBOX_MPMC_FDS]) -> Outcome {
    if fds.is_null() {
        return Err(null("fds"));
    }
    // SAFETY: the caller's contract.
    unsafe { fds.cast::<[c_int; FASTBOX_MPMC_FDS]>().write(half.map(|fd| fd.as_raw_fd())) };
    Ok(())
}

/// A channel without a name.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_channel(
    config: Option<&fastbox_config>,
    sender: Option<&mut *mut fastbox_mpmc_sender>,
    receiver: Option<&mut *mut fastbox_mpmc_receiver>,
) -> fastbox_status {
    call(|| {
        let (sender, receiver) = (given!(sender)?, given!(receiver)?);
        let halves = mpmc::channel_with(&or_default(config))?;
        *sender = handle(fastbox_mpmc_sender(halves.0));
        *receiver = handle(fastbox_mpmc_receiver(halves.1));
        Ok(())
    })
}

/// Makes a channel under a name, to which halves of both kinds can connect. Until this half is freed,
/// the name counts as a half of each kind, so that nobody gets FASTBOX_CLOSED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_sender_bind(
    name: *const c_char,
    config: Option<&fastbox_config>,
    sender: Option<&mut *mut fastbox_mpmc_sender>,
) -> fastbox_status {
    create(given!(sender), || {
        // SAFETY: the header's contract.
        let name = unsafe { text(name) }?;
        Ok(fastbox_mpmc_sender(Sender::bind_with(name, &or_default(config))?))
    })
}

/// Joins the channel of a name. Without FASTBOX_OPTION_TIMEOUT it fails at once if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_sender_connect(
    name: *const c_char,
    config: Option<&fastbox_config>,
    sender: Option<&mut *mut fastbox_mpmc_sender>,
) -> fastbox_status {
    create(given!(sender), || {
        // SAFETY: the header's contract.
        let name = unsafe { text(name) }?;
        Ok(fastbox_mpmc_sender(Sender::connect_with(name, &or_default(config))?))
    })
}

/// Fills in FASTBOX_MPMC_FDS descriptors, to attach to a payload. They stay the sender's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_sender_as_fds(
    sender: Option<&fastbox_mpmc_sender>,
    fds: *mut c_int,
) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| unsafe { write_fds(fds, given!(sender)?.0.as_fds()) })
}

/// A sender from the FASTBOX_MPMC_FDS descriptors of another. They stay the caller's, and keep the
/// channel open until they are closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_sender_from_fds(
    fds: *const c_int,
    config: Option<&fastbox_config>,
    sender: Option<&mut *mut fastbox_mpmc_sender>,
) -> fastbox_status {
    without_cancellation(|| {
        create(given!(sender), || {
            // SAFETY: the header's contract.
            let fds = unsafe { read_fds(fds) }?;
            Ok(fastbox_mpmc_sender(Sender::from_fds_with(fds, &or_default(config))?))
        })
    })
}

/// Another sender of the same channel. This is how a forked child takes up one that it inherited.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_sender_reopen(
    sender: Option<&fastbox_mpmc_sender>,
    reopened: Option<&mut *mut fastbox_mpmc_sender>,
) -> fastbox_status {
    create(given!(reopened), || Ok(fastbox_mpmc_sender(given!(sender)?.0.reopen()?)))
}

/// Sends a message to one receiver. It waits while the channel is at its capacity.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_sender_send(
    sender: Option<&fastbox_mpmc_sender>,
    payload: *const fastbox_payload,
    timeout: u64,
) -> fastbox_status {
    send_payload!(payload, timeout, given!(sender)?.0.send_timeout(payload, duration(timeout)))
}

/// A new handle on the channel's own pool. Buffers of any other pool are copied into the channel.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_sender_pool(
    sender: Option<&fastbox_mpmc_sender>,
    pool: Option<&mut *mut fastbox_pool>,
) -> fastbox_status {
    create(given!(pool), || Ok(fastbox_pool(given!(sender)?.0.pool())))
}

/// Like fastbox_listener_arm, for room after a send that would block.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_sender_arm(
    sender: Option<&mut fastbox_mpmc_sender>,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        let sender = &mut given!(sender)?.0;
        *given!(fd)? = sender.as_raw_fd();
        Ok(sender.arm())
    })
}

/// Frees the half. After the last sender and the last job, receivers get FASTBOX_CLOSED.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_sender_free(
    sender: Option<Box<fastbox_mpmc_sender>>,
) -> fastbox_status {
    free(sender)
}

/// Makes a channel under a name, to which halves of both kinds can connect. Until this half is freed,
/// the name counts as a half of each kind, so that nobody gets FASTBOX_CLOSED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_receiver_bind(
    name: *const c_char,
    config: Option<&fastbox_config>,
    receiver: Option<&mut *mut fastbox_mpmc_receiver>,
) -> fastbox_status {
    create(given!(receiver), || {
        // SAFETY: the header's contract.
        let name = unsafe { text(name) }?;
        Ok(fastbox_mpmc_receiver(Receiver::bind_with(name, &or_default(config))?))
    })
}

/// Joins the channel of a name. Without FASTBOX_OPTION_TIMEOUT it fails at once if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_receiver_connect(
    name: *const c_char,
    config: Option<&fastbox_config>,
    receiver: Option<&mut *mut fastbox_mpmc_receiver>,
) -> fastbox_status {
    create(given!(receiver), || {
        // SAFETY: the header's contract.
        let name = unsafe { text(name) }?;
        Ok(fastbox_mpmc_receiver(Receiver::connect_with(name, &or_default(config))?))
    })
}

/// Fills in FASTBOX_MPMC_FDS descriptors, to attach to a payload. They stay the receiver's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_receiver_as_fds(
    receiver: Option<&fastbox_mpmc_receiver>,
    fds: *mut c_int,
) -> fastbox_status {
    // SAFETY: the header's contract.
    call(|| unsafe { write_fds(fds, given!(receiver)?.0.as_fds()) })
}

/// A receiver from the FASTBOX_MPMC_FDS descriptors of another. They stay the caller's, and keep the
/// channel open until they are closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_mpmc_receiver_from_fds(
    fds: *const c_int,
    config: Option<&fastbox_config>,
    receiver: Option<&mut *mut fastbox_mpmc_receiver>,
) -> fastbox_status {
    without_cancellation(|| {
        create(given!(receiver), || {
            // SAFETY: the header's contract.
            let fds = unsafe { read_fds(fds) }?;
            Ok(fastbox_mpmc_receiver(Receiver::from_fds_with(fds, &or_default(config))?))
        })
    })
}

/// Another receiver of the same channel. This is how a forked child takes up one that it inherited.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_receiver_reopen(
    receiver: Option<&fastbox_mpmc_receiver>,
    reopened: Option<&mut *mut fastbox_mpmc_receiver>,
) -> fastbox_status {
    create(given!(reopened), || Ok(fastbox_mpmc_receiver(given!(receiver)?.0.reopen()?)))
}

/// Waits for a message, which is lost if this process dies.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_receiver_recv(
    receiver: Option<&fastbox_mpmc_receiver>,
    timeout: u64,
    mut message: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let message = given!(message.as_deref_mut())?;
        *message = handle(fastbox_message(given!(receiver)?.0.recv_timeout(duration(timeout))?));
        Ok(())
    })
}

/// Waits for a message, which the channel keeps as a job until fastbox_claim_done.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_receiver_take(
    receiver: Option<&fastbox_mpmc_receiver>,
    timeout: u64,
    mut message: Option<&mut *mut fastbox_message>,
    mut claim: Option<&mut *mut fastbox_claim>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let (message, claim) = (given!(message.as_deref_mut())?, given!(claim.as_deref_mut())?);
        let parts = given!(receiver)?.0.take_timeout(duration(timeout))?.into_parts();
        *message = handle(fastbox_message(parts.0));
        *claim = handle(fastbox_claim(parts.1));
        Ok(())
    })
}

/// Like fastbox_listener_arm, for the next message.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_receiver_arm(
    receiver: Option<&mut fastbox_mpmc_receiver>,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        let receiver = &mut given!(receiver)?.0;
        *given!(fd)? = receiver.as_raw_fd();
        Ok(receiver.arm())
    })
}

/// Frees the half. After the last receiver, senders get FASTBOX_CLOSED.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_mpmc_receiver_free(
    receiver: Option<Box<fastbox_mpmc_receiver>>,
) -> fastbox_status {
    free(receiver)
}

/// How often the job has been taken. The first time is 1.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_claim_attempt(
    claim: Option<&fastbox_claim>,
    attempt: Option<&mut u32>,
) -> fastbox_status {
    answer(given!(attempt), || Ok(given!(claim)?.0.attempt()))
}

/// Ends the job for good, and frees the claim.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_claim_done(claim: Option<Box<fastbox_claim>>) -> fastbox_status {
    call(|| given!(claim).map(|claim| claim.0.done()))
}

/// Gives the job up, so that it is offered again once its message has been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_claim_free(claim: Option<Box<fastbox_claim>>) -> fastbox_status {
    free(claim)
}

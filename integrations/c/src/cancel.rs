//! What `pthread_cancel` does to a thread that waits.
//!
//! The C library cancels a thread by unwinding its stack, which must not pass through Rust code
//! that owns anything or catches panics. So the core never acts on a request. A long wait is instead
//! made of short ones, and between two of them, where the stack holds nothing, the thread asks.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use fastbox::ErrorKind;

use crate::config::FASTBOX_FOREVER;
use crate::status::{Failure, Outcome, call, fastbox_status};

unsafe extern "C-unwind" {
    safe fn pthread_testcancel();
    safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
}

/// Runs a function that may drop an `OwnedFd`, since `close` is a cancellation point.
pub(crate) fn without_cancellation(body: impl FnOnce() -> fastbox_status) -> fastbox_status {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut previous = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous);
    let status = body();
    pthread_setcancelstate(previous, &mut 0);
    status
}

/// The longest that a thread waits without asking, in nanoseconds.
const INTERVAL: u64 = 100_000_000;

/// A message longer than this may need an extra copy if its call has a timeout.
pub(crate) const SHORT_MESSAGE: usize = 16 << 10;

/// The body of a function that waits. `attempt` gets a timeout, and has no effect if that passes.
/// It must own nothing, since a cancelled thread does not drop it.
#[inline(always)]
pub(crate) fn wait(timeout: u64, attempt: impl FnMut(u64) -> Outcome) -> fastbox_status {
    in_steps(timeout, timeout.min(INTERVAL), attempt)
}

/// Like [`wait`]. But a long message without a timeout is sent in one attempt, to spare it a copy.
#[inline(always)]
pub(crate) fn wait_to_send(
    len: usize,
    timeout: u64,
    attempt: impl FnMut(u64) -> Outcome,
) -> fastbox_status {
    let is_one_attempt = len > SHORT_MESSAGE && timeout == FASTBOX_FOREVER;
    in_steps(timeout, if is_one_attempt { timeout } else { timeout.min(INTERVAL) }, attempt)
}

#[inline(always)]
fn in_steps(
    timeout: u64,
    mut step: u64,
    mut attempt: impl FnMut(u64) -> Outcome,
) -> fastbox_status {
    let mut second_step_began = None;
    loop {
        let mut next = None;
        let status = call(
            #[inline(always)]
            || match attempt(step) {
                Err(failure) if has_timed_out(&failure) => {
                    next = next_step(timeout, &mut second_step_began);
                    if next.is_some() { Ok(()) } else { Err(failure) }
                }
                outcome => outcome,
            },
        );
        if next.is_some() || status == fastbox_status::FASTBOX_TIMED_OUT {
            pthread_testcancel();
        }
        let Some(next) = next else { return status };
        step = next;
    }
}

/// An error that names a peer is that peer's failure, and not the end of this call's time.
#[inline]
fn has_timed_out(failure: &Failure) -> bool {
    matches!(failure, Failure::Library(error) if error.kind() == ErrorKind::TimedOut && error.peer().is_none())
}

/// The clock is first read after one whole step, so that a call that does not wait never reads it.
#[cold]
fn next_step(timeout: u64, second_step_began: &mut Option<Instant>) -> Option<u64> {
    let spent = Duration::from_nanos(INTERVAL)
        + second_step_began.get_or_insert_with(Instant::now).elapsed();
    let left = Duration::from_nanos(timeout).saturating_sub(spent).as_nanos() as u64;
    (left > 0).then_some(left.min(INTERVAL))
}

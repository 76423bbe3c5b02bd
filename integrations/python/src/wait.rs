//! Waits that release the GIL and answer Ctrl-C.
//!
//! Most are cut into slices, between which Python's signal handlers run while nothing is held. A wait
//! that cannot be cut, such as a collective, runs the handlers from inside.

use std::cell::Cell;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use fastbox::ErrorKind;
use pyo3::prelude::*;

use crate::error::{Failure, Result, unless_timed_out};

/// The longest that a signal, or a `close` in another thread, goes unnoticed.
pub const SLICE: Duration = Duration::from_millis(50);

/// Seconds as Python gives them. `None` is for ever, and a negative number is zero.
pub fn duration(seconds: Option<f64>) -> Result<Duration> {
    match seconds {
        None => Ok(Duration::MAX),
        Some(seconds) if seconds.is_nan() => {
            Err(Failure::invalid("a time is NaN; give seconds, or None to wait for ever"))
        }
        Some(seconds) => Ok(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deadline {
    Now,
    At(Instant),
    Never,
}

impl Deadline {
    pub fn after(seconds: Option<f64>) -> Result<Self> {
        Ok(match duration(seconds)? {
            Duration::ZERO => Self::Now,
            Duration::MAX => Self::Never,
            timeout => Instant::now().checked_add(timeout).map_or(Self::Never, Self::At),
        })
    }

    pub fn has_passed(self) -> bool {
        self.next_slice().is_err()
    }

    fn next_slice(self) -> Result<Duration> {
        match self {
            Self::Now => Err(ErrorKind::WouldBlock.into()),
            Self::At(end) => match end.saturating_duration_since(Instant::now()) {
                Duration::ZERO => Err(ErrorKind::TimedOut.into()),
                left => Ok(left.min(SLICE)),
            },
            Self::Never => Ok(SLICE),
        }
    }
}

/// Calls `attempt` with a timeout of zero, which keeps the GIL, and then for one slice after another.
#[inline]
pub fn block<T: Send>(
    py: Python<'_>,
    deadline: Deadline,
    attempt: impl Fn(Duration) -> Result<T> + Sync,
) -> Result<T> {
    let mut outcome = unless_timed_out(attempt(Duration::ZERO))?;
    loop {
        match outcome {
            Some(done) => return Ok(done),
            None => outcome = one_slice(py, deadline, &attempt)?,
        }
    }
}

/// Runs the signal handlers, and calls `attempt` with a short timeout and without the GIL. `None` if
/// only that timeout has passed.
pub fn one_slice<T: Send>(
    py: Python<'_>,
    deadline: Deadline,
    attempt: impl FnOnce(Duration) -> Result<T> + Send,
) -> Result<Option<T>> {
    py.check_signals()?;
    let slice = deadline.next_slice()?;
    unless_timed_out(py.detach(|| attempt(slice)))
}

/// Makes one call without the GIL. An exception of a signal handler ends its wait.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> fastbox::Result<T> + Send,
) -> Result<T> {
    thread_local! {
        static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    }
    fn run_handlers() -> bool {
        let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
        raised.map(|error| RAISED.set(Some(error))).is_some()
    }
    let result = py.detach(|| fastbox::interruptible(run_handlers, call));
    RAISED.take().map_or(result.map_err(Into::into), |error| Err(error.into()))
}

/// For asyncio: the descriptor to sleep on, or `None` if `arm` says to try again first.
pub fn arm<T: AsRawFd>(source: &mut T, arm: impl FnOnce(&mut T) -> bool) -> Result<Option<RawFd>> {
    let fd = source.as_raw_fd();
    // SAFETY: this only asks whether the number is open.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0 {
        return Err(nix::Error::EMFILE.into());
    }
    Ok(arm(source).then_some(fd))
}

//! A way for a thread to end its own waits, as an interpreter must on Ctrl-C.

use std::cell::Cell;
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::sys::Deadline;
use crate::tuning::INTERRUPT_PERIOD;

#[derive(Clone, Copy)]
struct Check {
    is_interrupted: fn() -> bool,
    /// It is set at the first sleep, so that a call that never sleeps reads no clock.
    due: Option<Deadline>,
}

thread_local! {
    static CHECK: Cell<Option<Check>> = const { Cell::new(None) };
}

/// Puts the earlier check back when it is dropped.
struct Restore(Option<Check>);

impl Drop for Restore {
    fn drop(&mut self) {
        CHECK.set(self.0);
    }
}

/// Runs `call`. Whenever that sleeps in this library, this thread asks `is_interrupted` every 50 ms.
///
/// If the answer is true, the wait fails with [`Woken`](ErrorKind::Woken), and leaves things as a
/// timeout would. Long messages therefore travel as those of calls with a timeout do.
///
/// With this, a language runtime can answer its signals during a wait that cannot be cut into short
/// ones, such as a collective. `is_interrupted` must not use what is being waited on.
///
/// ```
/// let (mut link, _silent_peer) = fastbox::Link::pair()?;
/// let error = fastbox::interruptible(|| true, || link.recv()).unwrap_err();
/// assert_eq!(error.kind(), fastbox::ErrorKind::Woken);
/// # Ok::<(), fastbox::Error>(())
/// ```
pub fn interruptible<T>(is_interrupted: fn() -> bool, call: impl FnOnce() -> T) -> T {
    let _restore = Restore(CHECK.replace(Some(Check { is_interrupted, due: None })));
    call()
}

/// Whether a wait of this thread with this timeout is sure to go on until its work is done. Only then
/// may it begin something that cannot be given up halfway.
pub(crate) fn never_gives_up(timeout: Duration) -> bool {
    timeout == Duration::MAX && CHECK.get().is_none()
}

/// Makes the check if it is due, and returns until when this thread may then sleep.
pub(super) fn check() -> Result<Deadline> {
    let Some(Check { is_interrupted, due }) = CHECK.get() else { return Ok(Deadline::Never) };
    if due.is_some_and(Deadline::has_passed) {
        // Waits inside the check are not interrupted by it.
        let _restore = Restore(CHECK.take());
        if is_interrupted() {
            let text =
                "the wait was interrupted, as its thread had asked; go on as after a timeout";
            return Err(Error::new(ErrorKind::Woken, text).local());
        }
    }
    let due = due.filter(|due| !due.has_passed());
    let due = due.unwrap_or_else(|| Deadline::after(INTERRUPT_PERIOD));
    CHECK.set(Some(Check { is_interrupted, due: Some(due) }));
    Ok(due)
}

//! Shares among Python's threads an object that only one can use at a time, and that any may close.

use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastbox::ErrorKind;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::{Failure, Result};
use crate::fork::Creator;
use crate::wait::{self, Deadline, SLICE};

/// No Python code runs under a lock of this module's, and nothing under one panics halfway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unlike a mutex, it can be waited for with a timeout, and a fork never leaves a child waiting.
pub struct Slot<T> {
    state: Mutex<State<T>>,
    returned: Condvar,
    creator: Creator,
}

struct State<T> {
    value: Option<Box<T>>,
    /// The thread that has taken the value out.
    holder: Option<usize>,
    waiters: usize,
    /// How often the value has been taken.
    turns: u64,
    is_closed: bool,
}

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

pub fn closed() -> Failure {
    Failure::invalid("this object has been closed or used up; make a new one")
}

impl<T: Send> Slot<T> {
    pub fn new(value: T) -> Self {
        let state = State {
            value: Some(Box::new(value)),
            holder: None,
            waiters: 0,
            turns: 0,
            is_closed: false,
        };
        Self { state: Mutex::new(state), returned: Condvar::new(), creator: Creator::current() }
    }

    pub fn check_process(&self) -> Result<()> {
        if self.creator.is_forked() {
            let text = "this object belongs to the parent process; make a new one in the child";
            return Err(Failure::new(ErrorKind::Forked, text));
        }
        Ok(())
    }

    /// Takes the value out. Unless `timeout` is zero, the caller has released the GIL.
    pub fn take_timeout(&self, timeout: Duration) -> Result<Guard<'_, T>> {
        self.check_process()?;
        let mut state = lock(&self.state);
        if state.holder == Some(this_thread()) {
            let text = "a signal handler has used the object whose wait it interrupted; \
                        have the handler raise an exception instead";
            return Err(PyRuntimeError::new_err(text).into());
        }
        state = self.until_returned(state, timeout);
        if state.is_closed {
            return Err(closed());
        }
        let value = state.value.take().ok_or(ErrorKind::WouldBlock)?;
        state.holder = Some(this_thread());
        state.turns += 1;
        Ok(Guard { slot: self, value: Some(value) })
    }

    pub fn try_take(&self) -> Result<Guard<'_, T>> {
        self.take_timeout(Duration::ZERO)
    }

    pub fn take(&self, py: Python<'_>) -> Result<Guard<'_, T>> {
        wait::block(py, Deadline::Never, |slice| self.take_timeout(slice))
    }

    /// Waits for the value, and then on it, for `timeout` in all.
    #[inline]
    pub fn block<R: Send>(
        &self,
        py: Python<'_>,
        deadline: Deadline,
        attempt: impl Fn(&mut T, Duration) -> fastbox::Result<R> + Sync,
    ) -> Result<R> {
        wait::block(py, deadline, |slice| Ok(attempt(&mut *self.take_timeout(slice)?, slice)?))
    }

    /// Drops the value. A thread that is using it does so at the end of its slice.
    pub fn close(&self, py: Python<'_>) {
        if self.creator.is_forked() {
            return;
        }
        py.detach(|| {
            let mut state = lock(&self.state);
            state.is_closed = true;
            let patience =
                if state.holder == Some(this_thread()) { Duration::ZERO } else { 4 * SLICE };
            let value = self.until_returned(state, patience).value.take();
            drop(value);
        });
    }

    fn until_returned<'a>(
        &self,
        mut state: MutexGuard<'a, State<T>>,
        timeout: Duration,
    ) -> MutexGuard<'a, State<T>> {
        // Those that wait already go first, or a thread that waits slice after slice would starve them.
        let their_turn = (state.waiters > 0).then_some(state.turns);
        let must_wait = |it: &mut State<T>| {
            it.holder.is_some() || (their_turn == Some(it.turns) && !it.is_closed)
        };
        if must_wait(&mut state) && !timeout.is_zero() {
            state.waiters += 1;
            let waited = self.returned.wait_timeout_while(state, timeout, must_wait);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.waiters -= 1;
        }
        state
    }
}

pub struct Guard<'a, T> {
    slot: &'a Slot<T>,
    value: Option<Box<T>>,
}

impl<T> Guard<'_, T> {
    /// Takes the value for good, which closes the slot.
    pub fn into_inner(mut self) -> T {
        lock(&self.slot.state).is_closed = true;
        *self.value.take().expect("only this and the drop take it")
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is there until the drop")
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("it is there until the drop")
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        let mut state = lock(&self.slot.state);
        state.value = self.value.take().filter(|_| !state.is_closed);
        state.holder = None;
        if state.waiters > 0 {
            self.slot.returned.notify_all();
        }
    }
}

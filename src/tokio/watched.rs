//! How a task waits: a call that does not block, `arm`, and a descriptor in tokio's reactor.
//!
//! The reactor is edge-triggered, and remembers an edge until it is cleared. A task clears it, makes
//! an attempt, finds that no new edge has been noted, which leaves its waker with the reactor, and
//! only then arms. So what came before the clearing is seen by the attempt or by `arm`, and a bell
//! after it is a new edge that wakes the task. An attempt may read the bell, which rings once for
//! each `arm`, so every poll arms anew.
//!
//! An attempt happens wholly or not at all, and a wait holds nothing. That is the cancel-safety.

use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::coop;
use tokio::time::{Instant, Sleep};

use super::linger::Linger;
use crate::error::{Error, ErrorKind, Result};
use crate::link::manner::Manner;
use crate::sys::{Deadline, Socket};

/// Attempts in one poll, before other tasks have their turn.
const ATTEMPTS: usize = 4;

/// One of the library's objects, whose descriptor the reactor watches. Nothing may replace it.
pub(super) struct Watched<T: AsRawFd> {
    object: AsyncFd<T>,
    linger: Linger,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<T: AsRawFd> Watched<T> {
    pub(super) fn new(object: T, longest_spin: Duration) -> Result<Self> {
        // SAFETY: each of the library's objects keeps one descriptor open for all its life. In a
        // forked child that is a dead stand-in, and the runtime is the parent's, and of no use.
        let object = unsafe { AsyncFd::register_with_interest(object, Interest::READABLE) };
        let object = object.map_err(reactor_failed)?;
        // A runtime without time panics here, and not in the rare wait that first needs a timer.
        drop(tokio::time::sleep(Duration::ZERO));
        Ok(Self { object, linger: Linger::new(longest_spin), timer: None })
    }

    pub(super) fn get(&self) -> &T {
        self.object.get_ref()
    }

    pub(super) fn get_mut(&mut self) -> &mut T {
        self.object.get_mut()
    }

    pub(super) fn into_inner(self) -> T {
        self.object.into_inner()
    }

    /// Repeats `attempt` for as long as it says `WouldBlock`. `arm` says how long a sleep is safe.
    pub(super) async fn wait<R>(
        &mut self,
        timeout: Duration,
        mut arm: impl FnMut(&mut T) -> Deadline,
        mut attempt: impl FnMut(&mut T) -> Result<R>,
    ) -> Result<R> {
        let deadline =
            if timeout == Duration::MAX { Deadline::Never } else { Deadline::after(timeout) };
        poll_fn(|context| self.poll(context, deadline, &mut arm, &mut attempt)).await
    }

    #[inline]
    pub(super) fn poll<R>(
        &mut self,
        context: &mut Context<'_>,
        deadline: Deadline,
        mut arm: impl FnMut(&mut T) -> Deadline,
        mut attempt: impl FnMut(&mut T) -> Result<R>,
    ) -> Poll<Result<R>> {
        let budget = ready!(coop::poll_proceed(context));
        for failures in 0..ATTEMPTS {
            match attempt(self.get_mut()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => deadline.check()?,
                done => {
                    self.linger.end();
                    self.timer = None;
                    budget.made_progress();
                    return Poll::Ready(done);
                }
            }
            if failures == 0 && self.linger.yield_core() {
                continue;
            }
            if self.linger.goes_on() {
                break;
            }
            if let Poll::Ready(edge) = self.object.poll_read_ready(context) {
                let mut edge = edge.map_err(reactor_failed)?;
                // A hang-up cannot be cleared. Arming reads it, and the next attempt reports it.
                let has_hung_up = edge.ready().is_read_closed();
                edge.clear_ready();
                if has_hung_up {
                    arm(self.get_mut());
                }
                continue;
            }
            let until = arm(self.get_mut()).min(deadline);
            if self.poll_timer(context, until).is_pending() {
                return Poll::Pending;
            }
        }
        // This wakes the task once the others have run, and the reactor has been polled.
        let _ = pin!(tokio::task::yield_now()).poll(context);
        Poll::Pending
    }

    fn poll_timer(&mut self, context: &mut Context<'_>, until: Deadline) -> Poll<()> {
        let Some(left) = until.remaining() else {
            self.timer = None;
            return Poll::Pending;
        };
        if left.is_zero() {
            return Poll::Ready(());
        }
        let end = Instant::now() + left;
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(end)));
        timer.as_mut().reset(end);
        timer.as_mut().poll(context)
    }
}

fn reactor_failed(cause: impl Into<std::io::Error>) -> Error {
    Error::os("wait in tokio's reactor", cause)
}

/// The manner of a handshake that leaves its thread to other tasks.
pub(super) struct Yielding;

impl Manner for Yielding {
    async fn pause(until: Deadline) {
        tokio::time::sleep(until.remaining().unwrap_or(Duration::MAX)).await;
    }

    async fn readable(socket: &Socket, deadline: Deadline) -> Result<()> {
        // A new registration starts with an edge if the socket is readable already.
        let socket = Watched::new(socket.descriptor().as_fd(), Duration::ZERO)?;
        let timeout = deadline.remaining().unwrap_or(Duration::MAX);
        match tokio::time::timeout(timeout, socket.object.readable()).await {
            Ok(Err(cause)) => Err(reactor_failed(cause)),
            _ => Ok(()),
        }
    }
}

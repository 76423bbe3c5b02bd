//! Sleeping in a tokio task.
//!
//! Tokio's reactor is edge-triggered, and remembers an edge until it is cleared. A task clears the
//! edge and makes an attempt. It then polls the reactor, which keeps the task's waker if there is no
//! new edge. Only then does it arm the source, which asks the peer for a wake-up. So the attempt or
//! the arming sees what came before the clearing, and a later wake-up is a new edge. An attempt may
//! consume the wake-up, so every poll arms again.
//!
//! A task spins only for a moment. After that it asks for another turn after all other tasks that are
//! ready.
//!
//! The user's timeouts follow tokio's clock, as tokio's own do, also while a test has paused it. The
//! library's retries follow the real clock: on a paused one they would come without end.

use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{self, Handle};
use tokio::task::{AbortHandle, coop};
use tokio::time::Sleep;

use super::background::{self, Sleeper};
use super::{Backoff, Waitable, prepare_sleep};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::process::Creator;
use crate::sys::{Deadline, Descriptor, Timer, lock};
use crate::tuning::{ATTEMPTS_PER_POLL, UNWATCHED_SLEEP};

/// A source's place in tokio's reactor. It must be dropped before the source is.
#[derive(Default)]
pub(crate) struct Registration {
    descriptor: Option<AsyncFd<Number>>,
    /// Whether the source keeps one descriptor for life. Otherwise each sleep registers it anew.
    is_permanent: bool,
    retry: Option<RetryTimer>,
}

enum RetryTimer {
    // The registration comes first, so that it is dropped first.
    Kernel(AsyncFd<Number>, Timer),
    /// For when there is no descriptor left for a timer.
    Tokio(Pin<Box<Sleep>>),
}

impl Registration {
    /// For a source that keeps its descriptor. The default is for one whose attempts may replace it.
    pub(crate) fn of(source: &impl Waitable) -> Result<Self> {
        // A runtime without timers enabled panics here, and not in the rare wait that first needs a
        // timer.
        drop(tokio::time::sleep(Duration::ZERO));
        let descriptor = source.descriptor().map(register).transpose()?;
        Ok(Self { descriptor, is_permanent: true, retry: None })
    }

    /// Like [`of`](Self::of), but the source gets its place only when it first sleeps.
    pub(crate) fn lazy() -> Self {
        Self { descriptor: None, is_permanent: true, retry: None }
    }

    /// Repeats `attempt` as [`block`](super::block) does, but leaves the thread to other tasks.
    pub(crate) async fn wait<S: Waitable, T>(
        &mut self,
        source: &mut S,
        timeout: Duration,
        mut attempt: impl FnMut(&mut S) -> Result<Option<T>>,
    ) -> Result<T> {
        let kind = if timeout.is_zero() {
            coop::consume_budget().await;
            match attempt(source)? {
                Some(found) => return Ok(found),
                None => ErrorKind::WouldBlock,
            }
        } else {
            let waiting = poll_fn(|context| self.poll(context, source, &mut attempt));
            if timeout == Duration::MAX {
                return waiting.await;
            }
            match tokio::time::timeout(timeout, waiting).await {
                Ok(outcome) => return outcome,
                Err(_) => ErrorKind::TimedOut,
            }
        };
        source.backoff().map(Backoff::end_wait);
        Err(source.explain_timeout(kind.into()))
    }

    /// One poll of a [`wait`](Self::wait) without a timeout.
    #[inline]
    pub(crate) fn poll<S: Waitable, T>(
        &mut self,
        context: &mut Context<'_>,
        source: &mut S,
        mut attempt: impl FnMut(&mut S) -> Result<Option<T>>,
    ) -> Poll<Result<T>> {
        let budget = ready!(coop::poll_proceed(context));
        for _ in 0..ATTEMPTS_PER_POLL {
            if !self.is_permanent {
                self.descriptor = None;
            }
            if let Some(outcome) = attempt(source).transpose() {
                source.backoff().map(Backoff::end_wait);
                budget.made_progress();
                return Poll::Ready(outcome);
            }
            if super::backoff::spin_in_task(source) {
                continue;
            }
            if !source.backoff().is_some_and(|backoff| backoff.stay_awake(Deadline::Never)) {
                ready!(self.poll_sleep(context, source))?;
            } else if !source.is_ready() {
                break;
            }
        }
        // This wakes the task once the others have run, and the reactor has been polled.
        let _ = pin!(tokio::task::yield_now()).poll(context);
        Poll::Pending
    }

    /// Ready when another attempt is worth making.
    fn poll_sleep(
        &mut self,
        context: &mut Context<'_>,
        source: &mut impl Waitable,
    ) -> Poll<Result<()>> {
        let mut latest = Deadline::Never;
        if self.descriptor.is_none() {
            match source.descriptor().map(try_register).transpose() {
                Ok(descriptor) => self.descriptor = descriptor,
                // The kernel lets one file wake at most 500 epoll instances by way of others.
                Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
                    latest = Deadline::after(UNWATCHED_SLEEP);
                }
                Err(cause) => return Poll::Ready(Err(reactor_failed(cause))),
            }
        }
        if let Some(Poll::Ready(edge)) =
            self.descriptor.as_ref().map(|fd| fd.poll_read_ready(context))
        {
            let mut edge = edge.map_err(reactor_failed)?;
            // A hang-up cannot be cleared. The source reads it here, and its next attempt reports it.
            if edge.ready().is_read_closed() {
                prepare_sleep(source);
            }
            edge.clear_ready();
            return Poll::Ready(Ok(()));
        }
        source.set_waker(context.waker());
        match prepare_sleep(source).or_sooner(serve_background).min(latest) {
            Deadline::Now => Poll::Ready(Ok(())),
            Deadline::Never => Poll::Pending,
            until => self.poll_retry(context, until).map(Ok),
        }
    }

    fn poll_retry(&mut self, context: &mut Context<'_>, until: Deadline) -> Poll<()> {
        if let Some(RetryTimer::Kernel(edges, timer)) = &self.retry {
            while let Poll::Ready(Ok(mut edge)) = edges.poll_read_ready(context) {
                edge.clear_ready();
            }
            return if timer.set(until) { Poll::Pending } else { Poll::Ready(()) };
        }
        let kernel = Timer::new()
            .and_then(|timer| Ok(RetryTimer::Kernel(register(timer.descriptor())?, timer)));
        let sleep = || tokio::time::sleep(until.remaining().unwrap_or_default());
        match self.retry.insert(kernel.unwrap_or_else(|_| RetryTimer::Tokio(Box::pin(sleep())))) {
            RetryTimer::Kernel(..) => self.poll_retry(context, until),
            RetryTimer::Tokio(sleep) => sleep.as_mut().poll(context),
        }
    }
}

/// One task in each runtime that does the background work of the process. If every sleeping task
/// watched that work instead, each event would wake them all. Dropping this ends the tasks.
#[derive(Default)]
pub(crate) struct BackgroundTasks(Mutex<Vec<(runtime::Id, AbortHandle, Creator)>>);

impl Drop for BackgroundTasks {
    fn drop(&mut self) {
        for (_, task, creator) in self.0.get_mut().into_iter().flat_map(|tasks| tasks.drain(..)) {
            // In a forked child, the runtime's locks may be held by threads that are gone.
            if creator.is_forked() { std::mem::forget(task) } else { task.abort() }
        }
    }
}

/// Makes sure that this runtime does the background work. Returns until when a task may sleep.
fn serve_background() -> Deadline {
    let Some(work) = background::current() else { return Deadline::Never };
    let spawn = |runtime: &Handle| -> Result<AbortHandle> {
        let descriptor = work.descriptor().try_clone()?;
        // The registration comes first, so that it is dropped first.
        let (watched, sleeper) = ((register(&descriptor)?, descriptor), Sleeper::new(&work));
        let task = runtime.spawn(async move {
            let watched = watched;
            while let Some(until) = sleeper.work().map(|work| work.handle_events()) {
                let left = until.remaining().unwrap_or(Duration::MAX);
                let edge = match until {
                    Deadline::Never => Ok(watched.0.readable().await),
                    _ => tokio::time::timeout(left, watched.0.readable()).await,
                };
                match edge {
                    Ok(Ok(mut edge)) => edge.clear_ready(),
                    Ok(Err(_)) => return,
                    Err(_) => {}
                }
            }
        });
        Ok(task.abort_handle())
    };
    if let Ok(runtime) = Handle::try_current() {
        let mut tasks = lock(&work.tasks().0);
        tasks.retain(|(_, task, _)| !task.is_finished());
        if tasks.iter().any(|(id, ..)| *id == runtime.id()) {
            return Deadline::Never;
        }
        if let Ok(task) = spawn(&runtime) {
            tasks.push((runtime.id(), task, Creator::current()));
            return Deadline::Never;
        }
    }
    work.handle_events().min(background::next_look())
}

/// A descriptor's number, which tokio asks for again when it takes it out of the reactor.
struct Number(RawFd, Creator);

impl AsRawFd for Number {
    /// In a forked child, the parent's numbers may name the child's own reactor and descriptor. So
    /// the child gets a number that is never open, and tokio deregisters nothing by mistake.
    fn as_raw_fd(&self) -> RawFd {
        if self.1.is_forked() { RawFd::MAX } else { self.0 }
    }
}

fn register(descriptor: &Descriptor) -> Result<AsyncFd<Number>> {
    try_register(descriptor).map_err(reactor_failed)
}

fn try_register(descriptor: &Descriptor) -> std::io::Result<AsyncFd<Number>> {
    let number = Number(descriptor.as_fd().as_raw_fd(), Creator::current());
    // SAFETY: a registration is dropped before its descriptor is closed. In a forked child the
    // runtime is the parent's, and of no use.
    unsafe { AsyncFd::register_with_interest(number, Interest::READABLE) }.map_err(Into::into)
}

fn reactor_failed(cause: impl Into<std::io::Error>) -> Error {
    Error::os("wait in tokio's reactor", cause)
}

//! A call of several steps is written once, as a future, and its caller says how it waits.
//!
//! With [`Blocking`] each wait holds the thread, so the future ends in its first poll. With a
//! runtime's manner it can be dropped at any wait, and must then undo what it has begun.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::error::Result;
use crate::sys::{Deadline, Socket, process};

/// How a link's handshake waits. Both waits may end early.
pub(crate) trait Manner {
    async fn pause(until: Deadline);
    async fn readable(socket: &Socket, deadline: Deadline) -> Result<()>;
}

pub(crate) struct Blocking;

impl Blocking {
    /// Runs a call that waits in this manner.
    #[inline(always)]
    pub(crate) fn run<T>(call: impl Future<Output = T>) -> T {
        match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => unreachable!("a blocking wait returns only when it is over"),
        }
    }
}

impl Manner for Blocking {
    async fn pause(until: Deadline) {
        process::sleep_until(until);
    }

    async fn readable(socket: &Socket, deadline: Deadline) -> Result<()> {
        socket.wait(&[], deadline)
    }
}

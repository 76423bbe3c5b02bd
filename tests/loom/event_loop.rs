//! How programs sleep on a descriptor.

use fastbox::model::{Epoll, Pollable};
use fastbox::{ErrorKind, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Level,
    /// Only what has arrived since the last wait ends the next.
    Edge,
    /// As `src/tokio/watched.rs` uses `AsyncFd`: it also clears an edge before it arms.
    Tokio,
}

pub struct EventLoop {
    pub epoll: Epoll,
    trigger: Trigger,
}

impl EventLoop {
    pub fn new(descriptor: &impl Pollable, trigger: Trigger) -> Self {
        let epoll = Epoll::new();
        match trigger {
            Trigger::Level => epoll.add(descriptor, 0),
            Trigger::Edge | Trigger::Tokio => epoll.add_edge(descriptor, 0),
        }
        Self { epoll, trigger }
    }

    /// Repeats `attempt` for as long as it says `WouldBlock`.
    pub fn drive<H, T>(
        &self,
        half: &mut H,
        arm: impl Fn(&mut H) -> bool,
        mut attempt: impl FnMut(&mut H) -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt(half) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let has_cleared = self.trigger == Trigger::Tokio && !self.epoll.try_wait().is_empty();
            if !has_cleared && arm(half) {
                self.epoll.wait();
            }
        }
    }
}

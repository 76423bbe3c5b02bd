//! The threads of a model, which stand for processes, and their death.

use std::cell::Cell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use super::checker::unexplored;
use super::stack::with_room;
use super::world::{self, Killed};
use crate::sys::Deadline;

/// A process of a model, from [`spawn`] or [`spawn_mortal`].
pub struct Process<T> {
    handle: loom::thread::JoinHandle<Option<T>>,
    has_ended: Rc<Cell<bool>>,
}

impl<T> Process<T> {
    /// Waits for its end, and returns its result, or `None` if it was killed.
    pub fn join(self) -> Option<T> {
        let has_ended = self.has_ended;
        world::sleep("a process to end", Deadline::Never, move || has_ended.get());
        self.handle.join().expect("a panic ends the whole model")
    }
}

impl<T> fmt::Debug for Process<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("has_ended", &self.has_ended.get()).finish()
    }
}

/// Starts a process, or another thread of this one: the model does not tell them apart.
///
/// A model can start four. They are numbered from 1 in its reports.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Process<T> {
    start(false, body)
}

/// Starts a process that the checker also kills, once before each of its steps.
///
/// A step is a write to shared memory, to a socket or to a peer, or a sleep. What `body` owns at
/// that moment is dropped without a goodbye, and then its sockets hang up.
pub fn spawn_mortal<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Process<T> {
    start(true, body)
}

fn start<T: Send + 'static>(
    is_mortal: bool,
    body: impl FnOnce() -> T + Send + 'static,
) -> Process<T> {
    let index = world::with(|world| world.add_thread(is_mortal));
    assert!(index < loom::MAX_THREADS, "a model can start only {} processes", index - 1);
    let has_ended = Rc::new(Cell::new(false));
    let flag = has_ended.clone();
    let run = move || {
        with_room(|| {
            world::begin_thread(index);
            let result = match panic::catch_unwind(AssertUnwindSafe(body)) {
                Ok(result) => Some(result),
                Err(cause) if cause.is::<Killed>() => None,
                Err(cause) => panic::resume_unwind(cause),
            };
            if result.is_none() {
                unexplored(|| drop(world::with(|world| std::mem::take(&mut world.orphans))));
            }
            world::end_thread(|| flag.set(true));
            result
        })
    };
    Process { handle: loom::thread::spawn(run), has_ended }
}

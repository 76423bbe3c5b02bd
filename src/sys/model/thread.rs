//! The threads of a model, which stand for processes, and their death.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use super::checker::unexplored;
use super::execution::{self, Killed};
use super::fault::Mortality;
use super::socket::close_orphans;
use super::stack::on_large_stack;
use crate::sys::Deadline;

/// A process of a model, from [`spawn`] or [`spawn_mortal`].
pub struct Process<T> {
    thread: Thread,
    result: Rc<Cell<Option<T>>>,
}

impl<T> Process<T> {
    /// Waits for its end, and returns its result, or `None` if it was killed.
    pub fn join(self) -> Option<T> {
        self.thread.join();
        self.result.take()
    }
}

impl<T> fmt::Debug for Process<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("has_ended", &self.thread.has_ended.get()).finish()
    }
}

/// Starts a process, or another thread of this one: the model does not tell them apart.
///
/// A model can start four. They are numbered from 1 in its reports.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Process<T> {
    start(Mortality::Immortal, body)
}

/// Starts a process that the checker also kills, once before each of its steps.
///
/// A step is a write to shared memory, to a socket or to a peer, or a sleep. What `body` owns at
/// that moment is dropped without a goodbye, and then its sockets hang up.
pub fn spawn_mortal<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Process<T> {
    start(Mortality::Mortal, body)
}

fn start<T: 'static>(mortality: Mortality, body: impl FnOnce() -> T + 'static) -> Process<T> {
    let result = Rc::new(Cell::new(None));
    let shared = result.clone();
    Process { thread: Thread::start(mortality, Box::new(move || shared.set(Some(body())))), result }
}

/// This is not generic, so that loom's machinery is compiled once and not for every process.
struct Thread {
    handle: loom::thread::JoinHandle<()>,
    has_ended: Rc<Cell<bool>>,
}

impl Thread {
    fn start(mortality: Mortality, body: Box<dyn FnOnce()>) -> Self {
        let index = execution::add_thread(mortality);
        assert!(index < loom::MAX_THREADS, "a model can start only {} processes", index - 1);
        let has_ended = Rc::new(Cell::new(false));
        let flag = has_ended.clone();
        let run = move || {
            execution::begin_thread(index);
            let process = move || {
                let _locals = DropsLocals(index);
                body();
            };
            if let Err(cause) = panic::catch_unwind(AssertUnwindSafe(process)) {
                if !cause.is::<Killed>() {
                    panic::resume_unwind(cause);
                }
                unexplored(close_orphans);
            }
            execution::end_thread(|| flag.set(true));
        };
        Self { handle: loom::thread::spawn(move || on_large_stack(run)), has_ended }
    }

    fn join(self) {
        let has_ended = self.has_ended;
        execution::sleep("a process to end", Deadline::Never, move || has_ended.get());
        self.handle.join().expect("a panic ends the whole model");
    }
}

/// A variable of which each process has its own.
pub(crate) struct Local<T>(PhantomData<fn() -> T>);

/// The values of all such variables, each with the number of its thread.
#[derive(Default)]
struct Locals(Vec<(usize, Rc<dyn Any>)>);

impl<T: Default + 'static> Local<T> {
    pub(crate) const fn new() -> Self {
        Self(PhantomData)
    }

    pub(crate) fn with<R>(&'static self, change: impl FnOnce(&mut T) -> R) -> R {
        if execution::is_unwinding() {
            return change(&mut T::default());
        }
        let thread = execution::current_thread();
        let value = execution::with_state(|Locals(all)| {
            let mut own = all.iter().filter(|(owner, _)| *owner == thread);
            own.find_map(|(_, value)| value.clone().downcast().ok()).unwrap_or_else(|| {
                let value = Rc::new(RefCell::new(T::default()));
                all.push((thread, value.clone()));
                value
            })
        });
        change(&mut value.borrow_mut())
    }
}

/// Drops the variables of a process that is killed, while it unwinds.
struct DropsLocals(usize);

impl Drop for DropsLocals {
    fn drop(&mut self) {
        if execution::is_unwinding() {
            let own = |(owner, _): &mut (usize, _)| *owner == self.0;
            drop(execution::with_state(|Locals(all)| all.extract_if(.., own).collect::<Vec<_>>()));
        }
    }
}

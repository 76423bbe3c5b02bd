//! Stacks for the threads of a model. Loom's are too small for an endpoint, and it maps new ones
//! for every execution.

use std::cell::RefCell;

use corosensei::stack::DefaultStack;

const SIZE: usize = 1 << 20;

std::thread_local! {
    static SPARE: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn on_large_stack<T>(run: impl FnOnce() -> T) -> T {
    let fresh = || DefaultStack::new(SIZE).expect("no memory for the stack of a model's process");
    let mut stack = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(fresh);
    let result = corosensei::on_stack(&mut stack, run);
    SPARE.with_borrow_mut(|spare| spare.push(stack));
    result
}

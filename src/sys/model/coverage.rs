//! Records which atomic operations of the library a model runs.
//!
//! With `LOOM_SITES` set, a model prints each operation's file, line and name, and whether it ran
//! inside `model::unexplored`. `tests/loom/mutate.py` compares that with the source.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::LazyLock;

use super::execution::{self, Phase};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    line: u32,
    phase: Phase,
    operation: &'static str,
    file: &'static str,
}

static IS_ENABLED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("LOOM_SITES").is_some());

std::thread_local! {
    static REACHED: RefCell<BTreeSet<Site>> = RefCell::default();
}

/// Notes that the caller runs `operation`, which is the name of the method that it called.
#[track_caller]
pub(super) fn record(operation: &'static str) {
    if *IS_ENABLED && !execution::is_unwinding() {
        let caller = Location::caller();
        let phase = execution::phase();
        let site = Site { line: caller.line(), phase, operation, file: caller.file() };
        REACHED.with_borrow_mut(|reached| reached.insert(site));
    }
}

/// Prints what has been recorded, and forgets it.
pub(super) fn report() {
    for Site { line, phase, operation, file } in REACHED.take() {
        println!("reached: {file}:{line} {operation} {phase:?}");
    }
}

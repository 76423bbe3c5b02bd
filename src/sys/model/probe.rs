//! Lets `tests/loom/mutate.py` watch and weaken the library's atomic operations without a rebuild.
//!
//! With `LOOM_SITES` set, a model prints the file, line and name of each operation that it ran, and
//! whether that was inside `model::unexplored`. `LOOM_WEAKEN=file:first:last:ordering` gives that
//! ordering to the operations on those lines, unless they are relaxed already.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

use super::execution::{self, Phase};

struct Mutant {
    file: String,
    lines: RangeInclusive<u32>,
    ordering: Ordering,
}

fn parse(text: &str) -> Option<Mutant> {
    let [file, first, last, name] = text.split(':').collect::<Vec<_>>().try_into().ok()?;
    let ordering =
        [Relaxed, Acquire, Release, AcqRel].into_iter().find(|it| format!("{it:?}") == name)?;
    Some(Mutant { file: file.into(), lines: first.parse().ok()?..=last.parse().ok()?, ordering })
}

static MUTANT: LazyLock<Option<Mutant>> = LazyLock::new(|| {
    let text = std::env::var("LOOM_WEAKEN").ok()?;
    Some(parse(&text).expect("LOOM_WEAKEN should look like src/file.rs:42:42:AcqRel"))
});

static IS_RECORDING: LazyLock<bool> = LazyLock::new(|| std::env::var_os("LOOM_SITES").is_some());

std::thread_local! {
    /// The line, phase, operation and file of each call. The cheapest to compare comes first.
    static REACHED: RefCell<BTreeSet<(u32, Phase, &'static str, &'static str)>> = RefCell::default();
}

/// Records that the caller runs the method named `operation`, and returns the ordering to use.
#[track_caller]
pub(super) fn observe(operation: &'static str, ordering: Ordering) -> Ordering {
    let (file, line) = (Location::caller().file(), Location::caller().line());
    if *IS_RECORDING && !execution::is_unwinding() {
        REACHED.with_borrow_mut(|all| all.insert((line, execution::phase(), operation, file)));
    }
    match &*MUTANT {
        Some(it) if ordering != Relaxed && it.lines.contains(&line) && it.file == file => {
            it.ordering
        }
        _ => ordering,
    }
}

/// Prints what has been recorded, and forgets it.
pub(super) fn report() {
    for (line, phase, operation, file) in REACHED.take() {
        println!("reached: {file}:{line} {operation} {phase:?}");
    }
}

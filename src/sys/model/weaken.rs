//! Plants ordering bugs, so that one build serves every mutant.
//!
//! `LOOM_WEAKEN=file:first:last:ordering` gives that ordering to the operations called on those
//! lines. With `LOOM_SITES` set, a model prints every line from which it ordered something.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

struct Mutant {
    file: String,
    lines: RangeInclusive<u32>,
    ordering: Ordering,
}

fn parse(text: &str) -> Option<Mutant> {
    let [file, first, last, ordering] = text.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let weaker = [Ordering::Relaxed, Ordering::Acquire, Ordering::Release, Ordering::AcqRel];
    Some(Mutant {
        file: file.to_owned(),
        lines: first.parse().ok()?..=last.parse().ok()?,
        ordering: weaker.into_iter().find(|known| format!("{known:?}") == ordering)?,
    })
}

static MUTANT: LazyLock<Option<Mutant>> = LazyLock::new(|| {
    let text = std::env::var("LOOM_WEAKEN").ok()?;
    Some(parse(&text).expect("LOOM_WEAKEN should look like src/queue/sleep.rs:42:42:AcqRel"))
});
static LISTS_SITES: LazyLock<bool> = LazyLock::new(|| std::env::var_os("LOOM_SITES").is_some());

std::thread_local! {
    static REACHED: RefCell<BTreeSet<(u32, &'static str)>> = RefCell::default();
}

/// The ordering that the caller gets for the one that it asks for.
#[track_caller]
pub(super) fn weakened(ordering: Ordering) -> Ordering {
    if ordering == Ordering::Relaxed {
        return ordering;
    }
    let site = Location::caller();
    if *LISTS_SITES {
        REACHED.with_borrow_mut(|reached| reached.insert((site.line(), site.file())));
    }
    match &*MUTANT {
        Some(mutant) if mutant.lines.contains(&site.line()) && site.file() == mutant.file => {
            mutant.ordering
        }
        _ => ordering,
    }
}

pub(super) fn report() {
    for (line, file) in REACHED.take() {
        println!("reached: {file}:{line}");
    }
}

//! Weakens one ordering at run time, so that one build serves every mutant.
//!
//! `LOOM_WEAKEN=file:first:last:ordering` gives that ordering to the operations called on those
//! lines.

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

/// The ordering that the caller gets for the one that it asks for.
#[track_caller]
pub(super) fn weakened(ordering: Ordering) -> Ordering {
    let site = Location::caller();
    match &*MUTANT {
        Some(mutant) if mutant.lines.contains(&site.line()) && site.file() == mutant.file => {
            if ordering == Ordering::Relaxed {
                ordering
            } else {
                mutant.ordering
            }
        }
        _ => ordering,
    }
}

//! Whether the kernel's clock has ticked, in two loads.
//!
//! A call that never sleeps has to ask that each time, to notice a death soon, and `clock_gettime`
//! would be most of the cost of a small put. The kernel keeps the coarse time in a page that it maps
//! into every process. Its layout is no interface, so the time is found there by its value, and is
//! only ever compared with one that `clock_gettime` gave. Where the words are not found, or stop
//! being the time, as in a process that enters a time namespace, the clock is called.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

use super::clock::coarse;

/// Seconds and nanoseconds.
type Words = &'static [AtomicU64; 2];

/// The time from one tick to the next.
pub(crate) struct Tick {
    time: u64,
    words: Option<Words>,
}

impl Tick {
    pub(crate) fn now() -> Self {
        // Relaxed: only the kernel writes the words, and a thread that misses them calls the clock.
        static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
        static WORDS: AtomicPtr<[AtomicU64; 2]> = AtomicPtr::new(ptr::null_mut());
        if !HAS_LOOKED.load(Ordering::Relaxed) {
            if let Some(words) = find_words() {
                WORDS.store(ptr::from_ref(words).cast_mut(), Ordering::Relaxed);
            }
            HAS_LOOKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: it is null, or what `find_words` gave.
        Self::by(unsafe { WORDS.load(Ordering::Relaxed).as_ref() })
    }

    fn by(words: Option<Words>) -> Self {
        let time = coarse();
        Self { time, words: words.filter(|&words| peek(words) == time) }
    }

    /// Makes this a tick that is never current.
    pub(crate) fn end(&mut self) {
        self.time = u64::MAX;
    }

    #[inline(always)]
    pub(crate) fn is_current(&self) -> bool {
        self.time == self.words.map_or_else(coarse, peek)
    }
}

/// Relaxed, since the page is read-only and orders nothing. A torn time passes for a tick.
#[inline(always)]
fn peek([seconds, nanos]: Words) -> u64 {
    let seconds = seconds.load(Ordering::Relaxed);
    seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos.load(Ordering::Relaxed))
}

fn find_words() -> Option<Words> {
    // SAFETY: this takes no pointer. An emulator that hides the vDSO has no such page either.
    let has_vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } != 0;
    if !has_vdso || !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return None;
    }
    let mut maps =
        BufReader::new(File::open("/proc/self/maps").ok()?).lines().map_while(Result::ok);
    let line = maps.find(|line| line.split_whitespace().skip(4).eq(["0", "[vvar]"]))?;
    let start = usize::from_str_radix(line.split('-').next()?, 16).ok()?;
    // SAFETY: on these processors the first page is always there, for as long as the process is.
    let page: &'static [AtomicU64] = unsafe {
        std::slice::from_raw_parts(ptr::with_exposed_provenance(start), super::page_size() / 8)
    };
    // A tick may come between the call and the search.
    (0..3).find_map(|_| {
        let time = coarse();
        let is_time = |words: &Words| {
            words[0].load(Ordering::Relaxed) == time / 1_000_000_000 && peek(words) == time
        };
        page.array_windows().find(is_time)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_lasts_exactly_as_long_as_the_coarse_time() {
        static NOT_THE_TIME: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
        for words in [None, find_words(), Some(&NOT_THE_TIME)].repeat(5) {
            let tick = Tick::by(words);
            while tick.is_current() && coarse() == tick.time {}
            assert!(coarse() != tick.time && !tick.is_current());
        }
    }
}
